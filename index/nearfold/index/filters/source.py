"""What columns are read from, and what every kind of column offers to their cache."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Protocol, Self, TypeVar

from nearfold.index.arrays import Slots
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.text.index import TextIndex


class PayloadSource(Protocol):
    """A collection's items as of one commit."""

    seq: int  # The commit's number.
    length: int  # The number of slots. A replaced item gets a new slot, and a patched one does not.

    @property
    def live(self) -> Bitmap: ...

    @property
    def language(self) -> str: ...

    @property
    def words(self) -> Hashable:
        """The spec of the collection's own text index, or None."""

    def find(self, ids: Sequence[str]) -> Slots:
        """Each id's slot, or -1 where it is not stored."""

    def payloads(self, since: int | None = None, start: int = 0) -> Iterator[tuple[int, str]]:
        """The slot and JSON object of live rows, each once and in order of slot.

        All of them, or else those from slot `start` on and those patched after commit `since`.
        """

    def saved_text(self, after: int) -> TextIndex | None:
        """The collection's text index from its file, if that is of a commit later than `after`."""


class Version(Protocol):
    """A column as of commit `seq`. Versions share an immutable `base`, which a merge replaces."""

    @property
    def seq(self) -> int: ...

    @property
    def base(self) -> object: ...

    @property
    def nbytes(self) -> int: ...

    @property
    def is_empty(self) -> bool: ...

    @property
    def needs_merge(self) -> bool: ...

    def merged(self) -> Self: ...


V = TypeVar("V", bound=Version)


class Spec(Hashable, Protocol[V]):
    """What a column holds of each payload. It is the column's key in the cache."""

    def advanced(self, known: V | None, source: PayloadSource) -> V:
        """The column as of `source`, made from an older version if one is `known`."""
