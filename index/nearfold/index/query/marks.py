"""From marks to a model and its page. Sessions and stateless searches share it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nearfold.index.arrays import Vectors
from nearfold.index.collection.base import BaseCollection, Reader
from nearfold.index.errors import InvalidInputError, InvalidRowError, missing_item
from nearfold.index.feedback import Evidence, Method, fit
from nearfold.index.feedback.ranker import Ranker
from nearfold.index.limits import MAX_EXAMPLES, MAX_MARKS
from nearfold.index.query.selection import pick
from nearfold.index.storage.session_store import StoredMark
from nearfold.index.values.options import Include, SearchOptions
from nearfold.index.values.results import Hits
from nearfold.index.values.validation import check_range
from nearfold.rules import MAX_ID_BYTES as MAX_ID_BYTES
from nearfold.rules import quoted as quoted

_KINDS = {True: "relevant ", False: "irrelevant ", None: "withdrawn "}


@dataclass(frozen=True)
class Mark:
    """A stored item or an outside vector. With both, see `source`."""

    id: str | None = None
    vector: Vectors | None = None
    relevant: bool | None = True
    """None withdraws an earlier mark."""
    source: str = ""
    """The uid of the collection that it was read back from, in which it keeps its vector.

    Any other uses its own item. With no source, the vector counts and the id is only its name.
    """


MarkKey = str | bytes


def key_of(mark: StoredMark) -> MarkKey:
    return mark.vector if mark.id is None else mark.id


def vectors_of(collection: BaseCollection, marks: Sequence[StoredMark]) -> Vectors:
    joined = b"".join([mark.vector for mark in marks])
    return np.frombuffer(joined, np.float32).reshape(-1, collection.settings.dim)


def resolve(
    collection: BaseCollection,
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
    named = [mark.id for mark in marks if mark.id and _own_vector(mark, collection) is None]
    held = dict(zip(*collection.stored(reader, named), strict=True))

    def refused(position: int, fault: str) -> InvalidInputError:
        return InvalidInputError(f"{_named(marks, position, noun)} {fault}")

    resolved: dict[MarkKey, StoredMark] = {}
    for position, mark in enumerate(marks):
        if (own := _own_vector(mark, collection)) is not None:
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
        if resolved.setdefault(key_of(stored), stored).relevant != mark.relevant:
            raise refused(position, "is marked in two ways at once; give it one mark")
    return list(resolved.values())


def _own_vector(mark: Mark, collection: BaseCollection) -> Vectors | None:
    """The mark's vector, unless that is another collection's item, perhaps of another model."""
    return mark.vector if mark.id is None or mark.source in ("", collection.uid) else None


def _named(marks: Sequence[Mark], position: int, noun: str) -> str:
    """A mark by its place in the list that its caller gave it in: `irrelevant mark 2 ("x")`."""
    mark = marks[position]
    number = sum(earlier.relevant == mark.relevant for earlier in marks[:position])
    kind = _KINDS[mark.relevant] if noun == "mark" else ""
    return f"{kind}{noun} {number}" + (f" ({quoted(mark.id)})" if mark.id else "")


def learn(
    collection: BaseCollection,
    reader: Reader,
    method: Method,
    examples: Sequence[StoredMark],
    marks: Sequence[StoredMark],
) -> Ranker:
    check_range("the number of examples", len(examples), 1, MAX_EXAMPLES)
    check_range("the number of marks", len(marks), 0, MAX_MARKS)
    vectors = vectors_of(collection, [*examples, *marks])
    embedded = collection.settings.metric.for_feedback(vectors)
    relevant = np.array([mark.relevant for mark in marks], np.bool_)
    evidence = Evidence(embedded[: len(examples)], embedded[len(examples) :], relevant)
    return Ranker(fit(method, evidence, collection.stats(reader)), vectors[: len(examples)])


def page_of(
    collection: BaseCollection,
    reader: Reader,
    ranker: Ranker,
    options: SearchOptions,
    include: Include,
) -> Hits:
    if options.max_distance is not None:
        raise InvalidInputError("max_distance does not go with feedback, which is not by distance")
    return pick(reader, collection.settings, partial(reader.page, ranker), options, include)
