"""Parquet: a column of lists, or a column for each dimension."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nearfold.cli.files import settings
from nearfold.cli.files.columns import SAMPLE_ROWS, Column, Kind
from nearfold.cli.files.layout import PAYLOAD_JSON, Layout, payload_of
from nearfold.cli.files.source import (
    BATCH_ROWS,
    Batch,
    ReadOptions,
    Source,
    as_id,
    as_json,
    payload_text,
    rows_per_batch,
    uneven,
)
from nearfold.cli.output import UserError
from nearfold.client.inputs import as_printed

_SETTINGS = b"nearfold"
_BUFFER_BYTES = 1 << 20  # Without a buffer, a whole row group is read at once.


def read(path: Path, _suffix: str, options: ReadOptions, cleanup: ExitStack) -> Source:
    with _arrow_errors():
        stream = cleanup.enter_context(path.open("rb"))
        file = _File(pq.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False))
        columns = file.sample(options)
        layout = Layout.choose(columns, options, file.numbers_rows, file.indexes)
        for name in () if layout.is_list else layout.vector:
            if columns[name].kind not in (Kind.WHOLE, Kind.REAL):
                kind = file.schema.field(name).type
                raise UserError(f"{name!r} holds {kind}, but a dimension needs numbers")

    def batches() -> Iterator[Batch]:
        used = [name for name in columns if name not in layout.left_out]
        with _arrow_errors():
            dim = len(layout.vector)
            if layout.is_list and (first := next(file.tables(layout.vector, 1), None)):
                dim = int(_lengths(first[1][0])[0])
            for rows, table in file.tables(used, rows_per_batch(dim)):
                yield _batch(table, [f"row {row}" for row in rows], layout, dim)

    saved = (file.schema.metadata or {}).get(_SETTINGS)
    return Source(
        batches=batches,
        count=file.count,
        notes=layout.notes(),
        settings=settings.decoded(saved) if saved else {"columns": layout.dimension_names()},
    )


def write(path: Path, batches: Iterable[Batch], dim: int, saved: bytes) -> None:
    columns = {"id": pa.string(), "vector": pa.list_(pa.float32(), dim), PAYLOAD_JSON: pa.string()}
    schema = pa.schema(columns, metadata={_SETTINGS: saved})
    # Looking for repeats among a vector's values takes most of the time, and finds few.
    options: dict[str, Any] = {"use_dictionary": [PAYLOAD_JSON], "write_statistics": ["id"]}
    with path.open("wb") as stream, pq.ParquetWriter(stream, schema, **options) as writer:
        for batch in batches:
            vectors = pa.FixedSizeListArray.from_arrays(pa.array(batch.vectors.ravel()), dim)
            writer.write_batch(pa.record_batch([batch.ids, vectors, batch.payloads], schema=schema))


class _File:
    """A Parquet file's columns, with any index that pandas has kept in the metadata alone."""

    def __init__(self, file: Any) -> None:
        self._file, self.schema, self.count = file, file.schema_arrow, file.metadata.num_rows
        if len(set(self.schema.names)) < len(self.schema.names):
            raise UserError("two of its columns have the same name")
        self.indexes: list[str] = []
        self._ranges: dict[str, range] = {}
        try:
            for index in (self.schema.pandas_metadata or {}).get("index_columns", ()):
                if not isinstance(index, str):
                    self._add_range(index)
                elif not pa.types.is_temporal(self.schema.field(index).type):  # A date is no id.
                    self.indexes.append(index)
        except (KeyError, TypeError, AttributeError):
            raise UserError("what pandas noted of its index is damaged") from None

    def _add_range(self, index: dict[str, Any]) -> None:
        values = range(index["start"], index["stop"], index["step"])
        name = "" if index["name"] is None else str(index["name"])
        # As in pandas, a range that does not fit is left over from before the table was cut.
        fits = len(values) == self.count and name not in self.schema.names
        if fits and (name or values != range(self.count)):
            self.indexes.append(name)
            self._ranges[name] = values

    def tables(self, names: list[str], size: int) -> Iterator[tuple[range, Any]]:
        """The columns, `size` rows at a time, with the numbers of those rows."""
        start, stored = 0, [name for name in names if name not in self._ranges]
        for table in self._file.iter_batches(size, columns=stored, use_threads=False):
            rows = range(start, start := start + len(table))
            for name in self._ranges.keys() & names:
                table = table.append_column(name, pa.array(self._ranges[name][rows.start : start]))
            yield rows, table

    def sample(self, options: ReadOptions) -> dict[str, Column]:
        kinds = {field.name: _kind(field.type) for field in self.schema}
        kinds |= dict.fromkeys(self._ranges, Kind.WHOLE)
        wanted = [name for name in kinds if not options.ignores(name)]
        values = {
            name: _values(table[name]) if kinds[name] is Kind.OTHER else table[name].to_pylist()
            for _, table in islice(self.tables(wanted, SAMPLE_ROWS), 1)
            for name in wanted
        }
        return {name: Column.of_values(values.get(name, ()), kind) for name, kind in kinds.items()}

    def numbers_rows(self, name: str) -> bool:
        return name not in self._ranges and all(
            _values(table[name]) == [*rows] for rows, table in self.tables([name], BATCH_ROWS)
        )


