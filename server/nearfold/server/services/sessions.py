"""`nearfold.v1.SessionService`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from google.protobuf.descriptor import ServiceDescriptor

from nearfold.index.collection.base import BaseCollection
from nearfold.index.database import AnyDatabase
from nearfold.index.query.marks import vectors_of
from nearfold.index.sessions.service import DEFAULT_TTL, Session
from nearfold.index.storage.session_store import StoredMark
from nearfold.server.services import decode
from nearfold.server.services.encode import put_hits
from nearfold.v1 import sessions_pb2 as pb
from nearfold.v1.search_pb2 import Example
from nearfold.v1.vectors_pb2 import Vector

_DEFAULT_MIN_RELEVANCE = 0.5


@dataclass(frozen=True)
class SessionService:
    descriptor: ClassVar[ServiceDescriptor] = pb.DESCRIPTOR.services_by_name["SessionService"]
    _database: AnyDatabase

    def StartSession(self, request: pb.StartSessionRequest) -> pb.StartSessionResponse:
        ttl = request.ttl_seconds if request.HasField("ttl_seconds") else DEFAULT_TTL
        session = self._database.sessions.start(
            self._database.collection(request.collection),
            decode.marks(request.examples),
            decode.judged(request),
            method=decode.method(request.method),
            options=decode.options(request.options),
            include=decode.parts(request.parts),
            include_judged=request.include_judged,
            ttl=None if request.never_expire else ttl,
        )
        return pb.StartSessionResponse(session=_described(session))

    def GetSession(self, request: pb.GetSessionRequest) -> pb.GetSessionResponse:
        session = self._database.sessions.get(request.session)
        examples = partial(_examples, self._database.collection(session.collection))
        return pb.GetSessionResponse(
            session=_described(session),
            examples=examples(session.spec.examples),
            relevant=examples([mark for mark in session.marks if mark.relevant]),
            irrelevant=examples([mark for mark in session.marks if not mark.relevant]),
        )

    def Feedback(self, request: pb.FeedbackRequest) -> pb.FeedbackResponse:
        marks = decode.judged(request) + decode.marks(request.withdraw, None)
        session = self._database.sessions.feedback(
            request.session, marks, request.request_id, only_unseen=request.only_unseen
        )
        return pb.FeedbackResponse(session=_described(session))

    def More(self, request: pb.MoreRequest) -> pb.MoreResponse:
        session = self._database.sessions.feedback(
            request.session, [], request.request_id, only_unseen=True
        )
        return pb.MoreResponse(session=_described(session))

    def Undo(self, request: pb.UndoRequest) -> pb.UndoResponse:
        session = self._database.sessions.undo(request.session, request.request_id)
        return pb.UndoResponse(session=_described(session))

    def ScrollSession(self, request: pb.ScrollSessionRequest) -> Iterator[pb.ScrollSessionResponse]:
        bound = (
            request.min_relevance if request.HasField("min_relevance") else _DEFAULT_MIN_RELEVANCE
        )
        for hits in self._database.sessions.scroll(
            request.session, bound, decode.parts(request.parts)
        ):
            reply = pb.ScrollSessionResponse()
            put_hits(reply.hits, hits)
            yield reply

    def CloseSession(self, request: pb.CloseSessionRequest) -> pb.CloseSessionResponse:
        self._database.sessions.store.remove(request.session)
        return pb.CloseSessionResponse()


def _described(session: Session) -> pb.Session:
    message = pb.Session(
        id=session.id, collection=session.collection, round=session.round, ttl_seconds=session.ttl
    )
    put_hits(message.page, session.page)
    return message


def _examples(collection: BaseCollection, marks: Sequence[StoredMark]) -> list[Example]:
    vectors = collection.settings.unscaled(vectors_of(collection, marks))
    return [
        Example(id=mark.id, vector=Vector(packed=vector.tobytes()), source=collection.uid)
        for mark, vector in zip(marks, vectors, strict=True)
    ]
