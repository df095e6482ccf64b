import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nearfold.index.kernels.ids import Ids


def sample(ids, count):
    return Ids.of(ids).sample(np.arange(len(ids)), count)


def plain_hash(text):
    state = 0xCBF29CE484222325
    for byte in text.encode():
        state = (state ^ byte) * 0x100000001B3 % 2**64
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        state = (state ^ state >> shift) * factor % 2**64
    return state


@given(st.lists(st.text()))
def test_the_hash_that_stored_shards_rely_on_stays_as_documented(ids):
    assert Ids.of(ids).hashes(np.arange(len(ids))).tolist() == list(map(plain_hash, ids))


@given(st.lists(st.text(min_size=1), unique=True), st.integers(1, 8), st.integers(1, 4))
def test_a_sample_is_the_same_however_the_ids_are_split(ids, count, parts):
    samples = [item for part in range(parts) for item in sample(ids[part::parts], count)]
    assert sample(samples, count) == sample(ids, count) == sorted(ids, key=plain_hash)[:count]
