"""Sets of slots: the live rows of a collection, or the rows that pass a filter."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nearfold.index.arrays import Flags, PackedBits, Slots
from nearfold.index.jit import kernel, leaf_kernel, read_only

Words = NDArray[np.uint64]
"""A bitmap read 64 slots at a time. Every platform that FAISS ships for is little-endian."""

_FULL_WORD = np.uint64(2**64 - 1)
_NO_SLOTS = np.empty(0, np.int64)


class Bitmap:
    """An immutable subset of the slots `0 .. length - 1`, at one bit a slot.

    `&`, `|` and `-` take bitmaps of equal length. Slots given as arrays may be in any order
    and may repeat; those outside the range are never members.
    """

    def __init__(self, words: Words, length: int) -> None:
        """Takes over `words`, whose bits from `length` on must be zero."""
        self.length = length
        self._words = words
        # Not `cached_property`, which in Python 3.11 takes one lock for all instances.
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
        return Bitmap.nothing(length).including(slots)

    @property
    def count(self) -> int:
        if self._count is None:
            self._count = int(_count_bits(self._words))
        return self._count

    @cached_property
    def bitmap(self) -> PackedBits:
        """A read-only view, padded with zero bits to a multiple of 8 bytes."""
        return read_only(self._words.view(np.uint8))

    @property
    def slots(self) -> Slots:
        """The members in rising order, read-only."""
        if self._slots is None:
            slots = np.empty(self.count, np.int64)
            _list_bits(self._words, slots)
            self._slots = read_only(slots)
        return self._slots

    def contains(self, slots: Slots) -> Flags:
        """Which of `slots` are members, in the same shape."""
        return _members(self.bitmap, _flat(slots)).reshape(slots.shape)

    def including(self, slots: Slots) -> Bitmap:
        return Bitmap(_assigned(self._words, self.length, _flat(slots), True), self.length)

    def without(self, slots: Slots) -> Bitmap:
        return self.below(self.length, without=slots)

    def below(self, end: int, *, without: Slots = _NO_SLOTS) -> Bitmap:
        """The members that are less than `end` and not in `without`, over the same range."""
        return Bitmap(
            _assigned(self._words, min(end, self.length), _flat(without), False), self.length
        )

    def grown(self, length: int, *, members: bool = True) -> Bitmap:
        """This bitmap over at least as many slots. The new ones are members, or none is."""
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
        return f"Bitmap({self.count} of {self.length})"

    def _aligned(self, other: Bitmap) -> Words:
        if other.length != self.length:
            raise ValueError(f"bitmaps of {self.length} and {other.length} slots do not combine")
        return other._words


def zero_words(length: int) -> Words:
    """A cleared bitmap of `length` slots, to fill and hand to `Bitmap`."""
    return np.zeros((length + 63) // 64, np.uint64)


def _flat(slots: Slots) -> Slots:
    """`slots` in the one form that the kernels are compiled for."""
    return read_only(np.asarray(slots, np.int64).ravel())


@leaf_kernel
def is_set(bits: PackedBits, slot: int) -> bool:
    return bool(0 <= slot < 8 * len(bits) and (bits[slot >> 3] >> (slot & 7)) & 1)


@kernel
def _members(bits: PackedBits, slots: Slots) -> Flags:
    members = np.empty(len(slots), np.bool_)
    for i in range(len(slots)):
        members[i] = is_set(bits, slots[i])
    return members


@kernel
def _assigned(words: Words, end: int, slots: Slots, member: bool) -> Words:
    """A copy of `words` with the bits of `slots` set to `member`, and no bit from `end` on."""
    words = words.copy()
    for index in range(end >> 6, len(words)):
        words[index] &= (np.uint64(1) << np.uint64(max(0, end - 64 * index))) - np.uint64(1)
    for slot in slots:
        if 0 <= slot < end:
            bit = np.uint64(1) << np.uint64(slot & 63)
            words[slot >> 6] = words[slot >> 6] | bit if member else words[slot >> 6] & ~bit
    return words


@kernel
def _ones(word: np.uint64) -> np.int64:
    """The number of bits set. LLVM turns this loop into one instruction."""
    ones = 0
    while word:
        word &= word - np.uint64(1)
        ones += 1
    return np.int64(ones)


@kernel
def lowest_bit(word: np.uint64) -> np.int64:
    """The position of the lowest bit that is set."""
    return _ones((word - np.uint64(1)) & ~word)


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
            slots[filled] = 64 * index + lowest_bit(word)
            filled += 1
            word &= word - np.uint64(1)
