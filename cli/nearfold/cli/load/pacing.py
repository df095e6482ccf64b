"""Decides when operations start, and notices when this process cannot keep up."""

import asyncio
import math
import random
import selectors
import time
from array import array
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from nearfold.cli.load.tally import Tally, percentile
from nearfold.client import NearfoldError

Operation = Callable[[Tally, float], Awaitable[None]]
"""One or more calls, each put through the tally. The float is when the first was due."""
Mix = Sequence[tuple[Operation, float]]
"""Operations with their weights."""

_Result = TypeVar("_Result")

_BURST = 32  # Late operations started at once, before replies get their turn.
_BUSY_CORES = 0.85  # Python can use one core, and queues well before it is full.
_LATE_MS = 10.0  # Longer than the operating system takes to wake a process on a busy machine.
_UNSENT_SHARE = 0.01


@dataclass(frozen=True)
class Run:
    """A finished run."""

    tally: Tally
    seconds: float
    """From the first operation's start to the last one's end."""
    started: int
    unsent: int
    """Operations that were due, but that the run ended without starting."""
    late_p95_ms: float | None
    """How long after they were due operations started. None in a closed loop."""
    cores: float
    """The CPU that this process used."""

    @property
    def bottleneck(self) -> str | None:
        """Why the figures describe this process and not the server, if they do."""
        if self.unsent > _UNSENT_SHARE * (self.started + self.unsent):
            return f"{self.unsent} operations were never started"
        if self.late_p95_ms is not None and self.late_p95_ms > _LATE_MS:
            return f"one operation in 20 started {self.late_p95_ms:.0f} ms late or more"
        if self.cores > _BUSY_CORES:
            return f"it used {self.cores:.0%} of a core"
        return None


def run_precisely(main: Coroutine[Any, Any, _Result]) -> _Result:
    """Like `asyncio.run`, whose epoll would round every wait up to a millisecond."""
    with asyncio.Runner(
        loop_factory=lambda: asyncio.SelectorEventLoop(selectors.SelectSelector())
    ) as runner:
        return runner.run(main)


async def closed_loop(mix: Mix, seconds: float, callers: int) -> Run:
    """Each caller starts an operation when its last has ended."""
    run = _Running(mix)

    async def caller() -> None:
        while (now := time.monotonic()) < run.start + seconds:
            await run.operate(now)

    async with asyncio.TaskGroup() as group:
        for _ in range(callers):
            group.create_task(caller())
    return run.ended(unsent=0, late_p95_ms=None)


async def fixed_rate(mix: Mix, seconds: float, rate: float) -> Run:
    """Operations start on a timetable, however many are still waiting for the server."""
    run, planned, lateness = _Running(mix), math.ceil(seconds * rate), array("f")

    async def operate(due: float) -> None:
        lateness.append(1000 * (time.monotonic() - due))
        await run.operate(due)

    async with asyncio.TaskGroup() as group:
        for number in range(planned):
            due, now = run.start + number / rate, time.monotonic()
            if now > run.start + seconds + _LATE_MS / 1000:
                break
            if due > now or not number % _BURST:
                await asyncio.sleep(due - now)
            group.create_task(operate(due))
        await asyncio.sleep(run.start + seconds - time.monotonic())
    return run.ended(planned - len(lateness), percentile(np.asarray(lateness), 0.95))


class _Running:
    def __init__(self, mix: Mix) -> None:
        self._operations, self._weights = zip(*mix, strict=True)
        self._random = random.Random(0)
        self._tally = Tally()
        self._started = 0
        self._cpu = time.process_time()
        self.start = time.monotonic()

    async def operate(self, due: float) -> None:
        (operation,) = self._random.choices(self._operations, self._weights)
        self._started += 1
        with suppress(NearfoldError):  # The tally has it.
            await operation(self._tally, due)

    def ended(self, unsent: int, late_p95_ms: float | None) -> Run:
        seconds = time.monotonic() - self.start
        cores = (time.process_time() - self._cpu) / seconds
        return Run(self._tally, seconds, self._started, unsent, late_p95_ms, cores)
