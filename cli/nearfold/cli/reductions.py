"""Measures what reducing some vectors loses, for the plot of `nearfold evaluate` and the demo.

It fits in this process, and so loads the engine: import it only where it is needed.
"""

from typing import cast

import numpy as np

from nearfold.client import Info
from nearfold.index.arrays import Vectors
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.candidates.training.build import TransformTrainer, build
from nearfold.index.fidelity import Comparison
from nearfold.index.fidelity.stages import (
    Found,
    Stage,
    answers_of,
    compare_stages,
    first_candidates,
)
from nearfold.index.jit import read_only
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.kernels.distance import measure
from nearfold.index.kernels.ids import Ids
from nearfold.index.kernels.metric import Metric
from nearfold.index.kernels.rows import Rows
from nearfold.index.projection import Form
from nearfold.index.projection.linear import pca
from nearfold.index.values.options import SearchOptions
from nearfold.index.values.settings import Settings


def by_dimension(
    info: Info, vectors: Vectors, queries: Vectors, k: int, dimensions: list[int]
) -> dict[int, Comparison]:
    """The projection stage at each reduced dimension. `vectors` are in random order."""
    (settings, rows), rng = _loaded(info, vectors), np.random.default_rng(0)
    searcher, trainer = (
        Searcher(rows, rows.live, None),
        TransformTrainer(rows, settings, rows.live.slots),
    )
    options, stages, measured = SearchOptions(k=k), (None, Stage.PROJECTION), {}
    for dimension in dimensions:
        transform = trainer.transform(trainer.fit(dimension), rng)
        answers = answers_of(searcher, settings.scaled(queries), None, options, stages, transform)
        measured[dimension] = compare_stages(answers)[Stage.PROJECTION]
    return measured


def beside_pca(
    info: Info, vectors: Vectors, queries: Vectors, candidates: int
) -> dict[str, list[Comparison]]:
    """The projection stage and the results, in an index over PCA and in one over WMDS.

    The results are the best of FAISS's first `candidates`, even where a scan would cost less.
    """
    (settings, rows), options, measured = _loaded(info, vectors), SearchOptions(), {}
    principal = pca(rows.metric.for_projection(rows.vectors), settings.reduced_dim or settings.dim)
    for name, projection in ("PCA", principal), ("WMDS", None):
        searcher = Searcher(
            rows, rows.live, build(rows, settings, queries[:0], lambda _: None, projection)
        )
        answers = answers_of(searcher, queries, None, options, (None, Stage.PROJECTION))
        slots = first_candidates(searcher, queries, options.k, options.target_recall, candidates)
        distances = measure(rows, queries, slots)
        answers[Stage.RESULTS] = Found.best_of([Found(distances, distances)], options.k)
        measured[name] = list(compare_stages(answers).values())
    return measured


def _loaded(info: Info, vectors: Vectors) -> tuple[Settings, Rows]:
    """A collection's settings, and the vectors as that collection would hold them."""
    settings = Settings(
        dim=info.dim,
        metric=Metric(info.metric),
        reduced_dim=info.reduced_dim,
        projection=cast(Form, info.projection),
        m=info.m,
        weight_threshold=info.weight_threshold,
        scales=info.scales or (),
    )
    ids, stored = Ids.of(list(map(str, range(len(vectors))))), read_only(settings.scaled(vectors))
    return settings, Rows(settings.metric, stored, ids, Bitmap.everything(len(vectors)))
