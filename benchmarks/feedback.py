"""Plays simulated users against Nearfold, through its client, and against other ways to rank.

    python -m benchmarks.feedback WORK [--sets NAME ...] [--methods NAME ...] [--users 0 ...]

The folder WORK keeps the indexes and the results, so a run can be made in parts.
The tables show all that it holds. docs/benchmarks/feedback.md defines the measures.
"""

import argparse
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.common import print_markdown
from benchmarks.datasets import Dataset, load
from benchmarks.feedback_rivals import Qdrant, Ranker, Rows, Svm, pager_of
from benchmarks.precision import average_precision
from nearfold.cli.simulation import (
    ORDINARY,
    USERS,
    Mean,
    Need,
    Pager,
    Pages,
    draw_needs,
    play,
    start,
    without_feedback,
)
from nearfold.client import Client, Collection, Session
from nearfold.index.arrays import Vectors
from nearfold.server.processes.supervisor import Server

SETS = ("cifar100-resnet18", "letter", "segmentation", "vowel", "brodatz", "kth-tips")
QDRANT = ("qdrant-average", "qdrant-best")
SCANNING = ("mars", "pfrl", "svm")
"""These score every item in every round, so they play only the ordinary user."""
METHODS = ("none", *SCANNING, *QDRANT, "aqk")

DEPTH = 10_000
"""Average precision is taken over this many ranks. A relevant item beyond them counts as 0."""

LARGE_ROWS, LARGE_SHARE = 10_000, 0.2
"""On a set with more rows, only this share of the sessions get the measures that rank them all."""

Results = dict[tuple[str, str, str], dict[str, list]]
"""Each session's measures, by set, method and user."""


@dataclass(frozen=True)
class Contender:
    pager: Pager
    ranker: Ranker


@contextmanager
def served_and_qdrant(data: Dataset, work: Path) -> Iterator[tuple[Client, Collection, Qdrant]]:
    """A client, the set as its collection, and the set in Qdrant. `work` keeps both indexes."""
    with (
        Server(work / "nearfold" / data.name, monitor_budget=0) as server,
        Client(server.address) as nf,
        closing(Qdrant(data, work / "qdrant" / data.name)) as qdrant,
    ):
        yield nf, _stored(nf, data), qdrant


def _stored(nf: Client, data: Dataset) -> Collection:
    if data.name not in nf.list_collections():
        nf.create_collection(data.name, dim=data.vectors.shape[1], metric=data.metric)
    items = nf.collection(data.name)
    if items.count() < len(data.vectors):
        items.upsert(range(len(data.vectors)), data.vectors)
    items.build_index()
    return items


def contender(
    method: str,
    data: Dataset,
    items: Collection,
    qdrant: Qdrant,
    watch: Callable[[Need, Session], None] = lambda need, session: None,
) -> Contender:
    def served(relevant: Vectors, irrelevant: Vectors, hidden: Rows, k: int) -> Rows:
        marks = {"relevant": relevant[1:], "irrelevant": irrelevant, "method": method}
        hits = items.search(
            relevant[0],
            k,
            exclude=hidden,
            exact=True,
            with_payloads=False,
            **(marks if method != "none" else {}),
        )
        return list(map(int, hits.ids))

    def watched(need: Need) -> Pages:
        """A session's pages. `watch` is given the session after every round."""
        with start(items, need, method) as session:
            while True:
                session.feedback(*(yield session.page.ids), only_unseen=True)
                watch(need, session)

    if method == "none":
        return Contender(without_feedback(items), served)
    if method in ("aqk", "mars", "pfrl"):
        return Contender(watched, served)
    rankers = dict(zip(QDRANT, (qdrant.average_vector, qdrant.best_score), strict=True))
    ranker = Svm(data).rank if method == "svm" else rankers[method]
    return Contender(pager_of(ranker, data), ranker)


def noting(pager: Pager, relevant: list[int], irrelevant: list[int]) -> Pager:
    """The same pager, which also adds the marks that it is sent to the lists."""

    def pages(need: Need) -> Pages:
        with closing(pager(need)) as inner:
            page = next(inner)
            while True:
                good, bad = yield page
                relevant.extend(map(int, good))
                irrelevant.extend(map(int, bad))
                page = inner.send((good, bad))

    return pages


