"""A collection's items, searches and index."""

import os
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import aclosing
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, Literal, Unpack, cast

import numpy as np
from google.protobuf.message import Message
from numpy.typing import ArrayLike, NDArray

from nearfold import rules
from nearfold.client import files, inputs, splitting, wire
from nearfold.client.errors import AlreadyExistsError, FailedPreconditionError, InvalidArgumentError
from nearfold.client.examples import Examples, examples_of, starting_examples
from nearfold.client.info import Info, fetch_info
from nearfold.client.inputs import Id, Ids, Numbers, Payload, Where
from nearfold.client.link import Link
from nearfold.client.queries import (
    FeedbackOptions,
    Options,
    WithPayloads,
    filter_of,
    parts_of,
    put_options,
)
from nearfold.client.reports import LiveFidelity, Report
from nearfold.client.results import Columns, Hits, Item, Upserted, vectors_from
from nearfold.client.session import AsyncSession, SessionSummary
from nearfold.client.where import to_filter
from nearfold.v1 import collections_pb2, fidelity_pb2, items_pb2, search_pb2, sessions_pb2

_WEEK = timedelta(weeks=1)
_EXISTING = {
    "replace": items_pb2.EXISTING_REPLACE,
    "error": items_pb2.EXISTING_ERROR,
    "skip": items_pb2.EXISTING_SKIP,
}


