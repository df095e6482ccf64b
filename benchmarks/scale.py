"""A large collection through the client: growth, restart, memory, filters and rebuilds."""

import argparse
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from itertools import count, cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, sleep

import numpy as np
import psutil

from benchmarks import datasets
from benchmarks.common import print_markdown, rows_of
from benchmarks.truth import Truth
from nearfold.client import Client, Collection
from nearfold.index.database import Database
from nearfold.index.storage.data_folder import DataFolder
from nearfold.index.values.options import SearchOptions
from nearfold.server.processes.supervisor import Server

K, QUERIES, TENANTS = 10, 200, 2000
ROWS_PER_UPSERT = 250
PATCHES_PER_SECOND, PATCHES_PER_CALL = 500, 10
SEARCH_PAUSE = 0.005  # Between the searches that run beside other work.

Case = Callable[[int], tuple[dict, np.ndarray]]
"""Gives a query's filter, and the rows that match it."""


@contextmanager
def repeating(step: Callable[[], object], pause: float) -> Iterator[list[float]]:
    """Starts `step` every `pause` seconds, or when the last ends. Yields the durations so far."""
    durations, stop = [], threading.Event()

    def run() -> None:
        while not stop.wait(max(0, pause - sum(durations[-1:]))):
            started = perf_counter()
            step()
            durations.append(perf_counter() - started)

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield durations
    finally:
        stop.set()
        thread.join()


def milliseconds(durations: list[float], *percentiles: float) -> list[str]:
    return [f"{1e3 * value:.2f}" for value in np.percentile(durations, percentiles)]


class Shop:
    """The data, with a price that is spread evenly and tenants whose sizes follow Zipf's law."""

    def __init__(self, data: datasets.Dataset) -> None:
        stored, unseen = data.split(QUERIES)
        self.metric, self.vectors, self.labels = data.metric, stored.vectors, stored.labels
        self.queries, self.query_labels = unseen.vectors, unseen.labels
        self.rng = np.random.default_rng(0)
        self.prices = self.rng.random(len(self.vectors))
        shares = 1 / np.arange(1, TENANTS + 1)
        self.tenants = self.rng.choice(TENANTS, len(self.vectors), p=shares / shares.sum())

    def upsert(self, collection: Collection, rows: np.ndarray) -> None:
        columns = (column[rows].tolist() for column in (self.prices, self.tenants, self.labels))
        payloads = [
            {"price": a, "tenant": f"t{b}", "label": c} for a, b, c in zip(*columns, strict=True)
        ]
        collection.upsert(rows, self.vectors[rows], payloads)

    def searching(self, collection: Collection):
        queries = cycle(self.queries)
        return repeating(lambda: collection.search(next(queries), K), SEARCH_PAUSE)

    def cases(self) -> dict[str, Case]:
        def cheaper(share: float) -> Case:
            def case(query: int) -> tuple[dict, np.ndarray]:
                bound = share * (1 + 1e-9 * self.rng.random())  # Never the same filter twice.
                return {"price": {"$lt": bound}}, self.prices < bound

            return case

        def tenant(number: int) -> Case:
            return lambda query: ({"tenant": f"t{number}"}, self.tenants == number)

        def other_class(query: int) -> tuple[dict, np.ndarray]:
            label = int(self.labels[self.labels != self.query_labels[0]][0])
            return {"label": label}, self.labels == label

        shares = (0.00005, 0.001, 0.01, 0.05, 0.21, 0.5, 0.95)
        cases = {f"price, {share * 100:g}%": cheaper(share) for share in shares}
        cases |= {f"tenant {number + 1}": tenant(number) for number in (0, 19, 199, TENANTS - 1)}
        return cases | {"one class, mostly far away": other_class}


