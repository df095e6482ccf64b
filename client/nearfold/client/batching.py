"""Sends the searches that are waiting at one time as one call of `SearchMany`.

A search goes out at once, as a plain `Search`, unless the server is already busy with this client's
searches. It then joins the batch that is forming, which leaves when one of those has returned. A
call that is slow stops counting after a moment, so it holds up nothing behind it.
"""

import math
from contextlib import suppress
from functools import partial
from threading import Lock
from time import monotonic
from typing import Any

import grpc

from nearfold.client import wire
from nearfold.client.errors import NearfoldError, SearchFailure
from nearfold.client.pool import Pool
from nearfold.client.results import Hits
from nearfold.client.transports import Signal
from nearfold.v1 import SEARCH_COUNT
from nearfold.v1 import search_pb2 as pb

MAX_WAIT_SECONDS = 0.003
"""The longest that a batch waits to leave. A call in flight for longer holds no batch back."""
_MIN_BATCH, _MAX_BATCH = 8, 128  # Outside these, a split or a join gains nothing.
_MAX_REQUEST_BYTES = 128 << 10


class _Search:
    """A search in a batch. `signal` is set when it has an `outcome`; None says to send it alone."""

    __slots__ = ("deadline", "gone", "outcome", "request", "signal", "woken")

    def __init__(self, request: bytes, deadline: float, signal: Signal) -> None:
        self.request, self.deadline, self.signal = request, deadline, signal
        self.outcome: Hits | grpc.RpcError | None = None
        self.woken = self.gone = False


class _Batch:
    """Searches that leave together. `turn` is set, at `turn_at`, when they may."""

    turn_at = 0.0
    finished = False
    task: Any = None

    def __init__(self, turn: Signal) -> None:
        self.searches: list[_Search] = []
        self.turn = turn


