"""The two ways to wait: by yielding to an event loop, or by blocking the thread."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc


class Asyncio:
    channels: Any = grpc.aio
    """The module whose `secure_channel` and `insecure_channel` to use."""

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
