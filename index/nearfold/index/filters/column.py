"""The values of one payload field, as of one commit."""

from __future__ import annotations

import time
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from nearfold.index.arrays import Slots
from nearfold.index.filters.keys import KEY_BYTES, Span
from nearfold.index.filters.paths import Path, key_reader
from nearfold.index.filters.postings import KEY_TYPE, Keys, Postings
from nearfold.index.kernels.bitmap import Bitmap, zero_words

_BASE_PER_OVERLAY = 128  # When to merge: each catch-up copies the overlay, and a merge the base.
_ROWS_PER_GIL_RELEASE = 256  # Otherwise other calls wait 5 ms each time that they need the GIL.


class PayloadSource(Protocol):
    """A collection's payloads as of one commit."""

    seq: int  # The commit's number.
    length: int  # The number of slots. A replaced item gets a new slot, and a patched one does not.

    def payloads(self, since: int | None = None, start: int = 0) -> Iterator[tuple[int, str]]:
        """The slot and JSON object of live rows, each once.

        All of them, or else those from slot `start` on and those patched after commit `since`.
        """


@dataclass(frozen=True)
class Column:
    """An inverted index of one field, as of commit `seq`.

    Its versions share a large `base`. An `overlay` has the values of the slots `changed` since
    that was made. What it says of a dead slot is arbitrary.
    """

    path: Path
    seq: int
    base: Postings
    changed: Bitmap
    overlay: Postings

    @staticmethod
    def load(path: Path, source: PayloadSource) -> Column:
        _, keys, slots = _read(path, source.payloads())
        base = Postings(keys, slots, source.length)
        return Column(path, source.seq, base, Bitmap.nothing(source.length), Postings.empty())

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

    def caught_up(self, source: PayloadSource) -> Column:
        """This column as of `source`, which must be no older."""
        visited, keys, slots = _read(self.path, source.payloads(self.seq, self.length))
        changed = self.changed.grown(source.length, members=False)
        overlay = self.overlay
        if len(visited):
            stale = Bitmap.of(visited, source.length)
            changed |= stale
            overlay = overlay.replaced(stale, keys, slots)
        return Column(self.path, source.seq, self.base, changed, overlay)

    def merged(self) -> Column:
        """The same values, with the overlay folded into a new base."""
        base = self.base.replaced(self.changed, self.overlay.keys, self.overlay.slots)
        unchanged = Bitmap.nothing(self.length)
        return replace(self, base=base, changed=unchanged, overlay=Postings.empty())

    def select(self, spans: Sequence[Span]) -> Bitmap:
        """The slots that hold a value in any of `spans`."""
        bounds = np.array(spans, KEY_TYPE).reshape(-1, 2)
        words = zero_words(self.length)
        self.base.mark(words, bounds)
        if self.changed.count:
            words &= ~self.changed.bitmap.view(np.uint64)
            self.overlay.mark(words, bounds)
        return Bitmap(words, self.length)

    def present(self) -> Bitmap:
        """The slots that have the field."""
        base = self.base.present.grown(self.length, members=False)
        return (base - self.changed) | self.overlay.present.grown(self.length, members=False)


def _read(path: Path, rows: Iterable[tuple[int, str]]) -> tuple[Slots, Keys, Slots]:
    """The slots of `rows`, then the keys and slots of their postings in key order."""
    keys_of = key_reader(path)
    visited, slots, joined = array("q"), array("q"), bytearray()
    for slot, payload in rows:
        found = keys_of(payload)
        visited.append(slot)
        if len(visited) % _ROWS_PER_GIL_RELEASE == 0:
            time.sleep(0)
        joined += found
        if len(found) == KEY_BYTES:
            slots.append(slot)
        elif found:
            slots.extend([slot] * (len(found) // KEY_BYTES))
    keys = np.frombuffer(joined, KEY_TYPE)
    order = keys.argsort(kind="stable")
    return np.frombuffer(visited, np.int64), keys[order], np.frombuffer(slots, np.int64)[order]
