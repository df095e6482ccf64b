"""The two ways to wait: by yielding to an event loop, or by blocking the thread."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

import grpc


class _FutureSignal:
    __slots__ = ("_future",)

    def __init__(self) -> None:
        self._future: asyncio.Future[None] = asyncio.Future()

    def set(self) -> None:
        if not self._future.done():
            self._future.set_result(None)

    async def wait(self, seconds: float | None = None) -> None:
        timer = None if seconds is None else self._future.get_loop().call_later(seconds, self.set)
        await self._future
        if timer:
            timer.cancel()


class _LockSignal:
    __slots__ = ("_lock", "set")

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lock.acquire()
        self.set = self._lock.release

    async def wait(self, seconds: float | None = None) -> None:
        self._lock.acquire(timeout=-1 if seconds is None else seconds)


Signal = _FutureSignal | _LockSignal
"""An event that is set once and waited for once, which costs far less than an `Event`."""


class Asyncio:
    channels: Any = grpc.aio
    """The module whose `secure_channel` and `insecure_channel` to use."""

    signal = _FutureSignal

    loop = staticmethod(asyncio.get_running_loop)
    """The event loop that a channel made now would be tied to."""

    async def detach(self, work: Coroutine[Any, Any, None], then: Callable[[], None]) -> Any:
        """Runs work in a task that outlives this caller, and calls `then` however that ends."""
        task = asyncio.create_task(work)
        task.add_done_callback(lambda _: then())
        return task

    async def result(self, started: Any) -> Any:
        """The result of something that was called on a channel."""
        return await started

    async def replies(self, stream: Any) -> AsyncIterator[Any]:
        while (reply := await stream.read()) is not grpc.aio.EOF:
            yield reply

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def offload(self, work: Callable[[], None]) -> None:
        """Does slow local work without holding up other calls."""
        await asyncio.to_thread(work)


class Blocking:
    """Never suspends, so a coroutine that awaits only this runs to its end in one step."""

    channels: Any = grpc
    signal = _LockSignal

    def loop(self) -> None:
        return None

    async def detach(self, work: Coroutine[Any, Any, None], then: Callable[[], None]) -> Any:
        try:
            await work
        finally:
            then()

    async def result(self, started: Any) -> Any:
        return started

    async def replies(self, stream: Any) -> AsyncIterator[Any]:
        for reply in stream:
            yield reply

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def offload(self, work: Callable[[], None]) -> None:
        work()


Transport = Asyncio | Blocking
