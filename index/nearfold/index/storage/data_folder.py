"""The data folder: its format, its lock, and where everything lies in it. See docs/storage.md."""

import fcntl
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from nearfold.index.errors import DamagedError, NotReadyError
from nearfold.index.storage import catalog, session_store
from nearfold.index.storage.collection_store import stored_name
from nearfold.index.storage.disk import files
from nearfold.index.storage.disk.reserve import DiskReserve
from nearfold.index.storage.disk.sqlite import Sqlite

FORMAT = 2


class DataFolder:
    """The paths and shared databases of a data folder. Nothing is created before `claim`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.collections = path / files.COLLECTIONS
        self._scratch = path / "nearfold.scratch"
        self._format = path / "nearfold.format"
        self.reserve = DiskReserve(path / "nearfold.reserve")
        self.catalog = Sqlite(path / "catalog.db", "the catalog", self.reserve)
        self.sessions = Sqlite(path / "sessions.db", "the session store", self.reserve)

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Makes the folder ready, and keeps other servers out of it for the block.

        The processes of one server share the claim: only the one that starts the rest makes it.
        """
        with ExitStack() as stack:
            with files.writing_to(self.path):
                _make_durably(self.path.resolve())
                lock = files.locked(
                    self.path / "nearfold.lock", files.TRY_EXCLUSIVE, os.O_WRONLY | os.O_CREAT
                )
                if stack.enter_context(lock) is None:
                    raise NotReadyError(f"another Nearfold server is using {self.path}")
                self._claim_format()
                self._prepare()
            yield

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A new empty folder with a unique name. It goes after the block, or with a `sweep`."""
        folder = self._scratch / uuid.uuid4().hex
        with files.locked(self._scratch, fcntl.LOCK_SH):
            with files.writing_to(folder):
                folder.mkdir()
            try:
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)

    def sweep(self, interrupted: Callable[[str], None]) -> None:
        """Removes the scratch folders of dead processes, unless a living one is using any.

        A collection takes its uid from the scratch folder that it was made in. `interrupted` is
        told of those that had already been moved into place.
        """
        with files.locked(self._scratch, files.TRY_EXCLUSIVE) as lock:
            for folder in list(self._scratch.iterdir()) if lock is not None else ():
                if (self.collections / folder.name).exists():
                    interrupted(folder.name)
                shutil.rmtree(folder, ignore_errors=True)

    def remove_collection(self, uid: str) -> None:
        # Renamed first, so that no other process can add a file while it is being emptied.
        doomed = self._scratch / f"{uid}.dropped"
        with files.writing_to(doomed), suppress(FileNotFoundError):
            (self.collections / uid).rename(doomed)
            files.sync_folder(self.collections)
        shutil.rmtree(doomed, ignore_errors=True)

    def close(self) -> None:
        self.catalog.close()
        self.sessions.close()

    def _claim_format(self) -> None:
        """Checks the format number, and raises it before any change, to keep older versions out.

        Each collection is then migrated when it is first opened.
        """
        text = self._format.read_bytes().strip() if self._format.exists() else b"0"
        if not text.isdigit():
            raise DamagedError(f"{self._format} is damaged: it should hold a number")
        if int(text) > FORMAT:
            raise NotReadyError(
                f"{self.path} has storage format {int(text)}, and this Nearfold reads up to"
                f" format {FORMAT}; upgrade Nearfold"
            )
        if int(text) < FORMAT:
            self.reserve.spend_if_short()
            files.write_durably(self._format, b"%d\n" % FORMAT)

    def _prepare(self) -> None:
        self._scratch.mkdir(exist_ok=True)
        self.collections.mkdir(exist_ok=True)
        if not self.catalog.exists():
            consent = self.path / "rebuild-catalog"
            folders = [path for path in self.collections.iterdir() if path.is_dir()]
            if folders and not consent.exists():
                raise DamagedError(
                    f"{self.path} is damaged: it has collections but no catalog.db; to list them"
                    f' again, without their aliases, create an empty file "{consent.name}" there'
                )
            names = self._names_in(folders)
            self.catalog.create(catalog.SCHEMA, lambda new: catalog.enter(new, names))
            consent.unlink(missing_ok=True)
        if not self.sessions.exists():
            self.sessions.create(session_store.SCHEMA)

    def _names_in(self, folders: list[Path]) -> dict[str, str]:
        """Each collection's name, by uid. The uid stands in for one that is unreadable or taken."""
        names: dict[str, str] = {}
        for folder in folders:
            name = folder.name
            with suppress(DamagedError):
                name = stored_name(folder, self.reserve)
            names[folder.name] = folder.name if name in names.values() else name
        return names


def _make_durably(folder: Path) -> None:
    if not folder.parent.exists():
        _make_durably(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)
    with suppress(OSError):  # The parent may be one that this user cannot read.
        files.sync_folder(folder.parent)
