"""Parses vectors that are written as lists in text, a batch at a time."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nearfold.cli.files.source import (
    Batch,
    Row,
    batch_of,
    grouped,
    prefetched,
    rows_per_batch,
    uneven,
)

Parser = Callable[[Any, str], NDArray[np.float64]]
"""Takes a list's text and its place, and returns the vector or raises `UserError`."""


def parsed(rows: Iterable[Row], parse_one: Parser) -> Iterator[Batch]:
    """Batches of rows whose vectors are text. `parse_one` reads the lists that Arrow cannot.

    Arrow parses without the GIL, so a second thread gathers the next rows meanwhile.
    """
    dim, first_place = 0, ""

    def size(first: Row) -> int:
        nonlocal dim, first_place
        dim, first_place = len(parse_one(first.vector, first.place)), first.place
        return rows_per_batch(dim)

    def vector(row: Row) -> NDArray[np.float64]:
        if len(values := parse_one(row.vector, row.place)) != dim:
            raise uneven(row.place, len(values), first_place, dim)
        return values

    for group in prefetched(grouped(rows, size)):
        matrix = _in_bulk([row.vector for row in group], dim)
        yield batch_of(group, np.array([*map(vector, group)]) if matrix is None else matrix)


def _in_bulk(texts: list[Any], dim: int) -> NDArray[np.float32] | None:
    """The lists as a matrix, if all are like `[1,2]` or all like `[1, 2]`, with `dim` numbers."""
    lists = pa.array(texts, pa.large_binary())
    if not pc.all(pc.and_(pc.starts_with(lists, "["), pc.ends_with(lists, "]"))).as_py():
        return None
    comma = ", " if b", " in lists[0].as_py() else ","
    members = pc.split_pattern(pc.binary_slice(lists, 1, -1), comma)
    if (np.asarray(members.value_lengths()) != dim).any():
        return None
    try:
        matrix = np.asarray(members.flatten().cast(pa.float32())).reshape(len(texts), dim)
    except pa.ArrowInvalid:
        return None
    return matrix if np.isfinite(matrix).all() else None  # The error needs the value as written.
