"""A collection's searches, sessions, settings and index."""

import os
from collections.abc import Iterable, Mapping
from contextlib import aclosing
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np
from google.protobuf.message import Message
from numpy.typing import ArrayLike, NDArray

from nearfold.client import files, inputs, splitting, wire
from nearfold.client.errors import FailedPreconditionError, InvalidArgumentError
from nearfold.client.examples import Examples, examples_of, starting_examples
from nearfold.client.info import Info
from nearfold.client.inputs import Id, Ids, Numbers, Where
from nearfold.client.items import AsyncItems
from nearfold.client.queries import (
    BatchOptions,
    FeedbackOptions,
    Options,
    batch_queries,
    filter_of,
    put_options,
)
from nearfold.client.reports import LiveFidelity, Report
from nearfold.client.results import Hits, vectors_from
from nearfold.client.session import AsyncSession, SessionSummary, request_id_or_new
from nearfold.client.settings import Changes, settings_of
from nearfold.v1 import collections_pb2, fidelity_pb2, search_pb2, sessions_pb2

_WEEK = timedelta(weeks=1)


class AsyncCollection(AsyncItems):
    """A handle on a name. If that is an alias, each call goes where the alias then points."""

    def __repr__(self) -> str:
        return f"AsyncCollection({self.name!r})"

    async def search(
        self,
        vector: ArrayLike | None = None,
        k: int = 10,
        *,
        like: Id | None = None,
        text: str | None = None,
        relevant: Examples | None = None,
        irrelevant: Examples | None = None,
        **options: Unpack[FeedbackOptions],
    ) -> Hits:
        """The k items nearest to a vector or to the stored item `like`, or best for some `text`.

        With text and either of those, the two rankings are fused. See docs/text.md.
        With marks, they are ranked as a session would rank them, and nothing is kept.
        """
        request = search_pb2.SearchRequest(collection=self.name)
        if vector is not None and like is None:
            request.vector.packed = inputs.packed(vector)
        elif like is not None and vector is None:
            request.like = inputs.id_of(like)
        elif like is not None or text is None:
            raise InvalidArgumentError(
                "a search takes either a vector or like=ID, or text, or both"
            )
        if text is not None:
            inputs.put(request, "text", text)
        if relevant is not None or irrelevant is not None:
            request.relevant.extend(await examples_of("relevant", relevant, self.info))
            request.irrelevant.extend(await examples_of("irrelevant", irrelevant, self.info))
        put_options(request, k, options, FeedbackOptions.__optional_keys__)
        return await self._link.search(request)

    async def search_batch(
        self,
        vectors: ArrayLike | None = None,
        k: int = 10,
        *,
        texts: Iterable[str] | None = None,
        where: Where | Iterable[Where | None] | None = None,
        **options: Unpack[BatchOptions],
    ) -> list[Hits]:
        """One `Hits` for each vector, text or pair of both, for far less than a `search` each.

        `where` is one filter for all, or a list with a filter or None for each.
        """
        if vectors is None and texts is None:
            raise InvalidArgumentError("a batch takes vectors, texts, or both")
        rows = None if vectors is None else await self._matrix(vectors)
        shared, own = (where, None) if isinstance(where, Mapping) else (None, where)
        request = search_pb2.SearchBatchRequest(collection=self.name)
        put_options(request, k, {**options, "where": shared}, Options.__optional_keys__)
        most = splitting.VECTORS_PER_REPLY if request.parts.vectors else splitting.HITS_PER_REPLY
        most //= max(1, request.options.k + request.options.offset)
        if rows is not None and texts is None and own is None:
            queries, parts = [], await self._parts(rows, most)
        else:
            queries = batch_queries(rows, texts, own)
            largest = max((query.ByteSize() for query in queries), default=0) + 1
            most = min(most, splitting.QUERIES_PER_REQUEST, splitting.REQUEST_BYTES // largest)
            parts = splitting.by_count(len(queries), most)

        async def read(part: slice) -> list[Hits]:
            if queries or rows is None:
                own_part = search_pb2.SearchBatchRequest(queries=queries[part])
                data = request.SerializeToString() + own_part.SerializeToString()
            else:
                data = wire.with_vectors(request, rows[part], "vectors")
            reply = await self._link.call(data, search_pb2.SearchBatchResponse)
            return Hits.of_batch(reply.hits, reply.counts)

        return await splitting.read_all(parts, read)

    async def start_session(
        self,
        vector: ArrayLike | Examples | None = None,
        k: int = 20,
        *,
        like: Ids | None = None,
        text: str | None = None,
        relevant: Examples | None = None,
        irrelevant: Examples | None = None,
        include_judged: bool = False,
        ttl: float | timedelta | None = _WEEK,
        request_id: str | None = None,
        **options: Unpack[FeedbackOptions],
    ) -> AsyncSession:
        """Starts from one or more vectors, stored items (`like`), words (`text`), or any mix.

        The session expires after `ttl` seconds without use, or never if that is None.
        Equal calls that share a random `request_id` get one session, so your own retries are safe.
        """
        request = sessions_pb2.StartSessionRequest(
            collection=self.name,
            examples=starting_examples(vector, like),
            relevant=await examples_of("relevant", relevant, self.info),
            irrelevant=await examples_of("irrelevant", irrelevant, self.info),
            request_id=request_id_or_new(request_id),
        )
        seconds = ttl.total_seconds() if isinstance(ttl, timedelta) else ttl
        inputs.fill(request, text=text, include_judged=include_judged, ttl_seconds=seconds)
        if ttl is None:
            request.never_expire = True
        put_options(request, k, options, FeedbackOptions.__optional_keys__)
        reply = await self._link.call(request, sessions_pb2.StartSessionResponse)
        return AsyncSession(self._link, reply.session)

    async def sessions(self) -> list[SessionSummary]:
        """The collection's sessions, the last started first. It needs a full key."""
        request = sessions_pb2.ListSessionsRequest(collection=self.name)
        listed: list[SessionSummary] = []
        while True:
            reply = await self._link.call(request, sessions_pb2.ListSessionsResponse)
            listed += map(SessionSummary.of, reply.sessions)
            if not reply.next_page_token:
                return listed
            request.page_token = reply.next_page_token

    async def project(
        self, vectors: ArrayLike, *, timeout: float | None = None
    ) -> NDArray[np.float32]:
        """The vectors' images in the reduced space, (n, reduced_dim), all under one projection."""
        rows, images, versions = await self._matrix(vectors), [], set()
        request = search_pb2.ProjectRequest(collection=self.name)
        for part in await self._parts(rows, len(rows)):
            data = wire.with_vectors(request, rows[part], "vectors")
            reply = await self._link.wait(data, search_pb2.ProjectResponse, timeout)
            images.append(vectors_from(reply.images))
            versions.add(reply.projection_version)
            if len(versions) > 1:
                raise FailedPreconditionError("the projection was refitted meanwhile; call again")
        return np.concatenate(images)

    async def configure(self, **changes: Unpack[Changes]) -> Info:
        """Changes settings. The indexes that depend on them are rebuilt in the background."""
        if "shards" in changes:
            raise InvalidArgumentError(
                "shards cannot change; restore a snapshot with another number"
            )
        settings = settings_of(**changes)
        given = {field.name for field, _ in settings.ListFields()}
        request = partial(
            collections_pb2.ConfigureCollectionRequest,
            collection=self.name,
            settings=settings,
            reset=changes.keys() - given,
        )
        reply = await self._link.write(
            lambda writer: request(writer=writer), collections_pb2.ConfigureCollectionResponse
        )
        return Info.of(reply.collection)

    async def compact(self, *, timeout: float | None = None) -> Info:
        """Waits until no file of the collection holds anything that was deleted or replaced."""
        request = collections_pb2.CompactRequest(collection=self.name)
        reply = await self._link.wait(request, collections_pb2.CompactResponse, timeout)
        return Info.of(reply.collection)

    async def build_index(
        self, queries: ArrayLike | None = None, *, timeout: float | None = None
    ) -> Info:
        """Waits until every item is indexed, which also happens by itself.

        Give typical `queries` when they are unlike the items: recall is then calibrated on both.
        """
        request = collections_pb2.BuildIndexRequest(collection=self.name)
        data = await self._with_queries(request, queries)
        reply = await self._link.wait(data, collections_pb2.BuildIndexResponse, timeout)
        return Info.of(reply.collection)

    async def evaluate(
        self,
        queries: ArrayLike | None = None,
        k: int = 10,
        *,
        where: Where | None = None,
        target_recall: float | None = None,
        sample: int | None = None,
        per_query: bool = False,
        timeout: float | None = None,
    ) -> Report:
        """Measures each stage against exact search. Without queries, samples stored items."""
        request = fidelity_pb2.EvaluateRequest(collection=self.name, filter=filter_of(where))
        inputs.fill(request, k=k, target_recall=target_recall, sample=sample, per_query=per_query)
        data = await self._with_queries(request, queries)
        reply = await self._link.wait(data, fidelity_pb2.EvaluateResponse, timeout)
        return Report.of(reply.report)

    async def fidelity(self) -> LiveFidelity:
        """The fidelity of recent searches and feedback pages, from the server's own sampling."""
        request = fidelity_pb2.GetFidelityRequest(collection=self.name)
        return LiveFidelity.of(await self._link.call(request, fidelity_pb2.GetFidelityResponse))

    async def snapshot(self, path: str | os.PathLike[str]) -> None:
        """Saves the collection as it is now. The file appears, or is replaced, only when whole."""
        request = collections_pb2.SnapshotRequest(collection=self.name)
        with files.drafted(Path(path)) as draft, draft.open("xb") as file:
            stream = self._link.stream(request, collections_pb2.SnapshotResponse)
            async with aclosing(stream) as replies:
                async for reply in replies:
                    file.write(reply.data)
            file.flush()
            await self._link.transport.offload(partial(files.sync, file.fileno()))

    async def _with_queries(self, request: Message, queries: ArrayLike | None) -> Message | bytes:
        if queries is None:
            return request
        if not len(rows := await self._matrix(queries)):
            raise InvalidArgumentError("there are no queries; leave them out to sample items")
        return wire.with_vectors(request, rows, "queries")

    async def _parts(self, rows: Numbers, most: int) -> list[slice]:
        most = min(most, splitting.REQUEST_BYTES // (4 * rows.shape[1] or 1))
        parts = splitting.by_count(len(rows), most)
        await self._check_whole(rows, (), parts)
        return parts
