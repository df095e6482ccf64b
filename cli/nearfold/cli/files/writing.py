"""Writes items out in a form that an import reads back as the same collection."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from nearfold.cli.files import settings
from nearfold.cli.files.cells import escaped_id
from nearfold.cli.files.formats import reader
from nearfold.cli.files.layout import PAYLOAD_JSON
from nearfold.cli.files.source import Batch
from nearfold.cli.output import UserError
from nearfold.client import Info
from nearfold.client.files import drafted

_SUFFIXES = (".parquet", ".jsonl", ".csv", ".tsv")
_BUFFER_BYTES = 1 << 20
# The one float32 whose shortest digits give its neighbour, if they are first read as a float64.
_SHORTEST, _LONGER = b"7.038531e-26", b"7.0385307e-26"


def write(
    path: Path, info: Info, batches: Iterable[Batch], judgements: Sequence[str] = ()
) -> list[Path]:
    """Exports the batches, and returns the files made. Each appears only when it is whole.

    `judgements` names the columns that a session adds to each batch.
    """
    if (suffix := path.suffix.lower()) not in _SUFFIXES:
        raise UserError(f"an export must end in one of {' '.join(_SUFFIXES)}")
    with drafted(path) as draft:
        if suffix == ".parquet":
            reader("arrow").write(draft, batches, info.dim, settings.encoded(info), judgements)
            return [path]
        with draft.open("wb", _BUFFER_BYTES) as file:
            if suffix == ".jsonl":
                file.writelines(_json_lines(batches, judgements))
            else:
                file.writelines(_table(batches, b"," if suffix == ".csv" else b"\t", judgements))
        with drafted(settings.companion(path)) as companion:
            companion.write_bytes(settings.encoded(info))
    return [path, settings.companion(path)]


def _texts(batches: Iterable[Batch]) -> Iterator[tuple[Any, ...]]:
    """Each item's id, its vector and payload as JSON on one line, and then its judgements."""
    for batch in batches:
        vectors = [orjson.dumps(row, option=orjson.OPT_SERIALIZE_NUMPY) for row in batch.vectors]
        for row in np.flatnonzero((abs(batch.vectors) == np.float32(float(_LONGER))).any(axis=1)):
            vectors[row] = vectors[row].replace(_SHORTEST, _LONGER)
        # A payload is stored as it was sent, which may be with line breaks between its members.
        payloads = (text.encode().translate(None, b"\r\n").strip() for text in batch.payloads)
        yield from zip(batch.ids or (), vectors, payloads, *batch.judgements.values(), strict=True)


def _json_lines(batches: Iterable[Batch], judgements: Sequence[str]) -> Iterator[bytes]:
    line = b'{"id":%b,"vector":%b,"payload":%b%b}\n'
    for identity, vector, payload, *values in _texts(batches):
        given = (pair for pair in zip(judgements, values, strict=True) if pair[1] is not None)
        more = b"," + orjson.dumps(dict(given))[1:-1] if values else b""
        yield line % (orjson.dumps(identity), vector, payload, more)


def _table(
    batches: Iterable[Batch], delimiter: bytes, judgements: Sequence[str]
) -> Iterator[bytes]:
    """The lines of a CSV. No cell can begin a formula: ids are escaped, and the rest are JSON.

    Every cell is quoted. `csv.writer` would spend most of the time looking for quotes in vectors.
    """
    names = ["id", "vector", PAYLOAD_JSON, *judgements]
    line = delimiter.join([b'"%b"'] * len(names)) + b"\r\n"
    yield BOM_UTF8 + line % (*map(str.encode, names),)  # Excel needs the mark.
    for identity, vector, payload, *values in _texts(batches):
        name = escaped_id(identity).encode()
        more = (b"" if value is None else str(value).encode() for value in values)
        yield line % (name.replace(b'"', b'""'), vector, payload.replace(b'"', b'""'), *more)
