"""Other ways to rank by marks: an RBF SVM, and Qdrant's recommendations on its own engine.

An item's id is its row.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import qdrant_edge as qdrant
from sklearn.svm import SVC

from benchmarks.datasets import Dataset
from nearfold.cli.simulation import Need, Pager, Pages
from nearfold.index.arrays import Vectors

Rows = Sequence[int]
Ranker = Callable[[Vectors, Vectors, Rows, int], Rows]
"""From the relevant vectors (examples first), the irrelevant, the hidden rows and k, to the best k.

The vectors are as `Dataset.for_feedback` gives them.
"""

_SVM_C = 10.0
_LONGEST_PAGE = 100
_POINTS_PER_UPSERT = 2000


def pager_of(ranker: Ranker, data: Dataset) -> Pager:
    vectors = data.for_feedback

    def pages(need: Need) -> Pages:
        hidden = list(map(int, need.examples))
        relevant, irrelevant = vectors[hidden] if hidden else need.vectors, vectors[:0]
        while True:
            page = ranker(relevant, irrelevant, hidden, need.user.page)
            good, bad = yield list(map(str, page))
            hidden += page
            relevant = np.concatenate([relevant, vectors[list(map(int, good))]])
            irrelevant = np.concatenate([irrelevant, vectors[list(map(int, bad))]])

    return pages


class Svm:
    """Ranks every row by the decision function. Its width is the marks' RMS radius."""

    def __init__(self, data: Dataset) -> None:
        self._centre = data.for_feedback.mean(axis=0)
        self._vectors = data.for_feedback - self._centre
        self._norms = np.vecdot(self._vectors, self._vectors)

    def rank(self, relevant: Vectors, irrelevant: Vectors, hidden: Rows, k: int) -> Rows:
        marked = np.concatenate([relevant, irrelevant]) - self._centre
        if len(irrelevant):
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
        if not folder.exists():
            _build_shard(data, folder)
        self._shard = qdrant.EdgeShard.load(str(folder))

    def average_vector(self, relevant: Vectors, irrelevant: Vectors, hidden: Rows, k: int) -> Rows:
        """Qdrant's server works out this vector, and hands its engine a plain search."""
        query = relevant.mean(axis=0)
        if len(irrelevant):
            query += query - irrelevant.mean(axis=0)
        return self.answer(self._request(qdrant.Query.Nearest(query.tolist()), hidden, k))

    def best_score(self, relevant: Vectors, irrelevant: Vectors, hidden: Rows, k: int) -> Rows:
        return self.answer(self.best_score_request(relevant, irrelevant, hidden, k))

    def best_score_request(
        self, relevant: Vectors, irrelevant: Vectors, hidden: Rows, k: int
    ) -> qdrant.QueryRequest:
        examples = qdrant.RecommendQuery(relevant.tolist(), irrelevant.tolist())
        return self._request(qdrant.Query.RecommendBestScore(examples), hidden, k)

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
            params=qdrant.SearchParams(exact=k > _LONGEST_PAGE),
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
