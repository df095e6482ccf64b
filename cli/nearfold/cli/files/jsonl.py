"""JSON Lines: an object, or a bare list of numbers, on each line."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from nearfold.cli.files import settings
from nearfold.cli.files.layout import SAMPLE_ROWS, Kind, Layout, payload_of
from nearfold.cli.files.source import ReadOptions, Row, Source, as_id, in_batches
from nearfold.cli.files.text import lines
from nearfold.cli.output import UserError

_NUMBERS = {int, float}
# Python writes a missing value as NaN, which is not JSON.
_decode = json.JSONDecoder(
    parse_constant=lambda word: None if word == "NaN" else float(word)
).decode


def read(path: Path, _suffix: str, options: ReadOptions, _cleanup: ExitStack) -> Source:
    seen = defaultdict(list)
    for _, fields in islice(_objects(path, options), SAMPLE_ROWS):
        for name, value in fields.items():
            if value is not None:
                seen[name].append(_kind(value))
    if not seen:
        raise UserError("it has no rows")
    layout = Layout.choose({name: Kind.of_column(kinds) for name, kinds in seen.items()}, options)

    def rows() -> Iterator[Row]:
        for place, fields in _objects(path, options):
            yield _row(place, fields, layout, options)

    return Source(
        batches=lambda: in_batches(rows()),
        notes=layout.notes(),
        settings={"columns": layout.dimension_names()} | settings.beside(path),
        costly=True,
    )


def _objects(path: Path, options: ReadOptions) -> Iterator[tuple[str, dict[str, Any]]]:
    for number, line in enumerate(lines(path, options.encoding), 1):
        if line.isspace():
            continue
        try:
            value = _decode(line)
        except (ValueError, RecursionError) as error:
            why = (
                f"{error.msg} at column {error.pos + 1}"
                if isinstance(error, json.JSONDecodeError)
                else error
            )
            raise UserError(f"line {number} is not one whole JSON value: {why}") from None
        if _kind(value) is Kind.LIST:
            value = {"vector": value}
        if not isinstance(value, dict):
            raise UserError(f"line {number} must be one JSON object, or one list of numbers")
        yield f"line {number}", value


def _kind(value: object) -> Kind:
    if isinstance(value, list) and not _NUMBERS.isdisjoint(map(type, value)):
        return Kind.LIST
    return {int: Kind.WHOLE, float: Kind.REAL}.get(type(value), Kind.OTHER)


def _row(place: str, fields: dict[str, Any], layout: Layout, options: ReadOptions) -> Row:
    identity = None if layout.id is None else as_id(fields.pop(layout.id, None), place)
    try:
        values = [fields.pop(name) for name in layout.vector]
    except KeyError as missing:
        raise UserError(f"{place} has no {missing}") from None
    if layout.is_list and isinstance(values[0], list):
        values = values[0]
    if not _NUMBERS.issuperset(map(type, values)):
        wrong = next(value for value in values if type(value) not in _NUMBERS)
        shown = "null or NaN" if wrong is None else f"{json.dumps(wrong):.40}"
        raise UserError(f"{place} has {shown} in its vector, which needs numbers")
    try:
        vector = np.array(values, np.float64)
    except OverflowError:
        raise UserError(f"{place} has a number in its vector that is too large") from None
    kept = {
        name: value
        for name, value in fields.items()
        if name not in layout.left_out and not options.ignores(name)
    }
    return Row(place, identity, vector, payload_of(kept, place))
