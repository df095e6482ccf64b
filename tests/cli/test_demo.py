import re

import numpy as np
import pytest

from nearfold.cli.demo import demo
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
    assert accuracy("PCA's is") == pytest.approx(lead, abs=0.0015)
    learning, paging = map(float, shown.split()[-2:])
    assert learning > paging + 0.1


def test_the_demo_says_so_when_wmds_is_no_better_than_pca(tmp_path, capsys):
    flat = np.pad(np.random.default_rng(0).normal(size=(400, 2)), ((0, 0), (0, 6)))
    np.savez(tmp_path / "flat.npz", vectors=flat, labels=flat[:, 0] > 0)
    demo(tmp_path / "flat.npz")
    assert "neither is ahead" in capsys.readouterr().out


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
