"""`nearfold evaluate`: how right a collection's answers are, and what feedback adds to them."""

import json
from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import typer
from numpy.typing import ArrayLike

from nearfold.cli.options import (
    CollectionArgument,
    JsonOption,
    Target,
    WhereOption,
    connects,
    filter_of,
    option,
)
from nearfold.cli.output import UserError, console, errors, print_fidelity, print_table
from nearfold.cli.simulation import (
    PAGE,
    TOPIC_USERS,
    USERS,
    Mean,
    Topic,
    draw_needs,
    percent_found,
    play,
    topic_needs,
    with_feedback,
    without_feedback,
)
from nearfold.cli.topics import read_queries, read_topics
from nearfold.client import Collection, Info, Report
from nearfold.client.inputs import Where
from nearfold.rules import quoted

BELOW_MIN_RECALL = 3
"""The exit status. 1 is any other failure, and 2 a wrong command line."""

_USUAL_RECALL = 0.99
_POOR_BETA = 0.5  # A projection below this keeps less of a query's neighbourhood than it loses.


@dataclass(frozen=True)
class Gain:
    """What one kind of user found in a session: a count for a class, a percentage for a topic."""

    user: str
    sessions: int
    with_feedback: Mean
    without_feedback: Mean
    share_made_worse: float

    @classmethod
    def of(cls, user: str, learned: ArrayLike, paged: ArrayLike) -> Self:
        worse = np.less(learned, paged)
        return cls(user, len(worse), Mean.of(learned), Mean.of(paged), float(worse.mean()))


@connects
def evaluate(
    target: Target,
    collection: CollectionArgument,
    k: Annotated[int, option("--k", "Neighbours for each query.")] = 10,
    where: WhereOption = None,
    queries: Annotated[
        Path | None, option("--queries", "An .npy or .jsonl file, with one query a row.")
    ] = None,
    judgements: Annotated[
        Path | None,
        option("--judgements", "Play feedback sessions from --queries, judged by this qrels file."),
    ] = None,
    sample: Annotated[
        int | None, option("--sample", "Stored items to use without --queries.", show_default="200")
    ] = None,
    target_recall: Annotated[float, option("--target-recall", "For the searches.")] = _USUAL_RECALL,
    min_recall: Annotated[
        float | None, option("--min-recall", f"Exit with {BELOW_MIN_RECALL} if recall is lower.")
    ] = None,
    plot: Annotated[
        Path | None, option("--plot", "Draw fidelity against reduced dimension in this file.")
    ] = None,
    label: Annotated[
        str | None, option("--label", "Play feedback sessions, with this payload field as classes.")
    ] = None,
    sessions: Annotated[
        int, option("--sessions", "With --label, for each kind of user.", min=2)
    ] = 50,
    method: Annotated[str, option("--method", "The feedback method to play.")] = "aqk",
    as_json: JsonOption = False,
) -> None:
    """Measure a collection's searches against exact search, and its feedback on known answers."""
    if min_recall is not None and not 0 <= min_recall <= 1:
        raise UserError(f"--min-recall is {min_recall}; it must be from 0 to 1")
    if plot and not find_spec("matplotlib"):
        raise UserError('--plot needs matplotlib: pip install "nearfold[plot]"')
    if judgements and not queries:
        raise UserError("--judgements needs --queries, the queries that were judged")
    matching = filter_of(where)
    given = read_queries(queries) if queries else None
    vectors = given.vectors if given else None
    if given and vectors is None:
        if not judgements:
            raise UserError(f"{queries} has no vectors; queries of words alone need --judgements")
        errors.print("The queries have no vectors, so fidelity is measured on stored items")
    topics = read_topics(judgements, given) if judgements and given else []

    with target.client() as nf:
        items = nf.collection(collection)
        report = items.evaluate(
            vectors, k, where=matching, target_recall=target_recall, sample=sample
        )
        if (recall := report.results.accuracy) is None:
            raise UserError(f'"{collection}" has too few matching items to evaluate')
        gains = _simulate(items, label, matching, method, sessions) if label else []
        on_topics = _play_topics(items, topics, matching, method) if topics else []
        advice = advise(report, items.info(), target_recall, given_queries=vectors is not None)
        if as_json:
            played = {"feedback": [*map(asdict, gains)], "topics": [*map(asdict, on_topics)]}
            print(json.dumps(asdict(report) | played | {"advice": advice}))
        else:
            _print_report(report)
            _print_gains(f"Wanted items found in a session, on pages of {PAGE}:", gains)
            _print_gains("Percent of a query's relevant items found in a session:", on_topics)
            console.print(advice, soft_wrap=True)
        if plot:
            from nearfold.cli.curves import draw

            draw(plot, items, vectors, k, matching)
            errors.print(f"Drew {plot}")

    if min_recall is not None and recall < min_recall:
        errors.print(f"Recall is {recall:.4f}, below --min-recall {min_recall}")
        raise typer.Exit(BELOW_MIN_RECALL)


