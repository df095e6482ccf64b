"""Makes a generation from a collection's rows, or brings one up to date."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.random import Generator

from nearfold.index.arrays import Floats, Slots, Vectors
from nearfold.index.candidates.encoder import Encoder, Quantizer
from nearfold.index.candidates.generation import Generation, index_more
from nearfold.index.candidates.ivf import IvfIndex
from nearfold.index.candidates.params import Calibration
from nearfold.index.candidates.partition import TRAINING_ROWS_PER_LIST, list_count
from nearfold.index.candidates.training.calibration import calibrate
from nearfold.index.candidates.training.dimension import MOST_DIMENSIONS, choose_codes
from nearfold.index.candidates.training.ground_truth import GroundTruth
from nearfold.index.candidates.transform import IndexTransform
from nearfold.index.candidates.trial import underserved
from nearfold.index.kernels.exact import blocks
from nearfold.index.kernels.metric import Metric
from nearfold.index.kernels.rows import Rows
from nearfold.index.projection import Projection, Sample
from nearfold.index.projection.sample import SAMPLE_SIZE
from nearfold.index.values.settings import Settings

FEWEST_ROWS = 200  # Fewer are not indexed: too little is left to fit to once some are held out.
_QUERIES = 1000
_SAMPLE_SIZES = (4000, SAMPLE_SIZE)
_ROWS_PER_SAMPLED = 16  # One row in this many is sampled, which keeps the fit a small part.
_TRANSFORM_ROWS = 2000
_BOUND_ROWS = (
    4000  # Or more, to hold this many rows past the quantile that outlier bounds start from:
)
_ROWS_PAST_QUANTILE = 16
_ROWS_PER_STEP, _VALUES_PER_STEP = 16_384, 1 << 23
_UNLISTED_PER_ROOT_ROW = 6

Progress = Callable[[float], None]


class TransformTrainer:
    """Fits projections of any size as a build does, to the first of `slots` in random order."""

    def __init__(self, rows: Rows, settings: Settings, slots: Slots) -> None:
        self._settings = settings
        self._size = int(np.clip(rows.live.count // _ROWS_PER_SAMPLED, *_SAMPLE_SIZES))
        drawn = slots[: 2 * self._size]  # Many may repeat.
        self._vectors = rows.metric.for_projection(rows.vectors[drawn])

    @cached_property
    def sample(self) -> Sample:
        m, threshold = self._settings.m, self._settings.weight_threshold
        return Sample.of(self._vectors, m=m, threshold=threshold, size=self._size)

    def fit(self, reduced_dim: int) -> Projection:
        return self.sample.fit(reduced_dim, self._settings.projection)

    def transform(self, projection: Projection, rng: Generator, codes: int = 0) -> IndexTransform:
        typical = self._vectors[:_TRANSFORM_ROWS]
        return IndexTransform.around(self._settings.metric, projection, typical, rng, codes)


def build(
    rows: Rows,
    settings: Settings,
    queries: Vectors,
    progress: Progress,
    projection: Projection | None = None,
    since: int | None = None,
) -> Generation:
    """Indexes and calibrates anew, and fits a projection unless it is given one.

    The recall targets will also hold for `queries`, if any, and for queries near the rows from slot
    `since` on, which the generation before was not fitted to.
    """
    since = len(rows.vectors) if since is None else since
    rng = np.random.default_rng(0)
    shuffled = rng.permutation(rows.live.slots)
    held_out, training = np.split(shuffled, [min(_QUERIES, len(shuffled) // 3)])
    truths = GroundTruth.of_stored(rows, held_out)
    progress(0.25)

    # A fit to a held-out row's copies would serve that row better than it serves a real query.
    unrelated = training[~np.isin(training, truths[0].left_out)]
    fitted = unrelated if 4 * len(unrelated) >= len(training) else training
    trainer = TransformTrainer(rows, settings, fitted)
    if projection:
        axes = projection.linear.matrix
        codes = choose_codes(rows, truths[0], axes, rng, all_axes=True)
    else:
        widest = settings.reduced_dim or min(settings.dim, MOST_DIMENSIONS)
        axes = trainer.sample.principal_axes(widest)[1][:, :widest].astype(np.float32)
        codes = choose_codes(rows, truths[0], axes, rng, all_axes=bool(settings.reduced_dim))
        projection = trainer.fit(min(2 * codes, axes.shape[1]))
    transform = trainer.transform(projection, rng, codes)
    progress(0.4)

    count = list_count(len(shuffled))
    training = training[: max(_TRANSFORM_ROWS, TRAINING_ROWS_PER_LIST * count)]
    points = [transform.apply(rows.vectors[block]) for block in blocks(training, settings.dim)]
    euclidean = rows.metric is not Metric.DOT
    quantizer = Quantizer.train(np.concatenate(points), count, euclidean=euclidean)
    share = len(shuffled) ** -0.5  # Outliers may grow as a search's cost does: with the root of n.
    drawn = shuffled[: max(_BOUND_ROWS, round(_ROWS_PAST_QUANTILE / share))]
    sample = (rows.vectors[block] for block in blocks(drawn, settings.dim))
    encoder, lists = Encoder.train(transform, quantizer, sample, share), IvfIndex.empty(quantizer)
    while index_more(encoder, lists, rows, _rows_per_step(rows)):
        progress(0.5 + 0.4 * lists.length / len(rows.vectors))
    lists.cover(lists.length)
    return _calibrated(rows, encoder, lists.recounted(), held_out, truths, queries, since)


def fold(
    rows: Rows, old: Generation, since: int, queries: Vectors, progress: Progress
) -> Generation:
    """Adds the newer rows to `old`'s index, which it takes over, and calibrates again.

    `since` is the first slot that `old` was not fitted to.
    """
    while index_more(old.encoder, old.lists, rows, _rows_per_step(rows)):
        progress(0.3 * old.lists.length / len(rows.vectors))
    old.lists.cover(old.lists.length)
    # The held-out rows stand for the older ones, and newer ones join them in proportion.
    live, rng = rows.live.slots, np.random.default_rng(0)
    newer = rng.permutation(live[live >= since])
    older = old.held_out[rows.live.contains(old.held_out)]
    size = min(_QUERIES, len(live) // 3)
    taken = newer[: round(size * len(newer) / len(live))]
    drawn = np.concatenate([taken, older, rng.permutation(live)[:size]])
    truths = GroundTruth.of_stored(rows, drawn[:size])
    progress(0.7)
    lists = old.lists.recounted()
    return _calibrated(rows, old.encoder, lists, old.held_out, truths, queries, since)


def most_unlisted(rows: int) -> int:
    """How many rows outside the lists cost a search about as much again as the lists do."""
    return round(_UNLISTED_PER_ROOT_ROW * math.sqrt(rows))


def _rows_per_step(rows: Rows) -> int:
    return min(_ROWS_PER_STEP, _VALUES_PER_STEP // int(rows.vectors.shape[1]))


def _calibrated(
    rows: Rows,
    encoder: Encoder,
    lists: IvfIndex,
    held_out: Slots,
    truths: list[GroundTruth],
    queries: Vectors,
    since: int,
) -> Generation:
    """Takes, for each k and target, the widest search that any group of queries needs.

    Rows from slot `since` on may be of new kinds, and too few to show among the rest. Where they
    are served badly, the newest few are withdrawn from the lists, and the others are calibrated
    on as a group of their own.
    """
    tables: list[Floats] = []

    def with_groups(groups: list[GroundTruth]) -> Generation:
        tables.extend(calibrate(rows, encoder.transform, lists, truth) for truth in groups)
        return Generation(encoder, lists, Calibration(np.max(tables, 0)), lists.length, held_out)

    given = [GroundTruth.of_queries(rows, queries)] if len(queries) else []
    generation = with_groups(truths + given)
    failed = underserved(rows, generation, since)
    newest = lists.length - most_unlisted(rows.live.count)
    if len(older := np.random.default_rng(0).permutation(failed[failed < newest])):
        generation = with_groups(GroundTruth.of_stored(rows, older[:_QUERIES]))
        failed = underserved(rows, generation, since)
    if len(failed := failed[failed >= newest]):
        lists.withdraw(np.arange(failed.min(), lists.length))
    return generation
