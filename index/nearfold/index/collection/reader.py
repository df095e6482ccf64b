"""A collection in one folder, as of one commit. Here ids become slots, and slots hits."""

from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import TYPE_CHECKING

from nearfold.index.arrays import Floats, Ints, Slots, Vectors
from nearfold.index.cancellation import checkpoint
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.feedback import relevant_slots
from nearfold.index.feedback.ranker import Ranker, from_examples
from nearfold.index.feedback.source import IndexSource
from nearfold.index.fidelity.measures import Comparison
from nearfold.index.fidelity.pages import compare_page
from nearfold.index.filters import Filter
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.storage.damage import require_sound, searchable
from nearfold.index.storage.fetch import fetch_items
from nearfold.index.storage.item_table import in_steps
from nearfold.index.storage.transaction import ReadTransaction
from nearfold.index.timing import lap
from nearfold.index.values.options import EXACT, Include, SearchOptions
from nearfold.index.values.results import Hits, Items

if TYPE_CHECKING:
    from nearfold.index.collection.local import LocalCollection

_STEP_BYTES = 8 << 20


class LocalReader:
    """See `Reader`."""

    def __init__(self, collection: "LocalCollection", transaction: ReadTransaction) -> None:
        self.collection, self.transaction = collection, transaction
        self._listed: tuple[list[str], Slots] | None = None
        """What `after` last gave. A scroll goes on to get those, and need not look them up."""

    def searcher(self, options: SearchOptions) -> Searcher:
        searcher = self.collection.searcher(self.transaction, options.where, options.exclude)
        allowed = searchable(self.transaction.rows, searcher.allowed, options.target_recall)
        return searcher if allowed is searcher.allowed else searcher.only(allowed)

    def get(self, ids: Sequence[str], include: Include, where: Filter | None = None) -> Items:
        if self._listed and self._listed[0][: len(ids)] == ids:
            slots = self._listed[1][: len(ids)]
        else:
            slots = self.transaction.find(ids)
        kept = slots >= 0 if where is None else self.transaction.matching(where).contains(slots)
        return fetch_items(self.transaction, slots[kept], include, measured=False)

    def count(self, where: Filter | None) -> int:
        return self.transaction.matching(where).count

    def turnover(self) -> tuple[int, int]:
        state = self.transaction.view.state
        return state.length + state.dropped, self.transaction.rows.live.count

    def sample(self, count: int) -> list[str]:
        rows = self.transaction.rows
        return rows.ids.sample(rows.live.without(rows.integrity.damaged).slots, count)

    def after(
        self, last_id: str, where: Filter | None, include: Include, count: int
    ) -> tuple[list[str], Ints]:
        slots = self.transaction.after(last_id, self.transaction.matching(where), count)
        self._listed = self.transaction.rows.ids.take(slots), slots
        return self._listed[0], self._sizes(slots, include)

    def everything(self) -> Iterator[Items]:
        live, whole = self.transaction.rows.live.slots, Include(vectors=True)
        require_sound(self.transaction.rows, live)  # So that it fails at its start, if at all.
        for slots in in_steps(live, self._sizes(live, whole), _STEP_BYTES):
            checkpoint()
            yield fetch_items(self.transaction, slots, whole)

    def typical_queries(self) -> bytes:
        return self.transaction.part("queries")

    def nearest(self, queries: Vectors, options: SearchOptions, include: Include) -> Hits:
        view, searcher = self.transaction.view, self.searcher(options)
        slots, distances, counts = self.collection.first_k(view, searcher, queries, options)
        return Hits(fetch_items(self.transaction, slots, include), distances, counts)

    def page(self, ranker: Ranker, options: SearchOptions, include: Include) -> Hits:
        searcher, started = self.searcher(options), perf_counter()
        slots, relevance = ranker.best(searcher, options.k, options.target_recall)
        self._note_page(started, searcher, ranker, options, slots)
        return self._hits(ranker, slots, relevance, include)

    def contenders(
        self, ranker: Ranker, options: SearchOptions, include: Include, *, served: bool
    ) -> Items:
        """This shard's offer for a page. If that is to be `served`, the monitor samples it."""
        searcher, started = self.searcher(options), perf_counter()
        slots = ranker.contenders(searcher, options.k, options.target_recall)
        if served:
            page, _ = ranker.best(
                searcher.only(Bitmap.of(slots, searcher.allowed.length)), options.k, EXACT
            )
            self._note_page(started, searcher, ranker, options, page)
        return fetch_items(self.transaction, slots, include)

    def judge(self, ranker: Ranker, options: SearchOptions) -> Comparison:
        searcher = self.searcher(options)
        page, _ = ranker.best(searcher, options.k, options.target_recall)
        return compare_page(searcher, ranker.model, page)

    def relevant(
        self, ranker: Ranker, options: SearchOptions, bound: float, include: Include
    ) -> Iterator[Hits]:
        searcher = self.collection.searcher(self.transaction, options.where, options.exclude)
        require_sound(
            self.transaction.rows, searcher.allowed.slots
        )  # Any of them might be relevant.
        for slots, relevance in relevant_slots(ranker.model, IndexSource(searcher), bound):
            if len(slots):
                yield self._hits(ranker, slots, relevance, include)

    def _note_page(
        self,
        started: float,
        searcher: Searcher,
        ranker: Ranker,
        options: SearchOptions,
        page: Slots,
    ) -> None:
        lap("feedback", started)
        epoch = self.transaction.view.state.epoch
        self.collection.sampler.note_page(epoch, searcher, options, ranker.model, page)

    def _hits(self, ranker: Ranker, slots: Slots, relevance: Floats, include: Include) -> Hits:
        distances = from_examples(self.transaction.rows, ranker.examples, slots)
        return Hits(
            fetch_items(self.transaction, slots, include), distances, [len(slots)], relevance
        )

    def _sizes(self, slots: Slots, include: Include) -> Ints:
        rows = self.transaction.rows
        sizes: Ints = rows.ids.sizes(slots) + 8 + 4 * rows.vectors.shape[1] * include.vectors
        return sizes + self.transaction.payload_sizes(slots) if include.payloads else sizes
