"""Latency histograms of this process's search stages, cheap enough to count every call."""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field
from time import perf_counter

BOUNDS = (*(step / 10**power for power in range(5, -1, -1) for step in (1, 2.5, 5)), 10.0, 60.0)
"""Each bucket's upper bound in seconds, from 10 us. One more bucket takes the rest."""


@dataclass(slots=True)
class Durations:
    """A histogram with the buckets of `BOUNDS`, and the sum of its seconds."""

    counts: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))
    seconds: float = 0.0

    def add(self, seconds: float, count: int = 1) -> None:
        """Takes no lock: the interpreter switches threads only at calls and loops."""
        self.counts[bisect_left(BOUNDS, seconds)] += count
        self.seconds += seconds * count

    def absorb(self, other: "Durations") -> None:
        for bucket, count in enumerate(other.counts):
            self.counts[bucket] += count
        self.seconds += other.seconds


STAGES: defaultdict[str, Durations] = defaultdict(Durations)


def lap(stage: str, started: float) -> float:
    """Counts the time since `started`, by `perf_counter`, toward a stage. Returns the time now."""
    now = perf_counter()
    STAGES[stage].add(now - started)
    return now
