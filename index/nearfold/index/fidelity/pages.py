"""Measures a feedback page against exhaustive ranking."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from nearfold.index.arrays import Slots
from nearfold.index.candidates.searcher import Searcher
from nearfold.index.feedback.model import Model
from nearfold.index.feedback.source import CandidateSource
from nearfold.index.fidelity.measures import Comparison, compare
from nearfold.index.values.options import EXACT

_Key = TypeVar("_Key")


def compare_scores(truth: Mapping[_Key, float], page: Mapping[_Key, float]) -> Comparison:
    """Compares two pages, each a score by item, in order. Equal scores are no mistake."""
    true_scores = np.array([sorted(truth.values())], np.float64)
    # An item on both pages gets the very same score on each.
    scores = np.array([[truth.get(item, score) for item, score in page.items()]], np.float64)
    # Every example has a quota, so an item may beat the true page's worst and still not belong.
    return compare(true_scores, np.where(np.isin(scores, true_scores), scores, np.inf))


def compare_page(searcher: Searcher, model: Model, page: Slots) -> Comparison:
    """Compares a page with the one that scoring every row gives."""
    source = CandidateSource(searcher)
    pools = model.page(source, len(page), EXACT), model.pool(source, page)
    return compare_scores(*(dict(zip(each.slots, each.scores, strict=True)) for each in pools))
