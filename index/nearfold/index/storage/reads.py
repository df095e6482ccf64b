"""The reads that a search makes of a collection, and a way to make them with no transaction."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import apsw
import numpy as np

from nearfold.index.arrays import Ints, Slots
from nearfold.index.cancellation import checkpoint
from nearfold.index.filters.cache import PinnedColumns
from nearfold.index.filters.tree import Filter
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.limits import MAX_REPLY_BYTES
from nearfold.index.storage import item_table
from nearfold.index.storage.disk.commit_marker import CommitWatch
from nearfold.index.storage.disk.sqlite import Sqlite
from nearfold.index.storage.view import View
from nearfold.rules import MAX_PAYLOAD_BYTES

_PAYLOADS_PER_READ = MAX_REPLY_BYTES // MAX_PAYLOAD_BYTES - 1
_T = TypeVar("_T")


class Reads(ABC):
    """Filters and payloads, as of the view's commit."""

    def __init__(self, view: View, columns: PinnedColumns) -> None:
        self.view, self.rows, self._columns = view, view.rows, columns
        self.seq, self.length = view.seq, view.state.length

    def matching(self, where: Filter | None) -> Bitmap:
        """The live items that pass the filter."""
        live = self.rows.live
        return live if where is None else self._columns.match(where, self) & live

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
    def find(self, ids: Sequence[str]) -> Slots:
        """Each id's slot, or -1 where it is not stored."""

    @abstractmethod
    def payloads(self, since: int | None = None, start: int = 0) -> Iterator[tuple[int, str]]:
        """Slots and payloads of live items: those from `start` on, and those patched `since`."""

    @abstractmethod
    def _column(self, read: Callable[[apsw.Connection, Ints], list[_T]], slots: Slots) -> list[_T]:
        """What `read` gives for the serials of `slots`."""


class TransactionNeededError(Exception):
    """An `OptimisticRead` cannot answer as of its view. Start again in a transaction."""


class OptimisticRead(Reads):
    """Single statements, each of which counts only if no commit has begun by its end.

    That spares a short search the statements and the locks that begin and end a transaction.
    """

    def __init__(
        self, sqlite: Sqlite, watch: CommitWatch, view: View, columns: PinnedColumns
    ) -> None:
        super().__init__(view, columns)
        self._sqlite, self._watch = sqlite, watch

    def find(self, ids: Sequence[str]) -> Slots:
        raise TransactionNeededError

    def payloads(self, since: int | None = None, start: int = 0) -> Iterator[tuple[int, str]]:
        raise TransactionNeededError

    def _column(self, read: Callable[[apsw.Connection, Ints], list[_T]], slots: Slots) -> list[_T]:
        connection = self._sqlite.borrow()
        try:
            return read(connection, self.view.slot_map.serials(slots))
        except apsw.Error as error:
            raise self._sqlite.explain(error) from error
        finally:
            self._sqlite.give_back(connection)
            if not self._watch.still_at(self.seq):  # Then an error, too, may come of that commit.
                raise TransactionNeededError
