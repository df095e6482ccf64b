"""Draws a sample of a session's unmarked items, each with a known chance that is never 0.

Items that rank well are likelier to be relevant, so they get better chances. The ranking affects
only how precise an estimate is: weighting by the inverse chances is unbiased under any ranking.

To rank every item would take a scan. So the draw has two phases: the first takes a uniform sample
of candidates, and the second ranks those and draws from them.
"""

from dataclasses import replace

import numpy as np

from nearfold.index.arrays import Floats, Ints
from nearfold.index.errors import InvalidInputError
from nearfold.index.limits import MAX_K, MAX_MARKS
from nearfold.index.retrieval.shuffled import Shuffled
from nearfold.index.sessions.population import Population
from nearfold.index.sessions.state import SessionState
from nearfold.index.storage.session_store import Draw, Round
from nearfold.index.values.options import IDS_ONLY
from nearfold.index.values.results import Hits

RANK_OFFSET = 200
RANK_POWER = 0.5
"""An item's chance is in proportion to (rank + RANK_OFFSET) ** -RANK_POWER.

The best chance for a count goes with the square root of the share of relevant items, and that share
falls about as 1 / rank.
"""
_CANDIDATES = MAX_K


def draw_sample(state: SessionState, size: int, seed: int) -> Round:
    """The round whose page is a sample of `size` unmarked items, or all if they are fewer."""
    rng = np.random.default_rng([seed, len(state.rounds)])
    candidates, stands_for = _candidates(state, int(rng.integers(2**63)))
    if (room := MAX_MARKS - len(state.marks)) < min(size, count := len(candidates.scores)):
        raise InvalidInputError(
            f"a sample of {size} could not be marked: the session has room for {room} more marks"
        )
    ranks = (np.arange(count) + 0.5) * stands_for - 0.5
    chances = inclusion_chances(ranks, size)
    drawn, weights = systematic_sample(chances, rng), stands_for / chances
    population = state.population
    draw = Draw(
        ranks=ranks[drawn].tolist(),
        weights=weights[drawn].tolist(),
        max_weight=float(weights.max(initial=1)),
        population=population.size,
        sketch=population.sketch.astype("<u8").tobytes(),
    )
    page = candidates.take(drawn.tolist())
    assert page.relevance is not None
    return Round([], False, page.items.ids, page.relevance.tolist(), draw)


def inclusion_chances(ranks: Floats, size: int) -> Floats:
    """Each candidate's chance of being drawn. They add up to `size`, unless all are 1."""
    if len(ranks) <= size:
        return np.ones(len(ranks))
    shares = (ranks + RANK_OFFSET) ** -RANK_POWER
    certain = np.zeros(len(ranks), np.bool_)
    while True:
        chances = shares * (size - certain.sum()) / shares[~certain].sum()
        if (chances[~certain] <= 1).all():
            return np.where(certain, 1.0, chances)
        certain |= chances > 1


def systematic_sample(chances: Floats, rng: np.random.Generator) -> Ints:
    """Positions drawn with these chances, evenly along the ranking, and then shuffled.

    So the first part of the sample is a sample too.
    """
    points = np.arange(round(chances.sum())) + rng.random()
    return rng.permutation(np.searchsorted(chances.cumsum()[:-1], points, side="right"))


def _candidates(state: SessionState, seed: int) -> tuple[Hits, float]:
    """The first phase: unmarked items, best first, and how many items each of them stands for."""
    options = replace(state.unmarked(), k=_CANDIDATES)
    found = state.reader.search(Shuffled(seed, state.retriever()), options, IDS_ONLY)
    is_all = len(found.scores) < _CANDIDATES
    stands_for = 1.0 if is_all else max(Population(state.reader, options).size / _CANDIDATES, 1)
    return found.take(found.scores.argsort(kind="stable").tolist()), stands_for
