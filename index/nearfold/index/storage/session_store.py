"""Feedback sessions on disk, each a list of rounds.

A session holds ids and vectors, never slots, so no change to its collection can break it.
"""

import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import apsw
import msgspec

from nearfold.index.errors import DiskError, EngineError, InvalidInputError, NotFoundError
from nearfold.index.limits import MAX_SESSIONS
from nearfold.index.storage.disk.files import COLLECTIONS
from nearfold.index.storage.disk.sqlite import Sqlite
from nearfold.index.storage.formats import Format

SCHEMA = """
CREATE TABLE sessions(
    key INTEGER PRIMARY KEY AUTOINCREMENT,  -- When it was started, in microseconds. See `Entry`.
    id TEXT NOT NULL UNIQUE,
    collection TEXT NOT NULL,   -- Its uid, so that the session stays there when an alias moves.
    ttl REAL,                   -- Seconds. NULL: it never expires.
    expires REAL,
    version INTEGER NOT NULL    -- Rises with every change to its rounds.
) STRICT;
CREATE INDEX sessions_by_expiry ON sessions(expires);
CREATE TABLE setups(
    key INTEGER PRIMARY KEY REFERENCES sessions ON DELETE CASCADE,
    setup BLOB NOT NULL         -- `SessionSpec` as MessagePack.
) STRICT;
CREATE TABLE rounds(
    key INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
    number INTEGER NOT NULL,
    round BLOB NOT NULL,        -- `Round` as MessagePack.
    PRIMARY KEY (key, number)
) STRICT;
CREATE TABLE requests(
    key INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
    id TEXT NOT NULL,
    PRIMARY KEY (key, id)
) STRICT, WITHOUT ROWID;

CREATE TABLE total(sessions INTEGER NOT NULL) STRICT;
INSERT INTO total VALUES (0);
CREATE TRIGGER count_new AFTER INSERT ON sessions BEGIN
    UPDATE total SET sessions = sessions + 1;
END;
CREATE TRIGGER count_gone AFTER DELETE ON sessions BEGIN
    UPDATE total SET sessions = sessions - 1;
END
"""

_REMOVALS_PER_COMMIT = 500
_KEYS_PER_SECOND = 1_000_000
_LEAST_TIMED_KEY = 10**15  # In 2001. The first releases counted their keys from 1.


class StoredMark(msgspec.Struct, frozen=True):
    """A mark or an example, with its vector as float32 bytes."""

    id: str | None
    vector: bytes
    relevant: bool | None  # None withdraws an earlier mark.


class Draw(msgspec.Struct, frozen=True):
    """How a sample was drawn. Each list has a value for each of its items."""

    ranks: list[float]
    """About how many unmarked items ranked above the item."""
    weights: list[float]
    """The inverse of its chance of being drawn."""
    max_weight: float
    """The largest weight that any item could have had."""
    population: int
    """How many items the session's options allowed, marked or not."""
    sketch: bytes
    """The lowest hashes of those items' ids, as uint64. Later arrivals show against them."""


class Round(msgspec.Struct, frozen=True, omit_defaults=True):
    """The marks that were given, and the page that answered them."""

    marks: list[StoredMark]
    only_unseen: bool
    page: list[str]
    relevance: list[float]
    draw: Draw | None = None
    """Set if the page was drawn as a sample."""
    keep_page: bool = False
    """Whether the page is that of the round before."""


ROUND = Format(Round, binary=True)


@dataclass(frozen=True)
class StoredSession:
    """A row of `sessions` with its rounds."""

    id: str
    key: int
    collection: str
    ttl: float | None
    version: int
    setup: bytes  # The encoded `SessionSpec`.
    rounds: list[Round]


class Entry(NamedTuple):
    """A session's place in a listing. Entries sort in the order in which they were started."""

    key: int
    id: str
    expires: float | None = None

    @property
    def started(self) -> float | None:
        return self.key / _KEYS_PER_SECOND if self.key >= _LEAST_TIMED_KEY else None


class ChangedMeanwhileError(EngineError):
    """Another caller changed the session since it was loaded. Load it again."""


class SessionStore(Protocol):
    """Where sessions are kept: one `LocalSessionStore`, or those of a cluster's shards."""

    def session_id(self, collection: str, token: str) -> str:
        """The id of the collection's session that has this secret token."""

    def create(
        self, collection: str, session_id: str, ttl: float | None, setup: bytes, first: Round
    ) -> StoredSession | None:
        """Stores a session. If a live one has that id, it changes nothing and returns None."""

    def load(self, session_id: str, request_id: str = "") -> tuple[StoredSession, bool]: ...

    def newest(self, collection: str, before: Entry, count: int) -> list[Entry]: ...

    def add_round(self, session: StoredSession, request_id: str, new: Round) -> None: ...

    def remove_round(self, session: StoredSession, request_id: str) -> None: ...

    def keep_alive(self, session: StoredSession) -> None: ...

    def remove(self, session_id: str) -> None: ...


