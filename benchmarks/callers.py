"""Single searches as callers see them, through each product's Python client, at equal recall.

Every hit comes with its payload. The callers share one process on one CPU, and each server has the
other CPU. Contenders take turns, and a figure is the median of its rounds.
"""

import argparse
import asyncio
import json
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import astuple, dataclass
from functools import partial
from itertools import count, islice, product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import grpc
import numpy as np
import redis
import redis.asyncio

from benchmarks.common import print_markdown
from benchmarks.speed.our_server import filled
from benchmarks.speed.ours import COLLECTION
from benchmarks.speed.peer import NotRunError, Setting
from benchmarks.speed.problem import TENANTS, K, Problem, padded, pose
from benchmarks.speed.processes import HOST, Running, serve
from benchmarks.speed.results import TARGET_RECALLS
from benchmarks.speed.server_peers import Chroma
from benchmarks.speed.serving import redis_variants
from benchmarks.speed.sweep import frontier
from benchmarks.speed.timing import CALLERS_CPU, pinned
from nearfold.client import AsyncClient

SETS = ["cifar100-resnet18", "wordnet", "wordnet:20000"]
CALLERS = [(1, "thread"), (8, "threads"), (32, "threads"), (8, "tasks"), (32, "tasks")]
NEARFOLD, TENANT, BATCH = "Nearfold", "Nearfold, tenant filters", "Nearfold, search_batch"
EMPTY = "Empty grpcio call"


@dataclass(frozen=True)
class Contender:
    """`search` maps a query's number to its hits' ids. With tasks it is a coroutine function."""

    name: str
    recall: float
    callers: tuple[int, str]
    server: Callable[[], Running]
    search: Callable[[int], Any]
    setting: str = ""


@dataclass(frozen=True)
class Run:
    """Times are microseconds, and `cpu` is the server's for one search."""

    per_second: float
    p50: float
    p99: float
    cpu: float
    recall: float


def our_contenders(problem: Problem, stack: ExitStack) -> Iterator[Contender]:
    ready = stack.enter_context(filled(problem, Path(stack.enter_context(TemporaryDirectory()))))
    blocking, queries = ready.collection, problem.queries
    awaited = AsyncClient(ready.server.address).collection(COLLECTION)

    def read(hits: Any) -> list[str]:
        assert len(hits.payloads) == K
        return hits.ids

    def options(recall: float, filtered: bool, number: int) -> dict:
        return {
            "target_recall": recall,
            "where": {"tenant": number % TENANTS} if filtered else None,
        }

    def search(recall: float, filtered: bool, number: int) -> list[str]:
        return read(blocking.search(queries[number], K, **options(recall, filtered, number)))

    async def search_async(recall: float, filtered: bool, number: int) -> list[str]:
        return read(await awaited.search(queries[number], K, **options(recall, filtered, number)))

    def batch(recall: float, _: int) -> list[list[str]]:
        return [*map(read, blocking.search_batch(queries, K, target_recall=recall))]

    for recall in TARGET_RECALLS:
        contender = partial(Contender, recall=recall, server=lambda: ready.server)
        for callers in CALLERS:
            ask = search_async if callers[1] == "tasks" else search
            yield contender(NEARFOLD, callers=callers, search=partial(ask, recall, False))
        yield contender(TENANT, callers=CALLERS[-1], search=partial(search_async, recall, True))
        yield contender(BATCH, callers=CALLERS[0], search=partial(batch, recall))


def redis_contenders(problem: Problem, stack: ExitStack) -> Iterator[Contender]:
    def read(reply: dict) -> list[bytes]:
        json.loads(b"[%b]" % b",".join([payload for _, payload in reply.values()]))
        return list(reply)

    def search(client: Any, command: Callable, number: int) -> list[bytes]:
        return read(client.execute_command(*command(problem.peer_queries[number])))

    async def search_async(client: Any, command: Callable, number: int) -> list[bytes]:
        return read(await client.execute_command(*command(problem.peer_queries[number])))

    for recall in TARGET_RECALLS:  # 8-bit codes are the faster, where they reach the recall.
        reaching = (
            (peer, setting)
            for peer in redis_variants(problem, stack)
            for setting in frontier(problem, peer, TARGET_RECALLS)[recall]
        )
        for peer, setting in islice(reaching, 1):
            for callers in CALLERS:
                module, ask = (
                    (redis.asyncio, search_async) if callers[1] == "tasks" else (redis, search)
                )
                client = module.Redis(host=HOST, port=peer.server.port, protocol=3)
                asking = partial(ask, client, partial(peer.command, setting))
                server = partial(getattr, peer, "server")
                yield Contender("Redis", recall, callers, server, asking, peer.describe(setting))


