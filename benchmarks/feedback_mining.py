"""Plays long sessions to find all of a kind: the marks they need, and how true `relevance` is.

    python -m benchmarks.feedback_mining WORK [--sets NAME ...] [--parts PART ...] [--figure FILE]

The folder WORK keeps the indexes and the results, so a run can be made in parts.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.common import print_markdown
from benchmarks.datasets import Dataset, load_part
from benchmarks.feedback import QDRANT, served_and_qdrant
from benchmarks.feedback_rivals import Qdrant, Ranker, Rows
from nearfold.cli.simulation import PAGE, Mean
from nearfold.client import Collection
from nearfold.index.arrays import Vectors

SETS = ("cifar100-resnet18:12000", "letter:12000", "fashion-mnist:12000", "wordnet:12000")
CALIBRATION = "calibration"
PARTS = ("aqk", *QDRANT, CALIBRATION)

RARE, GOAL = 50, 0.8
MOST_MARKS = 2000
"""A session that has not found `GOAL` of its `RARE` items by then counts as this many marks."""
_LONGEST_PAGE = 100

COMMON = 250
CHECKED_AT = (100, 200, 300)
"""Relevance is checked after these many marks, in sessions for up to `COMMON` items."""
EDGES = np.array([0, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1])
_HALF = 5  # The bin from 0.4 to 0.6.
_FEWEST_PLOTTED = 30


@dataclass(frozen=True)
class Kind:
    """Some rows of one class. Its other rows are `hidden`, as if they were not stored."""

    example: int
    wanted: frozenset[int]
    hidden: list[int]


def kinds(data: Dataset, size: int, count: int) -> Iterator[Kind]:
    rng, labels = np.random.default_rng(0), data.labels
    for label in rng.choice(np.flatnonzero(np.bincount(labels) > RARE), count):
        example, *rows = rng.permutation(np.flatnonzero(labels == label)).tolist()
        yield Kind(example, frozenset(rows[:size]), rows[size:])


def marks_needed(ranker: Ranker, data: Dataset, kind: Kind) -> int:
    """The marks up to the one that reaches the goal. Pages grow to a tenth of the marks so far."""
    relevant, irrelevant = [kind.example], list[int]()
    while (marks := len(relevant) - 1 + len(irrelevant)) < MOST_MARKS:
        size = min(max(PAGE, marks // 10), _LONGEST_PAGE, MOST_MARKS - marks)
        marked = data.for_feedback[relevant], data.for_feedback[irrelevant]
        for row in ranker(*marked, relevant + irrelevant + kind.hidden, size):
            (relevant if row in kind.wanted else irrelevant).append(row)
            if len(relevant) - 1 >= GOAL * len(kind.wanted):
                return len(relevant) - 1 + len(irrelevant)
    return MOST_MARKS


def calibration(items: Collection, kind: Kind) -> np.ndarray:
    """For each bin, the unmarked items, the sum of their relevance, and the relevant ones."""
    totals = np.zeros((3, len(EDGES) - 1))
    options = {"k": PAGE, "exclude": kind.hidden, "with_payloads": False}
    with items.start_session(like=kind.example, **options) as session:
        marked = {kind.example}
        while len(marked) <= CHECKED_AT[-1]:
            page = set(map(int, session.page.ids))
            session.feedback(sorted(page & kind.wanted), sorted(page - kind.wanted))
            marked |= page
            if len(marked) - 1 in CHECKED_AT:
                given = {int(hit.id): hit.relevance for hit in session.scroll(EDGES[1])}
                rows = [row for row in given if row not in marked]
                relevance = np.array([given[row] for row in rows])
                wanted = np.isin(rows, list(kind.wanted))
                for total, weights in zip(totals, (None, relevance, 1.0 * wanted), strict=True):
                    total += np.histogram(relevance, EDGES, weights=weights)[0]
    return totals


def measure(part: str, data: Dataset, items: Collection, qdrant: Qdrant, count: int) -> list:
    def served(relevant: Vectors, irrelevant: Vectors, hidden: Rows, k: int) -> Rows:
        marks = {"relevant": relevant[1:], "irrelevant": irrelevant}
        hits = items.search(relevant[0], k, exclude=hidden, with_payloads=False, **marks)
        return list(map(int, hits.ids))

    if part == CALIBRATION:
        return [calibration(items, kind).tolist() for kind in kinds(data, COMMON, count)]
    ranker = dict(zip(PARTS, (served, qdrant.average_vector, qdrant.best_score), strict=False))
    return [marks_needed(ranker[part], data, kind) for kind in kinds(data, RARE, count)]


def report(results: dict[str, dict[str, np.ndarray]]) -> None:
    def cells(parts: dict[str, np.ndarray]) -> Iterator[str]:
        for marks in (parts[method] for method in PARTS[:-1]):
            yield f"{np.median(marks):.0f} ({np.mean(marks >= MOST_MARKS):.0%})"
        better = min((np.log(parts[method]) for method in QDRANT), key=np.mean)
        ratio = Mean.of(np.log(parts["aqk"]) - better)
        low, value, high = np.exp(ratio.value + ratio.margin * np.array([-1, 0, 1]))
        yield f"{value:.2f} ({low:.2f} to {high:.2f})"

    print(f"Median marks to find {GOAL:.0%} of {RARE} items (sessions that never did)\n")
    raced = {name: parts for name, parts in results.items() if parts.keys() >= {"aqk", *QDRANT}}
    headings = ["Set", *PARTS[:-1], "aqk over the better, geometric mean"]
    print_markdown(headings, ([name, *cells(parts)] for name, parts in raced.items()))
    print_markdown(
        ["Set", "Given 0.4 to 0.6", "Relevant", "Given more", "Relevant"],
        (
            [name, *_share(totals[:, _HALF]), *_share(totals[:, _HALF + 1 :].sum(axis=1))]
            for name, totals in _calibrations(results)
        ),
    )


def _share(total: np.ndarray) -> tuple[str, str]:
    return f"{total[0]:,.0f}", f"{total[2] / total[0]:.2f}" if total[0] else ""


def _calibrations(results: dict[str, dict[str, np.ndarray]]) -> list[tuple[str, np.ndarray]]:
    measured = {name: parts for name, parts in results.items() if CALIBRATION in parts}
    return [(name, parts[CALIBRATION].sum(axis=0)) for name, parts in measured.items()]


def draw(results: dict[str, dict[str, np.ndarray]]) -> Figure:
    figure = Figure(figsize=(6, 5), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="grey", linestyle=":", label="perfect")
    for name, totals in _calibrations(results):
        count, given, relevant = totals[:, totals[0] >= _FEWEST_PLOTTED]
        axes.plot(given / count, relevant / count, marker="o", label=name)
    axes.set(xlabel="relevance given to unmarked items", ylabel="share that are relevant")
    axes.legend()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path)
    parser.add_argument("--sets", nargs="*", default=SETS, help="NAME, or NAME:ROWS for a part")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sessions", type=int, default=30)
    parser.add_argument("--figure", type=Path)
    options = parser.parse_args()
    folder = options.work / "mining"
    for data in map(load_part, options.sets):
        (folder / data.name).mkdir(parents=True, exist_ok=True)
        with served_and_qdrant(data, options.work) as (_, items, qdrant):
            for part in options.parts:
                measures = measure(part, data, items, qdrant, options.sessions)
                (folder / data.name / f"{part}.json").write_text(json.dumps(measures))
    results = {
        each.name: {path.stem: np.array(json.loads(path.read_text())) for path in each.iterdir()}
        for each in sorted(folder.iterdir())
    }
    report(results)
    if options.figure:
        draw(results).savefig(options.figure, dpi=80)


if __name__ == "__main__":
    main()
