import asyncio
import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from typer.testing import CliRunner

from nearfold.cli.load.command import MISSED_STATUS
from nearfold.cli.load.data import SCRATCH_PREFIX
from nearfold.cli.load.operations import Queries, Searches, Sessions
from nearfold.cli.load.tally import Tally
from nearfold.cli.main import app
from nearfold.cli.output import UserError
from nearfold.client import (
    AsyncClient,
    AsyncCollection,
    AsyncSession,
    NotFoundError,
    ResourceExhaustedError,
)

VECTORS = np.random.default_rng(0).normal(size=(120, 6)).astype(np.float32)


@pytest.fixture(scope="module")
def items(create):
    collection = create(6)
    collection.upsert(range(120), VECTORS, [{"n": row} for row in range(120)])
    return collection


@pytest.fixture
def load(server):
    def run(*arguments):
        fixed = ["load", "--server", server.address, "--duration", "0.3", "--timeout", "60"]
        return CliRunner().invoke(app, [*fixed, *map(str, arguments)], catch_exceptions=False)

    return run


def scratches(nf):
    return [name for name in nf.list_collections() if name.startswith(SCRATCH_PREFIX)]


def test_a_mixed_run_reports_each_call_and_leaves_the_server_as_it_was(load, nf, items):
    result = load(items.name, "--mix", "search=1,session=1,write=1", "--json", "--min-recall", 1)
    report = json.loads(result.stdout)
    counts = {name: figures["succeeded"] for name, figures in report["calls"].items()}
    assert (result.exit_code, report["recall"], report["calls"]["all"]["errors"]) == (0, 1, {})
    assert counts["session start"] == counts["session close"] == counts["session round"] / 3
    assert counts["write"] > 0
    assert counts["all"] == sum(counts.values()) / 2
    assert [item.payload for item in items.get(range(120))] == [{"n": n} for n in range(120)]
    assert (items.count(), scratches(nf)) == (120, [])


def test_a_filter_applies_to_the_searches_and_to_their_ground_truth(load, items, monkeypatch):
    found, search = set(), AsyncCollection.search

    async def watched(*arguments, **options):
        hits = await search(*arguments, **options)
        found.update(hits.ids)
        return hits

    monkeypatch.setattr(AsyncCollection, "search", watched)
    result = load(items.name, "--where", '{"n": {"$gte": 100}}', "--json")
    assert json.loads(result.stdout)["recall"] == 1
    assert min(map(int, found)) >= 100
    with pytest.raises(UserError, match="matches no item"):
        load(items.name, "--where", '{"n": -1}')


def test_a_file_alone_is_stored_searched_and_dropped(load, nf, tmp_path):
    np.savez(tmp_path / "data.npz", vectors=VECTORS)
    result = load("--file", tmp_path / "data.npz", "--mix", "search=3,write=1")
    assert (result.exit_code, scratches(nf)) == (0, [])
    assert "p99 ms" in result.stdout
    assert "Recall: 1.0000" in result.stdout


@pytest.mark.parametrize(("flag", "value"), [("--max-p99", 1e-6), ("--min-recall", 1.1)])
def test_a_missed_demand_sets_the_exit_status(load, items, tmp_path, flag, value):
    np.save(tmp_path / "queries.npy", VECTORS[:5] + 1)
    result = load(items.name, "--file", tmp_path / "queries.npy", "--rate", 10, flag, value)
    assert result.exit_code == MISSED_STATUS
    assert flag in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give a collection"),
        (["c", "--mix", "serch=1"], "--mix"),
        (["c", "--mix", "search=0"], "--mix"),
        (["c", "--rate", "0"], "--rate"),
        (["c", "--duration", "inf"], "--duration"),
        (["c", "--mix", "write=1", "--min-recall", "0.9"], "needs searches"),
        (["--file", __file__], "not a .npy"),
    ],
)
def test_a_run_that_makes_no_sense_is_refused(load, arguments, message):
    with pytest.raises(UserError, match=message):
        load(*arguments)


@pytest.mark.parametrize(("stored", "recall"), [(False, 3 / 5), (True, 2 / 4)])
def test_recall_falls_when_true_neighbours_are_missed(server, items, stored, recall):
    missing = items.search(VECTORS[0], k=5).ids[1:3]

    async def main():
        async with AsyncClient(server.address) as nf:
            same, tally = nf.collection(items.name), Tally()
            queries = Queries(VECTORS[:1], 5, {"exclude": missing}, stored)
            await (await Searches.with_ground_truth(same, queries, same))(tally, time.monotonic())
            return tally.recall

    assert asyncio.run(main()) == recall


def test_a_session_whose_round_failed_is_closed_at_the_end(server, nf, items, monkeypatch):
    left_open = []

    async def shed(session, *_):
        left_open.append(session.id)
        raise ResourceExhaustedError

    async def main():
        async with AsyncClient(server.address) as client:
            sessions = Sessions(client.collection(items.name), Queries(VECTORS, 5, {}))
            async with sessions.closing(client):
                await sessions(Tally(), time.monotonic())

    monkeypatch.setattr(AsyncSession, "feedback", shed)
    with pytest.raises(ResourceExhaustedError):
        asyncio.run(main())
    with pytest.raises(NotFoundError):
        nf.session(*left_open)


def test_a_run_that_is_told_to_stop_drops_its_scratch_collection(server, nf, items):
    as_a_background_job = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"
    program = f"{as_a_background_job}; from nearfold.cli.main import main; main()"
    command = [sys.executable, "-c", program, "load"]
    command += [items.name, "--server", server.address, "--mix", "write=1", "--duration", "100"]
    with subprocess.Popen([*command, "--rate", "20"]) as process:
        while process.poll() is None and not any(nf.collection(n).count() for n in scratches(nf)):
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
    assert (process.returncode, scratches(nf)) == (128 + signal.SIGINT, [])
