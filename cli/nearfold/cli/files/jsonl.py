"""JSON: an object or a bare list of numbers on each line, or one array of them."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import simdjson
from numpy.typing import NDArray

from nearfold.cli.files import nested
from nearfold.cli.files.cells import NOT_SIMPLE, flat_numbers, vector_of
from nearfold.cli.files.columns import SAMPLE_ROWS, Column, Kind, unwrapped
from nearfold.cli.files.inference import is_named_as_vector, is_vector_name
from nearfold.cli.files.layout import Layout, payload_of
from nearfold.cli.files.source import NoRowsError, ReadOptions, Row, Source, as_id, in_batches
from nearfold.cli.files.text import lines
from nearfold.cli.output import UserError

_Texts = Callable[[], Iterator[tuple[str, str | bytes]]]
"""Gives each row's place and its JSON text."""

_NUMBERS = {int, float}
_BARE = "vector"  # The name of a line that is only a list.
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode
_decode_raw = msgspec.json.Decoder(msgspec.Raw).decode
_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_elements = msgspec.json.Decoder(list[msgspec.Raw]).decode
_OPENS_ROWS = re.compile(rb"\[\s*[\[{\]]")
_OPENS_TABLE = re.compile(r"\s*\[\s*(\{|$)")
_OPENS_OBJECTS = re.compile(rb"\[\s*\{")
# Python writes a missing value as NaN, which is not JSON.
_decode_pythons = json.JSONDecoder(
    parse_constant=lambda word: None if word == "NaN" else float(word)
).decode


def read(path: Path, suffix: str, options: ReadOptions, _cleanup: ExitStack) -> Source:
    elements = _elements(path, suffix, options.encoding)

    def texts() -> Iterator[tuple[str, str | bytes]]:
        if elements is None:
            return _lines(path, options.encoding)
        return ((f"row {row}", bytes(text)) for row, text in enumerate(elements))

    sample = defaultdict(list)
    for _, fields in islice(_objects(texts), SAMPLE_ROWS):
        for name, value in fields.items():
            sample[name].append(value)
    if not sample:
        raise NoRowsError("it has no rows")
    columns = {name: Column.of_values(values) for name, values in sample.items()}
    layout = Layout.choose(columns, options, lambda name: (f.get(name) for _, f in _objects(texts)))
    is_named = any(map(is_vector_name, layout.vector[:1]))
    late_vector = not (options.side or options.vector_columns or is_named)

    @lru_cache(1024)
    def is_left_out(name: str) -> bool:
        return name in layout.left_out or options.ignores(name)

    def rows() -> Iterator[Row]:
        numbers = layout.vector[0] if layout.is_list else None
        for place, fields in _objects(texts, numbers):
            for name, steps in layout.paths.items():
                if (value := nested.take(fields, steps, place)) is not None:
                    fields[name] = value
            identity = None if layout.id is None else as_id(fields.pop(layout.id, None), place)
            try:
                vector = fields.pop(numbers) if numbers else [*map(fields.pop, layout.vector)]
            except KeyError as missing:
                raise UserError(f"{place} has no {missing}") from None
            if layout.left_out or options.ignore:
                fields = {name: value for name, value in fields.items() if not is_left_out(name)}
            if not fields.keys() <= columns.keys():
                late = {name: value for name, value in fields.items() if name not in columns}
                _refuse_late(late, layout.id is None and options.id_column is None, late_vector)
            yield Row(place, identity, _vector(vector, place), payload_of(fields, place))

    return Source(
        batches=lambda: in_batches(rows()),
        count=len(elements) if elements else None,
        notes=layout.notes(),
        settings={"columns": layout.dimension_names()},
        roles=layout.roles(),
        costly=True,
    )


def _lines(path: Path, encoding: str) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(lines(path, encoding), 1):
        if not line.isspace():
            yield f"line {number}", line


def _elements(path: Path, suffix: str, encoding: str) -> list[Any] | None:
    """The JSON text of each row of a file that is one value. None if it has a row on each line."""
    first = [text for _, text in islice(_lines(path, encoding), 2)]
    if not first or (suffix != ".json" and not _OPENS_TABLE.match(first[0])):
        return None
    if len(first) > 1:
        with suppress(UserError):
            _fields(first[0], "")
            return None  # Spark calls JSON Lines .json.
    text = b"".join(map(str.encode, lines(path, encoding)))
    try:
        whole = _decode_raw(text)
    except (ValueError, RecursionError):
        try:
            whole = _decode_raw(json.dumps(_decoded(text.decode(), "it"), allow_nan=False))
        except (ValueError, RecursionError) as error:
            raise UserError(f"it has a value that JSON does not allow: {error}") from None
    if bytes(memoryview(whole)[:1]) == b"{":
        whole = _rows_within(whole)
    return _decode_elements(whole) if _OPENS_ROWS.match(whole) else [whole]


