"""A search that learns from feedback."""

import secrets
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Self

from nearfold.client.examples import Examples, examples_of, withdrawals_of
from nearfold.client.info import fetch_info
from nearfold.client.inputs import as_text, fill
from nearfold.client.link import Link
from nearfold.client.queries import WithPayloads, parts_of
from nearfold.client.reports import Report
from nearfold.client.results import Hit, Hits, Marks, marks_from
from nearfold.v1 import sessions_pb2 as pb
from nearfold.v1.fidelity_pb2 import EvaluateSessionRequest, EvaluateSessionResponse


class AsyncSession:
    """A search that learns from feedback. The server holds it; an `async with` block closes it."""

    page: Hits
    """The page as of this object's last call."""
    round: int
    """The number of rounds so far, as of this object's last call."""

    def __init__(self, link: Link, message: pb.Session) -> None:
        self._link = link
        self.id = message.id
        self.collection = message.collection
        self.ttl = message.ttl_seconds if message.HasField("ttl_seconds") else None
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
        request_id: str | None = None,
    ) -> Hits:
        """Marks items or vectors, and returns the next page. A new mark replaces an earlier one.

        With `only_unseen`, the page also leaves out items that were shown but not marked.
        Calls that share a `request_id` count once, which makes your own retries safe.
        """
        info = partial(fetch_info, self._link, self.collection)
        request = pb.FeedbackRequest(
            session=self.id,
            relevant=await examples_of("relevant", relevant, info),
            irrelevant=await examples_of("irrelevant", irrelevant, info),
            withdraw=await withdrawals_of(withdraw, info),
            request_id=_or_new(request_id),
        )
        fill(request, only_unseen=only_unseen)
        return self._update((await self._link.call(request, pb.FeedbackResponse)).session)

    async def more(self, *, request_id: str | None = None) -> Hits:
        """Returns a page of items that the session has not shown yet."""
        request = pb.MoreRequest(session=self.id, request_id=_or_new(request_id))
        return self._update((await self._link.call(request, pb.MoreResponse)).session)

    async def undo(self, *, request_id: str | None = None) -> Hits:
        """Takes back the last `feedback` or `more`, and returns the page before it."""
        request = pb.UndoRequest(session=self.id, request_id=_or_new(request_id))
        return self._update((await self._link.call(request, pb.UndoResponse)).session)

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
        self.page, self.round = Hits.of(message.page), message.round
        return self.page


def _or_new(request_id: str | None) -> str:
    return as_text("request_id", request_id or secrets.token_hex(8))