class AsyncCollection:
    """A handle on a name. If that is an alias, each call goes where the alias then points."""

    def __init__(self, link: Link, name: str) -> None:
        self._link = link
        self.name = name

    def __repr__(self) -> str:
        return f"AsyncCollection({self.name!r})"

    async def info(self) -> Info:
        """The collection's settings and size, and the state of its index."""
        return await fetch_info(self._link, self.name)

    async def upsert(
        self,
        ids: Ids,
        vectors: ArrayLike,
        payloads: Iterable[Payload | None] | None = None,
        *,
        existing: Literal["replace", "error", "skip"] = "replace",
    ) -> Upserted:
        """Stores items. On return they are on disk.

        An item whose id is already stored is replaced whole, or with `existing="skip"` left as it
        is. With `existing="error"` the call raises `AlreadyExistsError`, and stores nothing.

        Up to 32 MiB and 500,000 items are written all or nothing. More are checked whole and sent
        in parts; if one fails, the error's `written` says how many items came before it.
        """
        rule = inputs.as_choice("existing", existing, _EXISTING)
        names = inputs.ids_of(ids)
        rows = await self._matrix(vectors, names)
        if len(rows) != len(names):
            raise InvalidArgumentError(
                f"there are {len(names)} ids but {len(rows)} vectors; give one for each"
            )
        texts = [] if payloads is None else inputs.json_texts("payload", payloads, names)
        parts = splitting.by_size(names, texts, vector_bytes=4 * rows.shape[1])
        await self._check_whole(rows, names, parts)
        if existing == "error" and len(parts) > 1:
            await self._check_new(names)

        def request(part: slice, writer: items_pb2.Writer) -> bytes:
            message = items_pb2.UpsertRequest(collection=self.name, existing=rule, writer=writer)
            field = "items" if existing == "replace" else "conditional_items"
            getattr(message, field).ids.extend(names[part])
            getattr(message, field).payloads.extend(texts[part])
            return wire.with_vectors(message, rows[part], field, "vectors")

        replies = await splitting.write_all(self._link, parts, request, items_pb2.UpsertResponse)
        # A server that does not know `conditional_items` stores nothing, and counts nothing.
        if names and not all(
            each.added or each.skipped or existing == "replace" for each in replies
        ):
            raise FailedPreconditionError(
                f'the server is too old for existing="{existing}", and stored nothing; upgrade it'
            )
        counts = (Upserted(each.added, each.replaced, each.skipped) for each in replies)
        return sum(counts, Upserted())

    async def patch(self, ids: Ids, patches: Payload | Iterable[Payload]) -> None:
        """Merges a patch into each payload, or one patch into all. None removes a field."""
        names = inputs.ids_of(ids)
        each = [patches] * len(names) if isinstance(patches, Mapping) else patches
        texts = inputs.json_texts("patch", each, names)

        def request(part: slice, writer: items_pb2.Writer) -> Message:
            return items_pb2.PatchRequest(
                collection=self.name, ids=names[part], patches=texts[part], writer=writer
            )

        parts = splitting.by_size(names, texts, "patch")
        await splitting.write_all(self._link, parts, request, items_pb2.PatchResponse)

    async def delete(self, ids: Ids | None = None, *, where: Where | None = None) -> int:
        """Deletes by id or by filter, and returns how many items were deleted."""
        if (ids is None) == (where is None):
            raise InvalidArgumentError("a delete takes either ids or a filter")
        names = [] if ids is None else inputs.ids_of(ids)
        matching = None if where is None else to_filter(where)

        def request(part: slice, writer: items_pb2.Writer) -> Message:
            return items_pb2.DeleteRequest(
                collection=self.name, ids=names[part], filter=matching, writer=writer
            )

        parts = splitting.by_size(names)
        replies = await splitting.write_all(self._link, parts, request, items_pb2.DeleteResponse)
        return sum(reply.deleted for reply in replies)

    async def get(
        self, ids: Ids, *, with_payloads: WithPayloads = True, with_vectors: bool = True
    ) -> list[Item]:
        """The items in the order asked. Ids that are not stored are left out."""
        names, include = inputs.ids_of(ids), parts_of(with_payloads, with_vectors)

        async def read(part: slice) -> Iterable[Item]:
            request = items_pb2.GetRequest(collection=self.name, ids=names[part], parts=include)
            return Columns((await self._link.call(request, items_pb2.GetResponse)).items).items()

        parts = splitting.by_count(len(names), splitting.VECTORS_PER_REPLY)
        return await splitting.read_all(parts, read)

    async def count(self, where: Where | None = None) -> int:
        """How many items there are, or how many match."""
        request = items_pb2.CountRequest(collection=self.name, filter=filter_of(where))
        return (await self._link.call(request, items_pb2.CountResponse)).count

    async def scroll(
        self,
        where: Where | None = None,
        *,
        with_payloads: WithPayloads = True,
        with_vectors: bool = True,
        page_size: int | None = None,
    ) -> AsyncGenerator[Item, None]:
        """Yields every matching item, in order of id, fetching a page at a time."""
        pages = self.scroll_pages(
            where, with_payloads=with_payloads, with_vectors=with_vectors, page_size=page_size
        )
        async with aclosing(pages):
            async for page in pages:
                for item in page.items():
                    yield item

    async def scroll_pages(
        self,
        where: Where | None = None,
        *,
        with_payloads: WithPayloads = True,
        with_vectors: bool = True,
        page_size: int | None = None,
    ) -> AsyncGenerator[Columns, None]:
        """As `scroll`, but yields each page whole: its `ids`, `vectors` and `payloads`."""
        request = items_pb2.ScrollRequest(
            collection=(await self.info()).name,  # Or a switch of an alias would mix two.
            filter=filter_of(where),
            parts=parts_of(with_payloads, with_vectors),
        )
        inputs.fill(request, page_size=page_size)
        while True:
            reply = await self._link.call(request, items_pb2.ScrollResponse)
            yield Columns(reply.items)
            if not reply.next_page_token:
                return
            request.page_token = reply.next_page_token

    async def search(
        self,
        vector: ArrayLike | None = None,
        k: int = 10,
        *,
        like: Id | None = None,
        relevant: Examples | None = None,
        irrelevant: Examples | None = None,
        **options: Unpack[FeedbackOptions],
    ) -> Hits:
        """The k items nearest to a vector, or to the stored item `like`.

        With marks, they are ranked as a session would rank them, and nothing is kept.
        """
        request = search_pb2.SearchRequest(collection=self.name)
        if vector is not None and like is None:
            request.vector.packed = inputs.packed(vector)
        elif like is not None and vector is None:
            request.like = inputs.id_of(like)
        else:
            raise InvalidArgumentError("a search takes either a vector or like=ID")
        if relevant is not None or irrelevant is not None:
            request.relevant.extend(await examples_of("relevant", relevant, self.info))
            request.irrelevant.extend(await examples_of("irrelevant", irrelevant, self.info))
        put_options(request, k, options, FeedbackOptions.__optional_keys__)
        return await self._link.search(request)

    async def search_batch(
        self, vectors: ArrayLike, k: int = 10, **options: Unpack[Options]
    ) -> list[Hits]:
        """One `Hits` for each row, at a far lower cost than a `search` for each."""
        rows = await self._matrix(vectors)
        request = search_pb2.SearchBatchRequest(collection=self.name)
        put_options(request, k, options, Options.__optional_keys__)
        most = splitting.VECTORS_PER_REPLY if request.parts.vectors else splitting.HITS_PER_REPLY

        async def read(part: slice) -> list[Hits]:
            data = wire.with_vectors(request, rows[part], "vectors")
            reply = await self._link.call(data, search_pb2.SearchBatchResponse)
            return Hits.of_batch(reply.hits, reply.counts)

        return await splitting.read_all(await self._parts(rows, most // max(1, int(k))), read)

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
        **options: Unpack[FeedbackOptions],
    ) -> AsyncSession:
        """Starts from one or more vectors, stored items (`like`), words (`text`), or any mix.

        The session expires after `ttl` seconds without use, or never if that is None.
        """
        request = sessions_pb2.StartSessionRequest(
            collection=self.name,
            examples=starting_examples(vector, like),
            relevant=await examples_of("relevant", relevant, self.info),
            irrelevant=await examples_of("irrelevant", irrelevant, self.info),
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

    async def _matrix(self, vectors: ArrayLike, ids: Sequence[str] = ()) -> Numbers:
        try:
            return inputs.as_matrix(vectors)
        except inputs.RaggedError:
            info, rows = await self.info(), cast(Iterable[Any], vectors)
            lengths = (len(row) if hasattr(row, "__len__") else 0 for row in rows)
            inputs.refuse(rules.length_fault(lengths, info.dim, info.name), ids)
            raise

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

    async def _check_new(self, ids: list[str]) -> None:
        """Refuses a split upsert that has a stored id. Each part is checked again as it commits."""
        inputs.refuse(rules.repeat_fault(ids), ids)
        if stored := await self.get(ids, with_payloads=False, with_vectors=False):
            raise AlreadyExistsError(
                f'"{self.name}" already has an item {rules.quoted(stored[0].id)}; give it another'
                ' id, or set existing to "skip" or "replace"'
            )

    async def _check_whole(self, rows: Numbers, ids: Sequence[str], parts: list[slice]) -> None:
        """Checks all the vectors of a call that is split, before its first part is sent."""
        if len(parts) > 1:
            check = partial(splitting.check_vectors, rows, ids, parts, await self.info())
            await self._link.transport.offload(check)
