"""A session laid out in a plane."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from nearfold.index.arrays import Vectors
from nearfold.index.projection import WMDS
from nearfold.index.query.marks import mark_key, vectors_of
from nearfold.index.sessions.state import SessionState

_PLANE = 2


class Role(Enum):
    EXAMPLE = auto()
    RELEVANT = auto()
    IRRELEVANT = auto()
    HIT = auto()


@dataclass(frozen=True)
class SessionMap:
    """A point for each example, mark and hit. An outside vector has no id."""

    ids: list[str | None]
    roles: list[Role]
    places: Vectors
    """Shape (n, 2)."""
    stress: float
    """How much the map distorts distances: eq. 1 of the WMDS paper."""


def map_session(state: SessionState) -> SessionMap:
    """Fits free-form WMDS to the examples, the marks and the page, as feedback sees them."""
    examples = state.spec.examples
    starts = set(map(mark_key, examples))
    marks = [mark for key, mark in state.marks.items() if key not in starts]
    judged = state.judged
    unjudged = [item for item in state.last_page().items.ids if item not in judged]
    hits, stored = state.reader.vectors(unjudged)

    said = [*examples, *marks]
    vectors = np.vstack([vectors_of(state.reader.collection, said), stored])
    if not len(vectors):  # It began with words that no item has.
        return SessionMap([], [], np.empty((0, _PLANE), np.float32), 0.0)
    vectors = state.reader.collection.settings.metric.for_feedback(vectors)
    vectors = np.pad(vectors, ((0, 0), (0, max(0, _PLANE - vectors.shape[1]))))
    wmds = WMDS(_PLANE, form="free").fit(vectors)

    roles = [Role.EXAMPLE] * len(examples)
    roles += [Role.RELEVANT if mark.relevant else Role.IRRELEVANT for mark in marks]
    roles += [Role.HIT] * len(hits)
    ids = [*(mark.id for mark in said), *hits]
    return SessionMap(ids, roles, wmds.transform(vectors), wmds.stress[-1])