def grow(shop: Shop, collection: Collection) -> Iterator[list[object]]:
    """Small upserts with no call to build_index, and searches beside them."""
    for tenth in np.array_split(np.arange(len(shop.vectors)), 10):
        with shop.searching(collection) as durations:
            started = perf_counter()
            for rows in np.array_split(tenth, len(tenth) // ROWS_PER_UPSERT):
                shop.upsert(collection, rows)
            took = perf_counter() - started
        yield [f"{tenth[-1] + 1:,}", f"{took:.1f}", *milliseconds(durations, 50, 99)]


def filters(shop: Shop, collection: Collection) -> Iterator[list[object]]:
    """Each filtered search follows an unfiltered one, while a field in use is being patched."""
    patched = count()

    def patch() -> None:
        rows = shop.rng.integers(len(shop.vectors), size=PATCHES_PER_CALL)
        collection.patch(rows, [{"price": shop.prices[row], "n": next(patched)} for row in rows])

    def timed(query: np.ndarray, **options):
        started = perf_counter()
        hits = collection.search(query, K, **options)
        return perf_counter() - started, hits

    for name, case in shop.cases().items():
        where, matching = case(0)
        collection.count(where)  # The field's first use.
        (rows,) = matching.nonzero()
        wheres = [case(query)[0] for query in range(QUERIES)]
        with repeating(patch, PATCHES_PER_CALL / PATCHES_PER_SECOND):
            pairs = [
                (timed(query)[0], *timed(query, where=where))
                for query, where in zip(shop.queries, wheres, strict=True)
            ]
            scan = np.median(
                [timed(query, where=where, exact=True)[0] for query in shop.queries[:7]]
            )
        plain, filtered, found = zip(*pairs, strict=True)
        truth = Truth.of(shop.vectors[rows], shop.queries, shop.metric, K)
        recall = truth.recall(np.searchsorted(rows, rows_of(found)))
        ratio = np.median(filtered) / np.median(plain)
        yield [
            name,
            f"{len(rows):,}",
            f"{recall:.3f}",
            *milliseconds(filtered, 50),
            f"{ratio:.1f}x",
            f"{1e3 * scan:.2f}",
        ]


def rebuilds(shop: Shop, collection: Collection) -> Iterator[list[object]]:
    def add_and_fold() -> None:
        for rows in np.array_split(np.arange(len(shop.vectors) // 30), 100):
            shop.upsert(collection, rows)
            sleep(0.05)
        collection.build_index()

    def delete_and_compact() -> None:
        collection.delete(where={"price": {"$lt": 0.9}})
        collection.build_index()

    for name, work in (
        ("idle", lambda: sleep(15)),
        ("replacing 3% and folding them in", add_and_fold),
        ("refitting", lambda: collection.build_index(shop.queries)),
        ("deleting 90% and compacting", delete_and_compact),
    ):
        with shop.searching(collection) as durations:
            started = perf_counter()
            work()
        took, disk = perf_counter() - started, collection.info().disk_bytes >> 20
        yield [name, f"{took:.0f}", *milliseconds(durations, 50, 99, 100), f"{disk:,}"]


def every_list_milliseconds(shop: Shop, folder: str) -> float:
    """What probing every list under a filter costs, in the engine: no call can ask for it."""
    with closing(Database(DataFolder(Path(folder)))) as database:
        collection = database.collection("shop")
        with collection.read() as reader:
            searcher = reader.searcher(SearchOptions()).without(np.flatnonzero(shop.prices > 0.01))
        allowed, durations = searcher.allowed, []
        candidates = searcher.effort(K, 0.99).candidates
        for query in shop.queries[:50]:
            started = perf_counter()
            lists, points = (
                searcher.generation.lists,
                searcher.generation.transform.apply(query[None]),
            )
            lists.search_preassigned(
                lists.select_lists(points, allowed, np.inf)[0], allowed, candidates, lists.coverage
            )
            durations.append(perf_counter() - started)
    return 1e3 * np.median(durations)


def worker_megabytes(server: Server) -> str:
    memory = psutil.Process(server.pids[0]).memory_info()
    return f"{(memory.rss - memory.shared) >> 20:,} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="?", default="million")
    shop = Shop(datasets.load(parser.parse_args().set))
    with TemporaryDirectory() as folder:
        with Server(folder) as server, Client(server.address) as client:
            collection = client.create_collection("shop", shop.vectors.shape[1], shop.metric)
            headings = ["Rows", "Seconds for the last tenth", "Search p50, ms", "p99"]
            print_markdown(headings, grow(shop, collection))
            started = perf_counter()
            while (
                (info := collection.info()).task or info.unindexed or perf_counter() - started < 2
            ):
                sleep(0.5)
            print(f"Maintenance was idle {perf_counter() - started:.0f} s later.")
            truth = Truth.of(shop.vectors, shop.queries, shop.metric, K)
            recall = truth.recall(rows_of(collection.search_batch(shop.queries, K)))
            print(
                f"Recall@{K} was then {recall:.3f}, and the worker held {worker_megabytes(server)}."
            )

        started = perf_counter()
        with Server(folder) as server, Client(server.address) as client:
            collection = client.collection("shop")
            collection.search(shop.queries[0])
            print(f"Restart to first answer: {perf_counter() - started:.1f} s.\n")
            collection.build_index()
            headings = ["Filter", "Matches", "Recall", "p50, ms", "Of unfiltered", "Exact scan, ms"]
            print_markdown(headings, filters(shop, collection))
            print(f"Probing every list takes {every_list_milliseconds(shop, folder):.2f} ms.")
            raw = shop.vectors.nbytes >> 20
            print(f"With three fields loaded the worker held {worker_megabytes(server)}.")
            print(f"The vectors take {raw:,} MiB.\n")
            headings = ["During", "Seconds", "Search p50, ms", "p99", "Slowest", "Disk after, MiB"]
            print_markdown(headings, rebuilds(shop, collection))
            sleep(15)
            print(f"Shortly after the compaction the worker held {worker_megabytes(server)}.")


if __name__ == "__main__":
    main()
