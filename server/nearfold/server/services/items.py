"""`nearfold.v1.ItemService`."""

from dataclasses import dataclass
from typing import ClassVar

from google.protobuf.descriptor import ServiceDescriptor

from nearfold.index.database import AnyDatabase
from nearfold.index.values.writes import Existing
from nearfold.server.services import decode
from nearfold.server.services.encode import put_items
from nearfold.v1 import items_pb2 as pb

_DEFAULT_PAGE_SIZE = 1000


@dataclass(frozen=True)
class ItemService:
    """Writes items, and reads them by id or by filter."""

    descriptor: ClassVar[ServiceDescriptor] = pb.DESCRIPTOR.services_by_name["ItemService"]
    _database: AnyDatabase

    def Upsert(self, request: pb.UpsertRequest) -> pb.UpsertResponse:
        collection = self._database.collection(request.collection)
        items, existing = decode.upserted(request), decode.existing(request.existing)
        ids, vectors = list(items.ids), decode.vectors(items.vectors)
        found = collection.upsert(
            ids, vectors, list(items.payloads), existing, decode.writer(request)
        )
        if existing is Existing.SKIP:
            return pb.UpsertResponse(added=len(ids) - found, skipped=found)
        return pb.UpsertResponse(added=len(ids) - found, replaced=found)

    def Delete(self, request: pb.DeleteRequest) -> pb.DeleteResponse:
        collection = self._database.collection(request.collection)
        where = decode.where(request, deleting=True)
        deleted = collection.delete(list(request.ids), where, decode.writer(request))
        return pb.DeleteResponse(deleted=deleted)

    def Patch(self, request: pb.PatchRequest) -> pb.PatchResponse:
        collection = self._database.collection(request.collection)
        collection.patch(list(request.ids), list(request.patches), decode.writer(request))
        return pb.PatchResponse()

    def Get(self, request: pb.GetRequest) -> pb.GetResponse:
        collection, reply = self._database.collection(request.collection), pb.GetResponse()
        put_items(reply.items, collection.get(list(request.ids), decode.parts(request.parts)))
        return reply

    def Count(self, request: pb.CountRequest) -> pb.CountResponse:
        collection = self._database.collection(request.collection)
        return pb.CountResponse(count=collection.count(decode.where(request)))

    def Scroll(self, request: pb.ScrollRequest) -> pb.ScrollResponse:
        page, token = self._database.collection(request.collection).scroll(
            decode.where(request),
            decode.parts(request.parts),
            request.page_size if request.HasField("page_size") else _DEFAULT_PAGE_SIZE,
            request.page_token,
        )
        reply = pb.ScrollResponse(next_page_token=token)
        put_items(reply.items, page)
        return reply
