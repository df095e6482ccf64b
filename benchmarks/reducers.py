"""The reducers that WMDS is compared with, and the paper's measure of any reducer."""

from collections.abc import Callable

import numpy as np

from nearfold.index.fidelity import Comparison, compare
from nearfold.index.projection import LinearProjection

QUERIES_AT_ONCE = 250
PIVOT_SWEEPS = 5


def fastmap(vectors: np.ndarray, reduced_dim: int) -> LinearProjection:
    """Faloutsos and Lin's FastMap, which for Euclidean vectors is a linear map.

    Each axis joins two rows that lie far apart once the earlier axes are taken out.
    """
    mean = vectors.mean(axis=0, dtype=np.float64)
    rest = vectors - mean
    axes = np.zeros((vectors.shape[1], reduced_dim), np.float32)
    for column in range(reduced_dim):
        far = 0
        for _ in range(PIVOT_SWEEPS):
            pivot, far = far, np.linalg.norm(rest - rest[far], axis=1).argmax()
        line = rest[far] - rest[pivot]
        axes[:, column] = axis = line / (np.linalg.norm(line) or 1)
        rest -= np.outer(rest @ axis, axis)
    return LinearProjection(mean.astype(np.float32), axes)


def fidelity(
    transform: Callable[[np.ndarray], np.ndarray],
    stored: np.ndarray,
    queries: np.ndarray | None,
    k: int,
) -> Comparison:
    """Exact search among the images against exact search among the vectors.

    With no `queries`, each stored row looks for the others.
    """
    skipped = int(queries is None)
    queries = stored if queries is None else queries
    spaces = [(stored, queries), (transform(stored), transform(queries))]
    lists = []
    for rows, asked in spaces:
        nearest = _nearest(rows, asked, k + skipped)[:, skipped:]
        gaps = stored[nearest].astype(np.float64) - queries[:, None]
        lists.append(np.linalg.norm(gaps, axis=2))
    return compare(np.sort(lists[0]), lists[1])


def _nearest(rows: np.ndarray, queries: np.ndarray, k: int) -> np.ndarray:
    rows = rows.astype(np.float64)
    norms = np.vecdot(rows, rows)
    nearest = []
    for start in range(0, len(queries), QUERIES_AT_ONCE):
        scores = norms - 2 * queries[start : start + QUERIES_AT_ONCE] @ rows.T
        best = scores.argpartition(k - 1)[:, :k]
        nearest.append(np.take_along_axis(best, np.take_along_axis(scores, best, 1).argsort(), 1))
    return np.concatenate(nearest)
