"""Chooses the number of subquantizers, and with it the reduced dimension, which is twice that.

Fewer codes scan faster, but leave more candidates to re-rank.
"""

import numpy as np

from nearfold.index.arrays import Floats, Vectors
from nearfold.index.candidates.params import index_cost
from nearfold.index.candidates.partition import list_count
from nearfold.index.candidates.training.ground_truth import GroundTruth
from nearfold.index.kernels.metric import Metric
from nearfold.index.kernels.rows import Rows
from nearfold.index.values.options import DEFAULT_RECALL

_CHOICES = (12, 16, 24, 32, 40, 48, 64, 80, 96, 112, 128, 160, 192, 256)
MOST_DIMENSIONS = 2 * _CHOICES[-1]  # The most that a build chooses. A user may ask for more.
_QUERIES = 150
_K = 10
# The share of a Gaussian's variance that is lost to 16 codewords: along one axis, and in a plane.
_LINE_NOISE, _PLANE_NOISE = 0.0095, 0.107
_RESIDUAL = 1.3  # A list spreads this many times as far, in variance, as a query's neighbours.
_ENTRIES_PER_CANDIDATE = 1.4
_SCANNED_PER_ROOT_ROW = 16  # A typical search scans this many times the root of the rows.
# A space that ranks worse also scatters neighbours over more lists, by this power of candidates.
_BLUR_POWER = 0.12
_USUAL_CANDIDATES = 50
_AS_CHEAP = 1.1  # Among choices this close in cost, the smallest index wins.
_MULTIPLY_ADD = 0.02  # Nanoseconds, within a matrix product.


def choose_codes(
    rows: Rows, truth: GroundTruth, axes: Vectors, rng: np.random.Generator, *, all_axes: bool
) -> int:
    """The number of codes a row that makes a default search about cheapest.

    Known neighbours are ranked along the leading (dim, any) `axes`, with quantization noise added.
    That needs no fit, and shows how many candidates each choice would take. With `all_axes`, the
    dimension is already settled.
    """
    dim, count = rows.vectors.shape[1], rows.live.count
    fewest = 2 * -(-axes.shape[1] // 4) if all_axes else 0
    most = max(2 * axes.shape[1], _CHOICES[0], fewest)
    codes = np.unique(np.clip(_CHOICES, fewest, most))
    axes = np.ascontiguousarray(axes[:, : 2 * codes[-1]], np.float32)
    first, both = (np.arange(axes.shape[1])[:, None] < times * codes for times in (1, 2))
    halves = np.array([first, both & ~first], np.float32)
    by_product = rows.metric is Metric.DOT

    def along_axes(vectors: Floats) -> Vectors:
        """At a scale that float32 can square, which changes no rank."""
        return (vectors / (np.abs(vectors).max() or 1)).astype(np.float32) @ axes

    ranks, depth = [], truth.neighbours.shape[1]
    for query, slots in zip(truth.queries[:_QUERIES], truth.neighbours, strict=False):
        if slots[0] < 0:
            continue
        point = rows.metric.for_projection(query[None]).astype(np.float64)
        vectors = rows.metric.for_projection(rows.vectors[slots[slots >= 0]]).astype(np.float64)
        near = along_axes(vectors - (vectors[0] if by_product else point))
        noise = _noise(*(_RESIDUAL * near.var(axis=0) @ halves / codes))
        if by_product:
            direction = along_axes(point)
            scores, lengths = -(near * direction) @ halves.sum(axis=0), direction**2 @ halves
        else:
            lengths = near**2 @ halves
            scores = lengths.sum(axis=0) / 2
        errors = np.sqrt((lengths * noise[:, None]).sum(axis=0))
        scores += errors * rng.standard_normal((len(near), 1))
        ranks.append((scores[None] <= scores[:_K, None]).sum(axis=1))
    if not ranks:
        return int(codes[0])

    # Only `depth` rivals were ranked, so a rank near that stands for a far larger one.
    needed = np.quantile(np.concatenate(ranks), DEFAULT_RECALL, axis=0)
    needed /= (1 - needed / depth).clip(min=0.02)
    blur = (needed / _USUAL_CANDIDATES) ** _BLUR_POWER
    scanned = np.minimum(count, _SCANNED_PER_ROOT_ROW * count**0.5 * blur)
    costs = [
        index_cost(scan, _ENTRIES_PER_CANDIDATE * candidates, choice, dim)
        + _MULTIPLY_ADD * 2 * choice * (dim + list_count(count))
        for choice, scan, candidates in zip(codes, scanned, needed, strict=True)
    ]
    return int(codes[np.array(costs) <= _AS_CHEAP * min(costs)][0])


def _noise(first: Floats, second: Floats) -> Floats:
    """The quantization noise in a subquantizer's two coordinates, given their variances."""
    shared = _PLANE_NOISE * np.sqrt(first * second)
    return np.array([np.maximum(shared, _LINE_NOISE * first), np.minimum(shared, second)])
