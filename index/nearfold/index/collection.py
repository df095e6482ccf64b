"""A collection in one folder, as one process sees it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from nearfold.index.arrays import Floats, Slots, Vectors
from nearfold.index.candidates.building import FEWEST_ROWS
from nearfold.index.candidates.current import CurrentGeneration
from nearfold.index.checks import GivenVectors, check_range
from nearfold.index.contract import BaseCollection, IndexInfo, Info
from nearfold.index.errors import NotReadyError
from nearfold.index.fidelity.monitor import Monitor
from nearfold.index.fidelity.stages import Answers, answers_of
from nearfold.index.items import IDS_ONLY, Hits, Items, Parts, ids_of
from nearfold.index.limits import MAX_CALIBRATION_QUERIES
from nearfold.index.moment import LocalMoment
from nearfold.index.nearest import Scope
from nearfold.index.options import SearchOptions
from nearfold.index.storage import writes
from nearfold.index.storage.activity import Activity
from nearfold.index.storage.damage import damage_report, searchable
from nearfold.index.storage.fencing import Writer
from nearfold.index.storage.filters import Filter
from nearfold.index.storage.reading import Reading
from nearfold.index.storage.record import Record
from nearfold.index.storage.schema import write_part
from nearfold.index.storage.selection import Selection
from nearfold.index.storage.view import View
from nearfold.index.waiting import wait_until

_BUILD_POLL_SECONDS = 0.02


class Collection(BaseCollection):
    def __init__(self, record: Record) -> None:
        super().__init__(record.folder.name, record.name, record.settings)
        self.record = record
        self.generation = CurrentGeneration(record)
        self.monitor = Monitor()

    @contextmanager
    def read(self, *, allow_partial: bool = False) -> Iterator[LocalMoment]:
        with self.record.read() as reading:
            yield LocalMoment(self, reading)

    def nearest(self, queries: Vectors, options: SearchOptions, parts: Parts) -> Hits:
        if parts == IDS_ONLY and not (options.where or options.exclude):
            view = self.record.quick_view()  # Nothing here needs a transaction.
            scope = self.scope_of(
                view, searchable(view.rows, view.rows.live, options.target_recall)
            )
            slots, distances, counts = self.first_k(view, scope, queries, options)
            return Hits(Items(ids_of(view.rows, slots), None, None), distances, counts)
        with self.record.read() as reading:
            return LocalMoment(self, reading).nearest(queries, options, parts)

    def first_k(
        self, view: View, scope: Scope, queries: Vectors, options: SearchOptions
    ) -> tuple[Slots, Floats, list[int]]:
        """The queries' hits end to end, and how many each has."""
        found = scope.nearest(queries, options.k, options.target_recall)
        slots, distances = found.slots, found.distances
        self.monitor.note_searches(view.state.epoch, scope, options, queries, slots)
        if options.max_distance is None:
            return slots.ravel(), distances.ravel(), [slots.shape[1]] * len(queries)
        near = distances <= options.max_distance
        return slots[near], distances[near], near.sum(1).tolist()

    def answers(self, queries: Vectors, own: Sequence[str], options: SearchOptions) -> Answers:
        with self.read() as moment:  # The scans that follow must not keep a transaction open.
            scope, slots = moment.scope(options), moment.reading.find(own)
        return answers_of(scope, queries, slots, options)

    def info(self) -> Info:
        view = self.record.view()
        loaded, live = self.generation.for_view(view), view.rows.live
        index, indexed = None, 0
        if (published := loaded.published) and (generation := loaded.generation):
            indexed = generation.lists.length
            index = IndexInfo(
                number=published.number,
                projection_version=published.projection_version,
                reduced_dim=generation.space.projection.reduced_dim,
                lists=generation.lists.count,
                bytes=published.size,
            )
        activity = Activity.read(self.record.folder)
        errors = filter(None, (activity.error, damage_report(view.rows)))
        return Info(
            count=live.count,
            unindexed=int(live.contains(np.arange(indexed, live.length)).sum()),
            deleted=live.length - live.count,
            disk_bytes=self.record.disk_bytes(),
            index=index,
            activity=replace(activity, error="\n".join(errors)),
        )

    def build(self, queries: GivenVectors = ()) -> None:
        self.wait_for_build(self.ask_for_build(queries))

    def ask_for_build(self, queries: GivenVectors = ()) -> int:
        """Returns the ticket to wait for."""
        check_range("the number of queries", len(queries), 0, MAX_CALIBRATION_QUERIES)
        checked = self.checked(queries)
        with self.record.write() as commit:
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
        done = self.record.view().state.builds_done
        last = Activity.read(self.record.folder)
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
        view = self.record.view()
        ready = self.generation.for_view(view).generation and not view.state.has_newer_projection
        return None if ready or view.rows.live.count < FEWEST_ROWS else self.ask_for_build()

    def has_index(self) -> bool:
        return self.generation.for_view(self.record.view()).generation is not None

    def project(self, vectors: GivenVectors) -> tuple[Vectors, int]:
        checked = self.settings.metric.for_projection(self.checked(vectors))
        if not self.has_index():
            self.ensure_index()
        loaded = self.generation.for_view(self.record.view())
        if not loaded.generation or not loaded.published:
            raise NotReadyError(
                f'"{self.name}" has no projection: fitting takes {FEWEST_ROWS} items'
            )
        images = loaded.generation.space.projection.transform(checked)
        return images, loaded.published.projection_version

    def scope(self, reading: Reading, where: Filter | None, exclude: Sequence[str] = ()) -> Scope:
        scope = self.scope_of(reading.view, reading.matching(where))
        return scope.without(reading.find(exclude)) if exclude else scope

    def scope_of(self, view: View, allowed: Selection) -> Scope:
        generation = self.generation.for_view(view).generation
        return Scope(view.rows, allowed, generation, self.monitor.boost)

    def apply(self, write: writes.Write, writer: Writer | None = None) -> int:
        return writes.apply(self.record, write, writer)
