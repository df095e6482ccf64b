import enum
import math
import re
import uuid
from dataclasses import dataclass, replace
from datetime import date
from types import MappingProxyType

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nearfold.client import Client, InvalidArgumentError, Tls

ROWS = np.arange(1, 13).reshape(4, 3)


def column_of(rows):
    """What a data frame makes of a column of lists."""
    column = np.empty(len(rows), object)
    column[:] = list(rows)
    return column


@dataclass(frozen=True)
class Tensor:
    """Fails as a torch tensor does, for as long as it has a gradient or is bfloat16."""

    values: object
    gradient: bool = True
    size: int = 2

    def __array__(self, *_, **__):
        if self.gradient:
            raise RuntimeError("Can't call numpy() on Tensor that requires grad")
        if self.size == 2:
            raise TypeError("Got unsupported ScalarType BFloat16")
        return np.array(self.values, np.float32 if self.is_floating_point() else None)

    def __getitem__(self, row):
        return replace(self, values=self.values[row])

    def __iter__(self):
        return (self[row] for row in range(len(self.values)))

    @property
    def ndim(self):
        return np.ndim(self.values)

    def detach(self):
        return replace(self, gradient=False)

    def float(self):
        return replace(self, size=4)

    def cpu(self):
        return self

    to_dense = cpu

    def is_floating_point(self):
        return self.size < 8

    def element_size(self):
        return self.size


class MetaTensor(Tensor):
    def cpu(self):
        raise NotImplementedError("Cannot copy out of meta tensor; no data!")


FORMS = {
    **{code: ROWS.astype(code) for code in ("f2", "f4", "f8", "g", ">f4", "i1", "u1", ">i4", "u8")},
    "fortran": np.asfortranarray(ROWS, np.float32),
    "strided": np.repeat(ROWS.astype(np.float32), 2, axis=1)[:, ::2],
    "reversed": ROWS[::-1].astype(np.float32)[::-1],
    "lists": ROWS.tolist(),
    "tuples": tuple(map(tuple, ROWS.tolist())),
    "list of arrays": list(ROWS),
    "column of arrays": column_of(ROWS),
    "tensor": Tensor(ROWS),
    "list of tensors": [*map(Tensor, ROWS)],
    "column of tensors": np.fromiter(map(Tensor, ROWS), object),
    "objects": ROWS.astype(object),
}


@pytest.fixture(scope="module")
def items(create):
    collection = create(3)
    collection.upsert("abcd", ROWS[0])
    return collection


def stored(collection, ids):
    return np.array([item.vector for item in collection.get(ids)])


@pytest.mark.parametrize("form", FORMS)
def test_vectors_of_any_type_and_layout_are_stored_and_searched_alike(create, form):
    collection, vectors = create(3), FORMS[form]
    collection.upsert(range(4), vectors)
    assert np.array_equal(stored(collection, range(4)), ROWS)
    assert collection.search(vectors[2], k=1).ids == ["2"]
    assert [hits.ids[0] for hits in collection.search_batch(vectors, k=1)] == list("0123")


@pytest.mark.parametrize("form", [iter, lambda rows: dict(enumerate(rows)).values()])
def test_vectors_may_come_from_a_generator_or_a_dictionary(create, form):
    items = create(3)
    items.upsert(iter("pqrs"), form(ROWS))
    assert np.array_equal(stored(items, list("pqrs")), ROWS)


def test_a_file_on_disk_is_stored(items, tmp_path):
    np.save(tmp_path / "rows.npy", ROWS.astype(np.float16))
    items.upsert(range(4), np.load(tmp_path / "rows.npy", mmap_mode="r"))
    assert np.array_equal(stored(items, range(4)), ROWS)


@pytest.mark.parametrize("form", [list, column_of])
@pytest.mark.parametrize("odd", [[1, 2], None])
def test_the_odd_row_of_ragged_vectors_is_named(items, form, odd):
    with pytest.raises(InvalidArgumentError, match=r'vector 1 \("y"\) has . values; .* needs 3'):
        items.upsert(["x", "y", "z"], form([[1, 2, 3], odd, [4, 5, 6]]))
    assert items.get(["x"]) == []


@pytest.mark.parametrize("value", [1e39, math.nan, -math.inf])
def test_a_value_that_float32_cannot_hold_is_refused(items, value):
    with pytest.raises(InvalidArgumentError, match="finite float32"):
        items.upsert(["x"], [[1, value, 3]])


def test_calls_with_nothing_in_them_do_nothing(items):
    before = items.count()
    items.upsert([], [])
    items.upsert([], np.empty((0, 3)), [])
    items.patch([], {"a": 1})
    assert (items.delete([]), items.get([]), items.search_batch([])) == (0, [], [])
    assert items.count() == before


