"""`nearfold.v1.SessionService`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message

from nearfold.index.collection.base import BaseCollection
from nearfold.index.database import AnyDatabase
from nearfold.index.query.marks import vectors_of
from nearfold.index.sessions.listing import list_sessions
from nearfold.index.sessions.remaining import remaining
from nearfold.index.sessions.service import DEFAULT_TTL, Guard, Session, token_of
from nearfold.index.storage.session_store import StoredMark
from nearfold.server.services import decode, encode_options
from nearfold.server.services.encode import put_hits
from nearfold.v1 import sessions_pb2 as pb
from nearfold.v1.search_pb2 import Example
from nearfold.v1.vectors_pb2 import Vector

_DEFAULT_MIN_RELEVANCE = 0.5
_DEFAULT_SAMPLE_SIZE = 200
_DEFAULT_PAGE_SIZE = 100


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
            text=request.text if request.HasField("text") else None,
            method=decode.method(request.method),
            options=decode.options(request.options),
            include=decode.parts(request.parts),
            include_judged=request.include_judged,
            ttl=None if request.never_expire else ttl,
            token=token_of(request.request_id, request.SerializeToString(deterministic=True)),
        )
        return pb.StartSessionResponse(session=_described(session))

    def GetSession(self, request: pb.GetSessionRequest) -> pb.GetSessionResponse:
        session = self._database.sessions.get(request.session)
        spec, collection = session.spec, self._database.collection(session.collection)
        examples = partial(_examples, collection, omit_vectors=request.omit_vectors)
        return pb.GetSessionResponse(
            session=_described(session),
            examples=examples(spec.examples),
            relevant=examples([mark for mark in session.marks if mark.relevant]),
            irrelevant=examples([mark for mark in session.marks if not mark.relevant]),
            options=encode_options.options(spec.options),
            parts=encode_options.parts(spec.include),
            method=encode_options.method(spec.method),
            include_judged=spec.include_judged,
            sample=session.sample,
        )

    def Feedback(self, request: pb.FeedbackRequest) -> pb.FeedbackResponse:
        session = self._database.sessions.feedback(
            request.session,
            decode.judged(request) + decode.marks(request.withdraw, None),
            _guard(request),
            only_unseen=request.only_unseen,
            keep_page=request.keep_page,
        )
        return pb.FeedbackResponse(session=_described(session))

    def More(self, request: pb.MoreRequest) -> pb.MoreResponse:
        session = self._database.sessions.feedback(
            request.session, [], _guard(request), only_unseen=True
        )
        return pb.MoreResponse(session=_described(session))

    def Undo(self, request: pb.UndoRequest) -> pb.UndoResponse:
        session = self._database.sessions.undo(request.session, _guard(request))
        return pb.UndoResponse(session=_described(session))

    def SampleSession(self, request: pb.SampleSessionRequest) -> pb.SampleSessionResponse:
        size = request.size if request.HasField("size") else _DEFAULT_SAMPLE_SIZE
        session = self._database.sessions.sample(
            request.session, size, _guard(request), **decode.given(request, "seed")
        )
        return pb.SampleSessionResponse(session=_described(session))

    def EstimateRemaining(
        self, request: pb.EstimateRemainingRequest
    ) -> pb.EstimateRemainingResponse:
        with self._database.sessions.open(request.session) as (_, state):
            return pb.EstimateRemainingResponse(**vars(remaining(state)))

    def ScrollSession(self, request: pb.ScrollSessionRequest) -> Iterator[pb.ScrollSessionResponse]:
        include = decode.parts(request.parts)
        for hits in self._database.sessions.scroll(
            request.session, _min_relevance(request), include
        ):
            reply = pb.ScrollSessionResponse()
            put_hits(reply.hits, hits)
            yield reply

    def ListSessionItems(self, request: pb.ListSessionItemsRequest) -> pb.ListSessionItemsResponse:
        hits, token = self._database.sessions.items(
            request.session,
            _min_relevance(request),
            decode.parts(request.parts),
            _page_size(request),
            request.page_token,
        )
        reply = pb.ListSessionItemsResponse(next_page_token=token)
        put_hits(reply.hits, hits)
        return reply

    def ListSessions(self, request: pb.ListSessionsRequest) -> pb.ListSessionsResponse:
        store, collection = (
            self._database.sessions.store,
            self._database.collection(request.collection),
        )
        summaries, token = list_sessions(
            store, collection.uid, _page_size(request), request.page_token
        )
        return pb.ListSessionsResponse(
            sessions=[pb.SessionSummary(**vars(summary)) for summary in summaries],
            next_page_token=token,
        )

    def CloseSession(self, request: pb.CloseSessionRequest) -> pb.CloseSessionResponse:
        self._database.sessions.store.remove(request.session)
        return pb.CloseSessionResponse()


def _guard(request: Message) -> Guard:
    return Guard(**decode.given(request, "request_id", "expected_version"))


def _page_size(request: pb.ListSessionsRequest | pb.ListSessionItemsRequest) -> int:
    return request.page_size if request.HasField("page_size") else _DEFAULT_PAGE_SIZE


def _min_relevance(request: pb.ScrollSessionRequest | pb.ListSessionItemsRequest) -> float:
    return request.min_relevance if request.HasField("min_relevance") else _DEFAULT_MIN_RELEVANCE


def _described(session: Session) -> pb.Session:
    message = pb.Session(
        id=session.id,
        collection=session.collection,
        round=session.round,
        ttl_seconds=session.ttl,
        version=session.version,
        page_is_sample=session.page_is_sample,
        text=session.spec.text or "",
    )
    put_hits(message.page, session.page)
    return message


def _examples(
    collection: BaseCollection, marks: Sequence[StoredMark], *, omit_vectors: bool
) -> list[Example]:
    vectors = collection.settings.unscaled(vectors_of(collection, marks))
    return [
        Example(id=mark.id)
        if omit_vectors and mark.id is not None
        else Example(id=mark.id, vector=Vector(packed=vector.tobytes()), source=collection.uid)
        for mark, vector in zip(marks, vectors, strict=True)
    ]
