"""A collection's description."""

from dataclasses import dataclass
from typing import Self

from nearfold.client.link import Link
from nearfold.v1 import collections_pb2 as pb

METRICS = {"l2": pb.METRIC_L2, "cosine": pb.METRIC_COSINE, "dot": pb.METRIC_DOT}
PROJECTIONS = {"linear": pb.PROJECTION_FORM_LINEAR, "free": pb.PROJECTION_FORM_FREE}


@dataclass(frozen=True)
class Shard:
    """One shard of a collection: its node, and how many items it holds."""

    node: str
    count: int


@dataclass(frozen=True, kw_only=True)
class Info:
    """A collection's settings and state. The fields about its index are None before a build."""

    name: str
    dim: int
    metric: str
    scales: tuple[float, ...] | None
    """What each column is divided by, if the collection is scaled."""
    columns: tuple[str, ...] | None
    """The dimensions' names, if it was given any."""
    text_fields: tuple[str, ...]
    """The payload fields that a search by text looks in."""
    language: str
    model: str | None
    """The embedding model that made the vectors, if one was named."""
    projection: str
    m: int
    weight_threshold: float
    fixed_reduced_dim: int | None
    """The `reduced_dim` that it was given. None when each build chooses one."""
    count: int
    unindexed: int
    """Items not in the index yet. They are searchable all the same."""
    deleted: int
    """Deleted or replaced vectors that still take space."""
    disk_bytes: int
    shards: tuple[Shard, ...]
    """In order of number. Empty on a server without Ray."""
    reduced_dim: int | None
    projection_version: int | None
    generation: int | None
    index_bytes: int | None
    task: str | None
    """What maintenance is doing: "building", "folding", "compacting" or "indexing text"."""
    progress: float | None
    error: str | None
    """Why the task failed, if it did. It is tried again later. It also names damaged items."""
    snapshot_age_seconds: float | None
    """On a replica, how long ago its data was saved."""

    @classmethod
    def of(cls, message: pb.Collection) -> Self:
        settings, generation, activity = message.settings, message.generation, message.activity
        return cls(
            name=message.name,
            dim=settings.dim,
            metric=next(name for name, code in METRICS.items() if code == settings.metric),
            projection=next(k for k, code in PROJECTIONS.items() if code == settings.projection),
            scales=tuple(settings.scales) or None,
            columns=tuple(settings.columns) or None,
            text_fields=tuple(settings.text_fields),
            language=settings.language,
            model=settings.model or None,
            m=settings.m,
            weight_threshold=settings.weight_threshold,
            fixed_reduced_dim=settings.reduced_dim or None,
            count=message.count,
            unindexed=message.unindexed,
            deleted=message.deleted,
            disk_bytes=message.disk_bytes,
            shards=tuple(Shard(shard.node, shard.count) for shard in message.shards),
            reduced_dim=generation.reduced_dim or settings.reduced_dim or None,
            projection_version=generation.projection_version or None,
            generation=generation.number or None,
            index_bytes=generation.bytes or None,
            task=activity.task or None,
            progress=activity.progress if activity.task else None,
            error=activity.error or None,
            snapshot_age_seconds=(
                message.snapshot_age_seconds if message.HasField("snapshot_age_seconds") else None
            ),
        )


async def fetch_info(link: Link, name: str) -> Info:
    reply = await link.call(pb.GetCollectionRequest(collection=name), pb.GetCollectionResponse)
    return Info.of(reply.collection)
