"""Checks on what callers send, made before anything is written. Inner code trusts the results."""

import json
from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np

from nearfold import rules
from nearfold.index.arrays import Vectors
from nearfold.index.errors import InvalidInputError, InvalidRowError
from nearfold.index.jit import kernel, read_only
from nearfold.index.kernels.metric import Metric, lengths
from nearfold.index.limits import MAX_TEXT_LENGTH
from nearfold.index.values.settings import Settings
from nearfold.rules import quoted

GivenVectors = Vectors | Sequence[Vectors]
"""A matrix, or rows that may differ in length."""

_decode_object = msgspec.json.Decoder(dict).decode


def check_vectors(
    given: GivenVectors, collection: str, settings: Settings, ids: Sequence[str] = ()
) -> Vectors:
    """Returns the vectors as one scaled matrix, (n, dim), or raises `InvalidRowError`."""
    sizes = given.shape[1:] if isinstance(given, np.ndarray) and len(given) else map(len, given)
    _refuse(rules.length_fault(sizes, settings.dim, collection), ids)
    vectors = np.ascontiguousarray(given, np.float32).reshape(len(given), settings.dim)
    vectors, cosine = read_only(settings.scaled(vectors)), settings.metric is Metric.COSINE
    if not _all_usable(vectors, cosine):
        _refuse(rules.value_fault(given, vectors, cosine, f'"{collection}" uses cosine'), ids)
    return vectors


def check_ids(ids: Sequence[str]) -> None:
    _refuse(rules.id_fault(ids), ids)


def check_distinct(ids: Sequence[str]) -> None:
    _refuse(rules.repeat_fault(ids), ids)


def check_texts(texts: Sequence[str]) -> None:
    check_range("the length of a query's text", max(map(len, texts)), 0, MAX_TEXT_LENGTH)


def check_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise InvalidInputError(f"{name} is {value}; it must be from {low} to {high}")


def check_count(what: str, count: int, ids: Sequence[str]) -> None:
    if count != len(ids):
        raise InvalidInputError(f"there are {len(ids)} ids but {count} {what}; give one for each")


def check_objects(what: str, texts: Sequence[str], ids: Sequence[str]) -> None:
    """Checks that each payload or patch is a JSON object within the limits."""
    _refuse(rules.payload_fault(what, texts), ids)
    for row, text in enumerate(map(str.encode, texts)):
        try:
            if msgspec.json.encode(_decode_object(text)) != text:  # Else it has lost no member.
                json.loads(text, object_pairs_hook=_refuse_repeats)
        except ValueError as error:
            _refuse(rules.Fault(what, row, f"is not a JSON object: {error}"), ids)


def _refuse_repeats(members: list[tuple[str, object]]) -> None:
    """Refuses a name that comes twice. Parsers disagree on which counts, which can lose a patch."""
    if len(dict(members)) < len(members):
        ((name, _),) = Counter(name for name, _ in members).most_common(1)
        raise ValueError(f"it has {quoted(name)} twice")


def _refuse(fault: rules.Fault | None, ids: Sequence[str]) -> None:
    if fault:
        error = InvalidRowError(fault.message(ids))
        error.problem = fault.problem
        raise error from None


@kernel
def _all_usable(vectors: Vectors, cosine: bool) -> bool:
    """Whether `rules.value_fault` would pass `vectors`, (n, dim). One call, for searches' sake."""
    norms = lengths(vectors)
    return bool(np.isfinite(norms).all() and (not cosine or norms.all()))
