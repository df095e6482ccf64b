"""Times a feedback round with 40 marks, engine beside engine: no network, one thread.

    python -m benchmarks.feedback_timing WORK [--sets NAME ...] [--alone]

The folder WORK keeps the indexes, and can be the one that `benchmarks.feedback` uses.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import print_markdown
from benchmarks.datasets import Dataset, load_part
from benchmarks.feedback_rivals import Qdrant
from nearfold.cli.simulation import PAGE
from nearfold.index.collection.local import LocalCollection
from nearfold.index.database import Database
from nearfold.index.errors import NotFoundError
from nearfold.index.feedback import Method
from nearfold.index.kernels.metric import Metric
from nearfold.index.maintenance.planner import Maintenance
from nearfold.index.query.marks import Mark
from nearfold.index.query.search import search_from
from nearfold.index.storage.data_folder import DataFolder
from nearfold.index.values.options import Include, SearchOptions
from nearfold.index.values.settings import Settings

SETS = ["cifar100-resnet18", "wordnet", "wordnet:20000", "letter"]
SEARCH, ROUND = "Nearfold, search with marks", "Nearfold, session round, synced to disk"
ASKED = {"method": Method(), "options": SearchOptions(k=PAGE), "include": Include(payloads=False)}
WARM_UP = 10
_ROWS_PER_UPSERT = 20_000

Calls = dict[str, Callable[[], object]]


@contextmanager
def engine(data: Dataset, path: Path) -> Iterator[tuple[Database, LocalCollection]]:
    folder = DataFolder(path)
    with folder.claim(), closing(Database(folder)) as database:
        try:
            items = database.collection(data.name)
        except NotFoundError:
            settings = Settings(dim=data.vectors.shape[1], metric=Metric(data.metric))
            items = database.create(data.name, settings)
        for start in range(items.count(), len(data.vectors), _ROWS_PER_UPSERT):
            vectors = data.vectors[start : start + _ROWS_PER_UPSERT]
            items.upsert(list(map(str, range(start, start + len(vectors)))), vectors)
        items.generation.refresh()
        if items.info().unindexed:
            items.ask_for_build()
            Maintenance(items.store).tend()
            items.generation.refresh()
        yield database, items


def second_round(
    data: Dataset, database: Database, items: LocalCollection, qdrant: Qdrant | None, row: int
) -> Calls:
    """Plays a session up to its 40th mark. Returns the ways to get the page that follows."""

    def judged(ids: list[str]) -> list[Mark]:
        return [Mark(item, None, bool(data.labels[int(item)] == data.labels[row])) for item in ids]

    example = Mark(str(row))
    session = database.sessions.start(items, [example], **ASKED)
    first = judged(session.page.items.ids)
    second = judged(database.sessions.feedback(session.id, first).page.items.ids)
    marks = first + second
    calls: Calls = {
        SEARCH: partial(search_from, items, example, marks, **ASKED),
        ROUND: partial(database.sessions.feedback, session.id, second),
    }
    if qdrant:
        good = [row, *(int(mark.id) for mark in marks if mark.relevant)]
        bad = [int(mark.id) for mark in marks if not mark.relevant]
        vectors = data.for_feedback
        request = qdrant.best_score_request(vectors[good], vectors[bad], good + bad, PAGE)
        calls["Qdrant, best score"] = partial(qdrant.answer, request)
    return calls


def timed(sessions: list[Calls]) -> dict[str, list[float]]:
    """Milliseconds. Calls take turns in small groups, so all meet the same noise, and none finds
    its own session's rows in the cache."""
    times = defaultdict(list)
    for start in range(0, len(sessions), WARM_UP):
        for name in sessions[0]:
            for calls in sessions[start : start + WARM_UP]:
                started = perf_counter()
                calls[name]()
                times[name].append(1000 * (perf_counter() - started))
    return {name: values[WARM_UP:] for name, values in times.items()}


def measure(data: Dataset, work: Path, count: int, with_qdrant: bool) -> Iterator[list[str]]:
    rows = np.random.default_rng(0).choice(len(data.labels), count + WARM_UP, False)
    shard = work / "qdrant" / data.name
    with (
        engine(data, work / "nearfold" / data.name) as (database, items),
        closing(Qdrant(data, shard)) if with_qdrant else nullcontext() as rival,
        threadpool_limits(1),
    ):
        sessions = [second_round(data, database, items, rival, row) for row in rows.tolist()]
        for name, times in timed(sessions).items():
            figures = np.median(times), np.mean(times), np.quantile(times, 0.95)
            yield [data.name, f"{len(data.labels):,}", name, *(f"{each:.2f}" for each in figures)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path)
    parser.add_argument("--sets", nargs="+", default=SETS, help="NAME, or NAME:ROWS for a part")
    parser.add_argument("--alone", action="store_true", help="leave Qdrant out")
    parser.add_argument("--queries", type=int, default=400)
    options = parser.parse_args()
    lines = (
        line
        for name in options.sets
        for line in measure(load_part(name), options.work, options.queries, not options.alone)
    )
    print_markdown(["Set", "Rows", "Call", "Median, ms", "Mean, ms", "p95, ms"], lines)


if __name__ == "__main__":
    main()
