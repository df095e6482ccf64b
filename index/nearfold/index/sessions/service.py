"""Feedback sessions. Each call loads its session from disk, so any process can answer it."""

import hashlib
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from nearfold.index.cancellation import checkpoint
from nearfold.index.collection.base import BaseCollection
from nearfold.index.errors import InvalidInputError, NotReadyError
from nearfold.index.feedback import Method
from nearfold.index.limits import MAX_SESSION_K
from nearfold.index.query.marks import Mark, resolve
from nearfold.index.sessions.items import RelevantItems
from nearfold.index.sessions.sampling import draw_sample
from nearfold.index.sessions.spec import SessionSpec
from nearfold.index.sessions.state import SessionState
from nearfold.index.storage.session_store import (
    ChangedMeanwhileError,
    SessionStore,
    StoredMark,
    StoredSession,
)
from nearfold.index.values.options import Include, SearchOptions
from nearfold.index.values.results import Hits
from nearfold.index.values.validation import check_range
from nearfold.rules import MAX_ID_BYTES

DEFAULT_TTL = 7 * 24 * 3600.0
_LONGEST_TTL = 1e10
_TOKEN_BYTES = 16
_SHORTEST_START_ID = 16


@dataclass(frozen=True)
class Session:
    """A session as its user sees it."""

    id: str
    collection: str
    round: int
    version: int
    ttl: float | None
    spec: SessionSpec
    marks: list[StoredMark]
    page: Hits
    page_is_sample: bool
    sample: list[str]
    """The items of its latest sample."""


@dataclass(frozen=True)
class Guard:
    """What keeps a change from being made twice, or to a round that its caller has not seen."""

    request_id: str = ""
    expected_version: int | None = None

    def __post_init__(self) -> None:
        check_range("the length of request_id", len(self.request_id), 0, MAX_ID_BYTES)

    def check(self, stored: StoredSession) -> None:
        if self.expected_version not in (None, stored.version):
            raise NotReadyError(
                f"the session is at version {stored.version} (round {len(stored.rounds) - 1}), not"
                f" the expected {self.expected_version}; nothing was changed, so read it again"
            )


_UNGUARDED = Guard()


def token_of(request_id: str, request: bytes) -> str | None:
    """The secret part of a session's id, for a request to start one that holds `request_id`.

    Only a caller who repeats the whole request gets the same token. So the id must be too long for
    two callers to choose it by chance.
    """
    if not request_id:
        return None
    check_range("the length of request_id", len(request_id), _SHORTEST_START_ID, MAX_ID_BYTES)
    return hashlib.blake2b(request, digest_size=_TOKEN_BYTES).hexdigest()


