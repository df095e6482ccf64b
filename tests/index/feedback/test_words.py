"""The regression on words, against the scores that a real text index gives its query."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearfold.index.feedback import Texts, words
from nearfold.index.kernels.bitmap import Bitmap
from nearfold.index.text.index import TextIndex
from nearfold.index.text.segment import EMPTY

_rng = np.random.default_rng(0)
COUNTS = _rng.poisson(_rng.uniform(0.2, 2, (60, 1)) * _rng.uniform(0.2, 1, 30))
TEXTS = [" ".join(f"w{term}" for term in np.arange(30).repeat(row)) for row in COUNTS]
INDEX = TextIndex.of("none", -1, EMPTY, 0).updated(
    0, Bitmap.everything(60), [(slot, [text]) for slot, text in enumerate(TEXTS)]
)


def test_the_query_scores_as_a_kernel_ridge_regression_does():
    relevant, idf = np.arange(8) < 3, np.log(61 / (np.count_nonzero(COUNTS, axis=0) + 0.5))
    lengths = COUNTS.sum(axis=1, keepdims=True)
    rows = idf * COUNTS * 2.2 / (COUNTS + 1.2 * (0.25 + 0.75 * lengths / lengths.mean()))
    norms = np.linalg.norm(rows[:8], axis=1)
    kernel = rows @ rows[:8].T / norms / np.sqrt(np.mean(norms**2))
    ridged = kernel[:8] + words.RIDGE * np.eye(8)
    predicted = kernel[:8, :3] @ np.linalg.solve(ridged[:3, :3], np.ones(3))
    early = 1 / (1 + (np.sum(~relevant) / 30) ** 4)
    targets = np.where(relevant, 1, words.LENIENCY * early * predicted)
    expected = 0.5 * kernel @ np.linalg.solve(ridged, targets)

    fitted = words.fit_words(Texts(None, [*map(INDEX.stats, TEXTS[:8])], relevant), 0.5)
    assert INDEX.scores(fitted.query, np.arange(60)) == pytest.approx(expected, abs=1e-4)
    assert 0.6 < np.mean(expected < fitted.level) < 0.95


@given(
    query=st.sampled_from(["", "unheard", "w1", "w1 w1 w2 unheard"]),
    marks=st.lists(st.tuples(st.sampled_from(["?", "unheard", *TEXTS[:3]]), st.booleans())),
)
def test_any_texts_give_finite_weights(query, marks):
    relevant = np.array([flag for _, flag in marks], bool)
    texts = Texts(INDEX.stats(query), [INDEX.stats(text) for text, _ in marks], relevant)
    fitted = words.fit_words(texts, 1.0)
    assert np.isfinite([fitted.level, *fitted.query.weights]).all()
