"""What a query costs a server: the CPU time of all its processes, with callers on another CPU."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import grpc
import numpy as np

from benchmarks.speed import ours
from benchmarks.speed.our_server import Filled, filled
from benchmarks.speed.peer import NotRunError, Setting
from benchmarks.speed.problem import K, Problem, padded
from benchmarks.speed.processes import HOST, Running, serve
from benchmarks.speed.results import EMPTY_CALL, NEARFOLD, OUR_ENGINE, TARGET_RECALLS, Figure, Work
from benchmarks.speed.server_peers import Chroma, Redis
from benchmarks.speed.sweep import frontier
from benchmarks.speed.timing import MEASURED_CPU, Trial, interleave, pinned
from nearfold.index.database import Database
from nearfold.index.storage.data_folder import DataFolder
from nearfold.v1 import search_pb2

CALLERS = 32
_LEAST_CPU_SECONDS = 0.5  # The system counts CPU time in hundredths of a second.

PEERS: dict[str, tuple[Work, Callable[[Problem, ExitStack], list]]] = {
    "redis": ("server batch", lambda *given: [Redis(*given, codes) for codes in ("Q8", "NOQUANT")]),
    "chroma": ("server single", lambda *given: [Chroma(*given)]),
}


def prepare(problem: Problem, peers: list[str]) -> None:
    with ExitStack() as stack:
        for peer in [peer for peer in PEERS if peer in peers]:
            for variant in PEERS[peer][1](problem, stack):
                frontier(problem, variant, TARGET_RECALLS)


def compare(problem: Problem, peers: list[str], rounds: int) -> list[Figure]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        bench = _Bench(problem, stack, stack.enter_context(ThreadPoolExecutor(CALLERS)))
        entries = [entry for peer in PEERS if peer in peers for entry in bench.peer(peer)]
        entries += bench.nearfold(stack.enter_context(filled(problem, folder)))
        entries += bench.engine(stack.enter_context(closing(Database(DataFolder(folder)))))
        entries.append(bench.empty())
        figures = interleave([entry for entry in entries if isinstance(entry, Trial)], rounds)
    cheapest = {
        (figure.work, figure.contender, figure.target_recall): figure
        for figure in sorted(figures, key=lambda figure: -figure.cost)
    }
    return [*cheapest.values(), *(entry for entry in entries if isinstance(entry, Figure))]


@dataclass(frozen=True)
class _Bench:
    """Callers send bytes made beforehand, so that one Python process can keep a server busy."""

    problem: Problem
    stack: ExitStack
    callers: ThreadPoolExecutor

    def nearfold(self, ready: Filled) -> Iterator[Trial]:
        send = self._method(ready.server, "/nearfold.v1.SearchService/Search")

        def batch(recall: float) -> tuple[float, float]:
            options = {"target_recall": recall, "with_payloads": False}
            ask = partial(ready.collection.search_batch, self.problem.queries, K, **options)
            cost, answers = self._cost(ready.server, ask)
            return cost, self.problem.recall(padded([hits.ids for hits in answers]))

        def singles(recall: float) -> tuple[float, float]:
            requests = [_search_request(query, recall) for query in self.problem.queries]
            cost, replies = self._cost(ready.server, partial(self._together, send, requests))
            ids = [search_pb2.SearchResponse.FromString(reply).hits.items.ids for reply in replies]
            return cost, self.problem.recall(padded(ids))

        for recall in TARGET_RECALLS:
            figure = partial(Figure, contender=NEARFOLD, target_recall=recall)
            yield Trial(figure(work="server batch"), partial(batch, recall))
            yield Trial(figure(work="server single"), partial(singles, recall))

    def engine(self, database: Database) -> Iterator[Trial]:
        """The server's very index, searched from this process on the server's CPU."""
        collection = database.collection(ours.COLLECTION)
        collection.generation.refresh()
        for recall in TARGET_RECALLS:
            figure = Figure(work="server batch", contender=OUR_ENGINE, target_recall=recall)
            yield Trial(
                figure, pinned(MEASURED_CPU)(ours.trial(self.problem, collection, figure).run)
            )

    def empty(self) -> Trial:
        words = [sys.executable, Path(__file__).with_name("empty_server.py")]
        server = self.stack.enter_context(serve(lambda port: [*words, f"{HOST}:{port}"]))
        requests = [b""] * len(self.problem.queries)
        calls = partial(self._together, self._method(server, "/Empty/Call"), requests)
        figure = Figure(work="server single", contender=EMPTY_CALL)
        return Trial(figure, lambda: (self._cost(server, calls)[0], None))

    def peer(self, name: str) -> Iterator[Trial | Figure]:
        work, make = PEERS[name]
        try:
            variants, why = make(self.problem, self.stack), "no setting reaches this recall"
        except NotRunError as error:
            variants, why = [], str(error)
        for recall in TARGET_RECALLS:
            figure = Figure(work=work, contender=name, target_recall=recall)
            yield from [
                Trial(
                    replace(figure, setting=variant.describe(setting)),
                    partial(self._run_peer, variant, setting),
                )
                for variant in variants
                for setting in frontier(self.problem, variant, TARGET_RECALLS)[recall]
            ] or [replace(figure, not_run=why)]

    def _run_peer(self, peer: Redis | Chroma, setting: Setting) -> tuple[float, float]:
        search, queries = peer.tuned(setting), self.problem.peer_queries
        if isinstance(peer, Chroma):
            requests = [peer.encode(query[None]) for query in queries]
            cost, answers = self._cost(peer.server, partial(self._together, peer.send, requests))
        else:
            cost, answers = self._cost(peer.server, lambda: [search(queries)])
        return cost, self.problem.recall(np.concatenate([peer.rows_of(each) for each in answers]))

    def _cost(self, server: Running, ask_all: Callable[[], Any]) -> tuple[float, Any]:
        """The server's CPU microseconds a query after one pass to warm it, and its last answers."""
        ask_all()
        before, passes = server.cpu_seconds(), 0
        while (spent := server.cpu_seconds() - before) < _LEAST_CPU_SECONDS or not passes:
            answers, passes = ask_all(), passes + 1
        return spent / (passes * len(self.problem.queries)) * 1e6, answers

    def _together(self, send: Callable[[bytes], bytes], requests: Sequence[bytes]) -> list[bytes]:
        return list(self.callers.map(send, requests))

    def _method(self, server: Running, path: str) -> Callable[[bytes], bytes]:
        return self.stack.enter_context(grpc.insecure_channel(server.address)).unary_unary(path)


def _search_request(query: np.ndarray, recall: float) -> bytes:
    return search_pb2.SearchRequest(
        collection=ours.COLLECTION,
        vector={"packed": query.tobytes()},
        options={"k": K, "target_recall": recall},
        parts={"omit_payloads": True},
    ).SerializeToString()
