"""Times every feature through every interface, on made-up data that nothing was tuned to.

A feature is written once, as calls of the client. The requests that the blocking client sends for
it are recorded, and sent again as JSON and straight to the services in this process.
"""

import argparse
import asyncio
import inspect
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from http.client import HTTPConnection
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from unittest.mock import patch

import numpy as np
import orjson
from google.protobuf import json_format
from google.protobuf.message_factory import GetMessageClass

from benchmarks.common import print_markdown
from nearfold.client import AsyncClient, Client, Collection, Hits
from nearfold.client.link import Link
from nearfold.index.database import Database
from nearfold.index.storage.data_folder import DataFolder
from nearfold.server.config import Config
from nearfold.server.processes.supervisor import Server
from nearfold.server.rpc.methods import all_methods, path_of
from nearfold.server.services import services_of
from nearfold.v1.search_pb2 import SearchRequest, SearchResponse

NAME = "bench"
SIZES = {"small": (3000, 64), "large": (300_000, 256)}
_SPARE = 2000  # Vectors that are not stored: queries, and what is written while timing.
_SECONDS, _REPEATS = 0.4, (3, 200)
_NEARFOLD = str(Path(sys.executable).with_name("nearfold"))
_METHODS = {GetMessageClass(method.output_type): method for method in all_methods()}


