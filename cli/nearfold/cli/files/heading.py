"""Finds where a CSV table begins, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from statistics import multimode
from typing import Self

from nearfold.cli.files.columns import Kind
from nearfold.cli.files.source import NoRowsError, Side
from nearfold.cli.output import UserError, listed

Line = tuple[int, list[str]]
"""A row's cells, with the number of the line on which it starts."""

_DATA = (Kind.WHOLE, Kind.REAL, Kind.LIST)
_COMMENT = re.compile(r"^#+\s*+(?!of\b|$)")  # As `np.savetxt` begins a header. Not "# of rooms".
_ID_NAME = re.compile(r"(.*_)?(ids?|name|key)|filename", re.IGNORECASE)
_BETWEEN_NAMES = (r"\s*[,;|\t]\s*", r"\s+")


@dataclass(frozen=True)
class Heading:
    """A table's header, and the title lines above it."""

    columns: dict[str, int]
    """Each column's name, in lower case, and its position."""
    first_line: int
    """The line on which the first row of data starts."""
    title_lines: list[int]
    keeps_empty_rows: bool = False
    """Whether a row of empty cells is a row, as where a payload's only field is missing."""

    @classmethod
    def find(cls, sample: Sequence[Line], header: bool | None) -> Self:
        """Finds it in `sample`: the first rows that are not blank, with their cells stripped."""
        usual = max(multimode(_filled(cells) for _, cells in sample))
        sample = _with_comments_split(sample, usual, header)
        start = next(at for at, (_, cells) in enumerate(sample) if not _is_title(cells, usual))
        (line, top), body = sample[start], [cells for _, cells in sample[start + 1 :]]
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

    @classmethod
    def of_side_file(
        cls, sample: Sequence[Line], rows: Iterable[Line], side: Side, asked: bool | None
    ) -> Self:
        """Finds it where the number of vectors can settle what the first rows leave open.

        `asked` is from --header. It is meant for the vectors' file first, so it only breaks a tie.
        """
        top = sample[0][1]
        filled, empty = 0, []
        for line, cells in rows:
            filled += any(cells)
            if len(cells) >= len(top) and not any(cells):
                empty.append(line)
        has_data = all(top) and _has_data(top)
        is_id = side.role == "id" and len(top) == 1 and not _ID_NAME.fullmatch(top[0])
        header = None
        if (has_data or is_id) and "id" not in map(str.lower, top):
            if filled == side.count():
                header = False
            elif top == ["0"]:  # As pandas names a series.
                header = True
            elif has_data:
                header = asked
        heading = cls.find(sample, header)
        above = [line for line, _ in sample if line < heading.first_line]
        empty = [line for line in empty if line > max(above, default=0)]
        if empty and filled - len(above) + len(empty) == side.count():
            first_line = min(heading.first_line, empty[0])
            return replace(heading, first_line=first_line, keeps_empty_rows=True)
        return heading


def is_comment(text: str) -> bool:
    """Whether a line begins as `np.savetxt` begins those above a table."""
    return text.startswith("# ") and bool(_COMMENT.match(text))


def _with_comments_split(sample: Sequence[Line], usual: int, header: bool | None) -> Sequence[Line]:
    """Splits the comments above a table: into names if there is one for each column, or not at all.

    The names need not be parted as the numbers are, since `np.savetxt` takes any text.
    """
    comments = [*takewhile(lambda row: is_comment(_text(row[1])), sample)]
    if not comments or not (rows := sample[len(comments) :]):
        return sample
    titles = [(line, [_text(cells)]) for line, cells in comments]
    line, cells = comments[-1]
    widths = (usual, len(rows[0][1]))
    marked, spaced = (re.split(mark, _text(cells)[2:].strip()) for mark in _BETWEEN_NAMES)
    if cells[0] != "#" and len(cells) in widths:
        titles[-1] = line, cells
    elif header is not False and _has_data(rows[0][1]):
        # Names that miss a column or two are a faulty header, and must not pass as a title.
        if len(marked) in widths or len(marked) > max(2, usual - 3):
            titles[-1] = line, marked
        elif len(spaced) in widths:
            titles[-1] = line, spaced
    return [*titles, *rows]


def _has_data(cells: Sequence[str]) -> bool:
    return any(Kind.of_text(cell) in _DATA for cell in cells)


def _text(cells: Sequence[str]) -> str:
    """A row as one line. A lone # is the first cell where spaces part them."""
    return (" " if cells[0] == "#" else ",").join(cells)


def _filled(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def _is_title(cells: Sequence[str], usual: int) -> bool:
    """Whether a row is a title, or a name and its value. A short row of data never is."""
    if _filled(cells) >= usual or Kind.of_text(next(filter(None, cells))) in _DATA:
        return False
    if len(cells) == usual == 2 and not cells[0]:  # As pandas heads an index and one column.
        return False
    return _filled(cells) <= 2 and (_filled(cells) == 1 or bool(cells[0]))


def _is_header(line: int, top: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    data = [cell for cell in top if Kind.of_text(cell) in _DATA]
    if not data:
        return True
    counting = any(data == [str(first + at) for at in range(len(data))] for first in (0, 1))
    if counting:  # As pandas names the columns of an array.
        kinds = {Kind.of_text(cell) for cells in body for cell in cells}
        if kinds & {Kind.REAL, Kind.LIST} or not top[0] or "id" in map(str.lower, top):
            return True
    elif len(data) == _filled(top):
        return False
    raise UserError(
        f"line {line} could be a header or data; say which with --header or --no-header"
    )
