"""The options that every file reader takes, and the rows that it yields."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, time
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self
from uuid import UUID

import numpy as np
import typer
from numpy.typing import NDArray

from nearfold.cli.options import option
from nearfold.cli.output import UserError

BATCH_ROWS = 8192
BATCH_VALUES = 1 << 21
"""With BATCH_ROWS, this bounds memory: 8 MiB of float32 at a time."""


def _delimiter(given: str | None) -> str | None:
    if given in ("tab", r"\t"):
        return "\t"
    if given is not None and (len(given) != 1 or given in '"\r\n'):
        raise typer.BadParameter("give one character, or tab")
    return given


def _flag(flag: str, meaning: str, **settings: Any) -> Any:
    return option(flag, meaning, "Reading the file", **settings)


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The flags that settle what a file leaves open."""

    format: Annotated[
        str | None, _flag("--format", "Such as csv, if the extension does not say.")
    ] = None
    id_column: Annotated[
        str | None, _flag("--id-column", "By default id. '' numbers the rows.")
    ] = None
    vector_columns: Annotated[
        str | None, _flag("--vector-columns", "Such as 'a,b', 'a..z' or 'dim_*'.")
    ] = None
    ignore: Annotated[
        list[str] | None, _flag("--ignore", "A column, array or image to leave out. Takes *.")
    ] = None
    delimiter: Annotated[
        str | None, _flag("--delimiter", "One character, or tab.", callback=_delimiter)
    ] = None
    decimal: Annotated[Literal[".", ","] | None, _flag("--decimal", "The decimal mark.")] = None
    header: Annotated[
        bool | None, _flag("--header/--no-header", "Whether the first row names the columns.")
    ] = None
    encoding: Annotated[
        str, _flag("--encoding", "Such as cp1252 or utf-16.", show_default="utf-8")
    ] = "utf-8-sig"
    dimensions: Sequence[str] = ()
    """The names that the collection has for its dimensions, if it has any."""

    def ignores(self, name: str) -> bool:
        return any(matches(name, pattern) for pattern in self.ignore or ())


@dataclass(frozen=True)
class Row:
    """One item of a file."""

    place: str
    """Where it is in the file, such as "line 7"."""
    id: str | None
    vector: NDArray[Any]
    payload: dict[str, Any]


@dataclass(frozen=True)
class Batch:
    """Rows in columns. `vectors` is (n, dim)."""

    places: list[str]
    ids: list[str] | None
    """None if the file has no ids."""
    vectors: NDArray[Any]
    payloads: list[dict[str, Any]]

    def __len__(self) -> int:
        return len(self.places)

    @classmethod
    def of(cls, rows: Sequence[Row]) -> Self:
        return cls(
            [row.place for row in rows],
            [row.id for row in rows if row.id is not None] or None,
            np.array([row.vector for row in rows]),
            [row.payload for row in rows],
        )


@dataclass(frozen=True, kw_only=True)
class Source:
    """An opened file: its rows, and what it says about the collection."""

    batches: Callable[[], Iterator[Batch]]
    """Reads from the start each time that it is called."""
    count: int | None = None
    """About how many rows there are, where that is known before reading."""
    notes: list[str] = field(default_factory=list)
    """How the file was understood, for the user to check. Reading may add more."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The arguments of `create_collection` that the file asks for."""
    scale: str = "none"
    """The scaling that suits its columns."""
    costly: bool = False
    """Whether to keep a copy of what was read, rather than read twice."""


def matches(name: str, pattern: str) -> bool:
    name, pattern = name.lower(), pattern.strip().lower()
    return name == pattern or fnmatchcase(name, pattern)


def rows_per_batch(dim: int) -> int:
    return max(1, min(BATCH_ROWS, BATCH_VALUES // max(1, dim)))


def in_batches(rows: Iterable[Row], most: int = BATCH_ROWS) -> Iterator[Batch]:
    """Groups rows into batches, and refuses one whose vector differs in length from the first."""
    held: list[Row] = []
    first = None
    for row in rows:
        first = first or row
        if len(row.vector) != len(first.vector):
            raise UserError(
                f"{row.place} has a vector of {len(row.vector)} values,"
                f" but {first.place} has {len(first.vector)}"
            )
        held.append(row)
        if len(held) == min(most, rows_per_batch(len(row.vector))):
            yield Batch.of(held)
            held = []
    if held:
        yield Batch.of(held)


def as_id(value: object, place: str) -> str:
    if value is None or value == "":
        raise UserError(f"{place} has no id; give it one, or number the rows with --id-column ''")
    if isinstance(value, bool) or not isinstance(value, str | int | UUID):
        raise UserError(f"{place} has the id {value!r:.60}; an id is text or an integer")
    return str(value)


def as_json(value: object, place: str, column: str) -> Any:
    """A typed file's value as JSON can hold it. NaN, which tables use for "missing", is None."""
    match value:
        case float() if math.isnan(value):
            return None
        case None | str() | int() | float():
            return value
        case list() | tuple():
            return [as_json(each, place, column) for each in value]
        case dict():
            return {key: as_json(each, place, column) for key, each in value.items()}
        case date() | time():
            return value.isoformat()
        case Decimal() if Decimal(str(float(value))) == value:
            return float(value)
        case Decimal() | UUID():
            return str(value)
    raise UserError(
        f"{place} has {type(value).__name__} in {column!r}, which a payload cannot hold;"
        f" leave it out with --ignore {column!r}"
    )
