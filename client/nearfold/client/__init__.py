"""The Python client. See docs/client.md."""

from nearfold import __version__
from nearfold.client.blocking import Client, Collection, Session
from nearfold.client.client import AsyncClient
from nearfold.client.collection import AsyncCollection
from nearfold.client.errors import (
    AlreadyExistsError,
    DataLossError,
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    NearfoldError,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
)
from nearfold.client.info import Info, Shard
from nearfold.client.reports import LiveFidelity, Report, StageFidelity
from nearfold.client.results import Facet, Field, Hit, Hits, Item, Mark, Marks, Page, Upserted
from nearfold.client.session import AsyncSession, Remaining, SessionSummary
from nearfold.client.tls import Tls

__all__ = [
    "AlreadyExistsError",
    "AsyncClient",
    "AsyncCollection",
    "AsyncSession",
    "Client",
    "Collection",
    "DataLossError",
    "DeadlineExceededError",
    "Facet",
    "FailedPreconditionError",
    "Field",
    "Hit",
    "Hits",
    "Info",
    "InvalidArgumentError",
    "Item",
    "LiveFidelity",
    "Mark",
    "Marks",
    "NearfoldError",
    "NotFoundError",
    "Page",
    "PermissionDeniedError",
    "Remaining",
    "Report",
    "ResourceExhaustedError",
    "Session",
    "SessionSummary",
    "Shard",
    "StageFidelity",
    "Tls",
    "UnauthenticatedError",
    "UnavailableError",
    "Upserted",
    "__version__",
]
