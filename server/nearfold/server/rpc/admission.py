"""Admission queues: each kind of call has its own slots, and connections take turns at them.

A call needs a slot to run. One that blocks for long, on its caller or on a build, is parked by the
watchdog: it keeps its thread, its slot goes to the next call, and it takes the first free slot
when its wait ends.
"""

import math
import threading
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from time import monotonic
from typing import Any

from nearfold.server.rpc.call import Call, Wait
from nearfold.server.rpc.methods import QueueSpec
from nearfold.server.rpc.status import SLOW_READER, SLOW_SENDER, TOO_MANY_BUILDS

MAX_PARKED = 64  # In each queue. Each has a thread, and a stream keeps a collection's files open.
_SPARED_SECONDS = 0.25  # A call that has waited less is cut off only to serve another connection.
_CUT_OFF = {Wait.READER: SLOW_READER, Wait.BUILD: TOO_MANY_BUILDS}

# grpcio uses a call's future only to enforce `maximum_concurrent_rpcs`, which is not set. Making
# one for each call would cost more than everything else here.
_NO_FUTURE: Future[Any] = Future()
_NO_FUTURE.set_result(None)


class _Running(threading.local):
    """The call that this thread is running."""

    call: Call


running = _Running()


class _Backlog:
    """Calls that wait for a slot: in order within a connection, and round-robin between them.

    Its length counts each search that a call carries.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity, self._length = capacity, 0
        self.by_peer: dict[str, deque[Call]] = {}
        self._weights = Counter[str]()

    def __len__(self) -> int:
        return self._length

    def push(self, call: Call) -> list[Call]:
        """Adds a call. Past the capacity, drops and returns the busiest connections' newest."""
        most, dropped = max(self._length, self._capacity), []
        was_full = self._length >= self._capacity
        self.by_peer.setdefault(call.peer, deque()).append(call)
        self._count(call, call.weight)
        while was_full and self._length > most:
            busiest = max(call.peer, *self._weights, key=self._weights.__getitem__)
            dropped.append(self.by_peer[busiest].pop())
            self._count(dropped[-1], -dropped[-1].weight)
        return dropped

    def pop(self) -> Call:
        peer = next(iter(self.by_peer))
        self.by_peer[peer] = calls = self.by_peer.pop(peer)  # It goes to the back.
        call = calls.popleft()
        self._count(call, -call.weight)
        return call

    def _count(self, call: Call, weight: int) -> None:
        self._length += weight
        self._weights[call.peer] += weight
        if not self._weights[call.peer]:
            del self._weights[call.peer], self.by_peer[call.peer]


