"""Decides when one collection is built, folded or compacted, and reports how that goes.

Tasks run under a lock on the collection's folder. So a maintainer that has outlived its server
can neither publish over its successor's work nor remove its files.
"""

import fcntl
import logging
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from enum import StrEnum

from nearfold.index.cancellation import only_while
from nearfold.index.candidates.generation import generation_path, read_checked
from nearfold.index.candidates.training.build import most_unlisted
from nearfold.index.errors import CancelledError, EngineError, NotFoundError
from nearfold.index.maintenance.tasks import (
    answered,
    can_index,
    remove_strays,
    run_build,
    run_compaction,
    run_fold,
)
from nearfold.index.storage.collection_store import CollectionStore
from nearfold.index.storage.damage import Scrubber
from nearfold.index.storage.disk.files import locked
from nearfold.index.storage.schema import GenerationMeta
from nearfold.index.storage.task_status import TaskStatus
from nearfold.index.storage.view import View

_COMPACT_AT = 0.2  # Of the slots, dead.
_FOLD_AT = 0.02  # Of the items, added since the last calibration; or as many as searches may scan,
_FEWEST_FOLDED = 500  # but no fewer than this.
_FIRST_INDEX_ROWS = 5000
_QUIET_SECONDS = 1.0  # Work waits this long for a burst of writes to end,
_PATIENCE_SECONDS = 3.0  # but no longer than this in all.
_REST_PER_FOLD = 4.0  # Times its duration: folds take at most a fifth of a core.
_RETRY_SECONDS = 10.0
_CRASHES_TO_FAIL = 2  # One may be a restart of the server. From here on each doubles the wait,
_LONGEST_RETRY_SECONDS = 3600.0  # up to this.
_LOOK_UP_SECONDS = 0.25

_log = logging.getLogger(__name__)


class Task(StrEnum):
    BUILD = "building"
    FOLD = "folding"
    COMPACT = "compacting"


_RUN = {Task.BUILD: run_build, Task.FOLD: run_fold, Task.COMPACT: run_compaction}


