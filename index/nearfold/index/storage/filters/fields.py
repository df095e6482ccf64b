"""Finds a field's values in a payload."""

from collections.abc import Iterator, Sequence

import msgspec

from nearfold.index.errors import InvalidInputError
from nearfold.index.limits import MAX_PAYLOAD_DEPTH
from nearfold.index.storage.filters.keys import Scalar, key_of

Path = tuple[str, ...]
"""The names that lead to a field, outermost first."""

MAX_FIELD_LENGTH = 1024

_split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def parse_path(field: str) -> Path:
    """Splits a field such as "size.width" at its dots."""
    if len(field) > MAX_FIELD_LENGTH:
        raise InvalidInputError(
            f"a field name has {len(field)} characters; the limit is {MAX_FIELD_LENGTH}"
        )
    path = tuple(field.split("."))
    if not all(path) or len(path) > MAX_PAYLOAD_DEPTH:
        raise InvalidInputError(
            f'"{field}" is not a field; give 1 to {MAX_PAYLOAD_DEPTH} names with a dot between '
            'them, as in "size.width"'
        )
    return path


def member(payload: bytes | str, name: str) -> bytes:
    """The JSON text of a top-level member, or b"" if there is none. Decodes no value."""
    return bytes(_split_object(payload).get(name, b""))


def keys_at(text: bytes, path: Path) -> bytes:
    """The distinct keys of the values at `path` within a `member`, sorted and joined."""
    if not text:
        return b""
    value = msgspec.json.decode(text)
    if not path and not isinstance(value, list):
        return key_of(value)
    return b"".join(sorted(set(map(key_of, _values(value, path)))))


def scalars_at(payload: bytes | str, path: Path) -> tuple[Scalar, ...]:
    """The strings, numbers and booleans at `path`."""
    values = _values(msgspec.json.decode(payload), path)
    return tuple(value for value in values if isinstance(value, str | int | float))


def _values(value: object, path: Path) -> Iterator[object]:
    if isinstance(value, list) and value:
        for element in value:
            yield from _values(element, path)
    elif not path:
        yield value
    elif isinstance(value, dict) and path[0] in value:
        yield from _values(value[path[0]], path[1:])


def with_fields(payload: str, fields: Sequence[Path]) -> str:
    """The payload with only what `fields` lead to."""
    return msgspec.json.encode(_pruned(msgspec.json.decode(payload), fields)).decode()


def _pruned(value: object, paths: Sequence[Path]) -> object:
    """What `paths` lead to within `value`. As in a filter, they pass through lists."""
    if () in paths:
        return value
    if isinstance(value, list):
        return [_pruned(element, paths) for element in value if isinstance(element, dict | list)]
    assert isinstance(value, dict)
    kept = {}
    for name, member in value.items():
        rest = [path[1:] for path in paths if path[0] == name]
        if () in rest or (rest and isinstance(member, dict | list)):
            kept[name] = _pruned(member, rest)
    return kept
