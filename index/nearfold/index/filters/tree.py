"""A filter as a tree of conditions. Each node checks itself when it is made."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from nearfold.index.errors import InvalidInputError
from nearfold.index.filters.keys import Scalar, Span, ordered_kind, span_of
from nearfold.index.filters.paths import Path


@dataclass(frozen=True)
class In:
    """The field equals one of `values`. None also matches a missing field."""

    path: Path
    values: tuple[Scalar, ...] = field(compare=False)  # Python holds True equal to 1; spans do not.
    spans: tuple[Span, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        spans = {_checked_span(self.path, value) for value in self.values}
        object.__setattr__(self, "spans", tuple(sorted(spans)))


@dataclass(frozen=True)
class Range:
    """One value of the field meets all the bounds, which are numbers or ISO dates."""

    path: Path
    gt: float | str | None = None
    gte: float | str | None = None
    lt: float | str | None = None
    lte: float | str | None = None
    spans: tuple[Span, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        kinds: set[Span] = set()
        starts: list[bytes] = []
        stops: list[bytes] = []
        # Each bound cuts either before (0) or after (1) the keys that equal it.
        cuts = (
            (self.gt, starts, 1),
            (self.gte, starts, 0),
            (self.lt, stops, 0),
            (self.lte, stops, 1),
        )
        for bound, side, edge in cuts:
            if bound is None:
                continue
            span = _checked_span(self.path, bound)
            kind = ordered_kind(span[0])
            if kind is None:
                raise _invalid(
                    self.path,
                    f"has the bound {reprlib.repr(bound)}; give a number, or an ISO date such as "
                    '"2024-03-01" or "2024-03-01T09:30:00Z"',
                )
            kinds.add(kind)
            side.append(span[edge])
        if len(kinds) != 1:
            raise _invalid(self.path, "needs one or more bounds, all numbers or all dates")
        first, last = kinds.pop()
        object.__setattr__(self, "spans", ((max([first, *starts]), min([last, *stops])),))


@dataclass(frozen=True)
class Exists:
    """The path leads to a value, be it null or an empty list."""

    path: Path


@dataclass(frozen=True)
class _Combination:
    filters: tuple[Filter, ...]

    def __post_init__(self) -> None:
        if not self.filters:
            raise InvalidInputError("a combination of filters is empty; give it at least one")


class And(_Combination):
    """Every filter matches."""


class Or(_Combination):
    """At least one filter matches."""


@dataclass(frozen=True)
class Not:
    filter: Filter


Filter = In | Range | Exists | And | Or | Not


def fields_matched_when_missing(filter: Filter, negated: bool = False) -> Iterator[Path]:
    """The fields of those conditions that an item meets by lacking the field, such as `$ne`."""
    match filter:
        case Not():
            yield from fields_matched_when_missing(filter.filter, not negated)
        case And() | Or():
            for part in filter.filters:
                yield from fields_matched_when_missing(part, negated)
        case _ if negated != (isinstance(filter, In) and None in filter.values):
            yield filter.path


def _checked_span(path: Path, value: Scalar) -> Span:
    if isinstance(value, float) and math.isnan(value):
        raise _invalid(path, "holds NaN, which no payload can; use null for a missing value")
    return span_of(value)


def _invalid(path: Path, problem: str) -> InvalidInputError:
    return InvalidInputError(f'the filter on "{".".join(path)}" {problem}')
