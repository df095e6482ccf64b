"""Turns the arguments that searches and sessions share into messages."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np

from nearfold.client import inputs
from nearfold.client.errors import InvalidArgumentError
from nearfold.client.inputs import Ids, Numbers, Where, ids_of
from nearfold.client.where import to_filter
from nearfold.v1.filter_pb2 import Filter
from nearfold.v1.items_pb2 import Parts
from nearfold.v1.search_pb2 import Query
from nearfold.v1.vectors_pb2 import Vector

WithPayloads = bool | str | Sequence[str]
"""Whole payloads, none, or only the named fields."""

_DEFAULT_METHOD = "aqk"


class BatchOptions(TypedDict, total=False):
    """The keyword arguments that every query of a batch shares. See docs/client.md."""

    target_recall: float | None
    """The share of the true nearest to find on average. Default 0.99."""
    exact: bool
    """Compare the query with every item."""
    exclude: Ids | None
    """Never return these."""
    max_distance: float | None
    """Leave out hits farther than this."""
    group_by: str | None
    """Keep only the best hit for each value of this payload field."""
    group_size: int | None
    """With `group_by`, keep this many for each value. k still counts hits."""
    offset: int | None
    """Skip this many hits, to get a later page. Not for sessions."""
    diversity: float | None
    """From 0 (nearest first) to 1 (most varied)."""
    allow_partial: bool
    """Search the shards that are up, and name the others in `missing_shards`. Not for sessions."""
    with_payloads: WithPayloads
    """True (the default), False, or the fields to keep."""
    with_vectors: bool
    """Return the stored vectors too."""


class Options(BatchOptions, total=False):
    """The keyword arguments of every search and session."""

    where: Where | None
    """Find only items whose payloads match. See docs/filters.md."""


class FeedbackOptions(Options, total=False):
    """`Options`, and the feedback method with its parameters. See docs/feedback-methods.md."""

    method: str
    sigma: float
    tau: float
    factor: str
    degree: int
    alpha: float
    beta: float
    gamma: float
    sharpness: float
    window: int


class ScrollOptions(TypedDict, total=False):
    """The keyword arguments of a scroll."""

    order_by: str | None
    """A field of numbers or dates, such as "price", or "-price" for the largest first."""
    limit: int | None
    """Stop after this many items."""
    with_payloads: WithPayloads
    with_vectors: bool
    """True unless given."""
    page_size: int | None
    page_token: str | None
    """Resume after the page whose `next_page_token` this is."""


_PARTS_KEYS = ("with_payloads", "with_vectors")
_FLAGS = (bool, np.bool_)
_METHOD_KEYS = FeedbackOptions.__optional_keys__ - Options.__optional_keys__


def filter_of(where: Where | None) -> Filter | None:
    """The filter of a read. There an empty one does no harm, and matches everything."""
    return None if where is None or (isinstance(where, dict) and not where) else to_filter(where)


def parts_of(with_payloads: WithPayloads, with_vectors: bool) -> Parts:
    parts = Parts()
    _put_parts(parts, with_payloads, with_vectors)
    return parts


def put_options(request: Any, k: int, given: Mapping[str, Any], known: frozenset[str]) -> None:
    """Fills a request's `options`, `parts` and `method`, at no cost for what was not given."""
    options = request.options
    inputs.put(options, "k", inputs.as_int("k", k))
    if not given:
        return
    for name, value in given.items():
        if name not in known:
            raise TypeError(f"unexpected keyword argument {name!r}")
        if value is None or name in _PARTS_KEYS:
            continue
        if name == "where":
            if (where := filter_of(value)) is not None:
                options.filter.CopyFrom(where)
        elif name == "exclude":
            options.exclude.extend(ids_of(value))
        elif name == "method":
            request.method.name = inputs.as_text(name, value)
        elif name in _METHOD_KEYS:
            request.method.name = request.method.name or _DEFAULT_METHOD
            inputs.put(request.method, name, value)
        else:
            inputs.put(options, name, value)
    _put_parts(request.parts, given.get("with_payloads", True), given.get("with_vectors", False))


def _put_parts(parts: Parts, with_payloads: WithPayloads, with_vectors: bool) -> None:
    if not isinstance(with_vectors, _FLAGS):
        raise inputs.invalid("with_vectors", with_vectors, "True or False")
    if with_vectors:
        parts.vectors = True
    if not isinstance(with_payloads, _FLAGS):
        lone = isinstance(with_payloads, str)
        fields = [with_payloads] if lone else inputs.as_list("with_payloads", with_payloads)
        parts.payload_fields.extend([inputs.as_text("a field of with_payloads", f) for f in fields])
        with_payloads = bool(fields)
    if not with_payloads:
        parts.omit_payloads = True


def batch_queries(
    rows: Numbers | None, texts: Iterable[str] | None, wheres: Iterable[Where | None] | None
) -> list[Query]:
    """The queries of a batch that has a text or a filter for each."""
    columns: dict[str, list[Any]] = {}
    if rows is not None:
        columns["vector"] = [Vector(packed=inputs.packed(row)) for row in rows]
    if isinstance(texts, str):
        raise inputs.invalid("texts", texts, "a list with a string for each query")
    if texts is not None:
        columns["text"] = [inputs.as_text("a text", t) for t in inputs.as_list("texts", texts)]
    if wheres is not None:
        columns["filter"] = [*map(filter_of, inputs.as_list("where", wheres))]
    if len(set(map(len, columns.values()))) > 1:
        counts = " and ".join(f"{len(column)} {name}s" for name, column in columns.items())
        raise InvalidArgumentError(f"there are {counts}; give one of each for each query")
    rows_of_fields = zip(*columns.values(), strict=True)
    return [Query(**dict(zip(columns, fields, strict=True))) for fields in rows_of_fields]
