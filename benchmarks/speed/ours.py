"""Nearfold's engine in this process. It is told the target recall and nothing else."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

import numpy as np

from benchmarks.speed.graph_peers import ROWS_PER_WRITE
from benchmarks.speed.problem import K, Problem
from benchmarks.speed.results import Figure
from benchmarks.speed.timing import Trial, search_trial, time_search
from nearfold.index.collection.local import LocalCollection
from nearfold.index.database import Database
from nearfold.index.kernels.metric import Metric
from nearfold.index.maintenance.planner import Maintenance
from nearfold.index.query.search import search
from nearfold.index.storage.data_folder import DataFolder
from nearfold.index.timing import STAGES
from nearfold.index.values.options import Include, SearchOptions
from nearfold.index.values.results import Hits
from nearfold.index.values.settings import Settings

COLLECTION = "bench"


@dataclass(frozen=True)
class Built:
    collection: LocalCollection
    seconds: float
    """Of CPU, to fit, index and calibrate."""


@contextmanager
def built(problem: Problem) -> Iterator[Built]:
    with TemporaryDirectory() as path:
        folder = DataFolder(Path(path))
        with folder.claim(), closing(Database(folder)) as database:
            settings = Settings(dim=problem.dim, metric=Metric(problem.metric))
            collection = database.create(COLLECTION, settings)
            for start in range(0, len(problem.rows), ROWS_PER_WRITE):
                rows = problem.rows[start : start + ROWS_PER_WRITE]
                collection.upsert([str(start + row) for row in range(len(rows))], rows)
            collection.ask_for_build()
            began = process_time()
            Maintenance(collection.store).tend()
            collection.generation.refresh()
            yield Built(collection, process_time() - began)


def index_bytes(collection: LocalCollection) -> int:
    """Codes, row numbers, centroids, projection and calibration: the generation's whole file."""
    (path,) = collection.store.folder.glob("generation-*")
    return path.stat().st_size


def trial(problem: Problem, collection: LocalCollection, figure: Figure) -> Trial:
    options = SearchOptions(k=K, target_recall=figure.target_recall)
    find = partial(search, collection, options=options, include=Include(payloads=False))
    # Loads kernels and maps pages, as loading an index does for a peer.
    time_search(find, problem.queries, figure.work)
    STAGES.clear()
    began = perf_counter()
    time_search(find, problem.queries, figure.work)
    seconds = perf_counter() - began
    profile = ", ".join(f"{stage} {spent.seconds / seconds:.0%}" for stage, spent in STAGES.items())

    def judge(answers: list[Hits]) -> float:
        ids = [int(name) for hits in answers for name in hits.items.ids]
        return problem.recall(np.reshape(ids, (-1, K)))

    return search_trial(replace(figure, setting=profile), lambda: find, problem.queries, judge)
