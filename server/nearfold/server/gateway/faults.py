"""Says which field of a JSON request is wrong, and what form it takes."""

import json
from collections.abc import Iterator
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message_factory import GetMessageClass

from nearfold.rules import quoted
from nearfold.server.gateway.schemas import is_list, map_value, message_of, scalar_of

PARSE_ERRORS = json_format.ParseError, ValueError, TypeError, OverflowError, RecursionError

_MAX_DEPTH = 100  # Protobuf's own.
_SAMPLE_LEVELS = 2


def faults(message: Descriptor, given: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """What is wrong with the fields of a request that protobuf has refused, in their order."""
    if prefix.count(".") >= _MAX_DEPTH:
        yield f"{prefix.partition('.')[0]} is nested more than {_MAX_DEPTH} deep"
        return
    oneofs: dict[object, str] = {}
    for name, value in given.items():
        field = message.fields_by_name.get(name) or message.fields_by_camelcase_name.get(name)
        if field is None:
            yield f"there is no field {quoted(prefix + name)}; {_fields_of(message)}"
        elif value is not None:
            if (other := oneofs.setdefault(field.containing_oneof or field, name)) != name:
                yield f"{prefix}{other} and {prefix}{name} are both given; give only one"
            yield from _field_faults(field, value, prefix + name)


def _field_faults(field: FieldDescriptor, value: Any, path: str) -> Iterator[str]:
    if not is_list(field):
        yield from _value_faults(field, value, path)
    elif not isinstance(value, list):
        yield f"{path} is {_shown(value)}; it must be a list, such as {_sample(field)}"
    elif message_of(field) or not _parses(field, value):
        first = 0 if message_of(field) else _first_refused(field, value)
        for at in range(first, len(value)):
            yield from _value_faults(field, value[at], f"{path}[{at}]")


def _value_faults(field: FieldDescriptor, value: Any, path: str) -> Iterator[str]:
    """The faults of a field's only value, or of one element of its list."""
    if message := message_of(field):
        if isinstance(value, dict):
            yield from faults(message, value, f"{path}.")
            return
    elif _parses(field, [value] if is_list(field) else value):
        return
    yield f"{path} is {_shown(value)}; it must be {_form(field, value)}"


def _first_refused(field: FieldDescriptor, values: list[Any]) -> int:
    """Found by halving, since a list may have millions of elements."""
    low, high = 0, len(values)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if _parses(field, values[low:middle]) else (low, middle)
    return low


def _parses(field: FieldDescriptor, value: object) -> bool:
    assert field.containing_type
    try:
        json_format.ParseDict({field.name: value}, GetMessageClass(field.containing_type)())
    except PARSE_ERRORS:
        return False
    return True


def _form(field: FieldDescriptor, given: object) -> str:
    if message := message_of(field):
        return f"an object, such as {_sample_value(field)}; {_fields_of(message)}"
    if map_value(field):
        return f"an object, such as {_sample_value(field)}"
    if field.enum_type:
        return "one of " + ", ".join(quoted(value.name) for value in field.enum_type.values)
    if field.type == field.TYPE_STRING and isinstance(given, dict):
        return r'a string; give a JSON object as its text, such as "{\"year\": 2020}"'
    return scalar_of(field).words


def _fields_of(message: Descriptor) -> str:
    return f"{message.name} has {', '.join(each.name for each in message.fields) or 'no fields'}"


def _sample(field: FieldDescriptor, levels: int = _SAMPLE_LEVELS) -> str:
    value = _sample_value(field, levels)
    return f"[{value}, ...]" if is_list(field) else value


def _sample_value(field: FieldDescriptor, levels: int = _SAMPLE_LEVELS) -> str:
    """One value of the field, as JSON. A message is shown with its first field."""
    if field.enum_type:
        return quoted(field.enum_type.values[-1].name)
    if value := map_value(field):
        return f'{{"KEY": {_sample(value, levels)}}}'
    if not (message := message_of(field)):
        return scalar_of(field).sample
    if not levels or not message.fields:
        return "{...}"
    first = message.fields[0]
    return f"{{{quoted(first.name)}: {_sample(first, levels - 1)}}}"


def _shown(value: object) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return quoted(value) if isinstance(value, str) else json.dumps(value)[:40]
