"""`nearfold.v1.SearchService`."""

from collections.abc import Sequence
from functools import lru_cache
from typing import ClassVar

from google.protobuf.descriptor import ServiceDescriptor

from nearfold.index.database import AnyDatabase
from nearfold.index.errors import InvalidInputError
from nearfold.index.query.marks import Mark
from nearfold.index.query.search import search, search_from
from nearfold.index.values.options import Include, SearchOptions
from nearfold.index.values.results import Hits
from nearfold.server.rpc.admission import await_arrivals
from nearfold.server.rpc.batching import Batcher
from nearfold.server.services import decode
from nearfold.server.services.encode import put_hits, put_vectors
from nearfold.v1 import items_pb2
from nearfold.v1 import search_pb2 as pb

_MAX_CACHED_BYTES = 512  # Most callers repeat a few short sets of options.


class SearchService:
    """Searches. Plain ones that arrive together, with the same options, run as one batch."""

    descriptor: ClassVar[ServiceDescriptor] = pb.DESCRIPTOR.services_by_name["SearchService"]

    def __init__(self, database: AnyDatabase) -> None:
        self._database = database
        self._batcher = Batcher(self._search_together, await_arrivals)

    def Search(self, request: pb.SearchRequest) -> pb.SearchResponse:
        query = request.WhichOneof("query")
        if query is None:
            raise InvalidInputError("a search needs a `vector`, or `like` with an item's id")
        if query == "like" or request.relevant or request.irrelevant or request.HasField("method"):
            hits = self._search_from(request, query)
        else:
            hits = self._batcher.answer((request.collection, _batch_key(request)), request)
        reply = pb.SearchResponse()
        put_hits(reply.hits, hits)
        return reply

    def SearchBatch(self, request: pb.SearchBatchRequest) -> pb.SearchBatchResponse:
        hits = search(
            self._database.collection(request.collection),
            decode.vectors(request.vectors),
            decode.options(request.options),
            decode.parts(request.parts),
        )
        reply = pb.SearchBatchResponse(counts=hits.counts)
        put_hits(reply.hits, hits)
        return reply

    def Project(self, request: pb.ProjectRequest) -> pb.ProjectResponse:
        collection = self._database.collection(request.collection)
        images, version = collection.project(decode.vectors(request.vectors))
        reply = pb.ProjectResponse(projection_version=version)
        put_vectors(reply.images, images)
        return reply

    def _search_from(self, request: pb.SearchRequest, query: str) -> Hits:
        return search_from(
            self._database.collection(request.collection),
            Mark(request.like) if query == "like" else Mark(None, decode.vector(request.vector)),
            decode.judged(request),
            decode.method(request.method),
            decode.options(request.options),
            decode.parts(request.parts),
        )

    def _search_together(self, requests: Sequence[pb.SearchRequest]) -> list[Hits]:
        """Answers requests that differ only in their vectors."""
        collection, key = self._database.collection(requests[0].collection), _batch_key(requests[0])
        decode_key = _decode_key_cached if sum(map(len, key)) <= _MAX_CACHED_BYTES else _decode_key
        queries = [decode.vector(request.vector) for request in requests]
        return search(collection, queries, *decode_key(*key)).by_query()


def _batch_key(request: pb.SearchRequest) -> tuple[bytes, bytes]:
    """What searches of one collection must share to run as one batch."""
    return request.options.SerializeToString(), request.parts.SerializeToString()


def _decode_key(options: bytes, parts: bytes) -> tuple[SearchOptions, Include]:
    return (
        decode.options(pb.SearchOptions.FromString(options)),
        decode.parts(items_pb2.Parts.FromString(parts)),
    )


_decode_key_cached = lru_cache(maxsize=256)(_decode_key)
