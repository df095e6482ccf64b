"""Turning a model into results: a page, or everything that it takes for relevant."""

import math
from collections.abc import Iterator

from nearfold.index.arrays import Floats, Slots
from nearfold.index.feedback.methods.aqk import Aqk
from nearfold.index.feedback.methods.aqk_retrieval import follow
from nearfold.index.feedback.model import Model
from nearfold.index.feedback.pool import CandidateSource, Pool, blocks

POOL_ROWS = 300
POOL_ROWS_PER_RESULT = 5
POOL_RECALL = 0.99
"""A pool starts with the larger of the two, to leave room for the index's errors. For a target
above this recall, it grows as the misses that the target allows shrink."""

_SCANNED_VALUES_PER_POOL_ROW = 2000
_VALUES_PER_ROW = 64
"""A small corpus is scanned: that costs about as much as a search, and is exact. Besides its own
values, scoring a row costs as much as `_VALUES_PER_ROW` more."""


def rank(
    model: Model, source: CandidateSource, k: int, target_recall: float = POOL_RECALL
) -> tuple[Slots, Floats, Floats]:
    """The best min(k, corpus.size) rows in order, with their scores and their relevance.

    Only the default method can use the index. A `target_recall` of 1 scores every row.
    """
    pool = _pool(model, source, k, target_recall)
    page = pool.page(model, source, k)
    return pool.slots[page], pool.scores[page], pool.relevance[page]


def contenders(
    model: Model, source: CandidateSource, k: int, target_recall: float = POOL_RECALL
) -> Slots:
    """The rows of one part of a collection that may be on a page of the whole, in no order.

    An exhaustive `rank` of all the parts' contenders gives that page.
    """
    pool = _pool(model, source, k, target_recall)
    return pool.slots[pool.contenders(model, source, k)]


def relevant_slots(
    model: Model, source: CandidateSource, bound: float
) -> Iterator[tuple[Slots, Floats]]:
    """Every row whose relevance is at least `bound`, with that relevance, a block at a time.

    Rows come in the order of `source.slots()`. A block may be empty.
    """
    slots = source.slots()
    for block in blocks(model, slots):
        _, relevance = model.score(source.vectors(slots[block]))
        yield slots[block][relevance >= bound], relevance[relevance >= bound]


def _pool(model: Model, source: CandidateSource, k: int, target_recall: float) -> Pool:
    growth = max(1.0, (1 - POOL_RECALL) / (1 - target_recall)) if target_recall < 1 else math.inf
    count = growth * max(POOL_ROWS, POOL_ROWS_PER_RESULT * k)
    values = source.size * (model.examples.shape[1] + _VALUES_PER_ROW)
    searchable = (
        source.indexed and min(values / _SCANNED_VALUES_PER_POOL_ROW, source.size / 4) > count
    )
    if searchable and isinstance(model, Aqk):
        pool = follow(model, source, k, round(count), target_recall)
    else:
        pool = Pool.of(model, source, source.slots())
    if len(pool.slots) < min(k, source.size):  # The index came up short.
        pool = Pool.of(model, source, source.slots())
    return pool
