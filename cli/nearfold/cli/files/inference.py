"""Finds the vector among a table's columns, or asks for it where there is room for doubt."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from nearfold.cli.files import outliers
from nearfold.cli.files.columns import Column, Kind
from nearfold.cli.output import UserError, listed

_VECTOR_WORD = r"(vec|vectors?|emb|embeddings?)"
_VECTOR_NAME = re.compile(rf"(.*[\W_])?{_VECTOR_WORD}|.*embeddings?", re.IGNORECASE)
_LOOSE_NAMES = {"v", "values", "features"}  # Often the vector, but not beside a better claim.
_NEVER_DIMENSIONS = re.compile(r"(.*[_ ])?(id|label|class|target|category|index)")
_SELDOM_DIMENSIONS = re.compile(
    r"#|.*id|(.*[\W_])?(ids|idx|key|no\.?|nr|number|row|rank|labels|cluster|group|fold|split|page"
    r"|year|date|time|timestamp|ts|(created|updated)(_at)?|price|score|rating|zip|code|sku|version)"
)
_NUMBERED = re.compile(r"(\D*)(\d{1,9})(\D*)")
_SHORTEST_EMBEDDING = 8  # A shorter list may as well be a box, a colour or a place.


def inferred_vector(columns: Mapping[str, Column], dim: int | None) -> list[str]:
    """The vector's columns, in order. `dim` is the length that it must have, if that is known."""
    lists = [name for name, column in columns.items() if column.kind is Kind.LIST]
    named = [name for name, column in columns.items() if is_named_as_vector(name, column)]
    plainly = [name for name in named if re.fullmatch(_VECTOR_WORD, name.lower())]
    if len(best := plainly or named) == 1 and best[0] in lists:
        return best
    if not lists:
        best += [name for name in columns if name.lower() == "features"]
    if unread := [name for name in best if name not in lists]:
        raise _unclear(f"{unread[0]!r} does not hold lists of numbers, such as [0.5, 1.5]")
    loose = [name for name in lists if name.lower() in _LOOSE_NAMES]
    lists = best or loose or [name for name in lists if not columns[name].mistyped] or lists
    if len(lists) > 1:
        raise _unclear(f"several columns hold lists of numbers: {listed(lists)}")

    numeric = {
        name: column
        for name, column in columns.items()
        if column.kind not in (Kind.OTHER, Kind.LIST)
        and not _NEVER_DIMENSIONS.fullmatch(name.lower())
    }
    # A bare number is only a position, so it does not make a column of text a dimension.
    runs = series(name for name in columns if name in numeric or not name.isdigit())
    runs = [run for run in runs if not numeric.keys().isdisjoint(run)]
    if lists:
        vector, length = lists, columns[lists[0]].length
        doubt = _doubt_of_list(lists[0], columns, numeric, runs)
    else:
        vector = _dimensions(columns, numeric, runs)
        length = len(vector)
        doubt = _doubt_of_dimensions(vector, columns, numeric)
    for name, column in columns.items():
        if name not in vector and column.length >= max(length, 3):
            doubt = f"the vector could be {listed(vector)}, or lie within {name!r}"
    if doubt and length != dim:
        raise _unclear(doubt)
    return vector


def is_vector_name(name: str) -> bool:
    return bool(_VECTOR_NAME.fullmatch(name))


def is_named_as_vector(name: str, column: Column) -> bool:
    """Whether a column's name says that it is the vector. `has_embedding` only speaks of one."""
    is_count = column.kind is Kind.WHOLE and not re.fullmatch(_VECTOR_WORD, name.lower())
    return is_vector_name(name) and not is_count and not column.is_yes_or_no


def claims_vector(name: str, column: Column) -> bool:
    """Whether a column's name gives it any claim to be the vector."""
    is_loose = column.kind is Kind.LIST and name.lower() in _LOOSE_NAMES
    return is_loose or is_named_as_vector(name, column)


