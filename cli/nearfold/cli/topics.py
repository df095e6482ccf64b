"""Reads a user's own queries, and the judgements of which items are relevant to them."""

import codecs
import csv
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearfold.cli.files.inference import is_vector_name
from nearfold.cli.output import UserError, listed
from nearfold.cli.simulation import Topic
from nearfold.rules import quoted

_GRADE = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_ID_NAMES = ("id", "_id", "query_id", "qid")  # BEIR, ir_datasets and PyTerrier differ.


@dataclass(frozen=True)
class Queries:
    """Each query's id and text, and the vectors of all of them or of none."""

    ids: list[str]
    vectors: NDArray[np.float32] | None
    texts: list[str | None]


def read_queries(path: Path) -> Queries:
    """Reads JSON Lines with "id", "vector" and "text", or an .npy matrix.

    A query with no id has its row number, from 0.
    """
    if path.suffix.lower() in (".jsonl", ".ndjson"):
        return _read_json_lines(path)
    try:
        with path.open("rb") as file:
            vectors = np.atleast_2d(_floats(np.lib.format.read_array(file)))
    except (OSError, ValueError, TypeError, EOFError) as error:
        raise UserError(f"cannot read {path} as an .npy file of numbers: {error}") from None
    return Queries(list(map(str, range(len(vectors)))), vectors, [None] * len(vectors))


def read_topics(path: Path, queries: Queries) -> list[Topic]:
    """The queries to which the file of judgements at `path` gives a relevant item.

    A line is `query item`, `query item grade`, or TREC's `query iteration item grade`. A grade
    above 0 is relevant. The first line may be a header.
    """
    relevant: dict[str, set[str]] = {query: set() for query in queries.ids}
    rows = [(place, cells) for place, line in _lines(path) if (cells := _cells(line))]
    is_graded = any(len(cells) > 2 for _, cells in rows)
    for position, (place, cells) in enumerate(rows):
        query, item, grade = _judgement(place, cells, is_graded)
        if not position and query not in relevant and not query[-1:].isdigit():
            continue
        if query not in relevant:
            known = f"{quoted(queries.ids[0])} to {quoted(queries.ids[-1])}"
            raise UserError(f"{place} judges query {quoted(query)}; the queries are {known}")
        if not _GRADE.fullmatch(grade):
            raise UserError(f"{place} has the grade {quoted(grade)}; it must be a number")
        if float(grade) > 0:
            relevant[query].add(item)
    if not any(relevant.values()):
        raise UserError(f"{path} judges no item relevant")
    vectors = [None] * len(queries.ids) if queries.vectors is None else queries.vectors
    each = zip(vectors, queries.texts, relevant.values(), strict=True)
    return [Topic(vector, text, frozenset(items)) for vector, text, items in each if items]


def _cells(line: str) -> list[str]:
    """A line's cells, up to the last that is filled. The first of these marks in it parts them."""
    delimiter = next((mark for mark in "\t,;" if mark in line), " ")
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    while cells and not cells[-1].strip():
        cells.pop()
    return [cell.strip() for cell in cells]


def _judgement(place: str, cells: list[str], is_graded: bool) -> tuple[str, str, str]:
    """A line's query, item and grade."""
    match cells:
        case [query, item] if not is_graded:
            return query, item, "1"
        case [query, item, grade] | [query, _, item, grade] if item:
            return query, item, grade
    count = sum(map(bool, cells))
    raise UserError(f"{place} has {count} columns; give a query, an item and a grade")


def _read_json_lines(path: Path) -> Queries:
    texts: dict[str, str | None] = {}
    vectors: list[NDArray[np.float32]] = []
    for row, (place, line) in enumerate(_lines(path)):
        try:
            query, vector, text = _query(line, row)
        except (ValueError, TypeError) as error:
            raise UserError(f"cannot read {place} as a query: {error}") from None
        if query in texts:
            raise UserError(f"{place} repeats the id {quoted(query)}")
        if row and len(vector) != len(vectors[0]):
            raise UserError(f"{place} has {len(vector)} values; the first has {len(vectors[0])}")
        texts[query] = text
        vectors.append(vector)
    if not texts:
        raise UserError(f"{path} has no queries")
    return Queries(list(texts), np.array(vectors) if len(vectors[0]) else None, [*texts.values()])


def _query(line: str, row: int) -> tuple[str, NDArray[np.float32], str | None]:
    """A line's id, vector and text. The vector may have no values."""
    if not isinstance(query := json.loads(line), dict):
        raise TypeError("it is not a JSON object")
    vector, text = _floats(np.array(_vector(query))), query.get("text")
    if vector.ndim != 1 or not isinstance(text, str | None) or not (len(vector) or text):
        raise ValueError('it needs a "vector" of numbers, a "text", or both')
    return str(next((query[name] for name in _ID_NAMES if name in query), row)), vector, text


def _vector(query: dict[str, Any]) -> object:
    """The field "vector", or else the one with such a name as "embedding", as in an import."""
    named = [
        name for name in query if is_vector_name(name) and query[name] not in (None, True, False)
    ]
    if len(named) > 1 and "vector" not in named:
        raise ValueError(f'its vector could be any of {listed(named)}; call one "vector"')
    return query.get("vector") or (query[named[0]] if named else [])


def _floats(array: NDArray[np.generic]) -> NDArray[np.float32]:
    if array.dtype.kind not in "biuf":
        raise TypeError("a vector has values that are not numbers")
    with np.errstate(over="ignore"):
        return array.astype(np.float32)


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, after its place for a message."""
    try:
        data = path.read_bytes()
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UserError(f"cannot read {path}: {error}") from None
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        if line.strip():
            yield f"line {number} of {path}", line.strip()
