"""What the benchmarks that go through a server share."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import numpy as np

from nearfold.client import Client, Collection, Hits
from nearfold.server.processes.supervisor import Server


@contextmanager
def connected(**options) -> Iterator[Client]:
    """A client of a new server on an empty folder."""
    with (
        TemporaryDirectory() as folder,
        Server(folder, **options) as server,
        Client(server.address) as client,
    ):
        yield client


@contextmanager
def indexed(client: Client, vectors: np.ndarray, metric: str) -> Iterator[Collection]:
    """A collection whose ids are row numbers."""
    collection = client.create_collection("bench", dim=vectors.shape[1], metric=metric)
    collection.upsert(range(len(vectors)), vectors)
    collection.build_index()
    yield collection
    client.drop_collection("bench")


def rows_of(found: Iterable[Hits]) -> np.ndarray:
    return np.array([hits.ids for hits in found]).astype(np.int64)


def print_markdown(headings: Sequence, rows: Iterable[Sequence]) -> None:
    """Prints each row as it comes."""
    for row in (headings, ["---"] * len(headings)):
        print("|", " | ".join(row), "|")
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()
