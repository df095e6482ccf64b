"""Word vectors as word2vec, GloVe and fastText save them: a word and its numbers on each line."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import mode

from nearfold.cli.files import delimited
from nearfold.cli.files.cells import vector_of
from nearfold.cli.files.columns import SAMPLE_ROWS, Column, Kind
from nearfold.cli.files.inference import inferred_vector
from nearfold.cli.files.source import ReadOptions, Row, Source, as_id, in_batches, uneven
from nearfold.cli.files.text import lines
from nearfold.cli.output import UserError

_SHAPE = re.compile(r"([0-9]{1,12}) ([0-9]{1,6})")
"""The first line of word2vec and fastText: how many words, and how many values."""
_TWO_CELLS = re.compile(r".+[,;|\t]([-+]?\.?\d.*)?")  # As in `a,0.5 1.5`, which is a table.


def read(path: Path, suffix: str, options: ReadOptions, cleanup: ExitStack) -> Source:
    """Reads word vectors. Any other table in a text file is left to the CSV reader."""
    sample = [text for _, text in islice(_lines(path, options), SAMPLE_ROWS)]
    shape = _SHAPE.fullmatch(sample[0]) if len(sample) > 1 else None
    if shape and _usual_dim(sample[1:]) != int(shape[2]):
        shape = None
    cells = [text.split(" ") for text in sample[bool(shape) :]]
    dim = _usual_dim(sample[bool(shape) :])
    if options.delimiter or options.header or not (shape or _are_words(cells, dim)):
        return delimited.read(path, suffix, options, cleanup)
    if options.vector_columns and not shape:  # The word is column 1.
        named = replace(options, id_column="1") if options.id_column is None else options
        plain = replace(named, delimiter=" ", header=False, quoted=False)
        return delimited.read(path, suffix, plain, cleanup)
    if options.vector_columns:
        raise UserError(
            "its first line says that every number is a dimension; omit --vector-columns"
        )
    if not shape:  # Nothing says that every number is a dimension.
        columns = zip(*(row[-dim:] for row in cells if len(row) > dim), strict=True)
        numbered = {str(at): Column.of_cells(column) for at, column in enumerate(columns, 2)}
        inferred_vector(numbered, options.dim)
    notes = ["Payload: the words, as 'word'" if options.id_column == "" else "Ids: the words"]

    def rows() -> Iterator[Row]:
        count = 0
        for place, text in islice(_lines(path, options), bool(shape), None):
            # A few of GloVe's words have spaces, so the numbers are counted from the end.
            *pieces, numbers = text.split(" ", max(1, text.count(" ") - dim + 1))
            if len(pieces) > 1 and (not pieces[-1] or _is_number(pieces[-1])):
                raise uneven(place, text.count(" "), "the usual word", dim)
            if "," in numbers:
                raise UserError(f"{place} has a comma among its numbers, which are like -1234.5")
            word = " ".join(pieces)
            vector = vector_of("vector", f"[{numbers.replace(' ', ',')}]", place)
            if options.id_column == "":
                yield Row(place, None, vector, {"word": word})
            else:
                yield Row(place, as_id(word, place), vector, {})
            count += 1
        if shape and count != int(shape[1]):
            notes.append(f"Its first line says {int(shape[1]):,} words, but it has {count:,}.")

    stated = int(shape[1]) if shape else None
    return Source(batches=lambda: in_batches(rows()), count=stated, notes=notes, costly=True)


def _lines(path: Path, options: ReadOptions) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, with its place. fastText ends its lines with a space."""
    for number, line in enumerate(lines(path, options.encoding), 1):
        if text := line.rstrip(" \r\n"):
            yield f"line {number}", text


def _usual_dim(texts: list[str]) -> int:
    """How many cells follow the first on most lines. A word with spaces makes more."""
    return mode(text.count(" ") for text in texts) if texts else 0


def _are_words(rows: list[list[str]], dim: int) -> bool:
    """Whether the first row ends in `dim` numbers, and some first cell is a word."""
    if not dim or len(rows[0]) <= dim or not all(map(_is_number, rows[0][-dim:])):
        return False
    if rows[0][0] == "#" and all(_is_number(first) for first, *_ in rows[1:]):
        return False  # A comment of `np.savetxt`.
    return not all(_is_number(first) or _TWO_CELLS.fullmatch(first) for first, *_ in rows if first)


def _is_number(text: str) -> bool:
    return "," not in text and Kind.of_text(text) in (Kind.WHOLE, Kind.REAL)
