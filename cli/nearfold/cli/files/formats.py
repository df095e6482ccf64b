"""Picks a reader by a file's extension. Each is imported only when it is needed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from nearfold.cli.files.source import ReadOptions, Source
from nearfold.cli.output import UserError, errors_naming

_READERS = {
    **dict.fromkeys([".npy", ".npz", ".fvecs", ".bvecs"], "arrays"),
    **dict.fromkeys([".hdf5", ".h5"], "hdf5"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".jsonl", ".ndjson"], "jsonl"),
    **dict.fromkeys([".csv", ".tsv", ".tab"], "delimited"),
}
_NEEDS = {"hdf5": "h5py", "images": "PIL"}
"""The library behind each reader that is an extra of the same name."""


def reader(name: str) -> ModuleType:
    if name in _NEEDS and not find_spec(_NEEDS[name]):
        raise UserError(f'this needs the {name} extra: pip install "nearfold[{name}]"')
    return import_module(f"{__package__}.{name}")


@contextmanager
def opened(path: Path, options: ReadOptions) -> Iterator[Source]:
    """A file, or a folder of images, as a source of rows."""
    suffix = (f".{options.format.lstrip('.')}" if options.format else path.suffix).lower()
    with errors_naming(path), ExitStack() as cleanup:
        size = path.stat().st_size
        if path.is_dir():
            name = "images"
        elif not path.is_file():
            raise UserError("it is read more than once, so it cannot be a pipe; save it first")
        elif suffix not in _READERS:
            raise UserError(f"unknown format; name one with --format: {' '.join(_READERS)}")
        elif not size:
            raise UserError("it is empty")
        else:
            name = _READERS[suffix]
        yield reader(name).read(path, suffix, options, cleanup)
