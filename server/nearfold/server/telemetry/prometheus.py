"""Prometheus metrics, added up over a server's workers. docs/fidelity.md lists them."""

import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import HistogramMetricFamily as Histogram
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from nearfold import __version__
from nearfold.index.monitor.findings import summaries
from nearfold.index.timing import BOUNDS, STAGES, Durations
from nearfold.server.config import Config
from nearfold.server.telemetry.stats import CollectionMetrics, ProcessStats, StatsFiles

CALLS: defaultdict[str, dict[str, Durations]] = defaultdict(lambda: defaultdict(Durations))
"""This process's calls, by method and then status."""

_GATEWAY = "gateway"  # It publishes the calls that it refuses, as if it were one more worker.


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
_PER_COLLECTION: dict[str, tuple[type[Gauge | Counter], str, str]] = {
    "items": (Gauge, "items", "Items stored."),
    "unindexed": (Gauge, "unindexed_items", "Items that searches scan, as no index has them yet."),
    "damaged": (Gauge, "damaged_items", "Items whose vectors are known to fail their checksums."),
    "disk_bytes": (Gauge, "disk_bytes", "Disk space that the collection takes."),
    "building": (Gauge, "build_running", "1 during a build, fold or compaction."),
    "build_failed": (Gauge, "build_failed", "1 if the last build, fold or compaction failed."),
    "effort": (Gauge, "effort", "What the calibrated effort is multiplied by."),
    "shards_down": (Gauge, "shards_down", "Shards that do not answer."),
    "builds": (Counter, "builds", "Generations published."),
    "queries": (Counter, "queries", "Queries and pages answered."),
}


def count_call(method: str, status: str, seconds: float, count: int = 1) -> None:
    """Counts calls. `method` and `status` become labels, so neither may come from a caller."""
    CALLS[method][status].add(seconds, count)


def inherit_counts(files: StatsFiles, process: int | str) -> ProcessStats:
    """Counts on from the process that this one replaces, so that the server's sums never fall."""
    return ProcessStats(calls=CALLS, stages=STAGES).add(files.processes(process))


def inherit_refusals(config: Config) -> None:
    inherit_counts(StatsFiles(config.runtime), _GATEWAY)


def exposition(config: Config) -> tuple[bytes, str]:
    """The body of /metrics and its content type, in the gateway. It opens no collection."""
    with suppress(OSError):
        StatsFiles(config.runtime).publish(_GATEWAY, ProcessStats(calls=CALLS))
    registry = CollectorRegistry()
    registry.register(_Collector(config))
    encode, content_type = choose_encoder("")
    return encode(registry), content_type


@dataclass(frozen=True)
class _Collector(Collector):
    config: Config

    def collect(self) -> Iterable[Metric]:
        files = StatsFiles(self.config.runtime)
        processes, collections = files.processes(), files.collections()
        yield _family(Gauge, "build_info", "Always 1.", {(__version__,): 1}, "version")
        yield from _counts(ProcessStats().add(processes))
        yield from _collections(collections.values())
        yield from _rolling(files, collections)
        if processes and (sessions := processes[-1].sessions) is not None:
            yield _family(Gauge, "sessions", "Feedback sessions stored.", {(): sessions})
        if times := {(alias,): at for alias, at in files.snapshot_times().items()}:
            text = "When the snapshot that a replica serves was taken."
            yield _family(Gauge, "snapshot_timestamp_seconds", text, times, "collection")
        with suppress(OSError):
            free = shutil.disk_usage(self.config.data).free
            yield _family(Gauge, "disk_free_bytes", "Space left for the data.", {(): free})
        budget = self.config.monitor_budget
        yield _family(Gauge, "monitor_budget", "Share of each worker's core.", {(): budget})


def _counts(total: ProcessStats) -> Iterator[Metric]:
    calls = {(m, s): sum(d.counts) for m, each in total.calls.items() for s, d in each.items()}
    yield _family(Counter, "calls", "Calls that have ended.", calls, "method", "status")
    # Quick refusals would make an overloaded server look fast.
    answered = {method: each["OK"] for method, each in total.calls.items() if "OK" in each}
    yield _histogram("call_seconds", "Time to answer a successful call.", "method", answered)
    text = "Time in one stage, for a batch of queries."
    yield _histogram("stage_seconds", text, "stage", total.stages)
    audits = {(): total.audit_seconds}
    yield _family(Counter, "monitor_cpu_seconds", "Processor time spent on audits.", audits)


def _collections(collections: Collection[CollectionMetrics]) -> Iterator[Metric]:
    for field, (kind, name, text) in _PER_COLLECTION.items():
        values = {(each.name,): getattr(each, field) for each in collections}
        yield _family(kind, name, text, values, "collection")
    tallies = {(c.name, kind): tally for c in collections for kind, tally in c.tallies.items()}
    for field, (name, text) in _TALLIES.items():
        counts = {key: getattr(tally, field) for key, tally in tallies.items()}
        yield _family(Counter, name, text, counts, "collection", "kind")


def _rolling(files: StatsFiles, collections: Mapping[str, CollectionMetrics]) -> Iterator[Metric]:
    labels = "collection", "stage"
    windows = {
        (collections[uid].name, stage.value): summary
        for uid in collections.keys() & files.audited()
        for stage, summary in summaries(files.findings(uid)).items()
    }
    for measure, text in _MEASURES.items():
        means = {key: it.mean for key, each in windows.items() if (it := getattr(each, measure))}
        yield _family(Gauge, f"fidelity_{measure}", text, means, *labels)
    samples = {key: summary.queries for key, summary in windows.items()}
    yield _family(Gauge, "fidelity_window_samples", "Samples behind those means.", samples, *labels)


def _family(
    kind: type[Gauge | Counter], name: str, text: str, values: Mapping[Any, float], *labels: str
) -> Metric:
    """A metric with a series for each key of `values`, which is a tuple of its labels' values."""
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
