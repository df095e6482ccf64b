"""A server under long mixed load, and then at five times its capacity.

    python -m benchmarks.soak [--minutes 10] [--rate 300] [--workers 1] [--only mixed|overload]

It exits with 1 if a call of the mixed load fails, a write is lost, or overload is not shed and
recovered from. Memory is printed for the reader to judge.
"""

import argparse
import asyncio
import random
import tempfile
import time
from collections import deque
from contextlib import suppress
from itertools import count

import grpc
import numpy as np
import psutil
from grpc_health.v1 import health_pb2, health_pb2_grpc

from benchmarks import datasets
from benchmarks.common import print_markdown
from nearfold.cli.load import pacing
from nearfold.cli.load.operations import WRITE_ITEMS, Queries, Searches, Sessions
from nearfold.cli.load.summary import HEADINGS, Summary
from nearfold.cli.load.tally import Tally
from nearfold.client import AsyncClient, AsyncCollection
from nearfold.server.processes.supervisor import Server

NAME = "soak"
QUERIES = 500
CHURN_ITEMS = 5000
SAMPLES = 10  # Of memory. A build is asked for after each.
OVERLOAD = 5
HEALTH_TIMEOUT = 1.0  # Seconds, as for a Kubernetes probe by default.
SHED = "RESOURCE_EXHAUSTED"


