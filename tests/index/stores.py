"""Short ways to set up the engine in this process, and to see all that it holds."""

import json
from contextlib import closing, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from nearfold.client.where import to_filter
from nearfold.index.database import Database
from nearfold.index.kernels.metric import Metric
from nearfold.index.maintenance.planner import Maintenance
from nearfold.index.maintenance.shared_projection import await_projection
from nearfold.index.query.search import search
from nearfold.index.sharding.collection import ShardedCollection
from nearfold.index.sharding.transport import Shard
from nearfold.index.storage.data_folder import DataFolder
from nearfold.index.values.options import Include, SearchOptions
from nearfold.index.values.settings import Settings
from nearfold.server.services.decode_filter import from_proto
from tests.index.sharding.intercepted import Intercepted

DIM = 8
SETTINGS = Settings(dim=DIM, metric=Metric.L2, reduced_dim=4, m=10)


@contextmanager
def started(path):
    """The engine as a server starts it."""
    with DataFolder(path).claim(), joined(path) as database:
        yield database


def joined(path):
    """The engine as another process of a running server has it."""
    return closing(Database(DataFolder(path)))


def where(dictionary):
    return dictionary and from_proto(to_filter(dictionary))


def add(collection, start, stop, seed=0, **fields):
    """Upserts the ids from `start` to `stop`, each with its number as the field "n"."""
    shape = stop - start, collection.settings.dim
    vectors = np.random.default_rng([seed, start]).standard_normal(shape, np.float32)
    payloads = [json.dumps({"n": number} | fields) for number in range(start, stop)]
    collection.upsert(names(start, stop), vectors, payloads)
    return vectors


def filled(database, count, name="photos", settings=SETTINGS):
    collection = database.create(name, settings)
    add(collection, 0, count)
    return collection


def names(start, stop, step=1):
    return [str(number) for number in range(start, stop, step)]


def maintain(collection, queries=()):
    """Does all the maintenance that is due, now."""
    ticket, maintenance = collection.ask_for_build(queries), Maintenance(collection.store)
    while collection.store.view().state.builds_done < ticket:
        maintenance.tend()
        assert not collection.info().activity.error
    collection.generation.refresh()


@contextmanager
def maintained(collections):
    """Does their maintenance whenever a call in the block waits for it."""
    planners = [Maintenance(collection.store) for collection in collections]

    def tend(_seconds):
        for planner, collection in zip(planners, collections, strict=True):
            state = collection.store.view().state
            if state.builds_asked > state.builds_done:
                planner.tend()

    with patch("nearfold.index.cancellation.time", SimpleNamespace(sleep=tend)):
        yield


def sharded(database, settings, count):
    """A collection over shards of one database, which are made if they are not there."""
    names = [f"s{number}" for number in range(count)]
    if not database.entries():
        made = [database.create(name, settings) for name in names]
        for shard in made[1:]:
            await_projection(shard.store)
    shards = [Shard(database.collection(name), database.session_store) for name in names]
    return ShardedCollection("uid", "c", settings, Intercepted(shards))


def items(collection, dictionary=None, page_size=1000, order=None):
    """Id -> (the vector's bytes, the payload), in the order that a scroll gives them."""
    found, token = {}, ""
    while True:
        page, token = collection.scroll(
            where(dictionary), Include(vectors=True), page_size, token, order
        )
        assert not found.keys() & page.ids
        for key, vector, payload in zip(page.ids, page.vectors, page.payloads, strict=True):
            found[key] = vector.tobytes(), json.loads(payload)
        if not token:
            return found


def nearest(collection, vector, **options):
    return search(collection, [vector], SearchOptions(**options), Include()).items.ids


def files(folder, pattern="*"):
    return sorted(path.name for path in folder.glob(pattern))


def flip(path, position):
    """Changes one bit of a file, in place."""
    with path.open("r+b") as file:
        file.seek(position)
        byte = file.read(1)[0]
        file.seek(position)
        file.write(bytes([byte ^ 4]))


def of_dim(dim):
    return Settings(dim=dim, metric=Metric.L2)
