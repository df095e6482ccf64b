"""The budget for the memory that one worker's requests and replies take."""

import logging
import threading
from time import monotonic

from nearfold.server.rpc.call import Call
from nearfold.server.rpc.status import SLOW_READER

BUDGET_BYTES = 384 << 20
SMALL_BYTES = 64 << 10  # A message up to this size never waits for memory.
_LARGE_BYTES = 4 << 20  # One up to this size waits only behind twice the budget in unread replies.

_COPIES_IN_WORK = 4  # As read, as Python's values, in a protobuf message, and serialized.
_COPIES_IN_TRANSIT = 2  # Python's and gRPC's.
_CALL_BYTES = 16 << 10
_SLOWEST_BYTES_PER_SECOND = 32 << 20

_log = logging.getLogger(__name__)


def transfer_seconds(size: int) -> float:
    """How long a caller may take over a message while others wait for its memory."""
    return 1 + size / _SLOWEST_BYTES_PER_SECOND


class MemoryBudget:
    """Counts the messages that calls are working on, and the replies that callers have not read."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._working: dict[Call, int] = {}
        """Bytes, in the order that they were first granted."""
        self._unread: dict[Call, tuple[int, float]] = {}
        """Bytes, and when the caller should have read them."""
        self._refused = False

    def held(self) -> int:
        return sum(self._working.copy().values()) + self._unread_bytes()

    def grant(self, call: Call) -> bool:
        """Reserves memory for `call.size` bytes of messages, if there is room now.

        A call's own size does not count, so that the largest gets its turn. The first holder does
        not wait for the others, which may be waiting for it.
        """
        if call.size <= SMALL_BYTES:
            return True
        with self._lock:
            others = self._unread_bytes()
            if call.size <= _LARGE_BYTES:  # The queues' slots bound the work on these.
                others //= 2
            elif next(iter(self._working), None) is not call:
                others += sum(self._working.values()) - self._working.get(call, 0)
            if others >= BUDGET_BYTES:
                self._refused = True
                return False
            self._working[call] = _COPIES_IN_WORK * call.size
            return True

    def release(self, call: Call) -> None:
        """Frees what `grant` reserved."""
        call.size = 0
        if call in self._working:
            with self._lock:
                del self._working[call]

    def sending(self, call: Call, size: int, kept: int = 0) -> None:
        """Counts a reply until `sent`. A stream also holds `kept` bytes of what it has fetched."""
        held = _CALL_BYTES + _COPIES_IN_TRANSIT * (size + kept)
        self._unread[call] = held, monotonic() + transfer_seconds(size)

    def hold_to_end(self, call: Call, size: int) -> None:
        """Counts a message that stays in memory, with no thread, until the call is over."""
        self.sending(call, size)
        call.on_end(lambda: self.sent(call))

    def sent(self, call: Call) -> None:
        self._unread.pop(call, None)

    def cut_off_slow_readers(self) -> None:
        """If memory is wanted, frees it from the callers who are late, the largest first."""
        wanted, self._refused = self._refused, False
        if not wanted and self._unread_bytes() < 2 * BUDGET_BYTES:
            return
        now = monotonic()
        late = [(held, call) for call, (held, due) in self._unread.copy().items() if due < now]
        excess = sum(held for held, _ in late) - BUDGET_BYTES // 4
        late.sort(key=lambda each: each[0])
        while excess > 0:
            held, call = late.pop()
            self.sent(call)
            call.cut_off(SLOW_READER)
            excess -= held
            _log.warning("cut off a slow reader whose reply held %d KiB", held >> 10)

    def _unread_bytes(self) -> int:
        return sum(held for held, _ in self._unread.copy().values())
