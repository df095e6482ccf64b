"""Parquet and Arrow IPC: a column of lists, or a column for each dimension."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nearfold.cli.files import settings
from nearfold.cli.files.arrow_values import (
    as_lists,
    kind_of,
    lengths_of,
    numbers_of,
    taken,
    values_of,
)
from nearfold.cli.files.cells import vector_of
from nearfold.cli.files.columns import SAMPLE_ROWS, Column, Kind
from nearfold.cli.files.layout import MARK, PAYLOAD_JSON, Layout, payload_of
from nearfold.cli.files.source import (
    BATCH_ROWS,
    Batch,
    NoRowsError,
    ReadOptions,
    Source,
    as_id,
    as_json,
    payload_text,
    rows_per_batch,
    uneven,
)
from nearfold.cli.output import UserError

_SETTINGS = b"nearfold"
_BUFFER_BYTES = 1 << 20  # Without a buffer, a whole row group is read at once.
_PARQUET = (".parquet", ".pq")
_IPC_FILE = b"ARROW1"  # The stream format, which Hugging Face saves, has no such mark.


def read(path: Path, suffix: str, options: ReadOptions, cleanup: ExitStack) -> Source:
    errors = partial(_arrow_errors, "Parquet" if suffix in _PARQUET else "Arrow IPC")
    with errors():
        file = _File(cleanup.enter_context(path.open("rb")), suffix in _PARQUET)
        columns = file.sample(options)
        layout = Layout.choose(columns, options, file.whole_column, file.indexes)
        if file.lost_index and layout.id is None and options.id_column is None and not options.side:
            raise UserError(
                f"pandas kept its index, {file.lost_index!r}, as a range that no longer fits the"
                " rows; save it after reset_index(), or number the rows with --id-column ''"
            )
        used = [name for name in columns if name not in layout.left_out]
        dim = _Table(*next(file.tables(used, 1)), layout).vectors().shape[1]

    def batches() -> Iterator[Batch]:
        with errors():
            for rows, table in file.tables(used, rows_per_batch(dim)):
                yield _Table(rows, table, layout).batch(dim)

    saved = (file.schema.metadata or {}).get(_SETTINGS)
    return Source(
        batches=batches,
        count=file.count,
        notes=layout.notes(),
        settings=settings.decoded(saved) if saved else {"columns": layout.dimension_names()},
        roles=layout.roles(),
        costly=any(columns[name].mistyped for name in columns.keys() & layout.vector),
    )


def write(
    path: Path, batches: Iterable[Batch], dim: int, saved: bytes, judgements: Sequence[str]
) -> None:
    columns = {"id": pa.string(), "vector": pa.list_(pa.float32(), dim), PAYLOAD_JSON: pa.string()}
    columns |= {name: pa.string() if name == MARK else pa.float64() for name in judgements}
    schema = pa.schema(columns, metadata={_SETTINGS: saved})
    # Looking for repeats among a vector's values takes most of the time, and finds few.
    options: dict[str, Any] = {"use_dictionary": [PAYLOAD_JSON], "write_statistics": ["id"]}
    with path.open("wb") as stream, pq.ParquetWriter(stream, schema, **options) as writer:
        for batch in batches:
            vectors = pa.FixedSizeListArray.from_arrays(pa.array(batch.vectors.ravel()), dim)
            values = [batch.ids, vectors, batch.payloads, *map(batch.judgements.get, judgements)]
            writer.write_batch(pa.record_batch(values, schema=schema))


class _File:
    """A file's columns, with any index that pandas has kept in the metadata alone."""

    def __init__(self, stream: Any, is_parquet: bool) -> None:
        self._stream, self._parquet = stream, None
        if is_parquet:
            self._parquet = pq.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            self.schema, self.count = self._parquet.schema_arrow, self._parquet.metadata.num_rows
        else:
            self.schema, self.count = self._ipc()[0], sum(map(len, self._ipc()[1]))
        if not self.count:
            raise NoRowsError("it has no rows")
        if len(set(self.schema.names)) < len(self.schema.names):
            raise UserError("two of its columns have the same name")
        self.indexes: list[str] = []
        self.lost_index = ""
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
        if name in self.schema.names:
            return
        if len(values) != self.count:
            self.lost_index = name  # It is left over from before the table was cut.
        elif name or values != range(self.count):
            self.indexes.append(name)
            self._ranges[name] = values

    def _ipc(self) -> tuple[Any, Iterator[Any]]:
        """The schema and the record batches of an IPC file or stream."""
        data = pa.memory_map(self._stream.name).read_buffer()
        if data[: len(_IPC_FILE)] != _IPC_FILE:
            return (stream := pa.ipc.open_stream(data)).schema, stream
        file = pa.ipc.open_file(data)
        return file.schema, map(file.get_batch, range(file.num_record_batches))

    def _stored(self, names: list[str], size: int) -> Iterator[Any]:
        if self._parquet:
            yield from self._parquet.iter_batches(size, columns=names, use_threads=False)
            return
        for batch in self._ipc()[1]:
            batch.validate(full=True)  # Arrow otherwise trusts the offsets in a file.
            yield from (batch.select(names).slice(at, size) for at in range(0, len(batch), size))

    def tables(self, names: list[str], size: int) -> Iterator[tuple[range, dict[str, Any]]]:
        """The columns, up to `size` rows at a time, with the numbers of those rows."""
        start = 0
        for batch in self._stored([name for name in names if name not in self._ranges], size):
            rows = range(start, start := start + len(batch))
            columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            for name in self._ranges.keys() & names:
                columns[name] = pa.array(self._ranges[name][rows.start : start])
            yield rows, columns

    def sample(self, options: ReadOptions) -> dict[str, Column]:
        kinds = {field.name: kind_of(field.type) for field in self.schema}
        kinds |= dict.fromkeys(self._ranges, Kind.WHOLE)
        values: dict[str, list[Any]] = {name: [] for name in kinds}
        wanted = [name for name in kinds if not options.ignores(name)]
        for rows, columns in self.tables(wanted, SAMPLE_ROWS):
            for name, column in columns.items():
                values[name] += values_of(column, printed=kinds[name] is Kind.REAL)
            if rows.stop >= SAMPLE_ROWS:
                break
        sample = {name: Column.of_values(values[name], kind) for name, kind in kinds.items()}
        for field in self.schema:
            if isinstance(field.type, pa.JsonType):
                sample[field.name] = replace(sample[field.name], mistyped=False)
        return sample

    def whole_column(self, name: str) -> Iterator[Any]:
        for _, columns in self.tables([name], BATCH_ROWS):
            yield from values_of(columns[name])


