"""The asyncio client: a server's collections, aliases and sessions."""

import copy
import os
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import ClassVar, Self

from numpy.typing import ArrayLike

from nearfold.client.channels import Channels
from nearfold.client.collection import AsyncCollection
from nearfold.client.inputs import as_text, fill
from nearfold.client.link import Link
from nearfold.client.session import AsyncSession
from nearfold.client.settings import settings_of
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
    """`Client` for asyncio. It keeps connections for each event loop that uses it."""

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

    def __copy__(self) -> Self:
        return copy.deepcopy(self)  # A copy has its own connections, and is closed apart.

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
        projection: str | None = None,
        m: int | None = None,
        weight_threshold: float | None = None,
        scales: ArrayLike | None = None,
        columns: Iterable[str] = (),
        text_fields: Iterable[str] = (),
        language: str | None = None,
        model: str | None = None,
        shards: int | None = None,
        exist_ok: bool = False,
    ) -> AsyncCollection:
        """Creates a collection of vectors with `dim` values. `metric` is "l2", "cosine" or "dot".

        `text_fields` are the payload fields that `search(text=...)` looks in, by the stems of
        `language`, which is "english" unless given. `model` records what made the vectors.
        With `exist_ok`, a collection of that name is returned if it agrees with what is given here.
        For the rest, see docs/client.md.
        """
        collection = self.collection(name)
        settings = settings_of(
            dim=dim,
            metric=metric,
            reduced_dim=reduced_dim,
            projection=projection,
            m=m,
            weight_threshold=weight_threshold,
            scales=scales,
            columns=columns,
            text_fields=text_fields,
            language=language,
            model=model,
        )
        request = pb.CreateCollectionRequest(name=name, settings=settings)
        fill(request, shards=shards, exist_ok=exist_ok)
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