class Named(enum.StrEnum):
    A = "a"


class Numbered(int, enum.Enum):
    SEVEN = 7


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ("word", ["word"]),
        (-5, ["-5"]),
        (np.uint64(2**64 - 1), [str(2**64 - 1)]),
        (np.array([3, 1], np.int8), ["3", "1"]),
        (np.array(["é", "ß"]), ["é", "ß"]),
        ([np.str_("s"), np.int64(4), 10**30], ["s", "4", str(10**30)]),
        ([Named.A, Numbered.SEVEN, uuid.UUID(int=1)], ["a", "7", str(uuid.UUID(int=1))]),
        ({"key": 0}.keys(), ["key"]),
    ],
)
def test_ids_of_every_kind_come_back_as_text(items, ids, expected):
    items.upsert(ids, ROWS[: len(expected)])
    assert [item.id for item in items.get(ids)] == expected


TEXT = st.text(st.characters(codec="utf-8"), max_size=8)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=30)
@given(st.dictionaries(TEXT.filter(bool), st.dictionaries(TEXT, VALUES, max_size=3), max_size=4))
def test_any_id_and_payload_come_back_as_they_went_in(items, payloads):
    items.upsert(payloads.keys(), ROWS[: len(payloads)], payloads.values())
    assert repr({item.id: item.payload for item in items.get(payloads.keys())}) == repr(payloads)


def test_numpy_values_dates_and_mappings_become_plain_json(items):
    payload = {"n": np.int64(2**63 - 1), "a": np.array([0.5], "g"), "on": date(2024, 3, 1)}
    items.upsert("x1", ROWS[0], [payload])
    items.patch(["x1", "abcd"], MappingProxyType({"ok": np.True_}))
    assert items.get("x1")[0].payload == {
        "n": 2**63 - 1,
        "a": [0.5],
        "on": "2024-03-01",
        "ok": True,
    }


Colour = enum.Enum("Colour", {"RED": "red", "PAIR": (1, 2)})


def test_enums_tensors_and_keys_of_any_plain_kind_become_plain_json(items):
    keys = [np.int64(1), np.float32(0.7), np.False_, Colour.RED, Named.A, date(2024, 3, 1)]
    payload = {"kinds": [*Colour], "counts": dict.fromkeys(keys, 0), "score": Tensor(0.5)}
    items.upsert("x1", ROWS[0], payload)
    assert items.get("x1")[0].payload == {
        "kinds": ["red", [1, 2]],
        "counts": dict.fromkeys(["1", "0.7", "false", "red", "a", "2024-03-01"], 0),
        "score": 0.5,
    }


@pytest.mark.parametrize(
    "gap",
    [
        *(math.nan, np.float32("nan"), np.array(np.nan), np.ma.masked, pd.NA, pd.NaT),
        *(np.datetime64("NaT", "s"), np.timedelta64("NaT", "ns")),
    ],
    ids=repr,
)
def test_a_gap_is_a_missing_field_and_keeps_its_place_in_a_list(items, gap):
    payload = {"gap": gap, "none": None, "inner": {"gap": gap}, "list": [1, gap]}
    items.upsert("x1", ROWS[0], payload)
    items.patch("x1", {"list": gap})
    assert items.get("x1")[0].payload == {"none": None, "inner": {}, "list": [1, None]}


def test_a_data_frame_with_gaps_is_stored(items):
    frame = pd.DataFrame(
        {"title": ["a", None], "price": [None, 2.5], "on": pd.to_datetime(["2024-03-01", None])}
    ).assign(vector=list(ROWS[:2]))
    items.upsert(frame.index, frame.pop("vector"), frame.to_dict("records"))
    expected = [{"title": "a", "on": "2024-03-01T00:00:00"}, {"price": 2.5}]
    assert [item.payload for item in items.get(frame.index)] == expected


LOOP = {}
LOOP["x"] = LOOP


@pytest.mark.parametrize(
    ("payload", "said"),
    [
        ({"x": [0, {"y": np.float32("inf")}]}, 'inf in the field "x[1].y"'),
        ({"x": b"1"}, 'the field "x"; JSON has no bytes'),
        ({"gap": math.nan, "x": {1}}, 'the field "x"; JSON has no set'),
        ({"x": np.clongdouble(1)}, 'the field "x"; JSON has no c'),
        ({"x": np.timedelta64(1, "ns")}, 'the field "x"; JSON has no timedelta64'),
        ({"x": "\ud800"}, 'not Unicode in the field "x"'),
        ({"x": {(1, 2): 3}}, 'the key (1, 2) in the field "x"'),
        ({"\ud800": 1}, r"the key '\ud800'"),
        ({"x": {np.int64(1): "a", "1": "b"}}, 'two keys in the field "x" that are the same'),
        ({"x": MetaTensor(1)}, 'in the field "x"; a tensor cannot be read'),
        ({math.nan: 1}, "the key nan"),
        (LOOP, 'deep in the field "x"'),
        ([1], "it is a list"),
    ],
)
def test_a_payload_that_json_cannot_hold_is_refused_by_name(items, payload, said):
    with pytest.raises(InvalidArgumentError, match=r'payload 1 \("y"\).*' + re.escape(said)):
        items.upsert(["x", "y"], ROWS[:2], [{}, payload])


