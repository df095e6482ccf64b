"""Turns the examples and marks that callers give into messages."""

from collections.abc import Awaitable, Callable, Iterable
from types import UnionType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nearfold.client.errors import InvalidArgumentError
from nearfold.client.info import Info
from nearfold.client.inputs import ID_TYPES, Id, Ids, as_list, id_of, ids_of, packed, unboxed
from nearfold.client.results import Item, Mark
from nearfold.v1.search_pb2 import Example
from nearfold.v1.vectors_pb2 import Vector

Examples = Id | Item | Iterable[Id | Item | Mark | ArrayLike]
"""Ids of stored items, hits, vectors, or marks read back from a session, in any mix."""

Describe = Callable[[], Awaitable[Info]]
"""Asks the server about the collection."""

_FLOATS = float | np.floating
_BYTES = np.int8 | np.uint8


async def examples_of(name: str, given: Examples | None, info: Describe) -> list[Example]:
    """Marks as messages. Bare floats or 8-bit integers are one vector; other integers are ids."""
    values = _listed(name, given)
    if _has(values, _FLOATS | _BYTES):
        return [_example(values)]
    is_integers = all(isinstance(value, int | np.integer) for value in values)
    if is_integers and len(set(values)) < len(values) and len(values) == (await info()).dim:
        raise InvalidArgumentError(
            f"{name} has {len(values)} integers with repeats, which could be ids or one vector;"
            f" give each id once, or a vector as {name}=[vector]"
        )
    return [_example(value) for value in values]


async def withdrawals_of(given: Examples | None, info: Describe) -> list[Example]:
    """Marks to withdraw. Bare integers are ids, unless they are `dim` 8-bit values."""
    values = _listed("withdraw", given)
    if _has(values, _FLOATS) or (_has(values, _BYTES) and len(values) == (await info()).dim):
        return [_example(values)]
    return [_example(value) for value in values]


def starting_examples(vectors: Any, like: Ids | None) -> list[Example]:
    """A session's examples. Bare integers are a vector's values here, since ids come as `like`."""
    if isinstance(vectors, ID_TYPES):
        raise InvalidArgumentError(f"{vectors!r} is not a vector; give an id as like=")
    rows = [] if vectors is None else as_list("vector", vectors)
    if rows and not isinstance(rows[0], Mark | Item) and not np.iterable(rows[0]):
        rows = [rows]
    return [_example(each) for each in (*rows, *(() if like is None else ids_of(like)))]


def _listed(name: str, given: Examples | None) -> list[Any]:
    if given is None:
        return []
    if isinstance(lone := unboxed(given), (*ID_TYPES, Mark, Item)):
        return [lone]
    return [*map(unboxed, as_list(name, given))]


def _has(values: list[Any], kind: UnionType) -> bool:
    return any(isinstance(value, kind) for value in values)


def _example(value: Any) -> Example:
    if isinstance(value, Mark):
        return Example(id=value.id, vector=Vector(packed=packed(value.vector)), source=value.source)
    if isinstance(value, Item):
        return Example(id=value.id)
    if isinstance(value, (*ID_TYPES, np.bool_)):  # A mask is refused as ids, not as vectors.
        return Example(id=id_of(value))
    return Example(vector=Vector(packed=packed(value)))
