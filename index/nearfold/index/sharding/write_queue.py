"""The order in which shards make their writes."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

_GRACE_SECONDS = 2.0  # How long a ticket that is not in use may hold up those behind it.


@dataclass
class _Ticket:
    shard: str
    in_use: bool = False
    last_used: float = field(default_factory=time.monotonic)


class WriteQueue:
    """A ticket lock for each shard of a process, whose tickets expire. Thread-safe.

    A write is made before every write with a later ticket for its shard, or not at all.
    """

    def __init__(self) -> None:
        self._tickets: dict[str, _Ticket] = {}
        """By ticket, oldest first."""
        self._changed = threading.Condition()

    def join(self, shard: str) -> str:
        """Returns a ticket. It is random, so that it means nothing to a restarted process."""
        ticket = secrets.token_hex(8)
        with self._changed:
            self._tickets[ticket] = _Ticket(shard)
        return ticket

    def leave(self, ticket: str) -> None:
        with self._changed:
            self._tickets.pop(ticket, None)
            self._changed.notify_all()

    @contextmanager
    def using(self, ticket: str) -> Iterator[bool]:
        """Keeps the ticket from expiring during the block. Yields False if it already has."""
        with self._changed:
            held = self._tickets.get(ticket) or _Ticket("")
            held.in_use, valid = True, ticket in self._tickets
        try:
            yield valid
        finally:
            held.last_used, held.in_use = time.monotonic(), False

    def wait(self, ticket: str, seconds: float) -> bool:
        """Waits up to `seconds` until no ticket is ahead of this one, and says whether none is."""

        def none_ahead() -> bool:
            if (own := self._tickets.get(ticket)) is None:
                return True
            rivals = [each for each, held in self._tickets.items() if held.shard == own.shard]
            for ahead in rivals[: rivals.index(ticket)]:
                held = self._tickets[ahead]
                if held.in_use or time.monotonic() - held.last_used < _GRACE_SECONDS:
                    return False
                self.leave(ahead)
            return True

        with self._changed:
            return self._changed.wait_for(none_ahead, seconds)
