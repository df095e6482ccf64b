"""The options that every file reader takes, and the rows that it yields."""

import json
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import date, time
from decimal import Decimal
from fnmatch import fnmatchcase
from itertools import compress
from typing import Annotated, Any, Literal, NamedTuple, TypeVar
from unicodedata import normalize
from uuid import UUID

import msgspec
import numpy as np
import typer
from numpy.typing import NDArray

from nearfold.cli.options import option
from nearfold.cli.output import UserError

BATCH_ROWS = 8192
BATCH_VALUES = 1 << 21
"""With BATCH_ROWS, this bounds memory: 8 MiB of float32 at a time."""

_T = TypeVar("_T")
_strict_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def _delimiter(given: str | None) -> str | None:
    if given in ("tab", r"\t"):
        return "\t"
    if given is not None and (len(given) != 1 or given in '"\r\n'):
        raise typer.BadParameter("give one character, or tab")
    return given


def reading_flag(flag: str, meaning: str, **settings: Any) -> Any:
    return option(flag, meaning, "Reading the file", **settings)


@dataclass(frozen=True)
class Side:
    """What a side file is for."""

    role: str
    """What a plain list of values holds: "id" or "label"."""
    count: Callable[[], int]
    """Counts the vectors, which may take a reading of their file."""


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The flags that settle what a file leaves open."""

    format: Annotated[
        str | None, reading_flag("--format", "Such as csv, if the extension does not say.")
    ] = None
    id_column: Annotated[
        str | None, reading_flag("--id-column", "By default id. '' numbers the rows.")
    ] = None
    vector_columns: Annotated[
        str | None, reading_flag("--vector-columns", "Such as 'a,b', 'a..z' or 'dim_*'.")
    ] = None
    ignore: Annotated[
        list[str] | None,
        reading_flag("--ignore", "A column, array or image to leave out. Takes *."),
    ] = None
    delimiter: Annotated[
        str | None, reading_flag("--delimiter", "One character, or tab.", callback=_delimiter)
    ] = None
    decimal: Annotated[Literal[".", ","] | None, reading_flag("--decimal", "The decimal mark.")] = (
        None
    )
    header: Annotated[
        bool | None,
        reading_flag("--header/--no-header", "Whether the first row names the columns."),
    ] = None
    encoding: Annotated[
        str, reading_flag("--encoding", "Such as cp1252 or utf-16.", show_default="utf-8")
    ] = "utf-8-sig"
    dimensions: Sequence[str] = ()
    """The names that the collection has for its dimensions, if it has any."""
    dim: int | None = None
    """The length that the vectors must have, if that is known."""
    needs_vector: bool = True
    """If not, a table that has nothing like a vector gives vectors of no values."""
    rows_before: int = 0
    """How many rows the earlier parts of the same table have."""
    side: Side | None = None
    """Given if the file has only ids and payloads, for vectors that are in another."""
    quoted: bool = True
    """Whether a quote at the start of a cell is CSV's, rather than part of the text."""

    def ignores(self, name: str) -> bool:
        return any(matches(name, pattern) for pattern in self.ignore or ())


class NoRowsError(UserError):
    """A file has no rows, which is no fault in one of a table's parts."""


class Row(NamedTuple):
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
    payloads: list[str]
    """Each a JSON object, as text."""
    judgements: dict[str, list[Any]] = field(default_factory=dict)
    """In the export of a session, the columns `mark` and `relevance`."""

    def __len__(self) -> int:
        return len(self.places)

    def only(self, kept: NDArray[np.bool_]) -> "Batch":
        ids = self.ids and [*compress(self.ids, kept)]
        payloads = [*compress(self.payloads, kept)]
        return Batch([*compress(self.places, kept)], ids, self.vectors[kept], payloads)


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
    roles: dict[str, list[str]] = field(default_factory=dict)
    """The columns that are the "id" and the "vector"."""
    typed: dict[str, bool] = field(default_factory=dict)
    """Whether each payload column of a CSV file was read as something other than text."""
    scale: str = "none"
    """The scaling that suits its columns."""
    costly: bool = False
    """Whether to keep a copy of what was read, rather than read twice."""


def composed(name: str) -> str:
    """A name as it is typed. macOS stores the accents of file names apart from their letters."""
    return normalize("NFC", name)


def matches(name: str, pattern: str) -> bool:
    name, pattern = composed(name).lower(), composed(pattern).strip().lower()
    return name == pattern or fnmatchcase(name, pattern)


def rows_per_batch(dim: int) -> int:
    return max(1, min(BATCH_ROWS, BATCH_VALUES // max(1, dim)))


def in_batches(rows: Iterable[Row], most: int = BATCH_ROWS) -> Iterator[Batch]:
    """Groups rows, and refuses one whose vector is not as long as the first's."""
    first = None
    for group in grouped(rows, lambda row: min(most, rows_per_batch(len(row.vector)))):
        first = first or group[0]
        places, ids, vectors, payloads = map(list, zip(*group, strict=True))
        for place, length in zip(places, map(len, vectors), strict=True):
            if length != len(first.vector):
                raise uneven(place, length, first.place, len(first.vector))
        texts = [*map(payload_text, payloads, places)]
        yield Batch(places, None if ids[0] is None else ids, np.array(vectors), texts)


def grouped(rows: Iterable[_T], size: Callable[[_T], int]) -> Iterator[list[_T]]:
    """Groups of a size that the first row decides.

    The rows before a bad one are yielded before its error, so that an earlier fault is found first.
    """
    held: list[_T] = []
    most = 0
    try:
        for row in rows:
            most = most or size(row)
            held.append(row)
            if len(held) == most:
                full, held = held, []
                yield full
    except UserError:
        yield from filter(None, [held])
        raise
    yield from filter(None, [held])


def uneven(place: str, length: int, first_place: str, dim: int) -> UserError:
    return UserError(f"{place} has a vector of {length} values, but {first_place} has {dim}")


def prefetched(values: Iterable[_T]) -> Generator[_T, None, None]:
    """The values, each made in another thread while the caller uses the one before."""
    remaining = iter(values)
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, remaining, None)
        while (value := coming.result()) is not None:
            coming = thread.submit(next, remaining, None)
            yield value


def payload_text(payload: dict[str, Any], place: str) -> str:
    try:
        text = msgspec.json.encode(payload).decode()
        return _strict_json(payload) if "null" in text else text  # msgspec writes infinity as null.
    except (ValueError, TypeError, RecursionError) as error:
        raise UserError(f"the payload of {place} cannot be stored: {error}") from None


def merged(payload: str, more: str, origin: object) -> str:
    """Two payloads as one. `origin` is where `more` is from."""
    if "{}" in (payload, more):
        return more if payload == "{}" else payload
    own, added = msgspec.json.decode(payload), msgspec.json.decode(more)
    if clashes := [key for key in added if own.get(key, added[key]) != added[key]]:
        raise UserError(f"a row has one {clashes[0]!r}, and {origin} gives it another")
    return msgspec.json.encode(own | added).decode()


def as_id(value: object, place: str) -> str:
    if type(value) is str and value:
        return value
    if value is None or value == "":
        raise UserError(f"{place} has no id; give it one, or number the rows with --id-column ''")
    if isinstance(value, bool) or not isinstance(value, str | int | UUID):
        raise UserError(
            f"{place} has the id {value!r:.60}, but an id is text or an integer; pick another"
            " --id-column, or number the rows with --id-column ''"
        )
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
            keys = (str(as_json(key, place, column)) for key in value)
            return dict(zip(keys, as_json([*value.values()], place, column), strict=True))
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
