"""JSON Lines: an object, or a bare list of numbers, on each line."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from nearfold.cli.files import lists, settings
from nearfold.cli.files.columns import SAMPLE_ROWS, Column, Kind
from nearfold.cli.files.inference import VECTOR_NAME
from nearfold.cli.files.layout import Layout, payload_of
from nearfold.cli.files.source import ReadOptions, Row, Source, as_id, in_batches
from nearfold.cli.files.text import lines
from nearfold.cli.output import UserError

_NUMBERS = {int, float}
_BARE = "vector"  # The name of a line that is only a list.
_decode = msgspec.json.Decoder().decode
_decode_raw = msgspec.json.Decoder(msgspec.Raw).decode
_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
# Python writes a missing value as NaN, which is not JSON.
_decode_pythons = json.JSONDecoder(
    parse_constant=lambda word: None if word == "NaN" else float(word)
).decode


def read(path: Path, _suffix: str, options: ReadOptions, _cleanup: ExitStack) -> Source:
    sample = defaultdict(list)
    for _, fields in islice(_objects(path, options), SAMPLE_ROWS):
        for name, value in fields.items():
            sample[name].append(value)
    if not sample:
        raise UserError("it has no rows")

    def numbers_rows(name: str) -> bool:
        values = (fields.get(name) for _, fields in _objects(path, options))
        return all(value == row for row, value in enumerate(values))

    columns = {name: Column.of_values(values) for name, values in sample.items()}
    layout = Layout.choose(columns, options, numbers_rows)

    @lru_cache(1024)
    def is_kept(name: str) -> bool:
        if name in layout.left_out or options.ignores(name):
            return False
        if name not in columns:
            _refuse_late(name, layout, options)
        return True

    def rows() -> Iterator[Row]:
        for place, fields in _objects(path, options, layout.vector[0] if layout.is_list else None):
            identity = None if layout.id is None else as_id(fields.pop(layout.id, None), place)
            try:
                values = [*map(fields.pop, layout.vector)]
            except KeyError as missing:
                raise UserError(f"{place} has no {missing}") from None
            vector = values[0] if layout.is_list else _vector(values, place)
            kept = {name: value for name, value in fields.items() if is_kept(name)}
            yield Row(place, identity, vector, payload_of(kept, place))

    return Source(
        batches=lambda: (
            lists.parsed(rows(), _parsed_vector) if layout.is_list else in_batches(rows())
        ),
        notes=layout.notes(),
        settings={"columns": layout.dimension_names()} | settings.beside(path),
        costly=True,
    )


def _objects(
    path: Path, options: ReadOptions, unparsed: str | None = None
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each line's place and its fields. The field `unparsed` is left as JSON text."""
    for number, line in enumerate(lines(path, options.encoding, newline=None), 1):
        if line.isspace():
            continue
        place = f"line {number}"
        try:
            bare = unparsed == _BARE and line[0] == "["
            raw = {_BARE: _decode_raw(line)} if bare else _decode_members(line)
            fields = {
                name: bytes(text) if name == unparsed else _decode(text)
                for name, text in raw.items()
            }
        except (ValueError, RecursionError):
            fields = _fields(line, place)
            if unparsed in fields:
                fields[unparsed] = json.dumps(fields[unparsed]).encode()
        yield place, fields


def _fields(line: str, place: str) -> dict[str, Any]:
    """The fields of a line that is not a strict JSON object, or else what is wrong with it."""
    try:
        value = _decode_pythons(line)
    except (ValueError, RecursionError) as error:
        why = (
            f"{error.msg} at column {error.pos + 1}"
            if isinstance(error, json.JSONDecodeError)
            else error
        )
        raise UserError(f"{place} is not one whole JSON value: {why}") from None
    if Kind.of_value(value) is Kind.LIST:
        return {_BARE: value}
    if not isinstance(value, dict):
        raise UserError(f"{place} must be one JSON object, or one list of numbers")
    return value


def _refuse_late(name: str, layout: Layout, options: ReadOptions) -> None:
    """Refuses a field that the first rows lack, if it would have been the id or the vector."""
    late = f"the field {name!r} is missing from the first {SAMPLE_ROWS} rows"
    if name.lower() == "id" and layout.id is None and options.id_column is None:
        raise UserError(f"{late}; give each row an id, or number the rows with --id-column ''")
    settled = options.vector_columns or VECTOR_NAME.fullmatch(layout.vector[0])
    if VECTOR_NAME.fullmatch(name) and not settled:
        raise UserError(f"{late}; remove those, or name another vector with --vector-columns")


def _parsed_vector(text: bytes, place: str) -> NDArray[np.float64]:
    value = _fields(f'{{"{_BARE}":{text.decode()}}}', place)[_BARE]
    return _vector(value if isinstance(value, list) else [value], place)


def _vector(values: list[Any], place: str) -> NDArray[np.float64]:
    if not _NUMBERS.issuperset(map(type, values)):
        wrong = next(value for value in values if type(value) not in _NUMBERS)
        shown = "null or NaN" if wrong is None else f"{json.dumps(wrong):.40}"
        raise UserError(f"{place} has {shown} in its vector, which needs numbers")
    try:
        return np.array(values, np.float64)
    except OverflowError:
        raise UserError(f"{place} has a number in its vector that is too large") from None
