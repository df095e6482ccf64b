"""Splits a call of any size into requests that a server accepts.

A call that must be split is first checked whole, so that a bad row stops it before it begins.
"""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
from google.protobuf.message import Message

from nearfold import rules
from nearfold.client.errors import NearfoldError
from nearfold.client.info import Info
from nearfold.client.inputs import Numbers, as_float32, refuse
from nearfold.client.link import Link
from nearfold.v1 import REPLY_TOO_LARGE
from nearfold.v1.items_pb2 import Writer

REQUEST_BYTES = 32 << 20  # Half of what a server accepts, which leaves room for the last item.
ITEMS_PER_REQUEST = 500_000  # Also half of a server's limit.
HITS_PER_REPLY = 50_000  # Makes the cost of a call negligible, and meets the default deadline.
QUERIES_PER_REQUEST = 1000  # Of those with words or filters of their own, which cost more.
VECTORS_PER_REPLY = 1024  # Of the longest vectors, that is half of what a reply may hold.
_FRAMING_BYTES = 8  # The most that the wire adds to an id and a payload.
_MOST_UTF8_BYTES = 4

_Result = TypeVar("_Result")
_Reply = TypeVar("_Reply", bound=Message)


def by_count(count: int, most: int) -> list[slice]:
    """Slices of up to `most` items. There is always at least one."""
    most = max(1, most)
    return [slice(start, min(count, start + most)) for start in range(0, max(1, count), most)]


def by_size(
    ids: Sequence[str], texts: Sequence[str] = (), what: str = "payload", vector_bytes: int = 0
) -> list[slice]:
    """Slices of a write that each fit in a request. There is always at least one."""
    fixed = vector_bytes + _FRAMING_BYTES
    characters = sum(map(len, ids)) + sum(map(len, texts))
    at_most = _MOST_UTF8_BYTES * characters + fixed * len(ids)
    if at_most <= REQUEST_BYTES and len(ids) <= ITEMS_PER_REQUEST:
        return [slice(0, len(ids))]
    refuse(rules.id_fault(ids) or rules.payload_fault(what, texts), ids)
    sizes = np.full(len(ids), fixed)
    for column in filter(None, (ids, texts)):
        sizes += np.fromiter(map(len, map(str.encode, column)), np.int64)
    requests = (sizes.cumsum() - sizes) // REQUEST_BYTES + np.arange(len(ids)) // ITEMS_PER_REQUEST
    edges = [0, *(np.flatnonzero(np.diff(requests)) + 1).tolist(), len(ids)]
    return list(map(slice, edges, edges[1:]))


def check_vectors(vectors: Numbers, ids: Sequence[str], parts: list[slice], info: Info) -> None:
    """Checks a part at a time, so that a matrix on disk is never in memory whole."""
    refuse(rules.length_fault(vectors.shape[1:], info.dim, info.name), ids)
    cosine, advice = info.metric == "cosine", f'"{info.name}" uses cosine'
    for part in parts:
        if fault := rules.value_fault(vectors[part], as_float32(vectors[part]), cosine, advice):
            refuse(fault._replace(row=part.start + fault.row), ids)


async def read_all(
    parts: list[slice], read: Callable[[slice], Awaitable[Iterable[_Result]]]
) -> list[_Result]:
    """Reads the parts in order, and halves one whose payloads prove too large for a reply."""
    results: list[_Result] = []
    for part in parts:
        try:
            results += await read(part)
        except NearfoldError as error:
            middle = (part.start + part.stop) // 2
            if middle == part.start or error.reason != REPLY_TOO_LARGE:
                raise
            results += await read_all([slice(part.start, middle), slice(middle, part.stop)], read)
    return results


async def write_all(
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
