"""What a search asks for besides its query, and what it wants back."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from nearfold.index.errors import InvalidInputError
from nearfold.index.filters import And, Filter, Path
from nearfold.index.limits import MAX_K, MAX_PAYLOAD_FIELDS
from nearfold.index.values.validation import check_range

DEFAULT_RECALL = 0.99
EXACT = 1.0
"""The `target_recall` that only an exact scan can promise."""


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """The options of every kind of search. `search.proto` describes each."""

    k: int = 10
    target_recall: float = DEFAULT_RECALL
    where: Filter | None = None
    exclude: tuple[str, ...] = ()
    max_distance: float | None = None
    group_by: Path | None = None
    diversity: float = 0.0
    allow_partial: bool = False
    offset: int = 0
    group_size: int = 1

    def __post_init__(self) -> None:
        check_range("k", self.k, 1, MAX_K)
        check_range("offset", self.offset, 0, MAX_K - self.k)
        check_range("group_size", self.group_size, 1, MAX_K)
        if self.group_size > 1 and not self.group_by:
            raise InvalidInputError("group_size needs group_by, the field to group by")
        check_range("diversity", self.diversity, 0, 1)
        if not 0 < self.target_recall <= EXACT:
            raise InvalidInputError(
                f"target_recall is {self.target_recall}; it must be above 0 and at most 1"
            )
        if self.max_distance is not None and math.isnan(self.max_distance):
            raise InvalidInputError("max_distance is NaN; give a number, or leave it out")

    def without(self, ids: Iterable[str]) -> Self:
        return replace(self, exclude=(*self.exclude, *ids))

    def within(self, where: Filter | None) -> Self:
        """These options, for the items that also match `where`."""
        if where is None or self.where is None:
            return replace(self, where=where or self.where)
        return replace(self, where=And((self.where, where)))


@dataclass(frozen=True, kw_only=True)
class Include:
    """What a reply holds of each item, besides its id."""

    payloads: bool = True
    fields: tuple[Path, ...] = ()
    """When given, payloads keep only these."""
    vectors: bool = False

    def __post_init__(self) -> None:
        check_range("the number of payload fields", len(self.fields), 0, MAX_PAYLOAD_FIELDS)


IDS_ONLY = Include(payloads=False)
VECTORS_ONLY = Include(payloads=False, vectors=True)
