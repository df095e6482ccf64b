"""Measures a feedback page against exhaustive ranking."""

import numpy as np

from nearfold.index.arrays import Slots
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.feedback import Model, Nearest, rank
from nearfold.index.feedback.source import IndexSource
from nearfold.index.fidelity.measures import Comparison, compare
from nearfold.index.kernels.distance import measure
from nearfold.index.values.options import EXACT


def compare_page(searcher: Searcher, model: Model, page: Slots) -> Comparison:
    """Compares a page with the one that scoring every row gives. Equal scores are no mistake."""
    if isinstance(model, Nearest):
        nearest = searcher.nearest(model.examples, len(page), EXACT)
        return compare(nearest.distances, measure(searcher.rows, model.examples, page[None]))
    source = IndexSource(searcher)
    exhaustive, _, _ = rank(model, source, len(page), EXACT)
    # Scored together, so that a row on both pages has the very same score on each.
    slots, places = np.unique(np.append(exhaustive, page), return_inverse=True)
    truth, found = model.score(source.vectors(slots))[0][places].reshape(2, 1, len(page))
    # Every example has a share of the page, so a row may beat the page's worst and not belong.
    return compare(np.sort(truth), np.where(np.isin(found, truth), found, np.inf))