def measure(
    method: str, data: Dataset, items: Collection, qdrant: Qdrant, needs: list[Need]
) -> dict[str, list]:
    user, share = needs[0].user, LARGE_SHARE if len(data.labels) > LARGE_ROWS else 1
    few = needs[: max(2, round(share * len(needs)))]
    # One round of each of those sessions, spread evenly from the last to the first.
    audited = {need.seed: user.rounds - at * user.rounds // len(few) for at, need in enumerate(few)}
    agreement: list[float] = []

    def watch(need: Need, session: Session) -> None:
        if method == "aqk" and audited.get(need.seed) == session.round:
            agreement.append(session.evaluate().results.accuracy)

    rival = contender(method, data, items, qdrant, watch)
    found, precision = [], []
    for need in needs:
        relevant, irrelevant = list(map(int, need.examples)), []
        found += play(noting(rival.pager, relevant, irrelevant), [need]).tolist()
        if user is ORDINARY and need.seed in audited:
            # Eq. 13 after the last marks. Marked items count, as in the paper.
            marked = data.for_feedback[relevant], data.for_feedback[irrelevant]
            ranking = rival.ranker(*marked, relevant[:1], DEPTH)
            wanted = np.array([str(row) in need.wanted for row in ranking])
            precision.append(average_precision(wanted, len(need.wanted) - 1))
    return {"found": found, "agreement": agreement, "precision": precision}


def read_results(folder: Path) -> Results:
    paths = {tuple(path.stem.split(".")): path for path in folder.glob("*.json")}
    return {
        (name, method, USERS[int(user)].name): json.loads(path.read_text())
        for (name, method, user), path in paths.items()
    }


def table(
    title: str, rows: Sequence[str], sets: Sequence[str], cell: Callable[[str, str], str]
) -> None:
    def text(row: str, name: str) -> str:
        try:
            return cell(row, name)
        except KeyError:  # It was not run.
            return ""

    lines = [[row, *(text(row, name) for name in sets)] for row in rows]
    print(f"{title}\n")
    print_markdown(["", *sets], (line for line in lines if any(line[1:])))


def report(results: Results, sets: Sequence[str]) -> None:
    def found(name: str, method: str, user: str) -> np.ndarray:
        return np.sum(results[name, method, user]["found"], axis=1)

    def lead(user: str, name: str) -> str:
        better = max((found(name, method, user) for method in QDRANT), key=np.mean)
        return f"{Mean.of(100 * (found(name, 'aqk', user) - better) / better.mean()):.1f}"

    def outcome(user: str) -> Callable[[str, str], str]:
        def cell(method: str, name: str) -> str:
            own = found(name, method, user)
            worse = f" ({np.mean(own < found(name, 'none', user)):.0%})" * (method != "none")
            return f"{Mean.of(own):.1f}{worse}"

        return cell

    def precision(method: str, name: str) -> str:
        return f"{Mean.of(results[name, method, ORDINARY.name]['precision']):.2f}"

    def agreement(user: str, name: str) -> str:
        return f"{Mean.of(results[name, 'aqk', user]['agreement']):.3f}"

    users = [user.name for user in USERS]
    for user in users:
        table(f"Relevant items found (sessions made worse): {user}", METHODS, sets, outcome(user))
    table("Average precision after the last round", METHODS, sets, precision)
    table("Percent more found than by Qdrant's better strategy", users, sets, lead)
    table("Agreement of served pages with AQK over every item", users, sets, agreement)


def draw(results: Results, sets: Sequence[str]) -> Figure:
    rows = -(-len(sets) // 3)
    figure = Figure(figsize=(11, 1 + 2.6 * rows), layout="constrained")
    for place, name in enumerate(sets, 1):
        axes = figure.add_subplot(rows, min(3, len(sets)), place)
        for number, method in enumerate(METHODS):
            if measures := results.get((name, method, ORDINARY.name)):
                totals = [Mean.of(each) for each in np.cumsum(measures["found"], axis=1).T]
                values, margins = np.array([(each.value, each.margin) for each in totals]).T
                style = {"color": "black", "lw": 2} if method == "aqk" else {"color": f"C{number}"}
                axes.errorbar(range(len(values)), values, margins, label=method, **style)
        axes.set(title=name, xticks=range(ORDINARY.rounds + 1))
    figure.supxlabel("rounds of feedback")
    figure.supylabel("relevant items found, 95% intervals")
    legends = (axes.get_legend_handles_labels() for axes in figure.axes)
    figure.legend(*max(legends, key=lambda legend: len(legend[1])), loc="outside right center")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path)
    parser.add_argument("--sets", nargs="*", choices=SETS, default=SETS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    numbers = range(len(USERS))
    parser.add_argument("--users", nargs="+", type=int, choices=numbers, default=numbers)
    parser.add_argument("--queries", type=int, default=200, help="for each set and kind of user")
    parser.add_argument("--figure", type=Path)
    options = parser.parse_args()
    folder = options.work / "results"
    folder.mkdir(parents=True, exist_ok=True)
    for data in map(load, options.sets):
        with served_and_qdrant(data, options.work) as (_, items, qdrant):
            labels = {str(row): str(label) for row, label in enumerate(data.labels)}
            for number, method in product(options.users, options.methods):
                if USERS[number] is ORDINARY or method not in SCANNING:
                    needs = draw_needs(USERS[number], labels, options.queries)
                    measures = json.dumps(measure(method, data, items, qdrant, needs))
                    (folder / f"{data.name}.{method}.{number}.json").write_text(measures)
    results = read_results(folder)
    sets = [name for name in SETS if any(key[0] == name for key in results)]
    report(results, sets)
    if options.figure:
        draw(results, sets).savefig(options.figure, dpi=80)


if __name__ == "__main__":
    main()
