"""Writes and reads a collection's items."""

import json
import sys
from collections.abc import AsyncGenerator, Iterable, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any, Literal, Unpack, cast

from google.protobuf.message import Message
from numpy.typing import ArrayLike

from nearfold import rules
from nearfold.client import inputs, splitting, wire
from nearfold.client.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
)
from nearfold.client.info import Info, fetch_info
from nearfold.client.inputs import Ids, Numbers, Payload, Where
from nearfold.client.link import Link
from nearfold.client.payloads import json_texts
from nearfold.client.queries import (
    ScrollOptions,
    WithPayloads,
    filter_of,
    parts_of,
)
from nearfold.client.results import Columns, Facet, Field, Item, Page, Upserted
from nearfold.client.where import to_filter
from nearfold.v1 import items_pb2
from nearfold.v1.filter_pb2 import Filter

_PAGE_SIZE = 1000
_EXISTING = {
    "replace": items_pb2.EXISTING_REPLACE,
    "error": items_pb2.EXISTING_ERROR,
    "skip": items_pb2.EXISTING_SKIP,
}


class AsyncItems:
    """The methods of a collection that write items, and read them by id or by filter."""

    def __init__(self, link: Link, name: str) -> None:
        self._link = link
        self.name = name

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
        names, rows = await self._with_ids(ids, vectors)
        texts = [] if payloads is None else json_texts("payload", payloads, names)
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

    async def update_vectors(self, ids: Ids, vectors: ArrayLike) -> None:
        """Replaces the vectors of stored items, and keeps their payloads.

        It is all or nothing, and is split, as `upsert` is. An unknown id raises `NotFoundError`.
        """
        names, rows = await self._with_ids(ids, vectors)
        parts = splitting.by_size(names, vector_bytes=4 * rows.shape[1])
        await self._check_whole(rows, names, parts)
        if len(parts) > 1:
            await self._check_stored(names)

        def request(part: slice, writer: items_pb2.Writer) -> bytes:
            message = items_pb2.UpdateVectorsRequest(
                collection=self.name, ids=names[part], writer=writer
            )
            return wire.with_vectors(message, rows[part], "vectors")

        await splitting.write_all(self._link, parts, request, items_pb2.UpdateVectorsResponse)

    async def patch(
        self,
        ids: Ids | None = None,
        patches: Payload | Iterable[Payload] | None = None,
        *,
        where: Where | None = None,
    ) -> int:
        """Merges a patch into each payload, or one patch into all. None removes a field.

        It takes ids or a filter, and returns how many items it patched.
        """
        names, matching = _targets("patch", ids, where)
        if not isinstance(patches, Mapping) and (matching or patches is None):
            raise inputs.invalid("patches", patches, "a dictionary, or with ids one for each")
        named = ["where"] if matching else names
        each = [patches] * len(named) if isinstance(patches, Mapping) else patches
        texts = json_texts("patch", cast(Iterable[Payload], each), named)

        def request(part: slice, writer: items_pb2.Writer) -> Message:
            return items_pb2.PatchRequest(
                collection=self.name,
                ids=names[part],
                patches=texts[part],
                filter=matching,
                writer=writer,
            )

        parts = splitting.by_size(named, texts, "patch")
        replies = await splitting.write_all(self._link, parts, request, items_pb2.PatchResponse)
        return sum(reply.patched for reply in replies)

    async def delete(self, ids: Ids | None = None, *, where: Where | None = None) -> int:
        """Deletes by id or by filter, and returns how many items were deleted."""
        names, matching = _targets("delete", ids, where)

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

    async def facets(
        self, field: str, where: Where | None = None, *, limit: int = 10
    ) -> list[Facet]:
        """The commonest values of a field, each with the exact count of matching items."""
        request = items_pb2.FacetsRequest(collection=self.name, filter=filter_of(where))
        inputs.fill(request, field=field, limit=limit)
        reply = await self._link.call(request, items_pb2.FacetsResponse)
        return [Facet(json.loads(facet.value), facet.count) for facet in reply.facets]

    async def fields(self) -> list[Field]:
        """The fields that payloads have, in order of path. Of over 1,000, the commonest."""
        request = items_pb2.FieldsRequest(collection=self.name)
        reply = await self._link.call(request, items_pb2.FieldsResponse)
        return [Field(f.path, f.count, dict(sorted(f.kinds.items()))) for f in reply.fields]

    async def scroll(
        self, where: Where | None = None, **options: Unpack[ScrollOptions]
    ) -> AsyncGenerator[Item, None]:
        """Yields every matching item, in order of id or `order_by`, fetching a page at a time."""
        async with aclosing(self.scroll_pages(where, **options)) as pages:
            async for page in pages:
                for item in page.items():
                    yield item

    async def scroll_pages(
        self,
        where: Where | None = None,
        *,
        order_by: str | None = None,
        limit: int | None = None,
        with_payloads: WithPayloads = True,
        with_vectors: bool = True,
        page_size: int | None = None,
        page_token: str | None = None,
    ) -> AsyncGenerator[Page, None]:
        """As `scroll`, but yields each page whole, with the token that resumes after it."""
        request = items_pb2.ScrollRequest(
            collection=(await self.info()).name,  # Or a switch of an alias would mix two.
            filter=filter_of(where),
            parts=parts_of(with_payloads, with_vectors),
            page_size=_PAGE_SIZE,
        )
        inputs.fill(request, order_by=order_by, page_size=page_size, page_token=page_token)
        left = sys.maxsize if limit is None else inputs.as_int("limit", limit)
        if left < 0:
            raise inputs.invalid("limit", limit, "0 or more")
        while left:
            request.page_size = min(request.page_size, left)
            yield (page := Page(await self._link.call(request, items_pb2.ScrollResponse)))
            if not page.next_page_token:
                return
            request.page_token, left = page.next_page_token, left - len(page.ids)

    async def _with_ids(self, ids: Ids, vectors: ArrayLike) -> tuple[list[str], Numbers]:
        names = inputs.ids_of(ids)
        rows = await self._matrix(vectors, names)
        if len(rows) != len(names):
            raise InvalidArgumentError(
                f"there are {len(names)} ids but {len(rows)} vectors; give one for each"
            )
        return names, rows

    async def _matrix(self, vectors: ArrayLike, ids: Sequence[str] = ()) -> Numbers:
        try:
            return inputs.as_matrix(vectors)
        except inputs.RaggedError:
            info, rows = await self.info(), cast(Iterable[Any], vectors)
            lengths = (len(row) if hasattr(row, "__len__") else 0 for row in rows)
            inputs.refuse(rules.length_fault(lengths, info.dim, info.name), ids)
            raise

    async def _check_new(self, ids: list[str]) -> None:
        """Refuses a split upsert that has a stored id. Each part is checked again as it commits."""
        inputs.refuse(rules.repeat_fault(ids), ids)
        if stored := await self.get(ids, with_payloads=False, with_vectors=False):
            raise AlreadyExistsError(
                f'"{self.name}" already has an item {rules.quoted(stored[0].id)}; give it another'
                ' id, or set existing to "skip" or "replace"'
            )

    async def _check_stored(self, ids: list[str]) -> None:
        """Refuses a split write with an unknown id, before its first part is sent."""
        stored = {item.id for item in await self.get(ids, with_payloads=False, with_vectors=False)}
        if (missing := next((item for item in ids if item not in stored), None)) is not None:
            raise NotFoundError(f'"{self.name}" has no item {rules.quoted(missing)}')

    async def _check_whole(self, rows: Numbers, ids: Sequence[str], parts: list[slice]) -> None:
        """Checks all the vectors of a call that is split, before its first part is sent."""
        if len(parts) > 1:
            check = partial(splitting.check_vectors, rows, ids, parts, await self.info())
            await self._link.transport.offload(check)


def _targets(write: str, ids: Ids | None, where: Where | None) -> tuple[list[str], Filter | None]:
    if (ids is None) == (where is None):
        raise InvalidArgumentError(f"a {write} takes either ids or a filter")
    return [] if ids is None else inputs.ids_of(ids), None if where is None else to_filter(where)
