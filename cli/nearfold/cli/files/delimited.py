"""CSV and TSV: a column for each dimension, or one column of lists."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import clevercsv
import numpy as np

from nearfold.cli.files import settings
from nearfold.cli.files.cells import MISSING, NumberFormat, kind_of, list_of, unescaped_id
from nearfold.cli.files.heading import Heading, Line
from nearfold.cli.files.layout import PAYLOAD_JSON, SAMPLE_ROWS, Kind, Layout, payload_of
from nearfold.cli.files.source import ReadOptions, Row, Source, as_id, in_batches
from nearfold.cli.files.text import lines
from nearfold.cli.output import UserError

_DIALECT_LINES = 20  # Enough to get past a title, and few enough to be quick on wide rows.
_LONGEST_CELL = 8 << 20  # Above any payload or vector. It stops a stray quote eating the file.
# A list's commas would outvote the delimiter, and CleverCSV refuses a NUL.
_WITHIN_A_CELL = re.compile(r"\[[-+\d.,eE ]*\]|\x00")
_TOTAL = re.compile(r"(grand )?(totals?|sum)\W*", re.IGNORECASE)


def read(path: Path, suffix: str, options: ReadOptions, _cleanup: ExitStack) -> Source:
    delimiter = options.delimiter or (_delimiter(path, options) if suffix == ".csv" else "\t")
    file = _File(path, options.encoding, delimiter)
    sample = [(line, [*map(str.strip, cells)]) for line, cells in islice(file.rows(), SAMPLE_ROWS)]
    if not sample:
        raise UserError("it has no rows")
    heading = Heading.find(sample, options.header)
    body = [(line, cells) for line, cells in sample if line >= heading.first_line]

    def column(name: str) -> list[tuple[int, str]]:
        at = heading.columns[name]
        filled = ((line, cells[at]) for line, cells in body if at < len(cells))
        return [(line, cell) for line, cell in filled if cell.lower() not in MISSING]

    kinds = {
        name: Kind.of_column(kind_of(cell) for _, cell in column(name)) for name in heading.columns
    }
    try:
        layout = Layout.choose(kinds, options)
    except UserError as error:
        raise UserError(f"{error} (read with --delimiter {delimiter!r})") from None
    numbers = (cell for name in (*layout.vector, *layout.payload) for cell in column(name))
    number_format = (
        NumberFormat(options.decimal) if options.decimal else NumberFormat.of(numbers, delimiter)
    )
    table = _Table(file, heading, layout, number_format)
    count, typed, remarks = table.survey()
    titles = [f"Skipped line {line}, above the table." for line in heading.title_lines]
    return Source(
        batches=lambda: in_batches(table.rows(typed)),
        count=count,
        notes=[*titles, *layout.notes(), *remarks],
        settings={"columns": layout.dimension_names()} | settings.beside(path),
        costly=True,
    )


def _delimiter(path: Path, options: ReadOptions) -> str:
    sample = "".join(islice(lines(path, options.encoding), _DIALECT_LINES))
    sample = _WITHIN_A_CELL.sub("0", sample)
    dialect = clevercsv.Detector().detect(sample, delimiters=[",", ";", "\t", "|"])
    if dialect is None:
        raise UserError("cannot tell what separates its columns; give --delimiter")
    return dialect.delimiter or ","  # With one column, there is none.


@dataclass(frozen=True)
class _File:
    path: Path
    encoding: str
    delimiter: str

    def rows(self) -> Iterator[Line]:
        """The rows that are not blank."""
        csv.field_size_limit(_LONGEST_CELL)
        text = lines(self.path, self.encoding)
        reader = csv.reader(text, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        line = 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise UserError(f"line {line} has a misplaced or unclosed quote: {error}") from None


@dataclass(frozen=True)
class _Table:
    file: _File
    heading: Heading
    layout: Layout
    number_format: NumberFormat

    def survey(self) -> tuple[int, set[str], list[str]]:
        """Counts the rows, and finds the payload columns of only numbers or only truth values.

        A column has one type from top to bottom, or a filter would miss some of its rows.
        """
        types: defaultdict[str, Counter[type]] = defaultdict(Counter)
        first_text: dict[str, str] = {}
        count = 0
        for place, cells in self._body():
            count += 1
            for name, cell in self._fields(cells):
                if cell.lower() not in MISSING:
                    kind = type(self.number_format.value(cell))
                    types[name][float if kind is int else kind] += 1
                    if kind is str and name not in first_text:
                        first_text[name] = f"{place} has {cell!r:.40}"
        typed = {name for name, seen in types.items() if len(seen) == 1 and str not in seen}
        remarks = [
            f"Kept {name!r} as text, since {cause}."
            for name, cause in first_text.items()
            if types[name][float] >= types[name][str]
        ]
        return count, typed, remarks

    def rows(self, typed: set[str]) -> Iterator[Row]:
        layout, columns = self.layout, self.heading.columns
        dimensions = [columns[name] for name in layout.vector]
        id_text = unescaped_id if PAYLOAD_JSON in columns else str.strip
        total = np.zeros(len(dimensions))
        for place, cells in self._body():
            if layout.is_list:
                values = list_of(cells[dimensions[0]], place)
                vector = NumberFormat().vector(values, layout.vector, place)
            else:
                values = [cells[at] for at in dimensions]
                vector = self.number_format.vector(values, layout.vector, place)
                if any(map(_TOTAL.fullmatch, cells[:3])) and np.allclose(vector, total, 0.01):
                    raise UserError(f"{place} is a total of the rows above it; remove it")
                with np.errstate(all="ignore"):
                    total += vector
            fields = {
                name: self.number_format.value(cell) if name in typed else cell
                for name, cell in self._fields(cells)
                if name not in typed or cell.lower() not in MISSING
            }
            identity = (
                None if layout.id is None else as_id(id_text(cells[columns[layout.id]]), place)
            )
            yield Row(place, identity, vector, payload_of(fields, place))

    def _fields(self, cells: list[str]) -> Iterator[tuple[str, str]]:
        for name in self.layout.payload:
            if cell := cells[self.heading.columns[name]].strip():
                yield name, cell

    def _body(self) -> Iterator[tuple[str, list[str]]]:
        width = max(self.heading.columns.values()) + 1
        unnamed = set(range(width)).difference(self.heading.columns.values())
        for line, cells in self.file.rows():
            if line < self.heading.first_line:
                continue
            if len(cells) < width or any(map(str.strip, cells[width:])):
                raise UserError(f"the table has {width} columns, but line {line} has {len(cells)}")
            for at in unnamed:
                if cells[at].strip():
                    raise UserError(
                        f"line {line} has a value in column {at + 1}, which has no name"
                    )
            yield f"line {line}", cells
