import json
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from nearfold.cli.evaluate import BELOW_MIN_RECALL, evaluate
from nearfold.cli.output import UserError
from nearfold.client import NearfoldError
from tests.reference import clustered

VECTORS, LABELS = clustered(3050, dim=32, classes=30)


@pytest.fixture(scope="module")
def items(create):
    items = create(32, reduced_dim=6)
    payloads = [{"kind": {"name": int(label)}, "row": row} for row, label in enumerate(LABELS)]
    items.upsert(range(3000), VECTORS[:3000], [{}, *payloads[1:3000]])
    items.build_index()
    return items


def invoke(items, server, *arguments, **env):
    app = typer.Typer()
    app.command()(evaluate)
    env["NEARFOLD_SERVER"] = server.address
    return CliRunner().invoke(app, [items.name, *map(str, arguments)], env=env)


@pytest.fixture
def run(items, server):
    return partial(invoke, items, server)


def test_it_reports_the_servers_figures_for_given_queries_and_a_filter(run, items, tmp_path):
    np.save(tmp_path / "q.npy", VECTORS[3000:])
    where = {"row": {"$lt": 900}}
    stage = items.evaluate(VECTORS[3000:], 5, where=where).projection
    arguments = "--queries", tmp_path / "q.npy", "--where", json.dumps(where)
    report = json.loads(run(*arguments, "--json", NEARFOLD_K="5").stdout)
    assert (report["k"], report["projection"]["queries"]) == (5, 50)
    assert report["projection"]["beta"] == stage.beta
    assert "{:.3f}-{:.3f}".format(*stage.intervals["beta"]) in run(*arguments, "--k", 5).stdout


def test_recall_below_the_minimum_sets_the_exit_status(run):
    assert run("--min-recall", 0.95, "--sample", 50).exit_code == 0
    result = run("--min-recall", 0.999, "--target-recall", 0.5, "--k", 1)
    assert result.exit_code == BELOW_MIN_RECALL
    assert "The worst queries" in result.stdout


def test_the_report_ends_with_advice(run):
    advice = json.loads(run("--json").stdout)["advice"]
    assert advice.endswith(".")
    assert run().stdout.splitlines()[-1] == advice


def test_a_label_plays_every_kind_of_user(run):
    result = run("--label", "kind.name", "--sessions", 6, "--sample", 5, "--json")
    gains = json.loads(result.stdout)["feedback"]
    assert [gain["sessions"] for gain in gains] == [6, 6, 6, 6, 6, 2]
    assert gains[0]["with_feedback"]["value"] > gains[0]["without_feedback"]["value"]


@pytest.mark.parametrize("parts", [["vector"], ["text"], ["vector", "text"]])
def test_judgements_play_every_kind_of_user_from_the_queries(create, server, tmp_path, parts):
    items, rows = create(32, text_fields=["text"]), range(3000, 3003)
    items.upsert(range(900), VECTORS[:900], [{"text": f"k{label} a"} for label in LABELS[:900]])
    queries = [{"vector": VECTORS[row].tolist(), "text": f"k{LABELS[row]}"} for row in rows]
    lines = (json.dumps({part: query[part] for part in parts}) for query in queries)
    (tmp_path / "q.jsonl").write_text("\n".join(lines))
    wanted = [np.flatnonzero(LABELS[:900] == LABELS[row]) for row in rows]
    judged = [f"{query} 0 {item} 1" for query, each in enumerate(wanted) for item in each]
    (tmp_path / "qrels").write_text("\n".join([*judged, "0 0 gone 1"]))
    arguments = "--queries", tmp_path / "q.jsonl", "--judgements", tmp_path / "qrels", "--json"
    result = invoke(items, server, *arguments, "--sample", 5)
    assert f"Left out 1 of {len(set(np.concatenate(wanted))) + 1} relevant items" in result.stderr
    gains = json.loads(result.stdout)["topics"]
    assert [gain["sessions"] for gain in gains] == [3] * 6
    plain = [items.search(k=30, **{part: query[part] for part in parts}).ids for query in queries]
    shares = [
        np.isin(each.astype(str), ids).mean() for each, ids in zip(wanted, plain, strict=True)
    ]
    assert gains[0]["without_feedback"]["value"] == pytest.approx(100 * np.mean(shares))


def test_stored_items_do_not_stand_in_for_queries_that_have_no_vectors(run, tmp_path):
    (tmp_path / "q.jsonl").write_text('{"text": "a"}')
    assert "has no vectors" in str(run("--queries", tmp_path / "q.jsonl").exception)


def test_it_draws_the_plot(run, tmp_path):
    pytest.importorskip("matplotlib")
    assert run("--plot", tmp_path / "p.png", "--where", '{"row": {"$lt": 200}}').exit_code == 0
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_a_plot_without_matplotlib_names_the_extra(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "nearfold[plot]" in str(run("--plot", "p.png").exception)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--where", "{"), "not JSON"),
        (("--where", '{"row": {"$gt": 1}, "row": {"$lt": 5}}'), '"row" twice'),
        (("--where", '{"row": NaN}'), "not JSON: it has NaN"),
        (("--where", "[]"), "JSON object"),
        (("--where", '{"row": -1}', "--min-recall", 0.5), "too few matching items"),
        (("--queries", __file__), "cannot read"),
        (("--queries", "nowhere.npy"), "cannot read"),
        (("--judgements", __file__), "needs --queries"),
        (("--min-recall", "nan"), "from 0 to 1"),
        (("--k", 0), "k is 0"),
        (("--label", "colour"), 'the field "colour" has 0'),
        (("--label", "kind", "--method", "svm"), "use one of aqk"),
    ],
)
def test_a_users_mistake_gets_a_message(run, arguments, message):
    error = run(*arguments, "--sample", 5).exception
    assert isinstance(error, UserError | NearfoldError)
    assert message in str(error)


def test_the_command_starts_without_the_engine():
    code = "import sys, nearfold.cli.evaluate, nearfold.cli.demo; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "nearfold.cli.simulation" in loaded
    assert not loaded & {"faiss", "numba", "scipy", "matplotlib"}
