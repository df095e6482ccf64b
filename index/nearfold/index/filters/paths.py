"""Finds a field's values in a payload.

A dot in a path either steps into an object or is part of a key: "a.b" reaches both
`{"a": {"b": 1}}` and `{"a.b": 1}`. Where a payload has both, the field has both values.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from nearfold.index.errors import InvalidInputError
from nearfold.index.filters.keys import KEY_BYTES, Scalar, is_date, key_of
from nearfold.index.limits import MAX_LISTED_FIELDS
from nearfold.rules import MAX_PAYLOAD_DEPTH, quoted

Path = tuple[str, ...]  # A field's name, split at its dots.
Member = tuple[dict[str, Any], str]  # An object of a decoded payload, and one of its keys.

MAX_FIELD_LENGTH = 1024
_MEMO_VALUES, _MEMO_BYTES = 1 << 14, 256  # Most fields repeat a few short values.

_KINDS = {bool: "boolean", int: "number", float: "number", dict: "object", list: "list"}

_split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def parse_path(field: str) -> Path:
    """Splits a field such as "size.width" at its dots. A part may be empty, as in "No."."""
    if len(field) > MAX_FIELD_LENGTH:
        raise InvalidInputError(
            f"a field name has {len(field)} characters; the limit is {MAX_FIELD_LENGTH}"
        )
    path = tuple(field.split("."))
    if not field or len(path) > MAX_PAYLOAD_DEPTH:
        raise InvalidInputError(
            f"{quoted(field)} is not a field; give 1 to {MAX_PAYLOAD_DEPTH} names with a dot"
            ' between them, as in "size.width"'
        )
    return path


@lru_cache(maxsize=1024)
def first_steps(path: Path) -> tuple[tuple[str, Path], ...]:
    """Each key that `path` may begin with, shortest first, and the rest of the path after it."""
    return tuple((".".join(path[:end]), path[end:]) for end in range(1, len(path) + 1))


def members_at(value: object, path: Path) -> Iterator[Member]:
    """Every member that `path` names within `value`. A path passes through lists."""
    if isinstance(value, list):
        for element in value:
            yield from members_at(element, path)
    elif isinstance(value, dict):
        for key, rest in first_steps(path):
            if key in value:
                yield from members_at(value[key], rest) if rest else [(value, key)]


def key_reader(path: Path) -> Callable[[str], bytes]:
    """A function from a payload to the distinct keys of its values at `path`, sorted and joined.

    It decodes only the top-level members that the path enters.
    """
    steps = [(name, rest, dict[bytes, bytes]()) for name, rest in first_steps(path)]

    def read(payload: str) -> bytes:
        members, found = _split_object(payload), b""
        for name, rest, memo in steps:
            if name in members:
                text = bytes(members[name])
                if (keys := memo.get(text)) is None:
                    keys = _keys_at(msgspec.json.decode(text), rest)
                    if len(memo) < _MEMO_VALUES and len(text) <= _MEMO_BYTES:
                        memo[text] = keys
                found = _distinct(found + keys) if found else keys
        return found

    return read


def _keys_at(value: object, path: Path) -> bytes:
    if not path and not isinstance(value, list):
        return key_of(value)
    return b"".join(sorted(set(map(key_of, _values(value, path)))))


def _distinct(keys: bytes) -> bytes:
    return b"".join(sorted({keys[at : at + KEY_BYTES] for at in range(0, len(keys), KEY_BYTES)}))


def scalars_at(payload: str, path: Path) -> tuple[Scalar, ...]:
    """The strings, numbers and booleans at `path`."""
    values = _values(msgspec.json.decode(payload), path)
    return tuple(value for value in values if isinstance(value, str | int | float))


def texts_at(payload: str, paths: Sequence[Path]) -> list[str]:
    """The strings at `paths`, and the whole numbers there as their digits."""
    root, texts = msgspec.json.decode(payload), []
    for path in paths:
        if len(path) == 1 and type(text := root.get(path[0])) is str:  # Twice as fast, and usual.
            texts.append(text)
        else:
            texts += [str(value) for value in _values(root, path) if type(value) in (str, int)]
    return texts


def shape_of(payload: str) -> frozenset[tuple[str, str]]:
    """Each field of the payload with each kind of value in it, and with "" for any.

    It has the outermost `MAX_LISTED_FIELDS` of the fields whose paths a filter could name.
    """
    shape, fields = set[tuple[str, str]](), set[str]()
    pending = [("", key, value) for key, value in msgspec.json.decode(payload).items()]
    for parent, key, value in pending:
        if len(parent) + len(key) > MAX_FIELD_LENGTH:
            continue
        if (field := parent + key) not in fields and len(fields) == MAX_LISTED_FIELDS:
            continue
        fields.add(field)
        if isinstance(value, str):
            kind = "date" if is_date(value) else "string"
        else:
            kind = _KINDS.get(type(value), "null")
        shape.update(((field, ""), (field, kind)))
        if isinstance(value, list):
            pending += [(parent, key, element) for element in value]
        elif isinstance(value, dict):
            path = f"{field}."
            pending += [(path, name, member) for name, member in value.items()]
    return frozenset(shape)


def _values(value: object, path: Path) -> Iterator[object]:
    if path:
        for holder, key in members_at(value, path):
            yield from _values(holder[key], ())
    elif isinstance(value, list) and value:
        for element in value:
            yield from _values(element, ())
    else:
        yield value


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
    rests: dict[str, list[Path]] = {}
    for path in paths:
        for key, rest in first_steps(path):
            rests.setdefault(key, []).append(rest)
    return {
        key: _pruned(member, rests[key])
        for key, member in value.items()
        if key in rests and (() in rests[key] or isinstance(member, dict | list))
    }
