"""`nearfold serve` with its defaults, which on one CPU means one worker."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from benchmarks.speed.ours import COLLECTION
from benchmarks.speed.problem import Problem, payload_of
from benchmarks.speed.processes import HOST, Running, program, serve, wait_until
from nearfold.client import Client, Collection


@dataclass(frozen=True)
class Filled:
    server: Running
    collection: Collection
    seconds: float
    """From the first write until every row was on disk and indexed."""


@contextmanager
def filled(problem: Problem, folder: Path) -> Iterator[Filled]:
    words = [
        program("nearfold", "install this package"),
        "serve",
        "--data",
        folder,
        "--http",
        "off",
    ]
    with serve(lambda port: [*words, "--listen", f"{HOST}:{port}"]) as server:
        wait_until(lambda: _is_serving(server))
        with Client(server.address) as client:
            collection = client.create_collection(
                COLLECTION, dim=problem.dim, metric=problem.metric
            )
            began, rows = perf_counter(), range(len(problem.rows))
            collection.upsert(rows, problem.rows, [payload_of(row) for row in rows])
            info = collection.build_index()
            seconds = perf_counter() - began
            if (indexed := info.count - info.unindexed) != len(problem.rows):
                raise RuntimeError(f"Nearfold indexed {indexed} of {len(problem.rows)} rows")
            yield Filled(server, collection, seconds)


def _is_serving(server: Running) -> bool:
    with grpc.insecure_channel(server.address) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        reply = check(health_pb2.HealthCheckRequest(), wait_for_ready=True, timeout=60)
    return reply.status == reply.SERVING