def advise(report: Report, info: Info, target_recall: float, *, given_queries: bool) -> str:
    """The change that a report calls for, in one sentence. docs/fidelity.md lists the rules."""
    results, projection = report.results, report.projection
    _, at_best = results.intervals["accuracy"]
    found = f"results have accuracy {results.accuracy:.3f} for a target of {target_recall}"
    if given_queries and at_best < target_recall:
        return f"The {found}: give a sample of such queries to build_index(queries)."
    poor = projection.beta is not None and projection.beta < _POOR_BETA
    if poor and (info.fixed_reduced_dim or info.dim) < info.dim:
        return (
            f"The projection's beta is only {projection.beta:.3f}: create the collection with a"
            f" reduced_dim above {info.reduced_dim}, so that searches need fewer candidates."
        )
    if at_best < max(target_recall, _USUAL_RECALL):
        return f"The {found}: raise target_recall if you need more of the true neighbours."
    return f"Nothing needs changing: the {found}, and are not measurably below it."


def _simulate(
    items: Collection, field: str, where: Where | None, method: str, count: int
) -> list[Gain]:
    """Items without a label cannot be judged, so they stay off the pages."""
    labelled: Where = {field: {"$ne": None}}
    where = {"$and": [where, labelled]} if where else labelled
    # A payload that is cut down to the field stands for its label, whatever type that has.
    labels = {
        item.id: json.dumps(_flattened(item.payload), sort_keys=True)
        for item in items.scroll(where, with_payloads=field, with_vectors=False)
    }
    if (classes := len(set(labels.values()))) < 2:
        raise UserError(f'--label needs two or more classes; the field "{field}" has {classes}')
    pagers = with_feedback(items, method, where), without_feedback(items, where)
    gains = []
    for user in USERS:
        needs = draw_needs(user, labels, count)
        gains.append(Gain.of(user.name, *(play(pager, needs).sum(axis=1) for pager in pagers)))
    return gains


def _play_topics(
    items: Collection, topics: list[Topic], where: Where | None, method: str
) -> list[Gain]:
    """Only the judged items that a search could return count."""
    judged = frozenset[str]().union(*(topic.relevant for topic in topics))
    held = {item.id for item in items.scroll(where, with_payloads=False, with_vectors=False)}
    if missing := judged - held:
        errors.print(
            f"Left out {len(missing):,} of {len(judged):,} relevant items, such as"
            f" {quoted(min(missing))}, which are not stored or do not match the filter",
        )
    topics = [replace(each, relevant=kept) for each in topics if (kept := each.relevant & held)]
    if len(topics) < 2:
        raise UserError(f"{len(topics)} queries have a stored relevant item; it takes 2 or more")
    if topics[0].vector is not None and not (method == "aqk" and items.info().text_fields):
        topics = [replace(topic, text=None) for topic in topics]  # Nothing could use their words.
    pagers = with_feedback(items, method, where), without_feedback(items, where)
    return [
        Gain.of(user.name, *(percent_found(pager, topic_needs(user, topics)) for pager in pagers))
        for user in TOPIC_USERS
    ]


def _flattened(value: object, path: str = "") -> dict[str, object]:
    """The values by their paths, so that a key with a dot and a nested one are the same label."""
    if not isinstance(value, dict) or not value:
        return {path: value}
    inner = (_flattened(member, f"{path}.{key}") for key, member in value.items())
    return {name: leaf for leaves in inner for name, leaf in leaves.items()}


def _print_report(report: Report) -> None:
    console.print(f"Fidelity to exact search: {report.results.queries} queries, k = {report.k}")
    print_fidelity(report)
    if report.worst:
        console.print("The worst queries:")
        rows = [
            [query.id or f"row {query.position}", f"{query.accuracy:.3f}", f"{query.beta:.3f}"]
            for query in report.worst
        ]
        print_table(["query", "accuracy", "beta"], rows)


def _print_gains(title: str, gains: list[Gain]) -> None:
    if gains:
        console.print(title)
        print_table(
            ["user", "sessions", "feedback", "no feedback", "made worse"], map(_cells, gains)
        )


def _cells(gain: Gain) -> list[str]:
    found = f"{gain.with_feedback:.1f}", f"{gain.without_feedback:.1f}"
    return [gain.user, str(gain.sessions), *found, f"{gain.share_made_worse:.0%}"]
