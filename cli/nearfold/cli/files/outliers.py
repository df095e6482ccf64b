"""Finds the columns whose values set them apart from the dimensions of a vector."""

from collections.abc import Mapping
from itertools import compress, pairwise
from statistics import median
from typing import Any

import numpy as np

from nearfold.cli.files.columns import Column, Kind

_OUT_OF_SCALE = 10  # Times the median column's magnitude.
_SORTED_BY_DESIGN = 6  # Fewer rows than this are too often in order by chance.
_TELLING_ROWS = 10  # With fewer, a dimension too often has one sign by chance.
_USUAL_STEP = 32  # So many columns, or a multiple, are hardly a vector and something else.
_FEWEST_INNER = 6  # Fewer columns do not show how much dimensions differ.
_FALLING = -0.7  # A correlation of spread with position, as among principal components.
_DEAD = 1e-4  # Of the usual spread. Models have dimensions that hardly vary.
_MARGIN = 4  # Ids, labels and scores stand within this many columns of an end.


def counters(columns: Mapping[str, Column]) -> list[str]:
    """The columns that rise from row to row, as ids and times do, unless most columns do."""
    rising = [
        name
        for name, column in columns.items()
        if len(column.numbers) >= _SORTED_BY_DESIGN
        and all(before < after for before, after in pairwise(column.numbers))
    ]
    return rising if 2 * len(rising) < len(columns) else []


def whole_beside_fractions(columns: Mapping[str, Column], by_position: bool) -> list[str]:
    """The columns of whole numbers, unless all are.

    Models have dimensions that are always zero, so `by_position` allows those in the middle.
    """
    whole = [name for name, column in columns.items() if column.kind is Kind.WHOLE]
    middle = {*[*columns][_MARGIN:-_MARGIN]} if by_position else set()
    telling = [name for name in whole if name not in middle or columns[name].magnitude]
    return telling if len(whole) < len(columns) else []


def odd_ends(columns: Mapping[str, Column]) -> list[str]:
    """The columns at either end that look like a label, a measurement or a score."""
    names = list(columns)
    usual = median(column.magnitude for column in columns.values())

    def out_of_scale(column: Column) -> bool:
        like_labels = column.kind is Kind.WHOLE and len(set(column.numbers)) > 1
        small = like_labels and column.magnitude * _OUT_OF_SCALE < usual
        return small or 0 < usual * _OUT_OF_SCALE < column.magnitude

    if ends := [name for name in (names[0], names[-1]) if out_of_scale(columns[name])]:
        return ends
    rows = min(len(column.numbers) for column in columns.values())
    if rows < 2 or len(names) % _USUAL_STEP == 0:
        return []
    with np.errstate(all="ignore"):
        return _unlike_the_rest(names, np.array([each.numbers[:rows] for each in columns.values()]))


def is_unusual_length(count: int) -> bool:
    """Whether so many numbers are likelier a vector and one or two more, as 11 and 386 are."""
    if count % 2:
        return count > 5 and count != 25  # GloVe has vectors of 25.
    return count > 64 and ((count - 2) % 64 == 0 or (count - 2) % 100 == 0)


def _unlike_the_rest(names: list[str], columns: np.ndarray) -> list[str]:
    """`columns` is (columns, rows)."""
    if _has_unit_rows(columns):
        return []
    for ends in ([0], [-1], [0, 1], [-2, -1], [0, -1]):
        if _has_unit_rows(np.delete(columns, ends, axis=0)):
            return [names[at] for at in ends]
    if (rows := columns.shape[1]) < _TELLING_ROWS:
        return []
    steps = np.diff(columns)
    traits: list[Any] = [
        (columns >= 0).all(axis=1),
        (steps <= 0).all(axis=1) | (steps >= 0).all(axis=1),
        [2 * len(set(values)) <= rows for values in columns.tolist()],
        *((columns.round(digits) == columns).all(axis=1) for digits in (1, 2, 3, 4)),
    ]
    for having in ([*compress(names, trait)] for trait in traits):
        if 0 < 3 * len(having) < len(names) and {*names[:2], *names[-2:]}.issuperset(having):
            return having
    return [names[at] for at in _ends_apart(columns)]


def _ends_apart(columns: np.ndarray) -> list[int]:
    """The ends whose mean or spread lies well outside those of all the inner columns.

    Well outside is by a standard deviation or a factor of two, which spares chance, and by twice
    the range of the inner columns besides, which spares models whose dimensions differ.
    """
    if (reach := min(2, (len(columns) - _FEWEST_INNER) // 2)) < 1:
        return []
    spreads = columns.std(axis=1)
    usual = np.median(spreads)
    spreads[spreads < _DEAD * usual] = usual
    apart = np.zeros(len(columns), bool)
    for trait in (columns.mean(axis=1) / usual, np.log2(spreads)):
        low, high = trait[reach:-reach].min(), trait[reach:-reach].max()
        apart |= np.maximum(trait - high, low - trait) > 1 + 2 * (high - low)
    if np.corrcoef(np.arange(len(columns) - reach), np.log2(spreads[reach:]))[0, 1] < _FALLING:
        apart[:reach] &= spreads[:reach] < spreads[reach]  # The first principal components.
    return np.flatnonzero(apart).tolist()


def _has_unit_rows(columns: np.ndarray) -> bool:
    return len(columns) > 1 and bool(np.allclose(np.linalg.norm(columns, axis=0), 1, atol=1e-3))
