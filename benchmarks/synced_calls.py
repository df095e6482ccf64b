"""Times a one-item upsert and a session round, beside the syncs and the call that they need.

python -m benchmarks.synced_calls [--set NAME[:ROWS]]
"""

import argparse
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import print_markdown
from benchmarks.datasets import Dataset
from benchmarks.feedback_timing import (
    ROUND,
    SEARCH,
    WARM_UP,
    Calls,
    engine,
    load_part,
    second_round,
    timed,
)
from benchmarks.speed.our_server import filled
from benchmarks.speed.problem import Problem
from benchmarks.speed.processes import HOST, serve
from benchmarks.speed.timing import CALLERS_CPU, pinned
from nearfold.cli.simulation import PAGE
from nearfold.client import Collection

_COMMIT_BYTES = 5 * 4096  # Either call changes about this much of its database.
_FILE_BYTES = 1 << 26


def synced_write(path: Path, size: int, stack: ExitStack, *, reused: bool) -> Callable[[], None]:
    """Writes and syncs the next `size` bytes: over old ones as a log does, or into a hole."""
    file, places = stack.enter_context(path.open("wb", buffering=0)), count(0, size)
    file.write(bytes(_FILE_BYTES * reused))
    file.truncate(_FILE_BYTES)
    os.fsync(file.fileno())

    def write() -> None:
        os.pwrite(file.fileno(), bytes(size), next(places) % _FILE_BYTES)
        os.fsync(file.fileno())

    return write


def served_round(data: Dataset, items: Collection, row: int) -> Callable[[], object]:
    """Plays a session up to its 40th mark, and returns the call that sends the last 20."""

    def judged(ids: list[str]) -> list[list[str]]:
        relevant = [item for item in ids if data.labels[int(item)] == data.labels[row]]
        return [relevant, [item for item in ids if item not in relevant]]

    session = items.start_session(like=row, k=PAGE, with_payloads=False)
    return partial(session.feedback, *judged(session.feedback(*judged(session.page.ids)).ids))


def measure(data: Dataset, folder: Path, calls: int, stack: ExitStack) -> Iterator[list[str]]:
    database, local = stack.enter_context(engine(data, folder / "engine"))
    problem = Problem(data.name, data.metric, data.vectors, data.vectors[:0])
    served = stack.enter_context(filled(problem, folder / "server")).collection
    words = [sys.executable, Path(__file__).parent / "speed" / "empty_server.py"]
    empty = stack.enter_context(serve(lambda port: [*words, f"{HOST}:{port}"]))
    empty_call = stack.enter_context(grpc.insecure_channel(empty.address)).unary_unary(
        "/Empty/Call"
    )
    floors: Calls = {
        "call": partial(empty_call, b""),
        "log": synced_write(folder / "log", _COMMIT_BYTES, stack, reused=True),
        "vector": synced_write(folder / "vectors", data.vectors[0].nbytes, stack, reused=False),
    }
    rows = np.random.default_rng(0).choice(len(data.labels), calls + WARM_UP, False).tolist()
    rounds = [
        second_round(data, database, local, None, row) | {"served": served_round(data, served, row)}
        for row in rows
    ]
    upserts: list[Calls] = [
        {
            "local": partial(local.upsert, [f"new-{row}"], data.vectors[[row]]),
            "served": partial(served.upsert, [f"new-{row}"], data.vectors[[row]]),
        }
        for row in rows
    ]
    stack.enter_context(threadpool_limits(1))
    stack.enter_context(pinned(CALLERS_CPU))
    for name, turns, in_engine, needs in (
        ("Session round", rounds, ROUND, [SEARCH, "log"]),
        ("Upsert of one item", upserts, "local", ["vector", "log"]),
    ):
        times = {key: np.median(each) for key, each in timed([floors | t for t in turns]).items()}
        for where, key, parts in (
            ("engine", in_engine, needs),
            ("client", "served", [*needs, "call"]),
        ):
            terms = " + ".join(f"{times[part]:.2f}" for part in parts)
            ratio = times[key] / sum(times[part] for part in parts)
            yield [name, where, f"{times[key]:.2f}", terms, f"{ratio:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--set", default="wordnet:20000")
    parser.add_argument("--calls", type=int, default=300)
    options = parser.parse_args()
    with TemporaryDirectory() as folder, ExitStack() as stack:
        lines = measure(load_part(options.set), Path(folder), options.calls, stack)
        print_markdown(["Call", "In the", "Median, ms", "Floor, ms", "Ratio"], lines)


if __name__ == "__main__":
    main()
