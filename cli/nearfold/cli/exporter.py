"""The rows of an export: a collection's items, or those that a session has judged."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from nearfold.cli.files.layout import MARK, RELEVANCE
from nearfold.cli.files.source import BATCH_ROWS, Batch, grouped
from nearfold.client import Collection, Hit, Item, Session
from nearfold.client.inputs import Where

_PAGE_SIZE = 10_000  # The most that a server allows.


@dataclass(frozen=True)
class Selection:
    """What an export writes."""

    batches: Iterable[Batch]
    count: int | None
    judgements: tuple[str, ...] = ()
    """The columns that a session adds."""
    left_out: int = 0
    """How many of a session's marks are not on a stored item."""


def matching(items: Collection, where: Where | None) -> Selection:
    batches = (
        Batch(page.ids, page.ids, np.asarray(page.vectors), page.payload_texts)
        for page in items.scroll_pages(where, page_size=_PAGE_SIZE)
        if page.ids
    )
    return Selection(batches, items.count(where))


def marked(items: Collection, session: Session) -> Selection:
    marks, bare = _marks(session)
    stored = items.get([*marks])
    left_out = bare + len(marks) - len(stored)
    return Selection(_judged(stored, marks), len(stored), (MARK,), left_out)


def relevant(session: Session, min_relevance: float) -> Selection:
    hits = session.scroll(min_relevance, with_vectors=True)
    return Selection(_judged(hits, _marks(session)[0]), None, (MARK, RELEVANCE))


def _marks(session: Session) -> tuple[dict[str, str], int]:
    """Each item's mark, and how many marks are on bare vectors."""
    held = session.marks()
    kinds = {"example": held.examples, "relevant": held.relevant, "irrelevant": held.irrelevant}
    pairs = [(mark.id, kind) for kind, marks in kinds.items() for mark in marks]
    by_id = {name: kind for name, kind in pairs if name is not None}
    return by_id, sum(name is None for name, _ in pairs)


def _judged(items: Iterable[Item], marks: Mapping[str, str]) -> Iterator[Batch]:
    for group in grouped(items, lambda _: BATCH_ROWS):
        ids = [item.id for item in group]
        judgements: dict[str, list[Any]] = {MARK: [*map(marks.get, ids)]}
        if relevance := [item.relevance for item in group if isinstance(item, Hit)]:
            judgements[RELEVANCE] = relevance
        payloads = [msgspec.json.encode(item.payload).decode() for item in group]
        yield Batch(ids, ids, np.array([item.vector for item in group]), payloads, judgements)
