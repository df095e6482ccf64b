"""The order in which shards make their writes."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

_GRACE_SECONDS = 2.0  # How long a ticket that is not in use may hold up those behind it.


@dataclass
class _Place:
    shard: str
    in_use: bool = False
    last_used: float = field(default_factory=time.monotonic)


class WriteQueue:
    """A ticket lock for each shard of a process, whose tickets expire. Thread-safe.

    A write is made before every write with a later ticket for its shard, or not at all.
    """

    def __init__(self) -> None:
        self._places: dict[str, _Place] = {}
        """By ticket, oldest first."""
        self._changed = threading.Condition()

    def join(self, shard: str) -> str:
        """Returns a ticket. It is random, so that it means nothing to a restarted process."""
        ticket = secrets.token_hex(8)
        with self._changed:
            self._places[ticket] = _Place(shard)
        return ticket

    def leave(self, ticket: str) -> None:
        with self._changed:
            self._places.pop(ticket, None)
            self._changed.notify_all()

    @contextmanager
    def using(self, ticket: str) -> Iterator[bool]:
        """Keeps the ticket from expiring during the block. Yields False if it already has."""
        with self._changed:
            place = self._places.get(ticket) or _Place("")
            place.in_use, valid = True, ticket in self._places
        try:
            yield valid
        finally:
            place.last_used, place.in_use = time.monotonic(), False

    def wait(self, ticket: str, seconds: float) -> bool:
        """Waits up to `seconds` until no ticket is ahead of this one, and says whether none is."""

        def none_ahead() -> bool:
            if (own := self._places.get(ticket)) is None:
                return True
            rivals = [each for each, place in self._places.items() if place.shard == own.shard]
            for ahead in rivals[: rivals.index(ticket)]:
                place = self._places[ahead]
                if place.in_use or time.monotonic() - place.last_used < _GRACE_SECONDS:
                    return False
                self.leave(ahead)
            return True

        with self._changed:
            return self._changed.wait_for(none_ahead, seconds)
