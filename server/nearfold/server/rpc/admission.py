"""Slots and a bounded queue for each kind of call, so that no kind can starve another.

A call needs a slot to run. It blocks a thread while it waits for its caller or for a build, so a
call that waits too long loses its slot to the next in the queue, which gets a thread of its own.
Such a call is stalled. It takes the first free slot when its wait ends. `Watchdog` keeps the time.
"""

import math
import threading
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from time import monotonic
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from grpc import StatusCode

from nearfold.server.auth import Right, right_needed
from nearfold.server.rpc.calls import Call, Wait
from nearfold.server.rpc.status import Failure

# These may wait for a build, or compare every item many times over.
_LONG = {"BuildIndex", "Evaluate", "EvaluateSession", "Project"}
_BULK = {"SearchBatch", "Scroll"}

_ARRIVAL_SECONDS = 0.003  # A request that takes longer is on a slow link, and is not waited for.
_WORTH_WAITING = 4  # Calls. A batch of fewer saves less than waking a thread costs.
MAX_STALLED = 64  # In each lane. Each has a thread, and a stream keeps a collection's files open.
_SAFE_SECONDS = 0.25  # A call that has waited less than this is never cut off.

SLOW_SENDER = Failure(
    StatusCode.RESOURCE_EXHAUSTED,
    "the server needed what this call held while it waited; nothing was done, so try again",
    shed=True,
)
SLOW_READER = Failure(
    StatusCode.RESOURCE_EXHAUSTED,
    "the reply was read too slowly, and other calls needed the room that it held",
)
_CUT_OFF = {
    Wait.REQUEST: SLOW_SENDER,
    Wait.MEMORY: SLOW_SENDER,
    Wait.READER: SLOW_READER,
    Wait.BUILD: Failure(
        StatusCode.RESOURCE_EXHAUSTED,
        "too many calls are waiting for builds; the build goes on, so try again later",
        shed=True,
    ),
}

# grpcio uses a call's future only to enforce `maximum_concurrent_rpcs`, which is not set. Making
# one for each call would cost more than everything else here.
_NOT_TRACKED: Future[Any] = Future()
_NOT_TRACKED.set_result(None)

_Job = tuple[Call, Callable[[], Any]]


class _Running(threading.local):
    """What a lane's thread is running."""

    lane: "Lane | None" = None
    call: Call


running = _Running()


def let_others_arrive() -> None:
    """Waits for calls whose requests are being read just now. With none, it returns at once.

    They need the interpreter anyway, so this call loses little, and may then be batched with them.
    """
    if running.lane:
        running.lane.let_fill()


