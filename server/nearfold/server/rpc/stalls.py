"""Notices that this process has not been running, and so has news of its calls still to read."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_TICK_SECONDS = 0.01
_STALL_SECONDS = 0.05  # A gap between ticks this long is more than waiting for the interpreter.
_CATCH_UP_SECONDS = 0.03  # For gRPC's threads to read the sockets, and pass cancellations on.


class StallWatch:
    """A thread that ticks for as long as any block is `watching`.

    After a stop, or a long hold on the interpreter, a call still looks active for a moment though
    its caller has left.
    """

    def __init__(self) -> None:
        self._watchers = 0
        self._changed = threading.Condition()
        self._ticked = self._caught_up = 0.0
        threading.Thread(target=self._run, name="stalls", daemon=True).start()

    @contextmanager
    def watching(self) -> Iterator[None]:
        with self._changed:
            if not self._watchers:
                self._ticked = time.monotonic()
            self._watchers += 1
            self._changed.notify()
        try:
            yield
        finally:
            with self._changed:
                self._watchers -= 1

    def catch_up(self) -> None:
        """Within `watching`, pauses if a stall has only just ended."""
        if (left := self._tick()) > 0:
            time.sleep(left)

    def _tick(self) -> float:
        """Returns the seconds until the process has caught up with its last stall."""
        now = time.monotonic()
        if now - self._ticked > _STALL_SECONDS:
            self._caught_up = now + _CATCH_UP_SECONDS
        self._ticked = now
        return self._caught_up - now

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._watchers)
            self._tick()
            time.sleep(_TICK_SECONDS)
