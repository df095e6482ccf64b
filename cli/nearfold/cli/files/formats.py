"""Picks a reader by a file's extension. Each is imported only when it is needed."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

from nearfold.cli.files import settings
from nearfold.cli.files.source import NoRowsError, ReadOptions, Source
from nearfold.cli.output import UserError, errors_naming

READERS = {
    **dict.fromkeys([".npy", ".npz", ".fvecs", ".bvecs"], "arrays"),
    **dict.fromkeys([".hdf5", ".h5"], "hdf5"),
    ".safetensors": "safetensors",
    **dict.fromkeys([".parquet", ".pq", ".arrow", ".arrows", ".feather", ".ipc"], "arrow"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    **dict.fromkeys([".csv", ".tsv", ".tab"], "delimited"),
    **dict.fromkeys([".txt", ".vec"], "words"),
}
_CODECS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}
_NEEDS = {"hdf5": ["h5py"], "images": ["PIL"], "safetensors": ["safetensors", "ml_dtypes"]}
"""The libraries behind each reader that is an extra of the same name."""
_PARQUET_MAGIC = b"PAR1"


def reader(name: str) -> ModuleType:
    if not all(map(find_spec, _NEEDS.get(name, ()))):
        raise UserError(f'this needs the {name} extra: pip install "nearfold[{name}]"')
    return import_module(f"{__package__}.{name}")


def suffix_of(path: Path, asked: str | None = None) -> str:
    """The extension that names a file's format, as in `a.csv.gz`. `asked` is from --format."""
    return (f".{asked.lstrip('.')}" if asked else _without_codec(path).suffix).lower()


@contextmanager
def opened(path: Path, options: ReadOptions) -> Iterator[Source]:
    """One file, or a folder of images, as a source of rows."""
    suffix = suffix_of(path, options.format)
    with errors_naming(path), ExitStack() as cleanup:
        if path.is_dir():
            yield reader("images").read(path, suffix, options, cleanup)
            return
        plain = readable(path, cleanup)
        if suffix not in READERS:
            raise UserError(f"unknown format; name one with --format: {' '.join(READERS)}")
        source = reader(READERS[suffix]).read(plain, suffix, options, cleanup)
        yield replace(source, settings=source.settings | settings.beside(_without_codec(path)))


def readable(path: Path, cleanup: ExitStack) -> Path:
    """A file that can be read many times over: this one, or a decompressed copy."""
    path.stat()
    if not path.is_file():
        raise UserError("it is read more than once, so it cannot be a pipe; save it first")
    with path.open("rb") as file:
        # pandas suggests the name `df.parquet.gzip` for Parquet that is compressed within.
        if path.suffix.lower() in _CODECS and not file.peek().startswith(_PARQUET_MAGIC):
            import pyarrow as pa

            stream = pa.CompressedInputStream(file, _CODECS[path.suffix.lower()])
            path = Path(cleanup.enter_context(TemporaryDirectory())) / "decompressed"
            with path.open("wb") as copy:
                shutil.copyfileobj(stream, copy)
    if not path.stat().st_size:
        raise NoRowsError("it is empty")
    return path


def _without_codec(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _CODECS else path
