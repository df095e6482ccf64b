"""How many relevant items a session has found, and how many it has yet to find."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from nearfold.index.sessions.estimator import MarkedSample, estimate
from nearfold.index.sessions.state import SessionState

_MOST_SAMPLES = 100  # Only the latest count, which bounds the work.


@dataclass(frozen=True)
class Remaining:
    """See `EstimateRemainingResponse` in sessions.proto."""

    found: int
    estimate: float | None
    low: int
    high: int
    unmarked: int
    sampled: int
    pending: int


def remaining(state: SessionState) -> Remaining:
    """Goes by the items and the marks as they are now, whatever they were at each draw."""
    judged = state.judged
    draws = [number for number, played in enumerate(state.rounds) if played.draw][-_MOST_SAMPLES:]
    drawn = {item for number in draws for item in state.rounds[number].page}
    ever_marked = {mark.id for played in state.rounds for mark in played.marks if mark.id}
    present = state.population.among(drawn.union(judged, ever_marked))
    marks = {item: judged.get(item) for item in present}
    samples = [_marked_sample(state, number, marks) for number in draws]
    unmarked = max(state.population.size - sum(item in judged for item in present), 0)
    sampled = [marks[item] for item in drawn if item in marks]
    pending = sampled.count(None)
    found = sum(map(bool, marks.values()))
    left = estimate(samples, found=found, unmarked=unmarked, population=state.population.size)
    return Remaining(found, *left, unmarked, len(sampled) - pending, pending)


def _marked_sample(
    state: SessionState, number: int, marks: Mapping[str, bool | None]
) -> MarkedSample:
    """The sample of a round. Its items that are still present are a sample of those that are."""
    page, draw = state.rounds[number].page, state.rounds[number].draw
    assert draw is not None
    marked_before = replace(state, rounds=state.rounds[:number]).judged
    present = np.array([item in marks for item in page], np.bool_)
    said = [marks[item] for item in page if item in marks]
    found = {item for item, relevant in marks.items() if relevant}
    withdrawn = sum(marks.get(item, False) is None for item in marked_before)
    return MarkedSample(
        ranks=np.array(draw.ranks)[present],
        weights=np.array(draw.weights)[present],
        max_weight=draw.max_weight,
        relevant=np.array([mark is True for mark in said], np.bool_),
        pending=np.array([mark is None for mark in said], np.bool_),
        found_since=len(found.difference(marked_before)),
        uncovered=state.population.arrivals(draw) + withdrawn,
    )
