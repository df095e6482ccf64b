"""Measures `session.remaining()` against the truth, in simulated sessions on the engine.

    python -m benchmarks.remaining WORK [--sets NAME ...] [--sessions N] [--timing]

The folder WORK keeps the indexes.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks.common import print_markdown
from benchmarks.datasets import Dataset, load
from nearfold.index.database import Database
from nearfold.index.errors import NotFoundError
from nearfold.index.feedback import Method
from nearfold.index.filters.tree import And, Bounds, Filter, In, Not, Or, Range
from nearfold.index.kernels.metric import Metric
from nearfold.index.maintenance.planner import Maintenance
from nearfold.index.query.marks import Mark
from nearfold.index.sessions.remaining import Remaining, remaining
from nearfold.index.storage.data_folder import DataFolder
from nearfold.index.values.options import IDS_ONLY, SearchOptions
from nearfold.index.values.settings import Settings

SETS = ["letter", "cifar100-resnet18", "fashion-mnist", "wordnet"]
PREVALENCES = (0.002, 0.1)
PAGE, MOST_PAGES, SAMPLE = 50, 10, 200
ORDINARY = "Marks the whole sample"
HEADINGS = ["Sessions", "Interval holds", "More remain", "Error, 1 to 10%", "Error, 1 to 2%"]
HEADINGS += ["Error, under 1%", "Width, 1 to 10%", "Width, under 1%"]
_LATER_PAGES = 4
_OTHERS_EVERY = 4
_LEAST_WANTED = 20
_FEWEST_SESSIONS = 20
_TIMED_SESSIONS = 9
_ROWS_PER_UPSERT = 20_000


@dataclass(frozen=True)
class Stored:
    """A data set in a collection. Each item has its `label`, and a uniform random `lot`."""

    data: Dataset
    lots: np.ndarray
    database: Database

    def thinned(self, labels: list[int], prevalence: float) -> tuple[Filter, np.ndarray]:
        """A filter under which the labels have that prevalence, and the rows that are wanted."""
        chosen, has_label = np.isin(self.data.labels, labels), In(("label",), tuple(labels))
        odds = prevalence / (1 - prevalence) * (~chosen).sum() / chosen.sum()
        kept = [Range(("lot",), Bounds(lt=float(share))) for share in (odds, 1 / odds)]
        where = Or((And((has_label, kept[0])), And((Not(has_label), kept[1]))))
        return where, chosen & (self.lots < odds)


@contextmanager
def stored(name: str, work: Path) -> Iterator[Stored]:
    data, folder = load(name), DataFolder(work / name)
    lots = np.random.default_rng(0).random(len(data.labels))
    with folder.claim(), closing(Database(folder)) as database:
        try:
            items = database.collection(name)
        except NotFoundError:
            settings = Settings(dim=data.vectors.shape[1], metric=Metric(data.metric))
            items = database.create(name, settings)
        for start in range(items.count(), len(lots), _ROWS_PER_UPSERT):
            rows = range(start, min(start + _ROWS_PER_UPSERT, len(lots)))
            payloads = [json.dumps({"label": int(data.labels[r]), "lot": lots[r]}) for r in rows]
            items.upsert(list(map(str, rows)), data.vectors[rows], payloads)
        items.generation.refresh()
        if items.info().unindexed:
            items.ask_for_build()
            Maintenance(items.store).tend()
            items.generation.refresh()
        yield Stored(data, lots, database)


@dataclass(frozen=True)
class Outcome:
    """What `remaining` said to one user, beside the truth."""

    user: str
    prevalence: float
    truth: int
    said: Remaining

    def share_found(self, left: float) -> float:
        return self.said.found / (self.said.found + left) if self.said.found else 0.0


class User:
    """Someone who wants every item of `kinds` classes, and starts from an item of the first.

    One who is `lost` starts from an item that is not wanted.
    """

    def __init__(self, source: Stored, seed: list[int], kinds: int = 1, lost: bool = False) -> None:
        data, self.sessions = source.data, source.database.sessions
        self.rng = np.random.default_rng(seed)
        self.prevalence = float(np.exp(self.rng.uniform(*np.log(PREVALENCES))))
        starts = np.empty(0, np.int64)
        while len(starts) < _LEAST_WANTED / kinds:
            chosen = self.rng.choice(np.unique(data.labels), kinds, replace=False).tolist()
            where, self.wanted = source.thinned(chosen, self.prevalence)
            starts = np.flatnonzero(self.wanted & (data.labels == chosen[0]))
        unwanted = data.vectors[self.rng.choice(np.flatnonzero(data.labels != chosen[0]))]
        self.session = self.sessions.start(
            source.database.collection(data.name),
            [Mark(vector=unwanted) if lost else Mark(str(self.rng.choice(starts)))],
            method=Method(),
            options=SearchOptions(k=PAGE, where=where),
            include=IDS_ONLY,
        )

    def marks(self) -> list[Mark]:
        """The right marks for the current page."""
        page = self.session.page.items.ids
        return [Mark(item, None, bool(self.wanted[int(item)])) for item in page]

    def mine(self, pages: int) -> None:
        for _ in range(pages):
            self.session = self.sessions.feedback(self.session.id, self.marks())

    def sample(self) -> list[Mark]:
        """Draws a sample, and returns its marks unsent."""
        seed = int(self.rng.integers(2**63))
        self.session = self.sessions.sample(self.session.id, SAMPLE, seed=seed)
        return self.marks()

    def outcome(self, name: str, marks: list[Mark]) -> Outcome:
        """What it would be told after these marks, which it then takes back."""
        self.sessions.feedback(self.session.id, marks, keep_page=True)
        said = self.remaining()
        self.sessions.undo(self.session.id)
        return Outcome(name, self.prevalence, int(self.wanted.sum()) - said.found, said)

    def remaining(self) -> Remaining:
        with self.sessions.open(self.session.id) as (_, state):
            return remaining(state)


def play(source: Stored, number: int) -> Iterator[Outcome]:
    """One session of the ordinary user, with its variants. Some numbers add the other users."""
    user = User(source, [0, number])
    user.mine(user.rng.integers(2, MOST_PAGES + 1))
    marks = user.sample()
    yield user.outcome(ORDINARY, marks)
    yield user.outcome("Stops halfway down the sample", marks[: SAMPLE // 2])
    yield user.outcome("Skips 1 in 50 of it", [m for m in marks if user.rng.random() > 0.02])
    yield user.outcome("Marks only its relevant items", [m for m in marks if m.relevant])
    if number % _OTHERS_EVERY == 0:
        user.mine(1 + _LATER_PAGES)
        yield user.outcome(f"Marks {_LATER_PAGES * PAGE} more items after it", [])
        yield user.outcome("Then marks a second sample", user.sample())
        other = User(source, [1, number], kinds=2)
        other.mine(other.rng.integers(2, MOST_PAGES + 1))
        yield other.outcome("Also wants a class that it never shows", other.sample())
        lost = User(source, [2, number], lost=True)
        yield lost.outcome("Samples under an unrelated ranking", lost.sample())


def figures(outcomes: list[Outcome]) -> list[str]:
    """A row under `HEADINGS`."""
    above = np.mean([each.truth > each.said.high for each in outcomes])
    below = np.mean([each.truth < each.said.low for each in outcomes])

    def mean(measure: Callable[[Outcome], float], least: float, most: float) -> str:
        told = (each for each in outcomes if each.said.estimate is not None)
        values = [measure(each) for each in told if least <= each.prevalence < most]
        return f"{np.mean(values):.3f}" if len(values) >= _FEWEST_SESSIONS else "-"

    def error(each: Outcome) -> float:
        return abs(each.share_found(each.said.estimate) - each.share_found(each.truth))

    def width(each: Outcome) -> float:
        return each.share_found(each.said.low) - each.share_found(each.said.high)

    return [
        f"{len(outcomes):,}",
        *(f"{share:.1%}" for share in (1 - above - below, above)),
        *(mean(error, *band) for band in [(0.01, 1), (0.01, 0.02), (0, 0.01)]),
        *(mean(width, *band) for band in [(0.01, 1), (0, 0.01)]),
    ]


def report(outcomes: dict[str, list[Outcome]]) -> None:
    """Prints the ordinary user's figures for each set, and then each user's over all sets."""
    ordinary = {name: [o for o in some if o.user == ORDINARY] for name, some in outcomes.items()}
    by_user = defaultdict(list)
    for each in chain(*outcomes.values()):
        by_user[each.user].append(each)
    for heading, groups in [("Set", ordinary), ("User", by_user)]:
        print_markdown([heading, *HEADINGS], ([key, *figures(groups[key])] for key in groups))


def timing(source: Stored) -> None:
    """Prints the median milliseconds of each call after 300 marks."""
    times = defaultdict(list)

    def timed(name: str, call: Callable[[], object]) -> None:
        started = perf_counter()
        call()
        times[name].append(1000 * (perf_counter() - started))

    for number in range(_TIMED_SESSIONS):
        user = User(source, [0, number])
        user.mine(5)
        timed("A round", partial(user.mine, 1))
        timed("`sample(200)`", user.sample)
        user.mine(1)
        timed("`remaining()`", user.remaining)
        for bound in (0, 0.5):
            page = partial(user.sessions.items, user.session.id, bound, IDS_ONLY, 100, "")
            timed(f"100 items of relevance {bound} or more", page)
    rows = ([name, f"{np.median(values):.0f}"] for name, values in times.items())
    print_markdown([f"{source.data.name}, {len(source.lots):,} items", "ms"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path)
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--sessions", type=int, default=240, help="for each set")
    parser.add_argument("--timing", action="store_true", help="time the calls instead")
    options, outcomes = parser.parse_args(), {}
    for name in options.sets:
        with stored(name, options.work) as source:
            if options.timing:
                timing(source)
            else:
                outcomes[name] = [o for n in range(options.sessions) for o in play(source, n)]
    if outcomes:
        report(outcomes)


if __name__ == "__main__":
    main()
