"""Draws a sample of a session's unmarked items, each with a known chance that is never 0.

Items that rank well are likelier to be relevant, so they get better chances. The ranking affects
only how precise an estimate is: weighting by the inverse chances is unbiased under any ranking.

To rank every item would take a scan. So the draw has two phases: the first takes the best items,
which the index finds, and a uniform sample of the rest; the second ranks those and draws from them.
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

RANK_OFFSET = 100
RANK_POWER = 0.75
"""An item's chance is in proportion to (rank + RANK_OFFSET) ** -RANK_POWER."""
_LEADERS = 1000
_LEADERS_RECALL = 0.9  # One that the index misses keeps its chance among the rest.


def draw_sample(state: SessionState, size: int, seed: int) -> Round:
    """The round whose page is a sample of `size` unmarked items, or all if they are fewer."""
    rng = np.random.default_rng([seed, len(state.rounds)])
    candidates, stands_for = _candidates(state, int(rng.integers(2**63)))
    if (room := MAX_MARKS - len(state.marks)) < min(size, len(stands_for)):
        raise InvalidInputError(
            f"a sample of {size} could not be marked: the session has room for {room} more marks"
        )
    ranks = stands_for.cumsum() - (stands_for + 1) / 2
    chances = inclusion_chances(ranks, stands_for, size)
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


def inclusion_chances(ranks: Floats, stands_for: Floats, size: int) -> Floats:
    """Each candidate's chance of being drawn. They add up to `size`, unless all are 1."""
    if len(ranks) <= size:
        return np.ones(len(ranks))
    shares = stands_for * (ranks + RANK_OFFSET) ** -RANK_POWER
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


def _candidates(state: SessionState, seed: int) -> tuple[Hits, Floats]:
    """The first phase: unmarked items, best first, and how many items each of them stands for."""
    reader, retriever = state.reader, replace(state.retriever(), monitored=False)
    options = replace(state.unmarked(), k=_LEADERS, target_recall=_LEADERS_RECALL)
    leaders = reader.search(retriever, options, IDS_ONLY)
    options = replace(options, k=MAX_K).without(leaders.items.ids)
    others = reader.search(Shuffled(seed, retriever), options, IDS_ONLY)
    stands_for = np.ones(len(leaders.scores) + len(others.scores))
    if len(others.scores) == MAX_K:
        rest = Population(reader, options).size
        stands_for[-MAX_K:] = max(rest / MAX_K, 1)
    ranked = others.take(others.scores.argsort(kind="stable").tolist())
    return Hits.joined([leaders, ranked]), stands_for
