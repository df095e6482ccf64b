"""Builds and descriptions over shards in this process."""

from contextlib import contextmanager

import numpy as np
import pytest

from nearfold.index.cancellation import while_waiting
from nearfold.index.maintenance.planner import Maintenance
from nearfold.index.sharding.collection import ShardedCollection
from nearfold.index.sharding.transport import Shard
from nearfold.index.storage.task_status import TaskStatus
from tests.index.sharding.intercepted import Intercepted
from tests.index.stores import DIM, SETTINGS, add


@pytest.fixture
def coordinator(database):
    shards = [Shard(database.create(f"s{n}", SETTINGS), database.session_store) for n in range(2)]
    collection = ShardedCollection("uid", "c", SETTINGS, Intercepted(shards))
    add(collection, 0, 600)
    return collection


@pytest.mark.parametrize(
    ("call", "indexed"),
    [
        (lambda coordinator: coordinator.build(), [True, True]),
        (lambda coordinator: coordinator.ensure_index(), [True, True]),
        (lambda coordinator: coordinator.project(np.ones((1, DIM))), [True, False]),
    ],
)
def test_a_build_is_waited_for_outside_the_shards_requests(coordinator, call, indexed):
    shards, running = [shard.collection for shard in coordinator.shards.shards], []

    def intercept(number, _, run):
        running.append(number)
        result = run()
        running.pop()
        return result

    @contextmanager
    def build_meanwhile():
        assert not running
        for shard in shards:
            if (state := shard.store.view().state).builds_done < state.builds_asked:
                Maintenance(shard.store).tend()
        yield

    coordinator.shards.intercept = intercept
    token = while_waiting.set(build_meanwhile)
    try:
        call(coordinator)
    finally:
        while_waiting.reset(token)
    assert [shard.has_index() for shard in shards] == indexed


def test_a_shards_error_names_the_collection(coordinator):
    failed = TaskStatus("building", error='collection "s1" is damaged')
    failed.write(coordinator.shards.shards[1].collection.store.folder)
    assert coordinator.info().activity.error == 'collection "c" is damaged'