def chroma_contenders(problem: Problem, stack: ExitStack) -> Iterator[Contender]:
    peer = Chroma(problem, stack)

    def server(setting: Setting) -> Running:
        peer.tuned(setting)
        return peer.server

    def search(number: int) -> list[str]:
        return json.loads(peer.send(peer.encode(problem.peer_queries[number][None])))["ids"][0]

    for recall, settings in frontier(problem, peer, TARGET_RECALLS).items():
        for setting, callers in product(settings, CALLERS[:3]):
            tuned = partial(server, setting)
            yield Contender("Chroma", recall, callers, tuned, search, peer.describe(setting))


def empty_contenders(_: Problem, stack: ExitStack) -> Iterator[Contender]:
    words = [sys.executable, Path(__file__).parent / "speed" / "empty_server.py"]
    server = stack.enter_context(serve(lambda port: [*words, f"{HOST}:{port}"]))
    call = stack.enter_context(grpc.insecure_channel(server.address)).unary_unary("/Empty/Call")
    for recall in TARGET_RECALLS:
        yield Contender(EMPTY, recall, CALLERS[0], lambda: server, lambda _: call(b""))


PEERS = {"redis": redis_contenders, "chroma": chroma_contenders, "empty": empty_contenders}


def run(problem: Problem, contender: Contender, seconds: float, loop: asyncio.Runner) -> Run:
    """Each caller searches again as soon as it has its answer, until every query has been asked."""
    (callers, kind), size, server = contender.callers, len(problem.queries), contender.server()
    each = size if contender.name == BATCH else 1
    answers: dict[int, Any] = {}

    def numbers(least: int, seconds: float) -> Iterator[int]:
        while (number := next(counter)) * each < least or perf_counter() < began + seconds:
            yield number % size

    def thread(*limits: Any) -> None:
        for number in numbers(*limits):
            sent = perf_counter()
            answers[number] = contender.search(number)
            latencies.append(perf_counter() - sent)

    async def task(*limits: Any) -> None:
        for number in numbers(*limits):
            sent = perf_counter()
            answers[number] = await contender.search(number)
            latencies.append(perf_counter() - sent)

    async def tasks(*limits: Any) -> None:
        await asyncio.gather(*[task(*limits) for _ in range(callers)])

    with ThreadPoolExecutor(callers) as pool:
        for limits in (4 * callers, 0.05), (size, seconds):  # The first pass only warms up.
            cpu, began, counter, latencies = server.cpu_seconds(), perf_counter(), count(), []
            if kind == "tasks":
                loop.run(tasks(*limits))
            else:
                for started in [pool.submit(thread, *limits) for _ in range(callers)]:
                    started.result()
    wall, searches = perf_counter() - began, each * len(latencies)
    cpu = (server.cpu_seconds() - cpu) / searches * 1e6
    recall = float("nan")
    if contender.name not in (TENANT, EMPTY):
        found = answers[0] if each > 1 else [answers[number] for number in range(size)]
        recall = problem.recall(padded(found))
    return Run(searches / wall, *np.percentile(latencies, [50, 99]) * 1e6, cpu, recall)


def measure(problem: Problem, arguments: argparse.Namespace) -> Iterator[list]:
    with ExitStack() as stack, asyncio.Runner() as loop:
        contenders = [*our_contenders(problem, stack)]
        for name in arguments.peers:
            try:
                contenders += PEERS[name](problem, stack)
            except NotRunError as error:
                print(f"{name} was not run: {error}", file=sys.stderr)
        contenders.sort(key=lambda each: (each.recall, CALLERS.index(each.callers)))
        rounds = [
            [run(problem, contender, arguments.seconds, loop) for contender in contenders]
            for _ in range(arguments.rounds)
        ]
    for contender, runs in zip(contenders, zip(*rounds, strict=True), strict=True):
        *figures, recall = map(median, zip(*map(astuple, runs), strict=True))
        callers = "{} {}".format(*contender.callers)
        shown = [f"{figure:,.0f}" for figure in figures]
        reached = "" if np.isnan(recall) else f"{recall:.3f}"
        yield [contender.recall, callers, contender.name, *shown, reached, contender.setting]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.callers", description=__doc__)
    parser.add_argument("sets", nargs="*", default=SETS, help="NAME, or NAME:ROWS for a part of it")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.5, help="the shortest run")
    arguments = parser.parse_args()
    headings = "Target", "Callers", "Server", "Searches/s", "p50, us", "p99, us", "Server CPU, us"
    for name, _, rows in (each.partition(":") for each in arguments.sets):
        problem = pose(name, None, 1000, int(rows) if rows else None)
        print(f"{name}: {len(problem.rows):,} x {problem.dim}, {problem.metric}\n")
        with pinned(CALLERS_CPU):
            print_markdown([*headings, "Recall", "Setting"], measure(problem, arguments))


if __name__ == "__main__":
    main()
