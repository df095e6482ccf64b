"""Writes the engine's values into replies, in place: a message given to a constructor is copied."""

import math

from nearfold.index.arrays import Vectors
from nearfold.index.values.results import Hits, Items
from nearfold.v1 import items_pb2, search_pb2, vectors_pb2


def put_vectors(message: vectors_pb2.Vectors, vectors: Vectors) -> None:
    message.packed, message.dim = vectors.tobytes(), vectors.shape[1]


def put_items(message: items_pb2.Items, items: Items) -> None:
    message.ids.extend(items.ids)
    if items.payloads is not None:
        message.payloads.extend(items.payloads)
    if items.vectors is not None:
        put_vectors(message.vectors, items.vectors)


def put_hits(message: search_pb2.Hits, hits: Hits) -> None:
    put_items(message.items, hits.items)
    if (distances := hits.distances.tolist()) and not math.isnan(distances[0]):
        message.distances.extend(distances)
    if hits.by_text:
        message.scores.extend((0 - hits.scores).tolist())
    if hits.relevance is not None:
        message.relevance.extend(hits.relevance.tolist())
    if hits.missing:
        message.missing_shards.extend(hits.missing)
