"""Holds a collection's recall at its callers' targets, by steering its effort factor."""

import logging
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nearfold.index.monitor.findings import Findings, Kind, of_kind
from nearfold.index.monitor.sampler import SEARCHES_PER_AUDIT, Sampler
from nearfold.index.storage.collection_store import CollectionStore
from nearfold.index.storage.schema import State
from nearfold.index.values.options import EXACT

CEILING = 32.0  # The highest effort factor.

_FEWEST_SAMPLES = 20
_STANDARD_ERRORS = 2.0  # By which misses must exceed their allowance, so that noise moves nothing.
_SAMPLES_TO_TRUST = 750  # The mean of this many is proof enough, however small the shortfall,
_SAMPLES_TO_TRUST_AGAIN = 250  # or of this many, once effort has had to rise.
_STEP_UP = (1.5, 3.0)  # Between these, the step is the ratio of misses to their allowance.
_SAMPLES_TO_LOWER = 400  # Too much effort costs only time, so coming down waits for more proof.
_STEPS_DOWN = ((0.2, 2.0), (0.7, 1.25))  # Up to this share of the allowance used: divide by that.
_ABOVE_FAILURE = 1.25  # Effort comes down no further than this many times what has failed.
_REFIT_EFFORT_FACTOR = 3.0  # A refit is asked for when the factor has been at least this
_REFIT_SECONDS = 20.0  # for this long,
_REFIT_GROWTH = 0.1  # and this share of the rows is newer than the projection.

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Recall:
    """The mean recall of a group of sampled searches, its standard error, and their mean target."""

    kind: Kind
    samples: int
    promised: float
    recall: float
    error: float

    @classmethod
    def of(cls, kind: Kind, rows: Findings) -> Self:
        promised, accuracy = rows["promised"], rows["accuracy"]
        error = float((promised - accuracy).std() / len(rows) ** 0.5)
        return cls(kind, len(rows), float(promised.mean()), float(accuracy.mean()), error)

    def is_below_target(self, effort_factor: float) -> bool:
        trusted = self.samples >= (
            _SAMPLES_TO_TRUST_AGAIN if effort_factor > 1 else _SAMPLES_TO_TRUST
        )
        return self.recall + (0 if trusted else _STANDARD_ERRORS * self.error) < self.promised

    @property
    def misses_used(self) -> float:
        """The misses, as a share of those that the target allows."""
        return (1 - self.recall) / (1 - self.promised)

    def __str__(self) -> str:
        return (
            f"{self.samples} sampled {self.kind} searches had recall {self.recall:.3f}"
            f" for a target of {self.promised:.3f}"
        )


