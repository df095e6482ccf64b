"""Runs independent searches in batches, so that none fails or holds up another.

Searches that differ only in their vectors and texts are one batch. The batches of one call share a
short time slice. Those that do not finish within it are postponed, for the client to send again.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from time import monotonic, thread_time
from typing import NamedTuple, Self

import numpy as np

from nearfold.index.cancellation import before_slow_step, checkpoint, hurried, only_while
from nearfold.index.database import AnyDatabase
from nearfold.index.errors import CancelledError, InvalidInputError
from nearfold.index.query.marks import Mark
from nearfold.index.query.search import search, search_from
from nearfold.index.values.options import Include, SearchOptions
from nearfold.index.values.results import Hits
from nearfold.server.logs import current_call, request_id
from nearfold.server.rpc import status
from nearfold.server.rpc.admission import running
from nearfold.server.rpc.merging import Merger
from nearfold.server.services import decode
from nearfold.server.services.encode import put_hits
from nearfold.v1 import search_pb2 as pb
from nearfold.v1.vectors_pb2 import Vector

_SLICE_CPU_SECONDS = 0.002
_CPU_SECONDS_PER_SEARCH = 0.0005  # Several times what an ordinary search takes.
_SLICE_SECONDS = 0.05  # For a batch that waits, as on a shard, and so uses no processor.
_RUNNING_AT_ONCE = 2  # A client keeps two calls in flight. Queued, they would return together.
_MAX_BATCHED_TEXT = 200  # Characters. No time slice stops a batch, and a long text takes long.
_MAX_CACHED_BYTES = 512  # Callers repeat short options. A long `exclude` is seldom seen again.


class _Template(NamedTuple):
    """What a batch's searches have in common, decoded."""

    request: pb.SearchRequest
    options: SearchOptions
    include: Include
    is_plain: bool
    """Whether each search needs only its packed vector, its text, or both."""


