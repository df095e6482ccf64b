"""Postings: pairs of key and slot in key order, which turn an interval of keys into a bitmap.

The slots of an interval are a run of postings, and setting a bit for each would take a
millisecond at a million rows. So every `step` postings there is a prefix bitmap: the exclusive or
of all postings before it. A long run is then the exclusive or of the two prefixes nearest to its
ends, corrected by at most half a step of postings at each end.

A slot that occurs twice in a run may cancel itself. Only lists cause that, so the postings of
slots that have several are noted, and set one by one.
"""

import numpy as np
from numpy.typing import NDArray

from nearfold.index.arrays import Ints, PackedBits, Slots
from nearfold.index.filters.keys import KEY_BYTES
from nearfold.index.jit import kernel
from nearfold.index.kernels.bitmap import Bitmap, Words, zero_words

Keys = NDArray[np.bytes_]
KEY_TYPE = np.dtype(f"S{KEY_BYTES}")

_PREFIXES = 64  # Correcting the ends of a run then costs about as much as reading two bitmaps.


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

    @staticmethod
    def empty() -> "Postings":
        return Postings(np.empty(0, KEY_TYPE), np.empty(0, np.int64), 0)

    def __len__(self) -> int:
        return len(self.slots)

    def mark(self, words: Words, spans: Keys) -> None:
        """Sets the bit of each slot that has a key in any of `spans`, shaped (n, 2)."""
        runs = self.keys.searchsorted(spans)
        keys = _halves(self.keys)
        _mark_runs(words, runs, keys, self.slots, self._step, self._prefixes, self._repeated)

    def replaced(self, stale: Bitmap, keys: Keys, slots: Slots) -> "Postings":
        """Drops the postings of `stale` slots, and adds new ones, given in key order."""
        places = self.keys.searchsorted(keys, side="right")
        merged_keys, merged_slots = _merge(
            _halves(self.keys), self.slots, stale.bitmap, places, _halves(keys), slots
        )
        return Postings(merged_keys.view(KEY_TYPE), merged_slots, stale.length)


def _halves(keys: Keys) -> Words:
    """Two words a key, which a kernel can copy and test for equality, but not order."""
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
    words: Words, runs: Ints, keys: Words, slots: Slots, step: int, prefixes: Words, repeated: Ints
) -> None:
    """Sets in `words` the bit of each slot in `runs` (r, 2), each a start and stop of postings.

    For n postings, `keys` is (2n,) and `slots` (n,). The rest are the arrays of `Postings`.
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

        if keys[2 * start] != keys[2 * stop - 2] or keys[2 * start + 1] != keys[2 * stop - 1]:
            for position in repeated[
                np.searchsorted(repeated, start) : np.searchsorted(repeated, stop)
            ]:
                words[slots[position] >> 6] |= np.uint64(1) << np.uint64(slots[position] & 63)


@kernel
def _merge(
    keys: Words, slots: Slots, stale: PackedBits, places: Ints, new_keys: Words, new_slots: Slots
) -> tuple[Words, Slots]:
    """Merges n old postings and m new ones, whose keys are (2n,) and (2m,), without the `stale`.

    New posting i goes before old posting `places[i]`.
    """
    out_keys = np.empty(len(keys) + len(new_keys), np.uint64)
    out_slots = np.empty(len(slots) + len(new_slots), np.int64)
    old = size = 0
    for new in range(len(new_slots) + 1):
        place = places[new] if new < len(new_slots) else len(slots)
        while old < place:
            slot = slots[old]
            if not (stale[slot >> 3] >> (slot & 7)) & 1:
                out_keys[2 * size], out_keys[2 * size + 1] = keys[2 * old], keys[2 * old + 1]
                out_slots[size] = slot
                size += 1
            old += 1
        if new < len(new_slots):
            out_keys[2 * size], out_keys[2 * size + 1] = new_keys[2 * new], new_keys[2 * new + 1]
            out_slots[size] = new_slots[new]
            size += 1
    return out_keys[: 2 * size], out_slots[:size]
