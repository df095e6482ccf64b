"""Coordinators, actors, nodes and the whole cluster die, and no acknowledged write is lost."""

import itertools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np
import pytest

from nearfold.client import Client, DeadlineExceededError, NotFoundError, UnavailableError
from nearfold.server.processes.supervisor import Server
from tests.server.cluster.nodes import HEAD, OTHER, kill
from tests.server.wire import eventually, http

BATCH = 40
_names = itertools.count()


@pytest.fixture
def coordinator(on_ray, nodes):
    with Client(on_ray.address, retry_for=0) as client:
        yield client
        nodes.mend()
        for name in once_up(client.list_collections):
            client.drop_collection(name)


@pytest.fixture
def items(coordinator):
    collection = coordinator.create_collection(f"f{next(_names)}", dim=2, metric="l2", shards=4)
    write(collection, 0)
    return collection


def write(collection, batch):
    rows = range(batch * BATCH, (batch + 1) * BATCH)
    collection.upsert(rows, [[row, batch] for row in rows], [{"row": row} for row in rows])


def once_up(call):
    def answer():
        with suppress(UnavailableError):
            return [call()]

    return eventually(answer)[0]


def failure_of(call):
    try:
        call()
    except UnavailableError as error:
        return str(error)
    return ""


@contextmanager
def writing(collection):
    """Writes go on through the block, which must make one fail and then let them succeed again.

    Failed ones are repeated only at the end, so that they cannot cover for a lost one.
    """
    acknowledged, failed, stop = [0], [], threading.Event()

    def keep_writing():
        for batch in itertools.count(1):
            failure = failure_of(lambda batch=batch: write(collection, batch))
            (failed if failure else acknowledged).append(batch)
            if stop.wait(0.3 if failure else 0):
                return

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(keep_writing)
        try:
            eventually(lambda: len(acknowledged) > 3 or writer.done())
            yield lambda: eventually(lambda: failed or writer.done())
            eventually(lambda: (failed and acknowledged[-1] > failed[-1]) or writer.done())
        finally:
            stop.set()
        writer.result()
    assert once_up(lambda: whole_batches(collection)) >= set(acknowledged)
    for batch in failed:
        write(collection, batch)
    assert collection.count() == BATCH * len(acknowledged + failed)


