"""Changes to vectors, to matching payloads and to settings, through the client."""

from unittest.mock import patch

import numpy as np
import pytest

from nearfold.client import AlreadyExistsError, InvalidArgumentError, NearfoldError, NotFoundError
from tests.reference import clustered

pytestmark = pytest.mark.sharded_too


@pytest.fixture
def notes(create):
    collection = create(2, text_fields=["text"], model="small-v1")
    payloads = [{"n": row, "text": "old houses", "title": "alte Häuser"} for row in range(8)]
    collection.upsert(range(8), np.arange(16).reshape(8, 2), payloads)
    return collection


def everything(collection):
    return [(item.id, item.vector.tolist(), item.payload) for item in collection.scroll()]


def test_new_vectors_keep_their_payloads_and_words(notes):
    notes.update_vectors([3, 4, 3], [[50, 50], [60, 60], [70, 70]])
    hits = notes.search([71, 71], 2, with_vectors=True)
    assert (hits.ids, hits.vectors.tolist()) == (["3", "4"], [[70, 70], [60, 60]])
    assert [payload["n"] for payload in hits.payloads] == [3, 4]
    assert len(notes.search(text="house")) == notes.count() == 8


@pytest.mark.parametrize("items_per_request", [2, 100])
def test_an_unknown_id_or_a_bad_vector_changes_nothing(notes, items_per_request):
    before = everything(notes)
    with patch("nearfold.client.splitting.ITEMS_PER_REQUEST", items_per_request):
        with pytest.raises(NotFoundError, match='no item "9"'):
            notes.update_vectors([*range(8), 9], np.ones((9, 2)))
        with pytest.raises(InvalidArgumentError, match="vector 2"):
            notes.update_vectors(range(3), [[1, 1], [1, 1], [1, np.nan]])
    assert everything(notes) == before


def test_a_patch_by_filter_changes_the_matching_items_or_none(notes):
    assert notes.patch(where={"n": {"$lt": 3}}, patches={"n": None, "text": "new"}) == 3
    assert notes.search(text="new").ids == ["0", "1", "2"]
    assert notes.count({"n": {"$exists": True}}) == 5
    assert notes.patch(where={"new.flag": {"$exists": False}}, patches={"new": {"flag": 1}}) == 8
    notes.patch(7, {"pad": "p" * 600_000})
    before = everything(notes)
    with pytest.raises(InvalidArgumentError, match='the patch of "7" makes a payload of'):
        notes.patch(where={"n": {"$gte": 0}}, patches={"more": "m" * 600_000})
    with pytest.raises(InvalidArgumentError, match="spares no item from the patch"):
        notes.patch(where={"pubic": {"$ne": True}}, patches={"n": 0})
    for arguments in {"where": {}}, {"ids": [1], "where": {"n": 1}}, {}:
        with pytest.raises(InvalidArgumentError):
            notes.patch(patches={"n": 0}, **arguments)
    assert everything(notes) == before


def test_settings_hold_from_the_next_call_and_travel_with_a_snapshot(nf, notes, tmp_path):
    assert not notes.search(text="haus")
    info = notes.configure(text_fields=["title"], language="german", columns=["x", "y"])
    assert (info.text_fields, info.language, info.model) == (("title",), "german", "small-v1")
    assert len(notes.search(text="haus")) == 8
    notes.snapshot(tmp_path / "notes.zip")
    copy = nf.restore(f"{notes.name}-copy", tmp_path / "notes.zip")
    assert (copy.info().model, len(copy.search(text="haus"))) == ("small-v1", 8)
    nf.drop_collection(copy.name)
    info = notes.configure(text_fields=[], language=None, model=None)
    assert (info.text_fields, info.language, info.model) == ((), "english", None)
    assert info.columns == ("x", "y")


def test_a_new_projection_is_built_and_a_compaction_is_waited_for(create):
    vectors, photos = clustered(600, 16)[0], create(16, reduced_dim=8)
    photos.upsert(range(600), vectors)
    assert photos.build_index().reduced_dim == 8
    assert photos.configure(reduced_dim=4).fixed_reduced_dim == 4
    assert photos.search(vectors[5], 1).ids == ["5"]
    assert photos.build_index().reduced_dim == 4
    photos.delete(range(5))
    info = photos.compact()
    assert (info.count, info.deleted, info.unindexed, info.task) == (595, 0, 0, None)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"dim": 3, "metric": "dot"}, "dim, metric cannot change"),
        ({"scales": [1, 2]}, "scales cannot change"),
        ({"shards": 2}, "shards cannot change"),
        ({"reduced_dim": 3}, "reduced_dim is 3"),
        ({"language": "en"}, "must be one of arabic"),
        ({"text_fields": [""]}, "is not a field"),
        ({"text_fields": [*map(str, range(33))]}, "the limit is 32"),
        ({"model": "m" * 257}, "the limit is 256"),
    ],
)
def test_a_bad_change_is_named_and_changes_nothing(notes, changes, complaint):
    with pytest.raises(InvalidArgumentError, match=complaint):
        notes.configure(**{"model": "other"} | changes)
    assert notes.info().model == "small-v1"


def test_exist_ok_returns_a_collection_that_agrees_and_names_what_differs(nf, notes):
    notes.configure(m=7)
    assert nf.create_collection(notes.name, 2, "l2", model="small-v1", exist_ok=True).count() == 8
    with pytest.raises(AlreadyExistsError) as refusal:
        nf.create_collection(notes.name, 3, model="large", text_fields=["a"], exist_ok=True)
    assert str(refusal.value).endswith(
        "dim is 2, not 3; metric is \"l2\", not \"cosine\"; text_fields is ['text'], not ['a'];"
        ' model is "small-v1", not "large"'
    )
    with pytest.raises(NearfoldError, match=r"shards is 2, not 5|started without --ray"):
        nf.create_collection(notes.name, 2, "l2", shards=5, exist_ok=True)
    with pytest.raises(AlreadyExistsError):
        nf.create_collection(notes.name, 2, "l2")


def test_exist_ok_takes_text_fields_in_any_order(nf, notes):
    notes.configure(text_fields=["text", "title"])
    again = nf.create_collection(notes.name, 2, "l2", text_fields=["title", "text"], exist_ok=True)
    assert again.count() == 8
