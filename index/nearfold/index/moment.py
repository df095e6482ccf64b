"""A collection in one folder, as of one commit. Here ids become slots, and slots hits."""

from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import TYPE_CHECKING

from nearfold.index.arrays import Floats, Ints, Slots, Vectors
from nearfold.index.cancellation import checkpoint
from nearfold.index.corpus import Corpus
from nearfold.index.feedback import relevant_slots
from nearfold.index.fidelity.measures import Comparison
from nearfold.index.fidelity.pages import compare_page
from nearfold.index.fidelity.timing import lap
from nearfold.index.items import Hits, Items, Parts
from nearfold.index.learner import Learner, from_examples
from nearfold.index.nearest import Scope
from nearfold.index.options import EXACT, SearchOptions
from nearfold.index.storage.damage import known_damage, require_sound, searchable
from nearfold.index.storage.filters import Filter
from nearfold.index.storage.item_table import in_steps
from nearfold.index.storage.reading import Reading
from nearfold.index.storage.selection import Selection

if TYPE_CHECKING:
    from nearfold.index.collection import Collection

_STEP_BYTES = 8 << 20


class LocalMoment:
    """See `Moment`."""

    def __init__(self, collection: "Collection", reading: Reading) -> None:
        self.collection, self.reading = collection, reading
        self._listed: tuple[list[str], Slots] | None = None
        """What `after` last gave. A scroll goes on to get those, and need not look them up."""

    def scope(self, options: SearchOptions) -> Scope:
        scope = self.collection.scope(self.reading, options.where, options.exclude)
        allowed = searchable(scope.rows, scope.allowed, options.target_recall)
        return scope if allowed is scope.allowed else scope.only(allowed)

    def get(self, ids: Sequence[str], parts: Parts, where: Filter | None = None) -> Items:
        if self._listed and self._listed[0][: len(ids)] == ids:
            slots = self._listed[1][: len(ids)]
        else:
            slots = self.reading.find(ids)
        kept = slots >= 0 if where is None else self.reading.matching(where).contains(slots)
        return Items.fetch(self.reading, slots[kept], parts, measured=False)

    def count(self, where: Filter | None) -> int:
        return self.reading.matching(where).count

    def turnover(self) -> tuple[int, int]:
        state = self.reading.view.state
        return state.length + state.dropped, self.reading.rows.live.count

    def sample(self, count: int) -> list[str]:
        rows = self.reading.rows
        return rows.ids.sample(rows.live.without(known_damage(rows)).slots, count)

    def after(
        self, last_id: str, where: Filter | None, parts: Parts, count: int
    ) -> tuple[list[str], Ints]:
        slots = self.reading.after(last_id, self.reading.matching(where), count)
        self._listed = self.reading.rows.ids.take(slots), slots
        return self._listed[0], self._sizes(slots, parts)

    def everything(self) -> Iterator[Items]:
        live, whole = self.reading.rows.live.slots, Parts(vectors=True)
        require_sound(self.reading.rows, live)  # So that it fails at its start, if at all.
        for slots in in_steps(live, self._sizes(live, whole), _STEP_BYTES):
            checkpoint()
            yield Items.fetch(self.reading, slots, whole)

    def typical_queries(self) -> bytes:
        return self.reading.part("queries")

    def nearest(self, queries: Vectors, options: SearchOptions, parts: Parts) -> Hits:
        view, scope = self.reading.view, self.scope(options)
        slots, distances, counts = self.collection.first_k(view, scope, queries, options)
        return Hits(Items.fetch(self.reading, slots, parts), distances, counts)

    def page(self, learner: Learner, options: SearchOptions, parts: Parts) -> Hits:
        scope, started = self.scope(options), perf_counter()
        slots, relevance = learner.best(scope, options.k, options.target_recall)
        self._note_page(started, scope, learner, options, slots)
        return self._hits(learner, slots, relevance, parts)

    def contenders(
        self, learner: Learner, options: SearchOptions, parts: Parts, *, served: bool
    ) -> Items:
        """This shard's offer for a page. If that is to be `served`, the monitor samples it."""
        scope, started = self.scope(options), perf_counter()
        slots = learner.contenders(scope, options.k, options.target_recall)
        if served:
            page, _ = learner.best(
                scope.only(Selection.of(slots, scope.allowed.length)), options.k, EXACT
            )
            self._note_page(started, scope, learner, options, page)
        return Items.fetch(self.reading, slots, parts)

    def judge(self, learner: Learner, options: SearchOptions) -> Comparison:
        scope = self.scope(options)
        page, _ = learner.best(scope, options.k, options.target_recall)
        return compare_page(scope, learner.model, page)

    def relevant(
        self, learner: Learner, options: SearchOptions, bound: float, parts: Parts
    ) -> Iterator[Hits]:
        scope = self.collection.scope(self.reading, options.where, options.exclude)
        require_sound(scope.rows, scope.allowed.slots)  # Any of them might be relevant.
        for slots, relevance in relevant_slots(learner.model, Corpus(scope), bound):
            if len(slots):
                yield self._hits(learner, slots, relevance, parts)

    def _note_page(
        self, started: float, scope: Scope, learner: Learner, options: SearchOptions, page: Slots
    ) -> None:
        lap("feedback", started)
        epoch = self.reading.view.state.epoch
        self.collection.monitor.note_page(epoch, scope, options, learner.model, page)

    def _hits(self, learner: Learner, slots: Slots, relevance: Floats, parts: Parts) -> Hits:
        distances = from_examples(self.reading.rows, learner.examples, slots)
        return Hits(Items.fetch(self.reading, slots, parts), distances, [len(slots)], relevance)

    def _sizes(self, slots: Slots, parts: Parts) -> Ints:
        rows = self.reading.rows
        sizes: Ints = rows.ids.sizes(slots) + 8 + 4 * rows.vectors.shape[1] * parts.vectors
        return sizes + self.reading.payload_sizes(slots) if parts.payloads else sizes