def _batch(table: Any, places: list[str], layout: Layout, dim: int) -> Batch:
    columns = [table[name] for name in layout.vector]
    if layout.is_list:
        lengths = _lengths(columns[0])
        for at in np.flatnonzero(lengths != dim):
            raise uneven(places[at], lengths[at], "row 0", dim)
        vectors = _numbers(columns[0].flatten()).reshape(len(table), dim)
    else:
        vectors = np.array([*map(_numbers, columns)]).T
    ids = None if layout.id is None else [*map(as_id, _values(table[layout.id]), places)]
    fields: list[dict[str, Any]] = [{} for _ in places]
    for name in layout.payload:
        for row, value, place in zip(fields, _values(table[name]), places, strict=True):
            if type(value) in (str, int) or (value := as_json(value, place, name)) is not None:
                row[name] = value
    payloads = [*map(payload_text, map(payload_of, fields, places), places)]
    return Batch(places, ids, vectors, payloads)


def _lengths(lists: Any) -> np.ndarray:
    return np.asarray(lists.value_lengths().fill_null(0))


@contextmanager
def _arrow_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise UserError(f"cannot read it as Parquet: {error}") from None


def _kind(kind: Any) -> Kind:
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return Kind.LIST if _kind(kind.value_type) in (Kind.WHOLE, Kind.REAL) else Kind.OTHER
    if pa.types.is_integer(kind):
        return Kind.WHOLE
    return Kind.REAL if pa.types.is_floating(kind) or pa.types.is_decimal(kind) else Kind.OTHER


def _numbers(column: Any) -> np.ndarray:
    """A column as an array. A missing value becomes NaN, so that its row is refused."""
    values = column.to_numpy(zero_copy_only=False)
    return np.asarray(values, float if values.dtype.kind == "O" else None)


def _values(column: Any) -> Any:
    if pa.types.is_timestamp(column.type):  # Python's datetime stops at microseconds.
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return column.to_numpy(zero_copy_only=False).tolist()  # It makes no Arrow scalars.
    values = column.to_pylist()
    convert = _conversion(column.type)
    return values if convert is _same else [*map(convert, values)]


def _mapping(pairs: list[tuple[Any, Any]]) -> Any:
    """A dictionary, unless a key repeats and would lose a value."""
    return as_dict if len(as_dict := dict(pairs)) == len(pairs) else pairs


def _conversion(kind: Any) -> Callable[[Any], Any]:
    """The function that makes a value's maps dictionaries, and its narrow floats `as_printed`."""
    if isinstance(kind, pa.BaseExtensionType):
        return _conversion(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _conversion(kind.value_type)
    if pa.types.is_float32(kind) or pa.types.is_float16(kind):
        narrow = np.float32 if pa.types.is_float32(kind) else np.float16
        return lambda value: None if value is None else as_printed(narrow(value))
    if pa.types.is_map(kind):
        item = _conversion(kind.item_type)
        return lambda pairs: None if pairs is None else _mapping([(k, item(v)) for k, v in pairs])
    inner = [_conversion(kind.field(at).type) for at in range(kind.num_fields)]
    if all(each is _same for each in inner):
        return _same
    if pa.types.is_struct(kind):
        members = {field.name: each for field, each in zip(kind, inner, strict=True)}
        return lambda value: value and {name: members[name](value[name]) for name in value}
    return lambda values: values and [*map(inner[0], values)]


def _same(value: Any) -> Any:
    return value
