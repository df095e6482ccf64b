"""What happened to the calls of one run."""

import math
import time
from array import array
from collections import Counter, defaultdict
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from nearfold.client import NearfoldError

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class CallStats:
    """The throughput and latencies of the calls that succeeded, and the counts of the rest."""

    succeeded: int
    per_second: float
    p50_ms: float | None
    p95_ms: float | None
    p99_ms: float | None
    errors: dict[str, int]
    """By gRPC status."""


class Tally:
    """Records each call's latency or error, by kind of call."""

    def __init__(self) -> None:
        self._latencies: defaultdict[str, array[float]] = defaultdict(lambda: array("f"))
        self._errors: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._found = self._sought = 0

    async def timed(self, name: str, call: Awaitable[_Result], due: float | None = None) -> _Result:
        """Times a call from when it was `due` on the monotonic clock, or else from now."""
        start = time.monotonic() if due is None else due
        try:
            result = await call
        except NearfoldError as error:
            self._errors[name][error.code.name] += 1
            raise
        self._latencies[name].append(1000 * (time.monotonic() - start))
        return result

    def add_recall(self, found: int, sought: int) -> None:
        self._found += found
        self._sought += sought

    @property
    def recall(self) -> float | None:
        return self._found / self._sought if self._sought else None

    @property
    def names(self) -> list[str]:
        return sorted(self._latencies.keys() | self._errors.keys())

    def stats(self, seconds: float, name: str | None = None) -> CallStats:
        """The stats of one kind of call, or of all."""
        latencies, errors = self._select(name)
        p50, p95, p99 = (percentile(latencies, share) for share in (0.5, 0.95, 0.99))
        return CallStats(len(latencies), len(latencies) / seconds, p50, p95, p99, dict(errors))

    def strict_p99_ms(self) -> float | None:
        """The p99 with a failed call as endlessly slow, so that shedding cannot pass for speed."""
        latencies, errors = self._select(None)
        return percentile(np.append(latencies, np.full(errors.total(), math.inf)), 0.99)

    def _select(self, name: str | None) -> tuple[np.ndarray, Counter[str]]:
        names = self.names if name is None else [name]
        latencies = np.concatenate([[], *(self._latencies[each] for each in names)])
        return latencies, sum((self._errors[each] for each in names), Counter())


def percentile(values: np.ndarray, share: float) -> float | None:
    """The least of the values that this share of them do not exceed."""
    return float(np.quantile(values, share, method="inverted_cdf")) if len(values) else None
