"""What was stored in format 1 opens whole. See 1/README.md."""

import gzip
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from nearfold.client import Client
from nearfold.server.processes.supervisor import Server

STORED = Path(__file__).parent / "1"
EXPECTED = json.loads(gzip.decompress((STORED / "expected.json.gz").read_bytes()))


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-1")
    shutil.unpack_archive(STORED / "data.zip", folder)
    with Server(folder) as server, Client(server.address) as client:
        yield client


def assert_whole(collection, name):
    settings, items = EXPECTED["collections"][name].values()
    info = collection.info()
    for setting, value in settings.items():
        assert np.array_equal(getattr(info, setting), value)
    found = {item.id: item for item in collection.scroll()}
    assert {key: item.payload for key, item in found.items()} == {
        key: item["payload"] for key, item in items.items()
    }
    rounding = 2.0**-23 if "scales" in settings else 0
    for key, item in items.items():
        np.testing.assert_allclose(found[key].vector, item["vector"], rtol=rounding, atol=0)


def calibration_queries(collection, path):
    collection.snapshot(path)
    with zipfile.ZipFile(path) as archive:
        return np.frombuffer(archive.read("queries.f32"), "<f4").reshape(-1, 8).tolist()


def test_names_and_aliases_are_kept(client):
    assert client.list_collections() == ["empty", "flowers", "photos", "words"]
    assert client.list_aliases() == {"live": "photos", "garden": "flowers"}


@pytest.mark.parametrize("name", EXPECTED["collections"])
def test_every_setting_and_item_is_kept(client, name):
    assert_whole(client.collection(name), name)


def test_calibration_queries_are_kept(client, tmp_path):
    assert calibration_queries(client.collection("live"), tmp_path / "s") == EXPECTED["queries"]


def test_the_compacted_collection_is_indexed_and_finds_its_items(client):
    photos, items = client.collection("photos"), EXPECTED["collections"]["photos"]["items"]
    photos.build_index()
    assert photos.info().unindexed == 0
    hits = photos.search_batch([item["vector"] for item in items.values()], k=1)
    assert [each.ids[0] for each in hits] == list(items)


def test_a_session_keeps_its_filter_and_exclusions(client):
    def passes(photo):
        return (
            2003 <= photo.get("year", 0) < 2022
            and photo["year"] != 2010
            and photo["camera"]["make"] == "Nikon"
            and ("cat" in photo["tags"] or "seen" in photo or photo["taken"] < "2024-03-05")
        )

    stored = EXPECTED["sessions"]["filtered"]
    items = EXPECTED["collections"]["photos"]["items"]
    allowed = {key for key, item in items.items() if passes(item["payload"])}
    rejected = {key for key, _ in stored["rounds"][-1]["marks"]["irrelevant"]}
    assert {"14", "18"} <= allowed
    found = {hit.id for hit in client.session(stored["id"]).scroll(min_relevance=0)}
    assert found == allowed - rejected - {"14", "18"}


def test_a_session_keeps_its_options_and_the_requests_that_it_has_carried_out(client):
    filtered, grouped = (client.session(each["id"]) for each in EXPECTED["sessions"].values())
    filtered.feedback(relevant=[20], request_id="once")
    assert filtered.round == 3
    assert sorted(payload["kind"] for payload in grouped.more().payloads) == [0, 1, 2]
    grouped.undo()


@pytest.mark.parametrize("name", EXPECTED["sessions"])
def test_every_round_of_a_session_is_kept(client, name):
    """It undoes the rounds, so it comes after the other tests of sessions."""
    stored = EXPECTED["sessions"][name]
    session = client.session(stored["id"])
    assert session.ttl == stored["ttl"]
    for number, expected in reversed(list(enumerate(stored["rounds"]))):
        marks = {
            kind: [[mark.id, mark.vector.tolist()] for mark in given]
            for kind, given in vars(session.marks()).items()
        }
        assert session.round == number
        assert marks == expected["marks"]
        assert list(session.page.ids) == expected["ids"]
        assert session.page.relevance.tolist() == expected["relevance"]
        assert session.page.payloads == expected["payloads"]
        if number:
            session.undo()


@pytest.mark.parametrize("name", ["photos", "flowers"])
def test_a_snapshot_is_restored_whole(client, tmp_path, name):
    copy = client.restore("copy", STORED / f"{name}.zip")
    try:
        assert_whole(copy, name)
        queries = EXPECTED["queries"] if name == "photos" else []
        assert calibration_queries(copy, tmp_path / "s") == queries
    finally:
        client.drop_collection("copy")
