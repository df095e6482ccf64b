"""The exact form of every structured value on disk.

If one of these fails after a rename, data that is already stored would no longer be read. Keep the
stored name: make the class a `msgspec.Struct`, and give the field `msgspec.field(name=...)`.
A new field needs a default, and is added here. See `nearfold.index.storage.formats`.
"""

import json
import zipfile
from io import BytesIO

import msgspec
import pytest

from nearfold.index.collection.snapshot import write_snapshot
from nearfold.index.errors import DamagedError
from nearfold.index.feedback import Method
from nearfold.index.filters.tree import (
    And,
    Bounds,
    Condition,
    Exists,
    HasId,
    HasWords,
    In,
    Not,
    Or,
    Prefix,
    Range,
)
from nearfold.index.kernels.metric import Metric
from nearfold.index.sessions.spec import SessionSpec
from nearfold.index.storage.schema import SETTINGS, STATE, State, TextMeta
from nearfold.index.storage.session_store import ROUND, Round, StoredMark
from nearfold.index.storage.task_status import TaskStatus
from nearfold.index.values.options import Include, SearchOptions
from nearfold.index.values.settings import Settings
from nearfold.server.cluster.placement import PLACEMENT, Placement, ShardLocation
from tests.index.stores import started

PHOTOS = Settings(dim=2, metric=Metric.COSINE, scales=(1.0, 2.0), columns=("x", "y"))
STORED_PHOTOS = (
    b'{"dim":2,"metric":"cosine","reduced_dim":null,"projection":"linear","m":50,'
    b'"weight_threshold":0.0,"scales":[1.0,2.0],"columns":["x","y"],"text_fields":[],'
    b'"language":"english","model":""}'
)
MARK = StoredMark("a", b"\0\0\x80?", True)
STORED_MARK = {"id": "a", "vector": b"\0\0\x80?", "relevant": True}
STORED_SPEC = {
    "examples": [STORED_MARK],
    "method": {"name": "pfrl", "window": 7},
    "options": {
        "k": 3,
        "target_recall": 0.99,
        "where": [
            "and",
            ["in", ["a", "b"], [1, True, "x", None, 2**64 - 1]],
            ["or", ["range", ["c"], [None, 2**53 + 1, 1e300, None]], ["not", ["exists", ["d"]]]],
            ["text", ["t"], "shock wave"],
            ["prefix", ["p"], "pool/"],
            ["id", ["a", "b"]],
        ],
        "exclude": ["e"],
        "max_distance": None,
        "group_by": ["g"],
        "diversity": 0.0,
        "allow_partial": False,
        "offset": 0,
        "group_size": 1,
    },
    "parts": {"payloads": True, "fields": [["f"]], "vectors": False},
    "include_judged": True,
}


def test_settings():
    assert SETTINGS.encode(PHOTOS) == STORED_PHOTOS
    assert SETTINGS.decode(STORED_PHOTOS, "") == PHOTOS
    assert SETTINGS.decode(STORED_PHOTOS.split(b',"text_fields"')[0] + b"}", "") == PHOTOS


def test_a_state_and_the_defaults_of_its_missing_fields():
    generation = (
        b'{"number":1,"size":2,"checksum":3,"projection_version":4,"length":5,'
        b'"trained_length":6,"trained_count":7,"trained_cost":8.5}'
    )
    meta = STATE.decode(b'{"generation":%s}' % generation, "").generation
    assert STATE.decode(b"{}", "") == State()
    assert STATE.encode(State(generation=meta)) == (
        b'{"epoch":0,"length":0,"damage_reports":0,"dropped":0,"generation":%s,"generations":0,'
        b'"builds_asked":0,"builds_done":0,"refits_asked":0,"refits_done":0,"effort":1.0,'
        b'"failed_effort":0.0,"given_projection":null,"text":null,"configured":0,"purge_at":0}'
        % generation
    )
    text = STATE.decode(b'{"text":{"seq":1,"length":2,"signature":3,"checksum":4}}', "").text
    assert text == TextMeta(seq=1, length=2, signature=3, checksum=4)


