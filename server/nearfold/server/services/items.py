"""`nearfold.v1.ItemService`."""

from dataclasses import dataclass
from typing import ClassVar

from google.protobuf.descriptor import ServiceDescriptor
from msgspec import json

from nearfold.index.database import AnyDatabase
from nearfold.index.filters import parse_path
from nearfold.index.filters.ordering import Order
from nearfold.index.query.facets import facets, fields
from nearfold.index.values.writes import Existing
from nearfold.server.services import decode
from nearfold.server.services.encode import put_items
from nearfold.v1 import items_pb2 as pb

_DEFAULT_PAGE_SIZE = 1000
_DEFAULT_FACETS = 10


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
        where = decode.where(request, writing=True)
        deleted = collection.delete(list(request.ids), where, decode.writer(request))
        return pb.DeleteResponse(deleted=deleted)

    def Patch(self, request: pb.PatchRequest) -> pb.PatchResponse:
        collection = self._database.collection(request.collection)
        where, writer = decode.where(request, writing=True), decode.writer(request)
        patched = collection.patch(list(request.ids), list(request.patches), where, writer)
        return pb.PatchResponse(patched=patched)

    def UpdateVectors(self, request: pb.UpdateVectorsRequest) -> pb.UpdateVectorsResponse:
        collection = self._database.collection(request.collection)
        vectors, writer = decode.vectors(request.vectors), decode.writer(request)
        collection.update_vectors(list(request.ids), vectors, writer)
        return pb.UpdateVectorsResponse()

    def Get(self, request: pb.GetRequest) -> pb.GetResponse:
        collection, reply = self._database.collection(request.collection), pb.GetResponse()
        put_items(reply.items, collection.get(list(request.ids), decode.parts(request.parts)))
        return reply

    def Count(self, request: pb.CountRequest) -> pb.CountResponse:
        collection = self._database.collection(request.collection)
        return pb.CountResponse(count=collection.count(decode.where(request)))

    def Facets(self, request: pb.FacetsRequest) -> pb.FacetsResponse:
        found = facets(
            self._database.collection(request.collection),
            parse_path(request.field),
            decode.where(request),
            request.limit if request.HasField("limit") else _DEFAULT_FACETS,
        )
        return pb.FacetsResponse(
            facets=[pb.Facet(value=json.encode(value).decode(), count=n) for value, n in found]
        )

    def Fields(self, request: pb.FieldsRequest) -> pb.FieldsResponse:
        found = fields(self._database.collection(request.collection))
        return pb.FieldsResponse(
            fields=[pb.PayloadField(path=f.path, count=f.count, kinds=f.kinds) for f in found]
        )

    def Scroll(self, request: pb.ScrollRequest) -> pb.ScrollResponse:
        page, token = self._database.collection(request.collection).scroll(
            decode.where(request),
            decode.parts(request.parts),
            request.page_size if request.HasField("page_size") else _DEFAULT_PAGE_SIZE,
            request.page_token,
            Order.parse(request.order_by) if request.order_by else None,
        )
        reply = pb.ScrollResponse(next_page_token=token)
        put_items(reply.items, page)
        return reply