def made_up(rows: int, dim: int) -> tuple[np.ndarray, list[dict]]:
    """Overlapping clusters with a falling spectrum, as embeddings have, and a shop's payloads."""
    rng = np.random.default_rng(7)
    kinds = rng.integers(rows // 300, size=rows + _SPARE)
    vectors = rng.standard_normal((len(kinds), dim), np.float32)
    vectors += rng.standard_normal((rows // 300, dim), np.float32)[kinds]
    vectors /= np.arange(1, dim + 1, dtype=np.float32) ** 0.6
    turned = vectors @ np.linalg.qr(rng.standard_normal((dim, dim)))[0].astype(np.float32)
    payloads = [
        {
            "kind": kind,
            "price": row * 7919 % 1000,
            "title": f"item number {row}",
            "tags": ["a", "b"],
        }
        for row, kind in enumerate(kinds[:rows].tolist())
    ]
    return turned, payloads


def features(spare: np.ndarray, payloads: list[dict]) -> dict[str, Callable]:
    """Each takes a collection, a session and the number of the repeat, and yields calls."""

    def search(**options) -> Callable:
        return lambda items, _, n: [items.search(spare[n], **options)]

    def ids(count: int, n: int) -> range:
        return range(n, n + count)

    def feedback(_items, session, n: int) -> Iterator:
        yield session.feedback(session.page.ids[: n % 5 + 1], session.page.ids[5:])
        yield session.undo()

    def add_and_delete(items, _, n: int) -> Iterator:
        names = [f"new-{row}" for row in range(100)]
        yield items.upsert(names, spare[n : n + 100], payloads[:100])
        yield items.delete(names)

    return {
        "search": search(),
        "search, ids only": search(with_payloads=False),
        "search, k = 1,000": search(k=1000),
        "search, exact": search(exact=True),
        "search, half match": search(where={"price": {"$lt": 500}}),
        "search, 1% match": search(where={"price": {"$lt": 10}}),
        "search, grouped": search(group_by="kind"),
        "search, varied": search(diversity=0.5),
        "search, page 5": search(offset=40),
        "search by words": lambda items, _, n: [items.search(text=f"item {n}")],
        "search, hybrid": lambda items, _, n: [items.search(spare[n], text=f"item {n}")],
        "search, $text": search(where={"title": {"$text": "number 77"}}),
        "search, $prefix": search(where={"title": {"$prefix": "item number 77"}}),
        "search like an item": lambda items, _, n: [items.search(like=n)],
        "batch of 1,000": lambda items, _, n: [items.search_batch(spare[n : n + 1000])],
        "batch of 100, a filter each": lambda items, _, n: [
            items.search_batch(spare[n : n + 100], where=[{"price": p} for p in ids(100, n)])
        ],
        "project 1,000": lambda items, _, n: [items.project(spare[n : n + 1000])],
        "start a session": lambda items, _, n: [items.start_session(spare[n])],
        "feedback and undo": feedback,
        "sample 200 and undo": lambda _, session, n: [session.sample(200), session.undo()],
        "remaining": lambda _, session, n: [session.remaining()],
        "get 100": lambda items, _, n: [items.get(ids(100, n))],
        "count by filter": lambda items, _, n: [items.count({"price": {"$gt": n}})],
        "scroll 1%": lambda items, _, n: [items.scroll({"price": {"$lt": 10}})],
        "scroll 50 in order": lambda items, _, n: [items.scroll(order_by="-price", limit=50)],
        "facets": lambda items, _, n: [items.facets("kind", {"price": {"$gt": n}})],
        "fields": lambda items, _, n: [items.fields()],
        "info": lambda items, _, n: [items.info()],
        "evaluate 100": lambda items, _, n: [items.evaluate(spare[n : n + 100])],
        "patch 100": lambda items, _, n: [items.patch(ids(100, n), {"seen": n})],
        "patch 0.1% by filter, and back": lambda items, _, n: [
            items.patch(where={"price": n}, patches={"at": at}) for at in (1, None)
        ],
        "update 100 vectors": lambda items, _, n: [
            items.update_vectors(ids(100, 0), spare[n : n + 100])
        ],
        "upsert 1": lambda items, _, n: [items.upsert(["one"], spare[n : n + 1], payloads[:1])],
        "upsert and delete 100": add_and_delete,
    }


def median_ms(run: Callable[[int], object], repeats: int) -> str:
    times = []
    for repeat in range(repeats):
        began = perf_counter()
        run(repeat)
        times.append(perf_counter() - began)
    return f"{1000 * np.median(times):,.2f}"


class Interfaces:
    def __init__(self, server: Server, client: Client, database: Database, loop: asyncio.Runner):
        self._items, self._loop = client.collection(NAME), loop
        self._session = self._items.start_session(like="0")
        asynchronous = AsyncClient(server.address)
        self._async = (
            asynchronous.collection(NAME),
            loop.run(asynchronous.session(self._session.id)),
        )
        self._http = HTTPConnection(server.http_address)
        config = Config(data="", address="", runtime="")
        self._services = {each.descriptor: each for each in services_of(database, config)}

    def time(self, feature: Callable) -> list[str]:
        self._blocking(feature, 0)
        began = perf_counter()
        self._blocking(feature, 0)
        repeats = int(np.clip(_SECONDS / (perf_counter() - began), *_REPEATS))
        recorded = [self._recorded(feature, repeat) for repeat in range(repeats)]
        bodies = [
            [(path_of(method), json_format.MessageToJson(request)) for method, request in calls]
            for calls in recorded
        ]
        return [
            median_ms(lambda repeat: self._in_process(recorded[repeat]), repeats),
            median_ms(lambda repeat: self._blocking(feature, repeat), repeats),
            median_ms(lambda repeat: self._loop.run(self._asyncio(feature, repeat)), repeats),
            median_ms(lambda repeat: self._json(bodies[repeat]), repeats),
        ]

    def _blocking(self, feature: Callable, repeat: int) -> None:
        for result in feature(self._items, self._session, repeat):
            if inspect.isgenerator(result):
                list(result)

    async def _asyncio(self, feature: Callable, repeat: int) -> None:
        for call in feature(*self._async, repeat):
            _ = [item async for item in call] if inspect.isasyncgen(call) else await call

    def _recorded(self, feature: Callable, repeat: int) -> list[tuple]:
        async def unjoined(link: Link, request: SearchRequest) -> Hits:
            return Hits.of((await link.call(request, SearchResponse)).hits)

        with (
            patch.object(Link, "search", unjoined),
            patch.object(Link, "wait", autospec=True, side_effect=Link.wait) as wait,
        ):
            self._blocking(feature, repeat)
        calls = []
        for _, sent, reply, _ in (call.args for call in wait.call_args_list):
            data = sent if isinstance(sent, bytes) else sent.SerializeToString()
            request = GetMessageClass(_METHODS[reply].input_type).FromString(data)
            if "request_id" in request.DESCRIPTOR.fields_by_name:
                request.ClearField("request_id")  # Or it would pass for a retry.
            calls.append((_METHODS[reply], request))
        return calls

    def _in_process(self, calls: list[tuple]) -> None:
        for method, request in calls:
            getattr(self._services[method.containing_service], method.name)(request)

    def _json(self, calls: list[tuple[str, str]]) -> None:
        for path, body in calls:
            self._http.request("POST", path, body.encode(), {"Content-Type": "application/json"})
            response = self._http.getresponse()
            reply = json.loads(response.read())
            if response.status != 200:
                raise RuntimeError(reply)


def scroll_page_ms(items: Collection) -> float:
    """The median time for a page of up to 1,000 whole items, under a filter that passes 1%."""
    times = []
    for _ in range(30):
        pages = items.scroll_pages({"price": {"$lt": 10}})
        ends = [perf_counter(), *(perf_counter() for _ in pages)]
        times += [after - before for before, after in pairwise(ends)]
    return 1000 * float(np.median(times))


def save_wide(path: Path, vectors: np.ndarray, payloads: list[dict]) -> None:
    """Saves a CSV with a column for each dimension, and three of payload."""
    names = ["id", *(f"x{at}" for at in range(vectors.shape[1])), "kind", "price", "title"]
    with path.open("w") as file:
        print(*names, sep=",", file=file)
        for row, payload in enumerate(payloads):
            values = orjson.dumps(vectors[row], option=orjson.OPT_SERIALIZE_NUMPY).decode()[1:-1]
            print(row, values, *map(payload.get, names[-3:]), sep=",", file=file)


def first_start(data: Path, query: np.ndarray) -> tuple[float, float]:
    """The seconds until a server with nothing compiled is ready, and until its first answer."""
    with TemporaryDirectory() as cache, patch.dict(os.environ, NUMBA_CACHE_DIR=cache):
        began = perf_counter()
        with Server(data, workers=2, http="127.0.0.1:0") as server, Client(server.address) as nf:
            ready = perf_counter()
            nf.collection(NAME).search(query)
            return ready - began, perf_counter() - began


def commands(address: str, folder: Path) -> Iterator[tuple[str, str]]:
    """Whole commands, start-up included. Each copy is dropped, or its build would slow the next."""

    def run(*words: object) -> str:
        command = [_NEARFOLD, *words, "--server", address]
        began = perf_counter()
        subprocess.run(list(map(str, command)), check=True, capture_output=True)
        return f"{perf_counter() - began:.2f}"

    yield "--help", run("--help", "list")
    yield "list", run("list")
    yield "search", run("search", NAME, "--like", 5)
    yield "facets", run("facets", NAME, "kind")
    yield "compact", run("compact", NAME)
    yield "evaluate", run("evaluate", NAME)
    yield "snapshot", run("snapshot", NAME, folder / "items.zip")
    yield "restore", run("restore", "copy", folder / "items.zip")
    run("drop", "copy", "--yes")
    for suffix in ("parquet", "jsonl", "csv"):
        yield f"export .{suffix}", run("export", NAME, folder / f"items.{suffix}")
        yield f"import .{suffix}", run("import", "copy", folder / f"items.{suffix}")
        run("drop", "copy", "--yes")
    yield "import .csv, a column for each dimension", run("import", "copy", folder / "wide.csv")
    run("drop", "copy", "--yes")


def measure(rows: int, dim: int, folder: Path, parts: list[str]) -> None:
    vectors, payloads = made_up(rows, dim)
    print(f"{rows:,} x {dim}\n")
    with Server(folder / "data", http="127.0.0.1:0") as server, Client(server.address) as client:
        items = client.create_collection(NAME, dim=dim, metric="cosine")
        items.upsert(range(rows), vectors[:rows], payloads)
        items.build_index()
        if "calls" in parts:
            items.configure(text_fields=["title"])
            items.build_index()
            with (
                closing(Database(DataFolder(folder / "data"))) as database,
                asyncio.Runner() as loop,
            ):
                interfaces = Interfaces(server, client, database, loop)
                print_markdown(
                    ["Median, ms", "In process", "Client", "Asyncio client", "HTTP"],
                    (
                        [name, *interfaces.time(feature)]
                        for name, feature in features(vectors[rows:], payloads).items()
                    ),
                )
            items.configure(text_fields=[])
        if "commands" in parts:
            print(f"A page of a 1% scroll: {scroll_page_ms(items):.1f} ms\n")
            save_wide(folder / "wide.csv", vectors, payloads)
            print_markdown(["Command", "Seconds"], commands(server.address, folder))
    began = perf_counter()
    with Server(folder / "data") as server, Client(server.address) as client:
        client.collection(NAME).search(vectors[0])
        print(f"Restart to first answer: {perf_counter() - began:.1f} s\n")
    if "start" in parts:
        ready, answered = first_start(folder / "data", vectors[0])
        print(f"With nothing compiled: ready in {ready:.1f} s, first answer in {answered:.1f} s\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.features", description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parts = ["calls", "commands", "start"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    for size in arguments.sizes:
        with TemporaryDirectory() as folder:
            measure(*SIZES[size], Path(folder), arguments.parts)


if __name__ == "__main__":
    main()
