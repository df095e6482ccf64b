"""The kinds of column: what each reads from a payload."""

import time
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b

import numpy as np

from nearfold.index.arrays import Slots
from nearfold.index.cancellation import before_slow_step, only_while
from nearfold.index.filters.column import Column
from nearfold.index.filters.keys import KEY_BYTES
from nearfold.index.filters.paths import Path, key_reader, scalars_at, shape_of, texts_at
from nearfold.index.filters.postings import KEY_TYPE, Keys, Postings
from nearfold.index.filters.source import PayloadSource
from nearfold.index.text.index import TextIndex
from nearfold.index.text.segment import EMPTY

MAX_PREFIX_LENGTH = 256
_ROWS_PER_GIL_RELEASE = 256  # Otherwise other calls wait 5 ms each time that they need the GIL.
_CACHED_SHAPES = 32
_QUICK_TEXTS = 100  # To index more than this many may hold up other searches.

_Rows = Iterable[tuple[int, str]]


class _Keyed(ABC):
    """A column of postings."""

    def advanced(self, known: Column | None, source: PayloadSource) -> Column:
        visited = array("q")
        keys, slots = self._postings(_noting(_newer(source, known), visited))
        order = keys.argsort(kind="stable")
        keys, slots = keys[order], slots[order]
        if known is None:
            return Column.of(source.seq, Postings(keys, slots, source.length))
        return known.updated(
            source.seq, source.length, np.frombuffer(visited, np.int64), keys, slots
        )

    @abstractmethod
    def _postings(self, rows: _Rows) -> tuple[Keys, Slots]:
        """The distinct keys of each row, and the slot of each key."""


@dataclass(frozen=True)
class Values(_Keyed):
    """The values of one field, as the keys of `key_of`."""

    path: Path

    def _postings(self, rows: _Rows) -> tuple[Keys, Slots]:
        return _fixed_width(rows, key_reader(self.path))


@dataclass(frozen=True)
class Shapes(_Keyed):
    """A hash of each payload's `shape_of`. Most collections have only a few."""

    def _postings(self, rows: _Rows) -> tuple[Keys, Slots]:
        @lru_cache(_CACHED_SHAPES)
        def key_of(shape: frozenset[tuple[str, str]]) -> bytes:
            return blake2b(repr(sorted(shape)).encode(), digest_size=KEY_BYTES).digest()

        return _fixed_width(rows, lambda payload: key_of(shape_of(payload)))


@dataclass(frozen=True)
class Strings(_Keyed):
    """The starts of one field's strings, in UTF-8. Unlike hashed keys, they sort by prefix."""

    path: Path

    def _postings(self, rows: _Rows) -> tuple[Keys, Slots]:
        keys, slots = [], array("q")
        for slot, payload in rows:
            strings = (each for each in scalars_at(payload, self.path) if isinstance(each, str))
            for start in {string[:MAX_PREFIX_LENGTH] for string in strings}:
                keys.append(start.encode())
                slots.append(slot)
        return np.array(keys, object), np.frombuffer(slots, np.int64)


@dataclass(frozen=True)
class Words:
    """The text index of some fields, taken together as one document."""

    fields: tuple[Path, ...]
    language: str

    def advanced(self, known: TextIndex | None, source: PayloadSource) -> TextIndex:
        if self == source.words:
            known = source.saved_text(known.seq if known else -1) or known
        rows = _newer(source, known)
        known = known or TextIndex.of(self.language, -1, EMPTY, 0)

        def texts() -> Iterator[tuple[int, list[str]]]:
            for count, (slot, payload) in enumerate(rows):
                if count == _QUICK_TEXTS:
                    before_slow_step()
                yield slot, texts_at(payload, self.fields)

        with only_while(lambda: True):  # After a large write, this is as long as a first load.
            return known.updated(source.seq, source.live, texts())


def _newer(source: PayloadSource, known: Column | TextIndex | None) -> Iterator[tuple[int, str]]:
    """The rows that `known` lacks. It lets other threads run now and then."""
    rows = source.payloads(known.seq, known.length) if known else source.payloads()
    for count, row in enumerate(rows, 1):
        if count % _ROWS_PER_GIL_RELEASE == 0:
            time.sleep(0)
        yield row


def _noting(rows: _Rows, visited: "array[int]") -> Iterator[tuple[int, str]]:
    """Passes the rows on, and notes their slots."""
    for row in rows:
        visited.append(row[0])
        yield row


def _fixed_width(rows: _Rows, keys_of: Callable[[str], bytes]) -> tuple[Keys, Slots]:
    slots, joined = array("q"), bytearray()
    for slot, payload in rows:
        joined += (found := keys_of(payload))
        if len(found) == KEY_BYTES:
            slots.append(slot)
        elif found:
            slots.extend([slot] * (len(found) // KEY_BYTES))
    return np.frombuffer(joined, KEY_TYPE), np.frombuffer(slots, np.int64)