def test_hits_and_items_stand_for_their_ids(create):
    collection = create(3)
    collection.upsert(range(4), ROWS)
    hits = collection.search(ROWS[0], k=2)
    assert collection.search(ROWS[0], exclude=hits).ids == ["2", "3"]
    assert collection.search(like=hits[0], exclude=hits[1]).ids == ["2", "3"]
    assert collection.delete(collection.get(hits)) == 2


def test_a_tensor_may_be_a_mark_or_a_session_s_example(create):
    collection = create(3)
    collection.upsert(range(4), ROWS)
    marked = collection.search(ROWS[0], relevant=ROWS[2:] / 1)
    assert collection.search(ROWS[0], relevant=Tensor(ROWS[2:])).ids == marked.ids
    assert collection.start_session(Tensor(ROWS[3])).page.ids[0] == "3"


def whole(values):
    return Tensor(values, gradient=False, size=8)


Key = enum.Enum("Key", {"TWO": "2", "THREE": 3})


@pytest.mark.parametrize(
    ("given", "ids"),
    [
        (whole([2, 3]), ["2", "3"]),
        ([*whole([2, 3])], ["2", "3"]),
        (whole(2), ["2"]),
        (np.array(2), ["2"]),
        ([*Key], ["2", "3"]),
        (Key.TWO, ["2"]),
    ],
)
def test_ids_in_a_tensor_or_an_enum_may_be_read_and_marked(create, given, ids):
    collection = create(3)
    collection.upsert(range(4), ROWS)
    assert [item.id for item in collection.get(given)] == ids
    session = collection.start_session(like=0, k=whole(1), relevant=given)
    assert [mark.id for mark in session.marks().relevant] == ids
    session.feedback(withdraw=given)
    assert not session.marks().relevant


@pytest.mark.parametrize("form", [iter, lambda row: [*Tensor(row)]])
def test_a_vector_given_value_by_value_may_be_an_example_or_a_mark(items, form):
    marks = items.start_session(form(V), relevant=form(V[::-1])).marks()
    assert [mark.vector.tolist() for mark in (*marks.examples, *marks.relevant)] == [V, V[::-1]]


def test_a_tensor_in_a_filter_finds_what_it_stored(create):
    collection = create(3)
    collection.upsert(range(4), ROWS, [{"n": whole(n), "x": Tensor(n / 10)} for n in range(4)])
    assert collection.count({"n": whole(2), "x": Tensor(0.2)}) == 1
    assert collection.count({"n": {"$in": whole([1, 2, 7])}}) == 2
    assert collection.count({"x": {"$lte": Tensor(0.1)}}) == 2


class OnDevice:
    def __array__(self, *_, **__):
        raise TypeError("it is on another device")


class Frame:
    """Like a data frame: a table that iterates over the names of its columns."""

    ndim, shape = 2, (5, 1)

    def __iter__(self):
        return iter(["abcd"])


