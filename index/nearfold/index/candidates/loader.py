"""Loads the newest generation into a process, and keeps adding new rows to it."""

import logging
import threading
import time
from dataclasses import dataclass

from nearfold.index.cancellation import before_slow_step
from nearfold.index.candidates.generation import Generation, index_more
from nearfold.index.candidates.trial import extend_coverage
from nearfold.index.storage.collection_store import CollectionStore
from nearfold.index.storage.schema import GenerationMeta
from nearfold.index.storage.view import View

_ROWS_PER_SLICE = 64  # Searches wait while a slice is added, for a few microseconds a row.
_ROWS_PER_PASS = 2048  # Added to the serving generation before a newer one is looked for.
_SECONDS_BETWEEN_TRIALS = 2.0  # A trial costs about the same for a few rows as for a whole pass.

_log = logging.getLogger(__name__)


@dataclass
class Loaded:
    """The generation that serves one epoch of the vector file."""

    epoch: int
    meta: GenerationMeta | None
    generation: Generation | None
    """None when nothing is published, or its file is damaged. Searches then scan."""
    next_trial: float = 0.0
    """When a few new rows may next be put on trial, by `time.monotonic`."""


class GenerationLoader:
    """Holds one collection's generation in memory. Safe to call from many threads."""

    def __init__(self, store: CollectionStore) -> None:
        self._store = store
        self._loaded = Loaded(-1, None, None)
        self._unreadable: GenerationMeta | None = None
        self._switching = threading.Lock()
        self._refreshing = threading.Lock()

    def for_view(self, view: View) -> Loaded:
        """The generation for a view. Any of its epoch will do, so only the first is waited for."""
        if self._lacks_first(view):
            if view.state.generation:
                before_slow_step()
            with self._switching:
                if self._lacks_first(view):
                    self._loaded = self._load(view)
        loaded = self._loaded
        return loaded if loaded.epoch == view.state.epoch else Loaded(view.state.epoch, None, None)

    def refresh(self, *, sparing: bool = False) -> None:
        """Takes up the newest generation and adds every newer row to it. Searches go on.

        If `sparing`, a trickle of rows is put on trial only now and then.
        """
        with self._refreshing:
            view = self._store.view()
            serving = newest = self.for_view(view)
            length = view.state.length
            while view.state.epoch == serving.epoch:
                if view.state.generation not in (newest.meta, self._unreadable):
                    loaded = self._load(view)
                    if loaded.generation:
                        newest = loaded
                    else:  # The one before it is still right, and far better than a scan.
                        self._unreadable = loaded.meta
                if newest is not serving:  # It takes over once it has caught up.
                    length = view.state.length
                    _extend(newest, view, 1, 2 * _ROWS_PER_PASS)
                    _put_on_trial(newest, view, sparing)
                _extend(serving, view, _ROWS_PER_PASS // _ROWS_PER_SLICE, _ROWS_PER_SLICE)
                _put_on_trial(serving, view, sparing)
                if not newest.generation or newest.generation.lists.length >= length:
                    break
                view = self._store.quick_view()
            with self._switching:
                if self._loaded is serving:
                    self._loaded = newest

    def _lacks_first(self, view: View) -> bool:
        loaded, state = self._loaded, view.state
        if loaded.epoch != state.epoch:
            return loaded.epoch < state.epoch
        return loaded.meta is None and state.generation is not None

    def _load(self, view: View) -> Loaded:
        meta, generation = view.state.generation, None
        if meta:
            generation = Generation.load(self._store.folder, meta, view.rows.metric)
            if generation is None:
                _log.warning('the newest index of "%s" cannot be read', self._store.name)
        return Loaded(view.state.epoch, meta, generation)


def _extend(loaded: Loaded, view: View, slices: int, rows_per_slice: int) -> None:
    if generation := loaded.generation:
        for _ in range(slices):
            index_more(generation.encoder, generation.lists, view.rows, rows_per_slice)


def _put_on_trial(loaded: Loaded, view: View, sparing: bool) -> None:
    if generation := loaded.generation:
        waiting, now = generation.lists.length - generation.lists.coverage.length, time.monotonic()
        due = not sparing or now >= loaded.next_trial or waiting >= _ROWS_PER_PASS
        if due and extend_coverage(view.rows, generation):
            loaded.next_trial = now + _SECONDS_BETWEEN_TRIALS
