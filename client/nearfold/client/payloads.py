"""Turns payloads and patches into JSON text."""

import json
import math
import reprlib
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date
from enum import Enum
from typing import Any
from uuid import UUID

import numpy as np

from nearfold.client.errors import InvalidArgumentError
from nearfold.client.inputs import (
    JsonTexts,
    Payload,
    as_array,
    as_printed,
    invalid,
    is_table,
    is_tensor,
    refuse,
)
from nearfold.rules import MAX_PAYLOAD_DEPTH, Fault, quoted, utf8

_GAP = object()
_PAYLOAD_TYPES = (dict, type(None), Mapping)


def json_texts(what: str, payloads: Iterable[Payload | None], ids: list[str]) -> list[str]:
    """A JSON object as text for each id. None stands for an empty one."""
    if isinstance(payloads, str | bytes) or is_table(payloads) or not np.iterable(payloads):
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
        if len(plain) < len(value):
            where = f" in {_field(path)}" if path else ""
            raise ValueError(f"has two keys{where} that are the same as text")
        return {name: each for name, each in plain.items() if each is not _GAP}
    if isinstance(value, list | tuple):
        elements = (_json_value(each, (*path, at)) for at, each in enumerate(value))
        return [None if each is _GAP else each for each in elements]
    try:
        return _json_value(_plain(value), path)
    except (TypeError, InvalidArgumentError) as error:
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
    if isinstance(value, np.generic) and not isinstance(value, np.complexfloating | np.timedelta64):
        return value.item()
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, UUID):
        return str(value)
    if is_tensor(value):
        return as_array("a tensor", value)
    raise TypeError(f"JSON has no {type(value).__name__}")


# Faster encoders turn NaN into null without a word.
_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain
).encode
