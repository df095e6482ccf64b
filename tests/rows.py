"""Rows and indexes in memory, for tests that need no record."""

import numpy as np

from nearfold.index.candidates.searcher import Searcher
from nearfold.index.candidates.training.build import build
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.kernels.ids import END, Ids
from nearfold.index.kernels.metric import Metric
from nearfold.index.kernels.rows import Rows
from nearfold.index.values.settings import Settings


def rows_of(vectors, metric="l2", ids=None):
    count = len(vectors)
    closed = b"".join(str(item).encode() + bytes([END]) for item in ids or range(count))
    stored = np.array(vectors, np.float32)
    stored.flags.writeable = False
    names = Ids().extended(count, np.arange(count), closed)
    return Rows(Metric(metric), stored, names, Bitmap.everything(count))


def indexed(vectors, metric="l2", **settings):
    rows = rows_of(vectors, metric)
    settings = Settings(dim=rows.vectors.shape[1], metric=rows.metric, **settings)
    return Searcher(rows, rows.live, build(rows, settings, rows.vectors[:0], lambda _: None))
