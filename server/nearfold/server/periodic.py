"""Background work that is repeated for as long as a process runs, and outlives its own failures."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nearfold.index.cancellation import only_while
from nearfold.index.errors import CancelledError, EngineError, NotFoundError
from nearfold.server import resources

_PAUSE_SECONDS = 0.05
_REST_PER_ROUND = 20  # Times the round's duration, so that idle collections cost little.
_LONGEST_PAUSE_SECONDS = 0.25
_REPEAT_ERROR_SECONDS = 60.0
_TRIM_SECONDS = 10.0

_log = logging.getLogger(__name__)


class Periodic:
    """Runs a process's periodic tasks until `stopping` is set."""

    def __init__(self) -> None:
        self.stopping = threading.Event()
        self._quiet_until: dict[str, float] = {}

    def every(self, seconds: float, what: str, *tasks: Callable[[], object]) -> None:
        """Runs the tasks in turn, at once and again after each pause of this length."""
        with only_while(lambda: not self.stopping.is_set()):
            while not self.stopping.is_set():
                for task in tasks:
                    with self.attempt(what):
                        task()
                self.stopping.wait(seconds)

    def repeat(self, round_: Callable[["Periodic"], None]) -> None:
        """Runs a round of the process's main work, and rests the longer the more it took."""
        pause, trimmed = 0.0, time.monotonic()
        with only_while(lambda: not self.stopping.is_set()):
            while not self.stopping.wait(pause):
                started = time.monotonic()
                with self.attempt("background work"):
                    round_(self)
                if started - trimmed >= _TRIM_SECONDS:
                    resources.trim()  # A replaced index leaves much freed memory.
                    trimmed = started
                rest = _REST_PER_ROUND * (time.monotonic() - started)
                pause = min(max(_PAUSE_SECONDS, rest), _LONGEST_PAUSE_SECONDS)

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """Swallows a failure of the block, and logs it at most once a minute for each `what`."""
        try:
            yield
        except (NotFoundError, CancelledError):
            pass  # The collection was dropped, or the process is stopping.
        except Exception as error:
            if time.monotonic() >= self._quiet_until.get(what, 0):
                self._quiet_until[what] = time.monotonic() + _REPEAT_ERROR_SECONDS
                _log.error(
                    "%s failed: %s", what, error, exc_info=not isinstance(error, EngineError)
                )