class Sessions:
    """The calls on sessions. Each change is one commit of the session store."""

    def __init__(
        self, store: SessionStore, collection_by_uid: Callable[[str], BaseCollection]
    ) -> None:
        self.store = store
        self._collection = collection_by_uid

    def start(
        self,
        collection: BaseCollection,
        examples: Sequence[Mark],
        marks: Sequence[Mark] = (),
        *,
        text: str | None = None,
        method: Method,
        options: SearchOptions,
        include: Include,
        include_judged: bool = False,
        ttl: float | None = DEFAULT_TTL,
        token: str | None = None,
    ) -> Session:
        """Starts a session. Calls that share a `token` get the same one."""
        check_range("k", options.k, 1, MAX_SESSION_K)
        if ttl is not None:
            check_range("ttl", ttl, 0.001, _LONGEST_TTL)
        if options.allow_partial:
            raise InvalidInputError("allow_partial does not go with sessions, whose pages are kept")
        if options.offset:
            raise InvalidInputError("offset does not go with sessions; ask for more instead")
        with collection.read() as reader:
            starts = resolve(reader, examples, {}, noun="example")
            spec = SessionSpec(starts, method, options, include, include_judged, text)
            state, page = SessionState(reader, spec, []).play(marks)
        session_id = self.store.session_id(collection.uid, token or secrets.token_hex(_TOKEN_BYTES))
        stored = self.store.create(collection.uid, session_id, ttl, spec.encode(), state.rounds[0])
        return _session(stored, state, page) if stored else self.get(session_id)

    def get(self, session_id: str) -> Session:
        with self.open(session_id) as (stored, state):
            return _session(stored, *_with_page(state))

    def feedback(
        self,
        session_id: str,
        marks: Sequence[Mark],
        guard: Guard = _UNGUARDED,
        *,
        only_unseen: bool = False,
        keep_page: bool = False,
    ) -> Session:
        if keep_page and only_unseen:
            raise InvalidInputError("only_unseen asks for a new page, and keep_page for none")
        if keep_page:
            return self._change(session_id, guard, lambda state: _with_page(state.amend(marks)))
        return self._change(
            session_id, guard, lambda state: state.play(marks, only_unseen=only_unseen)
        )

    def sample(
        self, session_id: str, size: int, guard: Guard = _UNGUARDED, *, seed: int | None = None
    ) -> Session:
        """Plays a round whose page is a random sample of the unmarked items."""
        check_range("the size of a sample", size, 1, MAX_SESSION_K)
        entropy = int.from_bytes(session_id.encode()) if seed is None else seed

        def change(state: SessionState) -> tuple[SessionState, Hits]:
            return _with_page(state.after(draw_sample(state, size, entropy)))

        return self._change(session_id, guard, change)

    def undo(self, session_id: str, guard: Guard = _UNGUARDED) -> Session:
        def change(state: SessionState) -> tuple[SessionState, Hits]:
            if len(state.rounds) == 1:
                raise NotReadyError("the session is at its first page; there is no round to undo")
            return _with_page(replace(state, rounds=state.rounds[:-1]))

        return self._change(session_id, guard, change)

    def scroll(self, session_id: str, min_relevance: float, include: Include) -> Iterator[Hits]:
        with self.open(session_id) as (_, state):
            yield from RelevantItems(state, min_relevance, include).stream()

    def items(
        self, session_id: str, min_relevance: float, include: Include, size: int, token: str
    ) -> tuple[Hits, str]:
        with self.open(session_id) as (_, state):
            return RelevantItems(state, min_relevance, include).page(size, token)

    @contextmanager
    def open(self, session_id: str) -> Iterator[tuple[StoredSession, SessionState]]:
        """Loads a session for a call that changes nothing, and puts off its expiry."""
        stored, _ = self.store.load(session_id)
        self.store.keep_alive(stored)
        with self._state(stored) as state:
            yield stored, state

    @contextmanager
    def _state(self, stored: StoredSession) -> Iterator[SessionState]:
        with self._collection(stored.collection).read() as reader:
            yield SessionState(reader, SessionSpec.decode(stored.setup), stored.rounds)

    def _change(
        self,
        session_id: str,
        guard: Guard,
        change: Callable[[SessionState], tuple[SessionState, Hits]],
    ) -> Session:
        """Adds or removes a round, once. If another caller's comes first, it starts again."""
        while True:
            checkpoint()
            stored, done = self.store.load(session_id, guard.request_id)
            with self._state(stored) as state, suppress(ChangedMeanwhileError):
                if done:
                    return _session(stored, *_with_page(state))
                guard.check(stored)
                changed, page = change(state)
                if len(changed.rounds) > len(stored.rounds):
                    self.store.add_round(stored, guard.request_id, changed.rounds[-1])
                else:
                    self.store.remove_round(stored, guard.request_id)
                return _session(replace(stored, version=stored.version + 1), changed, page)


def _with_page(state: SessionState) -> tuple[SessionState, Hits]:
    return state, state.last_page()


def _session(stored: StoredSession, state: SessionState, page: Hits) -> Session:
    return Session(
        id=stored.id,
        collection=state.reader.collection.name,
        round=len(state.rounds) - 1,
        version=stored.version,
        ttl=stored.ttl,
        spec=state.spec,
        marks=list(state.marks.values()),
        page=page,
        page_is_sample=state.rounds[state.turned].draw is not None,
        sample=next((played.page for played in reversed(state.rounds) if played.draw), []),
    )
