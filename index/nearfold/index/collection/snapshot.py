"""A collection as one ZIP file of plain data. See docs/storage.md.

It holds live items only, and no database or index file. So deleted data never travels with it, and
restoring checks every item as an upsert does.
"""

import errno
import io
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np

from nearfold.index.arrays import Vectors
from nearfold.index.cancellation import checkpoint
from nearfold.index.collection.base import BaseCollection
from nearfold.index.errors import InvalidInputError
from nearfold.index.storage.disk.files import opening, writing_to
from nearfold.index.values.settings import Settings

_FORMAT = 1
_MANIFEST = "collection.json"
_QUERIES = "queries.f32"
_LARGEST_MEMBER = 256 << 20
_UNREADABLE = (
    zipfile.BadZipFile,
    msgspec.DecodeError,
    EOFError,
    KeyError,
    RuntimeError,
    ValueError,
)


@dataclass(frozen=True)
class _Version:
    format: int


@dataclass(frozen=True)
class _Manifest:
    """Its field names, like those of `_Part`, are the format: see `storage.formats`."""

    format: int
    name: str
    taken_at: float
    """Unix seconds. It holds every write that had returned by then."""
    settings: Settings
    count: int
    parts: int


@dataclass(frozen=True)
class _Part:
    ids: list[str]
    payloads: list[str]


class _Pipe(io.RawIOBase):
    """Collects what the ZIP writer writes, to be passed on."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self.pieces.append(bytes(data))
        return len(data)

    def drain(self) -> list[bytes]:
        pieces, self.pieces = self.pieces, []
        return pieces


def write_snapshot(collection: BaseCollection) -> Iterator[bytes]:
    pipe, now, count, parts = _Pipe(), time.time(), 0, 0
    with collection.read() as reader, zipfile.ZipFile(pipe, "w") as archive:
        archive.writestr(_QUERIES, reader.calibration_queries())
        for items in reader.everything():
            assert items.payloads is not None
            assert items.vectors is not None
            archive.writestr(f"{parts}.json", msgspec.json.encode(_Part(items.ids, items.payloads)))
            archive.writestr(f"{parts}.f32", items.vectors.tobytes())
            count, parts = count + len(items.ids), parts + 1
            yield from pipe.drain()
        manifest = _Manifest(_FORMAT, collection.name, now, reader.settings(), count, parts)
        archive.writestr(_MANIFEST, msgspec.json.encode(manifest))
    yield from pipe.drain()


def taken_at(snapshot: Path) -> float:
    """When the snapshot was taken, in Unix seconds. Only its manifest is read and checked."""
    with _opened(snapshot) as (_, manifest):
        return manifest.taken_at


def restore_snapshot(
    data: Iterable[bytes],
    scratch: Path,
    create: Callable[[Settings], AbstractContextManager[BaseCollection]],
) -> None:
    """Fills the collection that `create` makes. The file is first saved in the folder `scratch`."""
    snapshot = scratch / "snapshot.zip"
    for piece in chain([b""], data):  # An error in reading `data` is not one in writing this file.
        with writing_to(snapshot), snapshot.open("ab") as file:
            file.write(piece)
    with _opened(snapshot) as (archive, manifest):

        def vectors(member: str) -> Vectors:
            values = np.frombuffer(_read(archive, member), np.float32)
            return values.reshape(-1, manifest.settings.dim)

        with create(manifest.settings) as collection:
            for number in range(manifest.parts):
                checkpoint()
                with _parsing():
                    part = msgspec.json.decode(_read(archive, f"{number}.json"), type=_Part)
                    given = vectors(f"{number}.f32")
                with _checking():
                    collection.upsert(part.ids, given, part.payloads)
            if (count := collection.count()) != manifest.count:
                raise _damaged(f"it holds {count} of {manifest.count} items")
            with _parsing():
                queries = vectors(_QUERIES)
            if len(queries):
                with _checking():
                    collection.ask_for_build(manifest.settings.unscaled(queries))  # Saved as held.


@contextmanager
def _opened(snapshot: Path) -> Iterator[tuple[zipfile.ZipFile, _Manifest]]:
    with opening(snapshot), snapshot.open("rb") as file:
        with _parsing():
            archive = zipfile.ZipFile(file)
            encoded = _read(archive, _MANIFEST)
            version = msgspec.json.decode(encoded, type=_Version).format
        if version > _FORMAT:
            raise InvalidInputError(
                f"the snapshot has format {version}, and this Nearfold reads up to format"
                f" {_FORMAT}; upgrade Nearfold"
            )
        with _parsing():
            manifest = msgspec.json.decode(encoded, type=_Manifest)
        yield archive, manifest


@contextmanager
def _parsing() -> Iterator[None]:
    """For a block that only reads the file, and so can fail only by its fault or the disk's."""
    try:
        yield
    except _UNREADABLE as error:
        raise _damaged(error) from None
    except OSError as error:
        if error.errno != errno.EINVAL:  # That is a seek to an offset which cannot be.
            raise
        raise _damaged(error) from None


@contextmanager
def _checking() -> Iterator[None]:
    """For a write of the file's contents. Only their refusal is the file's fault."""
    try:
        yield
    except InvalidInputError as error:
        raise _damaged(error) from None


def _damaged(how: object) -> InvalidInputError:
    return InvalidInputError(f"the snapshot is damaged or incomplete: {how}")


def _read(archive: zipfile.ZipFile, member: str) -> bytes:
    entry = archive.getinfo(member)
    stored = entry.compress_type == zipfile.ZIP_STORED and entry.compress_size == entry.file_size
    if not stored or entry.file_size > _LARGEST_MEMBER:
        raise ValueError(f"{member} is compressed or too large")
    return archive.read(member)
