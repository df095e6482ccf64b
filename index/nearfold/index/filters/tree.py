"""A filter as a tree: conditions on fields or on ids, combined by `And`, `Or` and `Not`.

An operator is one subclass of `Condition`. It checks its operands when it is made, and evaluates
itself on its field's column. Sessions store it as the list `[tag, *fields]`.
"""

import math
import operator
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property, reduce
from typing import Any, ClassVar, NamedTuple

from nearfold.index.errors import InvalidInputError
from nearfold.index.filters.cache import Columns
from nearfold.index.filters.keys import Scalar, Span, ordered_kind, span_of
from nearfold.index.filters.paths import Path
from nearfold.index.filters.specs import MAX_PREFIX_LENGTH, Strings, Values, Words
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.limits import MAX_TEXT_LENGTH
from nearfold.index.text.analysis import NO_STEMS, analyzer

MAX_WORDS = 1024


class Filter(ABC):
    """A node of the tree. It is immutable and hashable."""

    tag: ClassVar[str]  # Its name in the stored form.

    @abstractmethod
    def evaluate(self, columns: Columns) -> Bitmap:
        """The slots that match. Dead slots may be among them."""

    def to_stored(self) -> list[Any]:
        """The filter as nested lists of plain values, each beginning with its node's tag."""
        if isinstance(self, Condition | HasId):
            return [self.tag, *(getattr(self, each.name) for each in fields(self) if each.init)]
        assert isinstance(self, _Combination | Not)
        parts = [self.filter] if isinstance(self, Not) else self.filters
        return [self.tag, *(part.to_stored() for part in parts)]

    @staticmethod
    def from_stored(stored: list[Any]) -> "Filter":
        """The inverse of `to_stored`. Raises `ValueError` for an unknown tag."""
        tag, *operands = stored
        leaves: list[type[Filter]] = [*Condition.__subclasses__(), HasId]
        if kind := {kind.tag: kind for kind in leaves}.get(tag):
            values: list[Any] = [tuple(x) if isinstance(x, list) else x for x in operands]
            return kind(*values)
        if tag not in (And.tag, Or.tag, Not.tag):
            raise ValueError(f"a filter has the unknown operator {tag!r}")
        parts = tuple(map(Filter.from_stored, operands))
        return Not(*parts) if tag == Not.tag else And(parts) if tag == And.tag else Or(parts)


@dataclass(frozen=True)
class Condition(Filter):
    """A test of the field at `path`. Its other operands are scalars, or tuples of them."""

    path: Path

    @property
    def matches_missing(self) -> bool:
        """Whether an item that lacks the field matches."""
        return False

    def _span(self, value: Scalar) -> Span:
        if isinstance(value, float) and math.isnan(value):
            raise self._invalid("holds NaN, which no payload can; use null for a missing value")
        return span_of(value)

    def _invalid(self, problem: str) -> InvalidInputError:
        return InvalidInputError(f'the filter on "{".".join(self.path)}" {problem}')


@dataclass(frozen=True)
class In(Condition):
    """The field equals one of `values`. None also matches a missing field."""

    tag = "in"
    values: tuple[Scalar, ...] = field(compare=False)  # Python holds True equal to 1; spans do not.
    spans: tuple[Span, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "spans", tuple(sorted(set(map(self._span, self.values)))))

    @property
    def matches_missing(self) -> bool:
        return None in self.values

    def evaluate(self, columns: Columns) -> Bitmap:
        found = columns[Values(self.path)].select(self.spans)
        return found | Not(Exists(self.path)).evaluate(columns) if self.matches_missing else found


class Bounds(NamedTuple):
    """The limits of a range: all numbers, or all ISO dates. None is no limit."""

    gt: Scalar = None
    gte: Scalar = None
    lt: Scalar = None
    lte: Scalar = None


