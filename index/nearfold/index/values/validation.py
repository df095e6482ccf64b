"""Checks on what callers send, made before anything is written. Inner code trusts the results."""

import json
from collections.abc import Sequence

import msgspec
import numpy as np

from nearfold.index.arrays import Vectors
from nearfold.index.errors import InvalidInputError, quoted
from nearfold.index.jit import kernel, read_only
from nearfold.index.kernels.metric import Metric, lengths
from nearfold.index.limits import MAX_ID_BYTES, MAX_PAYLOAD_BYTES, MAX_PAYLOAD_DEPTH
from nearfold.index.values.settings import Settings

GivenVectors = Vectors | Sequence[Vectors]
"""A matrix, or rows that may differ in length."""

_decode_object = msgspec.json.Decoder(dict).decode


def check_vectors(
    given: GivenVectors, collection: str, settings: Settings, ids: Sequence[str] = ()
) -> Vectors:
    """Returns the vectors as one matrix, scaled, if the collection can take them all."""

    def refused(row: int, fault: str) -> InvalidInputError:
        return InvalidInputError(f"{_named('vector', row, ids)} {fault}")

    sizes = given.shape[1:] if isinstance(given, np.ndarray) and len(given) else map(len, given)
    for row, size in enumerate(sizes):
        if size != settings.dim:
            raise refused(row, f'has {size} values; "{collection}" needs {settings.dim}')
    vectors = np.ascontiguousarray(given, np.float32).reshape(len(given), settings.dim)
    vectors = read_only(settings.scaled(vectors))
    row = _first_unusable(vectors, settings.metric is Metric.COSINE)
    if row < 0:
        return vectors
    if np.isfinite(vectors[row]).all():
        raise refused(row, f'is all zeros, which has no direction; "{collection}" uses cosine')
    column = int(np.isfinite(vectors[row]).argmin())
    if settings.scales and np.isfinite(value := given[row][column]):
        raise refused(row, f"has {value:g} at position {column}, which is too large once scaled")
    raise refused(
        row, f"has {vectors[row, column]} at position {column}; values must be finite float32"
    )


def check_ids(ids: Sequence[str]) -> None:
    for row, item in enumerate(ids):
        if not 0 < len(item.encode()) <= MAX_ID_BYTES:
            raise InvalidInputError(
                f"{_named('id', row, ids)} has {len(item.encode())} bytes;"
                f" an id needs 1 to {MAX_ID_BYTES}"
            )


def check_distinct(ids: Sequence[str]) -> None:
    first: dict[str, int] = {}
    for row, item in enumerate(ids):
        if first.setdefault(item, row) != row:
            raise InvalidInputError(
                f'{_named("id", row, ids)} repeats id {first[item]}, which existing="error" forbids'
            )


def check_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise InvalidInputError(f"{name} is {value}; it must be from {low} to {high}")


def check_count(what: str, count: int, ids: Sequence[str]) -> None:
    if count != len(ids):
        raise InvalidInputError(f"there are {len(ids)} ids but {count} {what}; give one for each")


def check_objects(what: str, texts: Sequence[str], ids: Sequence[str]) -> None:
    """Checks that each payload or patch is a JSON object within the limits."""
    for row, text in enumerate(texts):
        if fault := _object_fault(text.encode()):
            raise InvalidInputError(f"{_named(what, row, ids)} {fault}")


def _object_fault(text: bytes) -> str | None:
    too_deep = f"is nested more than {MAX_PAYLOAD_DEPTH} deep"
    if len(text) > MAX_PAYLOAD_BYTES:
        return f"has {len(text)} bytes; the limit is {MAX_PAYLOAD_BYTES}"
    try:
        decoded = _decode_object(text)
        if msgspec.json.encode(decoded) != text:  # Otherwise it cannot have lost a member.
            json.loads(text, object_pairs_hook=_refuse_repeats)
    except (msgspec.DecodeError, ValueError) as error:
        return f"is not a JSON object: {error}"
    except RecursionError:
        return too_deep
    return too_deep if is_too_deep(decoded, text) else None


def is_too_deep(decoded: object, text: bytes) -> bool:
    """Whether a payload, given in both its forms, is nested deeper than the limit."""
    if text.count(b"{") + text.count(b"[") <= MAX_PAYLOAD_DEPTH:
        return False
    level = [decoded]
    for _ in range(MAX_PAYLOAD_DEPTH):
        level = [
            child
            for value in level
            if isinstance(value, dict | list)
            for child in (value.values() if isinstance(value, dict) else value)
        ]
    return any(isinstance(value, dict | list) for value in level)


def _refuse_repeats(members: list[tuple[str, object]]) -> None:
    """Readers disagree on which of two equal names counts, so a patch could be lost."""
    seen: set[str] = set()
    for name, _ in members:
        if name in seen:
            raise ValueError(f"it has {quoted(name)} twice")
        seen.add(name)


def _named(what: str, row: int, ids: Sequence[str]) -> str:
    return f"{what} {row} ({quoted(ids[row])})" if ids else f"{what} {row}"


@kernel
def _first_unusable(vectors: Vectors, needs_direction: bool) -> int:
    for row, length in enumerate(lengths(vectors)):
        if not np.isfinite(length) or (needs_direction and length == 0):
            return row
    return -1
