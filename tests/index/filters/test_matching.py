"""From a `where` dictionary through the message and the tree to the columns."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nearfold.client.where import to_filter
from nearfold.index.filters import scalars_at
from nearfold.index.filters.cache import ColumnCache
from nearfold.server.services.decode_filter import from_proto
from tests.index.filters.history import Payloads, pin
from tests.reference_filter import COMPARISONS, matches

NUMBERS = [0, -0.0, 1, 1.0, -1, 2.5, -2.5, 5e-324, 1e308, 2**53, 2**53 + 1, 2.0**53, -(2**53) - 1]
NUMBERS += [2**63 - 1, 2**63, 2.0**63, -(2**63), 2**64 - 1, 2.0**64]
DATES = ["2024-02-29", "2024-03-01", "2024-03-01T00:00:00Z", "2024-03-01T01:00+01:00"]
DATES += ["2024-02-29 23:59:59.999999", "2024-02-29T20:00:00-05:00", "0001-01-01T00:00+05:30"]
SCALARS = [*NUMBERS, *DATES, None, True, False, "", "1", "a", "a\0", "é", "2024-13-01"]
FIELDS = ["a", "é", "a.a", "a.é", "é.a.a", "a."]


def any_value(rng, depth):
    kind = rng.random() if depth else 1
    if kind < 0.25:
        return [any_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if kind < 0.45:
        return any_payload(rng, depth - 1)
    return rng.choice([*SCALARS, 2**64 + 1, -(10**400)])


def any_payload(rng, depth=3):
    chances = {"a": 0.8, "é": 0.8, "a.a": 0.2, "é.a": 0.2, "a.": 0.1, "": 0.1}
    return {name: any_value(rng, depth) for name in chances if rng.random() < chances[name]}


def bounds_from(values):
    names = st.sampled_from(list(COMPARISONS))
    return st.dictionaries(names, st.sampled_from(values), min_size=1, max_size=3)


scalars = st.sampled_from(SCALARS)
conditions = st.one_of(
    bounds_from([*NUMBERS, float("inf"), float("-inf")]),
    bounds_from(DATES),
    st.dictionaries(st.sampled_from(["$eq", "$ne"]), scalars, min_size=1),
    st.dictionaries(st.sampled_from(["$in", "$nin"]), st.lists(scalars, max_size=4), min_size=1),
    st.fixed_dictionaries({"$exists": st.booleans()}),
)
operands = scalars | conditions | st.fixed_dictionaries({"$not": conditions})
wheres = st.recursive(
    st.dictionaries(st.sampled_from(FIELDS), operands, min_size=1, max_size=2),
    lambda inner: (
        st.fixed_dictionaries({"$not": inner})
        | st.dictionaries(
            st.sampled_from(["$and", "$or"]), st.lists(inner, min_size=1, max_size=3), min_size=1
        )
    ),
    max_leaves=4,
)


def assert_agrees(source, pinned, where):
    expected = sorted(slot for slot, row in source.rows.items() if matches(where, row[1]))
    assert source.found(pinned, from_proto(to_filter(where))) == expected


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(wheres, min_size=1, max_size=3), st.integers(0, 2**32), st.sampled_from([0, 9, 400])
)
def test_columns_agree_with_the_reference_as_payloads_change(filters, seed, size):
    rng = random.Random(seed)
    cache = ColumnCache(budget=rng.choice([1, 10**9, 10**9]))
    source = Payloads().commit([any_payload(rng) for _ in range(size)])
    open_reads = []
    for _ in range(8):
        open_reads.append((source, pin(cache)))
        rng.shuffle(open_reads)
        while open_reads and rng.random() < 0.7:
            assert_agrees(*open_reads.pop(), rng.choice(filters))
        touched = rng.sample(list(source.rows), min(len(source.rows), rng.randrange(4)))
        source = source.commit(
            append=[any_payload(rng) for _ in range(rng.choice([0, 0, 1, 2, 70]))],
            patch={slot: any_payload(rng) for slot in touched[:2]},
            delete=touched[2:],
        )
    for read in open_reads:
        assert_agrees(*read, rng.choice(filters))


@pytest.mark.parametrize("values_per_item", [1, 3])
def test_long_runs_of_postings_are_exact_at_both_ends(values_per_item):
    rng = random.Random(0)
    rows = [{"x": [rng.randrange(40) for _ in range(values_per_item)]} for _ in range(700)]
    source, cache = Payloads().commit(rows), ColumnCache()
    for low in range(40):
        for where in ({"x": low}, {"x": {"$gte": low, "$lt": rng.randrange(low, 42)}}):
            assert_agrees(source, pin(cache), where)


@pytest.mark.parametrize(
    ("condition", "passing", "failing"),
    [
        (1, [1, 1.0, [0, 1], [[1]]], [True, "1", None, [], {"x": 1}]),
        (True, [True], [1, "true"]),
        (None, [None, [1, None]], [0, False, "", [], {}]),
        ({"$ne": 1}, [2, None, [], [2, 3]], [1, [1, 2]]),
        ({"$exists": True}, [None, [], {}], []),
        (2**53 + 1, [2**53 + 1], [2**53, 2.0**53, 2**53 + 2]),
        ({"$lt": 2.0**63}, [2**63 - 1], [2**63, "0", False]),
        ({"$gt": 1, "$lt": 5}, [[0, 3]], [[0, 9]]),
        (
            {"$lte": "2024-01-31"},
            ["2024-01-31", "2024-01-31T23:59:59.9Z", "2024-02-01T00:30:00+01:00"],
            ["2024-02-01", "2024-01-31T23:30:00-05:00", "1999", "2024-01-32", 0],
        ),
        ({"$gt": "2024-01-31"}, ["2024-02-01"], ["2024-01-31T12:00:00"]),
        (
            "2024-03-01T09:30:00Z",
            ["2024-03-01 09:30", "2024-03-01t10:30:00.000+01", "2024-03-01 04:30:00 -0500"],
            ["2024-03-01", "2024-03-01T09:30:00.000000001Z", "2024-03-01T09:30:00+01:00"],
        ),
    ],
)
def test_documented_meanings(condition, passing, failing):
    source = Payloads().commit([{"x": value} for value in passing + failing])
    found = source.found(pin(ColumnCache()), from_proto(to_filter({"x": condition})))
    assert found == list(range(len(passing)))


@pytest.mark.parametrize(
    ("value", "scalars"),
    [("1", (1,)), ('["x", [true, null]]', ("x", True)), ("null", ()), ('{"c": 1}', ()), ("[]", ())],
)
def test_an_item_is_grouped_by_the_scalars_of_its_field(value, scalars):
    assert scalars_at(f'{{"a": [{{"b": {value}}}, 7]}}', ("a", "b")) == scalars
