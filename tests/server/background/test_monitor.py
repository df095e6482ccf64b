"""The live stats and /metrics, from a real server with two workers."""

import json
import os
import re
import signal
import threading
import weakref
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from nearfold.client import Client, NotFoundError, UnavailableError
from nearfold.index.values.options import SearchOptions
from nearfold.server.background.publisher import keep_publishing
from nearfold.server.config import Config
from nearfold.server.periodic import Periodic
from nearfold.server.processes.supervisor import Server
from nearfold.server.telemetry.stats import StatsFiles
from tests.index.monitor.indexed import ask, build, indexed
from tests.reference import clustered, recall
from tests.server.wire import eventually

VECTORS, QUERIES = np.split(clustered(8100, dim=96)[0], [8000])
DEPLOY = Path(__file__).parents[3] / "deploy"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    options = {"workers": 2, "http": "127.0.0.1:0", "monitor_budget": 1}
    with Server(tmp_path_factory.mktemp("monitored"), **options) as running:
        yield running


@pytest.fixture(scope="module")
def nf(server):
    with Client(server.address, connections=16) as client:
        yield client


def scrape(server):
    with urlopen(f"http://{server.http_address}/metrics") as reply:
        return reply.read().decode()


def values(server, name, **labels):
    return [
        sample.value
        for family in text_string_to_metric_families(scrape(server))
        for sample in family.samples
        if sample.name == f"nearfold_{name}" and labels.items() <= sample.labels.items()
    ]


def filled(nf, name, count):
    collection = nf.create_collection(name, dim=96, metric="l2", reduced_dim=8)
    collection.upsert(range(count), VECTORS[:count], [{"n": row % 2} for row in range(count)])
    collection.build_index()
    return collection


def test_without_samples_there_are_no_stats(server, nf):
    live = filled(nf, "idle", 10).fidelity()
    assert (live.results.queries, live.results.accuracy, live.promised_recall) == (0, None, None)
    assert (live.feedback.queries, live.effort) == (0, 1)
    eventually(lambda: values(server, "items", collection="idle") == [10])
    assert values(server, "unindexed_items", collection="idle") == [10]
    assert values(server, "fidelity_accuracy", collection="idle") == []


def test_the_stats_of_all_workers_add_up_to_what_callers_were_given(server, nf):
    collection = filled(nf, "plain", 8000)
    found = [list(map(int, collection.search(query, target_recall=0.5).ids)) for query in QUERIES]
    true = recall("l2", QUERIES, VECTORS, found, 10)
    labels = {"collection": "plain", "kind": "plain"}
    eventually(lambda: values(server, "fidelity_samples_total", **labels) == [100])

    live = collection.fidelity()
    assert true < 1
    assert (live.results.queries, live.promised_recall) == (100, 0.5)
    assert live.results.accuracy == pytest.approx(true)
    assert 0 < live.candidates.accuracy < true
    assert 0 < live.projection.accuracy < true
    gauge = values(server, "fidelity_accuracy", collection="plain", stage="results")
    assert gauge == pytest.approx([true])
    assert values(server, "fidelity_neighbours_found_total", **labels) == [
        pytest.approx(1e3 * true)
    ]
    assert values(server, "fidelity_neighbours_promised_total", **labels) == [500]
    assert values(server, "builds_total", collection="plain") == [1]


def test_filtered_searches_and_feedback_are_counted_apart(server, nf):
    collection = filled(nf, "mixed", 50)
    collection.search(QUERIES[0], k=30, where={"n": 1}, target_recall=0.8)
    session = collection.start_session(QUERIES[0], k=5)
    session.feedback(relevant=session.page.ids[:2])
    eventually(lambda: values(server, "fidelity_samples_total", collection="mixed") == [2, 1, 0])
    promised = values(server, "fidelity_neighbours_promised_total", collection="mixed")
    assert promised == pytest.approx([2 * 5 * 0.99, 25 * 0.8, 0])
    live = collection.fidelity()
    assert (live.feedback.queries, live.feedback.accuracy, live.results.queries) == (2, 1, 1)
    assert values(server, "sessions") == [1]
    assert values(server, "stage_seconds_count", stage="feedback") == [2]


def test_a_dropped_collection_leaves_no_series_and_no_stats_to_its_namesake(server, nf):
    filled(nf, "doomed", 10).search(QUERIES[0])
    eventually(lambda: values(server, "fidelity_accuracy", collection="doomed"))
    nf.drop_collection("doomed")
    eventually(lambda: "doomed" not in scrape(server))
    assert filled(nf, "doomed", 10).fidelity().results.queries == 0


