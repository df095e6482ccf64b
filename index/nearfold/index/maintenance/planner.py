"""Decides when one collection is built, folded or compacted, and its text index saved.

A build trains a new generation. A fold adds newer rows to the present one, and calibrates it again.
Tasks run under a lock on the collection's folder, so a maintainer that has outlived its server can
neither publish over its successor's work nor remove its files.
"""

import time
from collections.abc import Callable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TypeVar

from nearfold.index.candidates.generation import generation_path, read_checked
from nearfold.index.candidates.training.build import most_unlisted
from nearfold.index.maintenance import tasks, text
from nearfold.index.maintenance.runner import TaskRunner
from nearfold.index.storage.collection_store import CollectionStore
from nearfold.index.storage.damage import Scrubber
from nearfold.index.storage.schema import State
from nearfold.index.storage.task_status import TaskStatus
from nearfold.index.storage.text_file import load_text, signature_of, text_path
from nearfold.index.storage.view import View

_Meta = TypeVar("_Meta")

_COMPACT_AT = 0.2  # The share of dead slots that calls for a compaction.
_FOLD_AT = 0.02  # The share of new items that calls for a fold, or as many as searches may scan,
_FEWEST_FOLDED = 500  # but no fewer than this.
_FIRST_INDEX_ROWS = 5000  # With this many items and no index, a build waits for nothing.
_QUIET_SECONDS = 1.0  # A task waits this long for a burst of writes to end,
_LONGEST_WAIT_SECONDS = 3.0  # but no longer than this in all.
_REST_PER_UPDATE = 4.0  # Times its duration: updates take at most a fifth of a core.


class Task(StrEnum):
    """A kind of task, as its status names it."""

    BUILD = "building"
    FOLD = "folding"
    COMPACT = "compacting"
    TEXT = "indexing text"


_RUN = {
    Task.BUILD: tasks.run_build,
    Task.FOLD: tasks.run_fold,
    Task.COMPACT: tasks.run_compaction,
    Task.TEXT: text.run_text,
}
_UPDATES = Task.FOLD, Task.TEXT  # Searches are right without these, and nearly as fast.


class Maintenance:
    """The planner of one collection. Call `tend` often."""

    def __init__(self, store: CollectionStore) -> None:
        self._store, self._runner, self._scrubber = store, TaskRunner(store), Scrubber()
        self._checked: dict[type, tuple[object, int]] = {}
        """The metadata and ctime of each kind of file, when it last passed its checks."""
        self._rows = (0, 0)  # The slots and the live items, as last seen.
        self._changed_at = self._idle_at = self._update_after = time.monotonic()
        self.is_settled = False  # Whether the last `tend` found no task, now or after a wait.

    def tend(self) -> bool:
        """Does the tasks that are due, if their time has come, and returns whether it did any."""
        self.is_settled = False
        with self._runner.locked() as is_locked:
            return is_locked and self._tend()

    def _tend(self) -> bool:
        view, now, last = self._store.view(), time.monotonic(), self._runner.status
        state = view.state
        self._scrubber.step(view)
        if (rows := (state.length, view.rows.live.count)) != self._rows:
            self._rows, self._changed_at = rows, now
        if not (due := self._due(view)):
            self._idle_at, self.is_settled = now, True
            if last != TaskStatus():  # The failed task is no longer due.
                self._runner.report(TaskStatus())
            self._answer(state)
            return False
        only_updates = all(task in _UPDATES for task, _ in due)
        asked = state.builds_asked > max(state.builds_done, last.builds_asked)
        ready = now >= min(self._changed_at + _QUIET_SECONDS, self._idle_at + _LONGEST_WAIT_SECONDS)
        # Even a rough index spares the searches of a long first load from scanning all of it.
        ready |= state.generation is None and view.rows.live.count >= _FIRST_INDEX_ROWS
        rested = not only_updates or now >= self._update_after
        if not asked and not (ready and rested and time.time() >= last.retry_at):
            return False
        for task, reason in due:
            self._runner.run(task, reason, _RUN[task], view)
            if self._runner.status.error:
                self._checked.clear()
                break
        if not self._runner.status.error and all(task is Task.TEXT for task, _ in due):
            self._answer(state)
        self._idle_at = time.monotonic()
        if only_updates:
            self._update_after = self._idle_at + _REST_PER_UPDATE * (self._idle_at - now)
        return True

    def _answer(self, seen: State) -> None:
        """Ends the build requests of `seen`, which found the vector index up to date."""
        if seen.builds_asked > seen.builds_done:
            with self._store.write(freeing=True) as commit:
                commit.state = tasks.answered(commit.state, seen)

    def _due(self, view: View) -> list[tuple[Task, str]]:
        """The tasks that the collection needs, in order, each with its reason."""
        state, dead = view.state, view.state.length - view.rows.live.count
        if state.awaits_purge:
            return [(Task.COMPACT, "it was asked for")]
        if dead > _COMPACT_AT * state.length:
            return [(Task.COMPACT, f"{dead} of {state.length} vectors are dead")]
        return [due for due in (self._text_due(view), self._index_due(view)) if due]

    def _text_due(self, view: View) -> tuple[Task, str] | None:
        folder, words, meta = self._store.folder, view.settings.words, view.state.text
        if meta is None:
            newer = view.rows.live.count if words else 0
        elif words is None or meta.signature != signature_of(words):
            return Task.TEXT, "its text fields, language or analyzer have changed"
        elif not self._is_whole(meta, text_path(folder, meta), partial(load_text, folder, words)):
            return Task.TEXT, "its text index file is missing or damaged"
        else:
            newer = text.changes_since(self._store, view, meta)
        is_due = newer >= text.enough_to_save(view)
        return (Task.TEXT, f"{newer} items are newer than its text index file") if is_due else None

    def _index_due(self, view: View) -> tuple[Task, str] | None:
        state, count, meta = view.state, view.rows.live.count, view.state.generation
        if not tasks.can_index(count, state):
            return None
        if meta is None:
            return Task.BUILD, "it has no index"
        path = generation_path(folder := self._store.folder, meta.number)
        if not self._is_whole(meta, path, partial(read_checked, folder)):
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

    def _is_whole(self, meta: _Meta, path: Path, read: Callable[[_Meta], object]) -> bool:
        """Whether an index file passes the checks of `read`. It is read only if it has changed."""
        try:
            seen = meta, path.stat().st_ctime_ns
        except FileNotFoundError:
            return False
        if seen != self._checked.get(type(meta)) and read(meta) is not None:
            self._checked[type(meta)] = seen
        return seen == self._checked.get(type(meta))
