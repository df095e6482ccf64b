"""A collection in one folder, as one process sees it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from nearfold.index.arrays import Floats, Slots, Vectors
from nearfold.index.cancellation import wait_until
from nearfold.index.candidates.loader import GenerationLoader
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.candidates.training.build import FEWEST_ROWS
from nearfold.index.collection.base import BaseCollection, IndexInfo, Info
from nearfold.index.collection.reader import LocalReader
from nearfold.index.errors import NotReadyError
from nearfold.index.fidelity.stages import Answers, answers_of
from nearfold.index.filters import Filter
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.limits import MAX_CALIBRATION_QUERIES
from nearfold.index.monitor.sampler import Sampler
from nearfold.index.storage import writes
from nearfold.index.storage.collection_store import CollectionStore
from nearfold.index.storage.damage import damage_report, searchable
from nearfold.index.storage.fetch import ids_of
from nearfold.index.storage.schema import write_part
from nearfold.index.storage.task_status import TaskStatus
from nearfold.index.storage.transaction import ReadTransaction
from nearfold.index.storage.view import View
from nearfold.index.values.options import IDS_ONLY, Include, SearchOptions
from nearfold.index.values.results import Hits, Items
from nearfold.index.values.validation import GivenVectors, check_range
from nearfold.index.values.writes import Write, Writer

_BUILD_POLL_SECONDS = 0.02


class LocalCollection(BaseCollection):
    def __init__(self, store: CollectionStore) -> None:
        super().__init__(store.folder.name, store.name, store.settings)
        self.store = store
        self.generation = GenerationLoader(store)
        self.sampler = Sampler()

    @contextmanager
    def read(self, *, allow_partial: bool = False) -> Iterator[LocalReader]:
        with self.store.read() as transaction:
            yield LocalReader(self, transaction)

    def nearest(self, queries: Vectors, options: SearchOptions, include: Include) -> Hits:
        if include == IDS_ONLY and not (options.where or options.exclude):
            view = self.store.quick_view()  # Nothing here needs a transaction.
            searcher = self.searcher_of(
                view, searchable(view.rows, view.rows.live, options.target_recall)
            )
            slots, distances, counts = self.first_k(view, searcher, queries, options)
            return Hits(Items(ids_of(view.rows, slots), None, None), distances, counts)
        with self.store.read() as transaction:
            return LocalReader(self, transaction).nearest(queries, options, include)

    def first_k(
        self, view: View, searcher: Searcher, queries: Vectors, options: SearchOptions
    ) -> tuple[Slots, Floats, list[int]]:
        """The queries' hits end to end, and how many each has."""
        found = searcher.nearest(queries, options.k, options.target_recall)
        slots, distances = found.slots, found.distances
        self.sampler.note_searches(view.state.epoch, searcher, options, queries, slots)
        if options.max_distance is None:
            return slots.ravel(), distances.ravel(), [slots.shape[1]] * len(queries)
        near = distances <= options.max_distance
        return slots[near], distances[near], near.sum(1).tolist()

    def answers(self, queries: Vectors, own: Sequence[str], options: SearchOptions) -> Answers:
        with self.read() as reader:  # The scans that follow must not keep a transaction open.
            searcher, slots = reader.searcher(options), reader.transaction.find(own)
        return answers_of(searcher, queries, slots, options)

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
            count=live.count,
            unindexed=int(live.contains(np.arange(indexed, live.length)).sum()),
            deleted=live.length - live.count,
            disk_bytes=self.store.disk_bytes(),
            index=index,
            activity=replace(activity, error="\n".join(errors)),
        )

    def build(self, queries: GivenVectors = ()) -> None:
        self.wait_for_build(self.ask_for_build(queries))

    def ask_for_build(self, queries: GivenVectors = ()) -> int:
        """Returns the ticket to wait for."""
        check_range("the number of queries", len(queries), 0, MAX_CALIBRATION_QUERIES)
        checked = self.checked(queries)
        with self.store.write() as commit:
            state = replace(commit.state, builds_asked=commit.state.builds_asked + 1)
            if len(checked):
                write_part(commit.connection, "queries", checked.tobytes())
                state = replace(state, refits_asked=state.refits_asked + 1)
            commit.state = state
        return state.builds_asked

    def wait_for_build(self, ticket: int) -> None:
        wait_until(lambda: self.has_built(ticket), _BUILD_POLL_SECONDS)

    def has_built(self, ticket: int) -> bool:
        """Whether the ticket's build is over, and its index in use. Raises if the build failed."""
        done = self.store.view().state.builds_done
        last = TaskStatus.read(self.store.folder)
        if done < ticket:
            if last.error and last.builds_asked >= ticket:
                raise NotReadyError(f'{last.task} "{self.name}" failed: {last.error}')
            return False
        if last.builds_asked == done and not last.error:
            return False  # The task has published, and is removing the files that it replaced.
        self.generation.refresh()
        return True

    def ensure_index(self) -> None:
        if ticket := self.ask_for_missing_index():
            self.wait_for_build(ticket)

    def ask_for_missing_index(self) -> int | None:
        """Returns the ticket to wait for, or None if no build is needed."""
        self.generation.refresh()
        view = self.store.view()
        ready = self.generation.for_view(view).generation and not view.state.has_newer_projection
        return None if ready or view.rows.live.count < FEWEST_ROWS else self.ask_for_build()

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

    def searcher(
        self, transaction: ReadTransaction, where: Filter | None, exclude: Sequence[str] = ()
    ) -> Searcher:
        searcher = self.searcher_of(transaction.view, transaction.matching(where))
        return searcher.without(transaction.find(exclude)) if exclude else searcher

    def searcher_of(self, view: View, allowed: Bitmap) -> Searcher:
        generation = self.generation.for_view(view).generation
        return Searcher(view.rows, allowed, generation, self.sampler.effort_factor)

    def apply(self, write: Write, writer: Writer | None = None) -> int:
        return writes.apply(self.store, write, writer)
