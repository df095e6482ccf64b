"""Fidelity figures as the client returns them. See docs/fidelity.md."""

from dataclasses import dataclass
from typing import Any, Self

from nearfold.v1 import fidelity_pb2 as pb

MEASURES: tuple[Any, ...] = ("accuracy", "beta", "eta", "beta_over_eta")
STAGES = ("projection", "candidates", "results")


@dataclass(frozen=True)
class QueryFidelity:
    """One query's measures. `position` is its row among the queries."""

    position: int
    id: str | None
    """The stored item that stood in for a query, if one did."""
    accuracy: float | None
    beta: float | None
    eta: float | None

    @property
    def beta_over_eta(self) -> float | None:
        return self.beta / self.eta if self.beta is not None and self.eta else None

    @classmethod
    def of(cls, message: pb.QueryFidelity) -> Self:
        figures = {field.name: value for field, value in message.ListFields()}
        return cls(message.position, message.id or None, *map(figures.get, MEASURES[:3]))


@dataclass(frozen=True)
class StageFidelity:
    """One stage's means over the queries. A measure is None when no query has a value for it."""

    accuracy: float | None
    beta: float | None
    eta: float | None
    beta_over_eta: float | None
    queries: int
    intervals: dict[str, tuple[float, float]]
    """The 95% interval of each measure that has a value."""
    per_query: list[QueryFidelity]

    @classmethod
    def of(cls, message: pb.StageFidelity) -> Self:
        found = {name: getattr(message, name) for name in MEASURES if message.HasField(name)}
        accuracy, beta, eta, ratio = (found[m].mean if m in found else None for m in MEASURES)
        intervals = {name: (estimate.low, estimate.high) for name, estimate in found.items()}
        per_query = list(map(QueryFidelity.of, message.per_query))
        return cls(accuracy, beta, eta, ratio, message.queries, intervals, per_query)


@dataclass(frozen=True)
class Report:
    """An evaluation. A stage that took no part, as before the first build, has 0 `queries`."""

    k: int
    projection: StageFidelity
    candidates: StageFidelity
    results: StageFidelity
    worst: list[QueryFidelity]

    @classmethod
    def of(cls, message: pb.Report) -> Self:
        projection, candidates, results = (StageFidelity.of(getattr(message, s)) for s in STAGES)
        worst = list(map(QueryFidelity.of, message.worst))
        return cls(message.k, projection, candidates, results, worst)


@dataclass(frozen=True)
class LiveFidelity:
    """Rolling figures for real traffic. A stage with no samples has 0 `queries` and no figures."""

    projection: StageFidelity
    candidates: StageFidelity
    results: StageFidelity
    feedback: StageFidelity
    promised_recall: float | None
    """The mean `target_recall` of the searches behind `results`."""
    effort: float
    """What the calibrated effort is now multiplied by: 1 unless recall has fallen short."""

    @classmethod
    def of(cls, message: pb.GetFidelityResponse) -> Self:
        return cls(
            StageFidelity.of(message.projection),
            StageFidelity.of(message.candidates),
            StageFidelity.of(message.results),
            StageFidelity.of(message.feedback),
            message.promised_recall if message.HasField("promised_recall") else None,
            message.effort,
        )
