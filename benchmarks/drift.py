"""The recall benchmark's tables for data that changes and for queries unlike the items."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks import datasets
from benchmarks.common import indexed, print_markdown, rows_of
from benchmarks.truth import Truth
from nearfold.client import Client, Collection

STORED, QUERIES, K = 30_000, 500, 10
SHARES = (1, 0.49, 0.1)
SEED = 9
ROWS_PER_SECOND, SECONDS = 200, 40
BATCH = 100

Draw = Callable[[int], np.ndarray]


class Source:
    """A set's rows: some to store at first, and ways to draw others."""

    def __init__(self, name: str) -> None:
        self.rng, vectors = np.random.default_rng(SEED), datasets.load(name).vectors
        self.name = name
        self.stored, self._rest = np.split(self.rng.permutation(vectors), [STORED])
        self.dim, self.mean = vectors.shape[1], self.stored.mean(axis=0)
        self.size = float(np.linalg.norm(self.stored - self.mean, axis=1).mean())
        self._drawn = 0

    def ordinary(self, count: int) -> np.ndarray:
        self._drawn += count
        return self._rest.take(range(self._drawn - count, self._drawn), axis=0, mode="wrap")

    def noise(self, count: int) -> np.ndarray:
        return self.rng.standard_normal((count, self.dim), np.float32) * self.size / self.dim**0.5

    def writes(self) -> list[tuple[str, int, Draw]]:
        """Each write's name, its rows, and how to draw them and the queries near them."""
        rng, ordinary, mean = self.rng, self.ordinary, self.mean
        (centre,), (far,), feature = ordinary(1), self.noise(1), np.eye(self.dim)[3] * self.size
        weakest = np.linalg.eigh(np.cov(self.stored.T))[1][:, :16].T * self.size / 4
        turn = np.linalg.qr(rng.standard_normal((self.dim, self.dim)))[0]
        return [
            ("3 times as long", 20, lambda n: 3 * ordinary(n)),
            ("new directions", 450, lambda n: mean + rng.standard_normal((n, 16)) @ weakest),
            ("a new cluster", 200, lambda n: mean + far + self.noise(n) / 3),
            ("a drifting feature", 1000, lambda n: ordinary(n) + rng.random((n, 1)) * feature),
            ("a dense cluster", 2000, lambda n: centre + (ordinary(n) - mean) / 3),
            ("a twentieth as long", 450, lambda n: ordinary(n) / 20),
            ("another model's, in place", 5000, lambda n: ordinary(n) @ turn),
        ]

    def unlike(self) -> dict[str, np.ndarray]:
        def averages(of: int) -> np.ndarray:
            return self.stored[self.rng.integers(STORED, size=(QUERIES, of))].mean(axis=1)

        kinds = {"noise": self.noise(QUERIES)}
        kinds |= {f"averages of {count}": averages(count) for count in (2, 5, 30)}
        if self.name == "wordnet":
            kinds["single words"] = datasets.load("wordnet-lemmas").vectors[::2][:QUERIES]
        return kinds


def recall(
    collection: Collection, stored: np.ndarray, queries: np.ndarray, metric: str, **options
) -> str:
    """Of searches in batches of 5, for which no scan is cheaper than it is for a lone one."""
    queries = queries.astype(np.float32)
    found = [
        hits
        for some in np.split(queries, len(queries) // 5)
        for hits in collection.search_batch(some, K, with_payloads=False, **options)
    ]
    return f"{Truth.of(stored, queries, metric, K).recall(rows_of(found)):.3f}"


def after_writes(client: Client, sets: list[str], metrics: list[str]) -> None:
    def history(source: Source, metric: str) -> Iterator[list[str]]:
        stored = source.stored
        with indexed(client, stored, metric) as collection:
            for kind, count, draw in source.writes():
                first = 0 if kind.endswith("in place") else len(stored)
                new = draw(count).astype(np.float32)
                stored = np.vstack([stored[:first], new, stored[first + count :]])
                collection.upsert(range(first, first + count), new)
                while collection.info().unindexed:  # Until then, the new rows are all scanned.
                    time.sleep(0.01)
                cells = []
                for settle in (lambda: None, collection.build_index):
                    settle()
                    both = source.ordinary(QUERIES), draw(QUERIES)
                    cells.append(" / ".join(recall(collection, stored, q, metric) for q in both))
                yield [source.name, metric, f"{count:,}, {kind}", *cells]

    print("Each cell is the recall of ordinary queries / of queries near the new rows.\n")
    headings = ["Data", "Metric", "Rows written", "Straight after", "After `build_index()`"]
    rows = (row for name in sets for metric in metrics for row in history(Source(name), metric))
    print_markdown(headings, rows)


def unlike_queries(client: Client, sets: list[str], metrics: list[str]) -> None:
    def measure(source: Source, metric: str) -> Iterator[list[str]]:
        stored = source.stored
        with indexed(client, stored, metric) as collection:
            collection.patch(range(STORED), [{"row": row} for row in range(STORED)])
            for kind, queries in source.unlike().items():
                cells = [
                    " / ".join(
                        recall(collection, stored[:end], queries, metric, **options)
                        for end in (round(share * STORED) for share in SHARES)
                        for options in [{"where": {"row": {"$lt": end}}, "target_recall": target}]
                    )
                    for target in (0.9, 0.99)
                ]
                yield [source.name, metric, kind, *cells]

    print(f"Each cell is recall under filters that pass {SHARES} of the items.\n")
    rows = (row for name in sets for metric in metrics for row in measure(Source(name), metric))
    print_markdown(["Data", "Metric", "Queries", "Target 0.9", "Target 0.99"], rows)


def steady_cost(client: Client, sets: list[str], metrics: list[str]) -> None:
    """New rows, and the queries with them, move off along one direction: their own spread a run."""

    def seconds(collection: Collection, queries: np.ndarray) -> tuple[float, float]:
        """A query's time in a batch, and alone."""
        started = time.perf_counter()
        collection.search_batch(queries, with_payloads=False)
        batched = time.perf_counter()
        for query in queries[:10]:
            collection.search(query, with_payloads=False)
        return (batched - started) / len(queries), (time.perf_counter() - batched) / 10

    def measure(source: Source, metric: str) -> list[str]:
        (direction,), drifting = source.noise(1), []
        with indexed(client, source.stored, metric) as collection:
            settled = np.mean(
                [seconds(collection, source.ordinary(BATCH)) for _ in range(60)][10:], 0
            )
            count, started = ROWS_PER_SECOND // 4, time.monotonic()
            for step in range(4 * SECONDS):
                time.sleep(max(0, started + step / 4 - time.monotonic()))
                offset, first = direction * step / (4 * SECONDS), STORED + step * count
                collection.upsert(range(first, first + count), source.ordinary(count) + offset)
                drifting.append(seconds(collection, source.ordinary(BATCH) + offset))
        ratios = np.mean(drifting, axis=0) / settled
        cells = [f"{1e6 * each:.0f} µs" for each in settled] + [f"{each:.1f}x" for each in ratios]
        return [source.name, metric, *cells]

    headings = ["Data", "Metric", "Settled, in a batch", "Alone", "Drifting, in a batch", "Alone"]
    print_markdown(headings, (measure(Source(name), metric) for name in sets for metric in metrics))
