"""`nearfold.v1.CollectionService`."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import ClassVar

from google.protobuf.descriptor import ServiceDescriptor

from nearfold.index.collection.base import BaseCollection
from nearfold.index.collection.snapshot import write_snapshot
from nearfold.index.database import AnyDatabase
from nearfold.index.errors import InvalidInputError
from nearfold.index.kernels.metric import Metric
from nearfold.index.projection import Form
from nearfold.index.values.settings import Settings
from nearfold.server.replica.copies import Copy
from nearfold.server.services import decode
from nearfold.v1 import collections_pb2 as pb

_METRICS = {Metric.L2: pb.METRIC_L2, Metric.COSINE: pb.METRIC_COSINE, Metric.DOT: pb.METRIC_DOT}
_FORMS: dict[Form, "pb.ProjectionForm.ValueType"] = {
    "linear": pb.PROJECTION_FORM_LINEAR,
    "free": pb.PROJECTION_FORM_FREE,
}
_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class CollectionService:
    descriptor: ClassVar[ServiceDescriptor] = pb.DESCRIPTOR.services_by_name["CollectionService"]
    _database: AnyDatabase
    _replica: bool

    def CreateCollection(self, request: pb.CreateCollectionRequest) -> pb.CreateCollectionResponse:
        collection = self._database.create(
            request.name, _settings(request.settings), _shards(request)
        )
        return pb.CreateCollectionResponse(collection=_described(collection))

    def GetCollection(self, request: pb.GetCollectionRequest) -> pb.GetCollectionResponse:
        collection = self._database.collection(request.collection)
        message = _described(collection)
        if self._replica and (copy := Copy.named(collection.name)):
            message.snapshot_age_seconds = max(0, time.time() - copy.taken_at)
        return pb.GetCollectionResponse(collection=message)

    def ListCollections(self, _: pb.ListCollectionsRequest) -> pb.ListCollectionsResponse:
        catalog = self._database.catalog
        names = [entry.name for entry in catalog.entries()]
        return pb.ListCollectionsResponse(names=names, aliases=catalog.aliases())

    def DropCollection(self, request: pb.DropCollectionRequest) -> pb.DropCollectionResponse:
        self._database.drop(request.collection)
        return pb.DropCollectionResponse()

    def BuildIndex(self, request: pb.BuildIndexRequest) -> pb.BuildIndexResponse:
        collection = self._database.collection(request.collection)
        collection.build(decode.vectors(request.queries))
        return pb.BuildIndexResponse(collection=_described(collection))

    def SetAlias(self, request: pb.SetAliasRequest) -> pb.SetAliasResponse:
        self._database.catalog.set_alias(request.alias, request.collection)
        return pb.SetAliasResponse()

    def DropAlias(self, request: pb.DropAliasRequest) -> pb.DropAliasResponse:
        self._database.catalog.drop_alias(request.alias)
        return pb.DropAliasResponse()

    def Snapshot(self, request: pb.SnapshotRequest) -> Iterator[pb.SnapshotResponse]:
        for piece in write_snapshot(self._database.collection(request.collection)):
            for start in range(0, len(piece), _CHUNK_BYTES):
                yield pb.SnapshotResponse(data=piece[start : start + _CHUNK_BYTES])

    def Restore(self, stream: Iterator[pb.RestoreRequest]) -> pb.RestoreResponse:
        first = next(stream, pb.RestoreRequest())
        data = (request.data for request in chain([first], stream))
        collection = self._database.restore(first.name, data, _shards(first))
        return pb.RestoreResponse(collection=_described(collection))


def _shards(request: pb.CreateCollectionRequest | pb.RestoreRequest) -> int | None:
    return request.shards if request.HasField("shards") else None


def _settings(message: pb.CollectionSettings) -> Settings:
    metric = next((name for name, code in _METRICS.items() if code == message.metric), None)
    if metric is None:
        raise InvalidInputError("metric must be METRIC_L2, METRIC_COSINE or METRIC_DOT")
    wanted = message.projection or pb.PROJECTION_FORM_LINEAR
    form = next((name for name, code in _FORMS.items() if code == wanted), None)
    if form is None:
        raise InvalidInputError(f"projection is {wanted}, which is no ProjectionForm")
    given = message.HasField
    return Settings(
        dim=message.dim,
        metric=metric,
        projection=form,
        scales=tuple(message.scales),
        columns=tuple(message.columns),
        reduced_dim=message.reduced_dim if given("reduced_dim") else None,
        m=message.m if given("m") else Settings.m,
        weight_threshold=message.weight_threshold,
    )


def _described(collection: BaseCollection) -> pb.Collection:
    info, settings = collection.info(), collection.settings
    message = pb.Collection(
        name=collection.name,
        settings=pb.CollectionSettings(
            dim=settings.dim,
            metric=_METRICS[settings.metric],
            reduced_dim=settings.reduced_dim,
            projection=_FORMS[settings.projection],
            m=settings.m,
            weight_threshold=settings.weight_threshold,
            scales=settings.scales,
            columns=settings.columns,
        ),
        count=info.count,
        unindexed=info.unindexed,
        deleted=info.deleted,
        disk_bytes=info.disk_bytes,
        shards=[pb.Shard(node=node, count=count) for node, count in info.shards],
    )
    if index := info.index:
        generation = message.generation
        generation.number, generation.projection_version = index.number, index.projection_version
        generation.reduced_dim, generation.lists = index.reduced_dim, index.lists
        generation.bytes = index.bytes
    if info.activity.task or info.activity.error:
        message.activity.task = info.activity.task
        message.activity.progress = info.activity.progress
        message.activity.error = info.activity.error
    return message
