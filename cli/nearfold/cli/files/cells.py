"""What the text of a CSV cell means."""

import ast
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import StringIO
from math import isfinite
from tokenize import NL, STRING, TokenError, generate_tokens
from typing import Any, Self
from warnings import catch_warnings

import msgspec
import numpy as np
import simdjson
from numpy.typing import NDArray

from nearfold.cli.files.columns import MINUS, Kind, bare_list
from nearfold.cli.files.source import as_id
from nearfold.cli.output import UserError

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none"})
NOT_SIMPLE = (ValueError, TypeError, AttributeError, LookupError, RuntimeError)
"""How simdjson declines a text. A slower reader then takes it, or says what is wrong."""

_PARSER = simdjson.Parser()
_TRUTHS = {"true": True, "false": False}
_BRACKETS = ("[]", "()", "{}")
_NEGATIVE_AMOUNT = re.compile(r"\([\d.,]*\d\)")  # As in accounts. A printed tuple has spaces.
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is a thousand or so, or one or so.
_CODE = re.compile(r"\+.*|-?0\d.*|-?\d{20,}")  # As a number, it would lose digits or its sign.
_NUMPY_VALUE = re.compile(r"np\.(float\d+|u?int\d+|str_)|array")
_NUMPY_CONSTANTS = {"nan": None, "np.True_": True, "np.False_": False}
_SAVETXT = re.compile(r"-?\d\.\d{18}e\+\d\d")  # How `np.savetxt` writes even an integer.
_EXACT_IN_A_FLOAT = 2**53

# An export writes an id bare only if no spreadsheet would take it for a formula, a date or a truth
# value, or would change its digits.
_BARE = re.compile(
    r"0|[1-9][0-9]{0,10}"
    r"|(?!jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|true$|false$)[a-z][\w./:-]*",
    re.IGNORECASE,
)


def escaped_id(text: str) -> str:
    """An id as an export writes it: after an apostrophe, if a spreadsheet might change it."""
    return text if _BARE.fullmatch(text) else f"'{text}"


def unescaped_id(cell: str, place: str) -> str:
    return as_id(cell[1:], place) if cell.startswith("'") else typed_id(cell.strip(), place)


def typed_id(text: str, place: str) -> str:
    """An id as it is typed, except that `np.savetxt`'s 7.000000000000000000e+00 is 7."""
    if not _SAVETXT.fullmatch(text):
        return as_id(text, place)
    is_exact = (number := float(text)).is_integer() and abs(number) < _EXACT_IN_A_FLOAT
    return as_id(int(number) if is_exact else number, place)


def vector_of(column: str, cell: str, place: str) -> NDArray[np.float64]:
    """A list of numbers as JSON, Python, NumPy, PyTorch or PostgreSQL prints it."""
    try:
        return flat_numbers(_PARSER.parse(cell))
    except NOT_SIMPLE:
        cell = bare_list(cell.strip())
    if cell[:1] + cell[-1:] not in _BRACKETS:
        raise UserError(f"{place} has {cell!r:.40} for its vector, which needs a list like [1, 2]")
    if "..." in cell:
        raise UserError(f"{place} has a vector cut short with '...'; save it with .tolist()")
    return NumberFormat().vector(_members(cell), [column], place)


def flat_numbers(array: Any) -> NDArray[np.float64]:
    """The numbers in a simdjson array, with no Python float made. Raises one of `NOT_SIMPLE`."""
    if len(numbers := np.frombuffer(array.as_buffer(of_type="d"))) != len(array):
        raise ValueError("it has lists within it")
    return numbers


def _members(cell: str) -> list[str]:
    return cell[1:-1].split("," if "," in cell else None)


