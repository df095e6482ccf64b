"""Splits a CSV file into cells, a block of lines at a time.

Arrow reads a block that keeps to RFC 4180. It knows no line numbers and forgives stray quotes, so
any other block goes to the standard library's reader, which also finds the line of an error.
"""

import csv
import re
from codecs import BOM_UTF8
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from nearfold.cli.files.cells import NumberFormat
from nearfold.cli.files.heading import Heading, Line
from nearfold.cli.files.source import BATCH_ROWS, grouped, prefetched
from nearfold.cli.files.text import chunks, split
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
    """Some rows of a table."""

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
        rest, line = chunks(self.path, self.encoding, BLOCK_CHARACTERS), self.heading.first_line
        held = _without_lines(line - 1, rest)
        while held := held + (next(rest, b"") if len(held) < BLOCK_CHARACTERS else b""):
            if self.quoted and (found := self._in_bulk(held, line, texts, numbers)):
                block, used, size = found
                yield block
            else:
                waiting = _Lines(held, rest)
                rows = self._row_by_row(waiting, line, texts, numbers)
                yield from map(Block.joined, grouped(rows, lambda _: BATCH_ROWS))
                used, size = waiting.taken, len(held)
            held, line = held[size:], line + used

    def _in_bulk(
        self, data: bytes, line: int, texts: Sequence[str], numbers: Sequence[str]
    ) -> tuple[Block, int, int] | None:
        """The first whole rows, and the lines and bytes they take. None if any is irregular."""
        codes = np.frombuffer(data, np.uint8)
        marks = np.flatnonzero(codes <= ord('"'))  # One pass finds the line ends and the quotes.
        quotes, feeds, returns = (marks[codes[marks] == code] for code in b'"\n\r')
        ends = np.union1d(feeds + 1, [len(data)])[:_BLOCK_LINES]
        last_lines = np.flatnonzero(quotes.searchsorted(ends) % 2 == 0)
        if not len(last_lines) or data.startswith(BOM_UTF8):  # Arrow would drop the mark.
            return None
        size = int(ends[last_lines[-1]])
        has_bare_returns = not np.isin(returns + 1, feeds).all()
        if has_bare_returns or not _only_around_cells(quotes[quotes < size], data, self.delimiter):
            return None
        offsets = [0, *ends.tolist()]
        firsts = [0, *(last_lines[:-1] + 1).tolist()]
        starts = [at for at in firsts if data[offsets[at]] not in b"\r\n"]
        blank = re.compile(rb'[\s\x1c-\x1f\x80-\xff"%b]*' % re.escape(self.delimiter.encode()))
        if any(blank.fullmatch(data, offsets[at], offsets[at + 1]) for at in starts):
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
        matrix = np.empty((len(table), 0), np.float32)
        if numbers and starts:
            columns = table.select([*map(places.get, numbers)]).combine_chunks()
            matrix = columns.to_batches()[0].to_tensor().to_numpy()
        if not np.isfinite(matrix).all():  # The error needs the value as written.
            return None
        block = Block([line + at for at in starts], cells, matrix)
        return block, int(last_lines[-1]) + 1, size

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
        waiting: "_Lines",
        line: int,
        texts: Sequence[str],
        numbers: Sequence[str],
    ) -> Iterator[Block]:
        """Yields rows until one ends where a chunk of lines does."""
        columns, keeps_empty = self.heading.columns, self.heading.keeps_empty_rows
        width = max(columns.values()) + 1
        unnamed = set(range(width)).difference(columns.values())
        for at, cells in records(waiting, self.delimiter, self.quoted, line):
            if any(map(str.strip, cells)) or (keeps_empty and len(cells) >= width):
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
            if not waiting.held:
                return


class _Lines:
    """The lines of a chunk, and of the next ones if a row goes on into them."""

    def __init__(self, chunk: bytes, rest: Iterator[bytes]) -> None:
        self.held: deque[str] = deque()
        self.taken = 0
        self._chunks = chain([chunk], rest)

    def __iter__(self) -> Iterator[str]:
        for chunk in self._chunks:
            self.held.extend(split(chunk.decode()))
            while self.held:
                self.taken += 1
                yield self.held.popleft()


def _without_lines(count: int, rest: Iterator[bytes]) -> bytes:
    """Takes chunks until it has passed `count` lines, and returns what is left of the last."""
    waiting = _Lines(b"", rest)
    deque(islice(waiting, count), 0)
    return "".join(waiting.held).encode()


def _only_around_cells(quotes: NDArray[np.intp], data: bytes, delimiter: str) -> bool:
    """Whether each quote, given by its offset, begins or ends a cell, or is doubled within one."""
    outside = np.concatenate([quotes[::2] - 1, quotes[1::2] + 1])
    neighbours = np.frombuffer(data, np.uint8)[outside[(outside >= 0) & (outside < len(data))]]
    return not neighbours.tobytes().translate(None, f'"\r\n{delimiter}'.encode())
