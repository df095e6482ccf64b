"""A write over shards, in two steps: take a ticket at each shard, then send each its part.

A request can be delayed for any time on its way to a shard, and may run after its caller was told
that it failed. But the caller is seen to be waiting after the tickets were given. So whatever it
writes after a failure, through any coordinator, gets later tickets.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from nearfold.index.cancellation import cancellation_lag, checkpoint
from nearfold.index.errors import (
    AlreadyExistsError,
    EngineError,
    FencedError,
    InvalidInputError,
    NotFoundError,
    UnavailableError,
)
from nearfold.index.sharding.transport import UNCANCELLABLE, Request, Shard, Transport, results
from nearfold.index.sharding.write_queue import WriteQueue
from nearfold.index.storage import writes
from nearfold.index.storage.fencing import fence_alone
from nearfold.index.values.writes import ById, Write, Writer, is_conditional

_POLL_SECONDS = 0.05
_REFUSALS = (AlreadyExistsError, FencedError, InvalidInputError, NotFoundError)

_queue = WriteQueue()


def apply(shards: Transport, write: Write, writer: Writer | None) -> int:
    """See `writes.apply`. If a shard is down from the start, nothing is written."""
    parts: dict[int, Write] = dict.fromkeys(shards.numbers, write)
    if isinstance(write, ById):
        parts = {number: write.take(rows) for number, rows in shards.holding(write.ids).items()}
    found: dict[int, int] = {}
    try:
        while left := {number: part for number, part in parts.items() if number not in found}:
            tickets = _tickets(shards, left, writer)
            outcomes = shards.attempt({n: Apply(tickets[n], part) for n, part in left.items()})
            found |= {number: each for number, each in outcomes.items() if isinstance(each, int)}
            results(outcomes)
    except _REFUSALS as error:
        if found:  # A refusal would tell the caller that nothing was changed.
            raise UnavailableError(f"the write was made on only some shards: {error}") from None
        raise
    return sum(found.values())


def _tickets(
    shards: Transport, parts: Mapping[int, Write], writer: Writer | None
) -> dict[int, str]:
    """A ticket of each shard, given while the caller was still waiting."""
    tickets: dict[int, str] = {}
    join = Join(writer)
    try:
        if len(parts) > 1 and any(map(is_conditional, parts.values())):
            # Only its shard can tell that a part will be refused. So each checks its own, with
            # other writes held off. Turns are taken in one order, so no two wait for each other.
            for number in sorted(parts):
                tickets[number], is_first = shards.one(number, join)
                while not is_first:
                    checkpoint()
                    is_first = shards.one(number, AwaitTurn(tickets[number]))
            shards.run({n: Check(tickets[n], part) for n, part in parts.items()})
        else:
            joined = shards.attempt(dict.fromkeys(parts, join))
            tickets = {n: each[0] for n, each in joined.items() if isinstance(each, tuple)}
            results(joined)
        time.sleep(cancellation_lag.get()())
        checkpoint()
    except EngineError:
        with suppress(EngineError):
            shards.attempt({n: Leave(each) for n, each in tickets.items()})
        raise
    return tickets


@dataclass(frozen=True)
class Join(Request[tuple[str, bool]]):
    """Gets a ticket, and whether it is first. Fencing is here, so that it refuses a write whole."""

    writer: Writer | None

    def run(self, shard: Shard) -> tuple[str, bool]:
        if self.writer:
            fence_alone(shard.collection.store, self.writer)
        ticket = _queue.join(shard.collection.uid)
        if self.writer:  # A higher fence may have been recorded, and taken its ticket, just now.
            fence_alone(shard.collection.store, self.writer)
        return ticket, _queue.wait(ticket, 0)


@dataclass(frozen=True)
class AwaitTurn(Request[bool]):
    """Asks whether a ticket is first. It waits briefly: the write ahead may need its thread."""

    ticket: str

    def run(self, shard: Shard) -> bool:
        with _queue.using(self.ticket):
            return _queue.wait(self.ticket, _POLL_SECONDS)


@dataclass(frozen=True)
class Leave(Request[None]):
    """Gives up a ticket, which would otherwise hold up others until it expires."""

    policy = UNCANCELLABLE
    ticket: str

    def run(self, shard: Shard) -> None:
        _queue.leave(self.ticket)


@dataclass(frozen=True)
class Check(Request[None]):
    """Raises what `Apply` would, and changes nothing."""

    ticket: str
    write: Write

    def run(self, shard: Shard) -> None:
        with _queue.using(self.ticket):
            writes.check(shard.collection.store, self.write)


@dataclass(frozen=True)
class Apply(Request[int | None]):
    """Commits a write in its turn. The answer is None if the ticket expired, and nothing changed.

    A caller who hangs up now must not leave the write made on only some shards.
    """

    policy = UNCANCELLABLE
    ticket: str
    write: Write

    def run(self, shard: Shard) -> int | None:
        try:
            with _queue.using(self.ticket) as valid:
                while not _queue.wait(self.ticket, _POLL_SECONDS):
                    checkpoint()
                return shard.collection.apply(self.write) if valid else None
        finally:
            _queue.leave(self.ticket)
