"""Compiles the second half of an indexed search, while another process compiles the first."""

import numpy as np

from nearfold.index.candidates.difficulty import RetryThresholds
from nearfold.index.candidates.params import SearchParams
from nearfold.index.candidates.rerank import rerank
from nearfold.index.jit import read_only
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.kernels.ids import Ids
from nearfold.index.kernels.metric import Metric
from nearfold.index.kernels.rows import Rows


def compile_rerank() -> None:
    """Re-ranks one made-up row, which leaves the kernels in Numba's disk cache."""
    vectors, slots = read_only(np.ones((1, 1), np.float32)), np.zeros((1, 1), np.int64)
    rows = Rows(Metric.L2, vectors, Ids.of(["a"]), Bitmap.everything(1))
    candidates = slots, np.zeros((1, 1), np.float32), np.ones((1, 3))
    params = SearchParams(1.0, 1, RetryThresholds(1.0, 1.0, 1.0))
    rerank(rows, vectors, candidates, slots, 1, 1.0, params)