class LocalSessionStore:
    """The sessions of one data folder."""

    def __init__(self, sqlite: Sqlite) -> None:
        self._sqlite = sqlite
        self._collections = sqlite.path.with_name(COLLECTIONS)

    def session_id(self, collection: str, token: str) -> str:
        return token

    def create(
        self, collection: str, session_id: str, ttl: float | None, setup: bytes, first: Round
    ) -> StoredSession | None:
        with self._sqlite.write() as connection:
            # A drop removes the folder, and then takes this lock to remove the sessions.
            if not (self._collections / collection).exists():
                raise NotFoundError("the collection was dropped")
            now = time.time()
            connection.execute(
                "DELETE FROM sessions WHERE id = ? AND expires <= ?", (session_id, now)
            )
            if connection.execute("SELECT 1 FROM sessions WHERE id = ?", (session_id,)).get:
                return None
            if connection.execute("SELECT sessions FROM total").get >= MAX_SESSIONS:
                raise InvalidInputError(f"there are {MAX_SESSIONS} sessions, the limit; close some")
            # No key is used twice, even if the clock is set back.
            last = connection.execute("SELECT seq FROM sqlite_sequence WHERE name = 'sessions'").get
            key = max(int(now * _KEYS_PER_SECOND), (last or 0) + 1)
            connection.execute(
                "INSERT INTO sessions VALUES (?1, ?2, ?3, ?4, ?5 + ?4, 0)",
                (key, session_id, collection, ttl, now),
            )
            connection.execute("INSERT INTO setups VALUES (?, ?)", (key, setup))
            _insert_round(connection, key, 0, first)
        return StoredSession(session_id, key, collection, ttl, 0, setup, [first])

    def load(self, session_id: str, request_id: str = "") -> tuple[StoredSession, bool]:
        """The session, and whether it has already carried out that request."""
        with self._sqlite.connection() as connection:
            row = connection.execute(
                "BEGIN; SELECT key, collection, ttl, version, setup,"
                " EXISTS (SELECT 1 FROM requests WHERE key = sessions.key AND requests.id = ?)"
                " FROM sessions NATURAL JOIN setups WHERE id = ? AND coalesce(expires > ?, TRUE)",
                (request_id, session_id, time.time()),
            ).get
            if row is None:
                raise missing_session()
            key, collection, ttl, version, setup, done = row
            query = "SELECT round FROM rounds WHERE key = ? ORDER BY number"
            rounds = [ROUND.decode(row[0], "a round") for row in connection.execute(query, (key,))]
        return StoredSession(session_id, key, collection, ttl, version, setup, rounds), bool(done)

    def newest(self, collection: str, before: Entry, count: int) -> list[Entry]:
        """The collection's last `count` live sessions that sort `before` one, the last first."""
        rows = self._sqlite.rows(
            "SELECT key, id, expires FROM sessions WHERE key <= ?1 AND (key, id) < (?1, ?2)"
            " AND collection = ?3 AND coalesce(expires > ?4, TRUE) ORDER BY key DESC LIMIT ?5",
            *(before.key, before.id, collection, time.time(), count),
        )
        return [Entry(*row) for row in rows]

    def add_round(self, session: StoredSession, request_id: str, new: Round) -> None:
        with self._changing(session, request_id) as connection:
            _insert_round(connection, session.key, len(session.rounds), new)

    def remove_round(self, session: StoredSession, request_id: str) -> None:
        with self._changing(session, request_id) as connection:
            last = session.key, len(session.rounds) - 1
            connection.execute("DELETE FROM rounds WHERE key = ? AND number = ?", last)

    def keep_alive(self, session: StoredSession) -> None:
        """Postpones the session's expiry, unless the disk is full: reads must still work then."""
        if session.ttl is None:
            return
        with suppress(DiskError), self._sqlite.write() as connection:
            connection.execute(
                "UPDATE sessions SET expires = ? + ttl WHERE key = ?", (time.time(), session.key)
            )

    def remove(self, session_id: str) -> None:
        with self._sqlite.write(freeing=True) as connection:
            connection.execute("DELETE FROM sessions WHERE id = ?", (session_id,))

    def remove_expired(self) -> None:
        self._remove_where("expires <= ?", time.time())

    def remove_of_collection(self, collection: str) -> None:
        """Removes a dropped collection's sessions. Its folder must be gone, so none is added."""
        self._sqlite.wait_for_writer()
        self._remove_where("collection = ?", collection)

    def remove_orphans(self, listed: Callable[[], Container[str]]) -> None:
        """Removes the sessions of collections that are gone, which version 0.1.0 could leave.

        `listed` gives the uids in the catalog. It is asked last, so that it has any new collection.
        """
        uids = self._sqlite.rows("SELECT DISTINCT collection FROM sessions")
        known = listed()
        for (uid,) in uids:
            if uid not in known:
                self.remove_of_collection(uid)

    def count(self) -> int:
        return int(self._sqlite.rows("SELECT sessions FROM total")[0][0])

    def _remove_where(self, condition: str, value: str | float) -> None:
        some = f"SELECT key FROM sessions WHERE {condition} LIMIT {_REMOVALS_PER_COMMIT}"
        # A read first: on a full disk, a write would spend the reserve for nothing.
        while self._sqlite.rows(some, value):
            with self._sqlite.write(freeing=True) as connection:
                connection.execute(f"DELETE FROM sessions WHERE key IN ({some})", (value,))
                connection.execute("PRAGMA incremental_vacuum").fetchall()

    @contextmanager
    def _changing(self, session: StoredSession, request_id: str) -> Iterator[apsw.Connection]:
        with self._sqlite.write_if_wanted() as connection:
            connection.execute(
                "UPDATE sessions SET version = version + 1, expires = ? + ttl"
                " WHERE key = ? AND version = ?",
                (time.time(), session.key, session.version),
            )
            if not connection.changes():
                raise ChangedMeanwhileError
            if request_id:
                connection.execute("INSERT INTO requests VALUES (?, ?)", (session.key, request_id))
            yield connection


def _insert_round(connection: apsw.Connection, key: int, number: int, new: Round) -> None:
    connection.execute("INSERT INTO rounds VALUES (?, ?, ?)", (key, number, ROUND.encode(new)))


def missing_session() -> NotFoundError:
    # The id is all that it takes to use a session, so it stays out of messages and logs.
    return NotFoundError("there is no session with that id; it may have expired or been closed")
