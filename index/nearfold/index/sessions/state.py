"""A session's rounds, and what follows from them: the marks in force, and the next page."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nearfold.index.collection.reader import Reader
from nearfold.index.kernels.distance import measure
from nearfold.index.limits import MAX_MARKS, MAX_ROUNDS
from nearfold.index.query.learning import learn
from nearfold.index.query.marks import Mark, MarkKey, mark_key, resolve, vectors_of
from nearfold.index.query.search import run_query
from nearfold.index.retrieval.feedback import FeedbackRetriever
from nearfold.index.sessions.population import Population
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
        return marks_in_force(self.rounds)

    @property
    def judged(self) -> dict[str, bool | None]:
        """What the user has said of each item that has an id. An example is relevant."""
        said = (*self.spec.examples, *self.marks.values())
        return {mark.id: mark.relevant for mark in said if mark.id is not None}

    @property
    def turned(self) -> int:
        """The number of the round that made the current page."""
        return max(at for at, played in enumerate(self.rounds) if not played.keep_page)

    @cached_property
    def population(self) -> Population:
        return Population(self.reader, self.spec.options)

    def found(self) -> list[str]:
        """The items of the population that the user has called relevant."""
        return self.population.among(item for item, relevant in self.judged.items() if relevant)

    def unmarked(self) -> SearchOptions:
        """The options that allow just the unmarked items of the population."""
        return self.spec.options.without(self.judged)

    def retriever(self) -> FeedbackRetriever:
        """The model, fitted to the marks in force."""
        spec, marks = self.spec, [*self.marks.values()]
        return learn(self.reader, spec.method, spec.examples, marks, spec.text)

    def page_options(self) -> SearchOptions:
        """The last round's search options, which exclude the items that its page may not hold."""
        options = self.spec.options
        if self.rounds[turned := self.turned].only_unseen:
            return options.without(_shown(self.rounds[:turned]).union(self.judged))
        return options if self.spec.include_judged else self.unmarked()

    def play(
        self, marks: Sequence[Mark], *, only_unseen: bool = False
    ) -> tuple["SessionState", Hits]:
        """This session after one more round, and that round's page."""
        changes = self._changes(marks)
        marked = self.after(Round(changes, only_unseen, [], []))
        page = run_query(self.reader, marked.retriever(), marked.page_options(), self.spec.include)
        assert page.relevance is not None
        played = Round(changes, only_unseen, page.items.ids, page.relevance.tolist())
        return self.after(played), page

    def amend(self, marks: Sequence[Mark]) -> "SessionState":
        """This session after a round that changes marks, and keeps the page."""
        last = self.rounds[-1]
        played = Round(self._changes(marks), False, last.page, last.relevance, keep_page=True)
        later = self.after(played)
        check_range("the number of marks", len(later.marks), 0, MAX_MARKS)
        return later

    def after(self, played: Round) -> "SessionState":
        """This session with one more round."""
        check_range("the number of rounds", len(self.rounds), 0, MAX_ROUNDS)
        return replace(self, rounds=[*self.rounds, played])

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
        distances = np.full(len(items.ids), np.nan)  # A start from words alone has none.
        if len(examples):
            distances = measure(rows, examples, rows.live.slots[None]).min(axis=0)
        known = np.array([relevance[item] for item in items.ids], np.float64)
        items = items if include.vectors else replace(items, vectors=None)
        places = np.arange(len(known), dtype=np.float64)  # Rounds keep the order, not the scores.
        return Hits(items, [len(known)], places, distances, known)

    def _changes(self, marks: Sequence[Mark]) -> list[StoredMark]:
        """The marks that say something new. Callers may send all their marks every round."""
        given = resolve(self.reader, marks, self.marks, _shown(self.rounds))
        return [mark for mark in given if mark != self.marks.get(mark_key(mark))]


def marks_in_force(rounds: Iterable[Round]) -> dict[MarkKey, StoredMark]:
    """Each item's last mark, unless that withdrew it."""
    last = {mark_key(mark): mark for played in rounds for mark in played.marks}
    return {key: mark for key, mark in last.items() if mark.relevant is not None}


def _shown(rounds: Iterable[Round]) -> frozenset[str]:
    return frozenset().union(*(played.page for played in rounds))
