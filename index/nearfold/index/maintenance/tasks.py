"""What maintenance does to a collection. Each task works from one view, and ends in one commit."""

import logging
from dataclasses import replace

import numpy as np

from nearfold.index.arrays import Slots, Vectors
from nearfold.index.candidates.generation import Generation, generation_path
from nearfold.index.candidates.params import scan_cost
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.candidates.training.build import (
    FEWEST_ROWS,
    Progress,
    build,
    fold,
    most_unlisted,
)
from nearfold.index.errors import DamagedError, DiskError
from nearfold.index.kernels.rows import Rows
from nearfold.index.maintenance.shared_projection import given_projection
from nearfold.index.maintenance.text import saved_anew
from nearfold.index.storage.collection_store import CollectionStore
from nearfold.index.storage.compaction import Compaction
from nearfold.index.storage.damage import sound_rows
from nearfold.index.storage.disk.files import OpenFilesError
from nearfold.index.storage.disk.wal import LogFullError
from nearfold.index.storage.integrity import StoredRows
from nearfold.index.storage.schema import GenerationMeta, State, read_part
from nearfold.index.storage.text_file import text_path
from nearfold.index.storage.vector_file import vector_path
from nearfold.index.storage.view import View

_REFIT_AT = 2.0  # A refit is due when searches cost this many times as much, growth aside,
_REFIT_UNLISTED = 0.5  # or when new outliers fill this share of the rows that searches may scan.

_log = logging.getLogger(__name__)


def run_build(store: CollectionStore, view: View, progress: Progress) -> None:
    """Trains a new generation."""
    store.reserve.keep()
    meta = _fit(store, view.rows, view, _fitted_length(view.state), progress)
    with store.write() as commit:
        commit.state = _refitted(commit.state, view.state, meta)


def run_fold(store: CollectionStore, view: View, progress: Progress) -> None:
    """Calibrates the generation on the newer rows too. If they cost too much, asks for a refit."""
    store.reserve.keep()
    old, rows = view.state.generation, sound_rows(view.rows)
    generation = old and Generation.load(store.folder, old, store.settings.metric)
    if not old or not generation:
        raise DamagedError("its index file cannot be read")
    generation = fold(rows, generation, old.trained_length, _queries(store), progress)
    fresh = _save(store, generation, rows, view.state)
    meta = replace(
        old, number=fresh.number, size=fresh.size, checksum=fresh.checksum, length=fresh.length
    )
    drift = _drift(old, fresh, rows, generation.lists.coverage.outliers)
    with store.write() as commit:
        state = replace(commit.state, builds_done=view.state.builds_asked)
        if drift:
            _log.info('"%s" has drifted: %s', store.name, drift)
            state = replace(commit.state, refits_asked=state.refits_asked + 1)
        commit.state = replace(state, generation=meta, generations=state.generations + 1)


def run_compaction(store: CollectionStore, view: View, progress: Progress) -> None:
    """Rewrites the vector file without its dead rows, and indexes the new one.

    If a purge was asked for, it also rewrites the database, and only then answers the request.
    """
    compaction = Compaction.of(store, view)
    rows, meta = compaction.rows(), None
    if can_index(rows.live.count, view.state):
        since = int(np.searchsorted(view.rows.live.slots, _fitted_length(view.state)))
        meta = _fit(store, rows, view, since, progress)
    text = saved_anew(store, view.rows.live)
    compaction.copy_newer(store.view())  # Leaves little to copy under the lock.
    with store.write(freeing=True) as commit:
        compaction.publish(commit, store.view())
        commit.state = replace(_refitted(commit.state, view.state, meta), text=text)
        if view.state.awaits_purge:
            commit.state = replace(commit.state, builds_done=view.state.builds_done)
    is_clean = remove_strays(store)
    if not view.state.awaits_purge:
        store.sqlite.shrink()
        return
    if not is_clean:
        raise DiskError("the files that it replaced cannot be removed yet")
    store.sqlite.purge()
    with store.write(freeing=True) as commit:
        commit.state = answered(commit.state, view.state)


