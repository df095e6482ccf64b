"""CSV and TSV: a column for each dimension, or one column of lists."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import filterfalse, islice, repeat
from pathlib import Path
from typing import Any

import clevercsv
import numpy as np

from nearfold.cli.files.cells import MISSING, NumberFormat, typed_id, unescaped_id, vector_of
from nearfold.cli.files.columns import SAMPLE_ROWS, Column, looks_typed
from nearfold.cli.files.heading import Heading, Line, is_comment
from nearfold.cli.files.layout import PAYLOAD_JSON, Layout, payload_of
from nearfold.cli.files.records import Block, Body, records
from nearfold.cli.files.source import (
    NoRowsError,
    ReadOptions,
    Row,
    Source,
    in_batches,
)
from nearfold.cli.files.text import lines
from nearfold.cli.output import UserError

_TABBED = (".tsv", ".tab")
_DIALECT_LINES = 20  # Enough to get past a title, and few enough to be quick on wide rows.
# The commas and quotes of a list or an object would mislead CleverCSV, and it refuses a NUL.
_WITHIN_A_CELL = re.compile(r'"[\[{](?:[^"]++|"")*+"|\[[-+\d.,eE ]*\]|\x00')
_SPACED = re.compile(r"(?m)^[^\[(\n]*\d +-?\d[-+.\deE ]*\r?$")  # As `np.savetxt` writes.
_TOTAL = re.compile(r" *(grand )?(totals?|sum)\W*", re.IGNORECASE)
_TOTAL_COLUMNS = 3  # The word stands in one of the first few.
_SAME_TYPE: dict[type, type] = {int: float, dict: list}


def read(path: Path, suffix: str, options: ReadOptions, _cleanup: ExitStack) -> Source:
    delimiter = options.delimiter or ("\t" if suffix in _TABBED else _delimiter(path, options))

    def stripped() -> Iterator[Line]:
        every = records(lines(path, options.encoding), delimiter, options.quoted)
        return ((line, [*map(str.strip, cells)]) for line, cells in every)

    sample = [*islice((row for row in stripped() if any(row[1])), SAMPLE_ROWS)]
    if not sample:
        raise NoRowsError("it has no rows")
    if options.side:
        heading = Heading.of_side_file(sample, stripped(), options.side, options.header)
    else:
        heading = Heading.find(sample, options.header)
    sample = [(line, cells) for line, cells in sample if line >= heading.first_line]
    body = Body(
        path,
        options.encoding,
        delimiter,
        heading,
        len(sample[0][1]),
        NumberFormat(),
        options.quoted,
    )

    def filled(name: str) -> list[tuple[int, str]]:
        at = heading.columns[name]
        present = ((line, cells[at]) for line, cells in sample if at < len(cells))
        return [(line, cell) for line, cell in present if cell.lower() not in MISSING]

    columns = {name: Column.of_cells([c for _, c in filled(name)]) for name in heading.columns}
    try:
        layout = Layout.choose(columns, options, partial(_cells, body))
    except UserError as error:
        raise UserError(f"{error} (read with --delimiter {delimiter!r})") from None
    numbers = (cell for name in (*layout.vector, *layout.payload) for cell in filled(name))
    number_format = (
        NumberFormat(options.decimal) if options.decimal else NumberFormat.of(numbers, delimiter)
    )
    body = replace(body, number_format=number_format)
    count, typed, remarks = _survey(body, [n for n in layout.payload if n != PAYLOAD_JSON])
    titles = [f"Skipped line {line}, above the table." for line in heading.title_lines]

    return Source(
        batches=lambda: in_batches(_rows(body, layout, typed)),
        count=count,
        notes=[*titles, *layout.notes(), *remarks],
        settings={"columns": layout.dimension_names()},
        roles=layout.roles(),
        typed=typed,
        costly=True,
    )


def _delimiter(path: Path, options: ReadOptions) -> str:
    first = [*islice(lines(path, options.encoding), _DIALECT_LINES)]
    sample = _WITHIN_A_CELL.sub("0", "".join([*filterfalse(is_comment, first)] or first))
    dialect = clevercsv.Detector().detect(sample, delimiters=[",", ";", "\t", "|"])
    if dialect is None:
        raise UserError("cannot tell what separates its columns; give --delimiter")
    spaced = not dialect.delimiter and _SPACED.search(sample)
    return " " if spaced else dialect.delimiter or ","  # With one column, there is none.


def _cells(body: Body, name: str) -> Iterator[str]:
    return (cell.strip() for block in body.blocks([name]) for cell in block.texts[name])


def _survey(body: Body, names: list[str]) -> tuple[int | None, dict[str, bool], list[str]]:
    """The count of rows, whether each column is typed, and remarks on those that nearly are.

    A column has one type from top to bottom, or a filter would miss some of its rows.
    """
    if not names:
        return None, {}, []
    types: defaultdict[str, Counter[type]] = defaultdict(Counter)
    lookalikes: Counter[str] = Counter()
    first_text: dict[str, str] = {}
    count = 0
    for block in body.blocks(names):
        count += len(block.lines)
        for name in names:
            cells = [*map(str.strip, block.texts[name])]
            for cell, times in Counter(cells).items():
                if cell.lower() not in MISSING:
                    kind = type(body.number_format.value(cell))
                    types[name][_SAME_TYPE.get(kind, kind)] += times
                    lookalikes[name] += times * (kind is not str or looks_typed(cell))
                    if kind is str and name not in first_text:
                        first_text[name] = f"line {block.lines[cells.index(cell)]} has {cell!r:.40}"
    typed = {name: len(seen) == 1 and str not in seen for name, seen in types.items()}
    remarks = [
        f"Kept {name!r} as text, since {first_text.get(name, 'its cells differ in type')}."
        for name, seen in types.items()
        if not typed[name] and 2 * lookalikes[name] >= seen.total()
    ]
    return count, typed, remarks


def _rows(body: Body, layout: Layout, typed: dict[str, bool]) -> Iterator[Row]:
    columns = body.heading.columns
    numbers = [] if layout.is_list else layout.vector
    leading = [name for name in islice(columns, _TOTAL_COLUMNS) if name not in layout.vector]
    wanted = {layout.id, *leading, *layout.payload, *layout.vector}.difference(numbers)
    is_export = PAYLOAD_JSON in columns
    total = np.zeros(len(numbers))
    for block in body.blocks([name for name in columns if name in wanted], numbers):
        places = [f"line {line}" for line in block.lines]
        vectors: Any = block.numbers
        if layout.is_list:
            vectors = map(partial(vector_of, *layout.vector), block.texts[layout.vector[0]], places)
        elif numbers:
            with np.errstate(all="ignore"):
                _refuse_totals(block, leading, total)
                total += block.numbers.sum(axis=0, dtype=float)
        ids: Any = repeat(None)
        if layout.id is not None:
            cells = block.texts[layout.id]
            if is_export:
                ids = map(unescaped_id, cells, places)
            else:
                ids = map(typed_id, map(str.strip, cells), places)
        fields: list[dict[str, Any]] = [{} for _ in places]
        for name in layout.payload:
            cells = [*map(str.strip, block.texts[name])]
            if typed.get(name):
                distinct = (cell for cell in set(cells) if cell.lower() not in MISSING)
                values = {cell: body.number_format.value(cell) for cell in distinct}
            else:
                values = {cell: cell for cell in cells if cell}
            for row, cell in zip(fields, cells, strict=True):
                if cell in values:
                    row[name] = values[cell]
        yield from map(Row, places, ids, vectors, map(payload_of, fields, places))


def _refuse_totals(block: Block, leading: list[str], above: np.ndarray) -> None:
    """Refuses a row of totals. `above` is the sum of the rows before the block."""
    for name in leading:
        for row, cell in enumerate(block.texts[name]):
            if _TOTAL.fullmatch(cell):
                total = above + block.numbers[:row].sum(axis=0, dtype=float)
                if np.allclose(block.numbers[row], total, 0.01):
                    line = block.lines[row]
                    raise UserError(f"line {line} is a total of the rows above it; remove it")