class AdmissionQueue(ThreadPoolExecutor):
    """The executor for one kind of call. grpcio accepts only a `ThreadPoolExecutor`."""

    def __init__(self, spec: QueueSpec, max_queue: int) -> None:
        super().__init__(spec.slots)
        self.spec, self.free_slots = spec, spec.slots
        self.large_request_at = -math.inf
        self._lock = threading.Lock()
        self._backlog = _Backlog(spec.capacity or max_queue)
        self._started: set[Call] = set()
        self._waiting: dict[Call, None] = {}
        """Started calls that are blocked, parked or not, longest wait first."""
        self._resuming: deque[tuple[Call, threading.Event]] = deque()
        """Parked calls whose wait is over. They get slots before the backlog does."""
        self._handed: SimpleQueue[Call] = SimpleQueue()
        self._idle_threads = 0

    def submit(self, work: Callable[..., Any], /, *args: Any, **__: Any) -> Future[Any]:
        """Starts or queues a call. One that is dropped runs here with no slot, and so is shed."""
        call, dropped = Call(work, args), []
        _ = self.free_slots or call.peer  # Not under the lock: its first use releases the GIL.
        with self._lock:
            if self.free_slots:
                self.free_slots -= 1
                self._hand_to_thread(self._start(call))
            else:
                dropped = self._backlog.push(call)
        for each in dropped:
            _run(each)
        return _NO_FUTURE

    def pause(self, call: Call, wait: Wait) -> None:
        """Notes that the call's thread is about to block. `resume` must follow."""
        call.wait, call.waiting_since = wait, monotonic()
        with self._lock:
            self._waiting[call] = None

    def resume(self, call: Call) -> None:
        """Returns once the call has a slot again, or at once if it is over.

        One that waited for memory goes on with none, as the slots' holders may be waiting for it.
        """
        with self._lock:
            self._waiting.pop(call, None)
            if call.has_slot or call.failure or not call.context.is_active():
                return
            if call.wait is Wait.MEMORY:
                return
            call.has_slot = True
            if self.free_slots:
                self.free_slots -= 1
                return
            self._resuming.append((call, turn := threading.Event()))
        turn.wait()

    def waiting(self) -> list[Call]:
        with self._lock:
            return list(self._waiting)

    def busy_peers(self) -> set[str]:
        """The connections with a call that is queued, or started and not waiting for its caller."""
        with self._lock:
            silent = {call for call in self._waiting if call.wait in (Wait.REQUEST, Wait.READER)}
            queued, working = set(self._backlog.by_peer), self._started - silent
        return queued | {call.peer for call in working}

    def park(self, call: Call) -> None:
        """Passes a waiting call's slot on, unless `MAX_PARKED` are parked and none can go."""
        parked = [each for each in self.waiting() if not each.has_slot]
        if len(parked) >= MAX_PARKED and not self._cut_off_one(parked):
            return
        with self._lock:
            if call in self._waiting and call.has_slot:
                call.has_slot = False
                if following := self._pass_slot():
                    self._hand_to_thread(following)

    def cut_off(self, call: Call, *, however_recent: bool = False) -> bool:
        """Ends a call if it is still waiting, and has been for long enough."""
        waited = monotonic() - (call.waiting_since if call.has_request else call.arrived)
        with self._lock:
            if call not in self._waiting or (waited < _SPARED_SECONDS and not however_recent):
                return False
            del self._waiting[call]
            call.failure = _CUT_OFF.get(call.wait, SLOW_SENDER)
        call.cut_off(call.failure)
        return True

    def _cut_off_one(self, parked: list[Call]) -> bool:
        """The connection with the most parked calls loses the one that has waited longest."""
        counts = Counter(call.peer for call in parked)
        ((peer, most),) = counts.most_common(1)
        with self._lock:
            queued, resuming = set(self._backlog.by_peer), list(self._resuming)
        others = (queued | {call.peer for call, _ in resuming}) - {peer}
        crowds_out = bool(others) and 2 * most > len(parked)
        victims = (call for call in parked if counts[call.peer] == most)
        return any(self.cut_off(call, however_recent=crowds_out) for call in victims)

    def _start(self, call: Call) -> Call:
        call.has_slot, call.started = True, monotonic()
        self._started.add(call)
        return call

    def _pass_slot(self) -> Call | None:
        """Gives a slot to whoever is next. Returns that call if it still needs a thread."""
        if self._resuming:
            self._resuming.popleft()[1].set()
        elif self._backlog:
            return self._start(self._backlog.pop())
        else:
            self.free_slots += 1
        return None

    def _hand_to_thread(self, call: Call) -> None:
        self._handed.put(call)
        self._idle_threads -= 1
        if self._idle_threads < 0:
            with suppress(RuntimeError):  # With no thread to be had, the next to finish takes it.
                threading.Thread(target=self._work, name=self.spec.name, daemon=True).start()
                self._idle_threads += 1

    def _work(self) -> None:
        """Runs calls, until the queue has enough idle threads without this one."""
        call: Call | None = self._handed.get()
        while call:
            _run(call)
            with self._lock:
                self._started.remove(call)
                call = self._pass_slot() if call.has_slot else None
                stays = not call and self._idle_threads < self.spec.slots
                self._idle_threads += stays
            if stays:
                call = self._handed.get()


def _run(call: Call) -> None:
    running.call = call
    call.run()  # grpcio catches whatever a handler raises.
    del running.call, call.run


class InlineExecutor(ThreadPoolExecutor):
    """Runs a refusal on the thread that accepts calls: handing it over would cost more."""

    def submit(self, work: Callable[..., Any], /, *args: Any, **_: Any) -> Future[Any]:
        work(*args)
        return _NO_FUTURE