class Churn:
    """Replaces and deletes blocks of items, and keeps a ledger of what was acknowledged."""

    def __init__(self, collection: AsyncCollection, vectors: np.ndarray) -> None:
        self._collection, self._vectors = collection, vectors
        # A block is in one call at a time, so its last write is well defined.
        self._idle = deque(range(CHURN_ITEMS // WRITE_ITEMS))
        self._turns = count()
        self._random = random.Random(0)
        self._ledger: dict[int, int | None] = {}

    async def __call__(self, tally: Tally, due: float) -> None:
        block, turn = self._idle.popleft() if self._idle else None, next(self._turns)
        if block is None:
            raise SystemExit("every block has a write that failed or still waits; lower --rate")
        # Until the reply, and after a failure, either state is right.
        self._ledger.pop(block, None)
        if self._random.random() < 1 / 3:
            await tally.timed("delete", self._collection.delete(self._ids(block)), due)
            self._ledger[block] = None
        else:
            payloads = [{"turn": turn}] * WRITE_ITEMS
            upsert = self._collection.upsert(self._ids(block), self._rows(turn), payloads)
            await tally.timed("upsert", upsert, due)
            self._ledger[block] = turn
        self._idle.append(block)

    async def audit(self) -> tuple[int, int]:
        """How many blocks differ from their last acknowledged write, and of how many."""
        wrong = 0
        for block, turn in self._ledger.items():
            items = await self._collection.get(self._ids(block))
            if turn is None:
                wrong += bool(items)
            else:
                wrong += not (
                    [item.payload for item in items] == [{"turn": turn}] * WRITE_ITEMS
                    and np.array_equal([item.vector for item in items], self._rows(turn))
                )
        return wrong, len(self._ledger)

    def _ids(self, block: int) -> list[str]:
        return [f"churn-{block}-{place}" for place in range(WRITE_ITEMS)]

    def _rows(self, turn: int) -> np.ndarray:
        return self._vectors[np.random.default_rng(turn).choice(len(self._vectors), WRITE_ITEMS)]


def private_megabytes(pid: int) -> int:
    """Resident memory without mapped files, which the system can take back."""
    memory = psutil.Process(pid).memory_info()
    return (memory.rss - memory.shared) >> 20


async def mixed(server, nf, queries, spare, seconds: float, rate: float) -> list[str]:
    collection, pids = nf.collection(NAME), server.pids
    asked, churn, memory = Queries(queries, 10, {}), Churn(collection, spare), []
    before, start = await collection.info(), time.monotonic()

    async def sample() -> None:
        async with asyncio.TaskGroup() as builds:
            for number in range(SAMPLES + 1):
                await asyncio.sleep(start + seconds * number / SAMPLES - time.monotonic())
                memory.append([round(time.monotonic() - start), *map(private_megabytes, pids)])
                if number < SAMPLES:
                    builds.create_task(collection.build_index())

    async with Sessions(collection, asked).closing(nf) as sessions:
        mix = [(Searches(collection, asked), 85), (sessions, 3), (churn, 12)]
        run, _ = await asyncio.gather(pacing.fixed_rate(mix, seconds, rate), sample())

    summary, (wrong, blocks), after = Summary.of(run), await churn.audit(), await collection.info()
    untouched = await collection.count({"turn": {"$exists": False}})
    recall = (await collection.evaluate(queries)).results.accuracy
    print(f"Mixed load: {rate:g} operations a second for {seconds:g} s.\n")
    print_markdown(HEADINGS, summary.rows())
    workers = [f"worker {number} MiB" for number in range(1, len(pids))]
    print_markdown(["second", *workers, "maintenance MiB"], memory)
    print(f"Blocks of {WRITE_ITEMS} items unlike their last write: {wrong} of {blocks}.")
    print(f"Generations built: {after.generation - before.generation}. Recall after: {recall:.4f}.")
    print(f"Generator as bottleneck: {summary.bottleneck or 'no'}.\n")
    faults = {
        "calls failed": summary.calls["all"].errors,
        "writes were lost": wrong or untouched != before.count,
        "a process was replaced": server.pids != pids,
        "no build ran": after.generation == before.generation,
    }
    return [fault for fault, happened in faults.items() if happened]


def watch_health(address: str, seconds: float) -> list[float]:
    """The seconds that each check took, or infinity if it failed."""
    times, end = [], time.monotonic() + seconds
    with grpc.insecure_channel(address) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        while (start := time.monotonic()) < end:
            times.append(np.inf)
            with suppress(grpc.RpcError):
                reply = check(health_pb2.HealthCheckRequest(), timeout=HEALTH_TIMEOUT)
                if reply.status == reply.SERVING:
                    times[-1] = time.monotonic() - start
            time.sleep(0.1)
    return times


async def overload(server, nf, queries, seconds: float) -> list[str]:
    """With exact searches: one Python process cannot send five times as many cheap ones."""
    mix = [(Searches(nf.collection(NAME), Queries(queries, 10, {"exact": True})), 1)]
    runs = {"closed loop": await pacing.closed_loop(mix, seconds, 16)}
    capacity = Summary.of(runs["closed loop"]).calls["all"].per_second
    runs["half"] = await pacing.fixed_rate(mix, seconds, capacity / 2)
    runs["overload"], health = await asyncio.gather(
        pacing.fixed_rate(mix, seconds, capacity * OVERLOAD),
        asyncio.to_thread(watch_health, server.address, seconds),  # Clear of this loop's backlog.
    )
    runs["half, the next second"] = await pacing.fixed_rate(mix, 1, capacity / 2)
    runs["half, after that"] = await pacing.fixed_rate(mix, seconds, capacity / 2)

    summaries = {name: Summary.of(run) for name, run in runs.items()}
    print(
        f"Exact searches. Capacity is {capacity:.0f} a second; overload is {OVERLOAD} times it.\n"
    )
    print_markdown(
        ["load", "sent", *HEADINGS[1:], "generator as bottleneck"],
        [
            [name, runs[name].started, *summary.rows()[-1][1:], summary.bottleneck or "no"]
            for name, summary in summaries.items()
        ],
    )
    print(f"The overload's last call ended {runs['overload'].seconds - seconds:.2f} s after it.")
    print(f"The slowest of {len(health)} health checks took {1000 * max(health):.0f} ms.\n")
    errors = {name: summary.calls["all"].errors for name, summary in summaries.items()}
    faults = {
        "overload was not met by shedding alone": errors.pop("overload").keys() != {SHED},
        "calls failed within capacity": any(errors.values()),
        "the generator fell short of the overload": runs["overload"].unsent
        > runs["overload"].started / 20,
        "a health check failed": max(health) == np.inf,
    }
    return [fault for fault, happened in faults.items() if happened]


async def soak(server: Server, arguments: argparse.Namespace) -> list[str]:
    stored, unseen = datasets.load(arguments.data).split(QUERIES + CHURN_ITEMS)
    vectors, (queries, spare) = (
        stored.vectors[: arguments.rows],
        np.split(unseen.vectors, [QUERIES]),
    )
    faults = []
    async with AsyncClient(server.address, connections=4 * arguments.workers, retry_for=0) as nf:
        collection = await nf.create_collection(NAME, vectors.shape[1], stored.metric)
        await collection.upsert(range(len(vectors)), vectors)
        await collection.build_index()
        print(f"{stored.name}: {len(vectors):,} items, {arguments.workers} worker(s).\n")
        if arguments.only != "overload":
            faults += await mixed(
                server, nf, queries, spare, 60 * arguments.minutes, arguments.rate
            )
        if arguments.only != "mixed":
            faults += await overload(server, nf, queries, arguments.phase_seconds)
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="cifar100-resnet18")
    parser.add_argument("--rows", type=int, help="store only so many")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--rate", type=float, default=300)
    parser.add_argument("--phase-seconds", type=float, default=15, help="of each overload phase")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--only", choices=["mixed", "overload"])
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(folder, workers=arguments.workers) as server,
    ):
        faults = pacing.run_precisely(soak(server, arguments))
    if faults:
        raise SystemExit(f"Failed: {'; '.join(faults)}.")


if __name__ == "__main__":
    main()
