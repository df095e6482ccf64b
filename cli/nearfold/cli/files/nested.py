"""Vectors and ids that lie within a column's objects, such as `response.body.data.embedding`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nearfold.cli.files.columns import Column, Kind
from nearfold.cli.files.inference import claims_vector, is_vector_name
from nearfold.cli.files.source import ReadOptions
from nearfold.cli.output import UserError

Steps = tuple[str, ...]
"""A column's name, and then a key for each object. A list of one object is stepped through."""

_DEEPEST = 8
_FIRST_ELEMENT = re.compile(r"\[0?\]|\.0(?=\.)")


def dotted(asked: str) -> str:
    """A path without the positions that it may be typed with, as in `data[0].embedding`."""
    return _FIRST_ELEMENT.sub("", asked.strip())


def lifted(columns: Mapping[str, Column], options: ReadOptions) -> dict[Steps, Column]:
    """The nested fields to treat as columns: those that a flag names, or that may be the vector."""
    fields = {
        steps: values
        for name, column in columns.items()
        for steps, values in _members((name,), column.values)
        if ".".join(steps) not in columns
    }
    flags = [options.id_column or "", *(options.vector_columns or "").split(",")]
    asked = {dotted(flag).lower() for flag in flags}
    chosen = [steps for steps in fields if ".".join(steps).lower() in asked]
    if not options.vector_columns:
        vectors = _vectors(columns, fields)
        ids = [(*steps[:-1], "id") for steps in vectors if options.id_column is None]
        has_id = "id" in map(str.lower, columns)
        chosen += vectors + [steps for steps in ids if steps in fields and not has_id]
    return {steps: Column.of_values(fields[steps]) for steps in chosen}


def take(fields: dict[str, Any], steps: Steps, place: str) -> Any:
    """Removes a nested value from a row, with any object that held nothing else."""
    key, deeper = steps[0], steps[1:]
    if not deeper:
        return fields.pop(key, None)
    inner = fields.get(key)
    if isinstance(inner, list) and inner:
        if len(inner) > 1:
            raise several(place, len(inner), key)
        inner = inner[0]
    if not isinstance(inner, dict):
        return None
    value = take(inner, deeper, place)
    if not inner:
        del fields[key]
    return value


def several(place: str, count: int, key: str) -> UserError:
    return UserError(f"{place} has {count} objects in {key!r}, but an item is one; save one a row")


def _members(steps: Steps, values: Sequence[Any]) -> Iterator[tuple[Steps, list[Any]]]:
    """Each path beneath a column, with its values in the sample."""
    members = defaultdict(list)
    for value in values:
        for each in value[:1] if isinstance(value, list) else [value]:
            for key, member in each.items() if isinstance(each, dict) else ():
                if member is not None:
                    members[str(key)].append(member)
    for key, found in members.items():
        yield (*steps, key), found
        if len(steps) < _DEEPEST:
            yield from _members((*steps, key), found)


def _vectors(columns: Mapping[str, Column], fields: Mapping[Steps, list[Any]]) -> list[Steps]:
    """The nested lists under a name such as `embedding`, unless a column has a better claim."""
    numbers = sum(column.kind in (Kind.WHOLE, Kind.REAL) for column in columns.values())
    found = [
        steps
        for steps, values in fields.items()
        if (any(map(is_vector_name, steps)) or steps == ("features", "values"))  # As Spark has it.
        and (column := Column.of_values(values)).kind is Kind.LIST
        and column.length > numbers
        and (*steps[:-1], "indices") not in fields  # A sparse vector's values are not all of it.
    ]
    rivals = columns.keys() - {steps[0] for steps in found}
    return [] if any(claims_vector(name, columns[name]) for name in rivals) else found