class Lane(ThreadPoolExecutor):
    """The executor for one kind of call. grpcio takes nothing but a `ThreadPoolExecutor`."""

    def __init__(self, name: str, slots: int, queue: int, patience: float = math.inf) -> None:
        super().__init__(slots)
        self.name = name
        self.patience = patience
        """A call that has queued for longer is shed."""
        self.large_request_at = -math.inf
        self._slots, self._most_queued = slots, queue
        self._lock = threading.Lock()
        self._free = slots
        self._queue: deque[_Job] = deque()
        self._resuming: deque[threading.Event] = deque()
        self._handed: SimpleQueue[_Job] = SimpleQueue()
        self._idle_threads = 0
        self._waiting: dict[Call, None] = {}
        """With or without a slot, longest wait first."""
        self._arriving: dict[Call, None] = {}
        """Calls that have been started and have no request yet, oldest first."""
        self._filled = threading.Condition(self._lock)
        self._fillers = 0

    def is_full(self) -> bool:
        return not self._free and len(self._queue) >= self._most_queued

    def is_busy(self) -> bool:
        return not self._free

    def submit(self, work: Callable[..., Any], /, *args: Any, **_: Any) -> Future[Any]:
        job = Call(monotonic()), partial(work, *args)
        with self._lock:
            if self._free:
                self._free -= 1
                self._hand_to_thread(self._started(job))
            else:
                self._queue.append(job)
        return _NOT_TRACKED

    def pause(self, call: Call, wait: Wait) -> None:
        """Notes that the call's thread is about to block. `resume` must follow."""
        call.wait, call.waiting_since = wait, monotonic()
        with self._lock:
            self._waiting[call] = None

    def resume(self, call: Call) -> None:
        """Returns once the call has a slot again, or at once if it is over."""
        with self._lock:
            self._waiting.pop(call, None)
            self._arriving.pop(call, None)
            if self._fillers and not self._is_filling():
                self._filled.notify_all()
            if call.has_slot or call.failure or not call.context.is_active():
                return
            call.has_slot = True
            if self._free:
                self._free -= 1
                return
            self._resuming.append(turn := threading.Event())
        turn.wait()

    def let_fill(self) -> None:
        if self._slots - self._free >= _WORTH_WAITING and self._arriving:
            with self._lock:
                if self._is_filling():
                    self._fillers += 1
                    self._filled.wait(_ARRIVAL_SECONDS)
                    self._fillers -= 1

    def waiting(self) -> list[Call]:
        with self._lock:
            return list(self._waiting)

    def stall(self, call: Call) -> None:
        """Takes a waiting call's slot. Past `MAX_STALLED`, that takes cutting one off."""
        stalled = [each for each in self.waiting() if not each.has_slot]
        if len(stalled) >= MAX_STALLED and not self._cut_off_one(stalled):
            return
        with self._lock:
            if call in self._waiting and call.has_slot:
                call.has_slot = False
                if job := self._pass_slot():
                    self._hand_to_thread(job)

    def cut_off(self, call: Call) -> bool:
        """Ends a call if it is still waiting, and has been for long enough."""
        since = call.waiting_since if call.has_request else call.arrived
        with self._lock:
            if call not in self._waiting or monotonic() - since < _SAFE_SECONDS:
                return False
            del self._waiting[call]
            call.failure = _CUT_OFF[call.wait]
        call.cut_off(call.failure)
        return True

    def _cut_off_one(self, stalled: list[Call]) -> bool:
        """The connection with the most stalled calls loses the one that has waited longest."""
        peers = {call: call.context.peer() for call in stalled}
        counts = Counter(peers.values())
        most = max(counts.values())
        return any(self.cut_off(call) for call in stalled if counts[peers[call]] == most)

    def _is_filling(self) -> bool:
        newest = next(reversed(self._arriving), None)
        return newest is not None and monotonic() - newest.started < _ARRIVAL_SECONDS

    def _started(self, job: _Job) -> _Job:
        call = job[0]
        call.has_slot, call.started = True, monotonic()
        self._arriving[call] = None
        return job

    def _pass_slot(self) -> _Job | None:
        """Gives a slot to whoever is next. If that is a queued call, it needs a thread."""
        if self._resuming:
            self._resuming.popleft().set()
        elif self._queue:
            return self._started(self._queue.popleft())
        else:
            self._free += 1
        return None

    def _hand_to_thread(self, job: _Job) -> None:
        self._handed.put(job)
        self._idle_threads -= 1
        if self._idle_threads < 0:
            with suppress(RuntimeError):  # With no thread to be had, the next to finish takes it.
                threading.Thread(target=self._work, name=self.name, daemon=True).start()
                self._idle_threads += 1

    def _work(self) -> None:
        running.lane = self
        while self._run_from(self._handed.get):
            pass

    def _run_from(self, first: Callable[[], _Job]) -> bool:
        """Runs calls until none is queued. Returns whether the lane still needs this thread."""
        job: _Job | None = first()
        while job:
            call = running.call = job[0]
            job[1]()  # grpcio catches whatever a handler raises.
            del running.call
            with self._lock:
                self._arriving.pop(call, None)
                job = self._pass_slot() if call.has_slot else None
                if not job and self._idle_threads < self._slots:
                    self._idle_threads += 1
                    return True
        return False


class AtOnce(ThreadPoolExecutor):
    """Runs a refusal on the thread that accepts calls: handing it over would cost more."""

    def submit(self, work: Callable[..., Any], /, *args: Any, **_: Any) -> Future[Any]:
        work(*args)
        return _NOT_TRACKED


class Lanes:
    def __init__(self, queue: int) -> None:
        self.search = Lane("search", 16, queue, patience=1.0)
        self.bulk = Lane("bulk", 4, queue, patience=5.0)
        self.session = Lane("session", 8, queue, patience=2.0)
        self.write = Lane("write", 4, queue, patience=10.0)
        self.stream = Lane("stream", 16, queue, patience=10.0)
        self.long = Lane("long", 16, min(queue, 16))
        self.reflection = Lane("reflection", 8, 1024)
        self.health = Lane("health", 16, 1024)

    def all(self) -> list[Lane]:
        return list(vars(self).values())

    def of(self, method: MethodDescriptor) -> Lane:
        if method.client_streaming or method.server_streaming:
            return self.stream
        if method.name in _LONG:
            return self.long
        if method.name in _BULK:
            return self.bulk
        by_right = {Right.READ: self.search, Right.SESSIONS: self.session, Right.WRITE: self.write}
        return by_right[right_needed(method)]
