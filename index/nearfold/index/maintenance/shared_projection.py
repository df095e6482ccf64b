"""A projection that a shard takes from another, and builds its index on instead of fitting one."""

import io
from dataclasses import replace
from typing import Any

import numpy as np

from nearfold.index.projection import Projection, projection_from_arrays
from nearfold.index.storage.collection_store import CollectionStore
from nearfold.index.storage.schema import read_part, read_state, write_part


def await_projection(store: CollectionStore) -> None:
    """Makes the collection wait to be given a projection, and forget any that it had."""
    with store.write() as commit:
        write_part(commit.connection, "projection", b"")
        commit.state = replace(commit.state, given_projection=0)


def give_projection(store: CollectionStore, version: int, projection: Projection) -> None:
    """Stores the projection for the next build, unless its version is no newer than the last."""
    if version <= (store.view().state.given_projection or 0):
        return
    file = io.BytesIO()
    arrays: dict[str, Any] = projection.to_arrays()
    np.savez(file, **arrays)
    with store.write() as commit:
        if version > (commit.state.given_projection or 0):
            write_part(commit.connection, "projection", file.getvalue())
            commit.state = replace(commit.state, given_projection=version)


def given_projection(store: CollectionStore) -> tuple[int, Projection] | None:
    """The projection that the collection was last given, after its version."""
    with store.sqlite.connection() as connection:
        connection.execute("BEGIN")
        if not (version := read_state(connection)[1].given_projection):
            return None
        file = io.BytesIO(read_part(connection, "projection"))
    return version, projection_from_arrays(dict(np.load(file, allow_pickle=False)))
