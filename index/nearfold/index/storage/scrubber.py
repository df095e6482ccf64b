"""Finds damage to the vectors that no call has touched."""

import time
from random import randrange

import numpy as np

from nearfold.index.storage.damage import check
from nearfold.index.storage.view import View

_BYTES_PER_STEP = 16 << 20
_STEP_SECONDS = 1.0
_REST_SECONDS = 10.0  # After a pass,
_REST_PER_STEP = 4.0  # and this much more for each of its steps.


class Scrubber:
    """Checks a collection's live vectors over and over.

    It starts at a random step, so a collection that is often closed and opened is covered too.
    """

    def __init__(self) -> None:
        self._epoch, self._slot, self._due_at = -1, 0, 0.0

    def step(self, view: View) -> None:
        """Checks the next 16 MiB if that is due, and reports damage to the record."""
        if (now := time.monotonic()) < self._due_at:
            return
        length, size = view.state.length, _BYTES_PER_STEP // (4 * view.settings.dim)
        start = self._slot if view.state.epoch == self._epoch else randrange(0, length or 1, size)
        self._epoch, self._slot, self._due_at = view.state.epoch, start + size, now + _STEP_SECONDS
        if self._slot >= length:
            self._slot, self._due_at = 0, now + _REST_SECONDS + _REST_PER_STEP * (length // size)
        slots = np.arange(start, min(start + size, length))
        check(view.rows, slots[view.rows.live.contains(slots)])
