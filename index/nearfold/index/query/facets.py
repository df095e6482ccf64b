"""What a collection's payloads hold: the commonest values of a field, and the fields themselves."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from nearfold.index.collection.base import BaseCollection
from nearfold.index.filters import Filter, Path
from nearfold.index.filters.keys import SCALARS, Scalar, key_of
from nearfold.index.limits import MAX_FACETS, MAX_LISTED_FIELDS
from nearfold.index.values.results import check_reply_size
from nearfold.index.values.validation import check_range


@dataclass(frozen=True)
class Field:
    """A payload field. See `PayloadField` in items.proto."""

    path: str
    count: int
    kinds: dict[str, int]


def facets(
    collection: BaseCollection, path: Path, where: Filter | None, limit: int
) -> list[tuple[Scalar, int]]:
    """The commonest values of a field among the matching items, with their counts."""
    check_range("limit", limit, 1, MAX_FACETS)
    with collection.read() as reader:
        keys, counts, _ = reader.tally(path, where)
        scalars = np.arange(*keys.searchsorted(SCALARS))
        top = scalars[np.argsort(-counts[scalars], kind="stable")[:limit]]
        values = reader.values(path, keys[top])
    pairs = zip(keys[top].tolist(), counts[top].tolist(), strict=True)
    found = [(values[key], count) for key, count in pairs if key in values]
    check_reply_size("values", sum(len(value) for value, _ in found if isinstance(value, str)))
    return sorted(found, key=lambda facet: (-facet[1], _in_order(facet[0])))


def _in_order(value: Scalar) -> tuple[bytes, str]:
    """Sorts values as their keys do, but strings by their text."""
    return (b"\xff", value) if isinstance(value, str) else (key_of(value), "")


def fields(collection: BaseCollection) -> list[Field]:
    """The commonest fields, in order of path."""
    with collection.read() as reader:
        counts = reader.field_counts()
    totals = Counter({path: count for (path, kind), count in sorted(counts.items()) if not kind})
    found = {path: Field(path, count, {}) for path, count in totals.most_common(MAX_LISTED_FIELDS)}
    for (path, kind), count in counts.most_common():
        if kind and path in found:
            found[path].kinds[kind] = count
    return [found[path] for path in sorted(found)]
