"""A write over shards, in two steps: take a ticket at each shard, then send each its part.

A job can wait for any time on its way to a shard, and may run after its caller was told that it
failed. But the caller is seen to be waiting after the tickets were given, so whatever it writes
after a failure, through any front, gets later tickets.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from nearfold.index.cancellation import checkpoint
from nearfold.index.errors import (
    AlreadyExistsError,
    EngineError,
    FencedError,
    InvalidInputError,
    NotFoundError,
    UnavailableError,
)
from nearfold.index.sharding.transport import Shard, Transport, results
from nearfold.index.sharding.write_queue import WriteQueue
from nearfold.index.storage import writes
from nearfold.index.storage.fencing import fence_alone
from nearfold.index.values.writes import Delete, Write, Writer, is_conditional

_POLL_SECONDS = 0.05
_REFUSALS = (AlreadyExistsError, FencedError, InvalidInputError, NotFoundError)

_queue = WriteQueue()


def apply(shards: Transport, write: Write, writer: Writer | None) -> int:
    """See `writes.apply`. If a shard is down from the start, nothing is written."""
    if isinstance(write, Delete) and write.where is not None:
        parts: dict[int, Write] = dict.fromkeys(shards.numbers, write)
    else:
        parts = {number: write.take(rows) for number, rows in shards.holding(write.ids).items()}
    found: dict[int, int] = {}
    try:
        while left := {number: part for number, part in parts.items() if number not in found}:
            tickets = _tickets(shards, left, writer)
            jobs = {number: partial(_apply, tickets[number], part) for number, part in left.items()}
            # A caller who hangs up now must not leave it half done.
            outcomes = shards.attempt(jobs, cancel=False)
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
    join = partial(_join, writer)
    try:
        if len(parts) > 1 and any(map(is_conditional, parts.values())):
            # Only its shard can tell that a part will be refused. So each checks its own, with
            # other writes held off. Turns are taken in one order, so no two wait for each other.
            for number in sorted(parts):
                tickets[number], is_first = shards.one(number, join)
                while not is_first:
                    checkpoint()
                    is_first = shards.one(number, partial(_wait, tickets[number]))
            shards.run({n: partial(_check, tickets[n], part) for n, part in parts.items()})
        else:
            joined = shards.attempt(dict.fromkeys(parts, join))
            tickets = {n: each[0] for n, each in joined.items() if isinstance(each, tuple)}
            results(joined)
        checkpoint()
    except EngineError:
        with suppress(EngineError):  # They would expire, but hold up others until then.
            shards.attempt({n: partial(_leave, each) for n, each in tickets.items()}, cancel=False)
        raise
    return tickets


def _join(writer: Writer | None, shard: Shard) -> tuple[str, bool]:
    """A ticket, and whether it is first. The fence is here, so that it refuses a write whole."""
    store = shard.collection.store
    if writer:
        fence_alone(store, writer)
    ticket = _queue.join(shard.collection.uid)
    if writer:  # A higher fence may have been recorded, and taken its ticket, just now.
        fence_alone(store, writer)
    return ticket, _queue.wait(ticket, 0)


def _wait(ticket: str, _: Shard) -> bool:
    """Soon gives its thread back, which the write that it waits for may need."""
    with _queue.using(ticket):
        return _queue.wait(ticket, _POLL_SECONDS)


def _leave(ticket: str, _: Shard) -> None:
    _queue.leave(ticket)


def _check(ticket: str, write: Write, shard: Shard) -> None:
    with _queue.using(ticket):
        writes.check(shard.collection.store, write)


def _apply(ticket: str, write: Write, shard: Shard) -> int | None:
    """None if the ticket has expired, and nothing was written."""
    try:
        with _queue.using(ticket) as valid:
            while not _queue.wait(ticket, _POLL_SECONDS):
                checkpoint()
            return shard.collection.apply(write) if valid else None
    finally:
        _queue.leave(ticket)
