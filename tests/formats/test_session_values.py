"""The exact form of the parts of a stored session that are left out when they are not used."""

import msgspec

from nearfold.index.feedback import Method
from nearfold.index.retrieval.shuffled import Shuffled
from nearfold.index.sessions.spec import SessionSpec
from nearfold.index.storage.session_store import ROUND, Draw, Entry, Round
from nearfold.index.values.options import Include, SearchOptions

PAGE = {"marks": [], "only_unseen": False, "page": ["b"], "relevance": [0.5]}


def test_a_sample_and_a_round_that_keeps_its_page():
    draw = {"ranks": [1.5], "weights": [2.0], "max_weight": 3.0, "population": 4, "sketch": b"5"}
    for played, stored in [
        (Round(**PAGE, draw=Draw(**draw)), PAGE | {"draw": draw}),
        (Round(**PAGE, keep_page=True), PAGE | {"keep_page": True}),
    ]:
        assert ROUND.encode(played) == msgspec.msgpack.encode(stored)
        assert ROUND.decode(msgspec.msgpack.encode(stored), "") == played


def test_the_keys_in_a_sketch():
    assert Shuffled().keys(["a", "é"]).tolist() == [0x619D49A546F19AF6, 0x0383F4785A288BB7]


def test_the_text_of_a_session():
    spec = SessionSpec([], Method(), SearchOptions(), Include(), False, "shock wave")
    assert msgspec.msgpack.decode(spec.encode())["text"] == "shock wave"
    assert SessionSpec.decode(spec.encode()) == spec


def test_a_key_is_a_start_time_unless_it_was_counted():
    assert Entry(1_700_000_000_500_000, "a").started == 1_700_000_000.5
    assert Entry(12, "a").started is None
