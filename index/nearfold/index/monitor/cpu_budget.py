"""Keeps one thread to a share of a core."""

import time
from collections.abc import Callable

_SLICE_SECONDS = 0.002  # Of work between rests: short enough not to show in searches' latency.
_LONGEST_STEP_SECONDS = 0.25  # A longer one was compiling a kernel, which happens only once.


class CpuBudget:
    """Paces the thread that creates it, which must call `rest` often."""

    def __init__(self, share: float, sleep: Callable[[float], object]) -> None:
        self._rest_per_second = 1 / share - 1
        self._sleep = sleep
        self._paid_until = time.thread_time()

    def rest(self) -> None:
        """Sleeps off the processor time that the thread has used since it last did."""
        used = time.thread_time() - self._paid_until
        if used >= _SLICE_SECONDS:
            self._paid_until += used
            self._sleep(min(used, _LONGEST_STEP_SECONDS) * self._rest_per_second)
