"""The rows that need no server: batches, single queries, index size and growth."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from benchmarks.speed import faiss_peers, graph_peers, ours, scann_peer
from benchmarks.speed.peer import NotRunError
from benchmarks.speed.problem import Problem
from benchmarks.speed.race import recall_of, winners
from benchmarks.speed.results import (
    BUILD,
    CURVE_RECALLS,
    FULL_VECTOR,
    NEARFOLD,
    QUERY,
    TARGET_RECALLS,
    TENTH,
    Figure,
    Work,
)
from benchmarks.speed.sweep import frontier
from benchmarks.speed.timing import Trial, interleave, search_trial

PEERS = {
    "faiss-hnsw": faiss_peers.hnsw,
    "hnswlib": graph_peers.hnswlib,
    "qdrant": graph_peers.qdrant,
    "faiss-ivf": faiss_peers.ivf,
    "faiss-pca-hnsw": faiss_peers.pca_hnsw,
    "faiss-pca-ivf": faiss_peers.pca_ivf,
    "symphonyqg": graph_peers.symphonyqg,
    "scann": scann_peer.scann,
}
_WORKS: tuple[Work, ...] = ("batch", "single")


def prepare(problem: Problem, peers: list[str]) -> None:
    """Caches the peers' indexes and sweeps. It times nothing, so the machine may be busy."""
    for peer in peers:
        variants = PEERS[peer](problem) if peer in PEERS else []
        while variants:  # Each is let go of before the next is built.
            frontier(problem, variants.pop(0), CURVE_RECALLS)


def compare(problem: Problem, peers: list[str], rounds: int) -> list[Figure]:
    entries = [entry for peer in PEERS if peer in peers for entry in _entries(problem, peer)]
    trials = [entry for entry in entries if isinstance(entry, Trial)]
    figures = [entry for entry in entries if isinstance(entry, Figure)]
    with ours.built(problem) as built:
        for work in _WORKS:
            for recall in CURVE_RECALLS:
                figure = Figure(work=work, contender=NEARFOLD, target_recall=recall)
                trials.append(ours.trial(problem, built.collection, figure))
        for work in _WORKS:
            alike = [trial for trial in trials if trial.figure.work == work]
            on_target = [trial for trial in alike if trial.figure.target_recall in TARGET_RECALLS]
            figures += interleave(on_target, rounds)
            figures += interleave([trial for trial in alike if trial not in on_target], 1)
        size = ours.index_bytes(built.collection) / len(problem.rows)
    return [
        *figures,
        Figure(work="size", contender=NEARFOLD, samples=[size]),
        Figure(work="size", contender=FULL_VECTOR, samples=[4 * problem.dim]),
    ]


def scale(problem: Problem, rounds: int, build_rounds: int) -> list[Figure]:
    """Nearfold on all the rows, and on a tenth of them."""
    tenth = replace(problem, rows=problem.rows[: len(problem.rows) // 10])
    builds = {size: Figure(work="scale", contender=BUILD + size) for size in (TENTH, "")}
    with ours.built(tenth):  # Loads or compiles the kernels, which neither size should pay for.
        pass
    for turn in range(1, build_rounds + 1):
        with ours.built(tenth) as small, ours.built(problem) as large:
            builds[TENTH].samples.append(small.seconds)
            builds[""].samples.append(large.seconds)
            if turn == build_rounds:
                trials = _growth(tenth, small, TENTH) + _growth(problem, large, "")
                queries = interleave(trials, rounds)
    return [*builds.values(), *queries]


def _growth(problem: Problem, built: ours.Built, size: str) -> list[Trial]:
    figure = partial(Figure, work="scale", contender=QUERY + size)
    return [
        ours.trial(problem, built.collection, figure(target_recall=recall))
        for recall in TARGET_RECALLS
    ]


def _entries(problem: Problem, peer: str) -> Iterator[Trial | Figure]:
    """A trial for each work and recall, or a figure that says why there is none."""
    try:
        variants, why = PEERS[peer](problem), "no setting reaches this recall"
    except NotRunError as error:
        variants, why = [], str(error)
    for work in _WORKS:
        best = winners(problem, variants, work) if variants else {}
        for recall in CURVE_RECALLS:
            figure = Figure(work=work, contender=peer, target_recall=recall)
            if recall not in best:
                yield replace(figure, not_run=why)
                continue
            variant, setting = variants[best[recall].variant], best[recall].setting
            yield search_trial(
                replace(figure, setting=variant.describe(setting)),
                partial(variant.tuned, setting),
                problem.peer_queries,
                partial(recall_of, problem, variant),
            )
