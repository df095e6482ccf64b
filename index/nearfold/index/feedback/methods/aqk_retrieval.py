"""Finds the default method's best rows through an index that only knows Euclidean neighbours.

Around any point, m rises toward one place: that point's lead. In an ordinary session the leads
nearly agree, and one search from there finds the page. When they do not, the search widens.
"""

import numpy as np

from nearfold.index.arrays import Floats, Vectors
from nearfold.index.feedback.geometry import squared_from
from nearfold.index.feedback.methods.aqk import Aqk
from nearfold.index.feedback.pool import CandidateSource, Pool, nearest_example

CORE = 0.25
STRAYS = 5.0
MOST_STRAYS = 0.2
NEARBY = 0.4
FEW_SAMPLES = 128
FEW_DIMENSIONS = 32
"""One search is enough when three things hold. Little of the page lies outside the first `CORE` of
its rows, so the score surely falls off in the index's order: `STRAYS` times the share that the
target lets a page miss, and at most `MOST_STRAYS`. The relevant samples all lead to within `NEARBY`
of it. And m cannot have many peaks: the samples are few, and the dimensions are not.

`NEARBY` and `APART` are squared distances, as shares of that to the middle rows of the search.
"""

WAVES = 5
WAVE_POOLS = 3
"""The first wave asks for this many pools of rows, and each next one for twice as many. The last is
one that brings no more into the best two pages than the target lets one page miss."""

SHORTEST_PAGE = 10
"""A shorter page shows too little of what is missing, so the search is judged by one this long."""

PROBES = 8
APART = 0.2
"""A wave's rows are shared among at most `PROBES` leads, at least `APART` from each other."""

REACH = 1.0
"""How far unmarked rows are taken to lie from a sample, in units of `Aqk.gap`. Adding it to every
squared distance smooths away the spike that m has at each sample."""

_MIN_NET = 0.02
"""Bounds the step to a lead where the pulls of relevant and irrelevant samples nearly cancel."""

_MIDDLE_ROWS = 5
"""The index's order is rough, so no one row tells how far its middle lies."""

_LEADING_ROWS = 64
"""A longer page is followed through about this many of its rows."""


def follow(model: Aqk, source: CandidateSource, k: int, count: int, target_recall: float) -> Pool:
    """A pool that holds `target_recall` of the best k rows. Its first search asks for `count`."""
    k, misses = max(k, SHORTEST_PAGE), 1 - target_recall
    anchors, frame = model.anchors, model.anchors.frame
    relevant = anchors.offsets[:-1][model.relevant]
    centres = _centres(relevant, len(model.examples))
    from_centres = anchors.squared_distances(frame.vectors(centres))
    squared = np.concatenate([from_centres, model.from_relevant])
    squared[:, :-1] += REACH * model.gap
    starts = _leads(model, np.concatenate([centres, relevant]), squared)
    probes = frame.vectors(starts[: len(centres)])
    if len(model.examples) > 1:
        probes = np.concatenate([probes, model.examples])
    pool = Pool.of(model, source, source.near(probes, count))
    page = pool.page(model, source, k)
    if len(page) < k:
        return pool

    middle = source.vectors(pool.slots[min(count, len(pool.slots)) // 2 :][:_MIDDLE_ROWS])
    radius = np.sort(squared_from(starts[0], frame.offsets(middle)))[len(middle) // 2]
    strays = min(STRAYS * misses, MOST_STRAYS)
    if (
        len(probes) == 1
        and len(model.relevant) <= FEW_SAMPLES
        and model.examples.shape[1] > FEW_DIMENSIONS
        and np.count_nonzero((page > CORE * count) & (page < count)) <= strays * k
        and squared_from(starts[0], starts).max() <= NEARBY * radius
    ):
        return pool

    for wave in range(WAVES):
        asked = WAVE_POOLS * count * 2**wave
        if source.size <= 2 * asked:  # Scoring every row costs no more than this wave and the next.
            return pool.joined(Pool.of(model, source, np.setdiff1d(source.slots(), pool.slots)))
        leading = pool.slots[page[:: len(page) // _LEADING_ROWS + 1]]
        points = source.vectors(leading)
        leads = _leads(model, frame.offsets(points), anchors.squared_distances(points))
        probes = _spread_out(np.vstack([leads.mean(axis=0), leads, starts]), APART * radius)
        found = source.near(frame.vectors(probes), asked // len(probes))
        known = len(pool.slots)
        pool = pool.joined(Pool.of(model, source, np.setdiff1d(found, pool.slots)))
        if np.count_nonzero(pool.page(model, source, 2 * k) >= known) <= misses * k:
            break
        page = pool.page(model, source, k)
    return pool


def _centres(relevant: Vectors, examples: int) -> Vectors:
    """The mean of the relevant samples of each example's kind. The examples are the first ones."""
    if examples == 1:
        return np.array([relevant.sum(axis=0) / len(relevant)])
    kinds, _ = nearest_example(relevant, relevant[:examples])
    return np.array([relevant[kinds == kind].mean(axis=0) for kind in np.unique(kinds)])


def _leads(model: Aqk, points: Vectors, squared: Floats) -> Vectors:
    """One mean-shift step up m from each point, turned so that it is uphill in Euclidean terms.

    Points and leads are offsets. `squared` holds the points' squared distances to the anchors.
    """
    weights = model.pulls(squared)
    net = weights.sum(axis=1, keepdims=True)
    damped = np.maximum(net, _MIN_NET * np.abs(weights).sum(axis=1, keepdims=True))
    steps = (weights / damped).astype(np.float32) @ model.anchors.offsets
    steps -= (net / damped).astype(np.float32) * points
    return points + model.anchors.local_metric.times(steps)


def _spread_out(points: Vectors, apart: float) -> Vectors:
    """The first point, then each time the farthest from those chosen, while it is `apart`."""
    chosen, gaps = [0], np.full(len(points), np.inf)
    while len(chosen) < PROBES:
        gaps = np.minimum(gaps, squared_from(points[chosen[-1]], points))
        if gaps.max() <= apart:
            break
        chosen.append(int(gaps.argmax()))
    return points[chosen]
