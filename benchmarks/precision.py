"""How well a ranking puts the relevant items first, by the measures of the AQK paper."""

import numpy as np

from nearfold.index.arrays import Flags, Floats


def precision_recall(relevant: Flags, total: int | None = None) -> tuple[Floats, Floats]:
    """Precision (eq. 15) and recall (eq. 14) at each rank.

    `relevant` tells, best rank first, whether each item is relevant. If the ranking is cut short,
    give the `total` number of relevant items. Where there are none, recall is 0.
    """
    found = np.cumsum(relevant, dtype=np.float64)
    total = int(np.count_nonzero(relevant)) if total is None else total
    return found / np.arange(1, len(found) + 1), found / max(total, 1)


def average_precision(relevant: Flags, total: int | None = None) -> float:
    """Eq. 13, on the arguments of `precision_recall`. An item that is never reached counts as 0."""
    precision, recall = precision_recall(relevant, total)
    return float(precision @ np.diff(recall, prepend=0))
