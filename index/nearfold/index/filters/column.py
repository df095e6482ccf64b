"""An inverted index of keys, such as the values of one payload field, as of one commit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearfold.index.arrays import Ints, Slots
from nearfold.index.filters.keys import Span
from nearfold.index.filters.postings import Keys, Postings
from nearfold.index.kernels.bitmap import Bitmap, zero_words

_BASE_PER_OVERLAY = 128  # When to merge: each catch-up copies the overlay, and a merge the base.


class Tally(NamedTuple):
    """Distinct keys in rising order, how many rows hold each, and the slot of one that does."""

    keys: Keys
    counts: Ints
    slots: Slots

    @staticmethod
    def summed(tallies: Sequence[Tally]) -> Tally:
        """The sum of tallies of different rows."""
        if len(filled := [tally for tally in tallies if len(tally.keys)]) < 2:
            return (filled or tallies)[0]
        keys, counts, slots = map(np.concatenate, zip(*filled, strict=True))
        order = keys.argsort(kind="stable")
        first = np.flatnonzero(np.append(True, keys[order[1:]] != keys[order[:-1]]))
        return Tally(keys[order[first]], np.add.reduceat(counts[order], first), slots[order[first]])


@dataclass(frozen=True)
class Column:
    """The postings of commit `seq`.

    Its versions share a large `base`. An `overlay` has the keys of the slots `changed` since that
    was made. What it says of a dead slot is arbitrary.
    """

    seq: int
    base: Postings
    changed: Bitmap
    overlay: Postings

    @staticmethod
    def of(seq: int, base: Postings) -> Column:
        empty = Postings(base.keys[:0].copy(), base.slots[:0].copy(), 0)
        return Column(seq, base, Bitmap.nothing(base.present.length), empty)

    @property
    def length(self) -> int:
        return self.changed.length

    @property
    def nbytes(self) -> int:
        return self.base.nbytes + self.length // 8 + self.overlay.nbytes

    @property
    def is_empty(self) -> bool:
        return not (self.base or self.overlay)

    @property
    def needs_merge(self) -> bool:
        return len(self.overlay) * _BASE_PER_OVERLAY > max(len(self.base), self.length)

    def updated(self, seq: int, length: int, visited: Slots, keys: Keys, slots: Slots) -> Column:
        """The column of a later commit, in which the `visited` slots have these postings."""
        changed, overlay = self.changed.grown(length, members=False), self.overlay
        if len(visited):
            stale = Bitmap.of(visited, length)
            changed |= stale
            overlay = overlay.replaced(stale, keys, slots)
        return Column(seq, self.base, changed, overlay)

    def merged(self) -> Column:
        """The same keys, with the overlay folded into a new base."""
        base = self.base.replaced(self.changed, self.overlay.keys, self.overlay.slots)
        return Column.of(self.seq, base)

    def select(self, spans: Sequence[Span]) -> Bitmap:
        """The slots that hold a key in any of `spans`."""
        bounds = np.array(spans, self.base.keys.dtype).reshape(-1, 2)
        words = zero_words(self.length)
        self.base.mark(words, bounds)
        if self.changed.count:
            words &= ~self.changed.bitmap.view(np.uint64)
            self.overlay.mark(words, bounds)
        return Bitmap(words, self.length)

    def present(self) -> Bitmap:
        """The slots that have a key."""
        base = self.base.present.grown(self.length, members=False)
        return (base - self.changed) | self.overlay.present.grown(self.length, members=False)

    def tally(self, among: Bitmap) -> Tally:
        """The keys of the slots in `among`."""
        parts = self.base.tally(among - self.changed), self.overlay.tally(among)
        return Tally.summed([Tally(*part) for part in parts])

    def holders(self, keys: Keys, among: Bitmap) -> Slots:
        """A slot of `among` for each of `keys` that one has, or two."""
        in_base = self.base.holders(keys, among - self.changed)
        return np.append(in_base, self.overlay.holders(keys, among))

    def leading(self, span: Span, among: Bitmap, count: int, reverse: bool) -> tuple[Keys, Slots]:
        """Slots with their first keys in `span`. They include the first `count`, and their ties."""
        parts = [
            postings.leading(span, rows, count, reverse)
            for postings, rows in ((self.base, among - self.changed), (self.overlay, among))
        ]
        keys, slots = map(np.concatenate, zip(*parts, strict=True))
        return keys, slots
