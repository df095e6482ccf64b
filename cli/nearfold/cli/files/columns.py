"""What a table's columns hold, going by their first rows."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import Enum, auto
from math import isfinite
from typing import Any, Self

SAMPLE_ROWS = 200
"""How many rows decide a table's layout. Every row is then held to it."""
MINUS = "\N{MINUS SIGN}"

_WHOLE = re.compile(rf"[-+{MINUS}]?\d+")
_NUMBER = re.compile(rf"[-+{MINUS}]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
# Such as $5, (5), 1 234 and 5 cm, but not the date 31.01.2024.
_DECORATED = re.compile(r"(?!\d+\.\d\d?\.)\W{0,2}\d[\d.,'\s]*[^\d\s]{0,4}")
# As in np.float32(0.5) and tensor(0.5, device='cuda:0').
_SCALAR = re.compile(r"(?:np\.(?:float|u?int)\d+|tensor)\(([^()\[,]*)(?:, \w+=[^()\[]*)?\)")
_ARRAY = re.compile(r"(?:array|tensor)\((\[.*\])[^\[\]]*\)", re.DOTALL)
_OPENS_LIST = re.compile(
    rf"((array|tensor)\(\[|[\[({{])\s*(\[\s*)?((np\.\w+|tensor)\()?[-+{MINUS}]?\.?\d"
)
_FRACTION = re.compile(r"\d\.\d")
_BASE64 = re.compile(r"(?![\da-fA-F]*$)[A-Za-z\d+/]{40,}={0,2}")  # But not a hash in hexadecimal.
_MOST_CHARACTERS = 40  # For each number, in text that is a vector and not prose.
_TRUTHS = {"true", "false", "yes", "no", "t", "f", "y", "n"}
_NUMBER_TYPES = {int, float, Decimal}


class Kind(Enum):
    """What a value is, or most of a column's values."""

    LIST = auto()
    WHOLE = auto()
    REAL = auto()
    DOUBTFUL = auto()
    """Text that may be meant as a number, such as "5 cm"."""
    OTHER = auto()

    @classmethod
    def of_text(cls, text: str) -> "Kind":
        if text[:1].isalpha() and not text.startswith(("array(", "tensor(")):
            return cls.OTHER
        if _NUMBER.fullmatch(text):
            return cls.WHOLE if _WHOLE.fullmatch(text) else cls.REAL
        if _OPENS_LIST.match(text) and (text[0] not in "({" or "," in text):
            return cls.OTHER if "[" in bare_list(text)[1:] else cls.LIST
        return cls.DOUBTFUL if _DECORATED.fullmatch(text) else cls.OTHER

    @classmethod
    def of_value(cls, value: object) -> "Kind":
        if isinstance(value, list) and not _NUMBER_TYPES.isdisjoint(map(type, unwrapped(value))):
            return cls.LIST
        return cls.REAL if type(value) in _NUMBER_TYPES else cls.OTHER

    @classmethod
    def commonest(cls, kinds: Iterable["Kind"]) -> "Kind":
        """The commonest kind, with all numbers counted as REAL."""
        counts = Counter(kinds)
        counts[cls.REAL] += counts.pop(cls.WHOLE, 0)
        return max(cls, key=counts.__getitem__) if counts.total() else cls.OTHER


@dataclass(frozen=True)
class Column:
    """A sample of one column."""

    kind: Kind
    numbers: Sequence[float] = ()
    """The numbers of a numeric column, or those in the first lists of a column of lists."""
    length: int = 0
    """How many numbers one value holds: in a list, or nested, as text or as bytes."""
    mistyped: bool = False
    """Whether a format that has types holds numbers, lists or objects as text here."""
    values: Sequence[Any] = ()
    """The values of a column that holds no numbers."""

    @classmethod
    def of_values(cls, values: Sequence[Any], declared: Kind | None = None) -> Self:
        """From the values of a format that has types. `declared` is the kind in its schema."""
        values = [value for value in values if value is not None]
        kind = declared or Kind.commonest(map(Kind.of_value, values))
        if kind is Kind.OTHER:
            typed = sum(isinstance(value, str) and looks_typed(value) for value in values)
            mistyped = 2 * typed > len(values)
            if mistyped and (texts := cls.of_cells([*map(str, values)])).kind is Kind.LIST:
                return replace(texts, mistyped=True)
            return cls(kind, (), max(map(_count, values), default=0), mistyped, values)
        if kind is Kind.LIST:
            lists = [unwrapped(value) for value in values if isinstance(value, list)]
            return cls(kind, _finite(_first(lists)), max(map(len, lists), default=0))
        return cls._numeric(_finite(values))

    @classmethod
    def of_cells(cls, cells: Sequence[str]) -> Self:
        """From the cells of a CSV column, without the empty ones."""
        kinds = [*map(Kind.of_text, cells)]
        if (kind := Kind.commonest(kinds)) is Kind.LIST:
            lists = [bare_list(cell)[1:-1].replace(",", " ").split() for cell in cells]
            return cls(kind, _parsed(_first(lists)), max(map(len, lists)))
        if kind is Kind.REAL:
            return cls._numeric(_parsed(cells))
        return cls(kind, (), max(map(_count, cells), default=0), values=cells)

    @classmethod
    def _numeric(cls, numbers: Sequence[float]) -> Self:
        """Goes by value, since pandas writes the year 2020 as 2020.0 if its column has a gap."""
        return cls(Kind.WHOLE if all(map(float.is_integer, numbers)) else Kind.REAL, numbers)

    @property
    def has_fractions(self) -> bool:
        return not all(map(float.is_integer, self.numbers))

    @property
    def is_yes_or_no(self) -> bool:
        words = (str(value).lower() if type(value) in (bool, str) else "" for value in self.values)
        return bool(self.values) and _TRUTHS.issuperset(words)

    @property
    def magnitude(self) -> float:
        return max(map(abs, self.numbers), default=0.0)


def unwrapped(values: list[Any]) -> list[Any]:
    """The row of a matrix that has only one, as a model returns for one input. Or else `values`."""
    return values[0] if len(values) == 1 and isinstance(values[0], list) else values


def bare_list(text: str) -> str:
    """A printed list of numbers, without the names of NumPy's or PyTorch's types around them."""
    if "(" in text:
        text = _SCALAR.sub(r"\1", array[1] if (array := _ARRAY.fullmatch(text)) else text)
    is_one_row = text.startswith("[[") and text.endswith("]]") and text.count("[") == 2
    return text[1:-1] if is_one_row else text


def looks_typed(text: str) -> bool:
    """Whether text seems meant as a number, a list or an object."""
    return text[:1] + text[-1:] in ("[]", "{}") or Kind.of_text(text) is not Kind.OTHER


def _first(lists: Sequence[list[Any]]) -> list[Any]:
    return [value for values in lists[:8] for value in values]


def _finite(values: Iterable[Any]) -> list[float]:
    numbers = (float(Decimal(value)) for value in values if type(value) in _NUMBER_TYPES)
    return [*filter(isfinite, numbers)]


def _parsed(cells: Iterable[str]) -> list[float]:
    plain = (cell.replace(",", ".").replace(MINUS, "-") for cell in cells)
    return [*filter(isfinite, map(float, filter(_NUMBER.fullmatch, plain)))]


def _count(value: object) -> int:
    """The length of the longest vector that may lie within a value."""
    pending, most = [value], 0
    for each in pending:
        if isinstance(each, dict):
            pending += each.values()
        elif isinstance(each, list | tuple):
            if any(type(member) is float for member in each):
                most = max(most, len(each))
            else:
                pending += each
        elif isinstance(each, bytes):
            most = max(most, len(each) // 4)
        elif isinstance(each, str):
            if _BASE64.fullmatch(each):
                most = max(most, len(each) * 3 // 16)
            elif len(each) <= _MOST_CHARACTERS * (fractions := len(_FRACTION.findall(each))):
                most = max(most, fractions)
    return most
