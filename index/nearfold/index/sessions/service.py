"""Feedback sessions. Each call loads its session from disk, so any process can answer it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nearfold.index.cancellation import checkpoint
from nearfold.index.collection.base import BaseCollection, Reader
from nearfold.index.errors import InvalidInputError, NotReadyError
from nearfold.index.feedback import Method
from nearfold.index.feedback.ranker import Ranker, from_examples
from nearfold.index.limits import MAX_ID_BYTES, MAX_ROUNDS, MAX_SESSION_K
from nearfold.index.query.marks import Mark, MarkKey, key_of, learn, page_of, resolve, vectors_of
from nearfold.index.sessions.spec import SessionSpec
from nearfold.index.storage.session_store import (
    ChangedMeanwhileError,
    Round,
    SessionStore,
    StoredMark,
    StoredSession,
)
from nearfold.index.values.options import Include, SearchOptions
from nearfold.index.values.results import Hits
from nearfold.index.values.validation import check_range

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


@dataclass(frozen=True)
class SessionState:
    """A session's rounds, and its collection as it is now."""

    collection: BaseCollection
    reader: Reader
    spec: SessionSpec
    rounds: list[Round]

    @cached_property
    def marks(self) -> dict[MarkKey, StoredMark]:
        """The marks in force: each item's last, unless that withdrew it."""
        last = {key_of(mark): mark for played in self.rounds for mark in played.marks}
        return {key: mark for key, mark in last.items() if mark.relevant is not None}

    @property
    def judged(self) -> dict[str, bool | None]:
        """What the user has said of each item that has an id. An example is relevant."""
        said = (*self.spec.examples, *self.marks.values())
        return {mark.id: mark.relevant for mark in said if mark.id is not None}

    def ranker(self) -> Ranker:
        spec, marks = self.spec, list(self.marks.values())
        return learn(self.collection, self.reader, spec.method, spec.examples, marks)

    def page_options(self) -> SearchOptions:
        """With all left out that the last round's page may not hold."""
        options = self.spec.options
        if self.rounds[-1].only_unseen:
            return options.without(_shown(self.rounds[:-1]).union(self.judged))
        return options if self.spec.include_judged else options.without(self.judged)

    def play(
        self, marks: Sequence[Mark], *, only_unseen: bool = False
    ) -> tuple["SessionState", Hits]:
        """This session after one more round, and that round's page."""
        check_range("the number of rounds", len(self.rounds), 0, MAX_ROUNDS)
        given = resolve(self.collection, self.reader, marks, self.marks, _shown(self.rounds))
        # Callers may send all their marks every round. Only the changes are kept.
        news = [mark for mark in given if mark != self.marks.get(key_of(mark))]
        marked = replace(self, rounds=[*self.rounds, Round(news, only_unseen, [], [])])
        ranker, options = marked.ranker(), marked.page_options()
        page = page_of(self.collection, self.reader, ranker, options, self.spec.include)
        assert page.relevance is not None
        played = Round(news, only_unseen, page.items.ids, page.relevance.tolist())
        return replace(self, rounds=[*self.rounds, played]), page

    def last_page(self) -> Hits:
        last = self.rounds[-1]
        return self.hits(dict(zip(last.page, last.relevance, strict=True)), self.spec.include)

    def hits(self, relevance: Mapping[str, float], include: Include) -> Hits:
        """The items with these ids, less those that have gone or left the filter."""
        where = self.spec.options.where
        items = self.reader.get(list(relevance), replace(include, vectors=True), where)
        rows = items.rows(self.collection.settings)
        examples = vectors_of(self.collection, self.spec.examples)
        distances = from_examples(rows, examples, rows.live.slots)
        known = np.array([relevance[item] for item in items.ids], np.float64)
        return Hits(items.only(include), distances, [len(items.ids)], known)


class Sessions:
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
            starts = resolve(collection, reader, examples, {}, noun="example")
            spec = SessionSpec(starts, method, options, include, include_judged)
            state, page = SessionState(collection, reader, spec, []).play(marks)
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
            yield from state.reader.relevant(state.ranker(), rest, min_relevance, include)

    @contextmanager
    def open(self, session_id: str) -> Iterator[tuple[StoredSession, SessionState]]:
        """For calls that change nothing. They count as use all the same."""
        stored, _ = self.store.load(session_id)
        self.store.keep_alive(stored)
        with self._state(stored) as state:
            yield stored, state

    @contextmanager
    def _state(self, stored: StoredSession) -> Iterator[SessionState]:
        collection = self._collection(stored.collection)
        with collection.read() as reader:
            yield SessionState(collection, reader, SessionSpec.decode(stored.setup), stored.rounds)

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


def _shown(rounds: Iterable[Round]) -> frozenset[str]:
    return frozenset().union(*(played.page for played in rounds))


def _session(stored: StoredSession, state: SessionState, page: Hits) -> Session:
    marks, name = list(state.marks.values()), state.collection.name
    return Session(stored.id, name, len(state.rounds) - 1, stored.ttl, state.spec, marks, page)
