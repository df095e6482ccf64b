"""The JSON that protobuf's mapping gives each type of field, as JSON Schema and in words."""

from collections.abc import MutableSequence
from functools import cache
from typing import Any, NamedTuple

from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message_factory import GetMessageClass


class Scalar(NamedTuple):
    """A type that JSON writes as one plain value, other than an enum."""

    schema: dict[str, Any]
    words: str
    sample: str


def _whole(low: str, high: str) -> str:
    return f"a whole number from {low} to {high}"


_BYTES = Scalar({"type": "string", "contentEncoding": "base64"}, "a base64 string", '"BASE64"')
_SCALARS = {
    Field.CPPTYPE_BOOL: Scalar({"type": "boolean"}, "true or false", "true"),
    Field.CPPTYPE_STRING: Scalar({"type": "string"}, "a string", '"TEXT"'),
    Field.CPPTYPE_FLOAT: Scalar(
        {"type": "number", "format": "float"}, "a number within float32's range", "0.5"
    ),
    Field.CPPTYPE_DOUBLE: Scalar({"type": "number", "format": "double"}, "a number", "0.5"),
    Field.CPPTYPE_INT32: Scalar(
        {"type": "integer", "format": "int32"}, _whole("-2^31", "2^31 - 1"), "1"
    ),
    Field.CPPTYPE_UINT32: Scalar(
        {"type": "integer", "format": "int64", "minimum": 0}, _whole("0", "2^32 - 1"), "1"
    ),
    Field.CPPTYPE_INT64: Scalar(
        {"type": "string", "format": "int64"}, _whole("-2^63", "2^63 - 1"), "1"
    ),
    Field.CPPTYPE_UINT64: Scalar(
        {"type": "string", "format": "uint64"}, _whole("0", "2^64 - 1"), "1"
    ),
}
_WELL_KNOWN = {
    "google.protobuf.Timestamp": Scalar(
        {"type": "string", "format": "date-time"}, "an RFC 3339 time", '"2024-03-01T09:30:00Z"'
    ),
}


def scalar_of(field: Field) -> Scalar:
    if field.message_type:
        return _WELL_KNOWN[field.message_type.full_name]
    return _BYTES if field.type == Field.TYPE_BYTES else _SCALARS[field.cpp_type]


def message_of(field: Field) -> Descriptor | None:
    """The field's type, if that is a message that JSON writes as an object of its fields."""
    message = field.message_type
    is_object = message and message.file.package != "google.protobuf" and not map_value(field)
    return message if is_object else None


def map_value(field: Field) -> Field | None:
    """The field that describes a map's values. None if this is no map."""
    entry = field.message_type
    return entry.fields_by_name["value"] if entry and entry.GetOptions().map_entry else None


@cache
def is_list(field: Field) -> bool:
    """Whether it is repeated, and no map. No attribute says so in every version of protobuf."""
    assert field.containing_type
    return isinstance(
        getattr(GetMessageClass(field.containing_type)(), field.name), MutableSequence
    )
