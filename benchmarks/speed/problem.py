"""Rows, unseen queries and their true neighbours: what every contender is judged on."""

import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np

from benchmarks import datasets
from benchmarks.truth import Truth, scaled

K = 10
TENANTS = 100


@dataclass(frozen=True, eq=False)
class Problem:
    name: str
    metric: str
    rows: np.ndarray
    queries: np.ndarray

    @property
    def dim(self) -> int:
        return self.rows.shape[1]

    @cached_property
    def peer_rows(self) -> np.ndarray:
        """Under cosine, peers are handed unit vectors and not charged for them."""
        return scaled(self.rows, self.metric)

    @cached_property
    def peer_queries(self) -> np.ndarray:
        return scaled(self.queries, self.metric)

    def cached(self, name: str, make: Callable[[Path], object]) -> Path:
        """The file or folder that `make` writes, once for these vectors and this name."""
        path = self._folder / name
        if not path.exists():
            print(f"{self.name}: making {name}", file=sys.stderr, flush=True)
            with TemporaryDirectory(dir=self._folder) as scratch:
                make(draft := Path(scratch, name))
                if not path.exists():  # Another run may have made it meanwhile.
                    draft.rename(path)
        return path

    def remembered(self, name: str, kind: type, compute: Callable[[], object]):
        """As `cached`, for a value of type `kind`."""
        path = self.cached(
            f"{name}.json", lambda to: to.write_bytes(msgspec.json.encode(compute()))
        )
        return msgspec.json.decode(path.read_bytes(), type=kind)

    def recall(self, found: np.ndarray) -> float:
        """Recall@K of (queries, K) row numbers, padded with -1."""
        if found.shape != (len(self.queries), K):
            raise ValueError(f"expected {K} hits for each query, not an array of {found.shape}")
        return float(self.recall_by_depth(found)[-1])

    def recall_by_depth(self, candidates: np.ndarray) -> np.ndarray:
        """The recall that an exact re-rank of each query's first 1, 2, ... candidates gives."""
        ordered = np.sort(candidates, axis=1)
        if ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)).any():
            raise ValueError("an answer holds the same row twice")
        pairs = np.arange(len(candidates))[:, None] * len(self.rows) + candidates
        right = np.isin(pairs, self._truth) & (candidates >= 0)
        return np.minimum(right.cumsum(axis=1), K).sum(axis=0) / (K * len(candidates))

    @cached_property
    def _folder(self) -> Path:
        checksum = zlib.crc32(self.queries, zlib.crc32(self.rows))
        key = f"{self.name}-{self.metric}-{len(self.rows)}-{checksum:08x}"
        folder = datasets.FOLDER / "speed" / key
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    @cached_property
    def _truth(self) -> np.ndarray:
        return np.load(self.cached("truth.npy", lambda to: np.save(to, self._true_pairs())))

    def _true_pairs(self) -> np.ndarray:
        """query * rows + row, for each query's K nearest rows and all that tie with the last."""
        right = Truth.of(self.rows, self.queries, self.metric, K).nearest(K)
        return np.concatenate([query * len(self.rows) + rows for query, rows in enumerate(right)])


def pose(name: str, metric: str | None, queries: int, most_rows: int | None) -> Problem:
    stored, unseen = datasets.load(name, metric).split(queries)
    return Problem(stored.name, stored.metric, stored.vectors[:most_rows], unseen.vectors)


def payload_of(row: int) -> dict:
    """The small payload that servers store with a row, and return with each hit."""
    return {"title": f"item number {row}", "tenant": row % TENANTS, "price": row % 997 / 4}


def padded(hits: list[list]) -> np.ndarray:
    """Lists of up to K ids in any decimal form, as an array of row numbers."""
    return np.array([[*map(int, ids), *[-1] * (K - len(ids))] for ids in hits])
