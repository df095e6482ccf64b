"""JSON merge patch (RFC 7396), in which a key with dots is a path, as it is in a filter."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import msgspec

from nearfold.index.cancellation import checkpoint
from nearfold.index.errors import InvalidInputError
from nearfold.index.filters.paths import Member, Path, members_at
from nearfold.rules import MAX_PAYLOAD_BYTES, MAX_PAYLOAD_DEPTH, is_too_deep, quoted

_Object = dict[str, Any]

_MOST_WRITTEN = 4 * MAX_PAYLOAD_BYTES
# A fraction stays as it was written, with digits that a double would lose.
_decode = msgspec.json.Decoder(_Object, float_hook=msgspec.Raw).decode


def patched(item: str, payload: str, patch: str) -> str:
    """The payload of `item` after the patch, if that is within the limits. All are JSON text."""
    root = _decode(payload)
    # A key with a dot fans out over a list, so a small patch can ask for any amount of work.
    for written in accumulate(_merge(root, [root], (), _decode(patch))):
        checkpoint()
        if written > _MOST_WRITTEN:
            raise _refused(item, f"writes over {_MOST_WRITTEN} bytes, in too many places")
    text = msgspec.json.encode(root)
    if (size := len(text)) > MAX_PAYLOAD_BYTES:
        raise _refused(item, f"makes a payload of {size} bytes; the limit is {MAX_PAYLOAD_BYTES}")
    if is_too_deep(text):
        raise _refused(item, f"makes a payload that is nested more than {MAX_PAYLOAD_DEPTH} deep")
    return text.decode()


def _merge(root: _Object, targets: list[_Object], at: Path, patch: _Object) -> Iterator[int]:
    """Merges `patch` into `targets`, the objects that the path `at` leads to from `root`.

    Before each key, it yields about how many bytes that will write.
    """
    for name, change in patch.items():
        path = tuple(name.split("."))
        members: list[Member] = []
        for target in targets:
            members += [*members_at(target, path)] or [(target, name)]
        if at:  # A key with a dot, further out, may spell the same field.
            members += members_at(root, at + path)
            members = [*{(id(holder), key): (holder, key) for holder, key in members}.values()]
        value = b"{}" if isinstance(change, dict) else msgspec.json.encode(change)
        yield len(members) * (len(name) + len(value))
        for holder, key in members:
            if change is None:
                holder.pop(key, None)
            elif not isinstance(change, dict):
                holder[key] = change
            elif not isinstance(holder.get(key), dict):
                holder[key] = {}
        if isinstance(change, dict):
            yield from _merge(root, [holder[key] for holder, key in members], at + path, change)


def _refused(item: str, fault: str) -> InvalidInputError:
    return InvalidInputError(f"the patch of {quoted(item)} {fault}")