def whole_batches(collection):
    batches = []
    for item in collection.scroll():
        row = int(item.id)
        assert (item.vector.tolist(), item.payload) == ([row, row // BATCH], {"row": row})
        batches.append(row // BATCH)
    return set(np.flatnonzero(np.bincount(batches) == BATCH).tolist())


def test_another_coordinator_goes_on_with_a_session_and_sees_each_change_of_name(
    items, coordinator, nodes, tmp_path
):
    with Server(tmp_path, ray=nodes.address) as second, Client(second.address) as other:
        session = other.collection(items.name).start_session(like=0, k=5)
        session.feedback([1], [2])
        for dim in (1, 2):
            coordinator.create_collection("reborn", dim=dim)
            coordinator.set_alias("current", "reborn")
            assert other.collection("current").info().dim == dim
            assert other.collection("reborn").info().dim == dim
            coordinator.set_alias("current", items.name)
            assert other.collection("current").count() == BATCH
            coordinator.drop_collection("reborn")
        coordinator.drop_alias("current")
        with pytest.raises(NotFoundError):
            other.collection("current").count()
    page = coordinator.session(session.id).feedback([3])
    assert page.ids == items.search(like=0, k=5, relevant=[1, 3], irrelevant=[2]).ids


def test_an_actor_that_is_killed_in_mid_write_comes_back_with_every_write(items, nodes):
    with writing(items):
        kill([nodes.actor_of(OTHER, "shards/0")])


def test_a_shard_that_hangs_counts_as_down_and_holds_nothing_else_up(
    items, coordinator, nodes, on_ray
):
    healthy = coordinator.create_collection("healthy", dim=2, metric="l2", shards=2)
    shards = [shard.node for shard in items.info().shards]
    hung = shards.index(OTHER) + 2  # Its second shard, in a store that "healthy" does not use.
    process, rows = nodes.actor_of(OTHER, "shards/1"), range(BATCH)
    with ThreadPoolExecutor(6) as pool, Client(on_ray.address, timeout=0.5) as hasty:
        os.kill(process, signal.SIGSTOP)
        try:
            with pytest.raises((DeadlineExceededError, UnavailableError)):
                hasty.collection(items.name).delete(rows)
            writes = [pool.submit(failure_of, lambda: write(items, 1)) for _ in range(6)]
            for each in writes:
                assert each.result().startswith(
                    f'shard {hung} of "{items.name}", on node "b", is down'
                )
            assert items.search([0, 0], allow_partial=True).missing_shards == [hung]
            metric = f'nearfold_shards_down{{collection="{items.name}"}} 1.0'
            eventually(lambda: metric in http(on_ray, "/metrics").body)

            healthy.upsert(range(600), np.random.default_rng(0).normal(size=(600, 2)))
            eventually(lambda: healthy.info().unindexed == 0)  # Shard 1 was given the projection.
        finally:
            os.kill(process, signal.SIGCONT)
    once_up(lambda: items.patch(rows, {"kept": True}))
    assert items.count() == items.count({"kept": True}) == BATCH


def test_while_a_node_is_down_calls_say_so_and_it_comes_back_only_on_its_own_disk(
    items, coordinator, nodes, on_ray
):
    lost = [number for number, shard in enumerate(items.info().shards) if shard.node == OTHER]
    shards = f"{OTHER}/shards/*/collections/*"
    before = set(nodes.folder.glob(shards))
    doomed = coordinator.create_collection("doomed", dim=2, shards=2)
    with writing(items) as one_has_failed:
        nodes.kill(OTHER)
        one_has_failed()
        for call in (items.count, items.info, lambda: items.search([0, 0])):
            assert f'shard {lost[0]} of "{items.name}", on node "b", is down' in failure_of(call)

        kept = [row for row in range(BATCH) if not failure_of(lambda row=row: items.get(row))]
        assert 0 < len(kept) < BATCH
        options = {"k": BATCH, "where": {"row": {"$lt": BATCH}}, "allow_partial": True}
        for more in ({}, {"group_by": "row"}, {"relevant": [[1.0, 0.0]]}):
            hits = items.search([0, 0], **options, **more)
            assert (sorted(map(int, hits.ids)), hits.missing_shards) == (kept, lost)
        gone = min(set(range(BATCH)) - set(kept))
        assert failure_of(lambda: items.search(like=gone, allow_partial=True))
        metric = f'nearfold_shards_down{{collection="{items.name}"}} 2.0'
        eventually(lambda: metric in http(on_ray, "/metrics").body)
        coordinator.drop_collection(doomed.name)

        nodes.start(OTHER, disk="empty")
        eventually(lambda: failure_of(items.count).count("is that the right disk?") == len(lost))
        assert items.search([0, 0], allow_partial=True).missing_shards == lost
        nodes.kill(OTHER)
        nodes.start(OTHER)
    assert items.search([0, 0], allow_partial=True).missing_shards == []
    eventually(lambda: set(nodes.folder.glob(shards)) <= before)


def test_a_catalogue_never_starts_afresh_beside_shards(items, coordinator, nodes):
    actor, folder = nodes.actor_of(HEAD, "catalogue"), nodes.folder / HEAD / "catalogue"
    away = folder.rename(folder.with_name("away"))
    try:
        kill([actor])
        eventually(lambda: "holds shards" in failure_of(coordinator.list_collections))
    finally:
        away.rename(folder)
    assert once_up(items.count) == BATCH


def test_the_whole_cluster_restarts_with_its_items_aliases_and_sessions(items, coordinator, nodes):
    coordinator.set_alias("lasting", items.name)
    session = items.start_session(like=0, k=5, where={"row": {"$lt": BATCH}})
    page = session.feedback([1], [2])
    with writing(items):
        nodes.kill(HEAD)
        nodes.kill(OTHER)
        nodes.mend()
    assert coordinator.list_aliases() == {"lasting": items.name}
    coordinator.drop_alias("lasting")
    assert coordinator.session(session.id).page.ids == page.ids
