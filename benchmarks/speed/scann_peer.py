"""ScaNN: a k-means tree with SOAR, anisotropic 4-bit codes, and a re-rank."""

from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.graph_peers import library
from benchmarks.speed.peer import Search, Setting
from benchmarks.speed.problem import K, Problem

_TRAINING_ROWS_PER_LEAF = 50
# As ScaNN's guide advises, and as its entry in ann-benchmarks has them.
_DIMENSIONS_PER_CODE, _ANISOTROPIC_THRESHOLD, _SOAR_LAMBDA = 2, 0.2, 1.5


def scann(problem: Problem) -> list["Scann"]:
    root = round(len(problem.rows) ** 0.5)
    return [Scann(problem, root * times) for times in (1, 3)]


class Scann:
    """A setting's `kernel` is how many candidates are re-ranked, and its `width` the leaves."""

    kernels, reranks = (20, 30, 50, 100), False

    def __init__(self, problem: Problem, leaves: int) -> None:
        self._problem, self.widest = problem, leaves
        self._scann = library("scann").scann_ops_pybind
        self.name = f"scann-{version('scann')}-{leaves}"

    def tuned(self, setting: Setting) -> Search:
        one, many = self._index.search, self._index.search_batched
        effort = K, setting.kernel, setting.width
        return lambda queries: (
            one(queries[0], *effort) if len(queries) == 1 else many(queries, *effort)
        )

    def rows_of(self, answer: Any) -> np.ndarray:
        rows, distances = np.atleast_2d(*answer)
        rows = np.where(np.isfinite(distances), rows.astype(np.int64), -1)
        return np.pad(rows, ((0, 0), (0, K - rows.shape[1])), constant_values=-1)

    def describe(self, setting: Setting) -> str:
        return f"{setting.width} of {self.widest} leaves, re-rank {setting.kernel}"

    @cached_property
    def _index(self) -> Any:
        return self._scann.load_searcher(str(self._problem.cached(self.name, self._build)))

    def _build(self, folder: Path) -> None:
        """SOAR and the anisotropic loss are for products, which serve cosine on unit vectors."""
        by_product = self._problem.metric != "l2"
        distance = "dot_product" if by_product else "squared_l2"
        builder = self._scann.builder(self._problem.peer_rows, K, distance)
        builder.set_n_training_threads(1)
        sample = _TRAINING_ROWS_PER_LEAF * self.widest
        soar = {"soar_lambda": _SOAR_LAMBDA, "spherical": True} if by_product else {}
        builder.tree(self.widest, 1, sample, quantize_centroids=True, **soar)
        builder.score_ah(_DIMENSIONS_PER_CODE, _ANISOTROPIC_THRESHOLD if by_product else np.nan)
        folder.mkdir()
        builder.reorder(K).build().serialize(str(folder), relative_path=True)
