"""`nearfold.v1.MapService`."""

from dataclasses import dataclass
from typing import ClassVar

from google.protobuf.descriptor import ServiceDescriptor

from nearfold.index.database import AnyDatabase
from nearfold.index.sessions.map import map_session
from nearfold.v1 import maps_pb2 as pb


@dataclass(frozen=True)
class MapService:
    descriptor: ClassVar[ServiceDescriptor] = pb.DESCRIPTOR.services_by_name["MapService"]
    _database: AnyDatabase

    def MapSession(self, request: pb.MapSessionRequest) -> pb.MapSessionResponse:
        with self._database.sessions.open(request.session) as (_, state):
            layout = map_session(state)
        points = [
            pb.MapPoint(id=item, role=pb.Role.Value(f"ROLE_{role.name}"), x=x, y=y)
            for item, role, (x, y) in zip(
                layout.ids, layout.roles, layout.places.tolist(), strict=True
            )
        ]
        return pb.MapSessionResponse(points=points, stress=layout.stress)
