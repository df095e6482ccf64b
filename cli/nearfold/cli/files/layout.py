"""Decides which of a table's columns are the id, the vector and the payload."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Self

from nearfold.cli.files.source import ReadOptions, matches
from nearfold.cli.output import UserError

SAMPLE_ROWS = 200
"""How many rows of a text file decide its layout. Every row is then held to it."""
PAYLOAD_JSON = "payload_json"
"""The column in which an export holds each whole payload."""

_VECTOR_NAMES = {"vector", "vectors", "embedding", "embeddings", "emb", "values", "features"}
_NEVER_DIMENSIONS = re.compile(r"(.*[_ ])?(id|label|class|target|category|index)")
_INDEX = re.compile(r"|unnamed: \d+|__index_level_\d+__")  # As pandas and R write it.
_NUMBERED = re.compile(r"(\D*)(\d{1,9})(\D*)")


class Kind(Enum):
    """What most of a column's values are."""

    LIST = auto()
    WHOLE = auto()
    REAL = auto()
    DOUBTFUL = auto()
    """Text that may be meant as a number, such as "5 cm"."""
    OTHER = auto()

    @classmethod
    def of_column(cls, values: Iterable["Kind"]) -> "Kind":
        counts = Counter(values)
        if counts[cls.REAL]:
            counts[cls.REAL] += counts.pop(cls.WHOLE, 0)
        return max(cls, key=counts.__getitem__) if counts else cls.OTHER


@dataclass(frozen=True)
class Layout:
    """The names of a table's columns, by their role."""

    id: str | None
    vector: list[str]
    is_list: bool
    """Whether `vector` is one column of lists, rather than a column for each dimension."""
    payload: list[str]
    left_out: list[str]

    @classmethod
    def choose(cls, columns: Mapping[str, Kind], options: ReadOptions) -> Self:
        kept = {name: kind for name, kind in columns.items() if not options.ignores(name)}
        identity = _id_column(kept, options.id_column)
        rest = {
            name: kind
            for name, kind in kept.items()
            if name != identity and not _INDEX.fullmatch(name.lower())
        }
        vector = _vector(rest, options)
        is_list, used = len(vector) == 1 and rest[vector[0]] is Kind.LIST, set(vector)
        payload = [name for name in rest if name not in used]
        left_out = [name for name in columns if name != identity and name not in rest]
        layout = cls(identity, vector, is_list, payload, left_out)
        names, known = layout.dimension_names(), list(options.dimensions)
        if names and known and names != known and not options.vector_columns:
            raise UserError(
                f"its dimensions are {listed(names)}, but the collection's are {listed(known)};"
                " to pair them off in order, give --vector-columns"
            )
        return layout

    def dimension_names(self) -> list[str]:
        """The dimensions' names. Empty if the vector is a list, or its columns are numbered."""
        numbered = _series(self.vector) == [self.vector]
        return [] if self.is_list or numbered else [name.lower() for name in self.vector]

    def notes(self) -> list[str]:
        parts = {
            "Ids": [] if self.id is None else [self.id],
            "Vector": self.vector,
            "Payload": self.payload,
            "Left out": self.left_out,
        }
        return [f"{part}: {listed(names)}" for part, names in parts.items() if names]


def listed(names: Sequence[str]) -> str:
    shown = [f"{name!r:.40}" for name in names]
    if len(shown) > 8:
        return f"{', '.join(shown[:5])} ... {shown[-1]} ({len(shown)} in all)"
    return ", ".join(shown) or "none"


def payload_of(fields: dict[str, Any], place: str) -> dict[str, Any]:
    """A row's other fields. One that holds a whole payload is unpacked."""
    if PAYLOAD_JSON in fields:
        try:
            whole = json.loads(fields.pop(PAYLOAD_JSON))
        except (ValueError, TypeError, RecursionError):
            whole = None
        if not isinstance(whole, dict):
            raise UserError(f"{place} has a {PAYLOAD_JSON} that is not a JSON object")
        return whole | fields
    if fields.keys() == {"payload"} and isinstance(fields["payload"], dict):
        return fields["payload"]
    return fields


def _id_column(columns: Mapping[str, Kind], asked: str | None) -> str | None:
    if asked == "":
        return None
    wanted = (asked or "id").strip()
    if wanted in columns:
        return wanted
    if found := [name for name in columns if name.strip().lower() == wanted.lower()]:
        return found[0]
    if asked:
        raise UserError(f"--id-column is {asked!r}, but the columns are {listed([*columns])}")
    named_rows = (name for name, kind in columns.items() if kind in (Kind.OTHER, Kind.DOUBTFUL))
    return next((name for name in named_rows if _INDEX.fullmatch(name.lower())), None)


def _columns_matching(asked: str, columns: Mapping[str, Kind]) -> list[str]:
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


def _vector(columns: Mapping[str, Kind], options: ReadOptions) -> list[str]:
    """The vector's columns. Those that the collection knows by name come in its order."""
    lowered = {name.lower(): name for name in columns}
    known = [lowered[name] for name in options.dimensions if name in lowered]
    complete = 0 < len(known) == len(options.dimensions)
    if not options.vector_columns:
        return known if complete else _inferred_vector(columns)
    asked = _columns_matching(options.vector_columns, columns)
    return known if complete and set(asked) == set(known) else asked


def _series(names: Iterable[str]) -> list[list[str]]:
    """Each group of names that differ only in a number, such as x0 and x1, in its order."""
    groups: defaultdict[tuple[str, str], list[tuple[int, str]]] = defaultdict(list)
    for name in names:
        if parts := _NUMBERED.fullmatch(name.lower()):
            groups[parts[1], parts[3]].append((int(parts[2]), name))
    return [[name for _, name in sorted(group)] for group in groups.values() if len(group) > 1]


def _inferred_vector(columns: Mapping[str, Kind]) -> list[str]:
    def unclear(why: str) -> UserError:
        return UserError(f"{why}; name the vector with --vector-columns, such as 'a,b' or 'a..z'")

    if lists := [name for name, kind in columns.items() if kind is Kind.LIST]:
        usual = [name for name in lists if name.lower() in _VECTOR_NAMES] or lists
        if len(usual) > 1:
            raise unclear(f"several columns hold lists of numbers: {listed(usual)}")
        return usual
    if unread := [name for name in columns if name.lower() in _VECTOR_NAMES - {"values"}]:
        raise unclear(f"{unread[0]!r} does not hold lists of numbers, such as [0.5, 1.5]")
    numeric = {
        name: kind
        for name, kind in columns.items()
        if kind is not Kind.OTHER and not _NEVER_DIMENSIONS.fullmatch(name.lower())
    }
    if not numeric:
        raise unclear(f"found no numbers under {listed([*columns])}")

    # A bare number is only a position, so it does not make a column of text a dimension.
    runs = _series(name for name in columns if name in numeric or not name.isdigit())
    runs = [run for run in runs if not numeric.keys().isdisjoint(run)]
    if len(runs) == 1 and len(runs[0]) > len(numeric.keys() - runs[0]):
        return runs[0]
    if runs:
        raise unclear(f"the vector could be {listed(runs[0])}, or all of {listed([*numeric])}")
    if doubtful := [name for name, kind in numeric.items() if kind is Kind.DOUBTFUL]:
        raise unclear(f"the values of {listed(doubtful)} are not plain numbers")
    whole = [name for name, kind in numeric.items() if kind is Kind.WHOLE]
    if 0 < len(whole) < len(numeric):
        raise unclear(f"the whole numbers in {listed(whole)} could be dimensions or payload")
    return list(numeric)