class Batcher:
    """One client's searches, from any number of threads, or of tasks on one event loop."""

    def __init__(self, pool: Pool) -> None:
        self.pool, self._transport = pool, pool.transport
        self._lock = Lock()
        self._forming: list[_Batch] = []
        self._in_flight: list[float] = []
        """When each call left, oldest first."""
        self._callers = 0
        self._returning = 0
        """Callers who have been woken and have yet to run. Most will search again at once."""

    async def search(self, request: bytes, timeout: float | None) -> Hits:
        """One attempt at a serialized `SearchRequest`. It raises `grpc.RpcError` as a call does."""
        with self._lock:
            now = monotonic()
            self._callers += 1
            busy = self._forming or self._returning or not self._has_room(now)
            if alone := not busy or len(request) > _MAX_REQUEST_BYTES:
                self._in_flight.append(now)
            else:
                deadline = math.inf if timeout is None else now + timeout
                search = _Search(request, deadline, self._transport.signal())
                batch = self._join(search)
        if not alone:
            return await self._await_outcome(search, batch)
        try:
            return await self._alone(request, timeout)
        finally:
            with self._lock:
                self._callers -= 1
                self._in_flight.remove(now)
                self._give_turns()

    async def _alone(self, request: bytes, timeout: float | None) -> Hits:
        call = self.pool.next().start(request, pb.SearchResponse, timeout)
        return Hits.of((await self._transport.result(call)).hits)

    async def _await_outcome(self, search: _Search, batch: _Batch) -> Hits:
        try:
            if batch.searches[0] is search:
                finish = partial(self._finish, batch)
                batch.task = await self._transport.detach(self._lead(batch), finish)
            await search.signal.wait()
        finally:
            with self._lock:
                search.gone = True
                self._callers -= 1
                self._returning -= search.woken
                self._give_turns()
                left = not search.woken and batch not in self._forming
            if left and batch.task and all(each.gone for each in batch.searches):
                batch.task.cancel()
        if search.outcome is None:
            return await self._alone(search.request, _seconds_until(search.deadline))
        if isinstance(search.outcome, grpc.RpcError):
            raise search.outcome
        return search.outcome

    async def _lead(self, batch: _Batch) -> None:
        """Waits for the batch's turn, and sends it."""
        await batch.turn.wait(MAX_WAIT_SECONDS)
        with self._lock:
            self._forming.remove(batch)
            if not batch.turn_at:
                self._take_turn(batch)
        with suppress(NearfoldError):  # The client is closed, as each will find out alone.
            await self._send([search for search in batch.searches if not search.gone])
            self._finish(batch)
            await self.pool.seek_worker()

    def _finish(self, batch: _Batch) -> None:
        """Wakes the batch's callers, whether or not it was sent."""
        with self._lock:
            if batch.finished:
                return
            batch.finished = True
            if batch in self._forming:
                self._forming.remove(batch)
            if batch.turn_at:
                self._in_flight.remove(batch.turn_at)
            if not self._in_flight:  # The server is to have work while these callers run.
                self._give_turns()
            for search in batch.searches:
                search.woken = not search.gone
                self._returning += search.woken
                search.signal.set()
            self._give_turns()

    async def _send(self, searches: list[_Search]) -> None:
        if not searches:
            return
        deadline, channel = min(search.deadline for search in searches), self.pool.next()
        request = wire.repeated(
            pb.SearchManyRequest.SEARCHES_FIELD_NUMBER, [search.request for search in searches]
        )
        header = SEARCH_COUNT, str(len(searches))
        try:
            call = channel.start(request, pb.SearchManyResponse, _seconds_until(deadline), header)
            reply = await self._transport.result(call)
        except grpc.RpcError as failure:
            if failure.code() is grpc.StatusCode.UNIMPLEMENTED:
                return  # The server is too old for `SearchMany`, so each search goes alone.
            late = failure.code() is grpc.StatusCode.DEADLINE_EXCEEDED
            for search in searches:
                search.outcome = None if late and search.deadline > deadline else failure
            return
        self.pool.note_worker(channel, reply)
        for outcome in reply.outcomes:
            if outcome.HasField("found"):
                found = Hits.of_batch(outcome.found.hits, outcome.found.counts)
                for position, hits in zip(outcome.searches, found, strict=True):
                    searches[position].outcome = hits
            elif outcome.HasField("error"):
                for position in outcome.searches:
                    searches[position].outcome = SearchFailure(outcome.error)

    # The rest are called under the lock.

    def _join(self, search: _Search) -> _Batch:
        if not self._forming or self._is_full(self._forming[-1]):
            self._forming.append(_Batch(self._transport.signal()))
        batch = self._forming[-1]
        batch.searches.append(search)
        self._give_turns()
        return batch

    def _give_turns(self) -> None:
        """Lets batches leave while there is room, but not ahead of callers who may yet join."""
        for batch in self._forming:
            if not batch.turn_at:
                may_grow = self._returning and not self._is_full(batch)
                if may_grow or not self._has_room(monotonic()):
                    return
                self._take_turn(batch)
                batch.turn.set()

    def _take_turn(self, batch: _Batch) -> None:
        batch.turn_at = monotonic()
        self._in_flight.append(batch.turn_at)

    def _is_full(self, batch: _Batch) -> bool:
        """Whether the batch has its share of the callers.

        With one batch for all of them, the client and the server would each idle half the time.
        """
        size = len(batch.searches)
        has_share = size * (self.pool.workers + 1) >= self._callers
        return size >= (_MIN_BATCH if has_share else _MAX_BATCH)

    def _has_room(self, now: float) -> bool:
        """There is room for a call for each worker, and for one more on its way."""
        most = self.pool.workers + 1
        return len(self._in_flight) < most or now - self._in_flight[-most] > MAX_WAIT_SECONDS


def _seconds_until(deadline: float) -> float | None:
    return None if deadline == math.inf else max(0.0, deadline - monotonic())
