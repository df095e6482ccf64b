"""What makes an item valid. The engine, the client and the importer all check by these rules.

Each check returns the first `Fault` that it finds, and its caller raises an error of its own.
"""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_ID_BYTES = 1024
MAX_PAYLOAD_BYTES = 1 << 20
MAX_PAYLOAD_DEPTH = 100

_QUOTED_LENGTH = 80
_NOT_UNICODE = "cannot be stored: it has a lone surrogate, which is not Unicode"
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_JSON_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_DEPTH_CHANGE = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


class Fault(NamedTuple):
    """What is wrong with one row of a batch, such as ("vector", 17, "has 511 values; ...")."""

    part: str
    row: int
    problem: str

    def message(self, ids: Sequence[str] = ()) -> str:
        """The whole sentence: `vector 17 ("img-9") has 511 values; ...`."""
        item = f" ({quoted(ids[self.row])})" if self.row < len(ids) else ""
        return f"{self.part} {self.row}{item} {self.problem}"


def quoted(text: str) -> str:
    """A user's text as it may stand in a message or a log: short, and with controls escaped."""
    shown = text if len(text) <= _QUOTED_LENGTH else text[:_QUOTED_LENGTH] + "..."
    return json.dumps(shown, ensure_ascii=False)


def utf8(text: str) -> bytes | None:
    """The text's bytes, or None if it has a lone surrogate, as a Python string may."""
    try:
        return text.encode()
    except UnicodeEncodeError:
        return None


def id_fault(ids: Iterable[str]) -> Fault | None:
    for row, item in enumerate(map(utf8, ids)):
        if item is None:
            return Fault("id", row, _NOT_UNICODE)
        if not 0 < len(item) <= MAX_ID_BYTES:
            return Fault("id", row, f"has {len(item)} bytes; an id needs 1 to {MAX_ID_BYTES}")
    return None


def repeat_fault(ids: Iterable[str]) -> Fault | None:
    first: dict[str, int] = {}
    for row, item in enumerate(ids):
        if first.setdefault(item, row) != row:
            return Fault("id", row, f'repeats id {first[item]}, which existing="error" forbids')
    return None


def payload_fault(part: str, texts: Iterable[str]) -> Fault | None:
    """Checks the size and the depth of each JSON text. `part` is "payload" or "patch"."""
    for row, text in enumerate(map(utf8, texts)):
        if text is None:
            return Fault(part, row, _NOT_UNICODE)
        if len(text) > MAX_PAYLOAD_BYTES:
            return Fault(part, row, f"has {len(text)} bytes; the limit is {MAX_PAYLOAD_BYTES}")
        if is_too_deep(text):
            return Fault(part, row, f"is nested more than {MAX_PAYLOAD_DEPTH} deep")
    return None


def is_too_deep(text: bytes) -> bool:
    """Whether JSON is nested past the limit. It counts brackets, since parsers would recurse."""
    if text.count(b"{") + text.count(b"[") <= MAX_PAYLOAD_DEPTH:
        return False
    structure = np.frombuffer(_JSON_STRING.sub(b"", text), np.uint8)
    return bool(_DEPTH_CHANGE[structure].cumsum().max(initial=0) > MAX_PAYLOAD_DEPTH)


def length_fault(lengths: Iterable[int], dim: int, collection: str) -> Fault | None:
    for row, length in enumerate(lengths):
        if length != dim:
            return Fault("vector", row, f'has {length} values; "{collection}" needs {dim}')
    return None


def value_fault(given: Any, stored: NDArray[np.float32], cosine: bool, advice: str) -> Fault | None:
    """Checks that vectors are finite, and under cosine that none is all zeros.

    `stored`, (n, dim), is the rows of `given` as float32, after any scaling. `advice` ends the
    message about zeros.
    """
    finite = np.isfinite(stored)
    usable = finite.all(axis=1) & (stored.any(axis=1) if cosine else True)
    if usable.all():
        return None
    row = int(usable.argmin())
    if finite[row].all():
        return Fault("vector", row, f"is all zeros, which has no direction; {advice}")
    column = int(finite[row].argmin())
    found = f"has {(value := float(given[row][column])):g} at position {column}"
    if abs(value) <= _LARGEST_FLOAT32:
        return Fault("vector", row, f"{found}, which is too large once scaled")
    return Fault("vector", row, f"{found}; values must be finite float32")
