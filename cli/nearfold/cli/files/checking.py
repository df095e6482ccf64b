"""The pass over a file that comes before anything is written."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace

import apsw
import msgspec
import numpy as np
from numpy.typing import NDArray

from nearfold import rules
from nearfold.cli.files.source import Batch, uneven
from nearfold.cli.output import UserError
from nearfold.client.inputs import as_float32

_CACHE_KIB = 32 << 10


class ZerosError(UserError):
    """Some vectors are all zeros, and the metric is cosine."""


def are_zeros(vectors: NDArray[np.float32]) -> NDArray[np.bool_]:
    return np.asarray(~vectors.any(axis=1))


def has_text(batch: Batch, path: str) -> bool:
    """Whether any row has text or a whole number at a dotted path in its payload."""

    def holds(value: object, rest: str) -> bool:
        if isinstance(value, list):
            return any(holds(each, rest) for each in value)
        if isinstance(value, dict):
            keys = (key for key in value if rest.startswith(f".{key}"))
            return any(holds(value[key], rest[len(key) + 1 :]) for key in keys)
        return type(value) in (str, int) and not rest

    return any(holds(msgspec.json.decode(text), f".{path}") for text in batch.payloads)


def numbered(batches: Iterable[Batch], prefix: str) -> Iterator[tuple[list[str], Batch]]:
    """Each batch's ids: its own or else its row numbers, after `prefix`."""
    start = 0
    for batch in batches:
        stop = start + len(batch)
        yield [f"{prefix}{each}" for each in batch.ids or range(start, stop)], batch
        start = stop


def checked(batches: Iterable[Batch], metric: str) -> Generator[Batch, None, None]:
    """The batches as float32. Refuses a row that a server would, and an id that comes twice."""
    with closing(apsw.Connection("")) as seen:  # A temporary file, so that memory stays bounded.
        seen.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        seen.execute("CREATE TABLE seen (id TEXT PRIMARY KEY, place TEXT) WITHOUT ROWID")
        first = None
        for batch in (batches := iter(batches)):
            place, dim = first = first or (batch.places[0], batch.vectors.shape[1])
            if batch.vectors.shape[1] != dim:
                raise uneven(batch.places[0], batch.vectors.shape[1], place, dim)
            vectors = as_float32(batch.vectors)
            if metric == "cosine" and dim and (zero := are_zeros(vectors)).any():
                later = sum(int(are_zeros(as_float32(each.vectors)).sum()) for each in batches)
                raise ZerosError(
                    f"the vector of {batch.places[zero.argmax()]} is all zeros, which has no"
                    f" direction (rows like it: {int(zero.sum()) + later:,} in all)"
                )
            if fault := _fault(batch, vectors):
                raise UserError(f"the {fault.part} of {batch.places[fault.row]} {fault.problem}")
            if batch.ids:
                _refuse_repeats(seen, batch.ids, batch.places)
            yield replace(batch, vectors=vectors)


def _refuse_repeats(seen: apsw.Connection, ids: list[str], places: list[str]) -> None:
    """Adds the ids to `seen`, in one statement so that SQLite works without the GIL."""
    first = dict(zip(reversed(ids), reversed(places), strict=True))
    insert = "INSERT OR IGNORE INTO seen SELECT key, value FROM json_each(?)"
    seen.execute(insert, [msgspec.json.encode(first).decode()])
    if seen.changes() == len(ids):
        return
    for identity, place in zip(ids, places, strict=True):
        if (
            earlier := seen.execute("SELECT place FROM seen WHERE id = ?", [identity]).get
        ) != place:
            raise UserError(
                f"{place} repeats the id {identity!r:.80} of {earlier}; mend it, pick another"
                " --id-column, or number the rows with --id-column ''"
            )


def _fault(batch: Batch, vectors: NDArray[np.float32]) -> rules.Fault | None:
    if not vectors.shape[1]:
        return rules.Fault("vector", 0, "is empty")
    return (
        rules.value_fault(batch.vectors, vectors, False, "")
        or rules.payload_fault("payload", batch.payloads)
        or rules.id_fault(batch.ids or ())
    )


class Spread:
    """How widely each column varies, gathered a batch at a time."""

    def __init__(self, dim: int) -> None:
        self.count, self.low, self.high = 0, np.full(dim, np.inf), np.full(dim, -np.inf)
        self.mean, self.squares = np.zeros(dim), np.zeros(dim)  # Squares are about the mean.

    def add(self, vectors: NDArray[np.float32]) -> None:
        """Chan's update, which loses nothing to a large mean."""
        values, total = vectors.astype(np.float64), self.count + len(vectors)
        shift = values.mean(axis=0) - self.mean
        self.squares += len(values) * (values.var(axis=0) + shift**2 * self.count / total)
        self.mean += shift * len(values) / total
        self.low = np.minimum(self.low, values.min(axis=0))
        self.high = np.maximum(self.high, values.max(axis=0))
        self.count = total

    def scales(self, kind: str) -> list[float]:
        """Each column's "range" or "std". A constant column is left as it is."""
        spread = self.high - self.low if kind == "range" else np.sqrt(self.squares / self.count)
        scales: list[float] = np.where(self.high > self.low, spread, 1.0).tolist()
        return scales
