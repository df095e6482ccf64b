"""What a run measured: all that the tables and plots are drawn from."""

from dataclasses import dataclass, field, replace
from statistics import median
from typing import Literal

TARGET_RECALLS = (0.95, 0.99)
CURVE_RECALLS = (0.8, 0.9, 0.95, 0.98, 0.99, 0.995)

Work = Literal["batch", "single", "server batch", "ingest", "size", "scale"]

NEARFOLD, OUR_ENGINE = "nearfold", "nearfold-engine"
QUERY, BUILD, TENTH = "query", "build", " at a tenth"
FULL_VECTOR = "float32"


@dataclass(frozen=True, kw_only=True)
class Figure:
    """A cost, so smaller is better: CPU microseconds a query, seconds or bytes."""

    work: Work
    contender: str
    target_recall: float | None = None
    recall: float | None = None
    setting: str = ""
    samples: list[float] = field(default_factory=list)
    not_run: str = ""
    """Why there are no samples."""

    @property
    def cost(self) -> float:
        return median(self.samples)


@dataclass(frozen=True)
class Outcome:
    name: str
    metric: str
    rows: int
    dim: int
    queries: int
    figures: list[Figure]


@dataclass(frozen=True)
class Results:
    command: str
    machine: str
    versions: dict[str, str]
    outcomes: list[Outcome]


def merged(runs: list[Results]) -> Results:
    """Where runs share a work on the same data, the last stands whole: ratios never span runs."""
    outcomes: dict[tuple, Outcome] = {}
    for new in (outcome for run in runs for outcome in run.outcomes):
        key = new.name, new.metric, new.rows, new.queries
        works = {figure.work for figure in new.figures}
        kept = [figure for figure in outcomes.get(key, new).figures if figure.work not in works]
        outcomes[key] = replace(new, figures=kept + new.figures)
    command = "; ".join(run.command for run in runs)
    return replace(runs[-1], command=command, outcomes=list(outcomes.values()))
