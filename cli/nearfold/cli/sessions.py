"""`nearfold session`, and its commands."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import datetime
from typing import Annotated

import typer

from nearfold.cli.hits import described, numbers, print_items
from nearfold.cli.options import (
    CollectionArgument,
    JsonOption,
    Target,
    WhereOption,
    connects,
    filter_of,
    option,
)
from nearfold.cli.output import console, listed, print_result
from nearfold.client import Remaining, Session

SessionArgument = Annotated[str, typer.Argument(help="The session's id.")]
ExpectedOption = Annotated[
    int | None,
    option("--expected-version", "Do nothing if the session has moved on from this.", min=0),
]

app = typer.Typer()


@app.command()
@connects
def start(
    target: Target,
    collection: CollectionArgument,
    like: Annotated[
        list[str] | None, option("--like", "Start from this item. May be repeated.")
    ] = None,
    vector: Annotated[str | None, option("--vector", "Start from numbers: 0.1,0.2,0.3")] = None,
    text: Annotated[str | None, option("--text", "Start from these words.")] = None,
    k: Annotated[int, option("--k", "Items on each page.")] = 20,
    where: WhereOption = None,
    fields: Annotated[
        list[str] | None, option("--field", "Show this payload field. May be repeated.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Start a session, and show its first page.

    \b
    nearfold session start notes --like 17 --where '{"year": 2020}'
    """
    if not like and vector is None and text is None:
        raise typer.BadParameter("give --like, --vector or --text")
    with target.client() as nf:
        session = nf.collection(collection).start_session(
            None if vector is None else numbers(vector),
            k,
            like=like,
            text=text,
            where=filter_of(where),
            with_payloads=fields or True,
        )
    _print_page(session, as_json)


@app.command()
@connects
def show(target: Target, session: SessionArgument, as_json: JsonOption = False) -> None:
    """Show a session's current page."""
    with _resumed(target, session) as resumed:
        _print_page(resumed, as_json)


@app.command()
@connects
def mark(
    target: Target,
    session: SessionArgument,
    relevant: Annotated[
        list[str] | None, option("--relevant", "Mark this id relevant. May be repeated.")
    ] = None,
    irrelevant: Annotated[
        list[str] | None, option("--irrelevant", "Mark this id not relevant. May be repeated.")
    ] = None,
    withdraw: Annotated[
        list[str] | None, option("--withdraw", "Take back this id's mark. May be repeated.")
    ] = None,
    reject_rest: Annotated[
        bool, option("--reject-rest", "Mark the page's other unmarked items not relevant.")
    ] = False,
    keep_page: Annotated[bool, option("--keep-page", "Stay on the current page.")] = False,
    expected_version: ExpectedOption = None,
    as_json: JsonOption = False,
) -> None:
    """Mark items, and show the next page.

    \b
    nearfold session mark ID --relevant 40 --relevant 52 --reject-rest
    """
    relevant, irrelevant, withdraw = relevant or [], irrelevant or [], withdraw or []
    with _resumed(target, session) as resumed:
        if reject_rest:
            irrelevant += _unmarked(resumed, {*relevant, *irrelevant, *withdraw})
            if expected_version is None:  # They are the rest of this page, and of no other.
                expected_version = resumed.version
        resumed.feedback(
            relevant,
            irrelevant,
            withdraw=withdraw,
            keep_page=keep_page,
            expected_version=expected_version,
        )
        _print_page(resumed, as_json)


@app.command()
@connects
def more(
    target: Target,
    session: SessionArgument,
    expected_version: ExpectedOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a page of items that the session has not shown yet."""
    with _resumed(target, session) as resumed:
        resumed.more(expected_version=expected_version)
        _print_page(resumed, as_json)


@app.command()
@connects
def undo(
    target: Target,
    session: SessionArgument,
    expected_version: ExpectedOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take back the last round, and show the page before it."""
    with _resumed(target, session) as resumed:
        resumed.undo(expected_version=expected_version)
        _print_page(resumed, as_json)


@app.command()
@connects
def sample(
    target: Target,
    session: SessionArgument,
    size: Annotated[int, option("--size", "How many items to draw.")] = 200,
    seed: Annotated[int | None, option("--seed", "Makes the draw repeatable.", min=0)] = None,
    expected_version: ExpectedOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a random sample of the unmarked items. Mark it, and then ask what remains.

    \b
    nearfold session sample ID --size 100
    nearfold session mark ID --relevant 71 --reject-rest
    nearfold session remaining ID
    """
    with _resumed(target, session) as resumed:
        resumed.sample(size, seed=seed, expected_version=expected_version)
        _print_page(resumed, as_json)


@app.command()
@connects
def remaining(target: Target, session: SessionArgument, as_json: JsonOption = False) -> None:
    """Estimate how many relevant items are still unfound, from the marks on samples."""
    with _resumed(target, session) as resumed:
        left = resumed.remaining()
    print_result(as_json, _in_words(left), **asdict(left))


@app.command("list")
@connects
def list_(target: Target, collection: CollectionArgument, as_json: JsonOption = False) -> None:
    """List a collection's sessions, the last started first. It needs a full key."""
    with target.client() as nf:
        summaries = nf.collection(collection).sessions()
    if as_json:
        print(json.dumps({"sessions": [*map(asdict, summaries)]}, default=datetime.isoformat))
        return
    if not summaries:
        console.print("There are no sessions.")
    for each in summaries:  # Not a table, which would fold the ids that users need to copy.
        origin = listed([each.text, *each.like] if each.text else each.like)
        started = f" at {each.started.astimezone():%Y-%m-%d %H:%M}" if each.started else ""
        console.print(
            f"{each.id}\n  from {origin if each.text or each.like else 'vectors'}{started};"
            f" round {each.round}, {each.relevant} relevant, {each.irrelevant} not relevant",
            soft_wrap=True,
        )


@app.command()
@connects
def close(target: Target, session: SessionArgument, as_json: JsonOption = False) -> None:
    """Remove a session with its marks, for good."""
    with _resumed(target, session) as resumed:
        resumed.close()
    print_result(as_json, "Closed the session.", closed=session)


@contextmanager
def _resumed(target: Target, session_id: str) -> Iterator[Session]:
    with target.client() as nf:
        yield nf.session(session_id)


def _unmarked(session: Session, named: set[str]) -> list[str]:
    """The items of the current page that have no mark, and are not `named`."""
    marks = session.marks()
    marked = {mark.id for mark in (*marks.examples, *marks.relevant, *marks.irrelevant)}
    return [item for item in session.page.ids if item not in marked and item not in named]


def _print_page(session: Session, as_json: bool) -> None:
    kind = ": a sample, to be marked from the top down" if session.page_is_sample else ""
    print_result(
        as_json,
        f"Session {session.id}\nRound {session.round}, version {session.version}{kind}",
        session=session.id,
        round=session.round,
        version=session.version,
        page_is_sample=session.page_is_sample,
        hits=[*map(described, session.page)],
    )
    if not as_json:
        print_items(session.page, all_fields=False)


def _in_words(left: Remaining) -> str:
    lines = [f"Found {left.found:,}."]
    if left.estimate is None:
        lines.append(
            f"Between {left.low:,} and {left.high:,} more remain. For an estimate, draw a sample"
            " and mark its items, relevant or not."
        )
    else:
        lines.append(
            f"About {left.estimate:,.0f} more remain (90% interval: {left.low:,} to {left.high:,}),"
            f" by {left.sampled:,} sampled marks."
        )
    if left.pending:
        lines.append(f"{left.pending:,} sampled items have no mark yet.")
    return "\n".join(lines)
