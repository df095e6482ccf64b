"""A collection's source of truth: its SQLite database and its vector file.

Any thread of any process may read or write. A write syncs its vectors before it commits, so the
database never counts a row that the file might lose.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic

import apsw

from nearfold.index.arrays import Vectors
from nearfold.index.storage import schema
from nearfold.index.storage.disk.commit_marker import CommitWatch
from nearfold.index.storage.disk.reserve import DiskReserve
from nearfold.index.storage.disk.sqlite import Sqlite
from nearfold.index.storage.integrity import checksums_of, write_checksums
from nearfold.index.storage.migration import migrate
from nearfold.index.storage.reads import OptimisticRead
from nearfold.index.storage.schema import State
from nearfold.index.storage.task_status import TaskStatus
from nearfold.index.storage.transaction import ReadTransaction
from nearfold.index.storage.vector_file import VectorFile, vector_path
from nearfold.index.storage.view import View
from nearfold.index.values.settings import Settings

_QUIET_SECONDS = 0.25  # An optimistic read that meets a commit is wasted: at most one this often.
_DATABASE = "record.db"


@dataclass
class Commit:
    """A write in progress. Whatever `state` holds at its end is committed with it."""

    connection: apsw.Connection
    state: State


class CollectionStore:
    """An open collection folder. Opening migrates an old one, and reads no vector otherwise."""

    def __init__(self, folder: Path, name: str, reserve: DiskReserve) -> None:
        self.folder = folder
        self.name = name
        self.reserve = reserve
        self.sqlite = Sqlite(folder / _DATABASE, f'collection "{name}"', reserve)
        self._advancing = threading.Lock()
        self._quiet_at = 0.0
        self._watch = CommitWatch(self.sqlite.marker_path)
        with ExitStack() as on_failure:
            on_failure.callback(self.sqlite.close)
            with self.sqlite.connection() as connection:
                dim = schema.read_settings(connection, self.sqlite.label).dim
            migrate(self.sqlite, dim)
            with self.sqlite.connection() as connection:
                self._view = self._begin_newest(connection, None)
            on_failure.pop_all()

    @property
    def settings(self) -> Settings:
        """As of the last read. For the newest of those that can change, ask a new `view`."""
        return self._view.settings

    @staticmethod
    def create(folder: Path, name: str, settings: Settings, reserve: DiskReserve) -> None:
        VectorFile(vector_path(folder, 0), settings.dim).create()
        TaskStatus.create(folder)

        def describe(connection: apsw.Connection) -> None:
            schema.write_part(connection, "name", name.encode())
            schema.write_part(connection, "settings", schema.SETTINGS.encode(settings))

        Sqlite(folder / _DATABASE, f'collection "{name}"', reserve).create(schema.SCHEMA, describe)

    def disk_bytes(self) -> int:
        total = 0
        for path in self.folder.glob("*"):
            with suppress(FileNotFoundError):  # Maintenance may have just removed it.
                total += 512 * path.stat().st_blocks
        return total

    @contextmanager
    def read(self) -> Iterator[ReadTransaction]:
        """A read transaction for the block. It sees every write that has returned."""
        connection, transaction = self.sqlite.borrow(), None
        try:
            # Both are taken before the transaction begins, so neither can be newer than it.
            view = self._view
            columns = view.columns.pin()
            if connection.execute("BEGIN; SELECT seq FROM state").get != view.seq:
                with self._advancing:
                    self._quiet_at = monotonic() + _QUIET_SECONDS
                    columns = self._view.columns.pin()
                    epoch = self._view.state.epoch
                    view = self._view = self._begin_newest(connection, self._view)
                    if view.state.epoch != epoch:
                        columns = view.columns.pin()
            transaction = ReadTransaction(self.sqlite, connection, view, columns)
            yield transaction
        except apsw.Error as error:
            raise self.sqlite.explain(error) from error
        finally:
            if transaction:
                transaction.close()
            else:
                self.sqlite.give_back(connection)

    def read_optimistically(self) -> OptimisticRead | None:
        """A cheaper way to read, or None if there have been commits lately, or is one now."""
        view = self._view
        columns = view.columns.pin()
        if monotonic() < self._quiet_at or not self._watch.still_at(view.seq):
            return None
        return OptimisticRead(self.sqlite, self._watch, view, columns)

    def view(self) -> View:
        """The newest view, for work that needs no payload."""
        with self.read() as transaction:
            return transaction.view

    def quick_view(self) -> View:
        """As `view`, but it skips SQLite if the commit marker shows no newer commit."""
        view = self._view
        return view if self._watch.still_at(view.seq) else self.view()

    @contextmanager
    def write(self, *, freeing: bool = False, if_wanted: bool = False) -> Iterator[Commit]:
        """Commits durably at the block's end. See `Sqlite.write` and `Sqlite.write_if_wanted`."""
        write = self.sqlite.write_if_wanted if if_wanted else self.sqlite.write
        with write(freeing=freeing) as connection:
            commit = Commit(connection, schema.read_state(connection)[1])
            yield commit
            schema.write_state(connection, commit.state)

    def append(self, commit: Commit, vectors: Vectors) -> None:
        """Adds `vectors` as the next slots. It is the last step of a write."""
        state = commit.state
        file = VectorFile(vector_path(self.folder, state.epoch), self.settings.dim)
        if not file.reaches(state.length):
            raise self.sqlite.damaged(file.path, "is missing or cut short")
        write_checksums(commit.connection, state.length, checksums_of(vectors))
        # Claims the log's space now, so that a disk that fills is found out by the append,
        # which can give back what it took.
        commit.connection.cache_flush()
        file.append(state.length, vectors)
        commit.state = replace(state, length=state.length + len(vectors))

    def _begin_newest(self, connection: apsw.Connection, known: View | None) -> View:
        """Begins a new read transaction, and returns the view of it."""
        lost_epoch = None
        while True:
            connection.execute("ROLLBACK; BEGIN" if connection.in_transaction else "BEGIN")
            seq, state = schema.read_state(connection)
            path = vector_path(self.folder, state.epoch)
            try:
                if known is None or known.state.epoch != state.epoch:
                    view = View.read(connection, self.sqlite)
                else:
                    view = known if known.seq == seq else known.advanced(connection)
            except FileNotFoundError:
                # A compaction may have replaced the file since the transaction began.
                if lost_epoch == state.epoch:
                    raise self.sqlite.damaged(path, "is missing") from None
                lost_epoch = state.epoch
                continue
            if len(view.rows.vectors) < state.length:
                raise self.sqlite.damaged(path, "is cut short")
            return view


def stored_name(folder: Path, reserve: DiskReserve) -> str:
    """The name that the collection in `folder` was created with."""
    sqlite = Sqlite(folder / _DATABASE, folder.name, reserve)
    with closing(sqlite), sqlite.connection() as connection:
        return schema.read_part(connection, "name").decode()
