"""Turns a session's options back into the messages that `decode` reads."""

from nearfold.index.feedback import Method
from nearfold.index.filters.keys import Scalar
from nearfold.index.filters.tree import (
    And,
    Bounds,
    Exists,
    Filter,
    HasId,
    HasWords,
    In,
    Not,
    Or,
    Prefix,
    Range,
)
from nearfold.index.values.options import Include, SearchOptions
from nearfold.v1 import filter_pb2, items_pb2, search_pb2


def options(given: SearchOptions) -> search_pb2.SearchOptions:
    return search_pb2.SearchOptions(
        k=given.k,
        target_recall=given.target_recall,
        filter=None if given.where is None else where(given.where),
        exclude=given.exclude,
        group_by=".".join(given.group_by or ()),
        group_size=given.group_size,
        diversity=given.diversity,
    )


def parts(include: Include) -> items_pb2.Parts:
    return items_pb2.Parts(
        omit_payloads=not include.payloads,
        payload_fields=map(".".join, include.fields),
        vectors=include.vectors,
    )


def method(given: Method) -> search_pb2.Method:
    return search_pb2.Method(**vars(given))


def where(node: Filter) -> filter_pb2.Filter:
    """The inverse of `decode_filter.from_proto`, but that a list of one value becomes `equals`."""
    match node:
        case And(filters):
            return filter_pb2.Filter(all_of=_filters(filters))
        case Or(filters):
            return filter_pb2.Filter(any_of=_filters(filters))
        case Not(Or(filters)):
            return filter_pb2.Filter(none_of=_filters(filters))
        case In(path, (value,)):
            return filter_pb2.Filter(field=".".join(path), equals=_scalar(value))
        case Not(In(path, (value,))):
            return filter_pb2.Filter(field=".".join(path), not_equals=_scalar(value))
        case In(path, values):
            return filter_pb2.Filter(field=".".join(path), one_of=_scalars(values))
        case Not(In(path, values)):
            return filter_pb2.Filter(field=".".join(path), not_one_of=_scalars(values))
        case Exists(path) | Not(Exists(path)):
            return filter_pb2.Filter(field=".".join(path), exists=isinstance(node, Exists))
        case Range(path, bounds):
            named = zip(Bounds._fields, bounds, strict=True)
            given = {name: _scalar(bound) for name, bound in named if bound is not None}
            return filter_pb2.Filter(field=".".join(path), range=filter_pb2.Range(**given))
        case HasWords(path, text):
            return filter_pb2.Filter(field=".".join(path), text=text)
        case Prefix(path, prefix):
            return filter_pb2.Filter(field=".".join(path), prefix=prefix)
        case HasId(ids):
            return filter_pb2.Filter(ids=filter_pb2.IdList(ids=ids))
    raise AssertionError(f"the filter {node} has no encoder")


def _filters(nodes: tuple[Filter, ...]) -> filter_pb2.FilterList:
    return filter_pb2.FilterList(filters=map(where, nodes))


def _scalars(values: tuple[Scalar, ...]) -> filter_pb2.ScalarList:
    return filter_pb2.ScalarList(values=map(_scalar, values))


def _scalar(value: Scalar) -> filter_pb2.Scalar:
    match value:
        case None:
            return filter_pb2.Scalar(null=True)
        case bool():
            return filter_pb2.Scalar(boolean=value)
        case str():
            return filter_pb2.Scalar(text=value)
        case int() if value < 2**63:
            return filter_pb2.Scalar(integer=value)
        case int():
            return filter_pb2.Scalar(unsigned_integer=value)
    return filter_pb2.Scalar(number=value)
