"""Ids and payloads in files of their own, with a row for each vector."""

import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from nearfold.cli.files import formats, parts
from nearfold.cli.files.cells import MISSING, NumberFormat, typed_id
from nearfold.cli.files.columns import looks_typed
from nearfold.cli.files.source import (
    Batch,
    ReadOptions,
    Side,
    Source,
    as_id,
    as_json,
    merged,
    payload_text,
    reading_flag,
)
from nearfold.cli.files.text import lines
from nearfold.cli.output import UserError, errors_naming

_HEADERS = {"id": ("id", "ids"), "label": ("label", "labels")}
# A cell that opens a quote and does not end with it, in a file whose writer escaped nothing.
_UNESCAPED = re.compile(r'(?:^|\t)"(?!(?:[^"]|"")*+"(?:\t|\r?$))')


@dataclass(frozen=True, kw_only=True)
class SideFiles:
    """The flags that name files beside the vectors."""

    ids: Annotated[Path | None, reading_flag("--ids", "A file with an id for each row.")] = None
    payloads: Annotated[
        Path | None, reading_flag("--payloads", "A table, or labels, with a row for each vector.")
    ] = None


class _Row(NamedTuple):
    id: str | None
    payload: str


@contextmanager
def opened(paths: list[Path], sides: SideFiles, options: ReadOptions) -> Iterator[Source]:
    """The rows of `paths`, joined by position to those of the side files."""
    given = {"id": sides.ids, "label": sides.payloads}
    beside = ReadOptions(
        id_column=options.id_column,
        ignore=options.ignore,
        encoding=options.encoding,
        header=options.header,
    )
    if any(given.values()) and options.id_column:
        options = replace(options, id_column=None)
    with parts.opened(paths, options) as source:
        for role, path in given.items():
            if path:
                source = _joined(source, path, role, beside)
        yield source


def _joined(source: Source, path: Path, role: str, options: ReadOptions) -> Source:
    """`role` says what a plain list of values holds: "id" or "label"."""
    options = replace(options, side=Side(role, cache(lambda: sum(map(len, source.batches())))))

    def batches() -> Iterator[Batch]:
        with closing(_rows(path, role, options, source.notes)) as rows:
            count, remaining = 0, source.batches()
            for batch in remaining:
                taken = [*islice(rows, len(batch))]
                if len(taken) < len(batch):
                    vectors = count + len(batch) + sum(map(len, remaining))
                    raise _unequal(path, count + len(taken), vectors)
                count += len(batch)
                yield _with(batch, taken, path)
            if extra := sum(1 for _ in rows):
                raise _unequal(path, count + extra, count)

    return replace(source, batches=batches, costly=True)


def _with(batch: Batch, rows: list[_Row], path: Path) -> Batch:
    ids = [row.id for row in rows if row.id is not None]
    for place, own, other in zip(batch.places, batch.ids or (), ids, strict=False):
        if own != other:
            raise UserError(f"{place} has the id {own!r:.80}, but {path} gives it {other!r:.80}")
    payloads = [*map(merged, batch.payloads, (row.payload for row in rows), repeat(path))]
    return replace(batch, ids=ids or batch.ids, payloads=payloads)


def _unequal(path: Path, rows: int, vectors: int) -> UserError:
    hints = {
        1: "; a list of one column has no header, unless it is a .csv",
        -1: "; a table needs a header",
    }
    hint = hints.get(rows - vectors, "")
    return UserError(f"there are {vectors:,} vectors, but {path} has {rows:,} rows{hint}")


def _rows(
    path: Path, role: str, options: ReadOptions, notes: list[str]
) -> Generator[_Row, None, None]:
    suffix = formats.suffix_of(path)
    with ExitStack() as cleanup:
        with errors_naming(path):
            plain = formats.readable(path, cleanup) if path.is_file() else None
            if plain and (values := _listed(plain, suffix, role, options, notes)) is not None:
                notes.append(f"{'Ids' if role == 'id' else 'Labels'}: from {path.name}")
                for place, value in values:
                    if role == "id":
                        if value == "" and all(later == "" for _, later in values):
                            break  # Blank lines at the end are no rows.
                        yield _Row(as_id(value, place), "{}")
                    else:
                        label = {} if value == "" else {role: as_json(value, place, role)}
                        yield _Row(None, payload_text(label, place))
                return
            if plain and suffix == ".tsv":
                options = replace(options, quoted=_is_quoted(plain, options.encoding))
        with parts.opened([path], options) as table:
            if role == "id" and not table.roles.get("id"):
                raise UserError("it has no column called id; name one with --id-column")
            notes += [f"{note} (in {path.name})" for note in table.notes]
            for batch in table.batches():
                payloads = repeat("{}") if role == "id" else batch.payloads
                yield from map(_Row, batch.ids or repeat(None), payloads)


def _listed(
    path: Path, suffix: str, role: str, options: ReadOptions, notes: list[str]
) -> Iterator[tuple[str, object]] | None:
    """Each place and value of a file that is a plain list. None if the file is a table."""
    values: object = None
    if suffix == ".npy":
        arrays = formats.reader("arrays")
        array = np.atleast_1d(arrays.mapped(path, "it"))
        values = arrays.values_of(array[:, 0] if array.shape[1:] == (1,) else array)
    elif suffix == ".json":
        try:
            values = msgspec.json.decode(path.read_bytes(), type=list[str | int | float | None])
        except msgspec.DecodeError:
            return None
    if isinstance(values, list):
        return ((f"row {row}", value) for row, value in enumerate(values))
    if formats.READERS.get(suffix) not in (None, "words", "delimited") or suffix == ".csv":
        return None
    texts = (line.strip(" \r\n") for line in lines(path, options.encoding))
    if "\t" in (first := next(texts, "")):
        return None
    numbered = ((f"line {number}", text) for number, text in enumerate(chain([first], texts), 1))
    rows = islice(numbered, first.lower() in _HEADERS[role], None)
    if role == "id":
        return ((place, text and typed_id(text, place)) for place, text in rows)
    return _typed_labels([*rows], notes)


def _typed_labels(rows: list[tuple[str, str]], notes: list[str]) -> Iterator[tuple[str, object]]:
    """The labels as numbers if all are, as in a table's column, or else as text."""
    value = NumberFormat().value
    values = {text: value(text) for _, text in rows if text.lower() not in MISSING}
    words = [text for text, typed in values.items() if type(typed) not in (int, float)]
    if values and not words:
        return ((place, values.get(text, "")) for place, text in rows)
    if 2 * sum(map(looks_typed, values)) > len(values):
        notes.append(f"Kept the labels as text, since one is {words[0]!r:.40}.")
    return iter(rows)


def _is_quoted(path: Path, encoding: str) -> bool:
    """Whether a TSV file's quotes are CSV's. In the Embedding Projector's they are only text."""
    widths, unescaped = set(), False
    for line in lines(path, encoding):
        widths.add(line.count("\t"))
        unescaped = unescaped or bool(_UNESCAPED.search(line))
    return not unescaped or len(widths) > 1
