"""Writes items out in a form that an import reads back as the same collection."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path

from nearfold.cli.files import settings
from nearfold.cli.files.cells import escaped_id
from nearfold.cli.files.formats import reader
from nearfold.cli.files.layout import PAYLOAD_JSON
from nearfold.cli.files.settings import json_text
from nearfold.cli.files.source import Batch
from nearfold.cli.output import UserError
from nearfold.client import Info
from nearfold.client.files import drafted

_SUFFIXES = (".parquet", ".jsonl", ".csv", ".tsv")


def write(path: Path, info: Info, batches: Iterable[Batch]) -> list[Path]:
    """Exports the batches, and returns the files made. Each appears only when it is whole."""
    if (suffix := path.suffix.lower()) not in _SUFFIXES:
        raise UserError(f"an export must end in one of {' '.join(_SUFFIXES)}")
    with drafted(path) as draft:
        if suffix == ".parquet":
            reader("parquet").write(draft, batches, info.dim, settings.encoded(info))
            return [path]
        if suffix == ".jsonl":
            _write_lines(draft, batches)
        else:
            _write_table(draft, batches, "," if suffix == ".csv" else "\t")
        with drafted(settings.companion(path)) as companion:
            companion.write_bytes(settings.encoded(info))
    return [path, settings.companion(path)]


def _texts(batches: Iterable[Batch]) -> Iterator[tuple[str, str, str]]:
    """Each item's id, and its vector and payload as JSON. Nine digits fix a float32."""
    for batch in batches:
        template = f"[{','.join(['%.9g'] * batch.vectors.shape[1])}]"
        vectors = (template % tuple(vector.tolist()) for vector in batch.vectors)
        yield from zip(batch.ids or (), vectors, map(json_text, batch.payloads), strict=True)


def _write_lines(path: Path, batches: Iterable[Batch]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for identity, vector, payload in _texts(batches):
            file.write(f'{{"id":{json_text(identity)},"vector":{vector},"payload":{payload}}}\n')


def _write_table(path: Path, batches: Iterable[Batch], delimiter: str) -> None:
    """Writes CSV. No cell can begin a formula: ids are escaped, and the rest open a bracket."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the mark.
        writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_ALL)
        writer.writerow(["id", "vector", PAYLOAD_JSON])
        writer.writerows((escaped_id(identity), *rest) for identity, *rest in _texts(batches))
