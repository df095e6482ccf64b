"""The reader of a collection in one folder. Here ids become slots, and slots become items."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import numpy as np

from nearfold.index.arrays import Vectors
from nearfold.index.cancellation import checkpoint
from nearfold.index.candidates.loader import GenerationLoader
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.collection.listing import read_page
from nearfold.index.collection.reader import CollectionContext, Reader
from nearfold.index.collection.scrolling import Page, PageRequest
from nearfold.index.errors import InvalidInputError
from nearfold.index.fidelity.stages import Answers, answers_of
from nearfold.index.filters.column import Tally
from nearfold.index.filters.keys import Scalar, key_of
from nearfold.index.filters.paths import Path, scalars_at, shape_of
from nearfold.index.filters.postings import Keys
from nearfold.index.filters.specs import Shapes, Values
from nearfold.index.filters.tree import Filter
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.limits import reserve_memory
from nearfold.index.monitor.sampler import Sampler
from nearfold.index.retrieval.base import Ranking, Retriever
from nearfold.index.retrieval.feedback import FeedbackRetriever
from nearfold.index.storage.collection_store import CollectionStore
from nearfold.index.storage.damage import require_sound, searchable
from nearfold.index.storage.fetch import fetch_items, reply_sizes
from nearfold.index.storage.item_table import in_steps
from nearfold.index.storage.reads import OptimisticRead, Reads, TransactionNeededError
from nearfold.index.storage.transaction import ReadTransaction
from nearfold.index.text.bm25 import TermStats
from nearfold.index.text.index import TextIndex
from nearfold.index.values.options import Include, SearchOptions
from nearfold.index.values.results import Hits, Items
from nearfold.index.values.settings import Settings

_STEP_BYTES = 8 << 20
_MOST_COUNTED = 100_000  # Pairs of a field and a kind of value.
_T = TypeVar("_T")


class LocalReader(Reader):
    """It opens its read transaction on first need, which a plain search seldom has."""

    _optimistic: OptimisticRead | None = None
    _open: tuple[AbstractContextManager[ReadTransaction], ReadTransaction] | None = None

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

    def run(self, call: Callable[[], _T]) -> _T:
        self._optimistic = None if self._open else self._store.read_optimistically()
        if self._optimistic:
            try:
                return call()
            except TransactionNeededError:
                pass
            finally:
                self._optimistic = None
        return call()

    @property
    def reads(self) -> Reads:
        return self._optimistic or self.transaction

    @property
    def transaction(self) -> ReadTransaction:
        if self._optimistic:
            raise TransactionNeededError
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
        reads, searcher = self.reads, self.searcher(options)
        if retriever.uses_text:
            searcher.text = self._text(reads)
        ranking = retriever.retrieve(searcher, options, self._sampler, reads.view.state.epoch)
        if cut:
            ranking = retriever.top_k([ranking], reads.rows.ids, options.k)
        return ranking, fetch_items(reads, ranking.slots, include)

    def above(
        self,
        retriever: FeedbackRetriever,
        options: SearchOptions,
        min_relevance: float,
        include: Include,
    ) -> Iterator[Hits]:
        rows, allowed = self.transaction.rows, _allowed(self.transaction, options)
        require_sound(rows, allowed.slots)  # Any of them might be relevant.
        text = self._text(self.transaction) if retriever.uses_text else None
        for ranking in retriever.above(Searcher(rows, allowed, None, text=text), min_relevance):
            yield ranking.hits(fetch_items(self.transaction, ranking.slots, include))

    def answers(self, queries: Vectors, own: Sequence[str], options: SearchOptions) -> Answers:
        return answers_of(self.searcher(options), queries, self.transaction.find(own), options)

    def searcher(self, options: SearchOptions) -> Searcher:
        """A searcher of the rows that `options` allow, less any that are known to be damaged."""
        reads = self.reads
        allowed = searchable(reads.rows, _allowed(reads, options), options.target_recall)
        generation = self._loader.for_view(reads.view).generation
        return Searcher(reads.rows, allowed, generation, self._sampler.effort_factor)

    def get(self, ids: Sequence[str], include: Include, where: Filter | None = None) -> Items:
        slots = self.reads.find(ids)
        kept = slots >= 0 if where is None else self.reads.matching(where).contains(slots)
        return fetch_items(self.reads, slots[kept], include, measured=False)

    def count(self, where: Filter | None) -> int:
        return self.transaction.matching(where).count

    def page(self, request: PageRequest) -> Page:
        return read_page(self.transaction, request)

    def term_stats(self, texts: Sequence[str]) -> list[TermStats]:
        index, stats = self._text(self.reads), []
        for text in texts:
            checkpoint()
            stats.append(index.stats(text))
        return stats

    def tally(self, path: Path, where: Filter | None) -> Tally:
        return self.transaction.column(Values(path)).tally(self.transaction.matching(where))

    def values(self, path: Path, keys: Keys) -> dict[bytes, Scalar]:
        slots = self.transaction.column(Values(path)).holders(keys, self.transaction.live)
        wanted, found = set(keys.tolist()), {}
        for _, payload in self.transaction.each_payload(np.unique(slots)):
            held = {key_of(value).rstrip(b"\0"): value for value in scalars_at(payload, path)}
            for key in wanted & held.keys():
                found[key] = held[key]
                reserve_memory(sys.getsizeof(held[key]))
        return found

    def field_counts(self) -> Counter[tuple[str, str]]:
        shapes = self.transaction.column(Shapes()).tally(self.transaction.live)
        examples, counts = self.transaction.each_payload(shapes.slots), Counter[tuple[str, str]]()
        for (_, payload), count in zip(examples, shapes.counts.tolist(), strict=True):
            counts.update(dict.fromkeys(shape_of(payload), count))
            if len(counts) > _MOST_COUNTED:  # As where ids are used for keys.
                counts = Counter(dict(counts.most_common(_MOST_COUNTED // 2)))
        return counts

    def settings(self) -> Settings:
        return self.reads.view.settings

    def everything(self) -> Iterator[Items]:
        live, whole = self.transaction.rows.live.slots, Include(vectors=True)
        require_sound(self.transaction.rows, live)  # So that it fails at its start, if at all.
        for slots in in_steps(live, reply_sizes(self.transaction, live, whole), _STEP_BYTES):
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

    def _text(self, reads: Reads) -> TextIndex:
        if (words := reads.words) is None:
            raise InvalidInputError(
                f'"{self.collection.name}" has no text_fields to search; name them with configure'
            )
        return reads.column(words)


def _allowed(reads: Reads, options: SearchOptions) -> Bitmap:
    allowed = reads.matching(options.where)
    return allowed.without(reads.find(options.exclude)) if options.exclude else allowed
