"""Decides which of a table's columns are the id, the vector and the payload."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from nearfold.cli.files.columns import Column, Kind
from nearfold.cli.files.inference import inferred_vector, series
from nearfold.cli.files.source import ReadOptions, matches
from nearfold.cli.output import UserError, listed

PAYLOAD_JSON = "payload_json"
"""The column in which an export holds each whole payload."""

# As pandas and R write an index that has no name.
_UNNAMED_INDEX = re.compile(r"|unnamed: [\d.]+|__index_level_\d+__|\.\.\.1", re.IGNORECASE)
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


@dataclass(frozen=True)
class Layout:
    """The names of a table's columns, by their role."""

    id: str | None
    vector: list[str]
    is_list: bool
    """Whether `vector` is one column of lists, rather than a column for each dimension."""
    payload: list[str]
    left_out: list[str]
    mistyped: list[str]
    """The payload columns whose text looks like numbers, lists or objects."""

    @classmethod
    def choose(
        cls,
        columns: Mapping[str, Column],
        options: ReadOptions,
        numbers_rows: Callable[[str], bool],
        indexes: Collection[str] = (),
    ) -> Self:
        """Gives each column its role, or raises if that would take a guess.

        Args:
            numbers_rows: reads a whole column, and says whether it is 0, 1, 2 and so on.
            indexes: the columns that the file declares to be a data frame's index.
        """
        kept = {name: column for name, column in columns.items() if not options.ignores(name)}
        unnamed = [*filter(_UNNAMED_INDEX.fullmatch, kept)]
        identity = _id_column(kept, options.id_column)
        if identity is None and options.id_column is None:
            named = [name for name in kept if name in indexes and name not in unnamed]
            telling = [name for name in unnamed if not numbers_rows(name)]
            identity = _id_index({name: kept[name] for name in named + telling})
        rest = {name: kept[name] for name in kept if name != identity and name not in unnamed}
        withheld = () if options.vector_columns else (*indexes, PAYLOAD_JSON)
        vector = _vector({name: rest[name] for name in rest if name not in withheld}, options)
        is_list, used = len(vector) == 1 and rest[vector[0]].kind is Kind.LIST, set(vector)
        payload = [name for name in rest if name not in used]
        left_out = [name for name in columns if name != identity and name not in rest]
        mistyped = [name for name in payload if rest[name].mistyped and name != PAYLOAD_JSON]
        layout = cls(identity, vector, is_list, payload, left_out, mistyped)
        names, known = layout.dimension_names(), list(options.dimensions)
        if names and known and names != known and not options.vector_columns:
            raise UserError(
                f"its dimensions are {listed(names)}, but the collection's are {listed(known)};"
                " to pair them off in order, give --vector-columns"
            )
        return layout

    def dimension_names(self) -> list[str]:
        """The dimensions' names. Empty if the vector is a list, or its columns are numbered."""
        numbered = series(self.vector) == [self.vector]
        return [] if self.is_list or numbered else [name.lower() for name in self.vector]

    def notes(self) -> list[str]:
        parts = {
            "Ids": [] if self.id is None else [self.id],
            "Vector": self.vector,
            "Payload": self.payload,
            "Left out": self.left_out,
        }
        return [f"{part}: {listed(names)}" for part, names in parts.items() if names] + [
            f"Kept {name!r} as text, since the file stores it as text." for name in self.mistyped
        ]


def payload_of(fields: dict[str, Any], place: str) -> dict[str, Any]:
    """A row's other fields. One that holds a whole payload is unpacked."""
    if PAYLOAD_JSON in fields:
        try:
            whole = _decode_object(fields.pop(PAYLOAD_JSON))
        except (ValueError, TypeError, RecursionError):
            raise UserError(f"{place} has a {PAYLOAD_JSON} that is not a JSON object") from None
        return whole | fields if fields else whole
    if len(fields) == 1 and isinstance(only := fields.get("payload"), dict):
        return only
    return fields


def _id_column(columns: Mapping[str, Column], asked: str | None) -> str | None:
    if asked == "":
        return None
    wanted = (asked or "id").strip()
    if wanted in columns:
        return wanted
    if found := [name for name in columns if name.strip().lower() == wanted.lower()]:
        return found[0]
    if asked:
        raise UserError(f"--id-column is {asked!r}, but the columns are {listed([*columns])}")
    return None


def _id_index(indexes: Mapping[str, Column]) -> str | None:
    """The index that gives the ids, of those that say more than the rows' numbers."""
    if len(indexes) > 1 or any(column.kind is Kind.REAL for column in indexes.values()):
        raise UserError(
            f"its index, {listed([*indexes])}, is not one column of text or integers; name the ids"
            " with --id-column, or number the rows with --id-column ''"
        )
    return next(iter(indexes), None)


def _columns_matching(asked: str, columns: Mapping[str, Column]) -> list[str]:
    """Names, patterns such as `dim_*` and ranges such as `first..last`, between commas."""
    names = list(columns)

    def found(pattern: str) -> list[str]:
        if matching := [name for name in names if matches(name, pattern)]:
            return matching
        first, dots, last = pattern.partition("..")
        if dots and (run := names[names.index(found(first)[0]) : names.index(found(last)[0]) + 1]):
            return run
        raise UserError(f"--vector-columns has {pattern!r}, but the columns are {listed(names)}")

    return list(dict.fromkeys(name for pattern in asked.split(",") for name in found(pattern)))


def _vector(columns: Mapping[str, Column], options: ReadOptions) -> list[str]:
    """The vector's columns. Those that the collection knows by name come in its order."""
    lowered = {name.lower(): name for name in columns}
    known = [lowered[name] for name in options.dimensions if name in lowered]
    complete = 0 < len(known) == len(options.dimensions)
    if not options.vector_columns:
        return known if complete else inferred_vector(columns, options.dim)
    asked = _columns_matching(options.vector_columns, columns)
    return known if complete and set(asked) == set(known) else asked
