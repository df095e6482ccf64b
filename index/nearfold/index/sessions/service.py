"""Feedback sessions. Each call loads its session from disk, so any process can answer it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from nearfold.index.cancellation import checkpoint
from nearfold.index.collection.base import BaseCollection
from nearfold.index.errors import InvalidInputError, NotReadyError
from nearfold.index.feedback import Method
from nearfold.index.limits import MAX_SESSION_K
from nearfold.index.query.marks import Mark, resolve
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


@dataclass(frozen=True)
class Session:
    """A session as its user sees it."""

    id: str
    collection: str
    round: int
    ttl: float | None
    spec: SessionSpec
    marks: list[StoredMark]
    page: Hits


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
        method: Method,
        options: SearchOptions,
        include: Include,
        include_judged: bool = False,
        ttl: float | None = DEFAULT_TTL,
    ) -> Session:
        check_range("k", options.k, 1, MAX_SESSION_K)
        if ttl is not None:
            check_range("ttl", ttl, 0.001, _LONGEST_TTL)
        if options.allow_partial:
            raise InvalidInputError("allow_partial does not go with sessions, whose pages are kept")
        with collection.read() as reader:
            starts = resolve(reader, examples, {}, noun="example")
            spec = SessionSpec(starts, method, options, include, include_judged)
            state, page = SessionState(reader, spec, []).play(marks)
        stored = self.store.create(collection.uid, ttl, spec.encode(), state.rounds[0])
        return _session(stored, state, page)

    def get(self, session_id: str) -> Session:
        with self.open(session_id) as (stored, state):
            return _session(stored, state, state.last_page())

    def feedback(
        self,
        session_id: str,
        marks: Sequence[Mark],
        request_id: str = "",
        *,
        only_unseen: bool = False,
    ) -> Session:
        def change(stored: StoredSession, state: SessionState) -> tuple[SessionState, Hits]:
            later, page = state.play(marks, only_unseen=only_unseen)
            self.store.add_round(stored, request_id, later.rounds[-1])
            return later, page

        return self._change(session_id, request_id, change)

    def undo(self, session_id: str, request_id: str = "") -> Session:
        def change(stored: StoredSession, state: SessionState) -> tuple[SessionState, Hits]:
            if len(state.rounds) == 1:
                raise NotReadyError("the session is at its first page; there is no round to undo")
            earlier = replace(state, rounds=state.rounds[:-1])
            page = earlier.last_page()
            self.store.remove_round(stored, request_id)
            return earlier, page

        return self._change(session_id, request_id, change)

    def scroll(self, session_id: str, min_relevance: float, include: Include) -> Iterator[Hits]:
        """Every item that the session takes for relevant. The user's own word beats the model's."""
        check_range("min_relevance", min_relevance, 0, 1)
        with self.open(session_id) as (_, state):
            options, judged = state.spec.options, state.judged
            excluded = set(options.exclude)
            sure = {item: 1.0 for item, good in judged.items() if good and item not in excluded}
            if (hits := state.hits(sure, include)).items.ids:
                yield hits
            rest = options.without(judged)
            yield from state.reader.above(state.retriever(), rest, min_relevance, include)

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
        request_id: str,
        change: Callable[[StoredSession, SessionState], tuple[SessionState, Hits]],
    ) -> Session:
        """Makes a change once. If another caller's comes first, it is made again on top of that."""
        check_range("the length of request_id", len(request_id), 0, MAX_ID_BYTES)
        while True:
            checkpoint()
            stored, done = self.store.load(session_id, request_id)
            with self._state(stored) as state, suppress(ChangedMeanwhileError):
                return _session(
                    stored, *((state, state.last_page()) if done else change(stored, state))
                )


def _session(stored: StoredSession, state: SessionState, page: Hits) -> Session:
    marks, name = list(state.marks.values()), state.reader.collection.name
    return Session(stored.id, name, len(state.rounds) - 1, stored.ttl, state.spec, marks, page)
