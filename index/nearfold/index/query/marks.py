"""A user's marks, and the vectors that they stand for. Sessions and stateless searches share it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nearfold.index.arrays import Vectors
from nearfold.index.collection.reader import CollectionContext, Reader
from nearfold.index.errors import InvalidInputError, InvalidRowError, missing_item
from nearfold.index.limits import MAX_MARKS
from nearfold.index.storage.session_store import StoredMark
from nearfold.index.values.validation import check_range
from nearfold.rules import MAX_ID_BYTES, quoted

_KINDS = {True: "relevant ", False: "irrelevant ", None: "withdrawn "}


@dataclass(frozen=True)
class Mark:
    """A user's judgement of a stored item or an outside vector. With both, see `source`."""

    id: str | None = None
    vector: Vectors | None = None
    relevant: bool | None = True
    """None withdraws an earlier mark."""
    source: str = ""
    """The uid of the collection that it was read back from, in which it keeps its vector.

    Any other uses its own item. With no source, the vector counts and the id is only its name.
    """


MarkKey = str | bytes
"""What tells marks apart: the id, or without one the vector."""


def mark_key(mark: StoredMark) -> MarkKey:
    return mark.vector if mark.id is None else mark.id


def vectors_of(collection: CollectionContext, marks: Sequence[StoredMark]) -> Vectors:
    joined = b"".join([mark.vector for mark in marks])
    return np.frombuffer(joined, np.float32).reshape(-1, collection.settings.dim)


def resolve(
    reader: Reader,
    marks: Sequence[Mark],
    known: Mapping[MarkKey, StoredMark],
    shown: frozenset[str] = frozenset(),
    noun: str = "mark",
) -> list[StoredMark]:
    """Gives each mark its vector.

    An item that is gone keeps the vector that it was `known` by. One that was only `shown` before
    it went is passed over, since its user could not have known.
    """
    check_range(f"the number of {noun}s", len(marks), 0, 2 * MAX_MARKS)
    collection = reader.collection
    own_vectors = [_own_vector(mark, collection) for mark in marks]
    named = [m.id for m, own in zip(marks, own_vectors, strict=True) if m.id and own is None]
    held = dict(zip(*reader.vectors(named), strict=True))

    def refused(position: int, fault: str) -> InvalidInputError:
        return InvalidInputError(f"{_named(marks, position, noun)} {fault}")

    resolved: dict[MarkKey, StoredMark] = {}
    for position, (mark, own) in enumerate(zip(marks, own_vectors, strict=True)):
        if own is not None:
            if mark.id is not None and not 0 < len(mark.id.encode()) <= MAX_ID_BYTES:
                raise refused(position, f"needs an id of 1 to {MAX_ID_BYTES} bytes, or none")
            try:
                vector = collection.checked([own]).tobytes()
            except InvalidRowError as error:
                raise refused(position, error.problem) from None
        elif mark.id is None:
            raise refused(position, "needs an id or a vector")
        elif mark.id in held:
            vector = held[mark.id].tobytes()
        elif mark.id in known:
            vector = known[mark.id].vector
        elif mark.id in shown:
            continue
        else:
            raise missing_item(collection.name, mark.id)
        stored = StoredMark(mark.id, vector, mark.relevant)
        if resolved.setdefault(mark_key(stored), stored).relevant != mark.relevant:
            raise refused(position, "is marked in two ways at once; give it one mark")
    return list(resolved.values())


def _own_vector(mark: Mark, collection: CollectionContext) -> Vectors | None:
    """The mark's vector, unless that is another collection's item, perhaps of another model."""
    return mark.vector if mark.id is None or mark.source in ("", collection.uid) else None


def _named(marks: Sequence[Mark], position: int, noun: str) -> str:
    """A mark by its place in the list that its caller gave it in: `irrelevant mark 2 ("x")`."""
    mark = marks[position]
    number = sum(earlier.relevant == mark.relevant for earlier in marks[:position])
    kind = _KINDS[mark.relevant] if noun == "mark" else ""
    return f"{kind}{noun} {number}" + (f" ({quoted(mark.id)})" if mark.id else "")