def series(names: Iterable[str]) -> list[list[str]]:
    """Each group of names that differ only in a number, such as x0 and x1, in its order."""
    groups: defaultdict[tuple[str, str], list[tuple[int, str]]] = defaultdict(list)
    for name in names:
        if parts := _NUMBERED.fullmatch(name.lower()):
            groups[parts[1], parts[3]].append((int(parts[2]), name))
    return [[name for _, name in sorted(group)] for group in groups.values() if len(group) > 1]


def _unclear(why: str) -> UserError:
    return UserError(f"{why}; name the vector with --vector-columns, such as 'a,b' or 'a..z'")


def _dimensions(
    columns: Mapping[str, Column], numeric: Mapping[str, Column], runs: list[list[str]]
) -> list[str]:
    """The one numbered series, or the one named like `emb_0`, or else every numeric column."""
    if not numeric:
        raise _unclear(f"found no numbers under {listed([*columns])}")
    best = [run for run in runs if is_vector_name(_letters(run[0]))] or runs
    if len(best) == 1 and len(best[0]) > len(numeric.keys() - best[0]):
        return best[0]
    if runs:
        raise _unclear(f"the vector could be {listed(runs[0])}, or all of {listed([*numeric])}")
    if doubtful := [name for name, column in numeric.items() if column.kind is Kind.DOUBTFUL]:
        raise _unclear(f"the values of {listed(doubtful)} are not plain numbers")
    if doubt := _whole_beside_fractions(numeric, by_position=False):
        raise _unclear(doubt)
    return list(numeric)


def _doubt_of_list(
    name: str, columns: Mapping[str, Column], numeric: Mapping[str, Column], runs: list[list[str]]
) -> str | None:
    """Why a column of lists, whose name does not say that it is the vector, may not be."""
    column = columns[name]
    if runs or len(numeric) >= max(2, column.length):
        return f"the vector could be {name!r}, or {listed(runs[0] if runs else [*numeric])}"
    like_an_embedding = column.has_fractions and column.length >= _SHORTEST_EMBEDDING
    if like_an_embedding or name.lower() in _LOOSE_NAMES or len(columns) == 1:
        return None
    return f"the lists in {name!r} could be the vector or payload"


def _doubt_of_dimensions(
    vector: list[str], columns: Mapping[str, Column], numeric: Mapping[str, Column]
) -> str | None:
    """Why these columns may be too many or too few."""
    chosen = {name: columns[name] for name in vector}
    if all(map(str.isdigit, vector)):
        return _doubt_of_positions(chosen)
    if series(vector) != [vector]:
        odd = [n for n in vector if _SELDOM_DIMENSIONS.fullmatch(n.lower()) or is_vector_name(n)]
        return _could_be_payload(odd or outliers.counters(chosen))
    others = [name for name in numeric if name not in chosen]
    stem, start = _letters(vector[0]), int(re.sub(r"\D", "", vector[0]))
    # A series that starts late, such as sales2020, may be no vector, or may have lost its head.
    return _could_be_payload([name for name in others if start > 1 or _letters(name) == stem])


def _doubt_of_positions(columns: Mapping[str, Column]) -> str | None:
    """Looks for an id, a label or a measurement among columns that have no names to go by."""
    names = list(columns)
    if len(names) < 3:  # Without one of them, no vector would be left.
        return None
    for before, after in pairwise(names):
        if int(after) != int(before) + 1:
            return f"the numbers in {before!r} and {after!r} do not stand side by side"
    if doubt := _whole_beside_fractions(columns, by_position=True):
        return doubt
    if odd := outliers.counters(columns) or outliers.odd_ends(columns):
        return _could_be_payload(odd)
    if outliers.is_unusual_length(len(names)):
        return f"its {len(names)} numbers a row could be a shorter vector and something else"
    return None


def _whole_beside_fractions(columns: Mapping[str, Column], by_position: bool) -> str | None:
    whole = outliers.whole_beside_fractions(columns, by_position)
    return f"the whole numbers in {listed(whole)} could be dimensions or payload" if whole else None


def _could_be_payload(names: Sequence[str]) -> str | None:
    return f"{listed(names)} could be dimensions or payload" if names else None


def _letters(name: str) -> str:
    return "".join(filter(str.isalpha, name.lower()))