def test_the_dashboard_and_the_rules_name_only_metrics_that_exist(server, nf):
    filled(nf, "named", 10).search(QUERIES[0])
    eventually(lambda: values(server, "fidelity_samples_total", collection="named"))
    dashboard = json.loads((DEPLOY / "grafana/nearfold.json").read_text())
    used = json.dumps(dashboard) + (DEPLOY / "prometheus/alerts.yml").read_text()
    names = {name.removesuffix("_bucket") for name in re.findall(r"nearfold_\w+", used)}
    assert len(names) > 15
    assert names <= set(re.findall(r"# TYPE (\w+)", scrape(server)))


def test_counters_go_on_when_a_worker_is_replaced(server, nf):
    collection = filled(nf, "lasting", 10)
    for query in QUERIES[:32]:
        collection.search(query)
        with pytest.raises(NotFoundError):
            nf.collection("lasting-not").count()

    def counts():
        return [
            sum(values(server, "calls_total", status="NOT_FOUND")),
            sum(values(server, "fidelity_samples_total", collection="lasting")),
            sum(values(server, "queries_total", collection="lasting")),
        ]

    eventually(lambda: counts() == [32, 32, 32])
    for pid in server.pids[:2]:
        os.kill(pid, signal.SIGKILL)

    def answered():
        with pytest.raises((NotFoundError, UnavailableError)) as failure:
            nf.collection("lasting-not").count()
        return failure.type is NotFoundError

    eventually(answered)
    eventually(lambda: counts() == [33, 32, 32])
    assert collection.fidelity().results.queries == 32


@contextmanager
def monitored(database, runtime, **settings):
    """The monitor alone, in this process."""
    config = Config(data=str(database.folder.path), address="", runtime=str(runtime), **settings)
    periodic, stats = Periodic(), StatsFiles(config.runtime)
    thread = threading.Thread(
        target=keep_publishing, args=(database, config, periodic, lambda: False)
    )
    thread.start()
    try:
        eventually(stats.processes)
        yield stats
    finally:
        periodic.stopping.set()
        thread.join()


@pytest.mark.parametrize("frozen", [False, True])
def test_a_shortfall_raises_the_effort_unless_it_is_frozen(database, tmp_path, frozen):
    collection = indexed(database, VECTORS[:300])
    uid, options = collection.store.folder.name, SearchOptions()
    with collection.read() as reader:
        searcher = reader.searcher(options)
    with monitored(database, tmp_path, monitor_budget=1, freeze_effort=frozen) as stats:
        collection.sampler.note_searches(
            0, searcher, options, QUERIES, np.tile(range(10), (100, 1))
        )
        eventually(lambda: stats.processes()[0].collections[uid].tallies["plain"].samples)
        assert (stats.effort(uid) == 1) == frozen


def test_a_compacted_file_is_let_go_in_the_middle_of_an_audit(database, tmp_path):
    collection = indexed(database, VECTORS)
    with monitored(database, tmp_path, monitor_budget=0.005):
        mapped = weakref.ref(collection.store.view().rows.vectors.base)
        ask(collection, QUERIES)
        eventually(lambda: not collection.sampler.searches._kept)
        ask(collection, QUERIES)
        collection.delete(list(map(str, range(7900))))
        build(collection)
        eventually(lambda: mapped() is None)


def test_the_counts_of_a_collection_outlast_its_closing_and_end_with_its_drop(database, tmp_path):
    database.cache.capacity = 1
    uid = indexed(database, VECTORS[:300]).uid
    (name,) = (entry.name for entry in database.entries().values())
    with monitored(database, tmp_path, monitor_budget=1) as stats:
        ask(database.collection(name), QUERIES)
        eventually(lambda: stats.collections()[uid].tallies["plain"].samples == 100)
        ask(database.collection(name), QUERIES[:7])
        closed = weakref.ref(database.collection(name))
        database.create("other", closed().settings)
        eventually(lambda: uid not in stats.processes()[0].collections and closed() is None)
        assert (stats.usage(0)[uid].queries, stats.audited()) == (107, [uid])
        ask(database.collection(name), QUERIES[:3])
        eventually(lambda: stats.usage(0)[uid].queries == 110)
        assert stats.usage(0)[uid].tallies["plain"].samples >= 100
        database.drop(name)
        eventually(lambda: uid not in stats.usage(0) and not stats.audited())


def test_stats_go_stale_while_they_cannot_be_written_and_come_back(database, tmp_path, caplog):
    with monitored(database, tmp_path) as stats:
        draft = tmp_path / "0.stats.draft"
        draft.mkdir()
        eventually(lambda: "publishing stats failed" in caplog.text)
        indexed(database, VECTORS[:5])
        assert not stats.processes()[0].collections
        draft.rmdir()
        eventually(lambda: stats.processes()[0].collections)