V = [1.0, 2.0, 3.0]
MISTAKES = [
    ("an id", lambda c: c.upsert([1.0], [V])),
    ("an id", lambda c: c.get([True])),
    ("an id", lambda c: c.get(b"a")),
    ("an id", lambda c: c.get(None)),
    ("an id", lambda c: c.delete(["\ud800"])),
    ("an id", lambda c: c.search(V, exclude=[[1]])),
    ("vectors", lambda c: c.upsert(["a"], [["1", "2", "3"]])),
    ("vectors", lambda c: c.upsert(["a"], None)),
    ("vectors .* another device", lambda c: c.upsert(["a"], OnDevice())),
    ("relevant .* another device", lambda c: c.search(V, relevant=OnDevice())),
    ("one column", lambda c: c.delete(Frame())),
    ("payload", lambda c: c.upsert(["a"], [V], Frame())),
    ("vectors", lambda c: c.search_batch(np.ones((1, 1, 3)))),
    ("vectors", lambda c: c.project(np.ones((1, 3), complex))),
    ("2 ids but 1 vectors", lambda c: c.upsert(["a", "b"], [V])),
    ("payload", lambda c: c.upsert(["a"], [V], 5)),
    ("payload", lambda c: c.upsert(["a"], [V], '{"a": 1}')),
    ("patch", lambda c: c.patch(["a"], None)),
    ("vector", lambda c: c.search("words")),
    ("vector", lambda c: c.search([V, V])),
    ("vector", lambda c: c.search(V, like="a")),
    ("vector", lambda c: c.start_session(1.5)),
    ("ids or a filter", lambda c: c.delete()),
    ("k is", lambda c: c.search(V, k=2.5)),
    ("k is", lambda c: c.search(V, k=2**40)),
    ("k is", lambda c: c.search_batch([V], k=None)),
    ("k is", lambda c: c.evaluate(k="3")),
    ("filter", lambda c: c.count("year > 3")),
    ("target_recall", lambda c: c.search(V, target_recall="high")),
    ("exact", lambda c: c.search(V, exact="no")),
    ("group_by", lambda c: c.search(V, group_by=["a"])),
    ("with_payloads", lambda c: c.search(V, with_payloads=[1])),
    ("with_payloads", lambda c: c.get("a", with_payloads=None)),
    ("with_vectors", lambda c: c.search(V, with_vectors="no")),
    ("relevant", lambda c: c.search(V, relevant=1.5)),
    ("an id is np.True_", lambda c: c.search(V, relevant=np.array([True, False]))),
    ("sigma", lambda c: c.search(V, sigma="wide")),
    ("method", lambda c: c.search(V, method=3)),
    ("page_size", lambda c: list(c.scroll(page_size="all"))),
    ("ttl", lambda c: c.start_session(V, ttl="1h")),
    ("timeout", lambda c: c.build_index(timeout=math.inf)),
]


@pytest.mark.parametrize(("name", "mistake"), MISTAKES)
def test_a_wrong_argument_is_named(items, name, mistake):
    with pytest.raises(InvalidArgumentError, match=name):
        mistake(items)


@pytest.mark.parametrize(
    ("name", "mistake"),
    [
        ("name", lambda nf: nf.collection(5)),
        ("dim", lambda nf: nf.create_collection("x", 2.5)),
        ("metric", lambda nf: nf.create_collection("x", 2, "euclid")),
        ("alias", lambda nf: nf.set_alias(5, "x")),
        ("session_id", lambda nf: nf.session(None)),
        ("address", lambda nf: Client("http://localhost:7450")),
        ("connections", lambda nf: Client(connections=0)),
        ("timeout", lambda nf: Client(timeout=-1)),
        ("api_key", lambda nf: Client(api_key="two\nlines")),
        ("tls", lambda nf: Client(tls="ca.pem")),
        ("missing.pem", lambda nf: Client(tls=Tls(ca="missing.pem"))),
        ("not a PEM", lambda nf: Client(tls=Tls(ca=np.__file__))),
        ("its key", lambda nf: Client(tls=Tls(cert="cert.pem"))),
    ],
)
def test_a_wrong_argument_to_the_client_is_named(nf, name, mistake):
    with pytest.raises(InvalidArgumentError, match=name):
        mistake(nf)


def test_an_unknown_option_is_a_type_error(items):
    with pytest.raises(TypeError, match="'limit'"):
        items.search(V, limit=3)
    with pytest.raises(TypeError, match="'method'"):
        items.search_batch([V], method="mars")


def test_options_may_be_numpy_values(items):
    hits = items.search(V, np.int8(1), max_distance=np.float32(9), exact=np.True_, diversity=None)
    assert len(hits) == 1


def test_hits_read_as_columns_and_as_a_sequence(create):
    collection = create(3)
    collection.upsert(range(4), ROWS, [{"n": row} for row in range(4)])
    _, hits = collection.search_batch(ROWS[[0, 3]], k=3, with_vectors=True)
    assert [hit.id for hit in hits] == hits.ids == ["3", "2", "1"]
    assert (
        [hit.payload for hit in hits[::-1]] == hits.payloads[::-1] == [{"n": n} for n in (1, 2, 3)]
    )
    assert (hits[-1].distance, hits[-1].relevance) == (hits.distances[2], None)
    assert np.array_equal(hits[1].vector, ROWS[2])
    with pytest.raises(IndexError):
        hits[3]
    by_hits = collection.search(V, relevant=hits[:2], irrelevant=hits[2])
    assert by_hits.ids == ["0"]


def test_a_masked_value_is_not_stored_as_the_number_beneath_it(create):
    with pytest.raises(InvalidArgumentError, match="masked values"):
        create(2).upsert(["a"], np.ma.masked_equal([[1.0, -999.0]], -999))
