import re

import numpy as np
import pytest

from nearfold.cli.demo import demo, verdict
from nearfold.cli.output import UserError


def test_the_demo_shows_what_reduction_loses_what_the_rerank_wins_and_what_feedback_adds(capsys):
    demo()
    shown = capsys.readouterr().out

    def accuracy(row):
        return float(re.search(rf"{row} +([\d.]+)", shown)[1])

    assert "64 dimensions; WMDS reduces them to 16." in shown
    assert accuracy("results") >= 0.98
    assert accuracy("WMDS, reduced space") == accuracy("projection")  # The server's own index.
    for name in ("PCA", "WMDS"):
        assert accuracy(f"{name}, reduced space") < 0.9
        assert 0.98 <= accuracy(f"{name}, 40 from FAISS re-ranked") < 1  # A scan would give 1.
    lead = accuracy("WMDS, reduced space") - accuracy("PCA, reduced space")
    assert accuracy("WMDS minus PCA is") == pytest.approx(lead, abs=0.0015)
    learning, paging = map(float, shown.split()[-2:])
    assert learning > paging + 0.1


@pytest.mark.parametrize(
    ("leads", "ahead"),
    [([0.1, 0], "WMDS"), ([-0.1, 0], "PCA"), ([0.1, -0.09], "neither"), ([0, 0], "neither")],
)
def test_the_demo_claims_only_a_lead_that_is_beyond_noise(leads, ahead):
    assert f"{ahead} is ahead" in verdict(np.tile(leads, 50))


@pytest.mark.parametrize(
    "arrays",
    [
        {"vectors": np.ones((9, 2))},
        {"vectors": np.ones((9, 2)), "labels": np.ones(8)},
        {"vectors": np.ones((9, 0)), "labels": np.ones(9)},
        {"vectors": np.full((9, 2), "a"), "labels": np.ones(9)},
    ],
)
def test_a_file_that_will_not_do_is_named(tmp_path, arrays):
    np.savez(tmp_path / "mine.npz", **arrays)
    with pytest.raises(UserError, match=r"mine\.npz"):
        demo(tmp_path / "mine.npz")
