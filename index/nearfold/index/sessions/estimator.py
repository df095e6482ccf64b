"""From the marks on samples to the number of relevant items that are unmarked."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaincinv

from nearfold.index.arrays import Flags, Floats

TAIL = 0.05


@dataclass(frozen=True)
class MarkedSample:
    """A sample's items in the order shown, and what is known of them now."""

    ranks: Floats
    weights: Floats
    max_weight: float
    relevant: Flags
    pending: Flags
    found_since: int
    """Relevant items that were unmarked at the draw, have been marked since, and were not drawn."""
    uncovered: float
    """Items that had no chance of being drawn, and had no mark that still stands."""


def estimate(samples: Sequence[MarkedSample], unmarked: int) -> tuple[float | None, int, int]:
    """The estimate, and the ends of its 90% interval."""
    if not unmarked:
        return 0.0, 0, 0
    if not samples or samples[-1].pending.all():
        return None, 0, unmarked
    last = samples[-1]
    sure, possible = last.weights[last.relevant], last.weights[last.relevant | last.pending]
    low = _quantile(sure, TAIL) - len(sure) - last.found_since
    high = _quantile(np.append(possible, last.max_weight), 1 - TAIL) - len(sure) - last.found_since
    middle = sure.sum() - len(sure) - last.found_since
    ends = np.clip([middle, low, high + last.uncovered], 0, unmarked)
    return float(ends[0]), int(ends[1]), int(np.ceil(ends[2]))


def _quantile(weights: Floats, share: float) -> float:
    if not len(weights):
        return 0.0
    scale = (weights**2).sum() / weights.sum()
    return float(scale * gammaincinv(weights.sum() / scale, share))
