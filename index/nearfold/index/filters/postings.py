"""Postings: pairs of key and slot in key order, which turn an interval of keys into a bitmap.

The slots of an interval are a run of postings, and setting a bit for each would take a
millisecond at a million rows. So every `step` postings there is a prefix bitmap: the exclusive or
of all postings before it. A long run is then the exclusive or of the two prefixes nearest to its
ends, corrected by at most half a step of postings at each end.

A slot that occurs twice in a run may cancel itself. Only lists cause that, so the postings of
slots that have several are noted, and set one by one.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearfold.index.arrays import Flags, Ints, PackedBits, Slots
from nearfold.index.filters.keys import KEY_BYTES, Span
from nearfold.index.jit import kernel, leaf_kernel
from nearfold.index.kernels.bitmap import Bitmap, Words, is_set, zero_words

Keys = NDArray[Any]  # Of `KEY_TYPE`, or else `bytes` objects of any length.
KEY_TYPE = np.dtype(f"S{KEY_BYTES}")

_PREFIXES = 64  # Correcting the ends of a run then costs about as much as reading two bitmaps.
_NO_FLAGS = np.empty(0, np.bool_)


class Postings:
    """An immutable list of postings. `keys` rise, no pair repeats, and slots are below `length`."""

    def __init__(self, keys: Keys, slots: Slots, length: int) -> None:
        self.keys = keys
        self.slots = slots
        self.present = Bitmap.of(slots, length)  # The slots that have a posting.
        self._step = max(len(slots), length) // _PREFIXES + 1
        self._prefixes = np.empty((0, 0), np.uint64)
        self._repeated = np.empty(0, np.int64)  # Positions of postings whose slot has several.
        if len(slots) > self._step:
            self._prefixes = _prefix_bitmaps(slots, self._step, zero_words(length))
            if self.present.count < len(slots):
                self._repeated = np.flatnonzero((np.bincount(slots) > 1)[slots])

        arrays = keys, slots, self.present.bitmap, self._prefixes, self._repeated
        self.nbytes = sum(array.nbytes for array in arrays)
        if keys.dtype.hasobject:
            self.nbytes += sum(map(sys.getsizeof, keys))

    def __len__(self) -> int:
        return len(self.slots)

    def mark(self, words: Words, spans: Keys) -> None:
        """Sets the bit of each slot that has a key in any of `spans`, shaped (n, 2)."""
        runs, varied = self.keys.searchsorted(spans), _NO_FLAGS
        if len(self._repeated):
            first, last = self.keys.take(runs - np.array([0, 1]), mode="clip").T
            varied = first != last
        _mark_runs(words, runs, varied, self.slots, self._step, self._prefixes, self._repeated)

    def replaced(self, stale: Bitmap, keys: Keys, slots: Slots) -> "Postings":
        """Drops the postings of `stale` slots, and adds new ones, given in key order."""
        kept = ~stale.contains(self.slots)
        old_keys, old_slots = self.keys[kept], self.slots[kept]
        places = old_keys.searchsorted(keys, side="right")
        merged = np.insert(old_keys, places, keys), np.insert(old_slots, places, slots)
        return Postings(*merged, stale.length)

    def tally(self, among: Bitmap) -> tuple[Keys, Ints, Slots]:
        """The distinct keys of the slots in `among`, their counts, and a slot that has each."""
        positions, counts = _tally(_halves(self.keys), self.slots, among.bitmap)
        return self.keys[positions], counts, self.slots[positions]

    def holders(self, keys: Keys, among: Bitmap) -> Slots:
        """A slot of `among` for each of `keys` that one has."""
        runs = self.keys.searchsorted(keys), self.keys.searchsorted(keys, side="right")
        return _holders(self.slots, among.bitmap, *runs)

    def leading(self, span: Span, among: Bitmap, count: int, reverse: bool) -> tuple[Keys, Slots]:
        """The first posting in `span` of each of the first `count` slots, and of their ties."""
        start, stop = self.keys.searchsorted(span).tolist()
        walk = (stop - 1, start - 1, -1) if reverse else (start, stop, 1)
        positions = _leading(_halves(self.keys), self.slots, among.bitmap.copy(), count, *walk)
        return self.keys[positions], self.slots[positions]


def _halves(keys: Keys) -> Words:
    """Two words a key, which a kernel can test for equality, but not order."""
    return keys.view(np.uint64)


@kernel
def _flip(words: Words, slots: Slots) -> None:
    for slot in slots:
        words[slot >> 6] ^= np.uint64(1) << np.uint64(slot & 63)


@kernel
def _prefix_bitmaps(slots: Slots, step: int, running: Words) -> Words:
    """Bitmaps, as (rows, words). Row i is the exclusive or of the first `i * step` postings."""
    prefixes = np.empty(((len(slots) + step - 1) // step + 1, len(running)), np.uint64)
    for row in range(len(prefixes)):
        for word in range(len(running)):
            prefixes[row, word] = running[word]
        _flip(running, slots[row * step : (row + 1) * step])
    return prefixes


@kernel
def _mark_runs(
    words: Words,
    runs: Ints,
    varied: Flags,
    slots: Slots,
    step: int,
    prefixes: Words,
    repeated: Ints,
) -> None:
    """Sets in `words` the bit of each slot in `runs` (r, 2), each a start and stop of postings.

    `varied` says which runs have several keys, or is empty if no slot has. The rest are the arrays
    of `Postings`.
    """
    for run in range(len(runs)):
        start, stop = runs[run, 0], runs[run, 1]
        if stop - start <= step:
            for slot in slots[start:stop]:
                words[slot >> 6] |= np.uint64(1) << np.uint64(slot & 63)
            continue

        odd = np.zeros(prefixes.shape[1], np.uint64)
        low, high = (start + step // 2) // step, (stop + step // 2) // step
        _flip(odd, slots[min(start, low * step) : max(start, low * step)])
        _flip(odd, slots[min(stop, high * step) : max(stop, high * step)])
        for word in range(len(odd)):
            words[word] |= odd[word] ^ prefixes[low, word] ^ prefixes[high, word]

        if len(varied) and varied[run]:
            for position in repeated[
                np.searchsorted(repeated, start) : np.searchsorted(repeated, stop)
            ]:
                words[slots[position] >> 6] |= np.uint64(1) << np.uint64(slots[position] & 63)


@leaf_kernel
def _differ(keys: Words, one: int, other: int) -> bool:
    return bool(keys[2 * one] != keys[2 * other] or keys[2 * one + 1] != keys[2 * other + 1])


@kernel
def _tally(keys: Words, slots: Slots, among: PackedBits) -> tuple[Ints, Ints]:
    """The first posting of each key among those of `among`, and how many of them have that key."""
    positions, counts, size = np.empty(len(slots), np.int64), np.zeros(len(slots), np.int64), 0
    for at in range(len(slots)):
        if is_set(among, slots[at]):
            if not size or _differ(keys, at, positions[size - 1]):
                positions[size] = at
                size += 1
            counts[size - 1] += 1
    return positions[:size].copy(), counts[:size].copy()


@kernel
def _holders(slots: Slots, among: PackedBits, starts: Ints, stops: Ints) -> Slots:
    """The first slot of `among` in each run of postings that has one."""
    found, size = np.empty(len(starts), np.int64), 0
    for run in range(len(starts)):
        for slot in slots[starts[run] : stops[run]]:
            if is_set(among, slot):
                found[size] = slot
                size += 1
                break
    return found[:size]


@kernel
def _leading(
    keys: Words, slots: Slots, unseen: PackedBits, count: int, start: int, stop: int, step: int
) -> Ints:
    """The kernel of `Postings.leading`. It clears the bits of the slots that it finds."""
    positions, size = np.empty(abs(stop - start), np.int64), 0
    for at in range(start, stop, step):
        if size >= count and _differ(keys, at, positions[size - 1]):
            break
        slot = slots[at]
        if is_set(unseen, slot):
            unseen[slot >> 3] ^= 1 << (slot & 7)
            positions[size] = at
            size += 1
    return positions[:size].copy()