class Maintenance:
    def __init__(self, store: CollectionStore) -> None:
        self._store = store
        self._checked: tuple[GenerationMeta, int] | None = None
        self._rows = (0, 0)
        self._changed_at = self._idle_at = time.monotonic()
        self._fold_after = 0.0
        self._outcome = TaskStatus()
        """How the last task ended. It is on disk too, so it outlives the process."""
        self._scrubber = Scrubber()
        self._tidy = False
        self.is_settled = False
        """Whether the last `tend` found nothing to do, now or after a wait."""

    def tend(self) -> bool:
        """Does the task that is due, if its time has come, and returns whether it did one."""
        self.is_settled = False
        with ExitStack() as stack:
            try:
                lock = locked(self._store.folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                alone = stack.enter_context(lock) is not None
            except FileNotFoundError:  # It was dropped.
                return False
            if not alone:
                self._tidy = False  # The holder may die in the middle of its task.
            return alone and self._tend()

    def _tend(self) -> bool:
        if not self._tidy:
            self._conclude(self._last_outcome())
            remove_strays(self._store)
            self._tidy = True
        view, now = self._store.view(), time.monotonic()
        state = view.state
        self._scrubber.step(view)
        if (rows := (state.length, view.rows.live.count)) != self._rows:
            self._rows, self._changed_at = rows, now
        asked = state.builds_asked > max(state.builds_done, self._outcome.builds_asked)
        due = self._due(view)
        if due is None:
            self._idle_at, self.is_settled = now, True
            if self._outcome != TaskStatus():  # The failed task is no longer due.
                self._conclude(TaskStatus())
            if state.builds_asked > state.builds_done:
                with self._store.write(freeing=True) as commit:
                    commit.state = answered(commit.state, state)
            return False
        settled = (
            now - self._changed_at >= _QUIET_SECONDS or now - self._idle_at >= _PATIENCE_SECONDS
        )
        # Even a rough index spares the searches of a long first load from scanning all of it.
        urgent = state.generation is None and view.rows.live.count >= _FIRST_INDEX_ROWS
        rested = due[0] is not Task.FOLD or now >= self._fold_after
        if not asked and not (
            (settled or urgent) and rested and time.time() >= self._outcome.retry_at
        ):
            return False
        self._run(view, *due)
        return True

    def _last_outcome(self) -> TaskStatus:
        """Reads the activity file, under the lock. A task that it shows running has crashed."""
        last = TaskStatus.read(self._store.folder)
        if last.error or not last.task:
            return last
        crashes = last.crashes + 1
        if crashes < _CRASHES_TO_FAIL:
            return TaskStatus(crashes=crashes)
        error = f"its process died {crashes} times in a row; it may have run out of memory"
        _log.error('%s "%s" failed: %s', last.task, self._store.name, error)
        wait = min(_RETRY_SECONDS * 2 ** (crashes - 1), _LONGEST_RETRY_SECONDS)
        return replace(last, error=error, crashes=crashes, retry_at=time.time() + wait)

    def _conclude(self, outcome: TaskStatus) -> None:
        self._outcome = outcome
        outcome.write(self._store.folder)

    def _due(self, view: View) -> tuple[Task, str] | None:
        """The task that the collection needs, and why."""
        state, count, meta = view.state, view.rows.live.count, view.state.generation
        if state.length - count > _COMPACT_AT * state.length:
            return Task.COMPACT, f"{state.length - count} of {state.length} vectors are dead"
        if not can_index(count, state):
            return None
        if meta is None:
            return Task.BUILD, "it has no index"
        if not self._is_whole(meta):
            return Task.BUILD, "its index file is missing, damaged or from another version"
        if state.has_newer_projection:
            return Task.BUILD, "it was given a new projection"
        if state.refits_asked > state.refits_done:
            return Task.BUILD, "a refit was asked for"
        if state.length - meta.trained_length >= meta.trained_count:
            return Task.BUILD, "it has doubled since its projection was fitted"
        newer = state.length - meta.length
        enough = max(_FEWEST_FOLDED, min(_FOLD_AT * count, most_unlisted(count)))
        if newer >= (1 if state.builds_asked > state.builds_done else enough):
            return Task.FOLD, f"{newer} vectors are newer than its calibration"
        return None

    def _is_whole(self, meta: GenerationMeta) -> bool:
        """Reads the generation's file only when it is new, or has been touched."""
        folder = self._store.folder
        try:
            seen = meta, generation_path(folder, meta.number).stat().st_ctime_ns
        except FileNotFoundError:
            return False
        if seen != self._checked and read_checked(folder, meta) is not None:
            self._checked = seen
        return seen == self._checked

    def _run(self, view: View, task: Task, reason: str) -> None:
        store, started = self._store, time.monotonic()
        activity = TaskStatus(
            task, builds_asked=view.state.builds_asked, crashes=self._outcome.crashes
        )
        outcome, looked_at = TaskStatus(), started

        def progress(share: float) -> None:
            replace(activity, progress=share).write(store.folder)

        def wanted() -> bool:
            """False once somebody waits for a build that this one would only delay."""
            nonlocal looked_at
            if time.monotonic() - looked_at < _LOOK_UP_SECONDS:
                return True
            looked_at, state = time.monotonic(), store.view().state
            outgrown = state.length - view.state.length >= view.rows.live.count
            return not (
                outgrown and state.builds_asked > view.state.builds_asked == state.builds_done
            )

        _log.info('%s "%s": %s', task, store.name, reason)
        progress(0)
        self._tidy = False
        try:
            if task is not Task.COMPACT:
                store.reserve.keep()
            with only_while(wanted):
                _RUN[task](store, view, progress)
            _log.info('%s "%s" took %.1f s', task, store.name, time.monotonic() - started)
        except (CancelledError, NotFoundError) as reason_to_stop:
            _log.info('%s "%s" stopped: %s', task, store.name, reason_to_stop)
        except Exception as error:  # One collection's trouble must not stop the care of the rest.
            if not store.folder.exists():  # It was dropped.
                return
            _log.error(
                '%s "%s" failed: %s',
                task,
                store.name,
                error,
                exc_info=not isinstance(error, EngineError),
            )
            self._checked = None
            retry_at = time.time() + time.monotonic() - started + _RETRY_SECONDS
            cause = str(error)[:500] or type(error).__name__
            outcome = replace(activity, error=cause, crashes=0, retry_at=retry_at)
        with suppress(NotFoundError):
            remove_strays(self._store)
        self._conclude(outcome)
        self._tidy = True
        self._idle_at = time.monotonic()
        if task is Task.FOLD:
            self._fold_after = self._idle_at + _REST_PER_FOLD * (self._idle_at - started)
