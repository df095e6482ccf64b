"""Turns what callers pass into ids, vectors and plain fields."""

import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence, ValuesView
from contextlib import suppress
from enum import Enum
from typing import Any, TypeVar, cast
from uuid import UUID

import numpy as np
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from numpy.typing import ArrayLike, NDArray

from nearfold.client.errors import InvalidArgumentError
from nearfold.client.results import Item
from nearfold.rules import Fault, utf8

Id = str | int | np.integer[Any] | UUID | Item
Ids = Id | Iterable[Id]
Payload = Mapping[str, Any]
Where = Mapping[str, Any]
Numbers = NDArray[np.number[Any]]

ID_TYPES = (str, int, np.integer, UUID)

_Code = TypeVar("_Code")
_Message = TypeVar("_Message", bound=Message)
_BYTES = (bytes, bytearray, memoryview)
_FLOAT32 = np.dtype("<f4")
_KINDS = {
    FieldDescriptor.CPPTYPE_BOOL: "True or False",
    FieldDescriptor.CPPTYPE_DOUBLE: "a number",
    FieldDescriptor.CPPTYPE_STRING: "a string of Unicode",
}
_REALS = (float, int, np.floating, np.integer)
_WHOLE = "a whole number within its limits"


class RaggedError(InvalidArgumentError):
    """Rows differ in length. Only the collection can tell which of them is wrong."""


class JsonTexts(list[str]):
    """Payloads that are JSON text already, and are sent as they are."""


def invalid(name: str, value: object, needed: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"{name} is {reprlib.repr(value)}; it must be {needed}")


def refuse(fault: Fault | None, ids: Sequence[str]) -> None:
    if fault:
        raise InvalidArgumentError(fault.message(ids)) from None


def fill(message: _Message, **arguments: object) -> _Message:
    """Sets the plain fields whose arguments are not None. The server checks their ranges."""
    for name, value in arguments.items():
        if value is not None:
            put(message, name, value)
    return message


def put(message: Message, name: str, value: object) -> None:
    try:
        setattr(message, name, value.item() if isinstance(value, np.generic) else value)
    except (TypeError, ValueError, OverflowError):
        kind = message.DESCRIPTOR.fields_by_name[name].cpp_type
        raise invalid(name, value, _KINDS.get(kind, _WHOLE)) from None


def as_text(name: str, value: object) -> str:
    if not isinstance(value, str) or utf8(value) is None:
        raise invalid(name, value, "a string of Unicode")
    return value


def as_choice(name: str, value: str, choices: Mapping[str, _Code]) -> _Code:
    if as_text(name, value) not in choices:
        raise InvalidArgumentError(f"{name} is {value!r}; use one of {', '.join(choices)}")
    return choices[value]


def as_int(name: str, value: object) -> int:
    value = value if type(value) is int else unboxed(value)
    if not isinstance(value, int | np.integer) or isinstance(value, bool):
        raise invalid(name, value, _WHOLE)
    return int(value)


def as_seconds(name: str, value: object) -> float:
    """A duration of up to decades. gRPC takes a much later deadline for one that has passed."""
    if not isinstance(value, _REALS) or not 0 <= value <= 1e9:
        raise invalid(name, value, "a finite number of seconds, not below 0")
    return float(value)


def unboxed(value: Any) -> Any:
    """The lone value within an enum, or within an array or tensor of no dimensions, or else itself.

    Iterating over a tensor gives such tensors, where an array gives plain scalars.
    """
    if isinstance(value, Enum):
        return value.value
    is_lone = (isinstance(value, np.ndarray) or is_tensor(value)) and value.ndim == 0
    return as_array("a value", value)[()] if is_lone else value


def id_of(value: object) -> str:
    """An id as a string. An item or a hit stands for its id."""
    if isinstance(value, Item):
        return value.id
    value = unboxed(value)
    if not isinstance(value, ID_TYPES) or isinstance(value, bool):
        raise invalid("an id", value, "a string or an integer")
    if isinstance(value, str):
        return as_text("an id", str.__str__(value))
    return str(value if isinstance(value, UUID) else int(value))


