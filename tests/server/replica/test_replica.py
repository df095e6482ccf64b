import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from grpc import StatusCode

from nearfold.client import Client, DataLossError
from nearfold.index.collection.local import LocalCollection
from nearfold.index.storage.damage import Scrubber
from nearfold.server.periodic import Periodic
from nearfold.server.processes.supervisor import Server, StartError
from nearfold.server.replica import snapshot_loader
from nearfold.server.replica.copies import Copy, CopyNotes, noting
from nearfold.server.rpc.methods import all_methods, path_of
from nearfold.server.services.items import ItemService
from nearfold.v1.items_pb2 import ScrollRequest
from tests.index.stores import flip, items, started
from tests.server.wire import connect, ended, eventually, http


@pytest.fixture(scope="module")
def snapshots(create, tmp_path_factory):
    """Two of one collection, whose payloads say which. The second is large enough to index."""
    folder, source = tmp_path_factory.mktemp("snapshots"), create(4)
    vectors = np.random.default_rng(0).normal(size=(300, 4))
    for version, count in (1, 50), (2, 300):
        source.upsert(range(count), vectors[:count], [{"version": version}] * count)
        source.snapshot(folder / f"{version}.zip")
    return folder


@pytest.fixture(scope="module")
def inbox(snapshots, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inbox")
    shutil.copy(snapshots / "1.zip", folder / "photos.zip")
    return folder


@pytest.fixture(scope="module")
def replica(inbox, tmp_path_factory):
    data = tmp_path_factory.mktemp("replica")
    with Server(data, http="127.0.0.1:0", read_only=True, snapshots=[inbox]) as running:
        yield running


def test_a_replica_refuses_writes_and_sessions(replica):
    with connect(replica) as channel:
        calls = {method.name: ended(channel, path_of(method)) for method in all_methods()}
    for name in "Upsert", "DropCollection", "Restore", "SetAlias", "StartSession", "Feedback":
        assert calls[name].code() is StatusCode.FAILED_PRECONDITION
        assert "read-only replica" in calls[name].details()
    assert calls["ListCollections"].code() is StatusCode.OK


def test_a_newer_snapshot_is_swapped_in_whole_and_indexed_under_load(replica, snapshots, inbox):
    def described():
        path = "/nearfold.v1.CollectionService/GetCollection"
        return http(replica, path, {"collection": "photos"}).body["collection"]

    def search_until_swapped(_):
        with Client(replica.address, retry_for=0) as client:
            photos = client.collection("photos")

            def swapped():
                hits = photos.search([0, 0, 0, 0], k=40)
                (version,) = {payload["version"] for payload in hits.payloads}
                return version == 2

            eventually(swapped)
            return described()

    assert described()["count"] == "50"
    newer = (snapshots / "2.zip").read_bytes()
    with ThreadPoolExecutor(3) as callers:
        outcomes = callers.map(search_until_swapped, range(3))
        (inbox / "photos.zip").write_bytes(newer[:1000])  # As a slow copy would.
        time.sleep(0.5)
        (inbox / "photos.zip").write_bytes(newer)
        assert [(c["count"], "generation" in c) for c in outcomes] == [("300", True)] * 3

    taken_at = snapshot_loader.taken_at(snapshots / "2.zip")
    before, age, after = time.time(), described()["snapshotAgeSeconds"], time.time()
    assert before - 1e-3 <= taken_at + age <= after + 1e-3
    assert 'snapshot_timestamp_seconds{collection="photos"}' in http(replica, "/metrics").body


def test_a_replica_with_nothing_to_serve_does_not_start(tmp_path):
    (tmp_path / "photos.zip").write_text("not a snapshot")
    with pytest.raises(StartError, match=r"cannot load .*photos\.zip"):
        Server(tmp_path / "data", read_only=True, snapshots=[tmp_path]).start()


def test_only_copies_that_are_no_longer_served_are_dropped(
    database, snapshots, monkeypatch, tmp_path
):
    old, new = Copy("photos", 1e9).name, Copy("photos", 2e9).name
    for name in "own", old, new:
        database.restore(name, [(snapshots / "1.zip").read_bytes()])
    database.catalog.set_alias("photos", new)
    loader = snapshot_loader.SnapshotLoader(database, [], str(tmp_path))
    loader.round(Periodic())
    assert len(database.catalog.entries()) == 3
    monkeypatch.setattr(snapshot_loader, "_RETIRE_SECONDS", 0)
    loader.round(Periodic())
    assert [entry.name for entry in database.catalog.entries()] == ["own", new]


def test_a_scroll_keeps_its_copy_after_a_swap(database, snapshots, monkeypatch, tmp_path):
    old, new = Copy("photos", 1e9).name, Copy("photos", 2e9).name
    for name in old, new:
        database.restore(name, [(snapshots / "1.zip").read_bytes()])
    service = ItemService(database)
    method = service.descriptor.methods_by_name["Scroll"]
    scroll = noting(method, service.Scroll, database.catalog, CopyNotes(str(tmp_path)))
    loader = snapshot_loader.SnapshotLoader(database, [], str(tmp_path))
    monkeypatch.setattr(snapshot_loader, "_RETIRE_SECONDS", 0)

    token = scroll(ScrollRequest(collection=old, page_size=10)).next_page_token
    database.catalog.set_alias("photos", new)
    loader.round(Periodic())
    assert len(scroll(ScrollRequest(collection=old, page_token=token)).items.ids) == 40
    monkeypatch.setattr(snapshot_loader, "_READER_SECONDS", 0)
    loader.round(Periodic())
    assert [entry.name for entry in database.catalog.entries()] == [new]


def test_a_damaged_copy_is_reloaded_and_the_replica_is_not_ready_meanwhile(snapshots, tmp_path):
    data, file = tmp_path / "data", tmp_path / "photos.zip"
    shutil.copy(snapshots / "1.zip", file)
    with started(data) as database:
        name = Copy("photos", snapshot_loader.taken_at(file)).name
        home = database.restore(name, [file.read_bytes()]).store.folder
        database.catalog.set_alias("photos", name)
    flip(home / "vectors-0.f32", 0)

    with (
        Server(data, http="127.0.0.1:0", read_only=True, snapshots=[file]) as replica,
        Client(replica.address) as client,
    ):
        photos = client.collection("photos")
        whole = [item.vector.tolist() for item in photos.scroll()]
        assert (len(whole), http(replica, "/readyz").status) == (50, 200)

        file.rename(aside := tmp_path / "aside")
        (copy,) = {*(data / "collections").iterdir()} - {home}
        flip(copy / "vectors-0.f32", 100)
        with pytest.raises(DataLossError):
            photos.snapshot(tmp_path / "never.zip")
        eventually(lambda: http(replica, "/readyz").status == 503)
        aside.rename(file)
        eventually(lambda: http(replica, "/readyz").status == 200)
        assert [item.vector.tolist() for item in photos.scroll()] == whole


@pytest.mark.parametrize("harmed", ["record.db", "vectors-0.f32"])
def test_damage_that_no_call_meets_has_the_copy_reloaded(snapshots, tmp_path, monkeypatch, harmed):
    monkeypatch.setattr(LocalCollection, "build", lambda _: None)  # There is no maintainer to ask.
    data, file = tmp_path / "data", snapshots / "1.zip"
    with started(data) as database:
        snapshot_loader.SnapshotLoader(database, [file], str(tmp_path)).load_missing()
        first = database.collection("1")
        if harmed != "record.db":
            flip(first.store.folder / harmed, 0)
            Scrubber().step(first.store.view())
    if harmed == "record.db":
        os.truncate(first.store.folder / harmed, 100)
    with started(data) as database:
        snapshot_loader.SnapshotLoader(database, [file], str(tmp_path)).round(Periodic())
        reloaded = database.collection("1")
        assert (reloaded.name, len(items(reloaded))) == (f"{first.name}.1", 50)
    assert not CopyNotes(str(tmp_path)).damaged()
