"""Arrow's columns as vectors, and as the values of payloads."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from nearfold.cli.files.columns import Kind
from nearfold.cli.files.nested import Steps, several
from nearfold.cli.output import UserError
from nearfold.client.inputs import as_printed

_LISTS = (
    pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
)


def kind_of(kind: Any) -> Kind | None:
    """What a type holds. None if only its values can tell, as for a list of lists."""
    if isinstance(kind, pa.FixedShapeTensorType) and prod(kind.shape) != max(kind.shape, default=1):
        return Kind.OTHER  # A picture or a matrix, and no one vector.
    if isinstance(kind, pa.BaseExtensionType):
        return kind_of(kind.storage_type)
    if isinstance(kind, _LISTS):
        if (inner := kind_of(kind.value_type)) is Kind.LIST:
            return None
        return Kind.LIST if inner in (Kind.WHOLE, Kind.REAL) else Kind.OTHER
    if pa.types.is_dictionary(kind):
        return kind_of(kind.value_type)
    if pa.types.is_integer(kind):
        return Kind.WHOLE
    return Kind.REAL if pa.types.is_floating(kind) or pa.types.is_decimal(kind) else Kind.OTHER


def as_lists(column: Any) -> Any:
    """A column of tensors, lists or one-row matrices as plain lists. None if it holds no lists."""
    if isinstance(column, pa.ExtensionArray):
        return as_lists(column.storage)
    if not isinstance(column.type, _LISTS):
        return None
    is_one_row = (lengths_of(column) == 1).all()
    inner = as_lists(column.flatten()) if is_one_row else None
    return column if inner is None else inner


def lengths_of(lists: Any) -> np.ndarray:
    return np.asarray(lists.value_lengths().fill_null(0))


def numbers_of(column: Any, name: str) -> np.ndarray:
    """A column as an array. A missing value becomes NaN, so that its row is refused."""
    if kind_of(column.type) not in (Kind.WHOLE, Kind.REAL):
        raise UserError(f"{name!r} holds {column.type}, but a dimension needs numbers")
    values = column.to_numpy(zero_copy_only=False)
    return np.asarray(values, float if values.dtype.kind == "O" else None)


def taken(columns: dict[str, Any], steps: Steps, places: list[str]) -> Any:
    """Removes a nested field from the columns, as `nested.take` does from one row."""
    key, deeper = steps[0], steps[1:]
    if not deeper:
        return columns.pop(key)
    inner = columns[key]
    if is_list := isinstance(inner.type, _LISTS):
        lengths = lengths_of(inner)
        for at in np.flatnonzero(lengths != 1):
            raise several(places[at], lengths[at], key)
        inner = inner.flatten()
    if not pa.types.is_struct(inner.type):
        raise UserError(f"{key!r} holds {inner.type}, but a path leads only through structs")
    members = dict(zip((field.name for field in inner.type), inner.flatten(), strict=True))
    value = taken(members, deeper, places)
    if members:
        rest = pa.StructArray.from_arrays([*members.values()], [*members], mask=inner.is_null())
        columns[key] = pa.FixedSizeListArray.from_arrays(rest, 1) if is_list else rest
    else:
        del columns[key]
    return value


def values_of(column: Any, printed: bool = True) -> Any:
    """A column as Python's values. `printed` makes each narrow float the number it prints as."""
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return column.to_numpy(zero_copy_only=False).tolist()  # It makes no Arrow scalars.
    if (coarser := _in_microseconds(column.type)) != column.type:
        column = column.cast(coarser, safe=False)
    values = column.to_pylist()
    convert = _conversion(column.type, printed)
    return values if convert is _same else [*map(convert, values)]


def _in_microseconds(kind: Any) -> Any:
    """The type with no nanoseconds at any depth, since Python's times stop at microseconds."""
    if getattr(kind, "unit", None) == "ns":
        if pa.types.is_timestamp(kind):
            return pa.timestamp("us", kind.tz)
        return pa.time64("us") if pa.types.is_time(kind) else pa.duration("us")
    if pa.types.is_dictionary(kind) and pa.types.is_temporal(kind.value_type):
        return _in_microseconds(kind.value_type)
    own = [kind.field(at) for at in range(kind.num_fields)]
    if (fields := [field.with_type(_in_microseconds(field.type)) for field in own]) == own:
        return kind
    if pa.types.is_map(kind):
        return pa.map_(*fields[0].type)
    return pa.struct(fields) if pa.types.is_struct(kind) else pa.large_list(fields[0])


def _mapping(pairs: list[tuple[Any, Any]]) -> Any:
    """A dictionary, unless a key repeats and would lose a value."""
    return as_dict if len(as_dict := dict(pairs)) == len(pairs) else pairs


def _conversion(kind: Any, printed: bool) -> Callable[[Any], Any]:
    """The function that makes a value's maps dictionaries, and its narrow floats plain."""
    if isinstance(kind, pa.BaseExtensionType):
        return _conversion(kind.storage_type, printed)
    if pa.types.is_dictionary(kind):
        return _conversion(kind.value_type, printed)
    if pa.types.is_float16(kind) or (printed and pa.types.is_float32(kind)):
        narrow = np.float32 if pa.types.is_float32(kind) else np.float16
        plain: Any = as_printed if printed else float
        return lambda value: None if value is None else plain(narrow(value))
    if pa.types.is_map(kind):
        item = _conversion(kind.item_type, printed)
        return lambda pairs: None if pairs is None else _mapping([(k, item(v)) for k, v in pairs])
    inner = [_conversion(kind.field(at).type, printed) for at in range(kind.num_fields)]
    if all(each is _same for each in inner):
        return _same
    if pa.types.is_struct(kind):
        members = {field.name: each for field, each in zip(kind, inner, strict=True)}
        return lambda value: value and {name: members[name](value[name]) for name in value}
    return lambda values: values and [*map(inner[0], values)]


def _same(value: Any) -> Any:
    return value
