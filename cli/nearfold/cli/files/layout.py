"""Decides which of a table's columns are the id, the vector and the payload."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from nearfold.cli.files import nested
from nearfold.cli.files.columns import Column, Kind
from nearfold.cli.files.inference import claims_vector, inferred_vector, series
from nearfold.cli.files.source import ReadOptions, matches
from nearfold.cli.output import UserError, listed

PAYLOAD_JSON = "payload_json"
"""The column in which an export holds each whole payload."""
MARK, RELEVANCE = "mark", "relevance"
"""The columns that the export of a session adds."""

# As pandas, Dask and R write an index that has no name.
_UNNAMED_INDEX = re.compile(
    r"|unnamed: [\d.]+|__index_level_\d+__|__null_dask_index__|\.\.\.1", re.IGNORECASE
)
_EXPORTED = {"payload", MARK, RELEVANCE}
_OPENAI_BATCH = {"custom_id", "response"}  # There `id` names the request, and not the item.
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
    paths: dict[str, nested.Steps]
    """Where the id or the vector lies, by its dotted name, if it is within another column."""

    @classmethod
    def choose(
        cls,
        columns: Mapping[str, Column],
        options: ReadOptions,
        whole_column: Callable[[str], Iterable[object]],
        indexes: Collection[str] = (),
    ) -> Self:
        """Gives each column its role, or raises if that would take a guess.

        Args:
            whole_column: reads a column's values from top to bottom.
            indexes: the columns that the file declares to be a data frame's index.
        """
        kept = {name: column for name, column in columns.items() if not options.ignores(name)}
        unnamed = [*filter(_UNNAMED_INDEX.fullmatch, kept)]
        inner = {} if options.side and not options.id_column else nested.lifted(kept, options)
        paths = {".".join(steps): steps for steps in inner}
        kept |= {name: inner[steps] for name, steps in paths.items()}
        identity = _id_column(kept, options.id_column, paths)
        if identity is None and options.id_column is None:
            named = [name for name in kept if name in indexes and name not in unnamed]
            telling = [name for name in unnamed if not _numbers_rows(whole_column(name), options)]
            identity = _id_index({name: kept[name] for name in named + telling})
            others = [name for name in kept if name not in unnamed]
            if options.side and options.side.role == "id" and len(others) == 1:
                if identity in unnamed:
                    raise UserError(
                        f"the ids could be its index or {others[0]!r}; name the column with"
                        " --id-column, or leave it out with --ignore"
                    )
                identity = others[0]
        rest = {name: kept[name] for name in kept if name != identity and name not in unnamed}
        holders = [steps[0] for name, steps in paths.items() if kept[name].kind is Kind.LIST]
        withheld = () if options.vector_columns else (*indexes, *holders, PAYLOAD_JSON)
        vector = _vector({name: rest[name] for name in rest if name not in withheld}, options)
        is_list, used = len(vector) == 1 and rest[vector[0]].kind is Kind.LIST, set(vector)
        payload = [name for name in rest if name not in used and name not in paths]
        paths = {name: steps for name, steps in paths.items() if name in (identity, *vector)}
        left_out = [name for name in columns if name != identity and name not in rest]
        mistyped = [name for name in payload if rest[name].mistyped and name != PAYLOAD_JSON]
        layout = cls(identity, vector, is_list, payload, left_out, mistyped, paths)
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

    def roles(self) -> dict[str, list[str]]:
        return {"id": [] if self.id is None else [self.id], "vector": self.vector}

    def notes(self) -> list[str]:
        parts = {
            "Ids": self.roles()["id"],
            "Vector": self.vector,
            "Payload": self.payload,
            "Left out": self.left_out,
        }
        return [f"{part}: {listed(names)}" for part, names in parts.items() if names] + [
            f"Kept {name!r} as text, since the file stores it as text." for name in self.mistyped
        ]


def payload_of(fields: dict[str, Any], place: str) -> dict[str, Any]:
    """A row's other fields. One that holds a whole payload is unpacked."""
    whole: dict[str, Any]
    if PAYLOAD_JSON in fields:
        try:
            whole = _decode_object(fields.pop(PAYLOAD_JSON))
        except (ValueError, TypeError, RecursionError):
            raise UserError(f"{place} has a {PAYLOAD_JSON} that is not a JSON object") from None
    elif isinstance(fields.get("payload"), dict) and fields.keys() <= _EXPORTED:
        whole = fields.pop("payload")
    else:
        return fields
    return whole | fields if fields else whole


def _numbers_rows(values: Iterable[object], options: ReadOptions) -> bool:
    """Whether a column is 0, 1, 2 and so on, or goes on from the earlier parts of its table."""
    starts = {0, options.rows_before}
    for row, value in enumerate(values):
        if not (starts := {start for start in starts if value in (row + start, str(row + start))}):
            return False
    return True


def _id_column(
    columns: Mapping[str, Column], asked: str | None, paths: Collection[str]
) -> str | None:
    if asked == "":
        return None
    usual = "custom_id" if columns.keys() >= _OPENAI_BATCH and paths else "id"
    if (wanted := (asked or usual).strip()) in columns:
        return wanted
    wanted = nested.dotted(wanted)
    if found := [name for name in columns if name.strip().lower() == wanted.lower()]:
        return found[0]
    if asked:
        raise UserError(f"--id-column is {asked!r}, but the columns are {listed([*columns])}")
    return next((name for name in paths if name.endswith(".id")), None)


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
        for typed in (pattern, nested.dotted(pattern)):
            if matching := [name for name in names if matches(name, typed)]:
                return matching
        first, dots, last = pattern.partition("..")
        if dots and (run := names[names.index(found(first)[0]) : names.index(found(last)[0]) + 1]):
            return run
        raise UserError(f"--vector-columns has {pattern!r}, but the columns are {listed(names)}")

    return list(dict.fromkeys(name for pattern in asked.split(",") for name in found(pattern)))


def _vector(columns: Mapping[str, Column], options: ReadOptions) -> list[str]:
    """The vector's columns. Those that the collection knows by name come in its order."""
    could_be = (
        each.kind is not Kind.OTHER or claims_vector(n, each) for n, each in columns.items()
    )
    if options.side or not (options.needs_vector or any(could_be)):
        return []
    lowered = {name.lower(): name for name in columns}
    known = [lowered[name] for name in options.dimensions if name in lowered]
    complete = 0 < len(known) == len(options.dimensions)
    if not options.vector_columns:
        return known if complete else inferred_vector(columns, options.dim)
    asked = _columns_matching(options.vector_columns, columns)
    return known if complete and set(asked) == set(known) else asked
