"""Turns what callers pass into ids, vectors and payloads."""

import json
import math
import reprlib
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence, ValuesView
from contextlib import suppress
from datetime import date
from enum import Enum
from typing import Any, TypeVar, cast
from uuid import UUID

import numpy as np
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from numpy.typing import ArrayLike, NDArray

from nearfold.client.errors import InvalidArgumentError
from nearfold.client.results import Item
from nearfold.rules import MAX_PAYLOAD_DEPTH, Fault, quoted, utf8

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
_GAP = object()
_KINDS = {
    FieldDescriptor.CPPTYPE_BOOL: "True or False",
    FieldDescriptor.CPPTYPE_DOUBLE: "a number",
    FieldDescriptor.CPPTYPE_STRING: "a string of Unicode",
}
_PAYLOAD_TYPES = (dict, type(None), Mapping)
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
    if not isinstance(value, int | np.integer) or isinstance(value, bool):
        raise invalid(name, value, _WHOLE)
    return int(value)


def as_seconds(name: str, value: object) -> float:
    """A duration of up to decades. gRPC takes a much later deadline for one that has passed."""
    if not isinstance(value, _REALS) or not 0 <= value <= 1e9:
        raise invalid(name, value, "a finite number of seconds, not below 0")
    return float(value)


def id_of(value: object) -> str:
    """An id as a string. An item or a hit stands for its id."""
    if isinstance(value, Item):
        return value.id
    if isinstance(value, Enum):
        value = value.value
    elif _is_tensor(value):
        value = _as_array("an id", value)[()]
    if not isinstance(value, ID_TYPES) or isinstance(value, bool):
        raise invalid("an id", value, "a string or an integer")
    if isinstance(value, str):
        return as_text("an id", str.__str__(value))
    return str(value if isinstance(value, UUID) else int(value))


def ids_of(values: Ids) -> list[str]:
    """Ids as strings. A lone id is a list of one, so a string is never taken for its letters."""
    given: Any = values
    if _is_table(given):
        raise InvalidArgumentError(f"ids have shape {np.shape(given)}; give one column of them")
    if isinstance(given, Mapping):
        raise InvalidArgumentError(
            f"ids are {reprlib.repr(given)}, a dictionary; give a filter as where=, or the keys"
            " as a list"
        )
    for conversion in ("tolist", "to_pylist"):  # Arrays, tensors and columns of data frames.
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
    values = _as_array(name, given) if hasattr(given, "__array__") else given
    if isinstance(values, (*_BYTES, Mapping)) or not np.iterable(values):
        raise invalid(name, given, "a list or an array")
    return list(values)


def as_printed(number: np.floating[Any]) -> float:
    """The number that NumPy prints: a float32 0.7 is 0.7, where `float` gives 0.699999988."""
    return float(np.format_float_scientific(number) if number.itemsize < 8 else number)


def as_numbers(values: ArrayLike, what: str) -> Numbers:
    """An array of real numbers, without a copy where it already is one."""
    array = _as_array(what, values)
    if array.dtype.kind == "O":  # Such as a data frame's column of lists.
        is_lazy = isinstance(values, Iterator | ValuesView)
        array = _as_array(what, list(cast(Any, values)) if is_lazy else array.tolist())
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


def json_texts(what: str, payloads: Iterable[Payload | None], ids: list[str]) -> list[str]:
    """A JSON object as text for each id. None stands for an empty one."""
    if isinstance(payloads, str | bytes) or _is_table(payloads) or not np.iterable(payloads):
        raise invalid(f"the {what}", payloads, "a dictionary, or one for each id")
    given = [payloads] if isinstance(payloads, Mapping) else list(payloads)
    if len(given) != len(ids):
        raise InvalidArgumentError(
            f"there are {len(ids)} ids but {len(given)} objects; give one {what} for each"
        )
    if isinstance(payloads, JsonTexts):
        return list(payloads)
    texts = []
    for row, payload in enumerate(given):
        try:
            texts.append(_json_text(payload))
        except ValueError as error:
            refuse(Fault(what, row, str(error)), ids)
    return texts


def _is_table(values: object) -> bool:
    """Whether it has rows and columns. Iterating over a data frame gives its columns' names."""
    return getattr(values, "ndim", 0) > 1


def _is_tensor(values: object) -> bool:
    return hasattr(values, "detach") and hasattr(values, "is_floating_point")


