"""The names of collections and aliases, and the folder that each stands for."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import apsw

from nearfold.index.errors import (
    AlreadyExistsError,
    InvalidInputError,
    NotFoundError,
    NotReadyError,
)
from nearfold.index.storage.disk.commit_marker import CommitWatch
from nearfold.index.storage.disk.sqlite import Sqlite
from nearfold.rules import quoted

SCHEMA = """
CREATE TABLE collections(uid TEXT PRIMARY KEY, name TEXT NOT NULL UNIQUE) STRICT;
CREATE TABLE aliases(alias TEXT PRIMARY KEY, uid TEXT NOT NULL REFERENCES collections) STRICT;
-- Folders still to be removed. No other folder ever is, even one that the catalog does not know.
CREATE TABLE dropped(uid TEXT PRIMARY KEY) STRICT
"""

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")


@dataclass(frozen=True)
class Entry:
    """A collection. Its folder is named by `uid`, so a name never becomes part of a path."""

    uid: str
    name: str


class Catalog:
    """The collections and aliases of one data folder. A `name` may be that of either."""

    def __init__(self, sqlite: Sqlite) -> None:
        self.sqlite = sqlite
        self._watch = CommitWatch(sqlite.marker_path)
        self._resolved: tuple[int | None, dict[str, Entry]] = None, {}
        """The names that have been resolved since the commit with this `seq`."""

    def resolve(self, name: str) -> Entry:
        """It asks SQLite only once for a name, until the commit marker shows a change."""
        seq, entries = self._resolved
        if seq is None or not self._watch.still_at(seq):
            self._resolved = seq, entries = self._watch.last(), {}
        if not (entry := entries.get(name)):
            with self.sqlite.connection() as connection:
                entry = entries[name] = _resolve(connection, name)
        return entry

    def by_uid(self, uid: str) -> Entry:
        if found := self.sqlite.rows("SELECT uid, name FROM collections WHERE uid = ?", uid):
            return Entry(*found[0])
        raise NotFoundError("the collection was dropped")

    def entries(self) -> list[Entry]:
        rows = self.sqlite.rows("SELECT uid, name FROM collections ORDER BY name")
        return [Entry(uid, name) for uid, name in rows]

    def version(self) -> object:
        """A value that changes whenever `entries` does, and takes far less time to read."""
        newest = "SELECT uid FROM collections ORDER BY rowid DESC LIMIT 1"
        return self.sqlite.rows(f"SELECT (SELECT count(*) FROM collections), ({newest})")[0]

    def aliases(self) -> dict[str, str]:
        return dict(self.sqlite.rows("SELECT alias, name FROM aliases NATURAL JOIN collections"))

    def check_free(self, name: str) -> None:
        with self.sqlite.connection() as connection:
            _check_free(connection, name)

    @contextmanager
    def adding(self, entry: Entry) -> Iterator[None]:
        """Lists the collection once the block has put its folder in place."""
        with self._changing() as connection:
            _check_free(connection, entry.name)
            enter(connection, {entry.uid: entry.name})
            yield

    def abandon(self, uid: str) -> None:
        """Marks a folder for removal, if its creation stopped before it was listed."""
        with self._changing(freeing=True) as connection:
            connection.execute(
                "INSERT OR IGNORE INTO dropped SELECT ? EXCEPT SELECT uid FROM collections", (uid,)
            )

    def drop(self, name: str) -> None:
        with self._changing(freeing=True) as connection:
            entry = _resolve(connection, name)
            if entry.name != name:
                raise NotReadyError(f'"{name}" is an alias; drop the alias, or "{entry.name}"')
            query = "SELECT alias FROM aliases WHERE uid = ? LIMIT 1"
            if alias := connection.execute(query, (entry.uid,)).get:
                raise NotReadyError(
                    f'the alias "{alias}" points to "{name}"; switch or drop it first'
                )
            connection.execute("DELETE FROM collections WHERE uid = ?", (entry.uid,))
            connection.execute("INSERT INTO dropped VALUES (?)", (entry.uid,))

    def dropped(self) -> list[str]:
        """The uids of the folders that are still to be removed."""
        return [uid for (uid,) in self.sqlite.rows("SELECT uid FROM dropped")]

    def forget(self, uid: str) -> None:
        """Notes that a dropped collection's files are gone."""
        with self._changing(freeing=True) as connection:
            connection.execute("DELETE FROM dropped WHERE uid = ?", (uid,))

    def set_alias(self, alias: str, name: str) -> None:
        with self._changing() as connection:
            entry = _resolve(connection, name)
            connection.execute("DELETE FROM aliases WHERE alias = ?", (alias,))
            _check_free(connection, alias)
            connection.execute("INSERT INTO aliases VALUES (?, ?)", (alias, entry.uid))

    def drop_alias(self, alias: str) -> None:
        with self._changing(freeing=True) as connection:
            connection.execute("DELETE FROM aliases WHERE alias = ?", (alias,))
            if not connection.changes():
                raise NotFoundError(f"there is no alias {quoted(alias)}")

    @contextmanager
    def _changing(self, *, freeing: bool = False) -> Iterator[apsw.Connection]:
        with self.sqlite.write_if_wanted(freeing=freeing) as connection:
            yield connection
        self.sqlite.empty_log()  # Changes are rare, and an empty log has nothing to lose.


def enter(connection: apsw.Connection, names_by_uid: dict[str, str]) -> None:
    connection.executemany("INSERT INTO collections VALUES (?, ?)", names_by_uid.items())


def _lookup(connection: apsw.Connection, name: str) -> Entry | None:
    row = connection.execute(
        "SELECT uid, name FROM collections WHERE name = ?1 UNION ALL"
        " SELECT uid, name FROM aliases NATURAL JOIN collections WHERE alias = ?1",
        (name,),
    ).get
    return Entry(*row) if row else None


def _resolve(connection: apsw.Connection, name: str) -> Entry:
    if entry := _lookup(connection, name):
        return entry
    raise NotFoundError(f"there is no collection {quoted(name)}")


def _check_free(connection: apsw.Connection, name: str) -> None:
    if not _NAME.fullmatch(name):
        raise InvalidInputError(
            f'{quoted(name)} is not a valid name: use 1 to 128 letters, digits, "_", "-" or ".",'
            " starting with a letter or digit"
        )
    if entry := _lookup(connection, name):
        kind = "a collection" if entry.name == name else "an alias"
        raise AlreadyExistsError(f'"{name}" is already the name of {kind}')
