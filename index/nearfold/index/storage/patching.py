"""JSON merge patch (RFC 7396), in which a key names what a filter of that name reads."""

from typing import Any

import msgspec

from nearfold.index.checks import is_too_deep
from nearfold.index.errors import InvalidInputError, quoted
from nearfold.index.limits import MAX_PAYLOAD_BYTES, MAX_PAYLOAD_DEPTH
from nearfold.index.storage.filters.fields import Member, Path, first_steps, members_at

# A fraction stays as it was written, with digits that a double would lose.
_decode = msgspec.json.Decoder(dict[str, Any], float_hook=msgspec.Raw).decode


def patched(item: str, payload: str, patch: str) -> str:
    """The payload of `item` after the patch, if that is within the limits. All are JSON text."""
    root = _decode(payload)
    _merge(root, root, (), _decode(patch))
    text = msgspec.json.encode(root)
    if len(text) > MAX_PAYLOAD_BYTES:
        fault = f"of {len(text)} bytes; the limit is {MAX_PAYLOAD_BYTES}"
    elif is_too_deep(root, text):
        fault = f"that is nested more than {MAX_PAYLOAD_DEPTH} deep"
    else:
        return text.decode()
    raise InvalidInputError(f"the patch of {quoted(item)} makes a payload {fault}")


def _merge(root: dict[str, Any], target: dict[str, Any], at: Path, patch: dict[str, Any]) -> None:
    """Merges `patch` into `target`, the object that the path `at` leads to from `root`."""
    for name, change in patch.items():
        path = tuple(name.split("."))
        members = [*members_at(target, path)] or [_new_member(target, path)]
        if isinstance(change, dict):
            for holder, key in members:
                if not isinstance(holder.get(key), dict):
                    holder[key] = {}
                _merge(root, holder[key], at + path, change)
            continue
        if at:  # A key with a dot, further out, may spell the same field.
            members += members_at(root, at + path)
        for holder, key in members:
            if change is None:
                holder.pop(key, None)
            else:
                holder[key] = change


def _new_member(target: dict[str, Any], path: Path) -> Member:
    """Where a missing field goes: as deep as its objects exist, under the rest of its name."""
    for key, rest in first_steps(path):
        if rest and isinstance(target.get(key), dict):
            return _new_member(target[key], rest)
    return target, ".".join(path)