class _Unwrapper(ast.NodeTransformer):
    """Makes literals of NumPy's values, which print as `np.int64(1)`, `array([1])` or `nan`."""

    def visit_Call(self, node: ast.Call) -> Any:
        is_value = len(node.args) == 1 and _NUMPY_VALUE.fullmatch(ast.unparse(node.func))
        return self.visit(node.args[0]) if is_value else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return _constant(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return _constant(node)


def _constant(node: ast.AST) -> ast.AST:
    name = ast.unparse(node)
    return ast.Constant(_NUMPY_CONSTANTS[name]) if name in _NUMPY_CONSTANTS else node


def _structure(cell: str) -> Any:
    """A list or an object as JSON, Python, NumPy or PostgreSQL prints it, or else the text."""
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(cell)
    if Kind.of_text(cell) is Kind.LIST and not cell.startswith("[["):
        numbers = [NumberFormat().value(member.strip()) for member in _members(bare_list(cell))]
        if {int, float}.issuperset(map(type, numbers)):
            return numbers
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError, TokenError):
        words: list[str] = []
        before = None
        for token in generate_tokens(StringIO(cell).readline):
            if token.type != NL:  # NumPy puts no commas between strings, which Python would join.
                words += [",", token.string] if token.type == before == STRING else [token.string]
                before = token.type
        with catch_warnings(action="ignore"):
            value = ast.literal_eval(_Unwrapper().visit(ast.parse(" ".join(words), mode="eval")))
        if isinstance(value, list | tuple | dict):
            return json.loads(json.dumps(value, allow_nan=False))
    return cell


@dataclass(frozen=True)
class NumberFormat:
    """How a file writes its numbers."""

    decimal: str = "."

    @classmethod
    def of(cls, cells: Iterable[tuple[int, str]], delimiter: str) -> Self:
        """Infers the decimal mark from those (line, cell) pairs that have only one reading."""
        votes = {".": 0, ",": 0}
        unclear = None
        for line, cell in cells:
            if Kind.of_text(cell) is Kind.REAL:
                mark = "," if "," in cell else "."
                if _GROUPED.fullmatch(cell) and (mark == "," or delimiter == ";"):
                    unclear = unclear or (line, cell)
                else:
                    votes[mark] += mark in cell
        if unclear and not any(votes.values()):
            raise UserError(
                f"line {unclear[0]} has {unclear[1]}, where the mark could be for decimals or"
                " for thousands; give the decimal mark with --decimal"
            )
        return cls(max(votes, key=votes.__getitem__))

    def vector(self, cells: Sequence[str], names: Sequence[str], place: str) -> NDArray[np.float64]:
        """The cells as numbers. `names`, for errors, has each cell's column, or one for all."""
        try:
            return np.array(cells if self.decimal == "." else [*map(self._plain, cells)], float)
        except ValueError:
            values = [*map(self._number, cells)]
        if None in values:
            at = values.index(None)
            found = f"{cells[at].strip()!r:.40}" if cells[at].strip() else "nothing"
            raise UserError(
                f"{place} has {found} in {names[min(at, len(names) - 1)]!r}, which needs a number"
                f" like -1234{self.decimal}5"
            )
        return np.array(values)

    def value(self, cell: str) -> Any:
        """The number, truth value, list or object that a cell plainly is, or else its text."""
        if cell[:1].isalpha():
            return _TRUTHS.get(cell.lower(), cell)
        if cell[:1] + cell[-1:] in _BRACKETS and not _NEGATIVE_AMOUNT.fullmatch(cell):
            return _structure(cell)
        if (kind := Kind.of_text(cell)) not in (Kind.WHOLE, Kind.REAL) or _CODE.fullmatch(cell):
            return cell
        if kind is Kind.WHOLE:
            return int(self._plain(cell))
        number = self._number(cell)
        return number if number is not None and isfinite(number) else cell

    def _plain(self, cell: str) -> str:
        if self.decimal == ",":  # A point is then no part of a number, and must not pass as one.
            cell = cell.replace(".", "?").replace(",", ".")
        return cell.replace(MINUS, "-")

    def _number(self, cell: str) -> float | None:
        try:
            return float(self._plain(cell))
        except ValueError:
            return None
