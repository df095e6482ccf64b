"""Measures what reducing some vectors loses, for the plot of `nearfold evaluate` and the demo.

It fits in this process, and so loads the engine: import it only where it is needed.
"""

from typing import cast

import numpy as np

from nearfold.client import Info
from nearfold.index.arrays import Vectors
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.candidates.training.build import TransformTrainer, build
from nearfold.index.fidelity import Comparison, Summary, compare, summarize
from nearfold.index.fidelity.stages import Stage, answers_of, compare_stages, first_candidates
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

_STAGES = (None, Stage.PROJECTION)


def by_dimension(
    info: Info, vectors: Vectors, queries: Vectors, k: int, dimensions: list[int]
) -> dict[int, Summary]:
    """The projection stage at each reduced dimension. `vectors` are in random order."""
    (settings, rows), rng = _loaded(info, vectors), np.random.default_rng(0)
    trainer, options = TransformTrainer(rows, settings, rows.live.slots), SearchOptions(k=k)
    searcher, queries, measured = Searcher(rows, rows.live, None), settings.scaled(queries), {}
    for dimension in dimensions:
        transform = trainer.transform(trainer.fit(dimension), rng)
        answers = answers_of(searcher, queries, None, options, _STAGES, transform)
        measured[dimension] = summarize(compare_stages(answers)[Stage.PROJECTION])
    return measured


def beside_pca(
    info: Info, vectors: Vectors, queries: Vectors, candidates: int
) -> dict[str, tuple[Comparison, Comparison]]:
    """The projection stage and the results, in an index over PCA and in one over WMDS.

    The results are the best of FAISS's first `candidates`, even where a scan would cost less.
    """
    (settings, rows), options, measured = _loaded(info, vectors), SearchOptions(), {}
    principal = pca(rows.metric.for_projection(rows.vectors), settings.reduced_dim or settings.dim)
    for name, projection in ("PCA", principal), ("WMDS", None):
        generation = build(rows, settings, queries[:0], lambda _: None, projection)
        searcher = Searcher(rows, rows.live, generation)
        answers = answers_of(searcher, queries, None, options, _STAGES)
        slots = first_candidates(searcher, queries, options.k, options.target_recall, candidates)
        reranked = np.sort(measure(rows, queries, slots))[:, : options.k]
        reduced = compare_stages(answers)[Stage.PROJECTION]
        measured[name] = reduced, compare(answers[None].distances, reranked)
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
