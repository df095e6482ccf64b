"""Turns the examples and marks that callers give into messages."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nearfold.client.errors import InvalidArgumentError
from nearfold.client.info import Info
from nearfold.client.inputs import ID_TYPES, Id, Ids, id_of, ids_of, listed, packed
from nearfold.client.results import Item, Mark
from nearfold.v1.search_pb2 import Example
from nearfold.v1.vectors_pb2 import Vector

Examples = Id | Item | Iterable[Id | Item | Mark | ArrayLike]
"""Ids of stored items, hits, vectors, or marks read back from a session, in any mix."""

Describe = Callable[[], Awaitable[Info]]
"""Asks the server about the collection."""


async def examples_of(name: str, given: Examples | None, info: Describe) -> list[Example]:
    if given is None:
        return []
    values = [given] if isinstance(given, (*ID_TYPES, Mark, Item)) else listed(name, given)
    if any(isinstance(value, float | np.floating | np.int8 | np.uint8) for value in values):
        values = [values]  # One bare vector. Other bare integers are ids.
    await _refuse_vector_as_ids(name, values, f"{name}=[vector]", info)
    return [_example(value) for value in values]


async def starting_examples(vectors: Any, like: Ids | None, info: Describe) -> list[Example]:
    """Here bare integers are a vector's values, since ids come as `like`."""
    if isinstance(vectors, ID_TYPES):
        raise InvalidArgumentError(f"{vectors!r} is not a vector; give an id as like=")
    rows = [] if vectors is None else listed("vector", vectors)
    if rows and not isinstance(rows[0], Mark | Item) and not np.iterable(rows[0]):
        rows = [vectors]
    if isinstance(like, Iterator):
        like = list(like)
    ids = [] if like is None else ids_of(like)
    if len(ids) > 1:
        await _refuse_vector_as_ids("like", listed("like", like), "vector=", info)
    return [_example(each) for each in (*rows, *ids)]


async def _refuse_vector_as_ids(name: str, values: list[Any], remedy: str, info: Describe) -> None:
    """Integers that fit a vector could be one, unless they are a plain list of distinct ids."""
    if len(values) < 2 or not all(isinstance(value, int | np.integer) for value in values):
        return
    from_array = all(isinstance(value, np.integer) for value in values)
    if (from_array or len(set(values)) < len(values)) and len(values) == (await info()).dim:
        raise InvalidArgumentError(
            f"{name} has {len(values)} integers, which could be ids or one vector; give ids as"
            f" strings, or a vector as {remedy}"
        )


def _example(value: Any) -> Example:
    if isinstance(value, Mark):
        return Example(id=value.id, vector=Vector(packed=packed(value.vector)), source=value.source)
    if isinstance(value, Item):
        return Example(id=value.id)
    if isinstance(value, ID_TYPES):
        return Example(id=id_of(value))
    return Example(vector=Vector(packed=packed(value)))
