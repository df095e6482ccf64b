"""A collection in this process, with an index too narrow to be right without effort."""

import json

from nearfold.index.items import Parts
from nearfold.index.maintenance import Maintenance
from nearfold.index.metric import Metric
from nearfold.index.options import SearchOptions
from nearfold.index.search import search
from nearfold.index.settings import Settings


def add(collection, vectors, first=0):
    rows = range(first, first + len(vectors))
    collection.upsert(list(map(str, rows)), vectors, [json.dumps({"n": n % 3}) for n in rows])


def build(collection):
    collection.ask_for_build()
    Maintenance(collection.record).tend()
    collection.generation.refresh()


def indexed(database, vectors, metric="l2", name="c", reduced_dim=8):
    settings = Settings(dim=vectors.shape[1], metric=Metric(metric), reduced_dim=reduced_dim)
    collection = database.create(name, settings)
    add(collection, vectors)
    build(collection)
    return collection


def ask(collection, queries, **options):
    """The rows found, for all the queries in one list."""
    hits = search(collection, queries, SearchOptions(**options), Parts())
    return list(map(int, hits.items.ids))
