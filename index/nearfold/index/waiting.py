"""Waiting for maintenance, during which a call needs no share of the server's processor."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

from nearfold.index.cancellation import checkpoint

while_waiting: ContextVar[Callable[[], AbstractContextManager[None]]] = ContextVar(
    "while_waiting", default=nullcontext
)
"""What surrounds each wait. A server sets it for each call, to let other calls run meanwhile."""


def wait_until(is_done: Callable[[], bool], poll_seconds: float) -> None:
    """Polls `is_done`, for as long as the current work is wanted."""
    if is_done():
        return
    with while_waiting.get()():
        while True:
            checkpoint()
            time.sleep(poll_seconds)
            if is_done():
                return
