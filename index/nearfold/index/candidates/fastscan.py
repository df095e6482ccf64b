"""Searches and appends to FastScan's lists, which interleave the codes of 32 entries in a block.

FAISS's own `add` picks one list for a row by itself, and its `merge_from` overruns the heap.
"""

import threading
from functools import partial
from typing import Any

import faiss
import numpy as np
from faiss import swig_ptr

from nearfold.index.arrays import Ints, PackedBits, Slots, Vectors
from nearfold.index.candidates.codebook import Codes
from nearfold.index.jit import kernel

BLOCK_ENTRIES = 32
CODE_BITS = 4
_CODE_MASK = 15

# An assignment to a field of a FAISS object first runs checks in Python. These setters do not.
_set_nprobe, _set_selector = faiss.SearchParametersIVF.nprobe.fset, faiss.SearchParameters.sel.fset
_set_bytes, _set_bitmap = faiss.IDSelectorBitmap.n.fset, faiss.IDSelectorBitmap.bitmap.fset


class _Options(threading.local):
    """A thread's own search parameters. To make them takes half as long as a small search."""

    def __init__(self) -> None:
        self._owners = faiss.SearchParametersIVF(), faiss.IDSelectorBitmap(0, None)
        self.pointers = [owner.this for owner in self._owners]


_options = _Options()


class FastScanLists:
    """The inverted lists of an index. Nothing may search it during `append`."""

    def __init__(self, index: Any) -> None:
        self._index, self._lists = index, index.invlists
        self._nibbles = _block_layout(index.get_CodePacker())
        # The C method, since its Python wrapper takes no options.
        self._search = partial(faiss.IndexIVFFastScan.search_preassigned_c, index.this)

    def search(
        self, points: Vectors, lists: Ints, biases: Vectors, count: int, bitmap: PackedBits | None
    ) -> tuple[Slots, Vectors]:
        """FAISS's `search_preassigned`: the (queries, count) best slots and their scores.

        The first three are as in `Probes`. With a `bitmap`, only its slots are returned.
        """
        (queries, nprobe), (options, selector) = lists.shape, _options.pointers
        _set_nprobe(options, nprobe)
        _set_selector(options, None if bitmap is None else selector)
        if bitmap is not None:
            _set_bytes(selector, len(bitmap))
            _set_bitmap(selector, swig_ptr(bitmap))
        slots, scores = np.empty((queries, count), np.int64), np.empty((queries, count), np.float32)
        arrays = swig_ptr(lists), swig_ptr(biases), swig_ptr(scores), swig_ptr(slots)
        self._search(queries, swig_ptr(points), count, *arrays, False, options)
        return slots, scores

    def slots_in(self, number: int) -> Slots:
        """The ids in one list, as a view of FAISS's array that is valid until the list grows."""
        size = self._lists.list_size(number)
        if not size:
            return np.empty(0, np.int64)
        slots: Slots = faiss.rev_swig_ptr(self._lists.get_ids(number), size)
        return slots

    def append(self, numbers: Ints, slots: Slots, codes: Codes) -> None:
        """Appends entries, given their (n,) list numbers, (n,) slots and (n, codes) codes."""
        lists, nibbles, order = self._lists, self._nibbles, numbers.argsort(kind="stable")
        slots, codes, start = slots[order], codes[order], 0
        for number, count in np.transpose(np.unique(numbers, return_counts=True)).tolist():
            size = lists.list_size(number) + count
            lists.resize(number, size)
            block_bytes = -(-size // BLOCK_ENTRIES) * nibbles.size // 2
            blocks = faiss.rev_swig_ptr(lists.get_codes(number), block_bytes)
            ids = faiss.rev_swig_ptr(lists.get_ids(number), size)
            _put(blocks, ids, nibbles, slots, codes, start, count)
            start += count
        self._index.ntotal += len(order)


def _block_layout(packer: Any) -> Ints:
    """Shape (BLOCK_ENTRIES, codes): which half-byte of a block holds each code of each entry.

    It is learned from FAISS's packer, by packing each code's position one hex digit at a time.
    """
    numbers = np.arange(2 * packer.block_size).reshape(BLOCK_ENTRIES, -1)
    found = np.zeros((packer.block_size, 2), np.int64)
    for shift in range(0, numbers.size.bit_length(), CODE_BITS):
        digits = (numbers >> shift & _CODE_MASK).astype(np.uint8)
        block = np.zeros(packer.block_size, np.uint8)
        flat = digits[:, ::2] | digits[:, 1::2] << CODE_BITS
        packer.pack_all(swig_ptr(flat), swig_ptr(block))
        found += np.column_stack([block & _CODE_MASK, block >> CODE_BITS]).astype(np.int64) << shift
    return found.ravel().argsort().reshape(numbers.shape)


@kernel
def _put(
    blocks: Codes, ids: Slots, nibbles: Ints, slots: Slots, codes: Codes, start: int, count: int
) -> None:
    """Writes `count` of (n,) slots and (n, codes) codes, from `start` on, at the end of a list.

    `blocks` and `ids` are that list's arrays, already resized, and `nibbles` the `_block_layout`.
    """
    for i in range(count):
        entry = len(ids) - count + i
        ids[entry] = slots[start + i]
        for code in range(nibbles.shape[1]):
            nibble = entry // BLOCK_ENTRIES * nibbles.size + nibbles[entry % BLOCK_ENTRIES, code]
            shift = CODE_BITS * (nibble & 1)
            other = blocks[nibble >> 1] & ~(_CODE_MASK << shift)
            blocks[nibble >> 1] = other | codes[start + i, code] << shift
