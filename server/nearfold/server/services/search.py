"""`nearfold.v1.SearchService`."""

from typing import ClassVar

from google.protobuf.descriptor import ServiceDescriptor

from nearfold.index.database import AnyDatabase
from nearfold.index.errors import InvalidInputError
from nearfold.index.query.search import search
from nearfold.index.values.validation import check_range
from nearfold.server.config import Config
from nearfold.server.rpc.methods import MAX_SEARCHES
from nearfold.server.services import decode
from nearfold.server.services.batching import Batch, BatchRunner
from nearfold.server.services.encode import put_hits, put_vectors
from nearfold.v1 import search_pb2 as pb


class SearchService:
    """Searches, alone and in batches."""

    descriptor: ClassVar[ServiceDescriptor] = pb.DESCRIPTOR.services_by_name["SearchService"]

    def __init__(self, database: AnyDatabase, config: Config) -> None:
        self._database, self._config, self._runner = database, config, BatchRunner(database)

    def Search(self, request: pb.SearchRequest) -> pb.SearchResponse:
        reply = pb.SearchResponse()
        put_hits(reply.hits, self._runner.run(Batch.of([request])[0]))
        return reply

    def SearchMany(self, request: pb.SearchManyRequest) -> pb.SearchManyResponse:
        check_range("the number of searches", len(request.searches), 0, MAX_SEARCHES)
        reply = pb.SearchManyResponse(worker=self._config.worker, workers=self._config.workers)
        self._runner.answer_all(Batch.of(request.searches), reply)
        return reply

    def SearchBatch(self, request: pb.SearchBatchRequest) -> pb.SearchBatchResponse:
        collection = self._database.collection(request.collection)
        options, include = decode.options(request.options), decode.parts(request.parts)
        if not request.queries:
            hits = search(collection, decode.vectors(request.vectors), options, include)
        elif request.HasField("vectors"):
            raise InvalidInputError("a batch takes `vectors` or `queries`, not both")
        else:
            vectors, texts, filters = decode.queries(request.queries)
            hits = search(collection, vectors, options, include, texts, filters)
        reply = pb.SearchBatchResponse(counts=hits.counts)
        put_hits(reply.hits, hits)
        return reply

    def Project(self, request: pb.ProjectRequest) -> pb.ProjectResponse:
        collection = self._database.collection(request.collection)
        images, version = collection.project(decode.vectors(request.vectors))
        reply = pb.ProjectResponse(projection_version=version)
        put_vectors(reply.images, images)
        return reply
