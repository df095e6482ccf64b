"""What real servers keep through kills, restarts, full disks and damage."""

import resource
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from benchmarks import kills
from nearfold.client import Client, DataLossError, ResourceExhaustedError
from nearfold.server.processes.supervisor import Server, StartError
from tests.index.stores import flip
from tests.reference import clustered
from tests.server.wire import eventually


@pytest.mark.timeout(600)  # On a busy machine, maintenance gets little time.
def test_kills_lose_no_acknowledged_write_and_bring_nothing_back(tmp_path):
    plan = [
        ("a worker", "writing"),
        ("the maintainer", "building"),
        ("every process", "compacting"),
        ("the supervisor", "compacting"),
    ]
    seen = kills.run(tmp_path, plan)
    assert all(seen["killed", victim] == 1 for victim in kills.VICTIMS)


def test_the_kill_check_notices_a_lost_or_partial_write():
    writer = kills.Writer(0, seed=0)
    writer.items = {"0-1": "acknowledged"}
    for stored in ({}, {"0-1": "acknowledged", "0-2": "half"}):
        writer.in_doubt = "upsert", writer.items | {"0-2": "half", "0-3": "the rest"}
        with pytest.raises(AssertionError):
            writer.settle(stored)


@pytest.fixture(scope="module")
def restarted(tmp_path_factory):
    """A second run of a server, with what the first had said. "broken" was damaged in between."""
    folder, (vectors, _) = tmp_path_factory.mktemp("restarted"), clustered(120, dim=8)
    with Server(folder) as server, Client(server.address) as client:
        client.create_collection("broken", 8).upsert(range(120), vectors)
        (broken,) = folder.glob("collections/*/vectors-0.f32")
        client.create_collection("photos", 8).upsert(range(120), vectors)
        client.set_alias("live", "photos")
        session, twin = (client.collection("live").start_session(like="0") for _ in range(2))
        for each in (session, twin):
            each.feedback(relevant=each.page.ids[:3], irrelevant=each.page.ids[-3:])
        said = session.id, session.page.ids, twin.more().ids
    flip(broken, 100)
    with Server(folder) as server, Client(server.address) as client:
        yield folder, server, client, said


def test_sessions_survive_a_restart_and_stay_put_when_their_alias_moves(restarted):
    _, _, client, (session_id, page, following) = restarted
    client.create_collection("empty", 8)
    client.set_alias("live", "empty")
    session = client.session(session_id)
    assert list(session.page.ids) == list(page)
    assert list(session.more().ids) == list(following)
    assert client.collection("live").count() == 0


def test_a_vector_damaged_while_stopped_is_named_and_an_upsert_repairs_it(restarted):
    broken = restarted[2].collection("broken")
    eventually(lambda: (broken.info().error or "").endswith(': "3"'))  # No call has met it yet.
    for call in (lambda: broken.get([3]), lambda: broken.search(np.ones(8), exact=True)):
        with pytest.raises(DataLossError, match=r'"broken" is damaged: vectors-0\.f32 .*: "3"$'):
            call()
    assert len(broken.get([2, 4])) == 2
    broken.upsert([3], np.ones((1, 8)))
    assert broken.search(np.ones(8), exact=True).ids[0] == "3"
    assert len(list(broken.scroll())) == 120
    assert broken.info().error is None


def test_a_second_server_and_a_newer_format_are_refused(restarted, tmp_path):
    with pytest.raises(StartError, match="another Nearfold server is using"):
        Server(restarted[0]).start()
    (tmp_path / "nearfold.format").write_text("3\n")
    with pytest.raises(StartError, match="storage format 3"):
        Server(tmp_path).start()


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs prlimit")
def test_a_full_disk_fails_the_write_while_searches_go_on(restarted):
    _, server, client, _ = restarted
    wide, vectors = client.create_collection("wide", 4096), np.eye(100, 4096)
    wide.upsert(range(10), vectors[:10])
    worker = server.pids[0]
    before = resource.prlimit(worker, resource.RLIMIT_FSIZE)
    resource.prlimit(worker, resource.RLIMIT_FSIZE, (1 << 20, before[1]))
    try:
        with pytest.raises(ResourceExhaustedError, match="cannot write vectors-0"):
            wide.upsert(range(100), vectors)
        assert wide.delete([9]) == 1
        assert list(wide.search(vectors[3], k=100).ids) == list("301245678")
    finally:
        resource.prlimit(worker, resource.RLIMIT_FSIZE, before)
    wide.upsert(range(100), vectors)
    assert wide.count() == 100


def test_a_snapshot_taken_under_writes_is_restored_on_another_server(restarted, create, tmp_path):
    source, stopping, acknowledged = create(4), threading.Event(), []

    def stamp():
        number = len(acknowledged)
        source.upsert(range(150), np.full((150, 4), number), [{"stamp": number}] * 150)
        acknowledged.append(number)

    def keep_stamping():
        while not stopping.is_set():
            stamp()

    with ThreadPoolExecutor() as pool:
        stamp()
        writing = pool.submit(keep_stamping)
        try:
            for name in ("a", "b", "c"):
                at_least = acknowledged[-1]
                source.snapshot(tmp_path / name)
                copied = list(restarted[2].restore(name, tmp_path / name).scroll())
                (number,) = {item.payload["stamp"] for item in copied}
                assert number >= at_least
                assert np.array_equal([item.vector for item in copied], np.full((150, 4), number))
        finally:
            stopping.set()
        writing.result()
