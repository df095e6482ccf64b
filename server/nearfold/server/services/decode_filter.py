"""Checks a request's filter and translates it into the engine's tree."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass, field

from nearfold.index.errors import InvalidInputError
from nearfold.index.filters.keys import Scalar
from nearfold.index.filters.paths import Path, parse_path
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
from nearfold.rules import quoted
from nearfold.v1 import filter_pb2

MAX_DEPTH = 32  # A level is two nested messages, and protobuf parsers stop at 100.
MAX_CONDITIONS = 1024
MAX_VALUES = 100_000
MAX_FIELDS = 32  # Each field not used before costs a pass over all payloads.


def from_proto(message: filter_pb2.Filter, *, writing: bool = False) -> Filter:
    """The message's tree. Raises `InvalidInputError` if it is empty, malformed or over a limit.

    With `writing` it also refuses an empty list or prefix that would match every item.
    """
    return _Translation(writing).filter(message, depth=1, negated=False)


@dataclass
class _Translation:
    """One filter's translation. It counts as it goes, and so stops as soon as a limit is passed."""

    writing: bool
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
        if condition not in ("all_of", "any_of", "none_of", "ids"):
            return self._condition(message, condition, negated)

        if message.field:
            raise InvalidInputError(f"{condition} takes no field; name one only in a test of it")
        if condition == "ids":
            self._count(message.ids.ids, "ids", negated)
            return HasId(tuple(message.ids.ids))
        negated ^= condition == "none_of"
        parts = tuple(
            self.filter(part, depth + 1, negated) for part in getattr(message, condition).filters
        )
        if condition == "all_of":
            return And(parts)
        return Or(parts) if condition == "any_of" else Not(Or(parts))

    def _condition(self, message: filter_pb2.Filter, condition: str, negated: bool) -> Filter:
        """The node for a test of one field. It is `negated` under an odd number of `none_of`."""
        path, operand = parse_path(message.field), getattr(message, condition)
        self.paths.add(path)
        _check_limit(len(self.paths), MAX_FIELDS, "different fields")
        match condition:
            case "equals":
                return self._in(path, [operand], negated)
            case "not_equals":
                return Not(self._in(path, [operand], not negated))
            case "one_of":
                return self._in(path, operand.values, negated)
            case "not_one_of":
                return Not(self._in(path, operand.values, not negated))
            case "range":
                return _range(path, operand)
            case "exists":
                return Exists(path) if operand else Not(Exists(path))
            case "text":
                words = HasWords(path, operand)
                self._count(range(words.term_count), quoted(message.field), negated)
                return words
            case "prefix":
                if self.writing and not operand:
                    raise InvalidInputError(
                        f"the filter on {quoted(message.field)} has an empty prefix, which every"
                        " string has; give one, or remove that condition"
                    )
                return Prefix(path, operand)
        raise AssertionError(f"the condition {condition} has no decoder")

    def _in(self, path: Path, values: Sequence[filter_pb2.Scalar], negated: bool) -> In:
        self._count(values, f'"{".".join(path)}"', negated)
        return In(path, tuple(map(_scalar, values)))

    def _count(self, values: Sized, tested: str, negated: bool) -> None:
        self.values += len(values)
        _check_limit(self.values, MAX_VALUES, "values")
        if self.writing and negated and not len(values):
            raise InvalidInputError(
                f"the filter on {tested} excludes an empty list, which spares no item from the"
                " write; give the values to keep, or remove that condition"
            )


def _range(path: Path, message: filter_pb2.Range) -> Range:
    bounds = {bound.name: _scalar(value) for bound, value in message.ListFields()}
    if None in bounds.values():
        raise InvalidInputError(
            f'the filter on "{".".join(path)}" has a null bound; leave that bound out'
        )
    return Range(path, Bounds(**bounds))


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
