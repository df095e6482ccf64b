"""Finds where a CSV table begins, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import multimode
from typing import Self

from nearfold.cli.files.columns import Kind
from nearfold.cli.files.source import NoRowsError
from nearfold.cli.output import UserError, listed

Line = tuple[int, list[str]]
"""A row's cells, with the number of the line on which it starts."""

_DATA = (Kind.WHOLE, Kind.REAL, Kind.LIST)
_COMMENT = re.compile(r"^#+\s*+(?!of\b|$)")  # As `np.savetxt` begins a header. Not "# of rooms".


@dataclass(frozen=True)
class Heading:
    """A table's header, and the title lines above it."""

    columns: dict[str, int]
    """Each column's name, in lower case, and its position."""
    first_line: int
    """The line on which the first row of data starts."""
    title_lines: list[int]

    @classmethod
    def find(cls, sample: Sequence[Line], header: bool | None) -> Self:
        """Finds it in `sample`: the first rows that are not blank, with their cells stripped."""
        usual = max(multimode(_filled(cells) for _, cells in sample))
        start = next(at for at, (_, cells) in enumerate(sample) if not _is_title(cells, usual))
        (line, top), body = sample[start], [cells for _, cells in sample[start + 1 :]]
        if top[0] == "#" and body and len(top) == len(body[0]) + 1:  # Where spaces part the cells.
            top = top[1:]
        counts = any(cell.startswith("#") for cell in top[1:])  # As in "# beds, # baths".
        if header is not False and not counts and _COMMENT.match(top[0]):
            uncommented = [_COMMENT.sub("", top[0]), *top[1:]]
            top = uncommented if header or _is_header(line, uncommented, body) else top
        titles = [number for number, _ in sample[:start]]
        if not (_is_header(line, top, body) if header is None else header):
            return cls({str(at + 1): at for at, cell in enumerate(top) if cell}, line, titles)
        if not body:
            raise NoRowsError("it has a header but no rows")
        used = {at for cells in body for at, cell in enumerate(cells) if cell}
        named = [(name.lower(), at) for at, name in enumerate(top) if name or at in used]
        for name, at in named[1:]:
            if not name:
                raise UserError(f"line {line} gives column {at + 1} no name; name or remove it")
        if twice := [name for name, n in Counter(name for name, _ in named).items() if n > 1]:
            raise UserError(f"line {line} has more than one column called {listed(twice)}")
        return cls(dict(named), sample[start + 1][0], titles)


def _filled(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def _is_title(cells: Sequence[str], usual: int) -> bool:
    """Whether a row is a title, or a name and its value. A short row of data never is."""
    if _filled(cells) >= usual or Kind.of_text(next(filter(None, cells))) in _DATA:
        return False
    return _filled(cells) <= 2 and (_filled(cells) == 1 or bool(cells[0]))


def _is_header(line: int, top: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    data = [cell for cell in top if Kind.of_text(cell) in _DATA]
    if not data:
        return True
    counting = any(data == [str(first + at) for at in range(len(data))] for first in (0, 1))
    if counting:  # As pandas names the columns of an array.
        fractions = any(Kind.of_text(cell) is Kind.REAL for cells in body for cell in cells)
        if fractions or not top[0] or "id" in map(str.lower, top):
            return True
    elif len(data) == _filled(top):
        return False
    raise UserError(
        f"line {line} could be a header or data; say which with --header or --no-header"
    )
