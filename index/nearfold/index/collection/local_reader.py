"""The reader of a collection in one folder. Here ids become slots, and slots become items."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from nearfold.index.arrays import Ints, Slots, Vectors
from nearfold.index.cancellation import checkpoint
from nearfold.index.candidates.loader import GenerationLoader
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.collection.reader import CollectionContext, Reader
from nearfold.index.errors import ReplyTooLargeError
from nearfold.index.fidelity.stages import Answers, answers_of
from nearfold.index.filters.tree import Filter
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.limits import reserve_memory
from nearfold.index.monitor.sampler import Sampler
from nearfold.index.retrieval.base import Ranking, Retriever
from nearfold.index.retrieval.feedback import FeedbackRetriever
from nearfold.index.storage.collection_store import CollectionStore
from nearfold.index.storage.damage import require_sound, searchable
from nearfold.index.storage.fetch import fetch_items
from nearfold.index.storage.item_table import in_steps
from nearfold.index.storage.reads import Reads, TransactionNeededError
from nearfold.index.storage.transaction import ReadTransaction
from nearfold.index.values.options import Include, SearchOptions
from nearfold.index.values.results import Hits, Items

_STEP_BYTES = 8 << 20
_SMALL_PAYLOADS_BYTES = 2 << 20  # Of a whole page.


class LocalReader(Reader):
    """It opens its read transaction on first need, which a plain search seldom has."""

    _open: tuple[AbstractContextManager[ReadTransaction], ReadTransaction] | None = None
    _listed: tuple[list[str], Slots, list[str] | None, object] | None = None
    """The ids, slots and any payloads that `after` last found. A scroll goes on to get those."""

    def __init__(
        self,
        collection: CollectionContext,
        store: CollectionStore,
        loader: GenerationLoader,
        sampler: Sampler,
    ) -> None:
        super().__init__(collection)
        self._store, self._loader, self._sampler = store, loader, sampler

    def __exit__(self, *error: Any) -> None:
        if self._open:
            self._open[0].__exit__(*error)

    @property
    def transaction(self) -> ReadTransaction:
        if not self._open:
            context = self._store.read()
            self._open = context, context.__enter__()
        return self._open[1]

    def search(self, retriever: Retriever[Any], options: SearchOptions, include: Include) -> Hits:
        ranking, items = self.retrieve(retriever, options, include, cut=True)
        return ranking.hits(items)

    def retrieve(
        self, retriever: Retriever[Any], options: SearchOptions, include: Include, cut: bool = False
    ) -> tuple[Ranking, Items]:
        """The scored rows and their items. A shard leaves the `cut` to k to the coordinator."""
        reads = (not self._open and self._store.read_optimistically()) or self.transaction
        try:
            searcher, epoch = self.searcher(options, reads), reads.view.state.epoch
            ranking = retriever.retrieve(searcher, options, self._sampler, epoch)
            if cut:
                ranking = retriever.top_k([ranking], reads.rows.ids, options.k)
            return ranking, fetch_items(reads, ranking.slots, include)
        except TransactionNeededError:
            _ = self.transaction
            return self.retrieve(retriever, options, include, cut)

    def above(
        self,
        retriever: FeedbackRetriever,
        options: SearchOptions,
        min_relevance: float,
        include: Include,
    ) -> Iterator[Hits]:
        rows, allowed = self.transaction.rows, _allowed(self.transaction, options)
        require_sound(rows, allowed.slots)  # Any of them might be relevant.
        for ranking in retriever.above(Searcher(rows, allowed, None), min_relevance):
            yield ranking.hits(fetch_items(self.transaction, ranking.slots, include))

    def answers(self, queries: Vectors, own: Sequence[str], options: SearchOptions) -> Answers:
        return answers_of(self.searcher(options), queries, self.transaction.find(own), options)

    def searcher(self, options: SearchOptions, reads: Reads | None = None) -> Searcher:
        """A searcher of the rows that `options` allow, less any that are known to be damaged."""
        reads = reads or self.transaction
        allowed = searchable(reads.rows, _allowed(reads, options), options.target_recall)
        generation = self._loader.for_view(reads.view).generation
        return Searcher(reads.rows, allowed, generation, self._sampler.effort_factor)

    def get(self, ids: Sequence[str], include: Include, where: Filter | None = None) -> Items:
        if self._listed and self._listed[0][: len(ids)] == ids:
            slots, payloads = self._listed[1][: len(ids)], self._listed[2]
            if payloads is not None and self._listed[3] == (where, include):
                rest = replace(include, payloads=False)
                items = fetch_items(self.transaction, slots, rest, measured=False)
                return replace(items, payloads=payloads[: len(ids)])
        else:
            slots = self.transaction.find(ids)
        kept = slots >= 0 if where is None else self.transaction.matching(where).contains(slots)
        return fetch_items(self.transaction, slots[kept], include, measured=False)

    def count(self, where: Filter | None) -> int:
        return self.transaction.matching(where).count

    def after(
        self, last_id: str, where: Filter | None, include: Include, count: int
    ) -> tuple[list[str], Ints]:
        slots = self.transaction.after(last_id, self.transaction.matching(where), count)
        ids, payloads = self.transaction.rows.ids.take(slots), None
        if include.payloads and not include.fields:
            with suppress(ReplyTooLargeError):  # To read small ones costs as much as to size them.
                payloads = self.transaction.payloads_of(slots, _SMALL_PAYLOADS_BYTES)
        self._listed = ids, slots, payloads, (where, include)
        if payloads is None:
            return ids, self._sizes(slots, include)
        sizes = np.array([*map(len, map(str.encode, payloads))], np.int64)
        reserve_memory(int(sizes.sum()))
        return ids, sizes + self._sizes(slots, replace(include, payloads=False))

    def everything(self) -> Iterator[Items]:
        live, whole = self.transaction.rows.live.slots, Include(vectors=True)
        require_sound(self.transaction.rows, live)  # So that it fails at its start, if at all.
        for slots in in_steps(live, self._sizes(live, whole), _STEP_BYTES):
            checkpoint()
            yield fetch_items(self.transaction, slots, whole)

    def sample(self, count: int) -> list[str]:
        rows = self.transaction.rows
        return rows.ids.sample(rows.live.without(rows.integrity.damaged).slots, count)

    def turnover(self) -> tuple[int, int]:
        state = self.transaction.view.state
        return state.length + state.dropped, self.transaction.rows.live.count

    def calibration_queries(self) -> bytes:
        return self.transaction.part("queries")

    def _sizes(self, slots: Slots, include: Include) -> Ints:
        rows = self.transaction.rows
        sizes: Ints = rows.ids.sizes(slots) + 8 + 4 * rows.vectors.shape[1] * include.vectors
        return sizes + self.transaction.payload_sizes(slots) if include.payloads else sizes


def _allowed(reads: Reads, options: SearchOptions) -> Bitmap:
    allowed = reads.matching(options.where)
    return allowed.without(reads.find(options.exclude)) if options.exclude else allowed
