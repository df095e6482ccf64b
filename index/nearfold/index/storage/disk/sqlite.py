"""One SQLite database, shared by threads and processes: WAL, full sync, checksummed pages.

Commits are numbered by `seq` in the table `state`, and in a `CommitMarker` beside the database.
Checkpoints are made here and never by SQLite, so that the log is checked first, and stays short.
"""

import atexit
import fcntl
import os
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import apsw
import apsw.sqlite_extra

from nearfold.index.cancellation import cancellation_lag, checkpoint
from nearfold.index.errors import DamagedError, DiskError, EngineError, NotFoundError
from nearfold.index.storage.disk import files, wal
from nearfold.index.storage.disk.commit_marker import CommitMarker
from nearfold.index.storage.disk.files import OpenFilesError
from nearfold.index.storage.disk.reserve import DiskReserve

_CHECKSUM_BYTES = 8  # What SQLite's checksum VFS keeps at the end of every page.
_IDLE_CONNECTIONS = 8  # Each holds two descriptors and a page cache.
_LOCK_WAIT_MS = 600_000  # Writers queue for the lock; none holds it anywhere near this long.
_PURGE_WAIT_SECONDS = 30.0  # For readers to let the log be emptied,
_PURGE_TURN_SECONDS = 0.25  # in turns of this length with the writers.
_PAGES_PER_SHRINK = 256  # Bounds the log, and the wait of other writers.
_FULL_SYNC = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON"

_in_use: "weakref.WeakSet[Sqlite]" = weakref.WeakSet()

with closing(apsw.Connection(":memory:")) as _loader:
    apsw.sqlite_extra.load(_loader, "cksumvfs")  # Becomes the default VFS.

_os = apsw.VFS("nearfold-errno", "")  # Gives the thread's errno, even where no connection was made.


class _PostponedError(Exception):
    """Rolls back a write that has yet to begin its work."""


