"""What the text of a CSV cell means."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nearfold.cli.files.layout import Kind
from nearfold.cli.output import UserError

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none"})

_MINUS = "\N{MINUS SIGN}"
_WHOLE = re.compile(rf"[-+{_MINUS}]?\d+")
_NUMBER = re.compile(rf"[-+{_MINUS}]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 is a thousand or so, or one or so.
# Such as $5, (5), 1 234 and 5 cm, but not the date 31.01.2024.
_DECORATED = re.compile(r"(?!\d+\.\d\d?\.)\W{0,2}\d[\d.,'\s]*[^\d\s]{0,4}")
_CODE = re.compile(r"\+.*|-?0\d.*|-?\d{20,}")  # As a number, it would lose digits or its sign.
_OPENS_LIST = re.compile(rf"[\[({{]\s*[-+{_MINUS}]?\.?\d")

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


def unescaped_id(cell: str) -> str:
    return cell[1:] if cell.startswith("'") else cell.strip()


def kind_of(cell: str) -> Kind:
    if _WHOLE.fullmatch(cell):
        return Kind.WHOLE
    if _NUMBER.fullmatch(cell):
        return Kind.REAL
    if _OPENS_LIST.match(cell) and (cell[0] == "[" or "," in cell):
        return Kind.LIST
    return Kind.DOUBTFUL if _DECORATED.fullmatch(cell) else Kind.OTHER


def list_of(cell: str, place: str) -> list[str]:
    """The values of a list as JSON, Python, NumPy or PostgreSQL prints it."""
    cell = cell.strip()
    if cell[:1] + cell[-1:] not in ("[]", "()", "{}"):
        raise UserError(f"{place} has {cell!r:.40} for its vector, which needs a list like [1, 2]")
    if "..." in cell:
        raise UserError(f"{place} has a vector cut short with '...'; save it with .tolist()")
    return cell[1:-1].split("," if "," in cell else None)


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
            if _NUMBER.fullmatch(cell) and not _WHOLE.fullmatch(cell):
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
        """A number or truth value where the cell plainly is one, and otherwise the text."""
        if cell.lower() in ("true", "false"):
            return cell.lower() == "true"
        if not _NUMBER.fullmatch(cell) or _CODE.fullmatch(cell):
            return cell
        if _WHOLE.fullmatch(cell):
            return int(self._plain(cell))
        number = self._number(cell)
        return number if number is not None and np.isfinite(number) else cell

    def _plain(self, cell: str) -> str:
        if self.decimal == ",":  # A point is then no part of a number, and must not pass as one.
            cell = cell.replace(".", "?").replace(",", ".")
        return cell.replace(_MINUS, "-")

    def _number(self, cell: str) -> float | None:
        try:
            return float(self._plain(cell))
        except ValueError:
            return None
