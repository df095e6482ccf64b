"""Parses a request, within the limits on its size."""

import threading
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from nearfold.index.errors import InvalidInputError

MAX_REQUEST_BYTES = 64 << 20
MAX_LIST_LENGTH = 1_000_000
_MIN_ENTRY_BYTES = 2

_Request = TypeVar("_Request", bound=Message)

# An entry of two bytes can take fifty once parsed. Only one such request is held at a time.
_one_large_request = threading.Lock()


def parse(kind: type[_Request], data: bytes) -> _Request:
    """Parses a request of type `kind`. grpcio would report a malformed one as INTERNAL."""
    try:
        if len(data) <= _MIN_ENTRY_BYTES * MAX_LIST_LENGTH:
            return kind.FromString(data)
        with _one_large_request:
            request = kind.FromString(data)
            if not (fault := _overlong_list(request)):
                return request
            del request
    except DecodeError as error:
        fault = f"the request is malformed: {error}"
    raise InvalidInputError(fault)


def _overlong_list(message: Message) -> str:
    for field, value in message.ListFields():
        if isinstance(value, Message):
            if fault := _overlong_list(value):
                return fault
        elif not isinstance(value, str | bytes | int | float) and len(value) > MAX_LIST_LENGTH:
            return (
                f"`{field.name}` has {len(value):,} entries; the limit is {MAX_LIST_LENGTH:,},"
                " so split the call"
            )
    return ""