class EffortController:
    """Steers one collection's effort factor, which all workers share through its stored state.

    A factor that has failed is not returned to until the projection is fitted anew. A fold changes
    nothing: it calibrates on stored rows, and so not on unusual queries. Feedback pages do not
    steer, since more effort does little for them, and searches would pay.
    """

    def __init__(self, store: CollectionStore, sampler: Sampler, now: float = 0.0) -> None:
        """Findings from before `now` are no evidence, since their effort is not known."""
        self._store, self._sampler = store, sampler
        state = store.view().state
        self._followed = _projection_of(state), state.effort
        self._changed_at = now
        self._high_since = np.inf
        self._warned = False
        sampler.effort_factor = state.effort

    def follow(self, now: float) -> State:
        """Takes up a change that another worker or a refit has made."""
        state = self._store.quick_view().state
        if (_projection_of(state), state.effort) != self._followed:
            self._followed = _projection_of(state), state.effort
            self._apply(state.effort, now)
        return state

    def steer(self, findings: Findings, now: float, *, shedding: bool) -> None:
        """Takes at most one step. `findings` is the rolling window."""
        state, effort_factor = self.follow(now), self._sampler.effort_factor
        evidence = findings[(findings["at"] > self._changed_at) & (findings["promised"] < EXACT)]
        recalls = _recalls(evidence)
        # The latest are also judged alone, or a long good record would hide a sudden fall.
        latest = _recalls(evidence, SEARCHES_PER_AUDIT)
        if short := [each for each in recalls + latest if each.is_below_target(effort_factor)]:
            if not shedding:
                self._raise(max(short, key=lambda each: each.misses_used), now)
        elif effort_factor > 1 and any(each.samples >= _SAMPLES_TO_LOWER for each in recalls):
            self._lower(max(recalls, key=lambda each: each.misses_used), state.failed_effort, now)
        if self._sampler.effort_factor >= _REFIT_EFFORT_FACTOR:
            self._high_since = min(self._high_since, now)
        if now - self._high_since >= _REFIT_SECONDS and _has_drifted(state) and not shedding:
            self._ask_for_refit()

    def _raise(self, worst: _Recall, now: float) -> None:
        effort_factor = self._sampler.effort_factor
        if effort_factor < CEILING:
            raised = min(CEILING, effort_factor * float(np.clip(worst.misses_used, *_STEP_UP)))
            self._set(raised, now, worst, failed=effort_factor)
        elif not self._warned:
            self._warned = True
            _log.warning(
                '"%s" is at the ceiling of its effort, yet %s; build its index with sample queries',
                self._store.name,
                worst,
            )

    def _lower(self, worst: _Recall, failed: float, now: float) -> None:
        effort_factor = self._sampler.effort_factor
        step = next((step for share, step in _STEPS_DOWN if worst.misses_used <= share), 1.0)
        if (lowered := max(1.0, effort_factor / step, _ABOVE_FAILURE * failed)) < effort_factor:
            self._set(lowered, now, worst)

    def _set(self, effort_factor: float, now: float, reason: _Recall, failed: float = 0.0) -> None:
        """Takes the step, and stores it unless another worker or a refit was first."""
        name, before = self._store.name, self._sampler.effort_factor
        _log.info('effort of "%s" goes from %.2f to %.2f: %s', name, before, effort_factor, reason)
        self._apply(effort_factor, now)
        with self._store.write() as commit:
            state = commit.state
            if (_projection_of(state), state.effort) != self._followed:
                return
            commit.state = replace(
                state, effort=effort_factor, failed_effort=max(state.failed_effort, failed)
            )
        self._followed = _projection_of(state), effort_factor

    def _apply(self, effort_factor: float, now: float) -> None:
        self._sampler.effort_factor = effort_factor
        self._changed_at, self._warned = now, False
        if effort_factor < _REFIT_EFFORT_FACTOR:
            self._high_since = np.inf

    def _ask_for_refit(self) -> None:
        with self._store.write() as commit:
            state = commit.state
            if not _has_drifted(state):  # Another worker was first.
                return
            commit.state = replace(state, refits_asked=state.refits_asked + 1)
        _log.info(
            'asked to refit "%s": its items have changed, and searches need %.2f times the effort',
            self._store.name,
            self._sampler.effort_factor,
        )


def _recalls(evidence: Findings, latest: int = 0) -> list[_Recall]:
    """Groups by kind, and by kind and target, so that easy searches cannot hide hard ones."""
    groups = []
    for kind in (Kind.PLAIN, Kind.FILTERED):
        rows = of_kind(evidence, kind)[-latest:]
        targets, counts = np.unique(rows["promised"], return_counts=True)
        if len(rows) >= _FEWEST_SAMPLES and len(targets) > 1:
            groups.append(_Recall.of(kind, rows))
        common = targets[counts >= _FEWEST_SAMPLES]
        groups += [_Recall.of(kind, rows[rows["promised"] == target]) for target in common]
    return groups


def _projection_of(state: State) -> int | None:
    return state.generation.projection_version if state.generation else None


def _has_drifted(state: State) -> bool:
    """Whether a refit has anything new to learn from. After one it has not, so they cannot loop."""
    if not state.generation or state.refits_asked > state.refits_done:
        return False
    newer = state.length - state.generation.trained_length
    return newer >= _REFIT_GROWTH * state.generation.trained_count