def _as_array(what: str, values: Any) -> NDArray[Any]:
    """As `np.asarray`, but it also takes what models return.

    That is torch tensors, alone or in a list, with gradients or on any device, and floats that
    NumPy lacks, such as bfloat16.
    """
    try:
        array = np.asarray(values)
    except ValueError:
        raise RaggedError(f"the rows of {what} differ in length") from None
    except (TypeError, RuntimeError) as error:
        if isinstance(values, list | tuple):
            return _as_array(what, [_as_array(what, each) for each in values])
        if _is_tensor(values):
            with suppress(TypeError, RuntimeError):
                tensor = values.detach().cpu().to_dense()
                narrow = tensor.is_floating_point() and tensor.element_size() < _FLOAT32.itemsize
                return np.asarray(tensor.float() if narrow else tensor)
        raise InvalidArgumentError(f"{what} cannot be read as an array: {error}") from None
    if array.dtype.kind == "V" and np.can_cast(array.dtype, _FLOAT32):  # JAX's and TensorFlow's.
        return array.astype(_FLOAT32)
    return array


def _json_text(payload: object) -> str:
    """Raises a `ValueError` that says what is wrong with the payload."""
    if not isinstance(payload, _PAYLOAD_TYPES):
        raise ValueError(f"is not a JSON object: it is a {type(payload).__name__}")
    try:
        text = _encode(payload) if payload else "{}"
        if not text.isascii():
            text.encode()
    except (TypeError, ValueError, RecursionError):  # Few payloads need the slower way.
        return _encode(_json_value(payload, ()))
    return text


def _json_value(value: object, path: tuple[str | int, ...]) -> object:
    """The value at `path`, in JSON's types. A gap is left out of an object, and null in a list."""
    if len(path) > MAX_PAYLOAD_DEPTH:
        raise ValueError(f"is nested more than {MAX_PAYLOAD_DEPTH} deep in {_field(path[:1])}")
    if isinstance(value, str):
        if utf8(value) is None:
            raise ValueError(f"has text that is not Unicode in {_field(path)}")
        return value
    if value is None or isinstance(value, int):
        return value
    if _is_gap(value):
        return _GAP
    if isinstance(value, float):
        if math.isinf(value):
            raise ValueError(f"has {value} in {_field(path)}; JSON has only finite numbers")
        return value
    if isinstance(value, dict):
        names = (_json_key(key, path) for key in value)
        fields = zip(names, value.values(), strict=True)
        plain = {name: _json_value(each, (*path, name)) for name, each in fields}
        return {name: each for name, each in plain.items() if each is not _GAP}
    if isinstance(value, list | tuple):
        elements = (_json_value(each, (*path, at)) for at, each in enumerate(value))
        return [None if each is _GAP else each for each in elements]
    try:
        return _json_value(_plain(value), path)
    except TypeError as error:
        raise ValueError(f"has {reprlib.repr(value)} in {_field(path)}; {error}") from None


def _json_key(key: object, path: tuple[str | int, ...]) -> str:
    with suppress(ValueError):
        plain = _json_value(key, path)
        if isinstance(plain, str):
            return str.__str__(plain)
        if isinstance(plain, int | float | None):
            return _encode(plain)
    where = f" in {_field(path)}" if path else ""
    raise ValueError(f"has the key {reprlib.repr(key)}{where}; give Unicode text or a number")


def _field(path: tuple[str | int, ...]) -> str:
    """Such as `the field "sizes[2].width"`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    name = "".join(steps).removeprefix(".")
    return f"the field {quoted(name)}"


def _is_gap(value: object) -> bool:
    """Whether it is how a data frame or an array says that a value is missing."""
    if isinstance(value, float | np.datetime64 | np.timedelta64 | date):
        return bool(value != value)  # NaN and NaT differ from themselves.
    return value is np.ma.masked or value is getattr(sys.modules.get("pandas"), "NA", _GAP)


def _plain(value: Any) -> object:
    """One step from a value towards JSON's types. Raises `TypeError` if there is none."""
    if _is_gap(value):
        raise TypeError("JSON has no gaps")
    if isinstance(value, np.datetime64):
        return str(value)
    if isinstance(value, np.ndarray):
        return list(value) if value.ndim else value[()]
    if isinstance(value, np.floating):
        return as_printed(value)
    if isinstance(value, np.void) and value.dtype.names:
        return [value[name] for name in value.dtype.names]
    if isinstance(value, np.generic) and not isinstance(value, np.complexfloating):
        return value.item()
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, UUID):
        return str(value)
    if _is_tensor(value):
        return _as_array("a tensor", value)
    raise TypeError(f"JSON has no {type(value).__name__}")


# Faster encoders turn NaN into null without a word.
_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain
).encode
