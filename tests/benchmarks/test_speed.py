import numpy as np
import pytest

from benchmarks import datasets
from benchmarks.speed import engine, faiss_peers
from benchmarks.speed.peer import Setting
from benchmarks.speed.problem import K, Problem
from benchmarks.speed.race import recall_of
from benchmarks.speed.results import Figure, Outcome, Results, merged
from benchmarks.speed.sweep import frontier
from benchmarks.speed.tables import Target, verdict
from benchmarks.speed.timing import time_search


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "FOLDER", tmp_path)


def random_problem(metric, seed=0):
    vectors = np.random.default_rng(seed).normal(1, 1, (1050, 16)).astype(np.float32)
    return Problem("random", metric, vectors[50:], vectors[:50])


def ranked(problem):
    rows, queries = problem.rows.astype(float), problem.queries.astype(float)
    distances = {
        "l2": np.linalg.norm(rows - queries[:, None], axis=2),
        "cosine": -queries @ rows.T / np.linalg.norm(rows, axis=1),
        "dot": -queries @ rows.T,
    }
    return distances[problem.metric].argsort(axis=1)


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
def test_recall_is_the_share_of_true_neighbours(metric):
    for seed in (0, 1):  # Other vectors under the same name must not find the first's truth.
        problem = random_problem(metric, seed)
        order = ranked(problem)
        assert problem.recall(order[:, :K]) == 1
        assert problem.recall(order[:, 3 : K + 3]) == pytest.approx(0.7)
        assert problem.recall(np.full((50, K), -1)) == 0


def test_ties_count_and_repeats_are_rejected():
    problem = Problem("same", "l2", np.ones((30, 4), np.float32), np.zeros((1, 4), np.float32))
    assert problem.recall(np.arange(20, 30)[None]) == 1
    with pytest.raises(ValueError, match="twice"):
        problem.recall(np.zeros((1, K), int))


def test_a_graph_is_swept_to_the_least_ef_that_reaches_the_recall():
    problem = random_problem("l2")
    graph = faiss_peers.hnsw(problem)[0]
    (found,) = frontier(problem, graph, (0.99,))[0.99]
    at, below = (graph.tuned(Setting(found.width - less))(problem.queries)[1] for less in (0, 1))
    assert problem.recall(at) >= 0.99 > problem.recall(below)


@pytest.mark.parametrize("metric", ["l2", "dot"])
def test_swept_re_rank_depths_give_the_recall_in_a_real_search(metric):
    problem = random_problem(metric)
    lists = faiss_peers.pca_ivf(problem)[0]
    settings = frontier(problem, lists, (0.9,))[0.9]
    recalls = [problem.recall(lists.tuned(each)(problem.queries)[1]) for each in settings]
    assert recalls
    assert recalls == pytest.approx([0.9] * len(recalls), abs=0.02)


@pytest.mark.parametrize(("peer", "library"), [("symphonyqg", "rabitqlib"), ("scann", "scann")])
@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_a_swept_setting_reaches_its_recall_in_a_batch_and_one_by_one(peer, library, metric):
    pytest.importorskip(library)
    vectors = np.random.default_rng(0).normal(size=(530, 64)).astype(np.float32)
    problem = Problem("random", metric, vectors[30:], vectors[:30])
    variant = engine.PEERS[peer](problem)[0]
    search = variant.tuned(frontier(problem, variant, (0.9,))[0.9][-1])
    for work in ("batch", "single"):
        _, answers = time_search(search, problem.peer_queries, work)
        assert 0.89 <= recall_of(problem, variant, answers) < 0.97


def figure(contender, cost, recall=0.96, work="batch"):
    return Figure(work=work, contender=contender, target_recall=0.95, recall=recall, samples=[cost])


def test_a_verdict_names_missing_rivals_and_fails_a_short_recall():
    target, rivals = Target("batch", "", ("a", "b"), 3), [figure("a", 40), figure("b", 25)]
    ours, short = figure("nearfold", 10), figure("nearfold", 1, recall=0.94)
    assert verdict(target, 0.95, [ours, *rivals]) == "2.50x **missed**"
    assert verdict(target, 0.95, [ours, rivals[0]]) == "4.00x met, without b"
    assert verdict(target, 0.95, [short, *rivals]) == "25.00x **missed**, recall only 0.9400"
    assert verdict(target, 0.95, [ours]) == "not run"


def test_merged_runs_never_mix_within_a_work():
    def run(*figures):
        return Results("", "", {}, [Outcome("set", "l2", 1, 1, 1, list(figures))])

    single, newer = figure("a", 1, work="single"), figure("nearfold", 2)
    assert merged([run(single, figure("a", 3)), run(newer)]).outcomes[0].figures == [single, newer]


def test_an_ann_benchmarks_file_brings_its_metric_and_queries(tmp_path):
    h5py, path = pytest.importorskip("h5py"), str(tmp_path / "set.hdf5")
    with h5py.File(path, "w") as file:
        file["train"], file["test"] = np.zeros((20, 3)), np.ones((5, 3))
        file.attrs["distance"] = "angular"
    stored, unseen = datasets.load(path).split(4)
    assert (stored.metric, len(stored.vectors), unseen.vectors.sum()) == ("cosine", 20, 12)
    assert datasets.load(path, "dot").metric == "dot"