def _rows_within(whole: msgspec.Raw) -> msgspec.Raw:
    """The rows of an API's reply, which are its one array of objects. Or else it is one row."""
    members = _decode_members(whole)
    kinds = {name: bytes(memoryview(text)[:1]) for name, text in members.items()}
    if len(kinds) > 1 and set(kinds.values()) == {b"{"}:
        raise UserError("it is an object of objects; save an array, as with orient='records'")
    arrays = [name for name in kinds if kinds[name] == b"["]
    has_vector = any(is_vector_name(n) and not _OPENS_ROWS.match(members[n]) for n in arrays)
    if len(arrays) == len(members) > 1 and not has_vector:
        raise UserError("it is an object of arrays; save an array with an object for each row")
    is_row = any(name == "id" or is_vector_name(name) for name in members.keys() - arrays)
    is_reply = len(arrays) == 1 and not is_row and _OPENS_OBJECTS.match(members[arrays[0]])
    return members[arrays[0]] if is_reply else whole


def _objects(texts: _Texts, numbers: str | None = None) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row's place and its fields. The field `numbers` is made an array if it can be."""
    parser = simdjson.Parser()
    for place, text in texts():
        try:
            fields = _with_array(parser.parse(text), numbers) if numbers else _decode_object(text)
        except NOT_SIMPLE:
            fields = _fields(text if isinstance(text, str) else text.decode(), place)
        yield place, fields


def _with_array(document: Any, numbers: str) -> dict[str, Any]:
    if isinstance(document, simdjson.Array):
        return {_BARE: flat_numbers(document)}
    fields = {}
    for name in document.keys():  # noqa: SIM118
        if name in fields or "\0" in name:
            raise KeyError(name)  # simdjson would find another member by this name.
        value = document[name]
        if name == numbers:
            value = flat_numbers(value)
        elif isinstance(value, simdjson.Object):
            value = value.as_dict()
        elif isinstance(value, simdjson.Array):
            value = value.as_list()
        fields[name] = value
    return fields


def _decoded(text: str, place: str) -> Any:
    try:
        return _decode_pythons(text)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " * ("\n" in text.strip())
        why = f"{error.msg} at {line}column {error.colno if line else error.pos + 1}"
    except (ValueError, RecursionError) as error:
        why = str(error)
    raise UserError(f"{place} is not one whole JSON value: {why}")


def _fields(line: str, place: str) -> dict[str, Any]:
    """The fields of a line that is not a strict JSON object, or else what is wrong with it."""
    value = _decoded(line, place)
    if Kind.of_value(value) is Kind.LIST:
        return {_BARE: value}
    if not isinstance(value, dict):
        raise UserError(f"{place} must be one JSON object, or one list of numbers")
    return value


def _refuse_late(fields: dict[str, Any], could_be_id: bool, could_be_vector: bool) -> None:
    """Refuses a field that the first rows lack, if it would have been the id or the vector."""
    for name, value in fields.items():
        if could_be_id and name.lower() == "id":
            advice = "give each row an id, or number the rows with --id-column ''"
        elif could_be_vector and is_named_as_vector(name, Column.of_values([value])):
            advice = "remove those, or name another vector with --vector-columns"
        else:
            continue
        raise UserError(
            f"the field {name!r} is missing from the first {SAMPLE_ROWS} rows; {advice}"
        )


def _vector(value: Any, place: str) -> NDArray[np.float64]:
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, str):
        return vector_of(_BARE, value, place)
    values = unwrapped(value) if isinstance(value, list) else [value]
    if not _NUMBERS.issuperset(map(type, values)):
        wrong = next(value for value in values if type(value) not in _NUMBERS)
        shown = "null or NaN" if wrong is None else f"{json.dumps(wrong):.40}"
        raise UserError(f"{place} has {shown} in its vector, which needs numbers")
    try:
        return np.array(values, np.float64)
    except OverflowError:
        raise UserError(f"{place} has a number in its vector that is too large") from None
