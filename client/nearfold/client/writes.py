"""Sends writes of any size. One that must be split is first checked whole, as a server would."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
from google.protobuf.message import Message
from numpy.typing import NDArray

from nearfold.client import limits
from nearfold.client.errors import FailedPreconditionError, InvalidArgumentError, NearfoldError
from nearfold.client.inputs import named, quoted
from nearfold.client.link import Link
from nearfold.v1.items_pb2 import UpsertResponse, Writer

_Reply = TypeVar("_Reply", bound=Message)

_FRAMING_BYTES = 8  # The most that the wire adds to an id and a payload.
_MOST_UTF8_BYTES = 4


def plan(
    ids: Sequence[str], texts: Sequence[str] = (), what: str = "payload", vector_bytes: int = 0
) -> list[slice]:
    """Runs of items that each fit a request. There is always at least one."""
    fixed = vector_bytes + _FRAMING_BYTES
    characters = sum(map(len, ids)) + sum(map(len, texts))
    at_most = _MOST_UTF8_BYTES * characters + fixed * len(ids)
    if at_most <= limits.REQUEST_BYTES and len(ids) <= limits.ITEMS_PER_REQUEST:
        return [slice(0, len(ids))]
    sizes = _checked_sizes("id", ids, limits.MAX_ID_BYTES, ids) + fixed
    if texts:
        sizes += _checked_sizes(what, texts, limits.MAX_PAYLOAD_BYTES, ids)
        _check_depths(what, texts, ids)
    starts = sizes.cumsum() - sizes
    runs = starts // limits.REQUEST_BYTES + np.arange(len(ids)) // limits.ITEMS_PER_REQUEST
    cuts = np.flatnonzero(np.diff(runs)) + 1
    edges = [0, *cuts.tolist(), len(sizes)]
    return list(map(slice, edges, edges[1:]))


async def send(
    link: Link,
    parts: list[slice],
    request: Callable[[slice, Writer], Message | bytes],
    reply: type[_Reply],
) -> list[_Reply]:
    """Writes the parts in order. If one of several fails, the error says how far they had come."""
    replies = []
    for part in parts:
        try:
            replies.append(await link.write(partial(request, part), reply))
        except NearfoldError as error:
            if len(parts) > 1:
                error.written = part.start
                error.args = (
                    f"{error} (in the request for items {part.start} to {part.stop - 1};"
                    f" the first {part.start} of {parts[-1].stop} were written)",
                )
            raise
    return replies


def check_understood(replies: Sequence[UpsertResponse], existing: str) -> None:
    """A server that does not know `conditional_items` stores nothing, and counts nothing."""
    if not all(reply.added or reply.skipped for reply in replies):
        raise FailedPreconditionError(
            f'the server is too old for existing="{existing}", and stored nothing; upgrade it'
        )


def check_distinct(ids: Sequence[str]) -> None:
    if len(set(ids)) < len(ids):
        ((repeated, _),) = Counter(ids).most_common(1)
        raise InvalidArgumentError(
            f'the id {quoted(repeated)} is repeated, which existing="error" forbids'
        )


def _checked_sizes(
    what: str, texts: Sequence[str], most: int, ids: Sequence[str]
) -> NDArray[np.int64]:
    sizes = np.fromiter(map(len, map(str.encode, texts)), np.int64, len(texts))
    (rows,) = np.nonzero((sizes < 1) | (sizes > most))
    if len(rows):
        raise InvalidArgumentError(
            f"{named(what, rows[0], ids)} has {sizes[rows[0]]} bytes; it needs 1 to {most}"
        )
    return sizes


def _check_depths(what: str, texts: Sequence[str], ids: Sequence[str]) -> None:
    most = limits.MAX_PAYLOAD_DEPTH
    for row, text in enumerate(texts):
        if text.count("{") + text.count("[") > most and _deeper(json.loads(text), most):
            raise InvalidArgumentError(f"{named(what, row, ids)} is nested more than {most} deep")


def _deeper(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    members = value.values() if isinstance(value, dict) else value
    return not levels or any(_deeper(member, levels - 1) for member in members)
