"""A collection in this process, with an index too narrow to be right without effort."""

import json

from nearfold.index.kernels.metric import Metric
from nearfold.index.maintenance.planner import Maintenance
from nearfold.index.query.search import search
from nearfold.index.values.options import Include, SearchOptions
from nearfold.index.values.settings import Settings


def add(collection, vectors, first=0):
    rows = range(first, first + len(vectors))
    collection.upsert(list(map(str, rows)), vectors, [json.dumps({"n": n % 3}) for n in rows])


def build(collection):
    collection.ask_for_build()
    Maintenance(collection.store).tend()
    collection.generation.refresh()


def indexed(database, vectors, metric="l2", name="c", reduced_dim=8):
    settings = Settings(dim=vectors.shape[1], metric=Metric(metric), reduced_dim=reduced_dim)
    collection = database.create(name, settings)
    add(collection, vectors)
    build(collection)
    return collection


def ask(collection, queries, **options):
    """The rows found, for all the queries in one list."""
    hits = search(collection, queries, SearchOptions(**options), Include())
    return list(map(int, hits.items.ids))
