"""A search that learns from feedback."""

import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Self

from nearfold.client.examples import Examples, examples_of, withdrawals_of
from nearfold.client.info import fetch_info
from nearfold.client.inputs import as_int, as_text, fill
from nearfold.client.link import Link
from nearfold.client.queries import WithPayloads, parts_of
from nearfold.client.reports import Report
from nearfold.client.results import Hit, Hits, Marks, marks_from
from nearfold.v1 import sessions_pb2 as pb
from nearfold.v1.fidelity_pb2 import EvaluateSessionRequest, EvaluateSessionResponse


@dataclass(frozen=True)
class Remaining:
    """How many relevant items a session has found, and how many are still unmarked."""

    found: int
    estimate: float | None
    """None until enough of a sample is marked."""
    low: int
    high: int
    """With `low`, a 90% interval for the number that `estimate` estimates."""
    unmarked: int
    """Items that have no mark, relevant or not."""
    sampled: int
    """Sampled items that have a mark."""
    pending: int
    """Sampled items that have none yet."""

    @classmethod
    def of(cls, reply: pb.EstimateRemainingResponse) -> Self:
        estimate = reply.estimate if reply.HasField("estimate") else None
        counts = reply.unmarked, reply.sampled, reply.pending
        return cls(reply.found, estimate, reply.low, reply.high, *counts)


@dataclass(frozen=True)
class SessionSummary:
    """Enough of a session to tell it from the others. `Client.session(id)` resumes it."""

    id: str
    round: int
    text: str | None
    like: list[str]
    """The stored items that it started from."""
    relevant: int
    irrelevant: int
    """With `relevant`, how many marks it has of each kind."""
    started: datetime | None
    """None for a session from a release that did not record that."""
    expires: datetime | None
    """None if it never does."""

    @classmethod
    def of(cls, message: pb.SessionSummary) -> Self:
        return cls(
            message.id,
            message.round,
            message.text or None,
            message.like[:],
            message.relevant,
            message.irrelevant,
            message.start_time.ToDatetime(UTC) if message.HasField("start_time") else None,
            message.expire_time.ToDatetime(UTC) if message.HasField("expire_time") else None,
        )


class AsyncSession:
    """A search that learns from feedback. The server holds it; an `async with` block closes it."""

    page: Hits
    """The page as of this object's last call."""
    page_is_sample: bool
    """Whether that page came from `sample`."""
    round: int
    """The number of rounds so far, as of this object's last call."""
    version: int
    """Names that round, for `expected_version`. Unlike `round`, it never comes back."""

    def __init__(self, link: Link, message: pb.Session) -> None:
        self._link = link
        self.id = message.id
        self.collection = message.collection
        self.ttl = message.ttl_seconds if message.HasField("ttl_seconds") else None
        self.text = message.text or None
        self._update(message)

    def __repr__(self) -> str:
        return f"AsyncSession({self.id!r})"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def feedback(
        self,
        relevant: Examples | None = None,
        irrelevant: Examples | None = None,
        *,
        withdraw: Examples | None = None,
        only_unseen: bool = False,
        keep_page: bool = False,
        expected_version: int | None = None,
        request_id: str | None = None,
    ) -> Hits:
        """Marks items or vectors, and returns the next page. A new mark replaces an earlier one.

        With `only_unseen`, the page also leaves out items that were shown but not marked.
        With `keep_page`, the marks are stored and the page stays as it is.
        With `expected_version`, it raises `FailedPreconditionError` if the session has moved on.
        Calls that share a `request_id` count once, which makes your own retries safe.
        """
        info = partial(fetch_info, self._link, self.collection)
        request = pb.FeedbackRequest(
            session=self.id,
            relevant=await examples_of("relevant", relevant, info),
            irrelevant=await examples_of("irrelevant", irrelevant, info),
            withdraw=await withdrawals_of(withdraw, info),
            request_id=request_id_or_new(request_id),
        )
        fill(
            request, only_unseen=only_unseen, keep_page=keep_page, expected_version=expected_version
        )
        return self._update((await self._link.call(request, pb.FeedbackResponse)).session)

    async def more(
        self, *, expected_version: int | None = None, request_id: str | None = None
    ) -> Hits:
        """Returns a page of items that the session has not shown yet."""
        request = pb.MoreRequest(session=self.id, request_id=request_id_or_new(request_id))
        fill(request, expected_version=expected_version)
        return self._update((await self._link.call(request, pb.MoreResponse)).session)

    async def undo(
        self, *, expected_version: int | None = None, request_id: str | None = None
    ) -> Hits:
        """Takes back the last `feedback`, `more` or `sample`, and returns the page before it."""
        request = pb.UndoRequest(session=self.id, request_id=request_id_or_new(request_id))
        fill(request, expected_version=expected_version)
        return self._update((await self._link.call(request, pb.UndoResponse)).session)

    async def sample(
        self,
        n: int = 200,
        *,
        seed: int | None = None,
        expected_version: int | None = None,
        request_id: str | None = None,
    ) -> Hits:
        """Returns a page of n unmarked items drawn at random, whose marks `remaining` goes by.

        Mark them with `feedback`, from the top down and skipping none. You may stop at any point.
        """
        request = pb.SampleSessionRequest(session=self.id, request_id=request_id_or_new(request_id))
        fill(request, size=as_int("n", n), seed=seed, expected_version=expected_version)
        return self._update((await self._link.call(request, pb.SampleSessionResponse)).session)

    async def remaining(self) -> Remaining:
        """Estimates how many relevant items are still unmarked, from the marks on `sample`s."""
        request = pb.EstimateRemainingRequest(session=self.id)
        return Remaining.of(await self._link.call(request, pb.EstimateRemainingResponse))

    async def marks(self) -> Marks:
        """The examples and marks that the session now holds, with their vectors."""
        reply = await self._link.call(pb.GetSessionRequest(session=self.id), pb.GetSessionResponse)
        self._update(reply.session)
        return Marks(*map(marks_from, (reply.examples, reply.relevant, reply.irrelevant)))

    async def scroll(
        self,
        min_relevance: float = 0.5,
        *,
        with_payloads: WithPayloads = True,
        with_vectors: bool = False,
    ) -> AsyncGenerator[Hit, None]:
        """Yields every item that the session now takes for relevant, in no set order."""
        parts = parts_of(with_payloads, with_vectors)
        request = pb.ScrollSessionRequest(session=self.id, parts=parts)
        fill(request, min_relevance=min_relevance)
        async with aclosing(self._link.stream(request, pb.ScrollSessionResponse)) as replies:
            async for reply in replies:
                for hit in Hits.of(reply.hits):
                    yield hit

    async def evaluate(self, *, timeout: float | None = None) -> Report:
        """Compares the page that the marks now give with the method's ranking of every item."""
        request = EvaluateSessionRequest(session=self.id)
        return Report.of((await self._link.wait(request, EvaluateSessionResponse, timeout)).report)

    async def close(self) -> None:
        """Removes the session from the server. One that is already gone is no error."""
        await self._link.call(pb.CloseSessionRequest(session=self.id), pb.CloseSessionResponse)

    def _update(self, message: pb.Session) -> Hits:
        self.page, self.round, self.version = Hits.of(message.page), message.round, message.version
        self.page_is_sample = message.page_is_sample
        return self.page


def request_id_or_new(request_id: str | None) -> str:
    return as_text("request_id", request_id or secrets.token_hex(16))
