"""Turns the fields of requests into the engine's values."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import Message

from nearfold.index.arrays import Vectors
from nearfold.index.errors import InvalidInputError
from nearfold.index.feedback import Method
from nearfold.index.filters import Filter, parse_path
from nearfold.index.limits import MAX_BATCH_QUERIES
from nearfold.index.query.marks import Mark
from nearfold.index.values.options import EXACT, Include, SearchOptions
from nearfold.index.values.validation import GivenVectors, check_range
from nearfold.index.values.writes import Existing, Writer
from nearfold.server.services.decode_filter import from_proto
from nearfold.v1 import items_pb2, search_pb2, vectors_pb2

_EXISTING = {
    items_pb2.EXISTING_UNSPECIFIED: Existing.REPLACE,
    items_pb2.EXISTING_REPLACE: Existing.REPLACE,
    items_pb2.EXISTING_ERROR: Existing.ERROR,
    items_pb2.EXISTING_SKIP: Existing.SKIP,
}


def given(message: Message, *names: str) -> dict[str, Any]:
    """The fields that are set, or the named ones among them, as keywords for the engine."""
    fields = message.ListFields()
    return {field.name: value for field, value in fields if not names or field.name in names}


def vector(message: vectors_pb2.Vector) -> Vectors:
    packed = message.packed
    if not packed:
        return np.array(message.values, np.float32)
    if len(packed) % 4 or message.values:
        raise InvalidInputError(
            "a vector takes `values`, or 4 bytes for each in `packed`, not both"
        )
    return np.frombuffer(packed, "<f4")


def vectors(message: vectors_pb2.Vectors) -> GivenVectors:
    packed, dim = message.packed, message.dim
    if not packed:
        return [vector(row) for row in message.rows]
    if message.rows:
        raise InvalidInputError("vectors take `rows` or `packed`, not both")
    if not dim or len(packed) % (4 * dim):
        raise InvalidInputError(
            f"`packed` has {len(packed)} bytes, which is not a whole number of float32 vectors"
            f" with `dim` {dim}"
        )
    return np.frombuffer(packed, "<f4").reshape(-1, dim)


def queries(
    messages: Sequence[search_pb2.Query],
) -> tuple[GivenVectors | None, list[str], list[Filter | None]]:
    """The vectors, texts and filters of a batch. The first two may be None and empty."""
    check_range("the number of queries", len(messages), 0, MAX_BATCH_QUERIES)
    given_vectors = [vector(query.vector) for query in messages if query.HasField("vector")]
    texts = [query.text for query in messages if query.HasField("text")]
    if {len(given_vectors), len(texts)} - {0} != {len(messages)}:
        raise InvalidInputError(
            f"of {len(messages)} queries, {len(given_vectors)} have a vector and {len(texts)} have"
            " text; all must have the one, the other, or both"
        )
    return given_vectors or None, texts, [where(query) for query in messages]


def where(message: Any, *, writing: bool = False) -> Filter | None:
    """The `filter` field of any message that has one."""
    return from_proto(message.filter, writing=writing) if message.HasField("filter") else None


def existing(value: items_pb2.Existing.ValueType) -> Existing:
    if value not in _EXISTING:
        raise InvalidInputError(f"`existing` is {value}, which this server does not know")
    return _EXISTING[value]


def writer(message: Any) -> Writer | None:
    """The `writer` field of any message that has one."""
    if not message.HasField("writer"):
        return None
    sender = message.writer
    return Writer(sender.id, sender.number, sender.fence, tuple(sender.spared))


def upserted(request: items_pb2.UpsertRequest) -> items_pb2.Items:
    if not request.HasField("conditional_items"):
        return request.items
    if request.HasField("items"):
        raise InvalidInputError("an upsert takes `items` or `conditional_items`, not both")
    return request.conditional_items


def parts(message: items_pb2.Parts) -> Include:
    fields = tuple(map(parse_path, message.payload_fields))
    return Include(payloads=not message.omit_payloads, fields=fields, vectors=message.vectors)


def options(message: search_pb2.SearchOptions) -> SearchOptions:
    fields = given(message)
    if fields.pop("exact", False):
        fields["target_recall"] = EXACT
    if "filter" in fields:
        fields["where"] = from_proto(fields.pop("filter"))
    if "exclude" in fields:
        fields["exclude"] = tuple(fields["exclude"])
    if "group_by" in fields:
        fields["group_by"] = parse_path(fields["group_by"])
    return SearchOptions(**fields)


def method(message: search_pb2.Method) -> Method:
    return Method(**given(message))


def marks(examples: Iterable[search_pb2.Example], relevant: bool | None = True) -> list[Mark]:
    return [
        Mark(
            example.id if example.HasField("id") else None,
            vector(example.vector) if example.HasField("vector") else None,
            relevant,
            example.source,
        )
        for example in examples
    ]


def judged(message: Any) -> list[Mark]:
    """The `relevant` and `irrelevant` fields of any message that has them."""
    return marks(message.relevant, True) + marks(message.irrelevant, False)
