"""A session's rounds, and what follows from them: the marks in force, and the next page."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nearfold.index.collection.reader import Reader
from nearfold.index.kernels.distance import measure
from nearfold.index.limits import MAX_ROUNDS
from nearfold.index.query.marks import Mark, MarkKey, learn, mark_key, resolve, vectors_of
from nearfold.index.query.search import run_query
from nearfold.index.retrieval.feedback import FeedbackRetriever
from nearfold.index.sessions.spec import SessionSpec
from nearfold.index.storage.session_store import Round, StoredMark
from nearfold.index.values.options import Include, SearchOptions
from nearfold.index.values.results import Hits
from nearfold.index.values.validation import check_range


@dataclass(frozen=True)
class SessionState:
    """A session as loaded for one call, with a reader of its collection."""

    reader: Reader
    spec: SessionSpec
    rounds: list[Round]

    @cached_property
    def marks(self) -> dict[MarkKey, StoredMark]:
        """The marks in force: each item's last, unless that withdrew it."""
        last = {mark_key(mark): mark for played in self.rounds for mark in played.marks}
        return {key: mark for key, mark in last.items() if mark.relevant is not None}

    @property
    def judged(self) -> dict[str, bool | None]:
        """What the user has said of each item that has an id. An example is relevant."""
        said = (*self.spec.examples, *self.marks.values())
        return {mark.id: mark.relevant for mark in said if mark.id is not None}

    def retriever(self) -> FeedbackRetriever:
        """The model, fitted to the marks in force."""
        return learn(self.reader, self.spec.method, self.spec.examples, [*self.marks.values()])

    def page_options(self) -> SearchOptions:
        """The last round's search options, which exclude the items that its page may not hold."""
        options = self.spec.options
        if self.rounds[-1].only_unseen:
            return options.without(_shown(self.rounds[:-1]).union(self.judged))
        return options if self.spec.include_judged else options.without(self.judged)

    def play(
        self, marks: Sequence[Mark], *, only_unseen: bool = False
    ) -> tuple["SessionState", Hits]:
        """This session after one more round, and that round's page."""
        check_range("the number of rounds", len(self.rounds), 0, MAX_ROUNDS)
        given = resolve(self.reader, marks, self.marks, _shown(self.rounds))
        # Callers may send all their marks every round. Only the changes are kept.
        changes = [mark for mark in given if mark != self.marks.get(mark_key(mark))]
        marked = replace(self, rounds=[*self.rounds, Round(changes, only_unseen, [], [])])
        page = run_query(self.reader, marked.retriever(), marked.page_options(), self.spec.include)
        assert page.relevance is not None
        played = Round(changes, only_unseen, page.items.ids, page.relevance.tolist())
        return replace(self, rounds=[*self.rounds, played]), page

    def last_page(self) -> Hits:
        """The last round's page as it was stored, without ranking again."""
        last = self.rounds[-1]
        return self.hits(dict(zip(last.page, last.relevance, strict=True)), self.spec.include)

    def hits(self, relevance: Mapping[str, float], include: Include) -> Hits:
        """The items with these ids, less those that have gone or no longer pass the filter."""
        where = self.spec.options.where
        items = self.reader.get(list(relevance), replace(include, vectors=True), where)
        rows = items.rows(self.reader.collection.settings)
        examples = vectors_of(self.reader.collection, self.spec.examples)
        distances = measure(rows, examples, rows.live.slots[None]).min(axis=0)
        known = np.array([relevance[item] for item in items.ids], np.float64)
        items = items if include.vectors else replace(items, vectors=None)
        places = np.arange(len(known), dtype=np.float64)  # Rounds keep the order, not the scores.
        return Hits(items, [len(known)], places, distances, known)


def _shown(rounds: Iterable[Round]) -> frozenset[str]:
    return frozenset().union(*(played.page for played in rounds))
