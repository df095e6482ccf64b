"""Parquet: a column of lists, or a column for each dimension."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nearfold.cli.files import settings
from nearfold.cli.files.layout import PAYLOAD_JSON, Kind, Layout, payload_of
from nearfold.cli.files.source import Batch, ReadOptions, Row, Source, as_id, as_json, in_batches
from nearfold.cli.output import UserError
from nearfold.client.inputs import as_printed

_SETTINGS = b"nearfold"
_READ_ROWS = 1024
_BUFFER_BYTES = 1 << 20  # Without a buffer, a whole row group is read at once.


def read(path: Path, _suffix: str, options: ReadOptions, cleanup: ExitStack) -> Source:
    with _arrow_errors():
        stream = cleanup.enter_context(path.open("rb"))
        file = pq.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        schema = file.schema_arrow
    if len(set(schema.names)) < len(schema.names):
        raise UserError("two of its columns have the same name")
    layout = Layout.choose({column.name: _kind(column.type) for column in schema}, options)
    for name in () if layout.is_list else layout.vector:
        if _kind(kind := schema.field(name).type) not in (Kind.WHOLE, Kind.REAL):
            raise UserError(f"{name!r} holds {kind}, but a dimension needs numbers")

    def rows() -> Iterator[Row]:
        start, used = 0, [name for name in schema.names if name not in layout.left_out]
        with _arrow_errors():
            for table in file.iter_batches(_READ_ROWS, columns=used):
                yield from _rows(table, start, layout)
                start += len(table)

    saved = (schema.metadata or {}).get(_SETTINGS)
    return Source(
        batches=lambda: in_batches(rows()),
        count=file.metadata.num_rows,
        notes=layout.notes(),
        settings=settings.decoded(saved) if saved else {"columns": layout.dimension_names()},
    )


def write(path: Path, batches: Iterable[Batch], dim: int, saved: bytes) -> None:
    columns = {"id": pa.string(), "vector": pa.list_(pa.float32(), dim), PAYLOAD_JSON: pa.string()}
    schema = pa.schema(columns, metadata={_SETTINGS: saved})
    with path.open("wb") as stream, pq.ParquetWriter(stream, schema) as writer:
        for batch in batches:
            vectors = pa.FixedSizeListArray.from_arrays(pa.array(batch.vectors.ravel()), dim)
            payloads = [*map(settings.json_text, batch.payloads)]
            writer.write_batch(pa.record_batch([batch.ids, vectors, payloads], schema=schema))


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


def _rows(table: Any, start: int, layout: Layout) -> Iterator[Row]:
    columns = [table[name] for name in layout.vector]
    if layout.is_list:
        lengths = columns[0].value_lengths().fill_null(0).to_numpy()
        vectors = np.split(_numbers(columns[0].flatten()), lengths.cumsum()[:-1])
    else:
        vectors = list(np.column_stack([*map(_numbers, columns)]))
    ids = None if layout.id is None else table[layout.id].to_pylist()
    fields = {name: _values(table[name]) for name in layout.payload}
    for at, vector in enumerate(vectors):
        place = f"row {start + at}"
        values = {name: as_json(column[at], place, name) for name, column in fields.items()}
        kept = {name: value for name, value in values.items() if value is not None}
        yield Row(place, ids and as_id(ids[at], place), vector, payload_of(kept, place))


def _numbers(column: Any) -> np.ndarray:
    """A column as an array. A missing value becomes NaN, so that its row is refused."""
    values = column.to_numpy(zero_copy_only=False)
    return np.asarray(values, float if values.dtype.kind == "O" else None)


def _values(column: Any) -> Any:
    if pa.types.is_timestamp(column.type):  # Python's datetime stops at microseconds.
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    values = column.to_pylist()
    return [*map(narrow, values)] if (narrow := _narrowing(column.type)) else values


def _narrowing(kind: Any) -> Callable[[Any], Any] | None:
    """A function that applies `as_printed` within a value of this type. None if none is needed."""
    if pa.types.is_float32(kind) or pa.types.is_float16(kind):
        narrow = np.float32 if pa.types.is_float32(kind) else np.float16
        return lambda value: None if value is None else as_printed(narrow(value))
    if isinstance(kind, pa.BaseExtensionType):
        return _narrowing(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return _narrowing(kind.value_type)
    inner = [_narrowing(kind.field(at).type) for at in range(kind.num_fields)]
    if not any(inner):
        return None

    def within(value: Any) -> Any:
        if value is None:
            return None
        if not pa.types.is_struct(kind):  # A list, or a map, which is a list of pairs.
            return [*map(inner[0] or _same, value)]
        members = value.values() if isinstance(value, dict) else value
        made = [(each or _same)(member) for each, member in zip(inner, members, strict=True)]
        return dict(zip(value, made, strict=True)) if isinstance(value, dict) else made

    return within


def _same(value: Any) -> Any:
    return value
