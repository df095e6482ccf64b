"""Nearfold and its peers side by side, at equal recall, on one CPU.

Peers' indexes and settings are cached under NEARFOLD_BENCH_DATA/speed. Remove its winners-* files
to race the settings again, as after a run on a busy machine.
"""

import argparse
import os
import platform
import shlex
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import msgspec
from threadpoolctl import threadpool_limits

from benchmarks import datasets
from benchmarks.speed import engine, ingest, serving, tables
from benchmarks.speed.peer import NotRunError
from benchmarks.speed.problem import Problem, pose
from benchmarks.speed.results import Figure, Outcome, Results, merged
from benchmarks.speed.timing import CALLERS_CPU, MEASURED_CPU, pinned

SETS = ["cifar100-resnet18", "fashion-mnist", "wordnet"]
PARTS = ["engine", "server", "ingest", "scale"]
PEERS = [*engine.PEERS, *serving.PEERS]
_LIBRARIES = ("nearfold", "faiss-cpu", "hnswlib", "qdrant-edge-py", "rabitqlib", "scann", "grpcio")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    option = parser.add_argument
    option("sets", nargs="*", default=SETS, help="names, .npz files or ann-benchmarks HDF5 files")
    option("--parts", nargs="+", choices=PARTS, default=PARTS)
    option("--peers", nargs="*", choices=PEERS, default=PEERS)
    option("--metric", choices=("l2", "cosine", "dot"), help="in place of each set's own")
    option("--rows", type=int, help="store at most this many")
    option("--queries", type=int, default=1000, help="unseen queries, and the size of the batch")
    option("--rounds", type=int, default=5, help="timings of each search")
    option("--build-rounds", type=int, default=3, help="timings of each ingest and build")
    option("--out", type=Path, default=datasets.FOLDER / "speed/results.json", help="a JSON file")
    option("--prepare", action="store_true", help="only build and sweep the peers; time nothing")
    option("--redraw", nargs="+", type=Path, metavar="JSON", help="report on earlier runs, merged")
    arguments = parser.parse_args()
    if min(arguments.queries, arguments.rounds, arguments.build_rounds) < 1:
        parser.error("--queries, --rounds and --build-rounds must be at least 1")
    return arguments


def prepare(problem: Problem, arguments: argparse.Namespace) -> None:
    for name, part in (("engine", engine), ("server", serving)):
        for peer in arguments.peers if name in arguments.parts else ():
            try:
                part.prepare(problem, [peer])
            except NotRunError as error:
                print(f"{problem.name}: {peer} not prepared: {error}")


def measure(problem: Problem, part: str, arguments: argparse.Namespace) -> list[Figure]:
    print(f"{problem.name}: {part}", file=sys.stderr, flush=True)
    with pinned(MEASURED_CPU if part in ("engine", "scale") else CALLERS_CPU):
        if part == "engine":
            return engine.compare(problem, arguments.peers, arguments.rounds)
        if part == "server":
            return serving.compare(problem, arguments.peers, arguments.rounds)
        if part == "ingest":
            return ingest.compare(problem, arguments.peers, arguments.build_rounds)
        return engine.scale(problem, arguments.rounds, arguments.build_rounds)


def run(arguments: argparse.Namespace) -> Results:
    command = shlex.join(["python", "-m", "benchmarks.speed", *sys.argv[1:]])
    results = Results(command, _machine(), _versions(), [])
    for name in arguments.sets:
        problem, figures = pose(name, arguments.metric, arguments.queries, arguments.rows), []
        shape = *problem.rows.shape, len(problem.queries)
        results.outcomes.append(Outcome(problem.name, problem.metric, *shape, figures))
        for part in arguments.parts:
            figures += measure(problem, part, arguments)
            arguments.out.write_bytes(msgspec.json.encode(results))  # A later failure keeps these.
    return results


def report(results: Results, out: Path) -> None:
    print(tables.markdown(results))
    curves = [each for each in results.outcomes if any(f.work == "batch" for f in each.figures)]
    if curves:
        from benchmarks.speed import plots

        plots.draw(curves, out.with_suffix(".png"))
        print(f"The curves are in {out.with_suffix('.png')}", file=sys.stderr)


def _machine() -> str:
    model = platform.machine()
    with suppress(OSError, IndexError):
        model = Path("/proc/cpuinfo").read_text().split("model name\t: ")[1].splitlines()[0]
    return f"{os.cpu_count()} CPUs, {model}"


def _versions() -> dict[str, str]:
    found = {}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def main() -> None:
    arguments = parse()
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    threadpool_limits(1)
    if arguments.prepare:
        for name in arguments.sets:
            prepare(pose(name, arguments.metric, arguments.queries, arguments.rows), arguments)
    elif arguments.redraw:
        runs = [msgspec.json.decode(path.read_bytes(), type=Results) for path in arguments.redraw]
        report(merged(runs), arguments.out)
    else:
        report(run(arguments), arguments.out)


if __name__ == "__main__":
    main()
