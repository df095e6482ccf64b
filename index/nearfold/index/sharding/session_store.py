"""Keeps each session on the shard that its id hashes to."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain

from nearfold.index.errors import NotFoundError
from nearfold.index.sharding.collection import ShardedCollection
from nearfold.index.sharding.transport import Request, Shard, T
from nearfold.index.storage.session_store import Entry, Round, StoredSession, missing_session

_SEPARATOR = "-"


@dataclass(frozen=True)
class ShardedSessionStore:
    """A `SessionStore`. An id begins with its collection's uid, so any coordinator can route it."""

    _collection: Callable[[str], ShardedCollection]

    def session_id(self, collection: str, token: str) -> str:
        return collection + _SEPARATOR + token

    def create(
        self, collection: str, session_id: str, ttl: float | None, setup: bytes, first: Round
    ) -> StoredSession | None:
        stored = self._send(session_id, Create(session_id, ttl, setup, first))
        return replace(stored, collection=collection) if stored else None

    def load(self, session_id: str, request_id: str = "") -> tuple[StoredSession, bool]:
        stored, done = self._send(session_id, Load(session_id, request_id))
        return replace(stored, collection=_uid_in(session_id)), done

    def newest(self, collection: str, before: Entry, count: int) -> list[Entry]:
        each = self._collection(collection).shards.each(Newest(before, count))
        return sorted(chain(*each), reverse=True)[:count]

    def add_round(self, session: StoredSession, request_id: str, new: Round) -> None:
        self._send(session.id, AddRound(session, request_id, new))

    def remove_round(self, session: StoredSession, request_id: str) -> None:
        self._send(session.id, RemoveRound(session, request_id))

    def keep_alive(self, session: StoredSession) -> None:
        self._send(session.id, KeepAlive(session))

    def remove(self, session_id: str) -> None:
        with suppress(NotFoundError):
            self._send(session_id, Remove(session_id))

    def _send(self, session_id: str, request: Request[T]) -> T:
        try:
            shards = self._collection(_uid_in(session_id)).shards
        except NotFoundError:
            raise missing_session() from None
        (owner,) = shards.holding([session_id])
        return shards.one(owner, request)


def _uid_in(session_id: str) -> str:
    return session_id.partition(_SEPARATOR)[0]


@dataclass(frozen=True)
class Create(Request[StoredSession | None]):
    """Stores a session under the shard's own uid, so that it goes when the shard does."""

    id: str
    ttl: float | None
    spec: bytes
    first: Round

    def run(self, shard: Shard) -> StoredSession | None:
        return shard.sessions.create(shard.collection.uid, self.id, self.ttl, self.spec, self.first)


@dataclass(frozen=True)
class Load(Request[tuple[StoredSession, bool]]):
    id: str
    request_id: str

    def run(self, shard: Shard) -> tuple[StoredSession, bool]:
        return shard.sessions.load(self.id, self.request_id)


@dataclass(frozen=True)
class Newest(Request[list[Entry]]):
    before: Entry
    count: int

    def run(self, shard: Shard) -> list[Entry]:
        return shard.sessions.newest(shard.collection.uid, self.before, self.count)


@dataclass(frozen=True)
class AddRound(Request[None]):
    session: StoredSession
    request_id: str
    new: Round

    def run(self, shard: Shard) -> None:
        shard.sessions.add_round(self.session, self.request_id, self.new)


@dataclass(frozen=True)
class RemoveRound(Request[None]):
    session: StoredSession
    request_id: str

    def run(self, shard: Shard) -> None:
        shard.sessions.remove_round(self.session, self.request_id)


@dataclass(frozen=True)
class KeepAlive(Request[None]):
    session: StoredSession

    def run(self, shard: Shard) -> None:
        shard.sessions.keep_alive(self.session)


@dataclass(frozen=True)
class Remove(Request[None]):
    id: str

    def run(self, shard: Shard) -> None:
        shard.sessions.remove(self.id)