def remove_strays(store: CollectionStore) -> bool:
    """Removes the files that were replaced, or left by unfinished tasks. False if it cannot yet."""
    folder, state = store.folder, store.view().state
    current = {vector_path(folder, state.epoch)}
    if state.generation:
        current.add(generation_path(folder, state.generation.number))
    if state.text:
        current.add(text_path(folder, state.text))
    kinds = "vectors-*", "generation-*", "text-*"
    strays = {path for kind in kinds for path in folder.glob(kind)} - current
    if strays:
        # A commit makes `state` final. Until then, recovery could undo one that a killed
        # process never synced, or bring back one that it never announced.
        try:
            with store.write(freeing=True):
                pass
        except (LogFullError, OpenFilesError):
            return False
        except DiskError:  # Removing them may be the only way to make room.
            pass
    for path in strays:
        path.unlink(missing_ok=True)
    return True


def can_index(count: int, state: State) -> bool:
    """Whether there are enough items, and no projection is awaited from another shard."""
    return count >= FEWEST_ROWS and state.given_projection != 0


def answered(state: State, seen: State) -> State:
    """`state`, with the requests that were pending in `seen` done."""
    return replace(state, builds_done=seen.builds_asked, refits_done=seen.refits_asked)


def _drift(old: GenerationMeta, folded: GenerationMeta, rows: Rows, outliers: Slots) -> str:
    """Why a folded generation needs a refit, or an empty string."""
    newer = int(rows.live.contains(outliers[outliers >= old.trained_length]).sum())
    if newer > _REFIT_UNLISTED * most_unlisted(rows.live.count):
        return f"{newer} new vectors do not fit its index, and are scanned"
    growth = max(1, folded.trained_count / old.trained_count) ** 0.5
    ratio = folded.trained_cost / old.trained_cost / growth
    return f"searches cost {ratio:.1f} times as much" if ratio >= _REFIT_AT else ""


def _fitted_length(state: State) -> int:
    """The first slot that the generation was not fitted to. Without one, no slot counts as new."""
    return state.generation.trained_length if state.generation else state.length


def _fit(
    store: CollectionStore, rows: StoredRows, view: View, since: int, progress: Progress
) -> GenerationMeta:
    version, projection = given_projection(store) or (None, None)
    rows = sound_rows(rows)
    generation = build(rows, view.settings, _queries(store), progress, projection, since)
    meta = _save(store, generation, rows, view.state)
    return replace(meta, projection_version=version) if version else meta


def _save(
    store: CollectionStore, generation: Generation, rows: Rows, state: State
) -> GenerationMeta:
    """Writes the next generation's file, and describes it as newly fitted."""
    number, count, dim = state.generations + 1, rows.live.count, store.settings.dim
    cost = generation.calibration.usual_cost(generation.transform.codes, dim)
    path = generation_path(store.folder, number)
    Searcher(rows, rows.live, generation).warm_up()  # So that no caller waits for the compiler.
    return GenerationMeta(
        number=number,
        checksum=generation.save(path),
        size=path.stat().st_size,
        projection_version=number,
        length=generation.lists.length,
        trained_length=generation.lists.length,
        trained_count=count,
        trained_cost=min(cost, scan_cost(count, dim)),
    )


def _queries(store: CollectionStore) -> Vectors:
    """The calibration queries that the user gave, as (n, dim)."""
    with store.sqlite.connection() as connection:
        stored = read_part(connection, "queries")
    return np.frombuffer(stored, np.float32).reshape(-1, store.settings.dim)


def _refitted(state: State, seen: State, meta: GenerationMeta | None) -> State:
    """`state` with a newly fitted generation, which answers the requests pending in `seen`."""
    state = replace(answered(state, seen), effort=1.0, failed_effort=0.0)
    return replace(state, generation=meta, generations=state.generations + bool(meta))
