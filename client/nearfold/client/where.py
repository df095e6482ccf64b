"""Turns a `where` dictionary into a `Filter` message. See docs/filters.md."""

import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from typing import Any
from uuid import UUID

import numpy as np

from nearfold.client.errors import InvalidArgumentError
from nearfold.client.inputs import as_printed, as_text, ids_of, unboxed
from nearfold.v1.filter_pb2 import Filter, FilterList, IdList, Range, Scalar, ScalarList

MAX_NESTING = 16  # A dictionary becomes at most two of the 32 levels that a server accepts.
_BOUNDS = ("$gt", "$gte", "$lt", "$lte")
_AS_LIST = {"$eq": "$in", "$ne": "$nin"}
_OPERATORS = ("$eq", "$ne", "$in", "$nin", *_BOUNDS, "$exists", "$text", "$prefix", "$not")


def to_filter(where: Mapping[str, Any]) -> Filter:
    """The message for `where`. Raises `InvalidArgumentError` if any part is malformed or empty."""
    try:
        return _filter(where, depth=1)
    except UnicodeError as error:
        raise InvalidArgumentError(f"the filter holds text that is not Unicode: {error}") from None


def _filter(where: object, depth: int) -> Filter:
    parts: list[Filter] = []
    for key, operand in _entries(where, "a filter", depth).items():
        if key in ("$and", "$or"):
            filters = [_filter(part, depth + 1) for part in _elements(operand, key)]
            if not filters:
                raise InvalidArgumentError(f"{key} is empty; give it at least one filter")
            group = FilterList(filters=filters)
            parts.append(Filter(all_of=group) if key == "$and" else Filter(any_of=group))
        elif key == "$not":
            parts.append(_negation(_filter(operand, depth + 1)))
        elif key == "$id":
            if isinstance(operand, Mapping):
                raise _wrong("$id", 'a list of ids, negated as {"$not": {"$id": [...]}}', operand)
            parts.append(Filter(ids=IdList(ids=ids_of(operand))))
        elif key.startswith("$"):
            raise InvalidArgumentError(
                f'unknown operator "{key}"; use a field, $id, $and, $or or $not'
            )
        elif isinstance(operand, Mapping):
            parts.extend(_conditions(key, operand, depth))
        else:
            parts.extend(_conditions(key, {"$eq": operand}, depth))
    return _conjunction(parts)


def _conditions(field: str, operators: object, depth: int) -> Iterator[Filter]:
    """The messages for one field's operators, such as `{"$gte": 1, "$ne": 3}`."""
    bounds: dict[str, Scalar] = {}
    for operator, given in _entries(operators, f'the condition on "{field}"', depth).items():
        operand = unboxed(given)
        if operator in _AS_LIST and len(_spellings(operand)) > 1:
            yield from _conditions(field, {_AS_LIST[operator]: [operand]}, depth)
        elif operator == "$eq":
            yield Filter(field=field, equals=_scalar(operand, field))
        elif operator == "$ne":
            yield Filter(field=field, not_equals=_scalar(operand, field))
        elif operator == "$in":
            yield Filter(field=field, one_of=_scalars(operand, field, operator))
        elif operator == "$nin":
            yield Filter(field=field, not_one_of=_scalars(operand, field, operator))
        elif operator in _BOUNDS:
            # An inclusive bound takes in every spelling, and an exclusive one none.
            end = 0 if operator in ("$gte", "$lt") else -1
            bounds[operator[1:]] = _scalar(_spellings(operand)[end], field)
        elif operator == "$exists":
            if not isinstance(operand, bool | np.bool_):
                raise _wrong(f'$exists on "{field}"', "True or False", operand)
            yield Filter(field=field, exists=bool(operand))
        elif operator == "$text":
            yield Filter(field=field, text=as_text(f'$text on "{field}"', operand))
        elif operator == "$prefix":
            yield Filter(field=field, prefix=as_text(f'$prefix on "{field}"', operand))
        elif operator == "$not":
            yield _negation(_conjunction(list(_conditions(field, operand, depth + 1))))
        elif operator.startswith("$"):
            raise InvalidArgumentError(
                f'unknown operator "{operator}" on "{field}"; use one of {", ".join(_OPERATORS)}'
            )
        else:
            raise InvalidArgumentError(
                f'"{operator}" on "{field}" is not an operator; operators start with $, and a '
                f'nested field is written "{field}.{operator}"'
            )
    if bounds:
        yield Filter(field=field, range=Range(**bounds))


def _conjunction(parts: list[Filter]) -> Filter:
    return parts[0] if len(parts) == 1 else Filter(all_of=FilterList(filters=parts))


def _negation(part: Filter) -> Filter:
    return Filter(none_of=FilterList(filters=[part]))


def _entries(value: object, what: str, depth: int) -> Mapping[str, Any]:
    if depth > MAX_NESTING:
        raise InvalidArgumentError(f"the filter is over the limit of {MAX_NESTING} nested levels")
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise _wrong(what, "a dictionary with string keys", value)
    if not value:
        raise InvalidArgumentError(f"{what} is empty; give it a condition, or leave it out")
    return value


def _elements(value: object, what: str) -> Iterable[object]:
    is_single = (
        isinstance(value, str | bytes | bytearray | Mapping) or getattr(value, "ndim", 1) != 1
    )
    if is_single or not isinstance(value, Iterable):
        raise _wrong(what, "a list", value)
    # Iterating over a data frame's column would widen its float32 values.
    is_floats = getattr(getattr(value, "dtype", None), "kind", None) == "f"
    return np.asarray(value) if is_floats else value


def _scalars(values: object, field: str, operator: str) -> ScalarList:
    elements = _elements(values, f'{operator} on "{field}"')
    spellings = (each for value in elements for each in _spellings(unboxed(value)))
    return ScalarList(values=[_scalar(each, field) for each in spellings])


def _spellings(value: object) -> Sequence[object]:
    """The forms of `value` in a payload, least first. A float32 0.7 is 0.699999988 or 0.7."""
    if isinstance(value, np.floating):
        return sorted({as_printed(value), float(value)})
    return [value]


def _scalar(value: object, field: str) -> Scalar:
    # NaN and NaT are the values that differ from themselves.
    match _plain(value):
        case None:
            return Scalar(null=True)
        case bool(flag):
            return Scalar(boolean=flag)
        case str(text):
            return Scalar(text=text)
        case int(whole) if -(2**63) <= whole < 2**64:
            return Scalar(integer=whole) if whole < 2**63 else Scalar(unsigned_integer=whole)
        case float(number) if number == number:
            return Scalar(number=number)
        case date() as instant if instant == instant:
            return Scalar(text=instant.isoformat())
    raise _wrong(
        f'a value for "{field}"',
        "one string, float other than NaN, 64-bit integer, boolean, date or None",
        value,
    )


def _plain(value: object) -> object:
    """The built-in value that a NumPy scalar or a UUID stands for, if there is one."""
    if isinstance(value, np.datetime64):
        unit, _ = np.datetime_data(value.dtype)
        if np.isnat(value) or unit in ("Y", "M", "W"):
            return value
        # `item` would give a bare integer for nanoseconds, and NumPy writes hours without minutes.
        return f"{value}:00" if unit == "h" else str(value)
    if isinstance(value, np.floating):
        return float(value)
    if isinstance(value, np.generic) and not isinstance(value, np.timedelta64):
        return value.item()
    return str(value) if isinstance(value, UUID) else value


def _wrong(what: str, expected: str, value: object) -> InvalidArgumentError:
    return InvalidArgumentError(f"{what} must be {expected}, not {reprlib.repr(value)}")
