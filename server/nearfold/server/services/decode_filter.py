"""Checks a request's filter and translates it into the engine's tree."""

from dataclasses import dataclass, field

from nearfold.index.errors import InvalidInputError
from nearfold.index.filters import And, Exists, Filter, In, Not, Or, Path, Range, parse_path
from nearfold.index.filters.keys import Scalar
from nearfold.v1 import filter_pb2

MAX_DEPTH = 32
"""A level is two nested messages, and protobuf parsers stop at 100."""
MAX_CONDITIONS = 1024
MAX_VALUES = 100_000
MAX_FIELDS = 32
"""Each field not used before costs a pass over all payloads."""


def from_proto(message: filter_pb2.Filter, *, deleting: bool = False) -> Filter:
    """Raises `InvalidInputError` if the filter is empty, malformed or over a limit.

    With `deleting` it also refuses "none of these values" with no values, which spares nothing.
    """
    return _Translation(deleting).filter(message, depth=1, negated=False)


@dataclass
class _Translation:
    """Counts as it goes, so that a filter over a limit is refused before the rest is read."""

    deleting: bool
    conditions: int = 0
    values: int = 0
    paths: set[Path] = field(default_factory=set)

    def filter(self, message: filter_pb2.Filter, depth: int, negated: bool) -> Filter:
        self.conditions += 1
        _check_limit(self.conditions, MAX_CONDITIONS, "conditions")
        _check_limit(depth, MAX_DEPTH, "levels")
        condition = message.WhichOneof("condition")
        if condition is None:
            raise InvalidInputError("a filter has no condition; set one, or send no filter")
        if condition not in ("all_of", "any_of", "none_of"):
            return self._test(message, condition, negated)

        if message.field:
            raise InvalidInputError(f"{condition} takes no field; name one in each of its filters")
        negated ^= condition == "none_of"
        parts = tuple(
            self.filter(part, depth + 1, negated) for part in getattr(message, condition).filters
        )
        if condition == "all_of":
            return And(parts)
        return Or(parts) if condition == "any_of" else Not(Or(parts))

    def _test(self, message: filter_pb2.Filter, condition: str, negated: bool) -> Filter:
        path = parse_path(message.field)
        self.paths.add(path)
        _check_limit(len(self.paths), MAX_FIELDS, "different fields")
        if condition == "exists":
            return Exists(path) if message.exists else Not(Exists(path))
        if condition == "range":
            bounds = {bound.name: _scalar(value) for bound, value in message.range.ListFields()}
            if None in bounds.values():
                raise InvalidInputError(
                    f'the filter on "{message.field}" has a null bound; leave that bound out'
                )
            return Range(path, **bounds)

        operand = getattr(message, condition)
        values = operand.values if condition.endswith("one_of") else [operand]
        self.values += len(values)
        _check_limit(self.values, MAX_VALUES, "values")
        opposite = condition.startswith("not_")
        if self.deleting and not values and negated != opposite:
            raise InvalidInputError(
                f'the filter on "{message.field}" excludes an empty list, which spares no item '
                "from the delete; give the values to keep, or remove that condition"
            )
        test = In(path, tuple(map(_scalar, values)))
        return Not(test) if opposite else test


def _scalar(message: filter_pb2.Scalar) -> Scalar:
    kind = message.WhichOneof("kind")
    if kind is None or (kind == "null" and not message.null):
        raise InvalidInputError(
            'a value in the filter is empty; write it like {"text": "red"}, {"number": 3} '
            'or {"null": true}'
        )
    return None if kind == "null" else getattr(message, kind)


def _check_limit(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise InvalidInputError(f"the filter is over the limit of {limit:,} {things}")
