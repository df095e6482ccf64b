"""The asyncio client: a server's collections, aliases and sessions."""

import os
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import ClassVar, Self

from numpy.typing import ArrayLike

from nearfold.client.channels import Channels
from nearfold.client.collection import AsyncCollection
from nearfold.client.info import METRICS, PROJECTIONS
from nearfold.client.inputs import as_choice, as_float32, as_numbers, as_text, fill
from nearfold.client.link import Link
from nearfold.client.session import AsyncSession
from nearfold.client.tls import Tls
from nearfold.client.transports import Asyncio, Transport
from nearfold.v1 import collections_pb2 as pb
from nearfold.v1.sessions_pb2 import GetSessionRequest, GetSessionResponse

DEFAULT_ADDRESS = "127.0.0.1:7450"
DEFAULT_TIMEOUT = 60.0
DEFAULT_RETRY_FOR = 10.0
"""Seconds: long enough for a server to restart."""
_CHUNK_BYTES = 1 << 20


class AsyncClient:
    """`Client` for asyncio. It belongs to the event loop that makes its first call."""

    _transport: ClassVar[Transport] = Asyncio()

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        api_key: str | None = None,
        tls: bool | Tls = False,
        connections: int = 1,
        timeout: float | None = DEFAULT_TIMEOUT,
        retry_for: float = DEFAULT_RETRY_FOR,
    ) -> None:
        """Connects to HOST:PORT on first use.

        `api_key` is NEARFOLD_API_KEY unless given. `tls=True` trusts the system's roots; a `Tls`
        names other files. Calls take turns over `connections`, each of which reaches one worker;
        concurrent searches open more, until every worker is reached.
        `timeout` is the deadline of each request, and `retry_for` is how long one that is safe to
        repeat is tried again, both in seconds.
        """
        channels = Channels(self._transport, address, api_key, tls, connections)
        self._link = Link(channels, timeout, retry_for)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the connections, and cancels any calls still on them."""
        await self._link.channels.close()

    async def create_collection(
        self,
        name: str,
        dim: int,
        metric: str = "cosine",
        *,
        reduced_dim: int | None = None,
        projection: str = "linear",
        m: int | None = None,
        weight_threshold: float | None = None,
        scales: ArrayLike | None = None,
        columns: Iterable[str] = (),
        shards: int | None = None,
    ) -> AsyncCollection:
        """Creates a collection of vectors with `dim` values. `metric` is "l2", "cosine" or "dot".

        `scales` has a divisor for each dimension, which the server applies to items and queries.
        `columns` names the dimensions. `shards` is for a server on Ray, where the default is one
        for each node. For the rest, see docs/client.md.
        """
        collection = self.collection(name)
        settings = fill(
            pb.CollectionSettings(),
            dim=dim,
            metric=as_choice("metric", metric, METRICS),
            reduced_dim=reduced_dim,
            projection=as_choice("projection", projection, PROJECTIONS),
            m=m,
            weight_threshold=weight_threshold,
        )
        if scales is not None:
            settings.scales.extend(as_float32(as_numbers(scales, "scales")).ravel().tolist())
        settings.columns.extend([as_text("a column", each) for each in columns])
        request = fill(pb.CreateCollectionRequest(name=name, settings=settings), shards=shards)
        await self._link.call(request, pb.CreateCollectionResponse)
        return collection

    def collection(self, name: str) -> AsyncCollection:
        """A handle on a collection or alias. It makes no call, so a wrong name fails on use."""
        return AsyncCollection(self._link, as_text("name", name))

    async def list_collections(self) -> list[str]:
        """The names of the collections, without the aliases."""
        return list((await self._listing()).names)

    async def drop_collection(self, name: str) -> None:
        """Removes a collection with its files and sessions."""
        request = pb.DropCollectionRequest(collection=as_text("name", name))
        await self._link.call(request, pb.DropCollectionResponse)

    async def set_alias(self, alias: str, collection: str) -> None:
        """Creates the alias, or switches it in one step."""
        request = fill(pb.SetAliasRequest(), alias=alias, collection=collection)
        await self._link.call(request, pb.SetAliasResponse)

    async def list_aliases(self) -> dict[str, str]:
        """Each alias, with the collection that it points to."""
        return dict(sorted((await self._listing()).aliases.items()))

    async def drop_alias(self, alias: str) -> None:
        """Removes an alias, and leaves its collection."""
        await self._link.call(fill(pb.DropAliasRequest(), alias=alias), pb.DropAliasResponse)

    async def restore(
        self,
        name: str,
        path: str | os.PathLike[str],
        *,
        shards: int | None = None,
        timeout: float | None = None,
    ) -> AsyncCollection:
        """Creates a collection from a file that `snapshot` saved, on any server."""
        collection = self.collection(name)
        with Path(path).open("rb") as file:
            first = fill(pb.RestoreRequest(name=name), shards=shards)
            chunks = iter(lambda: file.read(_CHUNK_BYTES), b"")
            requests = chain([first], (pb.RestoreRequest(data=data) for data in chunks))
            await self._link.send(requests, pb.RestoreResponse, timeout)
        return collection

    async def session(self, session_id: str) -> AsyncSession:
        """Resumes a session by its id, wherever it was started."""
        request = GetSessionRequest(session=as_text("session_id", session_id))
        reply = await self._link.call(request, GetSessionResponse)
        return AsyncSession(self._link, reply.session)

    async def _listing(self) -> pb.ListCollectionsResponse:
        return await self._link.call(pb.ListCollectionsRequest(), pb.ListCollectionsResponse)
