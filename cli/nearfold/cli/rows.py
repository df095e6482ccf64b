"""Reads a file of vectors that are meant for an existing collection."""

from collections.abc import Iterator
from pathlib import Path

from nearfold.cli.files.checking import checked, numbered
from nearfold.cli.files.parts import opened
from nearfold.cli.files.source import Batch, ReadOptions
from nearfold.client import Collection


def rows_for(
    collection: Collection, file: Path, *, needs_vector: bool = True
) -> Iterator[tuple[list[str], Batch]]:
    """The file's checked batches, each after its ids or row numbers."""
    info = collection.info()
    options = ReadOptions(dimensions=info.columns or (), dim=info.dim, needs_vector=needs_vector)
    with opened([file], options) as source:
        batches = source.batches()
        has_vectors = needs_vector or source.roles.get("vector") != []
        yield from numbered(checked(batches, info.metric) if has_vectors else batches, "")