@dataclass(frozen=True)
class Range(Condition):
    """One value of the field is within all the bounds."""

    tag = "range"
    bounds: Bounds
    span: Span = field(init=False, repr=False)

    def __post_init__(self) -> None:
        kinds: set[Span] = set()
        starts: list[bytes] = []
        stops: list[bytes] = []
        # Each bound cuts either before (0) or after (1) the keys that equal it.
        cuts = (starts, 1), (starts, 0), (stops, 0), (stops, 1)
        for bound, (side, edge) in zip(self.bounds, cuts, strict=True):
            if bound is None:
                continue
            span = self._span(bound)
            if (kind := ordered_kind(span[0])) is None:
                raise self._invalid(
                    f"has the bound {reprlib.repr(bound)}; give a number, or an ISO date such as "
                    '"2024-03-01" or "2024-03-01T09:30:00Z"'
                )
            kinds.add(kind)
            side.append(span[edge])
        if len(kinds) != 1:
            raise self._invalid("needs one or more bounds, all numbers or all dates")
        first, last = kinds.pop()
        object.__setattr__(self, "span", (max([first, *starts]), min([last, *stops])))

    def evaluate(self, columns: Columns) -> Bitmap:
        return columns[Values(self.path)].select([self.span])


class Exists(Condition):
    """The path leads to a value, be it null or an empty list."""

    tag = "exists"

    def evaluate(self, columns: Columns) -> Bitmap:
        return columns[Values(self.path)].present()


@dataclass(frozen=True)
class HasWords(Condition):
    """The field's strings hold every word of `text`, as the collection's language analyses it."""

    tag = "text"
    text: str

    def __post_init__(self) -> None:
        if len(self.text) > MAX_TEXT_LENGTH or self.term_count > MAX_WORDS:
            raise self._invalid(f"has over {MAX_WORDS} words or {MAX_TEXT_LENGTH} characters")
        if not self.term_count:
            raise self._invalid(f"looks for {reprlib.repr(self.text)}, which has no word in it")

    @cached_property
    def term_count(self) -> int:
        """How many terms it requires, which for CJK are its characters and their pairs."""
        return len(analyzer(NO_STEMS).required(self.text))

    def evaluate(self, columns: Columns) -> Bitmap:
        return columns[Words((self.path,), columns.source.language)].holding(self.text)


@dataclass(frozen=True)
class Prefix(Condition):
    """One of the field's strings begins with `prefix`."""

    tag = "prefix"
    prefix: str

    def __post_init__(self) -> None:
        if (length := len(self.prefix)) > MAX_PREFIX_LENGTH:
            raise self._invalid(
                f"has a prefix of {length} characters; the limit is {MAX_PREFIX_LENGTH}"
            )

    def evaluate(self, columns: Columns) -> Bitmap:
        start = self.prefix.encode()
        return columns[Strings(self.path)].select([(start, start + b"\xff")])  # Not in UTF-8.


@dataclass(frozen=True)
class HasId(Filter):
    """The item's id is one of `ids`."""

    tag = "id"
    ids: tuple[str, ...]

    def evaluate(self, columns: Columns) -> Bitmap:
        return Bitmap.of(columns.source.find(self.ids), columns.source.length)


@dataclass(frozen=True)
class _Combination(Filter):
    filters: tuple[Filter, ...]

    def __post_init__(self) -> None:
        if not self.filters:
            raise InvalidInputError("a combination of filters is empty; give it at least one")


class And(_Combination):
    """Every filter matches."""

    tag = "and"

    def evaluate(self, columns: Columns) -> Bitmap:
        return reduce(operator.and_, (part.evaluate(columns) for part in self.filters))


class Or(_Combination):
    """At least one filter matches."""

    tag = "or"

    def evaluate(self, columns: Columns) -> Bitmap:
        return reduce(operator.or_, (part.evaluate(columns) for part in self.filters))


@dataclass(frozen=True)
class Not(Filter):
    """The filter does not match."""

    tag = "not"
    filter: Filter

    def evaluate(self, columns: Columns) -> Bitmap:
        found = self.filter.evaluate(columns)
        return Bitmap.everything(found.length) - found


def fields_matched_when_missing(filter: Filter, negated: bool = False) -> Iterator[Path]:
    """The fields of those conditions that an item meets by lacking the field, such as `$ne`."""
    match filter:
        case Not():
            yield from fields_matched_when_missing(filter.filter, not negated)
        case _Combination():
            for part in filter.filters:
                yield from fields_matched_when_missing(part, negated)
        case Condition() if filter.matches_missing != negated:
            yield filter.path
