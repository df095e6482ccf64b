"""Splits a CSV file into cells, a block of lines at a time.

Arrow reads a block that keeps to RFC 4180. It knows no line numbers and forgives stray quotes, so
any other block goes to the standard library's reader, which also finds the line of an error.
"""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from nearfold.cli.files.cells import NumberFormat
from nearfold.cli.files.heading import Heading, Line
from nearfold.cli.files.source import BATCH_ROWS, grouped, prefetched
from nearfold.cli.files.text import lines
from nearfold.cli.output import UserError

BLOCK_CHARACTERS = 8 << 20
_BLOCK_LINES = 1 << 15  # Short lines take far more memory than their characters do.
_LONGEST_CELL = 8 << 20  # Above any payload or vector. It stops a stray quote eating the file.


def records(
    text: Iterable[str], delimiter: str, quoted: bool, first_line: int = 1
) -> Iterator[Line]:
    """The rows of some lines, blank ones too. It takes no line before it needs it."""
    csv.field_size_limit(_LONGEST_CELL)
    quote = '"' if quoted else None
    reader = csv.reader(
        text, delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=True
    )
    line = first_line
    try:
        for cells in reader:
            yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise UserError(f"line {line} has a misplaced or unclosed quote: {error}") from None


@dataclass(frozen=True)
class Block:
    """Some rows of a table, none of them blank."""

    lines: list[int]
    """The line on which each row starts."""
    texts: dict[str, list[str]]
    numbers: NDArray[np.floating[Any]]
    """(rows, columns read as numbers)."""

    @classmethod
    def joined(cls, blocks: Sequence[Self]) -> Self:
        texts = {name: [t for each in blocks for t in each.texts[name]] for name in blocks[0].texts}
        numbers = np.concatenate([each.numbers for each in blocks])
        return cls([line for each in blocks for line in each.lines], texts, numbers)


@dataclass(frozen=True)
class Body:
    """The rows beneath a heading."""

    path: Path
    encoding: str
    delimiter: str
    heading: Heading
    width: int
    """The cells in the first row, with any empty ones after the last column."""
    number_format: NumberFormat
    quoted: bool = True

    def blocks(self, texts: Sequence[str], numbers: Sequence[str] = ()) -> Iterator[Block]:
        """Reads the columns `texts` as they are, and the columns `numbers` as a matrix."""
        return prefetched(self._blocks(texts, numbers))

    def _blocks(self, texts: Sequence[str], numbers: Sequence[str]) -> Iterator[Block]:
        line = self.heading.first_line
        rest = islice(lines(self.path, self.encoding), line - 1, None)
        held: list[str] = []
        while held := _topped_up(held, rest):
            if self.quoted and (found := self._in_bulk(held, line, texts, numbers)):
                block, used = found
                yield block
            else:
                rows = self._row_by_row(held, rest, line, texts, numbers)
                yield from map(Block.joined, grouped(rows, lambda _: BATCH_ROWS))
                used = len(held)
            held, line = held[used:], line + used

    def _in_bulk(
        self, held: list[str], line: int, texts: Sequence[str], numbers: Sequence[str]
    ) -> tuple[Block, int] | None:
        """The whole rows in `held`, and how many lines they take. None if any is irregular."""
        encoded = [*map(str.encode, held)]
        data, ends = b"".join(encoded), np.cumsum([*map(len, encoded)])
        quotes = np.flatnonzero(np.frombuffer(data, np.uint8) == ord('"'))
        last_lines = np.flatnonzero(quotes.searchsorted(ends) % 2 == 0)
        if not len(last_lines) or held[0].startswith("\ufeff"):  # Arrow would drop the mark.
            return None
        size = ends[last_lines[-1]]
        if not _only_around_cells(quotes[quotes < size], data, self.delimiter):
            return None
        starts = [at for at in [0, *(last_lines[:-1] + 1).tolist()] if held[at][0] not in "\r\n"]
        blank = re.compile(rf'[\s"{re.escape(self.delimiter)}]*')
        if any(blank.fullmatch(held[at]) for at in starts):
            return None
        places = {name: str(at) for name, at in self.heading.columns.items()}
        unnamed = {*map(str, range(self.width))}.difference(places.values())
        types = dict.fromkeys([*unnamed, *map(places.get, texts)], pa.string())
        types |= dict.fromkeys(map(places.get, numbers), pa.float32())
        try:
            table = self._parsed(memoryview(data)[:size], types)
        except (ValueError, KeyError):
            return None
        cells = {name: table[places[name]].to_pylist() for name in texts}
        if len(table) != len(starts) or any(any(table[at].to_pylist()) for at in unnamed):
            return None
        matrix = np.empty((len(numbers), len(table)), np.float32)
        for row, name in zip(matrix, numbers, strict=True):
            row[:] = table[places[name]].to_numpy()
        if not np.isfinite(matrix).all():  # The error needs the value as written.
            return None
        return Block([line + at for at in starts], cells, matrix.T.copy()), int(last_lines[-1]) + 1

    def _parsed(self, data: memoryview, types: dict[Any, Any]) -> Any:
        names = [*map(str, range(self.width))]
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data)),
            pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[],
                decimal_point=self.number_format.decimal,
            ),
        )

    def _row_by_row(
        self,
        held: list[str],
        rest: Iterator[str],
        line: int,
        texts: Sequence[str],
        numbers: Sequence[str],
    ) -> Iterator[Block]:
        """Yields each row that starts in `held`, to which it adds the rest of the last one."""
        columns = self.heading.columns
        width = max(columns.values()) + 1
        unnamed = set(range(width)).difference(columns.values())

        waiting = deque(held)

        def taken() -> Iterator[str]:
            while waiting:
                yield waiting.popleft()
            for text in rest:
                held.append(text)
                yield text

        for at, cells in records(taken(), self.delimiter, self.quoted, line):
            if any(map(str.strip, cells)):
                if len(cells) < width or any(map(str.strip, cells[width:])):
                    raise UserError(
                        f"the table has {width} columns, but line {at} has {len(cells)}"
                    )
                if stray := [place + 1 for place in unnamed if cells[place].strip()]:
                    raise UserError(
                        f"line {at} has a value in column {stray[0]}, which has no name"
                    )
                values = [cells[columns[name]] for name in numbers]
                vector = self.number_format.vector(values, numbers, f"line {at}")
                yield Block([at], {name: [cells[columns[name]]] for name in texts}, vector[None])
            if not waiting:
                return


def _topped_up(held: list[str], rest: Iterator[str]) -> list[str]:
    size = 0
    for text in islice(rest, _BLOCK_LINES):
        held.append(text)
        if (size := size + len(text)) >= BLOCK_CHARACTERS:
            break
    return held


def _only_around_cells(quotes: NDArray[np.intp], data: bytes, delimiter: str) -> bool:
    """Whether each quote, given by its offset, begins or ends a cell, or is doubled within one."""
    outside = np.concatenate([quotes[::2] - 1, quotes[1::2] + 1])
    neighbours = np.frombuffer(data, np.uint8)[outside[(outside >= 0) & (outside < len(data))]]
    return not neighbours.tobytes().translate(None, f'"\r\n{delimiter}'.encode())
