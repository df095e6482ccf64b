"""The reader of a collection in one folder. Here ids become slots, and slots become items."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from nearfold.index.arrays import Ints, Slots, Vectors
from nearfold.index.cancellation import checkpoint
from nearfold.index.candidates.loader import GenerationLoader
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.collection.reader import Reader, Schema
from nearfold.index.fidelity.stages import Answers, answers_of
from nearfold.index.filters.tree import Filter
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.monitor.sampler import Sampler
from nearfold.index.retrieval.base import Ranking, Retriever
from nearfold.index.retrieval.feedback import FeedbackRetriever
from nearfold.index.storage.collection_store import CollectionStore
from nearfold.index.storage.damage import require_sound, searchable
from nearfold.index.storage.fetch import fetch_items, ids_of
from nearfold.index.storage.item_table import in_steps
from nearfold.index.storage.transaction import ReadTransaction
from nearfold.index.storage.view import View
from nearfold.index.values.options import IDS_ONLY, Include, SearchOptions
from nearfold.index.values.results import Hits, Items

_STEP_BYTES = 8 << 20


class LocalReader(Reader):
    """It opens its read transaction on first need, which a search for ids alone never has."""

    _open: tuple[AbstractContextManager[ReadTransaction], ReadTransaction] | None = None
    _listed: tuple[list[str], Slots] | None = None
    """What `after` last gave. A scroll goes on to get those, and need not look them up."""

    def __init__(
        self, schema: Schema, store: CollectionStore, loader: GenerationLoader, sampler: Sampler
    ) -> None:
        super().__init__(schema)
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
        view, ranking = self._retrieve(retriever, options, include)
        best: Ranking = retriever.top_k([ranking], view.rows.ids, options.k)
        return best.hits(self._fetch(view, best.slots, include))

    def retrieve(
        self, retriever: Retriever[Any], options: SearchOptions, include: Include
    ) -> tuple[Ranking, Items]:
        """A shard's part of `search`, before the cut to k, which the coordinator makes."""
        view, ranking = self._retrieve(retriever, options, include)
        return ranking, self._fetch(view, ranking.slots, include)

    def above(
        self,
        retriever: FeedbackRetriever,
        options: SearchOptions,
        min_relevance: float,
        include: Include,
    ) -> Iterator[Hits]:
        view = self.transaction.view
        allowed = self._allowed(view, options)
        require_sound(view.rows, allowed.slots)  # Any of them might be relevant.
        for ranking in retriever.above(Searcher(view.rows, allowed, None), min_relevance):
            yield ranking.hits(self._fetch(view, ranking.slots, include))

    def answers(self, queries: Vectors, own: Sequence[str], options: SearchOptions) -> Answers:
        return answers_of(self.searcher(options), queries, self.transaction.find(own), options)

    def searcher(self, options: SearchOptions, view: View | None = None) -> Searcher:
        """A searcher of the rows that `options` allow, less any that are known to be damaged."""
        view = view or self.transaction.view
        allowed = searchable(view.rows, self._allowed(view, options), options.target_recall)
        generation = self._loader.for_view(view).generation
        return Searcher(view.rows, allowed, generation, self._sampler.effort_factor)

    def get(self, ids: Sequence[str], include: Include, where: Filter | None = None) -> Items:
        if self._listed and self._listed[0][: len(ids)] == ids:
            slots = self._listed[1][: len(ids)]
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
        self._listed = self.transaction.rows.ids.take(slots), slots
        return self._listed[0], self._sizes(slots, include)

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

    def _retrieve(
        self, retriever: Retriever[Any], options: SearchOptions, include: Include
    ) -> tuple[View, Ranking]:
        in_memory = not (self._open or options.where or options.exclude) and include == IDS_ONLY
        view = self._store.quick_view() if in_memory else self.transaction.view
        searcher = self.searcher(options, view)
        return view, retriever.retrieve(searcher, options, self._sampler, view.state.epoch)

    def _allowed(self, view: View, options: SearchOptions) -> Bitmap:
        allowed = self.transaction.matching(options.where) if options.where else view.rows.live
        return (
            allowed.without(self.transaction.find(options.exclude)) if options.exclude else allowed
        )

    def _fetch(self, view: View, slots: Slots, include: Include) -> Items:
        if self._open:
            return fetch_items(self.transaction, slots, include)
        return Items(ids_of(view.rows, slots), None, None)

    def _sizes(self, slots: Slots, include: Include) -> Ints:
        rows = self.transaction.rows
        sizes: Ints = rows.ids.sizes(slots) + 8 + 4 * rows.vectors.shape[1] * include.vectors
        return sizes + self.transaction.payload_sizes(slots) if include.payloads else sizes
