"""What fanning out over shards costs, and what that suggests for larger collections.

The monitor is off: its share of a core for each shard would pass for a cost of each call.

python -m benchmarks.sharding [DATA SET]
"""

import math
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import linear_regression, median
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from benchmarks import datasets
from benchmarks.common import print_markdown, rows_of
from benchmarks.truth import Truth
from nearfold.client import Client, Info
from nearfold.server.processes.supervisor import Server

K = 10
QUERIES = 1000
SHARDS = (1, 2, 4)
ROWS_A_SHARD = 5_000_000
USABLE_BYTES = 200 << 30  # Of a node with 256 GiB.
GIB = 1 << 30


@dataclass(frozen=True)
class Cost:
    """Seconds for one call. Processor time is that of all the server's processes, Ray's too."""

    wall: float
    cpu: float
    front_cpu: float


@dataclass(frozen=True)
class Measured:
    info: Info
    recall: float
    build: Cost
    single: Cost
    batch: Cost
    round: Cost


def cost(server: Server, call: Callable, arguments: Sequence) -> Cost:
    def used() -> np.ndarray:
        everyone = psutil.Process().children(recursive=True)
        seconds = {process.pid: sum(process.cpu_times()[:2]) for process in everyone}
        worker = next(pid for pid in server.pids if "worker" in psutil.Process(pid).cmdline()[-1])
        return np.array([sum(seconds.values()), seconds[worker]])

    before, durations = used(), []
    for argument in arguments:
        started = time.perf_counter()
        call(argument)
        durations.append(time.perf_counter() - started)
    return Cost(median(durations), *(used() - before) / len(arguments))


def measure(
    server: Server, shards: int, stored: datasets.Dataset, queries: np.ndarray, truth: Truth
) -> Measured:
    with Client(server.address) as client:
        small = client.create_collection("warm", queries.shape[1], stored.metric, shards=shards)
        small.upsert(range(len(queries)), queries)  # Starts the processes, and loads their kernels.
        small.build_index()
        client.drop_collection("warm")
        items = client.create_collection("bench", queries.shape[1], stored.metric, shards=shards)

        def load(vectors: np.ndarray) -> None:
            items.upsert(range(len(vectors)), vectors)
            items.build_index()

        def search_batch(batch: np.ndarray) -> list:
            return items.search_batch(batch, K, with_payloads=False)

        def play(session) -> None:
            page = session.page.ids
            session.feedback(page[:3], page[-2:])

        build = cost(server, load, [stored.vectors])
        recall = truth.recall(rows_of(search_batch(queries)))
        sessions = [items.start_session(query) for query in queries[:31]]
        play(sessions.pop())
        measured = Measured(
            items.info(),
            recall,
            build,
            single=cost(
                server, lambda query: items.search(query, K, with_payloads=False), queries[:400]
            ),
            batch=cost(server, search_batch, [queries] * 8),
            round=cost(server, play, sessions * 2),
        )
        client.drop_collection("bench")
    return measured


def print_costs(runs: dict[str, Measured]) -> None:
    def both(cost: Cost, unit: float, digits: int) -> str:
        return f"{cost.wall * unit:.{digits}f} / {cost.cpu * unit:.{digits}f}"

    print_markdown(
        [
            "Setup",
            "Recall",
            "One search, ms",
            "A query in a batch, us",
            "A feedback round, ms",
            "Load and build, s",
        ],
        (
            [
                name,
                f"{run.recall:.3f}",
                both(run.single, 1e3, 2),
                both(run.batch, 1e6 / QUERIES, 0),
                both(run.round, 1e3, 1),
                both(run.build, 1, 0),
            ]
            for name, run in runs.items()
        ),
    )


def print_sizing(whole: Measured, sharded: list[Measured]) -> None:
    """Bytes and builds are taken to grow as the rows do, and a shard's search as their root."""
    info, growth = whole.info, ROWS_A_SHARD / whole.info.count
    call = linear_regression(SHARDS, [run.single.cpu for run in sharded]).slope
    send = linear_regression(SHARDS, [run.single.front_cpu for run in sharded]).slope
    search = whole.batch.cpu / QUERIES * growth**0.5
    index, disk = info.index_bytes / info.count, info.disk_bytes / info.count
    memory = 4 * info.dim + 2 * index  # A new index is built beside the one that serves.
    print_markdown(
        ["Measured", ""],
        [
            ["Processor time that one more shard adds to a call", f"{call * 1e3:.2f} ms"],
            ["Of that, in the front's worker", f"{send * 1e3:.2f} ms"],
            ["Index, a row", f"{index:.0f} bytes"],
            ["Disk, a row", f"{disk:,.0f} bytes"],
        ],
    )

    def column(rows: int) -> dict[str, str]:
        shards = rows // ROWS_A_SHARD
        return {
            f"Shards of {ROWS_A_SHARD:,} rows": f"{shards}",
            "Memory, GiB": f"{rows * memory / GIB:,.0f}",
            "Disk, GiB": f"{rows * disk / GIB:,.0f}",
            "Nodes of 256 GiB": f"{math.ceil(shards / (USABLE_BYTES // (ROWS_A_SHARD * memory)))}",
            "One search: latency, ms": f"{(shards * send + call - send + search) * 1e3:.0f}",
            "One search: processor time, ms": f"{shards * (call + search) * 1e3:.0f}",
            "A query in a batch: processor time, ms": f"{shards * search * 1e3:.0f}",
            "Loading and building a shard, minutes": f"{whole.build.cpu * growth / 60:.0f}",
        }

    small, large = column(10**8), column(10**9)
    rows = ([name, small[name], large[name]] for name in small)
    print_markdown(["Estimate", "100 million rows", "A billion rows"], rows)


def main(name: str = "cifar100-resnet18") -> None:
    stored, unseen = datasets.load(name).split(QUERIES)
    problem = stored, unseen.vectors, Truth.of(stored.vectors, unseen.vectors, stored.metric, K)
    print(f"{name}, {stored.vectors.shape}. Median time / processor time.\n")
    with TemporaryDirectory() as folder, Server(folder, monitor_budget=0) as server:
        whole = measure(server, 1, *problem)
    with TemporaryDirectory() as folder, Server(folder, monitor_budget=0, ray="local") as server:
        sharded = [measure(server, shards, *problem) for shards in SHARDS]
    names = [f"Ray, {shards} shard{'s' * (shards > 1)}" for shards in SHARDS]
    print_costs({"No Ray": whole} | dict(zip(names, sharded, strict=True)))
    print_sizing(whole, sharded)


if __name__ == "__main__":
    main(*sys.argv[1:])
