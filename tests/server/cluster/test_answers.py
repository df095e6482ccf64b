"""Splitting a collection changes none of its answers."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from nearfold.client import Client, FailedPreconditionError, InvalidArgumentError
from nearfold.index.storage.data_folder import DataFolder
from tests.reference import clustered, recall
from tests.server.wire import eventually, http

VECTORS, LABELS = clustered(2600, dim=16, classes=6)
VECTORS[2400:] = VECTORS[:200]  # Ties, which break by id.
PAYLOADS = [
    {"label": int(label), "tags": [row % 31, row % 17 + 20], "day": f"2024-03-{row % 28 + 1:02}"}
    for row, label in enumerate(LABELS)
]
SETTINGS = {"dim": 16, "metric": "cosine", "scales": np.linspace(0.7, 3, 16)}


@pytest.fixture(scope="module")
def coordinator(on_ray):
    with Client(on_ray.address) as client:
        yield client
        for name in client.list_collections():
            client.drop_collection(name)


@pytest.fixture(scope="module")
def copies(create, coordinator):
    """The same items on one machine, on 1 shard and on 4, each written in another order."""
    made = [create(**SETTINGS)]
    made += [coordinator.create_collection(f"on-{n}", shards=n, **SETTINGS) for n in (1, 4)]
    for seed, collection in enumerate(made):
        rows = np.random.default_rng(seed).permutation(len(VECTORS))
        collection.upsert(rows, VECTORS[rows], [PAYLOADS[row] for row in rows])
    return made


def assert_same(pages):
    first, *others = pages
    assert first.ids
    for page in others:
        assert (page.ids, page.payloads, page.missing_shards) == (first.ids, first.payloads, [])
        np.testing.assert_array_equal(page.distances, first.distances)
        if first.relevance is not None:
            np.testing.assert_allclose(page.relevance, first.relevance, atol=1e-9)


def contents(collection):
    return [(item.id, item.vector.tolist(), item.payload) for item in collection.scroll()]


@pytest.mark.parametrize(
    "options",
    [
        {"k": 15},
        {"k": 3000},
        {"where": {"label": 2}, "exclude": range(100)},
        {"k": 50, "max_distance": 0.1},
        {"k": 40, "group_by": "tags"},
        {"k": 40, "group_by": "day"},
        {"group_by": "tags", "diversity": 0.6},
    ],
)
def test_exact_searches_agree(copies, options):
    batches = [each.search_batch(VECTORS[:4], exact=True, **options) for each in copies]
    for pages in zip(*batches, strict=True):
        assert_same(pages)


@pytest.mark.parametrize(
    "options",
    [
        {"like": 7},
        {"like": [7, 8, 9]},
        {"like": 7, "group_by": "tags"},
        {"like": 7, "method": "mars"},
    ],
)
def test_exhaustive_feedback_agrees_round_after_round(copies, options):
    sessions = [each.start_session(exact=True, **options) for each in copies]
    for _ in range(3):
        good = [hit.id for hit in sessions[0].page if hit.payload["label"] == LABELS[7]][::2]
        bad = [item for item in sessions[0].page.ids if item not in good][::2]
        assert_same([session.feedback(good, bad) for session in sessions])


def test_items_spread_evenly_over_both_nodes(copies):
    whole, _, split = (each.info() for each in copies)
    assert whole.shards == ()
    assert sorted(shard.node for shard in split.shards) == ["a", "a", "b", "b"]
    assert all(550 < shard.count < 750 for shard in split.shards)
    assert split.count == sum(shard.count for shard in split.shards) == len(VECTORS)


def test_a_snapshot_moves_items_between_any_numbers_of_shards(copies, nf, coordinator, tmp_path):
    whole, _, split = copies
    split.snapshot(tmp_path / "split")
    whole.snapshot(tmp_path / "whole")
    gathered = nf.restore("gathered", tmp_path / "split")
    spread = coordinator.restore("spread", tmp_path / "whole", shards=3)
    assert contents(gathered) == contents(spread) == contents(whole)
    assert len(spread.info().shards) == 3
    nf.drop_collection("gathered")


def test_a_restore_that_fails_leaves_nothing(copies, coordinator, nodes, tmp_path):
    def shards():
        return set(nodes.folder.glob("*/shards/*/collections/*"))

    copies[0].snapshot(file := tmp_path / "snapshot")
    data, before = bytearray(file.read_bytes()), shards()
    data[len(data) // 2] ^= 1
    file.write_bytes(data)
    with pytest.raises(InvalidArgumentError, match="damaged"):
        coordinator.restore("broken", file)
    assert "broken" not in coordinator.list_collections()
    eventually(lambda: shards() <= before)


def test_shards_index_by_themselves_hold_the_recall_and_report_it(coordinator, on_ray):
    stored, queries = np.split(clustered(16_200, dim=96)[0], [16_000])
    items = coordinator.create_collection("large", dim=96, metric="l2", reduced_dim=12, shards=4)
    items.upsert(range(len(stored)), stored)
    eventually(lambda: items.info().unindexed == 0)

    def measured(target):
        found = items.search_batch(queries, target_recall=target)
        return recall("l2", queries, stored, [list(map(int, hits.ids)) for hits in found], 10)

    assert measured(0.99) >= 0.99
    assert 0.5 <= measured(0.5) < 0.99  # So it is the index that answers, and not a scan.
    assert eventually(lambda: items.fidelity().results.accuracy) > 0.5
    lines = {
        'nearfold_items{collection="large"} 16000.0',
        'nearfold_queries_total{collection="large"} 400.0',
    }
    eventually(lambda: lines <= set(http(on_ray, "/metrics").body.splitlines()))


def test_the_command_line_makes_shows_and_searches_shards(coordinator, on_ray, tmp_path):
    def run(*arguments):
        command = [
            Path(sys.executable).with_name("nearfold"),
            *arguments,
            "--server",
            on_ray.address,
        ]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    np.save(tmp_path / "rows.npy", VECTORS[:50])
    run("import", "typed", tmp_path / "rows.npy", "--shards", "3")
    count = coordinator.collection("typed").info().shards[2].count
    assert f"shard 2       {count} items on node" in run("info", "typed")
    found = json.loads(run("search", "typed", "--like", "1", "--allow-partial", "--json"))
    assert (len(found["hits"]), found["missing_shards"]) == (10, [])


def test_what_cannot_be_sharded_or_partial_is_refused(nf, coordinator, copies):
    with pytest.raises(FailedPreconditionError, match="without --ray"):
        nf.create_collection("split", dim=2, shards=2)
    for shards in (0, -1, 1025):
        with pytest.raises(InvalidArgumentError, match="must be from 1 to 1024"):
            coordinator.create_collection("split", dim=2, shards=shards)
    with pytest.raises(InvalidArgumentError, match="allow_partial does not go with sessions"):
        copies[2].start_session(like=1, allow_partial=True)


def test_a_patch_that_one_shard_refuses_reaches_none(copies):
    split = copies[2]
    patches = [{"new": 1}] * 19 + [{"new": "x" * (2**20 - 20)}]
    with pytest.raises(InvalidArgumentError, match='patch of "19" makes a payload'):
        split.patch(range(20), patches)
    assert split.count({"new": {"$exists": True}}) == 0


_GET_UNDER_A_BUDGET = """
import sys, tracemalloc
from pathlib import Path
from nearfold.index.limits import memory_gate
from nearfold.index.values.options import Include
from nearfold.server.cluster.database import ClusterDatabase
from nearfold.server.cluster.ray_cluster import joined
from nearfold.server.config import Config

with joined(Config(data="", address="", runtime="", ray=sys.argv[1])) as cluster:
    wide = ClusterDatabase(cluster, Path(sys.argv[2])).collection("wide")
    wide.get(["none"], Include())
    memory_gate.set(lambda size: size and print(size, tracemalloc.get_traced_memory()[1]))
    tracemalloc.start()
    wide.get([str(row) for row in range(16)], Include())
"""


def test_a_shards_large_reply_is_counted_before_it_reaches_the_coordinator(
    coordinator, nodes, tmp_path
):
    wide = coordinator.create_collection("wide", dim=2, metric="l2", shards=1)
    wide.upsert(range(16), np.ones((16, 2)), [{"text": "x" * 1_000_000}] * 16)
    with DataFolder(tmp_path).claim():
        command = [sys.executable, "-c", _GET_UNDER_A_BUDGET, nodes.address, tmp_path]
        printed = subprocess.check_output(command, env=os.environ | nodes.environment, text=True)
    reserved, allocated = map(int, printed.split())
    assert reserved > 16_000_000
    assert allocated < reserved / 4
