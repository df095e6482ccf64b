import numpy as np

from nearfold.index.maintenance.shared_projection import await_projection, give_projection
from nearfold.index.projection import LinearProjection
from tests.index.stores import DIM, add, filled, maintain, names


def onto(*axes):
    return LinearProjection(np.zeros(DIM, np.float32), np.eye(DIM, dtype=np.float32)[:, axes])


def test_a_shard_indexes_only_under_the_newest_projection_that_it_was_given(database):
    shard, vector = filled(database, 400), np.arange(DIM, dtype=np.float32)[None]

    def projected():
        maintain(shard)
        images, version = shard.project(vector)
        return images[0].tolist(), version

    await_projection(shard.store)
    maintain(shard)
    assert shard.info().index is None
    give_projection(shard.store, 3, onto(1, 2))
    assert projected() == ([1, 2], 3)
    give_projection(shard.store, 7, onto(4, 5, 6))
    give_projection(shard.store, 5, onto(3))
    assert projected() == ([4, 5, 6], 7)

    add(shard, 400, 900)  # Doubling and compaction would each refit a collection's own.
    assert projected() == ([4, 5, 6], 7)
    shard.delete(names(0, 500))
    assert projected() == ([4, 5, 6], 7)
    assert (shard.info().deleted, shard.info().index.number) == (0, 4)
