"""Puts a matrix into a request with one copy.

Through a message's field it is copied three times, into fresh memory, which for a batch costs
several times all else that the client does. But protobuf merges messages that are sent end to end,
so the matrix can follow the request as a second message, of which only the header is written here.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from google.protobuf.message import Message

from nearfold.client.inputs import Numbers, as_float32
from nearfold.v1.vectors_pb2 import Vectors

_LENGTH_DELIMITED = 2


def with_vectors(request: Message, rows: Numbers, *path: str) -> bytes:
    """The serialized request, with `rows` in the `Vectors` that the field names lead to."""
    values = np.ascontiguousarray(as_float32(rows))
    header = Vectors(dim=rows.shape[1]).SerializeToString()
    header += _opening(Vectors.PACKED_FIELD_NUMBER, values.nbytes)
    descriptor: Any = request.DESCRIPTOR
    numbers = []
    for name in path:
        field = descriptor.fields_by_name[name]
        numbers.append(field.number)
        descriptor = field.message_type
    for number in reversed(numbers):
        header = _opening(number, len(header) + values.nbytes) + header
    return b"".join([request.SerializeToString(), header, values.data])


def repeated(field_number: int, messages: list[bytes]) -> bytes:
    """A message whose only field repeats these, which are already serialized."""
    return b"".join([_opening(field_number, len(each)) + each for each in messages])


@lru_cache(maxsize=256)
def _opening(field_number: int, size: int) -> bytes:
    return _varint(field_number << 3 | _LENGTH_DELIMITED) + _varint(size)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
