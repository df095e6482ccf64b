"""A text index as of one commit, and the searches of it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nearfold.index.arrays import Floats, Slots
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.kernels.ids import Ids
from nearfold.index.kernels.topk import Neighbours
from nearfold.index.text import scoring
from nearfold.index.text.analysis import Terms, analyzer, counted
from nearfold.index.text.bm25 import TermQuery, TermStats
from nearfold.index.text.segment import EMPTY, Int32s, Segment

_BASE_PER_CHANGE = 128  # When to merge: each catch-up copies the overlay, and a merge the base.
_BYTES_PER_SEGMENT = 4 << 20  # Of tokens, while many documents are read.
_POSTINGS_PER_LOOKUP = 256  # Scoring one given row costs about as much as passing this many.


@dataclass(frozen=True, eq=False)
class TextIndex:
    """The documents of commit `seq`, exactly: deleted ones count in none of its statistics.

    Its versions share a large `base`, of which the slots in `current` still hold. The `overlay`
    has every other document.
    """

    language: str
    seq: int
    base: Segment
    current: Bitmap
    overlay: Segment = EMPTY

    @staticmethod
    def of(language: str, seq: int, base: Segment, length: int) -> TextIndex:
        return TextIndex(language, seq, base, base.present.grown(length, members=False))

    @property
    def length(self) -> int:
        return self.current.length

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.base.arrays + self.overlay.arrays)

    @property
    def is_empty(self) -> bool:
        return not (len(self.base) or len(self.overlay))

    @property
    def needs_merge(self) -> bool:
        changes = len(self.overlay) + len(self.base) - self.current.count
        return changes * _BASE_PER_CHANGE > len(self.base)

    def updated(self, seq: int, live: Bitmap, texts: Iterable[tuple[int, list[str]]]) -> TextIndex:
        """The index of a later commit, given the strings of each slot that is new or patched."""
        visited: list[int] = []
        added = [*self._segments(texts, visited)]
        unchanged = live.without(np.array(visited, np.int64))
        current = self.current.grown(live.length, members=False) & unchanged
        overlay = self.overlay.only(unchanged.contains(self.overlay.slots))
        return TextIndex(self.language, seq, self.base, current, Segment.joined([overlay, *added]))

    def merged(self) -> TextIndex:
        """The same documents, all in a new base."""
        base = self.base.only(self.current.contains(self.base.slots))
        return TextIndex.of(
            self.language, self.seq, Segment.joined([base, self.overlay]), self.length
        )

    def compacted(self, kept: Bitmap) -> TextIndex:
        """The index after a compaction, which drops the slots of `kept`'s range that it lacks."""
        base, dropped = self.merged().base, (Bitmap.everything(kept.length) - kept).slots
        base = replace(base, slots=base.slots - dropped.searchsorted(base.slots))
        return TextIndex.of(self.language, self.seq, base, self.length - len(dropped))

    def stats(self, text: str) -> TermStats:
        tokens, terms, counts = counted(np.sort(analyzer(self.language).tokens(text)))
        stale, stale_words = self._stale
        frequencies = scoring.frequencies(self.base.arrays, terms, stale)
        if len(self.overlay):
            frequencies += scoring.frequencies(self.overlay.arrays, terms, stale[:0])
        documents = len(self.base) - len(stale) + len(self.overlay)
        words = self.base.words - stale_words + self.overlay.words
        return TermStats(tokens, terms, counts, frequencies, documents, words)

    def best(self, query: TermQuery, allowed: Bitmap, ids: Ids, k: int) -> tuple[Slots, Floats]:
        """The k best of the `allowed` rows that score above 0, and their scores. Ties go by id."""
        heap = Neighbours.none(1, k)
        if allowed.count * _POSTINGS_PER_LOOKUP < len(self.base):
            heap.offer(ids, allowed.slots[None], -self.scores(query, allowed.slots)[None])
        else:
            order = query.weights.argsort()
            weighted = query.terms[order], query.weights[order], 1 / query.average_length
            arrays = heap.slots, heap.distances, ids.text, ids.starts
            in_base = allowed & self.current if len(self._stale[0]) else allowed
            scoring.offer_best(self.base.arrays, *weighted, in_base.bitmap, arrays)
            if len(self.overlay):
                scoring.offer_best(self.overlay.arrays, *weighted, allowed.bitmap, arrays)
        heap.sort(ids)
        found = heap.distances[0] < 0
        return heap.slots[0, found], -heap.distances[0, found]

    def scores(self, query: TermQuery, slots: Slots) -> Floats:
        """The scores of some live rows, in their order."""
        order = slots.argsort()
        rising, scores = slots[order], np.empty(len(slots))
        arguments = query.terms, query.weights, 1 / query.average_length, rising
        found = np.zeros(len(slots))
        if len(self.base):
            found += scoring.score_slots(self.base.arrays, *arguments)
        if len(self._stale[0]):
            found *= self.current.contains(rising)
        if len(self.overlay):
            found += scoring.score_slots(self.overlay.arrays, *arguments)
        scores[order] = found
        return scores

    def holding(self, text: str) -> Bitmap:
        """The slots whose documents have every word of `text`."""
        in_base, in_overlay = self.current, Bitmap.of(self.overlay.slots, self.length)
        for term in analyzer(self.language).required(text)[:, None]:
            if not (in_base.count or in_overlay.count):
                break
            in_base &= self._holding(self.base, term)
            in_overlay &= self._holding(self.overlay, term)
        return in_base | in_overlay

    def _holding(self, segment: Segment, term: Terms) -> Bitmap:
        (first,), (last,) = scoring.posting_ranges(segment.arrays, term)
        return Bitmap.of(segment.slots[segment.documents[first:last]], self.length)

    @cached_property
    def _stale(self) -> tuple[Int32s, int]:
        """The documents of the base that no longer hold, and how many words they have."""
        stale = np.empty(0, np.int32)
        if self.current.count < len(self.base):
            slots = (self.base.present.grown(self.length, members=False) - self.current).slots
            stale = self.base.slots.searchsorted(slots).astype(np.int32)
        return stale, int(self.base.lengths[stale].sum())

    def _segments(
        self, texts: Iterable[tuple[int, list[str]]], visited: list[int]
    ) -> Iterator[Segment]:
        """Indexes `texts` in bounded memory, and adds their slots to `visited`."""
        packed_of, packed, size = analyzer(self.language).packed, [], 0
        for slot, strings in texts:
            visited.append(slot)
            packed.append(tokens := b"".join(map(packed_of, strings)))
            if (size := size + len(tokens)) >= _BYTES_PER_SEGMENT:
                yield Segment.of(visited[-len(packed) :], packed)
                packed, size = [], 0
        if size:
            yield Segment.of(visited[-len(packed) :], packed)
