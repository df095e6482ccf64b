"""Takes back the slots and the memory that slow callers hold.

gRPC shows nothing of a request until all of it has come, so a silent caller looks just like one
who is sending 64 MiB. The process's memory tells them apart. While it grows, calls keep their slots
for longer, so that few large requests are read at once. If it has grown by too much, they are shed.
"""

import math
import threading
from collections.abc import Sequence
from time import monotonic

from nearfold.server import resources
from nearfold.server.periodic import Periodic
from nearfold.server.rpc.admission import Lane
from nearfold.server.rpc.calls import Wait
from nearfold.server.rpc.memory import MemoryBudget

LARGE_REQUEST_BYTES = 1 << 20
_GRACE_SECONDS = 0.01  # A call keeps its slot while it waits this long,
_UPLOAD_GRACE_SECONDS = 1.0  # or this long while large requests are coming in.
_GROWING_SECONDS = 0.25  # Memory counts as growing for this long after each new peak.
_IDLE_SECONDS = 0.05
_MAX_PARTIAL_BYTES = 384 << 20
_SPARED = 4  # The oldest requests are left to finish, or large ones on slow links never would.


class Watchdog:
    """One worker's thread that looks at waiting calls."""

    def __init__(self, lanes: Sequence[Lane], budget: MemoryBudget) -> None:
        self._lanes, self._budget = lanes, budget
        self._floor = self._peak = 0
        """The least and the most memory since requests have been waited for. 0 while none is."""
        self._grew_at = -math.inf

    def start(self, stopped: threading.Event) -> None:
        def watch() -> None:
            periodic, pause = Periodic(), _IDLE_SECONDS
            while not stopped.wait(pause):
                with periodic.attempt("watching for slow callers"):
                    pause = _GRACE_SECONDS if self._look() else _IDLE_SECONDS

        threading.Thread(target=watch, name="watchdog", daemon=True).start()

    def _look(self) -> bool:
        """Returns whether a call that waits has a slot, so that the next look should be soon."""
        self._budget.cut_off_slow_readers()
        now = monotonic()
        waiting = [(lane, call) for lane in self._lanes for call in lane.waiting()]
        late = [each for each in waiting if now - each[1].waiting_since >= _GRACE_SECONDS]
        senders = [(lane, call) for lane, call in late if call.wait is Wait.REQUEST]
        if not senders:
            self._floor = self._peak = 0
        elif not self._floor:  # Growth shows only at the next look.
            self._floor = self._peak = resources.private_bytes()
            return True
        elif self._holds_too_much(now):
            senders.sort(key=lambda each: each[1].waiting_since)
            if sum(lane.cut_off(call) for lane, call in senders[_SPARED:]):
                self._floor = 0
                resources.trim()
        for lane, call in late:
            uploads = (
                now - self._grew_at < _GROWING_SECONDS
                or now - lane.large_request_at < _UPLOAD_GRACE_SECONDS
            )
            patient = uploads and call.wait is Wait.REQUEST
            if call.has_slot and not (patient and now - call.waiting_since < _UPLOAD_GRACE_SECONDS):
                lane.stall(call)
        return any(call.has_slot for _, call in waiting) or any(
            lane.is_busy() for lane in self._lanes
        )

    def _holds_too_much(self, now: float) -> bool:
        """Whether memory has grown by more than the budget knows of, and partial requests may."""
        used = resources.private_bytes()
        if used >= self._peak + LARGE_REQUEST_BYTES:
            self._peak, self._grew_at = used, now
        self._floor = min(self._floor, used)
        most = self._floor + self._budget.held() + _MAX_PARTIAL_BYTES
        if used <= most:
            return False
        resources.trim()
        return resources.private_bytes() > most
