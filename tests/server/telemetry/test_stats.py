from dataclasses import replace

from nearfold.index.timing import Durations
from nearfold.server.telemetry.stats import CollectionMetrics, ProcessStats, StatsFiles, Tally

IDLE = CollectionMetrics(
    name="c",
    items=5,
    unindexed=1,
    damaged=0,
    disk_bytes=9,
    builds=1,
    building=False,
    build_failed=False,
)
USED = replace(IDLE, effort=1.5, queries=7, tallies={"plain": Tally(2, 19, 20)})


def test_workers_add_their_queries_and_shards_add_their_items(tmp_path):
    files = StatsFiles(str(tmp_path))
    for worker in range(2):
        files.publish(worker, ProcessStats(collections={"uid": USED}))
    workers = files.collections()["uid"]
    shards = CollectionMetrics.of_shards("c", [USED, USED, IDLE], down=1)
    assert (workers.items, workers.queries, shards.items, shards.queries) == (5, 14, 15, 7)
    assert workers.tallies["plain"] == shards.tallies["plain"] == Tally(4, 38, 40)
    assert workers.effort == shards.effort == files.effort("uid") == 1.5


def test_adding_the_stats_of_processes_leaves_them_as_they_were():
    once = Durations()
    once.add(0.5)
    part = ProcessStats(calls={"Get": {"OK": once}}, stages={"scan": once}, audit_seconds=2)
    total = ProcessStats().add([part, part])
    assert (total.calls["Get"]["OK"].seconds, sum(total.stages["scan"].counts)) == (1, 2)
    assert (total.audit_seconds, once.seconds) == (4, 0.5)
