import numpy as np

from tests.server.wire import eventually


def test_live_fidelity_is_shown_once_answers_have_been_sampled(nearfold, create):
    vectors = np.random.default_rng(0).normal(size=(300, 4))
    items = create(4)
    items.upsert(range(300), vectors)
    assert "No recent answers" in nearfold("fidelity", items.name).out
    items.build_index()

    def sampled():
        items.search_batch(vectors[:20], target_recall=0.9)
        return items.fidelity().results.queries

    eventually(sampled)
    live = nearfold("fidelity", items.name, "--json").json
    assert live["results"]["accuracy"] >= 0.9
    assert live["feedback"]["queries"] == 0
    shown = nearfold("fidelity", items.name).out
    assert "results" in shown
    assert "a recall of 0.900" in shown
    assert "feedback" not in shown
