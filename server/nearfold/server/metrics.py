"""Prometheus metrics, added up over a server's workers. docs/fidelity.md lists them."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import HistogramMetricFamily as Histogram
from prometheus_client.exposition import choose_encoder
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from nearfold.index.fidelity.findings import Kind, summaries
from nearfold.index.fidelity.timing import BOUNDS, Durations
from nearfold.server.board import Board, Status, Tally, effort_of
from nearfold.server.config import Config

CALLS: defaultdict[str, dict[str, Durations]] = defaultdict(lambda: defaultdict(Durations))
"""This process's calls, by method and then status."""

_GATEWAY = "gateway"  # It posts the calls that it refuses, as one more worker.

_Values = Mapping[tuple[str, ...], float]

_MEASURES = {
    "accuracy": "Mean share of the true neighbours found, over recent samples.",
    "beta": "The same share, with nearer neighbours counting for more.",
    "eta": "Mean disorder of the true neighbours found. 0 is best.",
}
_TALLIES = {
    "samples": ("fidelity_samples", "Answers audited."),
    "found": ("fidelity_neighbours_found", "True neighbours that audited answers held."),
    "promised": ("fidelity_neighbours_promised", "True neighbours that their targets promised."),
}
_STATE = {
    "items": ("items", "Items stored."),
    "unindexed": ("unindexed_items", "Items that searches scan, since no index holds them yet."),
    "disk_bytes": ("disk_bytes", "Disk space that the collection takes."),
    "building": ("build_running", "1 during a build, fold or compaction."),
    "build_failed": ("build_failed", "1 if the last build, fold or compaction failed."),
    "shards_down": ("shards_down", "Shards that do not answer."),
}


def count_call(method: str, status: str, seconds: float) -> None:
    """Both become labels, so neither may come from a caller."""
    CALLS[method][status].add(seconds)


def inherit_calls(earlier: Status) -> None:
    """A worker that replaces another counts on from it."""
    for method, statuses in earlier.calls.items():
        for status, durations in statuses.items():
            CALLS[method][status].absorb(durations)


def inherit_refusals(config: Config) -> None:
    """A gateway that replaces another counts on from what that one last showed."""
    for earlier in Board(config.runtime).statuses(_GATEWAY):
        inherit_calls(earlier)


def exposition(config: Config) -> tuple[bytes, str]:
    """The body of /metrics and its content type, in the gateway. It opens no collection."""
    with suppress(OSError):
        Board(config.runtime).post_status(_GATEWAY, Status(calls=CALLS))
    registry = CollectorRegistry()
    registry.register(_Figures(config))
    MultiProcessCollector(registry, config.runtime)  # type: ignore[no-untyped-call]
    encode, content_type = choose_encoder("")
    return encode(registry), content_type


@dataclass(frozen=True)
class _Figures(Collector):
    config: Config

    def collect(self) -> Iterable[Metric]:
        board = Board(self.config.runtime)
        statuses = board.statuses()
        yield from _calls(statuses)
        if statuses:
            yield from _state(statuses)
            yield from _rolling(board, statuses[-1])
            yield from _audits(statuses)
        with suppress(OSError):
            free = shutil.disk_usage(self.config.data).free
            yield _family(Gauge, "disk_free_bytes", "Space left for the data.", (), {(): free})
        budget: _Values = {(): self.config.monitor_budget}
        yield _family(Gauge, "monitor_budget", "Share of each worker's core.", (), budget)


def _calls(statuses: Sequence[Status]) -> Iterator[Metric]:
    counts: dict[tuple[str, ...], float] = defaultdict(float)
    methods: dict[str, Durations] = defaultdict(Durations)
    stages: dict[str, Durations] = defaultdict(Durations)
    for worker in statuses:
        for method, outcomes in worker.calls.items():
            for status, durations in outcomes.items():
                counts[method, status] += sum(durations.counts)
                if status == "OK":  # Quick refusals would make an overloaded server look fast.
                    methods[method].absorb(durations)
        for stage, durations in worker.stages.items():
            stages[stage].absorb(durations)
    yield _family(Counter, "calls", "Calls that have ended.", ("method", "status"), counts)
    yield _histogram("call_seconds", "Time to answer a successful call.", "method", methods)
    yield _histogram("stage_seconds", "Time in one stage, for a batch of queries.", "stage", stages)


def _state(statuses: Sequence[Status]) -> Iterator[Metric]:
    """What the workers share is taken from the one that looked last."""
    newest, labels = statuses[-1], ("collection",)
    for field, (name, text) in _STATE.items():
        values: _Values = {(c.name,): getattr(c, field) for c in newest.collections.values()}
        yield _family(Gauge, name, text, labels, values)
    values = {(each.name,): each.builds for each in newest.collections.values()}
    yield _family(Counter, "builds", "Generations published.", labels, values)
    values = {(each.name,): effort_of(statuses, uid) for uid, each in newest.collections.items()}
    yield _family(Gauge, "effort", "What the calibrated effort is multiplied by.", labels, values)
    if newest.sessions is not None:
        yield _family(Gauge, "sessions", "Feedback sessions stored.", (), {(): newest.sessions})


def _rolling(board: Board, newest: Status) -> Iterator[Metric]:
    labels = ("collection", "stage")
    figures = {
        (collection.name, stage.value): summary
        for uid, collection in newest.collections.items()
        for stage, summary in summaries(board.findings(uid)).items()
    }
    for measure, text in _MEASURES.items():
        values: _Values = {
            key: estimate.mean
            for key, summary in figures.items()
            if (estimate := getattr(summary, measure))
        }
        yield _family(Gauge, f"fidelity_{measure}", text, labels, values)
    values = {key: summary.queries for key, summary in figures.items()}
    yield _family(Gauge, "fidelity_window_samples", "Samples behind those means.", labels, values)


def _audits(statuses: Sequence[Status]) -> Iterator[Metric]:
    queries: dict[tuple[str, ...], float] = {}
    tallies: dict[tuple[str, ...], Tally] = {}
    for uid, collection in statuses[-1].collections.items():
        views = [worker.collections[uid] for worker in statuses if uid in worker.collections]
        queries[collection.name,] = sum(view.queries for view in views)
        for kind in Kind:
            tallies[collection.name, kind] = sum((view.tallies[kind] for view in views), Tally())
    yield _family(Counter, "queries", "Queries and pages answered.", ("collection",), queries)
    for field, (name, text) in _TALLIES.items():
        values: _Values = {key: getattr(tally, field) for key, tally in tallies.items()}
        yield _family(Counter, name, text, ("collection", "kind"), values)
    values = {(): sum(worker.audit_seconds for worker in statuses)}
    yield _family(Counter, "monitor_cpu_seconds", "Processor time spent on audits.", (), values)


def _family(
    kind: type[Gauge | Counter], name: str, text: str, labels: Sequence[str], values: _Values
) -> Metric:
    family = kind(f"nearfold_{name}", text, labels=labels)
    for key, value in sorted(values.items()):
        family.add_metric(key, value)
    return family


def _histogram(name: str, text: str, label: str, values: Mapping[str, Durations]) -> Metric:
    family = Histogram(f"nearfold_{name}", text, labels=[label])
    bounds = [*map(floatToGoString, BOUNDS), "+Inf"]
    for key, durations in sorted(values.items()):
        buckets = list(zip(bounds, accumulate(durations.counts), strict=True))
        family.add_metric([key], buckets, durations.seconds)
    return family
