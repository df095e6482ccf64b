"""Keeps each session on the shard that its id hashes to."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from nearfold.index.errors import NotFoundError
from nearfold.index.sharding.collection import ShardedCollection
from nearfold.index.sharding.transport import Job, T
from nearfold.index.storage.session_store import (
    Round,
    StoredSession,
    missing_session,
    new_session_id,
)

_SEPARATOR = "-"


@dataclass(frozen=True)
class ShardedSessionStore:
    """See `SessionStore`. An id begins with its collection's uid, so any front
    can find the shard."""

    _collection: Callable[[str], ShardedCollection]

    def create(
        self, collection: str, ttl: float | None, setup: bytes, first: Round
    ) -> StoredSession:
        name = collection + _SEPARATOR + new_session_id()
        # Under the shard's own uid, so that it goes when the shard does.
        stored = self._at_home(
            name, lambda it: it.sessions.create(it.collection.uid, ttl, setup, first, name)
        )
        return replace(stored, collection=collection)

    def load(self, session_id: str, request_id: str = "") -> tuple[StoredSession, bool]:
        stored, done = self._at_home(
            session_id, lambda it: it.sessions.load(session_id, request_id)
        )
        return replace(stored, collection=_uid_in(session_id)), done

    def add_round(self, session: StoredSession, request_id: str, new: Round) -> None:
        self._at_home(session.id, lambda it: it.sessions.add_round(session, request_id, new))

    def remove_round(self, session: StoredSession, request_id: str) -> None:
        self._at_home(session.id, lambda it: it.sessions.remove_round(session, request_id))

    def keep_alive(self, session: StoredSession) -> None:
        self._at_home(session.id, lambda it: it.sessions.keep_alive(session))

    def remove(self, session_id: str) -> None:
        with suppress(NotFoundError):
            self._at_home(session_id, lambda it: it.sessions.remove(session_id))

    def _at_home(self, session_id: str, job: Job[T]) -> T:
        try:
            shards = self._collection(_uid_in(session_id)).shards
        except NotFoundError:
            raise missing_session() from None
        (home,) = shards.holding([session_id])
        return shards.one(home, job)


def _uid_in(session_id: str) -> str:
    return session_id.partition(_SEPARATOR)[0]
