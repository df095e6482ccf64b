"""`nearfold.v1.ItemService`."""

from dataclasses import dataclass
from typing import ClassVar

from google.protobuf.descriptor import ServiceDescriptor

from nearfold.index.database import AnyDatabase
from nearfold.index.storage.writes import Existing
from nearfold.server import requests
from nearfold.server.replies import put_items
from nearfold.v1 import items_pb2 as pb

_DEFAULT_PAGE_SIZE = 1000


@dataclass(frozen=True)
class ItemService:
    descriptor: ClassVar[ServiceDescriptor] = pb.DESCRIPTOR.services_by_name["ItemService"]
    _database: AnyDatabase

    def Upsert(self, request: pb.UpsertRequest) -> pb.UpsertResponse:
        collection, items = self._database.collection(request.collection), request.items
        existing = requests.existing(request.existing)
        found = collection.upsert(
            list(items.ids),
            requests.vectors(items.vectors),
            list(items.payloads),
            existing,
            requests.writer(request),
        )
        if existing is Existing.SKIP:
            return pb.UpsertResponse(added=len(items.ids) - found, skipped=found)
        return pb.UpsertResponse(added=len(items.ids) - found, replaced=found)

    def Delete(self, request: pb.DeleteRequest) -> pb.DeleteResponse:
        collection = self._database.collection(request.collection)
        where = requests.where(request, deleting=True)
        deleted = collection.delete(list(request.ids), where, requests.writer(request))
        return pb.DeleteResponse(deleted=deleted)

    def Patch(self, request: pb.PatchRequest) -> pb.PatchResponse:
        self._database.collection(request.collection).patch(
            list(request.ids), list(request.patches), requests.writer(request)
        )
        return pb.PatchResponse()

    def Get(self, request: pb.GetRequest) -> pb.GetResponse:
        collection, reply = self._database.collection(request.collection), pb.GetResponse()
        put_items(reply.items, collection.get(list(request.ids), requests.parts(request.parts)))
        return reply

    def Count(self, request: pb.CountRequest) -> pb.CountResponse:
        collection = self._database.collection(request.collection)
        return pb.CountResponse(count=collection.count(requests.where(request)))

    def Scroll(self, request: pb.ScrollRequest) -> pb.ScrollResponse:
        page, token = self._database.collection(request.collection).scroll(
            requests.where(request),
            requests.parts(request.parts),
            request.page_size if request.HasField("page_size") else _DEFAULT_PAGE_SIZE,
            request.page_token,
        )
        reply = pb.ScrollResponse(next_page_token=token)
        put_items(reply.items, page)
        return reply
