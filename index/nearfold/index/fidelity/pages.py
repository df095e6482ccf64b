"""Measures a feedback page against exhaustive ranking."""

import numpy as np

from nearfold.index.arrays import Slots
from nearfold.index.corpus import Corpus
from nearfold.index.feedback import Model, Nearest, rank
from nearfold.index.fidelity.measures import Comparison, compare
from nearfold.index.nearest import Scope
from nearfold.index.options import EXACT
from nearfold.index.ranking import measure


def compare_page(scope: Scope, model: Model, page: Slots) -> Comparison:
    """Compares a page with the one that scoring every row gives. Equal scores are no mistake."""
    if isinstance(model, Nearest):
        nearest = scope.nearest(model.examples, len(page), EXACT)
        return compare(nearest.distances, measure(scope.rows, model.examples, page[None]))
    corpus = Corpus(scope)
    exhaustive, _, _ = rank(model, corpus, len(page), EXACT)
    # Scored together, so that a row on both pages has the very same score on each.
    slots, places = np.unique(np.append(exhaustive, page), return_inverse=True)
    truth, found = model.score(corpus.vectors(slots))[0][places].reshape(2, 1, len(page))
    # Every example has a share of the page, so a row may beat the page's worst and not belong.
    return compare(np.sort(truth), np.where(np.isin(found, truth), found, np.inf))
