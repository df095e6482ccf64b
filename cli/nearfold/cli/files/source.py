"""The options that every file reader takes, and the rows that it yields."""

import json
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import date, time
from decimal import Decimal
from fnmatch import fnmatchcase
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
    dim: int | None = None
    """The length of the collection's vectors, if it exists."""

    def ignores(self, name: str) -> bool:
        return any(matches(name, pattern) for pattern in self.ignore or ())


class Row(NamedTuple):
    """One item of a file."""

    place: str
    """Where it is in the file, such as "line 7"."""
    id: str | None
    vector: Any
    """An array, or the text of a list for `lists.parsed`."""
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

    def __len__(self) -> int:
        return len(self.places)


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


def composed(name: str) -> str:
    """A name as it is typed. macOS stores the accents of file names apart from their letters."""
    return normalize("NFC", name)


def matches(name: str, pattern: str) -> bool:
    name, pattern = composed(name).lower(), composed(pattern).strip().lower()
    return name == pattern or fnmatchcase(name, pattern)


def rows_per_batch(dim: int) -> int:
    return max(1, min(BATCH_ROWS, BATCH_VALUES // max(1, dim)))


def in_batches(rows: Iterable[Row], most: int = BATCH_ROWS) -> Iterator[Batch]:
    """Groups rows whose vectors are arrays of one length."""
    for group in grouped(rows, lambda first: min(most, rows_per_batch(len(first.vector)))):
        yield batch_of(group, np.array([row.vector for row in group]))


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


def batch_of(rows: Sequence[Row], vectors: NDArray[Any]) -> Batch:
    places, ids, _, payloads = map(list, zip(*rows, strict=True))
    texts = [*map(payload_text, payloads, places)]
    return Batch(places, None if ids[0] is None else ids, vectors, texts)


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
