"""Iterative majorization of eq. 1: one loop for every form of map and every choice of weights.

At images Y, the stress lies below a quadratic that touches it there. That quadratic has the
weights' Laplacian V as its curvature and (B(Y) - V) Y as its downhill direction.
Stepping to its minimum cannot raise the stress, and that stays true of any larger curvature.

That plain step is cautious: the quadratic charges for moving a pair in any direction, and the
stress only for moving it along its own line. So the loop first tries a longer step with momentum,
and takes the plain one if the stress does not fall.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nearfold.index.arrays import Floats
from nearfold.index.projection.pairs import Pairs, Points

STRIDE, MOMENTUM = 4.0, 0.3  # A long step is that many plain steps, plus this share of the last.
RIDGE = 1e-3  # Added to X'VX, times its mean eigenvalue, to hold still what the sample barely sees.

_Map = Callable[[Points], Points]


@dataclass(frozen=True, eq=False)
class Descent:
    """The solution of a fit, and the stress at its start and after each step."""

    solution: Points
    stress: tuple[float, ...]


def fit_matrix(
    pairs: Pairs, points: Points, axes: tuple[Floats, Floats], reduced_dim: int, steps: int
) -> Descent:
    """Finds W for images XW, starting from the leading `axes` (the eigensystem of X'VX)."""
    values, vectors = axes
    ridge = RIDGE * values.sum() / len(vectors) or 1.0
    inverse = (1 / (values + ridge)).astype(points.dtype)[:, None]
    basis = vectors.astype(points.dtype)

    def step_for(downhill: Points) -> Points:
        return basis @ (inverse * (basis.T @ (points.T @ downhill)))

    return _majorize(pairs, basis[:, :reduced_dim].copy(), lambda w: points @ w, step_for, steps)


def fit_images(pairs: Pairs, start: Points, steps: int) -> Descent:
    """Moves every image freely from `start`.

    Twice the diagonal of V bounds V, so a step needs no linear system solved.
    """
    curvature = 2 * pairs.degrees(pairs.weights).astype(start.dtype)[:, None]
    curvature[curvature == 0] = 1  # A point in no pair does not move.
    return _majorize(pairs, start, lambda same: same, lambda downhill: downhill / curvature, steps)


def embed(start: Floats, anchors: Floats, distances: Floats, weights: Floats, steps: int) -> Floats:
    """Moves each of (n, r) images on its own against its (n, a, r) fixed `anchors`.

    `distances` and `weights` are (n, a), and each row of weights sums to 1. The steps carry
    Nesterov's momentum. An image never leaves the span of its first gaps to the anchors, so they
    work on its `a` coordinates there, whatever r is.
    """
    gaps = start[:, None] - anchors
    gram = gaps @ gaps.mT
    squares = np.vecdot(gaps, gaps)
    mix = ahead = np.zeros_like(weights)
    for step in range(steps):
        along = (gram @ ahead[:, :, None])[:, :, 0]
        moved_squares = squares + 2 * along + np.vecdot(ahead, along)[:, None]
        coefficients = _coefficients(weights, distances, np.sqrt(np.maximum(moved_squares, 0)))
        before, mix = mix, coefficients + (1 + coefficients.sum(axis=1, keepdims=True)) * ahead
        ahead = mix + step / (step + 3) * (mix - before)
    images: Floats = start + (mix[:, None] @ gaps)[:, 0]
    return images


def _coefficients(weights: Floats, distances: Floats, lengths: Floats) -> Floats:
    """The entries of B(Y) - V: alpha (D/d - 1), positive where a pair is too close."""
    stretch = np.zeros_like(lengths)
    np.divide(distances, lengths, out=stretch, where=lengths > 0)
    return weights * (stretch - 1)


def _majorize(
    pairs: Pairs, solution: Points, images_of: _Map, step_for: _Map, steps: int
) -> Descent:
    """`images_of` maps a solution to its images, and `step_for` a downhill direction to a step."""
    images = images_of(solution)
    lengths = pairs.lengths(images)
    stress = [pairs.stress(lengths)]
    move = np.zeros_like(solution)
    for step in range(steps):
        downhill = pairs.laplacian_times(
            _coefficients(pairs.weights, pairs.distances, lengths), images
        )
        plain = step_for(downhill)
        striding = 0 < step < steps - 1  # A plain last step takes out the swing of the long ones.
        tries = (STRIDE * plain + MOMENTUM * move, plain) if striding else (plain,)
        for move in tries:
            images = images_of(solution + move)
            lengths = pairs.lengths(images)
            scale = pairs.best_scale(lengths)
            reached = pairs.stress(scale * lengths)
            if reached < stress[-1]:
                break
        else:  # Converged: only rounding is left.
            break
        solution, images, lengths = scale * (solution + move), scale * images, scale * lengths
        stress.append(reached)
        if step == 0:  # The first step mostly mends the scale, which is no direction to keep.
            move = np.zeros_like(move)
    return Descent(solution, tuple(stress))