class Sqlite:
    """A pool of connections to the database at `path`. Errors call it `label`."""

    def __init__(self, path: Path, label: str, reserve: DiskReserve) -> None:
        self.path = path
        self.marker_path = path.with_suffix(".seq")
        self.log = wal.WriteAheadLog(path.with_name(f"{path.name}-wal"), label)
        self.label = label
        self._reserve = reserve
        self._idle: list[apsw.Connection] = []
        self._closed = False
        _in_use.add(self)

    def exists(self) -> bool:
        return self.path.exists()

    def create(self, schema: str, fill: Callable[[apsw.Connection], None] | None = None) -> None:
        """Makes the database, which appears whole or not at all."""
        draft = self.path.with_name(f"{self.path.name}.draft")
        with files.writing_to(self.path):
            for stale in self.path.parent.glob(f"{self.path.name}[.-]*"):
                stale.unlink()
        files.write_durably(self.marker_path, CommitMarker().encode())
        with self._explaining(), closing(apsw.Connection(str(draft))) as connection:
            connection.reserve_bytes("main", _CHECKSUM_BYTES)
            connection.pragma("auto_vacuum", "incremental")
            connection.execute(f"{_FULL_SYNC}; BEGIN; {schema}").fetchall()
            if fill:
                fill(connection)
            connection.execute("COMMIT; VACUUM").fetchall()
            connection.pragma("journal_mode", "wal")
        with files.writing_to(self.path):
            draft.replace(self.path)
            files.sync_folder(self.path.parent)

    @contextmanager
    def connection(self) -> Iterator[apsw.Connection]:
        """Lends a connection for the block, and turns SQLite's errors into the engine's."""
        connection = self.borrow()
        try:
            yield connection
        except apsw.Error as error:
            raise self.explain(error) from error
        finally:
            self.give_back(connection)

    def rows(self, query: str, *values: str | float) -> list[Any]:
        with self.connection() as connection:
            return connection.execute(query, values).fetchall()

    def borrow(self) -> apsw.Connection:
        """A connection from the pool, which must be given back."""
        if self.log.damage:
            raise DamagedError(self.log.damage)
        try:
            return self._idle.pop()
        except IndexError:
            return self._connect()

    def give_back(self, connection: apsw.Connection) -> None:
        """Returns a connection to the pool, and rolls back any transaction that it has open."""
        if connection.in_transaction:
            with self._explaining():
                connection.execute("ROLLBACK")
        # A cursor that was left half read would tie the next borrower to an old commit.
        if self._closed or connection.txn_state() or len(self._idle) >= _IDLE_CONNECTIONS:
            connection.close()
        else:
            self._idle.append(connection)

    @contextmanager
    def write(self, *, freeing: bool = False) -> Iterator[apsw.Connection]:
        """Holds the write lock against every process, and commits durably at the block's end.

        A write that is `freeing` space, or is a step towards that, may spend the disk reserve.
        """
        if freeing:
            self._reserve.spend_if_short()
        else:
            self._reserve.keep()
        try:
            with self._write_lock() as descriptor:
                marker = CommitMarker.read(descriptor)
                if marker.begun > marker.done:
                    # A writer died in its commit. An empty one over it keeps a recovery from
                    # reviving it, after this write has changed the files that it refers to.
                    with self._commit(descriptor, marker):
                        pass
                with self._commit(descriptor, marker) as connection:
                    yield connection
                if self.log.is_due():
                    with suppress(EngineError), self.connection() as connection:
                        self.log.checkpoint_or_back_off(connection)  # The commit stands anyway.
        except (OpenFilesError, wal.LogFullError):
            raise
        except DiskError:
            if freeing:
                self._reserve.spend()  # Under a quota, free space looks plentiful.
            self.empty_log()  # What the failed write put there may be all the room there was.
            raise

    @contextmanager
    def write_if_wanted(self, *, freeing: bool = False) -> Iterator[apsw.Connection]:
        """As `write`, for a caller who may have given up, and made another write since.

        Whether the caller still waits is asked under the lock. So a write that was given up is
        dropped, or else holds the lock against whatever its caller sends next. If the answer may be
        stale, the lock is released while it settles, and only a commit meanwhile puts it in doubt.
        """
        settled_seq = None
        while True:
            with suppress(_PostponedError), self.write(freeing=freeing) as connection:
                lag = cancellation_lag.get()()
                checkpoint()
                if lag and (seq := _last_commit(connection)) != settled_seq:
                    settled_seq = seq
                    raise _PostponedError
                yield connection
                checkpoint()
                return
            time.sleep(lag)

    def wait_for_writer(self) -> None:
        """Returns once a write that is under way has ended."""
        with self._write_lock():
            pass

    def shrink(self) -> None:
        """Gives the space of deleted rows back to the file system."""
        unused = True
        while unused:
            with self.write(freeing=True) as connection:
                connection.execute(f"PRAGMA incremental_vacuum({_PAGES_PER_SHRINK})").fetchall()
                unused = connection.pragma("freelist_count") > 0
            self.empty_log()

    def purge(self) -> None:
        """Rewrites the database and empties its log, so that neither holds a deleted byte.

        `secure_delete` does not see to that: it misses the copies that page splits leave behind.
        """
        with self.log.asking_for_renewals():
            self._empty_log_or_fail()  # Or each retry would add a whole copy to it.
            with self._write_lock(), self.connection() as connection:
                pages = connection.pragma("page_count") - connection.pragma("freelist_count")
                # One copy goes to the log, and one to a temporary file that may be on this disk.
                self._reserve.require(2 * pages * connection.pragma("page_size"))
                connection.execute("VACUUM")
            self._empty_log_or_fail()

    def empty_log(self) -> None:
        """Moves the log's commits into the database file, if readers and the disk allow."""
        with suppress(DiskError), self._write_lock(), self.connection() as connection:
            self.log.checkpoint(connection, "truncate", wal.BRIEF_WAIT_SECONDS)

    def close(self) -> None:
        """Closes idle connections now, and lent ones when they come back."""
        self._closed = True
        idle, self._idle = self._idle, []
        with ExitStack() as stack, suppress(OSError, apsw.Error, EngineError):
            for connection in idle:
                stack.callback(connection.close)
            if idle and self._empty_log_at_once(idle[0]):
                # This lets the last connection of all remove the log and its index.
                idle[0].config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0)

    def damaged(self, path: Path, how: str) -> DamagedError | NotFoundError:
        """The error for a damaged file of this database's folder, unless that was dropped."""
        if not self.path.parent.exists():
            return NotFoundError(f"{self.label} was dropped")
        return DamagedError(f"{self.label} is damaged: {path.name} {how}")

    @contextmanager
    def _write_lock(self) -> Iterator[int]:
        """Locks the commit marker. SQLite's own lock is polled, so a busy writer starves others."""
        descriptor, flags = None, os.O_RDWR | os.O_CREAT
        try:
            with files.locked(self.marker_path, fcntl.LOCK_EX, flags) as descriptor:
                assert descriptor is not None
                yield descriptor
        except OSError as error:
            if descriptor is not None:  # The block raised it.
                raise
            if isinstance(error, FileNotFoundError):
                raise self.damaged(self.marker_path, "is missing") from None
            raise files.write_error(self.marker_path, error) from error

    @contextmanager
    def _commit(self, descriptor: int, marker: CommitMarker) -> Iterator[apsw.Connection]:
        with self.connection() as connection:
            self.log.make_room(connection)
            connection.execute("BEGIN IMMEDIATE")
            if not (seq := _last_commit(connection)):
                connection.execute(
                    "CREATE TABLE IF NOT EXISTS state(seq INTEGER NOT NULL) STRICT;"
                    "INSERT INTO state(seq) SELECT 0 EXCEPT SELECT seq FROM state"
                )
            connection.execute("UPDATE state SET seq = seq + 1")
            yield connection
            with files.writing_to(self.marker_path):
                CommitMarker(seq + 1, marker.done).write(descriptor)
            connection.execute("COMMIT")
        with suppress(OSError):  # The commit stands all the same.
            CommitMarker(seq + 1, seq + 1).write(descriptor)

    def _empty_log_or_fail(self) -> None:
        deadline = time.monotonic() + _PURGE_WAIT_SECONDS
        while True:
            with self._write_lock(), self.connection() as connection:
                if self.log.checkpoint(connection, "truncate", _PURGE_TURN_SECONDS):
                    return
            if time.monotonic() >= deadline:
                raise DiskError(
                    "a reader still needs its deleted items; resume or end the stopped process, or"
                    f" the outside tool, that has {self.path.name} open, and try again"
                )
            time.sleep(_PURGE_TURN_SECONDS)

    def _empty_log_at_once(self, connection: apsw.Connection) -> bool:
        with files.locked(self.marker_path, files.TRY_EXCLUSIVE) as lock:
            if lock is None:
                return False
            return not self.log.size() or self.log.checkpoint(connection, "truncate", 0)

    def _connect(self) -> apsw.Connection:
        try:
            return self._new_connection()
        except OpenFilesError:
            raise
        except DiskError:
            self._reserve.spend()  # Even to be read, a database needs room for its log's index.
            return self._new_connection()

    def _new_connection(self) -> apsw.Connection:
        acknowledged = CommitMarker.of(self.marker_path).done  # Read first, so it is not newer.
        with ExitStack() as on_failure, self._explaining():
            connection = apsw.Connection(str(self.path), flags=apsw.SQLITE_OPEN_READWRITE)
            on_failure.callback(connection.close)
            connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
            connection.set_busy_timeout(_LOCK_WAIT_MS)
            connection.execute(
                f"{_FULL_SYNC}; PRAGMA foreign_keys = ON; PRAGMA secure_delete = FAST;"
                "PRAGMA recursive_triggers = ON;"  # So that REPLACE fires delete triggers.
                f"PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = {wal.USUAL_BYTES}"
            ).fetchall()
            if connection.pragma("checksum_verification") != "1":  # As in an emptied file.
                raise self.damaged(self.path, "has lost its header")
            if (seq := _last_commit(connection)) < acknowledged:
                raise self.damaged(
                    self.log.path,
                    f"has lost commits {seq + 1} to {acknowledged}; to go on without them, remove"
                    f" {self.marker_path.name}",
                )
            on_failure.pop_all()
        return connection

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except apsw.Error as error:
            raise self.explain(error) from error

    def explain(self, error: apsw.Error) -> EngineError | RuntimeError:
        """What to raise for an error that SQLite has just raised on this thread."""
        code = getattr(error, "extendedresult", None)
        unopened = isinstance(error, apsw.CantOpenError)
        if unopened and _os.xGetLastError()[0] in files.OUT_OF_DESCRIPTORS:
            return OpenFilesError.at(self.path)
        if not (self.path if unopened else self.path.parent).exists():
            return self.damaged(self.path, "is missing")
        corrupt = isinstance(error, apsw.CorruptError | apsw.NotADBError)
        if corrupt or code == apsw.SQLITE_IOERR_DATA:
            return self.damaged(self.path, "fails its checks")
        if code in (apsw.SQLITE_IOERR_READ, apsw.SQLITE_IOERR_SHORT_READ):
            return self.damaged(self.path, "cannot be read")
        if unopened or isinstance(error, apsw.FullError | apsw.IOError | apsw.ReadOnlyError):
            # SQLite's own message is unreliable here: after a flush it reads "not an error".
            cause = apsw.mapping_extended_result_codes.get(code or 0, type(error).__name__)
            cause = "the disk is full" if isinstance(error, apsw.FullError) else cause
            return DiskError(f"cannot write {self.path.name} of {self.label}: {cause}")
        return RuntimeError(f"{self.path.name} of {self.label}: {error}")


@atexit.register
def _close_all() -> None:
    """Leaves a stopped server's commits in its databases, and not in their logs."""
    for sqlite in list(_in_use):
        sqlite.close()


def has_table(connection: apsw.Connection, name: str) -> bool:
    """Whether the table exists. `Connection.table_exists` misses one that is newly made."""
    return bool(connection.execute("SELECT 1 FROM sqlite_schema WHERE name = ?", (name,)).get)


def _last_commit(connection: apsw.Connection) -> int:
    """The last commit's `seq`, or 0. The first commit makes the table if the schema had none."""
    try:
        return int(connection.execute("SELECT seq FROM state").get)
    except apsw.SQLError:
        if has_table(connection, "state"):
            raise
        return 0