def test_a_task_status(tmp_path):
    TaskStatus("building", 0.5).write(tmp_path)
    assert (tmp_path / "activity.json").read_bytes().rstrip() == (
        b'{"task":"building","progress":0.5,"error":"","builds_asked":0,"crashes":0,"retry_at":0.0}'
    )
    assert TaskStatus.read(tmp_path) == TaskStatus("building", 0.5)


def test_a_round():
    played = Round([MARK], False, ["b"], [0.5])
    stored = {"marks": [STORED_MARK], "only_unseen": False, "page": ["b"], "relevance": [0.5]}
    assert ROUND.encode(played) == msgspec.msgpack.encode(stored)
    assert ROUND.decode(msgspec.msgpack.encode(stored), "") == played


def test_a_session_spec_with_every_filter_operator():
    among = In(("a", "b"), (1, True, "x", None, 2**64 - 1))
    within = Range(("c",), Bounds(gte=2**53 + 1, lt=1e300))
    of_text = HasWords(("t",), "shock wave"), Prefix(("p",), "pool/"), HasId(("a", "b"))
    where = And((among, Or((within, Not(Exists(("d",))))), *of_text))
    options = SearchOptions(k=3, where=where, exclude=("e",), group_by=("g",))
    spec = SessionSpec([MARK], Method("pfrl", window=7), options, Include(fields=(("f",),)), True)
    assert spec.encode() == msgspec.msgpack.encode(STORED_SPEC)
    assert SessionSpec.decode(spec.encode()) == spec
    assert all(repr(kind.tag) in repr(STORED_SPEC) for kind in Condition.__subclasses__())


def test_a_placement():
    placement = Placement("u", "photos", PHOTOS, (ShardLocation("a", 1),))
    stored = b'{"uid":"u","name":"photos","settings":%s,"homes":[{"node":"a","number":1}]}'
    assert PLACEMENT.encode(placement) == stored % STORED_PHOTOS
    assert PLACEMENT.decode(stored % STORED_PHOTOS, "") == placement


def test_the_manifest_and_parts_of_a_snapshot(tmp_path):
    with started(tmp_path) as database:
        photos = database.create("photos", PHOTOS)
        photos.upsert(["a"], [[1, 2]], ['{"n":1}'])
        archive = zipfile.ZipFile(BytesIO(b"".join(write_snapshot(photos))))
    assert archive.read("0.json") == rb'{"ids":["a"],"payloads":["{\"n\":1}"]}'
    manifest = archive.read("collection.json")
    assert manifest == (
        b'{"format":1,"name":"photos","taken_at":%r,"settings":%s,"count":1,"parts":1}'
        % (json.loads(manifest)["taken_at"], STORED_PHOTOS)
    )


def test_an_unknown_field_is_ignored():
    assert STATE.decode(b'{"epoch":2,"checksum":7}', "") == State(epoch=2)


@pytest.mark.parametrize(
    ("stored", "complaint"),
    [
        (b'{"dim":2}', "missing required field `metric`"),
        (b'{"dim":"2","metric":"l2"}', "Expected `int`"),
        (b'{"dim":0,"metric":"l2"}', "dim is 0"),
        (b'{"dim":', "truncated"),
    ],
)
def test_a_value_that_does_not_fit_its_format_is_damaged(stored, complaint):
    with pytest.raises(DamagedError, match=f"^photos is damaged: .*{complaint}"):
        SETTINGS.decode(stored, "photos")


@pytest.mark.parametrize(
    "change", [{"options": {"where": ["like", ["a"], "x%"]}}, {"method": {"like": 1}}]
)
def test_a_session_with_an_unknown_operator_or_parameter_is_not_misread(change):
    with pytest.raises(DamagedError, match=r"the session is damaged: .*like"):
        SessionSpec.decode(msgspec.msgpack.encode(STORED_SPEC | change))
