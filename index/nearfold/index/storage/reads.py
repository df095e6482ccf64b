"""The reads that a search makes of a collection, and a way to make them with no transaction."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import apsw
import numpy as np

from nearfold.index.arrays import Ints, Slots
from nearfold.index.cancellation import checkpoint
from nearfold.index.filters.cache import Columns, Pinned
from nearfold.index.filters.source import Spec, V
from nearfold.index.filters.specs import Words
from nearfold.index.filters.tree import Filter
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.limits import MAX_REPLY_BYTES
from nearfold.index.storage import item_table
from nearfold.index.storage.disk.commit_marker import CommitWatch
from nearfold.index.storage.disk.sqlite import Sqlite
from nearfold.index.storage.view import View
from nearfold.index.text.index import TextIndex
from nearfold.rules import MAX_PAYLOAD_BYTES

_PAYLOADS_PER_READ = MAX_REPLY_BYTES // MAX_PAYLOAD_BYTES - 1
_T = TypeVar("_T")
_U = TypeVar("_U")


class Reads(ABC):
    """Filters and payloads, as of the view's commit. It is a `PayloadSource`."""

    def __init__(self, sqlite: Sqlite, view: View, pinned: Pinned) -> None:
        self.view, self.rows, self._sqlite, self._pinned = view, view.rows, sqlite, pinned
        self.seq, self.length = view.seq, view.state.length

    @property
    def live(self) -> Bitmap:
        return self.rows.live

    @property
    def language(self) -> str:
        return self.view.settings.language

    @property
    def words(self) -> Words | None:
        return self.view.settings.words

    def matching(self, where: Filter | None) -> Bitmap:
        """The live items that pass the filter."""
        live = self.rows.live
        if where is None:
            return live
        return where.evaluate(Columns(self.view.columns, self._pinned, self)) & live

    def column(self, spec: Spec[V]) -> V:
        return Columns(self.view.columns, self._pinned, self)[spec]

    def find(self, ids: Sequence[str]) -> Slots:
        """Each id's slot, or -1 where it is not stored."""
        slots = self._serials_of(ids)
        stored = slots >= 0
        slots[stored] = self.view.slot_map.slots(slots[stored])
        return slots

    def payloads_of(self, slots: Slots, most: int = MAX_REPLY_BYTES) -> list[str]:
        """The JSON payloads of live slots. Raises `ReplyTooLargeError` past `most` bytes."""
        return self._column(partial(item_table.payloads, most=most), slots)

    def payload_sizes(self, slots: Slots) -> Ints:
        return np.array(self._column(item_table.payload_sizes, slots), np.int64)

    def each_payload(self, slots: Slots) -> Iterator[tuple[int, str]]:
        """Live slots with their payloads, in bounded memory."""
        for first in range(0, len(slots), _PAYLOADS_PER_READ):
            checkpoint()
            some = slots[first : first + _PAYLOADS_PER_READ]
            yield from zip(some.tolist(), self.payloads_of(some), strict=True)

    @abstractmethod
    def saved_text(self, after: int) -> TextIndex | None:
        """The text index from its file, if that is of a commit later than `after`."""

    @abstractmethod
    def payloads(self, since: int | None = None, start: int = 0) -> Iterator[tuple[int, str]]:
        """Slots and payloads of live items: those from `start` on, and those patched `since`."""

    @abstractmethod
    def _serials_of(self, ids: Sequence[str]) -> Ints:
        """Each id's serial, or -1 where it is not stored."""

    @abstractmethod
    def _column(self, read: Callable[[apsw.Connection, Ints], list[_T]], slots: Slots) -> list[_T]:
        """What `read` gives for the serials of `slots`."""


class TransactionNeededError(Exception):
    """An `OptimisticRead` cannot answer as of its view. Start again in a transaction."""


class OptimisticRead(Reads):
    """Single statements, each of which counts only if no commit has begun by its end.

    That spares a short search the statements and the locks that begin and end a transaction.
    """

    def __init__(self, sqlite: Sqlite, watch: CommitWatch, view: View, pinned: Pinned) -> None:
        super().__init__(sqlite, view, pinned)
        self._watch = watch

    def saved_text(self, after: int) -> TextIndex | None:
        raise TransactionNeededError  # Loading a column takes too long to risk doing it twice.

    def payloads(self, since: int | None = None, start: int = 0) -> Iterator[tuple[int, str]]:
        raise TransactionNeededError

    def _serials_of(self, ids: Sequence[str]) -> Ints:
        return self._run(item_table.find, ids)

    def _column(self, read: Callable[[apsw.Connection, Ints], list[_T]], slots: Slots) -> list[_T]:
        return self._run(read, self.view.slot_map.serials(slots))

    def _run(self, statement: Callable[[apsw.Connection, _U], _T], argument: _U) -> _T:
        try:
            with self._sqlite.connection() as connection:
                return statement(connection, argument)
        finally:
            if not self._watch.still_at(self.seq):  # Then an error, too, may come of that commit.
                raise TransactionNeededError
