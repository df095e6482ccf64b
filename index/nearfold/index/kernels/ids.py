"""Every slot's id, in two flat arrays that compiled code can read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from nearfold.index.arrays import Flags, Ints, Slots
from nearfold.index.jit import kernel, read_only

Text = NDArray[np.uint8]
_Scalar = TypeVar("_Scalar", bound=np.generic)
END = 0xFF  # Terminates each id. UTF-8 never uses this byte.


@dataclass(frozen=True)
class Ids:
    """The ids of `length` slots. Slot s has `text[starts[s]:starts[s + 1]]`: UTF-8, then `END`.

    A slot that was dead when it was read has no bytes. Extending writes only past `length`, so
    older values that share the arrays stay right; only the newest value may be extended.
    """

    length: int = 0
    text: Text = field(default_factory=lambda: np.empty(0, np.uint8))
    starts: Ints = field(default_factory=lambda: np.zeros(1, np.int64))

    @classmethod
    def of(cls, ids: Sequence[str]) -> Self:
        joined_ids = "\udcff".join([*ids, ""]).encode(errors="surrogateescape")
        return cls().extended(len(ids), np.arange(len(ids)), joined_ids)

    def extended(self, length: int, slots: Slots, joined_ids: bytes | Text) -> Self:
        """A value with `length` slots. Of the new ones, `slots` (rising) have the ids given."""
        added = np.frombuffer(joined_ids, np.uint8)
        sizes = np.zeros(length - self.length, np.int64)
        sizes[slots - self.length] = np.diff(np.flatnonzero(added == END), prepend=-1)
        used = int(self.starts[self.length])
        text = appended(self.text, used, added)
        starts = appended(self.starts, self.length + 1, used + sizes.cumsum())
        return type(self)(length, text, starts)

    def only(self, slots: Slots) -> Self:
        """The ids of `slots`, numbered from 0."""
        joined_ids = gather(self.text, self.starts, slots)
        return type(self)().extended(len(slots), np.arange(len(slots)), joined_ids)

    def sizes(self, slots: Slots) -> Ints:
        """The bytes of each id, with its `END`."""
        return self.starts[slots + 1] - self.starts[slots]

    def take(self, slots: Slots) -> list[str]:
        return decoded(gather(self.text, self.starts, slots))

    def follow(self, slots: Slots, other: str) -> Flags:
        """Which of the slots' ids sort after `other`."""
        bound = np.frombuffer(other.encode(), np.uint8)
        return _follow(self.text, self.starts, read_only(slots), bound)

    def hashes(self, slots: Slots) -> NDArray[np.uint64]:
        """Each id's hash. It picks the item's shard, so it is part of the storage format."""
        return _hash(self.text, self.starts, read_only(slots))

    def sample(self, slots: Slots, count: int) -> list[str]:
        """The ids with the lowest hashes, in order of hash. So a sample of samples is a sample."""
        hashes = self.hashes(slots)
        lowest = hashes.argpartition(count)[:count] if count < len(slots) else np.arange(len(slots))
        return self.take(slots[lowest[hashes[lowest].argsort()]])


def decoded(joined_ids: Text) -> list[str]:
    return joined_ids.tobytes().decode(errors="surrogateescape").split("\udcff")[:-1]


def appended(array: NDArray[_Scalar], used: int, added: NDArray[_Scalar]) -> NDArray[_Scalar]:
    """Puts `added` after the `used` part of an array, which is replaced if it has no room."""
    end = used + len(added)
    if end > len(array):
        array = np.concatenate([array[:used], np.empty(end + end // 2 - used, array.dtype)])
    array[used:end] = added
    return array


@kernel
def gather(text: Text, starts: Ints, slots: Slots) -> Text:
    """The ids of `slots` (m,), each with its `END`, joined. For `text` and `starts`, see `Ids`."""
    size = 0
    for slot in slots:
        size += starts[slot + 1] - starts[slot]
    gathered = np.empty(size, np.uint8)
    size = 0
    for slot in slots:
        for position in range(starts[slot], starts[slot + 1]):
            gathered[size] = text[position]
            size += 1
    return gathered


@kernel
def _follow(text: Text, starts: Ints, slots: Slots, bound: Text) -> Flags:
    follows = np.empty(len(slots), np.bool_)
    for at, slot in enumerate(slots):
        start, size, i = starts[slot], starts[slot + 1] - starts[slot] - 1, 0
        while i < min(size, len(bound)) and text[start + i] == bound[i]:
            i += 1
        follows[at] = i < size and (i == len(bound) or text[start + i] > bound[i])
    return follows


@kernel
def _hash(text: Text, starts: Ints, slots: Slots) -> NDArray[np.uint64]:
    """64-bit FNV-1a, then the finaliser of SplitMix64, so that every bit depends on every byte."""
    hashes = np.empty(len(slots), np.uint64)
    for at, slot in enumerate(slots):
        state = np.uint64(0xCBF29CE484222325)
        for position in range(starts[slot], starts[slot + 1] - 1):
            state = (state ^ np.uint64(text[position])) * np.uint64(0x100000001B3)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        hashes[at] = state ^ (state >> np.uint64(31))
    return hashes
