"""Reads a file of vectors that are meant for an existing collection."""

from collections.abc import Iterator
from pathlib import Path

from nearfold.cli.files.checking import checked, numbered
from nearfold.cli.files.parts import opened
from nearfold.cli.files.source import Batch, ReadOptions
from nearfold.client import Collection


def rows_for(collection: Collection, file: Path) -> Iterator[tuple[list[str], Batch]]:
    """The file's checked batches, each after its ids or row numbers."""
    info = collection.info()
    with opened([file], ReadOptions(dimensions=info.columns or (), dim=info.dim)) as source:
        yield from numbered(checked(source.batches(), info.metric), "")
