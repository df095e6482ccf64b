"""Sets of slots: the live rows of a collection, or the rows that pass a filter."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from nearfold.index.arrays import Flags, PackedBits, Slots
from nearfold.index.jit import kernel, read_only

Words = NDArray[np.uint64]
"""A bitmap read 64 slots at a time. Every platform that FAISS ships for is little-endian."""

_FULL_WORD = np.uint64(2**64 - 1)


class Bitmap:
    """An immutable subset of the slots `0 .. length - 1`, at one bit a slot.

    `&`, `|` and `-` take selections of equal length. Slots given as arrays may be in any order
    and may repeat; those outside the range are never members.
    """

    __slots__ = ("_count", "_slots", "_words", "length")

    def __init__(self, words: Words, length: int) -> None:
        """Takes over `words`, whose bits from `length` on must be zero."""
        self.length = length
        self._words = words
        self._count: int | None = None
        self._slots: Slots | None = None

    @staticmethod
    def nothing(length: int) -> Bitmap:
        return Bitmap(zero_words(length), length)

    @staticmethod
    def everything(length: int) -> Bitmap:
        return Bitmap.nothing(0).grown(length)

    @staticmethod
    def of(slots: Slots, length: int) -> Bitmap:
        return _assigned(zero_words(length), length, slots, member=True)

    @property
    def count(self) -> int:
        if self._count is None:
            self._count = int(_count_bits(self._words))
        return self._count

    @property
    def bitmap(self) -> PackedBits:
        """A read-only view, padded with zero bits to a multiple of 8 bytes."""
        bitmap = self._words.view(np.uint8)
        bitmap.flags.writeable = False
        return bitmap

    @property
    def slots(self) -> Slots:
        """The members in rising order, read-only."""
        if self._slots is None:
            slots = np.empty(self.count, np.int64)
            _list_bits(self._words, slots)
            slots.flags.writeable = False
            self._slots = slots
        return self._slots

    def contains(self, slots: Slots) -> Flags:
        """Which of `slots` are members, in the same shape."""
        if self.length == 0:
            return np.zeros(slots.shape, np.bool_)
        octets = self._words.view(np.uint8).take(slots >> 3, mode="clip")
        members: Flags = ((octets >> (slots & 7)) & 1 == 1) & (slots >= 0) & (slots < self.length)
        return members

    def including(self, slots: Slots) -> Bitmap:
        return _assigned(self._words.copy(), self.length, slots, member=True)

    def without(self, slots: Slots) -> Bitmap:
        return _assigned(self._words.copy(), self.length, slots, member=False)

    def grown(self, length: int, *, members: bool = True) -> Bitmap:
        """This selection over at least as many slots. The new ones are members, or none is."""
        if length == self.length:
            return self
        words = zero_words(length)
        if members:
            words[self.length // 64 :] = _FULL_WORD
            words[self.length // 64] <<= np.uint64(self.length % 64)
            words[-1] &= _FULL_WORD >> np.uint64(-length % 64)
        words[: len(self._words)] |= self._words
        return Bitmap(words, length)

    def __and__(self, other: Bitmap) -> Bitmap:
        return Bitmap(self._words & self._aligned(other), self.length)

    def __or__(self, other: Bitmap) -> Bitmap:
        return Bitmap(self._words | self._aligned(other), self.length)

    def __sub__(self, other: Bitmap) -> Bitmap:
        words = ~self._aligned(other)
        words &= self._words
        return Bitmap(words, self.length)

    def __repr__(self) -> str:
        return f"Selection({self.count} of {self.length})"

    def _aligned(self, other: Bitmap) -> Words:
        if other.length != self.length:
            raise ValueError(f"selections of {self.length} and {other.length} slots do not combine")
        return other._words


def zero_words(length: int) -> Words:
    """A cleared bitmap of `length` slots, to fill and hand to `Bitmap`."""
    return np.zeros((length + 63) // 64, np.uint64)


def _assigned(words: Words, length: int, slots: Slots, *, member: bool) -> Bitmap:
    _assign_bits(words, length, read_only(np.ascontiguousarray(slots, np.int64)), member)
    return Bitmap(words, length)


@kernel
def _assign_bits(words: Words, length: int, slots: Slots, member: bool) -> None:
    for slot in slots:
        if 0 <= slot < length:
            bit = np.uint64(1) << np.uint64(slot & 63)
            if member:
                words[slot >> 6] |= bit
            else:
                words[slot >> 6] &= ~bit


@kernel
def _ones(word: np.uint64) -> np.int64:
    """The number of bits set. LLVM turns this loop into one instruction."""
    ones = 0
    while word:
        word &= word - np.uint64(1)
        ones += 1
    return np.int64(ones)


@kernel
def _count_bits(words: Words) -> np.int64:
    total = np.int64(0)
    for index in range(len(words)):
        total += _ones(words[index])
    return total


@kernel
def _list_bits(words: Words, slots: Slots) -> None:
    filled = 0
    for index in range(len(words)):
        word = words[index]
        while word:
            below = word - np.uint64(1)
            slots[filled] = 64 * index + _ones(below & ~word)
            filled += 1
            word &= below
