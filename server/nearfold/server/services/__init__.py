"""One class for each service in the protos, with a method for each call. They only translate."""

from typing import ClassVar, Protocol

from google.protobuf.descriptor import ServiceDescriptor

from nearfold.index.database import AnyDatabase
from nearfold.server.config import Config
from nearfold.server.services.collections import CollectionService
from nearfold.server.services.fidelity import FidelityService
from nearfold.server.services.items import ItemService
from nearfold.server.services.maps import MapService
from nearfold.server.services.search import SearchService
from nearfold.server.services.sessions import SessionService


class Service(Protocol):
    descriptor: ClassVar[ServiceDescriptor]


def services_of(database: AnyDatabase, config: Config) -> list[Service]:
    return [
        CollectionService(database, config.read_only),
        ItemService(database),
        SearchService(database, config),
        SessionService(database),
        MapService(database),
        FidelityService(database, config),
    ]
