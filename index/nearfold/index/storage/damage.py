"""Finds damaged vectors, keeps them out of answers and builds, and names their items."""

import json
import logging
import time
from contextlib import suppress
from dataclasses import replace
from random import randrange

import numpy as np

from nearfold.index.arrays import Slots
from nearfold.index.cancellation import checkpoint
from nearfold.index.errors import DamagedError, DiskError, NotFoundError
from nearfold.index.jit import read_only
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.kernels.ids import decoded
from nearfold.index.storage.integrity import StoredRows, failing, gather_checked
from nearfold.index.storage.view import View
from nearfold.rules import quoted

_BYTES_PER_STEP = 64 << 20
_EXACT_CHECK_BYTES = 4 << 20  # Checking takes nearly as long as scanning: this much, 0.3 ms.
_BUILD_RECALL = 0.99  # With more damage than this leaves room for, default searches fail too.
_NAMED_IN_ERROR, _NAMED_IN_REPORT = 5, 500

_SCRUB_BYTES = 16 << 20  # One step of the scrubber checks this much,
_SCRUB_SECONDS = 1.0  # and the next comes this much later.
_REST_SECONDS = 10.0  # It rests this long after a whole pass,
_REST_PER_STEP = 4.0  # and this many seconds more for each step of the pass.

_log = logging.getLogger(__name__)


def checked_ids(rows: StoredRows, slots: Slots) -> list[str]:
    """The ids of `slots`. Raises `DamagedError` if any of their vectors fails its checksum."""
    ids = rows.ids
    text = gather_checked(rows.vectors, rows.integrity.checksums, ids.text, ids.starts, slots)
    if text is not None:
        return decoded(text)
    # A search comes up short, with slot -1, when it has measured some row as NaN.
    require_sound(rows, rows.live.slots if slots.min() < 0 else np.unique(slots))
    raise rows.file_damaged("changed while it was read")


def check(rows: StoredRows, slots: Slots) -> Slots:
    """Returns those of `slots`, which must rise, that fail their checksums, and reports them."""
    integrity, failed = rows.integrity, slots[:0]
    rows.require_whole_file()
    step = _BYTES_PER_STEP // (4 * rows.vectors.shape[1])
    for start in range(0, len(slots), step):
        checkpoint()
        found = failing(rows.vectors, integrity.checksums, read_only(slots[start : start + step]))
        failed = np.concatenate([failed, found])
    if len(failed) or len(integrity.damaged):
        if len(news := np.setdiff1d(failed, integrity.damaged)):
            _log.error("%s", _error(rows, news))
        with suppress(DiskError, NotFoundError):  # The next check finds the same.
            integrity.report(slots, failed)
    return failed


def require_sound(rows: StoredRows, slots: Slots) -> None:
    """As `check`, but raises `DamagedError` if any fails."""
    if len(failed := check(rows, slots)):
        raise _error(rows, failed)


def searchable(rows: StoredRows, allowed: Bitmap, target_recall: float) -> Bitmap:
    """`allowed` without the items that are known to be damaged.

    Any of those might be a true hit. So a search may pass over them only while their share is
    within the misses that its target allows, and an exact search never.
    """
    damaged = rows.integrity.damaged
    if target_recall == 1 and 4 * rows.vectors.shape[1] * allowed.count <= _EXACT_CHECK_BYTES:
        damaged = check(rows, allowed.slots)
    return _without(rows, allowed, damaged, target_recall) if len(damaged) else allowed


def sound_rows(rows: StoredRows) -> StoredRows:
    """Checks every live vector, and returns the rows to build on, where damaged ones are dead."""
    damaged = check(rows, rows.live.slots)
    return replace(rows, live=_without(rows, rows.live, damaged, _BUILD_RECALL))


def damage_report(rows: StoredRows) -> str:
    """Names the items that are known to be damaged, by their whole ids. Empty if there is none."""
    if not len(damaged := rows.integrity.damaged):
        return ""
    ids = rows.ids.take(damaged[:_NAMED_IN_REPORT])
    return str(_naming(rows, [json.dumps(item, ensure_ascii=False) for item in ids], len(damaged)))


def _without(rows: StoredRows, allowed: Bitmap, damaged: Slots, target_recall: float) -> Bitmap:
    damaged = damaged[allowed.contains(damaged)]
    if allowed.count - len(damaged) < target_recall * allowed.count:
        raise _error(rows, damaged)
    return allowed.without(damaged) if len(damaged) else allowed


def _error(rows: StoredRows, damaged: Slots) -> DamagedError | NotFoundError:
    return _naming(rows, [*map(quoted, rows.ids.take(damaged[:_NAMED_IN_ERROR]))], len(damaged))


def _naming(rows: StoredRows, names: list[str], count: int) -> DamagedError | NotFoundError:
    more = f" and {count - len(names)} more" if count > len(names) else ""
    how = f"fails its checksum; upsert or delete these items: {', '.join(names)}{more}"
    return rows.file_damaged(how)


class Scrubber:
    """Checks a collection's live vectors over and over, to find damage that no call has met.

    It starts at a random step, so a collection that is often closed and opened is covered too.
    """

    def __init__(self) -> None:
        self._epoch, self._slot, self._due_at = -1, 0, 0.0

    def step(self, view: View) -> None:
        """Checks the next 16 MiB if that is due, and reports what fails."""
        if (now := time.monotonic()) < self._due_at:
            return
        length, size = view.state.length, _SCRUB_BYTES // (4 * view.settings.dim)
        start = self._slot if view.state.epoch == self._epoch else randrange(0, length or 1, size)
        self._epoch, self._slot, self._due_at = view.state.epoch, start + size, now + _SCRUB_SECONDS
        if self._slot >= length:
            self._slot, self._due_at = 0, now + _REST_SECONDS + _REST_PER_STEP * (length // size)
        slots = np.arange(start, min(start + size, length))
        check(view.rows, slots[view.rows.live.contains(slots)])
