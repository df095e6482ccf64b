"""Runs one collection's tasks, and keeps their status on disk, where it outlives the process."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from nearfold.index.cancellation import only_while
from nearfold.index.errors import CancelledError, EngineError, NotFoundError
from nearfold.index.maintenance.tasks import remove_strays
from nearfold.index.storage.collection_store import CollectionStore
from nearfold.index.storage.disk.files import TRY_EXCLUSIVE, locked
from nearfold.index.storage.task_status import TaskStatus
from nearfold.index.storage.view import View

_RETRY_SECONDS = 10.0
_CRASHES_TO_FAIL = 2  # One may be a restart of the server. From here on each doubles the wait,
_LONGEST_RETRY_SECONDS = 3600.0  # up to this.
_POLL_SECONDS = 0.25  # A running task asks this often whether it is still wanted.

_log = logging.getLogger(__name__)


class TaskRunner:
    """Runs tasks one at a time, and cleans up after one whose process died."""

    def __init__(self, store: CollectionStore) -> None:
        self._store = store
        self._is_clean = False  # Whether no task can have been cut off since the last cleanup.
        self.status = TaskStatus()  # How the last task ended.

    @contextmanager
    def locked(self) -> Iterator[bool]:
        """Tries to lock the collection's folder for the block, and yields whether it did."""
        with ExitStack() as stack:
            lock = None
            with suppress(FileNotFoundError):  # It was dropped.
                lock = stack.enter_context(locked(self._store.folder, TRY_EXCLUSIVE))
            if lock is None:
                self._is_clean = False  # The holder may die in the middle of its task.
            elif not self._is_clean:
                self.report(self._recovered_status())
                remove_strays(self._store)
                self._is_clean = True
            yield lock is not None

    def report(self, status: TaskStatus) -> None:
        self.status = status
        status.write(self._store.folder)

    def run(self, task: str, reason: str, work: Callable[..., None], view: View) -> None:
        """Calls `work(store, view, progress)` under the lock. A failure goes into `status`."""
        store, started = self._store, time.monotonic()
        asked = view.state.builds_asked
        running = TaskStatus(task, builds_asked=asked, crashes=self.status.crashes)
        title, outcome, polled_at = f'{task} "{store.name}"', TaskStatus(), started

        def progress(share: float) -> None:
            replace(running, progress=share).write(store.folder)

        def wanted() -> bool:
            """False once the rows have doubled, and a caller waits for a build of them all."""
            nonlocal polled_at
            if time.monotonic() - polled_at < _POLL_SECONDS:
                return True
            polled_at, state = time.monotonic(), store.view().state
            awaited = state.builds_asked > asked == state.builds_done
            return not awaited or state.length - view.state.length < view.rows.live.count

        _log.info("%s: %s", title, reason)
        progress(0)
        self._is_clean = False
        try:
            with only_while(wanted):
                work(store, view, progress)
            _log.info("%s took %.1f s", title, time.monotonic() - started)
        except (CancelledError, NotFoundError) as error:
            _log.info("%s stopped: %s", title, error)
        except Exception as error:  # One collection's trouble must not stop the care of the rest.
            if not store.folder.exists():  # It was dropped.
                return
            _log.error("%s failed: %s", title, error, exc_info=not isinstance(error, EngineError))
            retry_at = time.time() + time.monotonic() - started + _RETRY_SECONDS
            cause = str(error)[:500] or type(error).__name__
            outcome = replace(running, error=cause, crashes=0, retry_at=retry_at)
        with suppress(NotFoundError):
            remove_strays(store)
        self.report(outcome)
        self._is_clean = True

    def _recovered_status(self) -> TaskStatus:
        """The stored status. Under the lock, a task that it shows running must have crashed."""
        last = TaskStatus.read(self._store.folder)
        if last.error or not last.task:
            return last
        if (crashes := last.crashes + 1) < _CRASHES_TO_FAIL:
            return TaskStatus(crashes=crashes)
        error = f"its process died {crashes} times in a row; it may have run out of memory"
        _log.error('%s "%s" failed: %s', last.task, self._store.name, error)
        wait = min(_RETRY_SECONDS * 2 ** (crashes - 1), _LONGEST_RETRY_SECONDS)
        return replace(last, error=error, crashes=crashes, retry_at=time.time() + wait)
