"""Lets long work be stopped, or paced, between its steps, without a parameter on every call."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar

from nearfold.index.errors import CancelledError

_wanted: ContextVar[Callable[[], bool]] = ContextVar("wanted", default=lambda: True)


class only_while:
    """Makes work in this block ask `wanted` at each checkpoint. It may sleep before it answers."""

    def __init__(self, wanted: Callable[[], bool]) -> None:
        self._inner = wanted

    def __enter__(self) -> None:
        self._outer = _wanted.get()  # No reset token: a generator may be closed on another thread.
        _wanted.set(self._inner)

    def __exit__(self, *_: object) -> None:
        _wanted.set(self._outer)


def current_condition() -> Callable[[], bool]:
    """What the innermost `only_while` was given."""
    return _wanted.get()


def checkpoint() -> None:
    """Raises `CancelledError` if the current work is no longer wanted."""
    if not _wanted.get()():
        raise CancelledError("the call was cancelled, or ran past its deadline")


hurried: ContextVar[bool] = ContextVar("hurried", default=False)
"""Whether others wait behind the current work, so that it is to be cancelled rather than slow."""


def before_slow_step() -> None:
    """Comes before a step that may take seconds, and that no checkpoint can stop."""
    if hurried.get():
        raise CancelledError("the call would have been slow")


cancellation_lag: ContextVar[Callable[[], float]] = ContextVar("lag", default=lambda: 0.0)
"""The seconds until `checkpoint` knows of every cancellation that has reached this process."""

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
