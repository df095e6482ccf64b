"""The thread that takes back what slow callers hold, and notices when the process has stalled.

gRPC shows nothing of a request until all of it has come, so a silent caller looks just like one
who is sending 64 MiB. The process's memory tells them apart. While it grows, calls keep their slots
for longer, so that few large requests are read at once. If it has grown by too much, they are shed.
"""

import math
import threading
from collections.abc import Collection
from time import monotonic

from nearfold.server import resources
from nearfold.server.periodic import Periodic
from nearfold.server.rpc.admission import AdmissionQueue
from nearfold.server.rpc.call import Wait
from nearfold.server.rpc.memory import MemoryBudget

LARGE_REQUEST_BYTES = 1 << 20
_GRACE_SECONDS = 0.01  # A call keeps its slot while it waits this long,
_UPLOAD_GRACE_SECONDS = 1.0  # or this long while large requests are coming in.
_GROWING_SECONDS = 0.25  # Memory counts as growing for this long after each new peak.
_MAX_PARTIAL_BYTES = 384 << 20
_SPARED = 4  # The oldest requests are left to finish, or large ones on slow links never would.
_IDLE_SECONDS = 0.02
_STALL_SECONDS = 0.05  # A gap between ticks this long is more than a wait for the interpreter.
_CATCH_UP_SECONDS = 0.03  # For gRPC's threads to read the sockets, and pass cancellations on.


class Watchdog:
    """Looks at a worker's waiting calls every 10 to 20 ms."""

    def __init__(self, queues: Collection[AdmissionQueue], budget: MemoryBudget) -> None:
        self._queues, self._budget = queues, budget
        self._floor = self._peak = 0
        """The least and the most memory since requests have been waited for. 0 while none is."""
        self._grew_at = self._ticked_at = self._caught_up_at = -math.inf

    def run(self, stopped: threading.Event) -> None:
        periodic, pause = Periodic(), 0.0
        while not stopped.wait(pause):
            self.cancellation_lag()
            pause = _IDLE_SECONDS
            with periodic.attempt("watching for slow callers"):
                if self._inspect():
                    pause = _GRACE_SECONDS

    def cancellation_lag(self) -> float:
        """Ticks, and returns the seconds until the process has caught up with its last stall.

        After a stop, or a long hold on the interpreter, a call still looks active for a moment
        though its caller has left.
        """
        now = monotonic()
        if now - self._ticked_at > _STALL_SECONDS:
            self._caught_up_at = now + _CATCH_UP_SECONDS
        self._ticked_at = now
        return max(0.0, self._caught_up_at - now)

    def _inspect(self) -> bool:
        """Returns whether slots are short or held by waiting calls, so that it should run soon."""
        self._budget.cut_off_slow_readers()
        now = monotonic()
        waiting = [(queue, call) for queue in self._queues for call in queue.waiting()]
        late = [each for each in waiting if now - each[1].waiting_since >= _GRACE_SECONDS]
        senders = [(queue, call) for queue, call in late if call.wait is Wait.REQUEST]
        if not senders:
            self._floor = self._peak = 0
        elif not self._floor:  # Growth shows only at the next inspection.
            self._floor = self._peak = resources.private_bytes()
            return True
        elif self._holds_too_much(now):
            senders.sort(key=lambda each: each[1].waiting_since)
            if sum(queue.cut_off(call) for queue, call in senders[_SPARED:]):
                self._floor = 0
                resources.trim()
        growing = now - self._grew_at < _GROWING_SECONDS
        for queue, call in late:
            uploads = growing or now - queue.large_request_at < _UPLOAD_GRACE_SECONDS
            grace = _UPLOAD_GRACE_SECONDS if uploads and call.wait is Wait.REQUEST else 0
            if call.has_slot and now - call.waiting_since >= grace:
                queue.park(call)
        full = not all(queue.free_slots for queue in self._queues)
        return full or any(call.has_slot for _, call in waiting)

    def _holds_too_much(self, now: float) -> bool:
        """Whether memory has grown by more than the budget counts, and partial requests may add."""
        used = resources.private_bytes()
        if used >= self._peak + LARGE_REQUEST_BYTES:
            self._peak, self._grew_at = used, now
        self._floor = min(self._floor, used)
        most = self._floor + self._budget.held() + _MAX_PARTIAL_BYTES
        if used <= most:
            return False
        resources.trim()
        return resources.private_bytes() > most
