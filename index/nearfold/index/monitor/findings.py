"""What audits have found: a table with a row for each sampled answer at each stage."""

from collections.abc import Sequence
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from nearfold.index.fidelity.measures import Comparison, Summary, summarize
from nearfold.index.fidelity.stages import Stage
from nearfold.index.monitor.sampler import Answer, Page

WINDOW_SAMPLES = 1000  # For each stage. Puts a recall of 0.99 at k = 10 within about 0.003.
WINDOW_SECONDS = 600.0

Findings = NDArray[np.void]
ROW = np.dtype(
    [("stage", "S10"), ("kind", "S8")]
    + [(name, "f8") for name in ("at", "neighbours", "promised", "accuracy", "beta", "eta")]
)
NONE: Findings = np.empty(0, ROW)


class Kind(StrEnum):
    """The kind of call that an answer was for."""

    PLAIN = "plain"
    FILTERED = "filtered"
    FEEDBACK = "feedback"


def findings_of(stage: Stage, answers: Sequence[Answer], comparison: Comparison) -> Findings:
    """A row for each answer, from its figures at one stage."""
    measures = zip(comparison.accuracy, comparison.beta, comparison.eta, strict=True)
    rows = [
        (stage, _kind(answer), answer.at, len(answer.slots), answer.options.target_recall, *each)
        for answer, each in zip(answers, measures, strict=True)
    ]
    return np.array(rows, ROW)


def at_stage(findings: Findings, stage: Stage) -> Findings:
    rows: Findings = findings[findings["stage"] == stage.encode()]
    return rows


def of_kind(findings: Findings, kind: Kind) -> Findings:
    """The rows for the final answers to one kind of call."""
    given = at_stage(findings, Stage.FEEDBACK if kind is Kind.FEEDBACK else Stage.RESULTS)
    rows: Findings = given[given["kind"] == kind.encode()]
    return rows


def window(parts: Sequence[Findings], now: float, samples: int = WINDOW_SAMPLES) -> Findings:
    """The rolling window: each stage's latest `samples` unexpired rows, oldest first."""
    joined = np.concatenate([NONE, *parts])
    recent = joined[joined["at"] >= now - WINDOW_SECONDS]
    recent = recent[recent["at"].argsort(kind="stable")]
    return np.concatenate([at_stage(recent, stage)[-samples:] for stage in Stage])


def summaries(findings: Findings) -> dict[Stage, Summary]:
    """The means at each stage that has samples."""
    return {
        stage: summarize(Comparison(rows["accuracy"], rows["beta"], rows["eta"]))
        for stage in Stage
        if len(rows := at_stage(findings, stage))
    }


def _kind(answer: Answer) -> Kind:
    if isinstance(answer, Page):
        return Kind.FEEDBACK
    return Kind.PLAIN if answer.options.where is None else Kind.FILTERED
