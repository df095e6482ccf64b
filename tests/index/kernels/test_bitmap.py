import faiss
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nearfold.index.kernels.bitmap import Bitmap

lengths = st.sampled_from([0, 1, 63, 64, 65, 128, 150])
slot_lists = st.lists(st.integers(-2, 200), max_size=60)


def array(slots):
    return np.array(slots, np.int64)


def assert_holds(bitmap, members):
    assert bitmap.count == len(members)
    assert bitmap.slots.tolist() == sorted(members)
    bits = np.unpackbits(bitmap.bitmap, bitorder="little")
    assert len(bits) >= bitmap.length
    assert np.flatnonzero(bits).tolist() == sorted(members)
    probes = np.arange(-70, 300)
    assert probes[bitmap.contains(probes)].tolist() == sorted(members)


@settings(derandomize=True, deadline=None)
@given(lengths, slot_lists, slot_lists, lengths)
def test_bitmaps_behave_as_sets(length, first, second, more):
    everything = set(range(length))
    left, right = everything & set(first), everything & set(second)
    a, b = Bitmap.of(array(first), length), Bitmap.of(array(second), length)

    assert_holds(Bitmap.everything(length), everything)
    assert_holds(a & b, left & right)
    assert_holds(a | b, left | right)
    assert_holds(a - b, left - right)
    assert_holds(a.including(array(second)), left | right)
    assert_holds(a.without(array(second)), left - right)
    assert_holds(a.grown(length + more), left | set(range(length, length + more)))
    assert_holds(a.grown(length + more, members=False), left)
    assert_holds(a.below(more), left & set(range(more)))
    assert_holds(a.below(more, without=array(second)), (left - right) & set(range(more)))
    assert_holds(a, left)


def test_faiss_reads_the_bitmap():
    bitmap = Bitmap.of(array([0, 9, 64, 99]), 100).bitmap
    selector = faiss.IDSelectorBitmap(len(bitmap), faiss.swig_ptr(bitmap))
    assert [slot for slot in range(200) if selector.is_member(slot)] == [0, 9, 64, 99]


def test_bitmaps_of_different_lengths_do_not_combine():
    with pytest.raises(ValueError, match="3 and 4 slots"):
        Bitmap.everything(3) & Bitmap.everything(4)
