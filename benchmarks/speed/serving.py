"""What a query of a batch costs a server: the CPU time of all its processes."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.speed import ours
from benchmarks.speed.our_server import Filled, filled
from benchmarks.speed.peer import NotRunError, Setting
from benchmarks.speed.problem import K, Problem, padded
from benchmarks.speed.processes import Running
from benchmarks.speed.results import NEARFOLD, OUR_ENGINE, TARGET_RECALLS, Figure
from benchmarks.speed.server_peers import Redis
from benchmarks.speed.sweep import frontier
from benchmarks.speed.timing import MEASURED_CPU, Trial, interleave, pinned
from nearfold.index.database import Database
from nearfold.index.storage.data_folder import DataFolder

PEERS = ["redis", "chroma"]
"""Chroma takes part only in the race of ingest, and in `benchmarks.callers`."""
_LEAST_CPU_SECONDS = 0.5  # The system counts CPU time in hundredths of a second.


def redis_variants(problem: Problem, stack: ExitStack) -> list[Redis]:
    return [Redis(problem, stack, codes) for codes in ("Q8", "NOQUANT")]


def prepare(problem: Problem, peers: list[str]) -> None:
    with ExitStack() as stack:
        for variant in redis_variants(problem, stack) if "redis" in peers else ():
            frontier(problem, variant, TARGET_RECALLS)


def compare(problem: Problem, peers: list[str], rounds: int) -> list[Figure]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        entries = [*_redis(problem, stack)] if "redis" in peers else []
        entries += _nearfold(problem, stack.enter_context(filled(problem, folder)))
        entries += _engine(problem, stack.enter_context(closing(Database(DataFolder(folder)))))
        figures = interleave([entry for entry in entries if isinstance(entry, Trial)], rounds)
    cheapest = {
        (figure.contender, figure.target_recall): figure
        for figure in sorted(figures, key=lambda figure: -figure.cost)
    }
    return [*cheapest.values(), *(entry for entry in entries if isinstance(entry, Figure))]


def _nearfold(problem: Problem, ready: Filled) -> Iterator[Trial]:
    def run(recall: float) -> tuple[float, float]:
        options = {"target_recall": recall, "with_payloads": False}
        ask = partial(ready.collection.search_batch, problem.queries, K, **options)
        cost, answers = _cost(problem, ready.server, ask)
        return cost, problem.recall(padded([hits.ids for hits in answers]))

    for recall in TARGET_RECALLS:
        figure = Figure(work="server batch", contender=NEARFOLD, target_recall=recall)
        yield Trial(figure, partial(run, recall))


def _engine(problem: Problem, database: Database) -> Iterator[Trial]:
    """The server's very index, searched from this process on the server's CPU."""
    collection = database.collection(ours.COLLECTION)
    collection.generation.refresh()
    for recall in TARGET_RECALLS:
        figure = Figure(work="server batch", contender=OUR_ENGINE, target_recall=recall)
        yield Trial(figure, pinned(MEASURED_CPU)(ours.trial(problem, collection, figure).run))


def _redis(problem: Problem, stack: ExitStack) -> Iterator[Trial | Figure]:
    def run(peer: Redis, setting: Setting) -> tuple[float, float]:
        ask = partial(peer.tuned(setting), problem.peer_queries)
        cost, answer = _cost(problem, peer.server, ask)
        return cost, problem.recall(peer.rows_of(answer))

    try:
        variants, why = redis_variants(problem, stack), "no setting reaches this recall"
    except NotRunError as error:
        variants, why = [], str(error)
    for recall in TARGET_RECALLS:
        figure = Figure(work="server batch", contender="redis", target_recall=recall)
        yield from [
            Trial(replace(figure, setting=peer.describe(setting)), partial(run, peer, setting))
            for peer in variants
            for setting in frontier(problem, peer, TARGET_RECALLS)[recall]
        ] or [replace(figure, not_run=why)]


def _cost(problem: Problem, server: Running, ask_all: Callable[[], Any]) -> tuple[float, Any]:
    """The server's CPU microseconds a query after one pass to warm it, and its last answers."""
    ask_all()
    before, passes = server.cpu_seconds(), 0
    while (spent := server.cpu_seconds() - before) < _LEAST_CPU_SECONDS or not passes:
        answers, passes = ask_all(), passes + 1
    return spent / (passes * len(problem.queries)) * 1e6, answers
