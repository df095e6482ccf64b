"""A collection's sessions, a page of summaries at a time."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from nearfold.index.cancellation import checkpoint
from nearfold.index.errors import InvalidInputError, NotFoundError
from nearfold.index.sessions.spec import SessionSpec
from nearfold.index.sessions.state import marks_in_force
from nearfold.index.storage.session_store import Entry, SessionStore
from nearfold.index.values.validation import check_range

MAX_SUMMARIES = 100
"""In a page. Each takes a read of its whole session."""
_AFTER_ALL = Entry(2**63 - 1, "")


@dataclass(frozen=True)
class Summary:
    """See `SessionSummary` in sessions.proto."""

    id: str
    round: int
    text: str
    like: list[str]
    relevant: int
    irrelevant: int
    start_time: datetime | None
    expire_time: datetime | None


def list_sessions(
    store: SessionStore, collection: str, size: int, token: str
) -> tuple[list[Summary], str]:
    """A page, the last started first, and the token for the next, which is empty after the last."""
    check_range("page_size", size, 1, MAX_SUMMARIES)
    entries, summaries = store.newest(collection, _entry_in(token), size + 1), []
    for entry in entries[:size]:
        checkpoint()
        with suppress(NotFoundError):  # It was closed just now.
            summaries.append(_summary(store, entry))
    return summaries, _token_of(entries[size - 1]) if len(entries) > size else ""


def _token_of(entry: Entry) -> str:
    return f"{entry.key}.{entry.id}"


def _entry_in(token: str) -> Entry:
    if not token:
        return _AFTER_ALL
    if not (parts := re.fullmatch(r"([0-9]{1,18})\.(.+)", token)):
        raise InvalidInputError("page_token is not one that a page of sessions had")
    return Entry(int(parts[1]), parts[2])


def _summary(store: SessionStore, entry: Entry) -> Summary:
    stored, _ = store.load(entry.id)
    spec = SessionSpec.decode(stored.setup)
    marks = [mark.relevant for mark in marks_in_force(stored.rounds).values()]
    return Summary(
        id=entry.id,
        round=len(stored.rounds) - 1,
        text=spec.text or "",
        like=[example.id for example in spec.examples if example.id is not None],
        relevant=marks.count(True),
        irrelevant=marks.count(False),
        start_time=_time(entry.started),
        expire_time=_time(entry.expires),
    )


def _time(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
