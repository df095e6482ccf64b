"""Every method that a worker serves: the right that it needs, and the queue that it joins.

A new RPC needs its proto, a method of the same name in `services/`, and a row in `POLICIES`.
"""

import math
import pkgutil
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any, NamedTuple

from google.protobuf.descriptor import MethodDescriptor

from nearfold import v1
from nearfold.server.auth import Right

SEARCH_MANY = "SearchMany"
MAX_SEARCHES = 1000
"""In one call of `SearchMany`."""


class QueueSpec(NamedTuple):
    """The limits of one admission queue, in each worker."""

    name: str
    slots: int
    """The most calls that run at once."""
    max_wait: float = math.inf
    """A call that has queued for more seconds than this is shed."""
    capacity: int | None = None
    """The most calls that can queue. None for the server's `max_queue`."""


SEARCH = QueueSpec("search", 16, max_wait=1.0)
BULK = QueueSpec("bulk", 4, max_wait=5.0)
SESSION = QueueSpec("session", 8, max_wait=2.0)
WRITE = QueueSpec("write", 4, max_wait=10.0)
STREAM = QueueSpec("stream", 16, max_wait=10.0)
LONG = QueueSpec("long", 16, capacity=16)  # These wait for a build, or scan many times over.


class Policy(NamedTuple):
    """The right that a method's caller needs, and the queue that its calls join."""

    right: Right
    queue: QueueSpec


POLICIES = {
    name: Policy(right, queue)
    for right, queue, names in [
        (Right.READ, SEARCH, ["Search", SEARCH_MANY, "Get", "Count"]),
        (Right.READ, SEARCH, ["GetCollection", "ListCollections", "GetFidelity"]),
        (Right.READ, BULK, ["SearchBatch", "Scroll", "Facets", "Fields"]),
        (Right.READ, STREAM, ["Snapshot"]),
        (Right.READ, LONG, ["Evaluate", "Project"]),
        (Right.SESSIONS, SESSION, ["StartSession", "GetSession", "MapSession", "CloseSession"]),
        (Right.SESSIONS, SESSION, ["Feedback", "More", "Undo", "EstimateRemaining"]),
        (Right.SESSIONS, BULK, ["SampleSession", "ListSessionItems"]),
        (Right.SESSIONS, STREAM, ["ScrollSession"]),
        (Right.SESSIONS, LONG, ["EvaluateSession"]),
        (Right.WRITE, WRITE, ["Upsert", "Patch", "UpdateVectors", "Delete", "ConfigureCollection"]),
        (Right.WRITE, WRITE, ["CreateCollection", "DropCollection", "SetAlias", "DropAlias"]),
        (Right.WRITE, BULK, ["ListSessions"]),
        (Right.WRITE, STREAM, ["Restore"]),
        (Right.WRITE, LONG, ["BuildIndex", "Compact"]),
        (Right.NONE, QueueSpec("health", 16, capacity=1024), ["Check", "Watch"]),
        (Right.READ, QueueSpec("reflection", 8, capacity=1024), ["ServerReflectionInfo"]),
    ]
    for name in names
}


def calls_in(method: str, headers: Mapping[str, Any]) -> tuple[str, int]:
    """What an unread call counts as, in queues and metrics: a method, and how many calls of it."""
    if method != SEARCH_MANY:
        return method, 1
    count = headers.get(v1.SEARCH_COUNT, "")[:9]
    return "Search", min(max(int(count), 1), MAX_SEARCHES) if count.isdecimal() else 1


def all_methods() -> Iterator[MethodDescriptor]:
    """The methods of Nearfold's own protos."""
    for module in pkgutil.iter_modules(v1.__path__):
        if module.name.endswith("_pb2"):
            file = import_module(f"{v1.__name__}.{module.name}").DESCRIPTOR
            for service in file.services_by_name.values():
                yield from service.methods


def path_of(method: MethodDescriptor) -> str:
    """The method's path, which is the same over gRPC and HTTP."""
    return f"/{method.containing_service.full_name}/{method.name}"
