"""Turns JSON values into keys of 16 bytes, so that every comparison is an interval of keys.

A key is a byte for the kind, 14 bytes for the value, and a zero. Numbers and dates sort in their
own order. Other text is hashed, so it can only be tested for equality, and its length costs no
memory. The last byte leaves room for a bound between any key and the next.
"""

import re
import struct
import sys
from datetime import UTC, datetime, timedelta
from hashlib import blake2b

Scalar = str | int | float | bool | None
Span = tuple[bytes, bytes]  # A half-open interval of keys.

KEY_BYTES = 16
_VALUE_BYTES = KEY_BYTES - 2  # As a hash: a billion strings collide with a chance of 1e-16.

_NULL, _FALSE, _TRUE, _NUMBER, _INSTANT, _TEXT, _CONTAINER = (bytes([kind]) for kind in range(7))
SCALARS: Span = _FALSE, _CONTAINER
"""The keys of booleans, numbers and strings."""
ORDERED: Span = _NUMBER, _TEXT
"""The keys of numbers and dates."""

_DOUBLE = struct.Struct(">d")
_NUMBER_KEY = struct.Struct(">cQH5x")
_SIGN_BIT = 1 << 63
_MAX_REMAINDER = 2**15 - 1  # Ample for 64-bit integers. Past those, only its sign matters.
_LARGEST_DOUBLE = int(sys.float_info.max)

_ISO_DATE = re.compile(
    r"(?P<day>\d{4}-\d\d-\d\d)"
    r"(?:[Tt ](?P<time>\d\d:\d\d(?::\d\d)?)(?:(?<=:\d\d:\d\d)[.,](?P<fraction>\d+))?"
    r" ?(?:[Zz]|UTC|(?P<offset>[+-]\d\d(?:\d\d|(?::\d\d){1,2})?))?)?",
    re.ASCII,
)
_ORIGIN = datetime.min.replace(tzinfo=UTC)
_SECOND = timedelta(seconds=1)
_DAY_NANOSECONDS = 86_400 * 10**9


def key_of(value: object) -> bytes:
    """The key under which a decoded JSON value is stored. A date counts as its first instant."""
    if isinstance(value, str):
        period = _period(value)
        return _text_key(value) if period is None else _instant_key(period[0])
    if isinstance(value, bool):
        return (_TRUE if value else _FALSE).ljust(KEY_BYTES, b"\0")
    if isinstance(value, int | float):
        return _number_key(value)
    # Any object or empty list is a container: the field exists, but equals nothing.
    return (_NULL if value is None else _CONTAINER).ljust(KEY_BYTES, b"\0")


def span_of(value: Scalar) -> Span:
    """The keys that equal a value in a filter. A date equals every instant of its day."""
    if isinstance(value, str) and (period := _period(value)):
        return _instant_key(period[0]), _instant_key(period[1])
    key = key_of(value)
    return key, just_after(key)


def just_after(key: bytes) -> bytes:
    """A bound between `key` and the next."""
    return key[:-1] + b"\1"


def is_date(text: str) -> bool:
    return _period(text) is not None


def ordered_kind(key: bytes) -> Span | None:
    """All numbers or all instants, whichever holds `key`. None for a kind that has no order."""
    kind = key[:1]
    return (kind, kind + b"\xff" * (KEY_BYTES - 1)) if kind in (_NUMBER, _INSTANT) else None


def _number_key(number: float) -> bytes:
    """A key that sorts by the nearest double, then by what rounding to it left over."""
    remainder = 0
    if isinstance(number, int) and abs(number) > 2**53:
        nearest = float(max(-_LARGEST_DOUBLE, min(number, _LARGEST_DOUBLE)))
        remainder = max(-_MAX_REMAINDER, min(number - int(nearest), _MAX_REMAINDER))
        number = nearest
    # The bits of a double's magnitude sort as the magnitude does.
    magnitude = int.from_bytes(_DOUBLE.pack(abs(number)))
    rank = _SIGN_BIT - magnitude if number < 0 else _SIGN_BIT + magnitude
    return _NUMBER_KEY.pack(_NUMBER, rank, remainder + _MAX_REMAINDER)


def _text_key(text: str) -> bytes:
    return _TEXT + blake2b(text.encode(), digest_size=_VALUE_BYTES).digest() + b"\0"


def _instant_key(nanoseconds: int) -> bytes:
    # An offset can put an instant up to a day before the origin.
    return _INSTANT + (nanoseconds + _DAY_NANOSECONDS).to_bytes(_VALUE_BYTES) + b"\0"


def _period(text: str) -> tuple[int, int] | None:
    """The half-open range of nanoseconds that an ISO date or date-time names, if `text` is one."""
    parts = _ISO_DATE.fullmatch(text)
    if parts is None:
        return None
    day, time, fraction, offset = parts.groups()
    try:
        instant = datetime.fromisoformat(f"{day}T{time or '00:00'}{offset or 'Z'}")
    except ValueError:
        return None
    start = (instant - _ORIGIN) // _SECOND * 10**9
    if fraction:
        start += int(fraction[:9].ljust(9, "0"))
    return start, start + (1 if time else _DAY_NANOSECONDS)