class _Table:
    """Some rows, with their columns sorted by role."""

    def __init__(self, rows: range, columns: dict[str, Any], layout: Layout) -> None:
        self._places, self._columns, self._layout = [f"row {row}" for row in rows], columns, layout
        for name, steps in layout.paths.items():
            columns[name] = taken(columns, steps, self._places)
        self._vector = [columns[name] for name in layout.vector]

    def batch(self, dim: int) -> Batch:
        payloads = [*map(payload_text, self._payloads(), self._places)]
        return Batch(self._places, self._ids(), self.vectors(dim), payloads)

    def vectors(self, dim: int | None = None) -> np.ndarray:
        """The matrix. `dim` is the length of the first row of the file, once that is known."""
        names, count = self._layout.vector, len(self._places)
        if not self._layout.is_list:
            return np.array([*map(numbers_of, self._vector, names)]).reshape(len(names), count).T
        if (lists := as_lists(self._vector[0])) is None:
            texts = (text or "" for text in values_of(self._vector[0]))
            rows = [*map(partial(vector_of, *names), texts, self._places)]
            lengths, values = np.array([*map(len, rows)]), np.concatenate(rows)
        else:
            lengths, values = lengths_of(lists), numbers_of(lists.flatten(), *names)
        dim = int(lengths[0]) if dim is None else dim
        for at in np.flatnonzero(lengths != dim):
            raise uneven(self._places[at], lengths[at], "row 0", dim)
        return values.reshape(count, dim)

    def _ids(self) -> list[str] | None:
        if self._layout.id is None:
            return None
        return [*map(as_id, values_of(self._columns[self._layout.id]), self._places)]

    def _payloads(self) -> Iterator[dict[str, Any]]:
        fields: list[dict[str, Any]] = [{} for _ in self._places]
        for name in filter(self._columns.__contains__, self._layout.payload):
            values = values_of(column := self._columns[name])
            if isinstance(column.type, pa.JsonType) and name != PAYLOAD_JSON:
                values = [text and msgspec.json.decode(text) for text in values]
            for row, value, place in zip(fields, values, self._places, strict=True):
                if type(value) in (str, int) or (value := as_json(value, place, name)) is not None:
                    row[name] = value
        return map(payload_of, fields, self._places)


@contextmanager
def _arrow_errors(format_name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise UserError(f"cannot read it as {format_name}: {error}") from None