def ids_of(values: Ids) -> list[str]:
    """Ids as strings. A lone id is a list of one, so a string is never taken for its letters."""
    given: Any = as_array("ids", values) if is_tensor(values) else values
    if is_table(given):
        raise InvalidArgumentError(f"ids have shape {np.shape(given)}; give one column of them")
    if isinstance(given, Mapping):
        raise InvalidArgumentError(
            f"ids are {reprlib.repr(given)}, a dictionary; give a filter as where=, or the keys"
            " as a list"
        )
    for conversion in ("tolist", "to_pylist"):  # Arrays, and columns of data frames.
        if hasattr(given, conversion) and not isinstance(given, memoryview):
            given = getattr(given, conversion)()
    if isinstance(given, (*ID_TYPES, *_BYTES)) or not isinstance(given, Iterable):
        return [id_of(given)]
    ids = list(given)
    kinds = set(map(type, ids))
    if kinds == {int}:
        return list(map(str, ids))
    if kinds == {str} and utf8("".join(ids)) is not None:
        return ids
    return list(map(id_of, ids))


def as_list(name: str, given: Any) -> list[Any]:
    """The elements of a collection. Those of an array, tensor or column keep their NumPy type."""
    values = as_array(name, given) if hasattr(given, "__array__") else given
    if isinstance(values, (*_BYTES, Mapping)) or not np.iterable(values):
        raise invalid(name, given, "a list or an array")
    return list(values)


def as_printed(number: np.floating[Any]) -> float:
    """The number that NumPy prints: a float32 0.7 is 0.7, where `float` gives 0.699999988."""
    return float(np.format_float_scientific(number) if number.itemsize < 8 else number)


def as_numbers(values: ArrayLike, what: str) -> Numbers:
    """An array of real numbers, without a copy where it already is one."""
    array = as_array(what, values)
    if array.dtype.kind == "O":  # Such as a data frame's column of lists.
        is_lazy = isinstance(values, Iterator | ValuesView)
        array = as_array(what, list(cast(Any, values)) if is_lazy else array.tolist())
    if array.dtype.kind not in "biuf":
        raise InvalidArgumentError(f"{what} must hold real numbers, not {array.dtype.name}")
    return array


def as_matrix(values: ArrayLike) -> Numbers:
    """Vectors as an array, (n, dim). A lone vector counts as one row."""
    array = as_numbers(values, "vectors")
    if array.ndim == 1:
        return array.reshape(min(1, len(array)), len(array))
    if array.ndim != 2 or (len(array) and not array.shape[1]):
        raise InvalidArgumentError(f"vectors have shape {array.shape}; give one vector a row")
    return array


def as_float32(array: Numbers) -> NDArray[np.float32]:
    """As float32. A value too large for that becomes infinite, which the server refuses."""
    if array.dtype == _FLOAT32:
        return array.astype(_FLOAT32, copy=False)
    with np.errstate(over="ignore"):
        return array.astype(_FLOAT32, order="C")


def packed(values: ArrayLike) -> bytes:
    array = as_numbers(values, "a vector")
    if array.ndim != 1 and array.shape[:-1] != (1,):
        raise InvalidArgumentError(f"a vector has shape {array.shape}; give one row of values")
    return as_float32(array).tobytes()


def is_table(values: object) -> bool:
    """Whether it has rows and columns. Iterating over a data frame gives its columns' names."""
    return getattr(values, "ndim", 0) > 1


def is_tensor(values: object) -> bool:
    return hasattr(values, "detach") and hasattr(values, "is_floating_point")


def as_array(what: str, values: Any) -> NDArray[Any]:
    """As `np.asarray`, but it also takes what models return.

    That is torch tensors, alone or in a list, with gradients or on any device, and floats that
    NumPy lacks, such as bfloat16.
    """
    if hasattr(values, "filled") and np.ma.is_masked(values):
        raise InvalidArgumentError(f"{what} has masked values; fill them, or leave their rows out")
    try:
        array = np.asarray(values)
    except ValueError:
        raise RaggedError(f"the rows of {what} differ in length") from None
    except (TypeError, RuntimeError) as error:
        if isinstance(values, list | tuple):
            return as_array(what, [as_array(what, each) for each in values])
        if is_tensor(values):
            with suppress(TypeError, RuntimeError):
                tensor = values.detach().cpu().to_dense()
                narrow = tensor.is_floating_point() and tensor.element_size() < _FLOAT32.itemsize
                return np.asarray(tensor.float() if narrow else tensor)
        raise InvalidArgumentError(f"{what} cannot be read as an array: {error}") from None
    if array.dtype.kind == "V" and np.can_cast(array.dtype, _FLOAT32):  # JAX's and TensorFlow's.
        return array.astype(_FLOAT32)
    return array
