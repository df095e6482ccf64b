"""Other ways to rank by marks: an RBF SVM, and Qdrant's recommendations on its own engine.

An item's id is its row.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import qdrant_edge as qdrant
from sklearn.svm import SVC

from benchmarks.datasets import Dataset
from nearfold.cli.simulation import PAGE, Need, Pager, Pages
from nearfold.index.kernels.metric import Metric

Rows = Sequence[int]
Ranker = Callable[[Rows, Rows, Rows, int], Rows]
"""From the relevant rows (examples first), the irrelevant, the hidden and k, to the best k."""

_SVM_C = 10.0
_POINTS_PER_UPSERT = 2000


def pager_of(ranker: Ranker) -> Pager:
    def pages(need: Need) -> Pages:
        relevant, irrelevant = list(map(int, need.examples)), []
        hidden = relevant.copy()
        while True:
            page = ranker(relevant, irrelevant, hidden, PAGE)
            good, bad = yield list(map(str, page))
            hidden += page
            relevant += map(int, good)
            irrelevant += map(int, bad)

    return pages


class Svm:
    """Ranks every row by the decision function. Its width is the marks' RMS radius."""

    def __init__(self, data: Dataset) -> None:
        vectors = Metric(data.metric).for_feedback(data.vectors)
        self._vectors = vectors - vectors.mean(axis=0)
        self._norms = np.vecdot(self._vectors, self._vectors)

    def rank(self, relevant: Rows, irrelevant: Rows, hidden: Rows, k: int) -> Rows:
        marked = self._vectors[[*relevant, *irrelevant]]
        if irrelevant:
            gamma = 1 / (float(marked.var(axis=0).sum()) or 1.0)
            svm = SVC(C=_SVM_C, gamma=gamma, class_weight="balanced")
            svm.fit(marked, np.arange(len(marked)) < len(relevant))
            kernel = np.exp(-gamma * self._squared(marked[svm.support_]))
            scores = -svm.dual_coef_[0].astype(np.float32) @ kernel
        else:  # An SVM needs both kinds.
            scores = self._squared(marked).min(axis=0)
        scores[hidden] = np.inf
        k = min(k, len(scores) - len(hidden))
        best = scores.argpartition(k - 1)[:k]
        return best[scores[best].argsort()].tolist()

    def _squared(self, points: np.ndarray) -> np.ndarray:
        return -2 * points @ self._vectors.T + self._norms + np.vecdot(points, points)[:, None]


class Qdrant:
    """A shard with Qdrant's default settings, built in `folder` unless it is there already."""

    def __init__(self, data: Dataset, folder: Path) -> None:
        self._vectors = Metric(data.metric).for_feedback(data.vectors)
        if not folder.exists():
            _build_shard(data, folder)
        self._shard = qdrant.EdgeShard.load(str(folder))

    def average_vector(self, relevant: Rows, irrelevant: Rows, hidden: Rows, k: int) -> Rows:
        """Qdrant's server works out this vector, and hands its engine a plain search."""
        query = self._vectors[relevant].mean(axis=0)
        if irrelevant:
            query += query - self._vectors[irrelevant].mean(axis=0)
        return self.answer(self._request(qdrant.Query.Nearest(query.tolist()), hidden, k))

    def best_score(self, relevant: Rows, irrelevant: Rows, hidden: Rows, k: int) -> Rows:
        return self.answer(self.best_score_request(relevant, irrelevant, hidden, k))

    def best_score_request(
        self, relevant: Rows, irrelevant: Rows, hidden: Rows, k: int
    ) -> qdrant.QueryRequest:
        examples = (self._vectors[rows].tolist() for rows in (relevant, irrelevant))
        query = qdrant.Query.RecommendBestScore(qdrant.RecommendQuery(*examples))
        return self._request(query, hidden, k)

    def answer(self, request: qdrant.QueryRequest) -> Rows:
        return [point.id for point in self._shard.query(request)]

    def close(self) -> None:
        self._shard.close()

    def _request(self, query: qdrant.Query, hidden: Rows, k: int) -> qdrant.QueryRequest:
        """A ranking that is deeper than a page is exact, as Nearfold's is in the benchmark."""
        return qdrant.QueryRequest(
            k,
            query=query,
            filter=qdrant.Filter(must_not=[qdrant.HasIdCondition(set(hidden))]),
            params=qdrant.SearchParams(exact=k > PAGE),
            with_payload=False,
            with_vector=False,
        )


def _build_shard(data: Dataset, folder: Path) -> None:
    draft = folder.with_suffix(".draft")
    draft.mkdir(parents=True)
    distance = qdrant.Distance.Cosine if data.metric == "cosine" else qdrant.Distance.Euclid
    config = qdrant.EdgeConfig(qdrant.EdgeVectorParams(data.vectors.shape[1], distance))
    shard = qdrant.EdgeShard.create(str(draft), config)
    for start in range(0, len(data.vectors), _POINTS_PER_UPSERT):
        rows = enumerate(data.vectors[start : start + _POINTS_PER_UPSERT].tolist(), start)
        shard.update(qdrant.UpdateOperation.upsert_points([qdrant.Point(*row) for row in rows]))
    shard.optimize()
    shard.close()
    draft.rename(folder)