@dataclass(slots=True)
class Batch:
    """Searches that differ only in their vectors and texts, with their positions in the call."""

    template: bytes
    """Their serialized request, with an empty vector and text."""
    positions: list[int]
    vectors: list[bytes]
    """Each is empty if there is none, or if it was not packed and so is part of the template."""
    texts: list[str]

    @classmethod
    def of(cls, requests: Iterable[pb.SearchRequest]) -> list[Self]:
        """Groups the requests that are quick. It takes their packed vectors and texts out."""
        batches: dict[object, Self] = {}
        for position, request in enumerate(requests):
            vector = request.vector
            if packed := vector.packed:
                vector.packed = b""
            if text := request.text:
                request.text = ""
            template = request.SerializeToString()
            is_slow = request.relevant or request.irrelevant or len(text) > _MAX_BATCHED_TEXT
            alone = is_slow or (not packed and request.HasField("query"))
            key = position if alone else (template, len(packed))
            if batch := batches.get(key):
                batch.positions.append(position)
                batch.vectors.append(packed)
                batch.texts.append(text)
            else:
                batches[key] = cls(template, [position], [packed], [text])
        return list(batches.values())

    @classmethod
    def joined(cls, batches: Sequence[Self]) -> Self:
        """The searches of some alike batches, which may be of different calls."""
        vectors = [vector for batch in batches for vector in batch.vectors]
        return cls(batches[0].template, [], vectors, [t for batch in batches for t in batch.texts])

    def split(self) -> list[Self]:
        searches = zip(self.positions, self.vectors, self.texts, strict=True)
        return [type(self)(self.template, [at], [vector], [text]) for at, vector, text in searches]

    def gains_by_merging(self) -> bool:
        """Only vectors are faster together, and a long template is seldom repeated."""
        short = len(self.template) <= _MAX_CACHED_BYTES
        return short and not self.texts[0] and _decoded_once(self.template).is_plain

    def run(self, database: AnyDatabase) -> Hits:
        short = len(self.template) <= _MAX_CACHED_BYTES
        request, options, include, is_plain = (_decoded_once if short else _decoded)(self.template)
        collection = database.collection(request.collection)
        size, texts = len(self.vectors[0]), self.texts if request.HasField("text") else ()
        if is_plain and size and not size % 4:
            queries = np.frombuffer(b"".join(self.vectors), "<f4").reshape(-1, size // 4)
            return search(collection, queries, options, include, texts)
        if is_plain and not request.HasField("query"):
            return search(collection, None, options, include, texts)
        # It has one search, or else malformed vectors, of which this refuses the first.
        example, marks = _example(request, self.vectors[0]), decode.judged(request)
        if example and example.vector is not None and not marks:
            return search(collection, [example.vector], options, include, texts)
        if marks:
            before_slow_step()  # The fit takes time cubic in their number.
        method = decode.method(request.method)
        return search_from(collection, example, marks, method, options, include, *texts)


def _decoded(template: bytes) -> _Template:
    request = pb.SearchRequest.FromString(template)
    if not (request.HasField("query") or request.HasField("text")):
        raise InvalidInputError("a search needs a `vector`, `like` with an item's id, or `text`")
    more = request.relevant or request.irrelevant or request.vector.values
    is_plain = not (more or request.HasField("like"))
    decode.method(request.method)  # With no marks it is unused, but a wrong one is still refused.
    return _Template(
        request, decode.options(request.options), decode.parts(request.parts), is_plain
    )


_decoded_once = lru_cache(maxsize=4096)(_decoded)


def _example(request: pb.SearchRequest, packed: bytes) -> Mark | None:
    if request.HasField("vector"):
        return Mark(None, decode.vector(Vector(values=request.vector.values, packed=packed)))
    return Mark(request.like) if request.HasField("like") else None


class BatchRunner:
    """Runs a worker's batches. Alike ones of different calls are merged when they queue."""

    def __init__(self, database: AnyDatabase) -> None:
        self._database, self._merger = database, Merger(self._run_together, _RUNNING_AT_ONCE)

    def run(self, batch: Batch) -> Hits:
        if not batch.gains_by_merging():
            return batch.run(self._database)
        return self._merger.answer((batch.template, len(batch.vectors[0])), batch)

    def answer_all(self, batches: list[Batch], reply: pb.SearchManyResponse) -> None:
        """Adds the outcome of every search to `reply`, and counts each as a call of `Search`."""
        pending, failures, answered = deque(batches), [], 0
        time_slice = None
        while pending:
            if len(pending) > 1 and not time_slice:
                time_slice = _TimeSlice()
            batch = pending.popleft()
            try:
                hits = time_slice.run(batch, self._database) if time_slice else self.run(batch)
            except CancelledError:
                checkpoint()  # Raises if it is the call that has ended, and not the slice.
                reply.outcomes.add(searches=batch.positions, postponed=True)
            except status.RefusedError:  # The whole call is shed.
                raise
            except Exception as error:
                if len(batch.positions) > 1:  # One bad vector fails a batch.
                    pending.extend(batch.split())
                    continue
                failures.append(failure := status.failure_of(error, running.call.context))
                _put_error(reply.outcomes.add(searches=batch.positions).error, failure)
            else:
                found = reply.outcomes.add(searches=batch.positions).found
                found.counts.extend(hits.counts)
                put_hits(found.hits, hits)
                answered += len(batch.positions)
        for failure in failures:
            status.record("Search", failure)
        if answered:
            status.record("Search", count=answered)

    def _run_together(self, batches: Sequence[Batch]) -> list[Hits]:
        if len(batches) == 1:
            return [batches[0].run(self._database)]
        hits = Batch.joined(batches).run(self._database)
        edges = pairwise(accumulate((len(batch.vectors) for batch in batches), initial=0))
        return [hits.of_queries(range(first, end)) for first, end in edges]


def _put_error(message: pb.SearchError, failure: status.Failure) -> None:
    message.code, message.message = failure.code.value[0], failure.message
    message.reason, message.request_id = failure.reason, request_id(current_call.get())


class _TimeSlice:
    """The time that the batches of one call may take together. Each that starts adds a little."""

    def __init__(self) -> None:
        self._cpu_end = thread_time() + _SLICE_CPU_SECONDS
        self._end = monotonic() + _SLICE_SECONDS

    def run(self, batch: Batch, database: AnyDatabase) -> Hits:
        """Raises `CancelledError` once the slice is used up, or the batch proves to be slow."""
        self._cpu_end += _CPU_SECONDS_PER_SEARCH * len(batch.positions)
        token = hurried.set(True)
        try:
            with only_while(self._lasts):
                checkpoint()
                return batch.run(database)
        finally:
            hurried.reset(token)

    def _lasts(self) -> bool:
        return monotonic() < self._end and thread_time() < self._cpu_end
