"""A collection in one folder, as one process sees it."""

from dataclasses import replace
from functools import partial

import numpy as np

from nearfold.index.arrays import Vectors
from nearfold.index.cancellation import wait_until
from nearfold.index.candidates.loader import GenerationLoader
from nearfold.index.candidates.training.build import FEWEST_ROWS
from nearfold.index.collection.base import BaseCollection, IndexInfo, Info
from nearfold.index.collection.local_reader import LocalReader
from nearfold.index.errors import NotReadyError
from nearfold.index.limits import MAX_CALIBRATION_QUERIES
from nearfold.index.maintenance.text import enough_to_save
from nearfold.index.monitor.sampler import Sampler
from nearfold.index.storage import writes
from nearfold.index.storage.collection_store import CollectionStore
from nearfold.index.storage.damage import damage_report
from nearfold.index.storage.schema import write_part
from nearfold.index.storage.task_status import TaskStatus
from nearfold.index.storage.text_file import signature_of
from nearfold.index.values.validation import GivenVectors, check_range
from nearfold.index.values.writes import Write, Writer

_BUILD_POLL_SECONDS = 0.02


class LocalCollection(BaseCollection):
    """A collection's store, the index that this process has loaded, and its monitor's sample."""

    def __init__(self, store: CollectionStore) -> None:
        super().__init__(store.folder.name, store.name, store.settings)
        self.store = store
        self.generation = GenerationLoader(store)
        self.sampler = Sampler()

    def read(self, *, allow_partial: bool = False) -> LocalReader:
        return LocalReader(self, self.store, self.generation, self.sampler)

    def info(self) -> Info:
        view = self.store.view()
        loaded, live = self.generation.for_view(view), view.rows.live
        index, indexed = None, 0
        if (meta := loaded.meta) and (generation := loaded.generation):
            indexed = generation.lists.length
            index = IndexInfo(
                number=meta.number,
                projection_version=meta.projection_version,
                reduced_dim=generation.transform.projection.reduced_dim,
                lists=generation.lists.count,
                bytes=meta.size,
            )
        activity = TaskStatus.read(self.store.folder)
        errors = filter(None, (activity.error, damage_report(view.rows)))
        return Info(
            settings=view.settings,
            count=live.count,
            unindexed=int(live.contains(np.arange(indexed, live.length)).sum()),
            deleted=live.length - live.count,
            disk_bytes=self.store.disk_bytes(),
            index=index,
            activity=replace(activity, error="\n".join(errors)),
        )

    def build(self, queries: GivenVectors = ()) -> None:
        wait_until(partial(self.has_built, self.ask_for_build(queries)), _BUILD_POLL_SECONDS)

    def compact(self) -> None:
        wait_until(partial(self.has_built, self.ask_for_build(purge=True)), _BUILD_POLL_SECONDS)

    def ask_for_build(self, queries: GivenVectors = (), *, purge: bool = False) -> int:
        """Returns the build's number, which `has_built` takes. With `purge`, it is a compaction."""
        check_range("the number of queries", len(queries), 0, MAX_CALIBRATION_QUERIES)
        checked = self.checked(queries)
        with self.store.write(freeing=purge) as commit:
            state = replace(commit.state, builds_asked=commit.state.builds_asked + 1)
            if len(checked):
                write_part(commit.connection, "queries", checked.tobytes())
                state = replace(state, refits_asked=state.refits_asked + 1)
            commit.state = replace(state, purge_at=state.builds_asked) if purge else state
        return state.builds_asked

    def has_built(self, build: int) -> bool:
        """Whether that build is over, and its index in use. Raises if the build failed."""
        done = self.store.view().state.builds_done
        last = TaskStatus.read(self.store.folder)
        if done < build:
            if last.error and last.builds_asked >= build:
                raise NotReadyError(f'{last.task} "{self.name}" failed: {last.error}')
            return False
        if last.builds_asked == done and not last.error:
            return False  # The task has published, and is removing the files that it replaced.
        self.generation.refresh()
        return True

    def ensure_index(self) -> None:
        if build := self.ask_for_missing_index():
            wait_until(partial(self.has_built, build), _BUILD_POLL_SECONDS)

    def ask_for_missing_index(self) -> int | None:
        """Asks for a build if there is no index and can be one. Returns its number, or None."""
        self.generation.refresh()
        view = self.store.view()
        ready = self.generation.for_view(view).generation and not view.state.has_newer_projection
        return None if ready or view.rows.live.count < FEWEST_ROWS else self.ask_for_build()

    def refresh_text(self) -> None:
        """Brings this process's text index up to date, so that the next search need not.

        After a large write it waits for maintenance to save the index, which every worker shares.
        """
        view = self.store.quick_view()
        if (words := view.settings.words) is None:
            return
        known, saved = view.columns.pin().get(words), view.state.text
        is_saved = saved is not None and saved.signature == signature_of(words)
        unsaved = view.state.length - (saved.length if saved and is_saved else 0)
        if not (known and known.seq >= view.seq) and unsaved < enough_to_save(view):
            with self.store.read() as transaction:
                transaction.column(words)

    def has_index(self) -> bool:
        return self.generation.for_view(self.store.view()).generation is not None

    def project(self, vectors: GivenVectors) -> tuple[Vectors, int]:
        checked = self.settings.metric.for_projection(self.checked(vectors))
        if not self.has_index():
            self.ensure_index()
        loaded = self.generation.for_view(self.store.view())
        if not loaded.generation or not loaded.meta:
            raise NotReadyError(
                f'"{self.name}" has no projection: fitting takes {FEWEST_ROWS} items'
            )
        images = loaded.generation.transform.projection.transform(checked)
        return images, loaded.meta.projection_version

    def apply(self, write: Write, writer: Writer | None = None) -> int:
        return writes.apply(self.store, write, writer)
