import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearfold import rules
from nearfold.index.errors import InvalidRowError
from nearfold.index.kernels.metric import Metric
from nearfold.index.values.settings import Settings
from nearfold.index.values.validation import check_vectors


@given(st.text('[]{}"\\é\n', max_size=8), st.integers(-2, 2), st.booleans())
def test_only_brackets_outside_strings_count_toward_the_depth(text, excess, ascii_only):
    value = text
    for level in range(rules.MAX_PAYLOAD_DEPTH + excess):
        value = {text: value} if level % 2 else [text, value]
    assert rules.is_too_deep(json.dumps(value, ensure_ascii=ascii_only).encode()) == (excess > 0)


def test_many_shallow_members_are_not_deep():
    assert not rules.is_too_deep(json.dumps({"a": [[1]] * 1000}).encode())


@pytest.mark.parametrize(
    ("bad", "scales", "problem"),
    [
        ([1, np.nan], (), "has nan at position 1; values must be finite float32"),
        ([-np.inf, 1], (), "has -inf at position 0; values must be finite float32"),
        ([1, 1e30], (1, 1e-30), "has 1e+30 at position 1, which is too large once scaled"),
        ([0, 0], (), 'is all zeros, which has no direction; "photos" uses cosine'),
        ([1], (), 'has 1 values; "photos" needs 2'),
    ],
)
def test_a_bad_vector_is_named_and_its_problem_is_given_apart(bad, scales, problem):
    settings = Settings(dim=2, metric=Metric.COSINE, scales=scales)
    vectors = [np.array(row, np.float32) for row in ([1, 1e-45], bad)]
    with pytest.raises(InvalidRowError) as refused:
        check_vectors(vectors, "photos", settings, ["a", "b"])
    assert (str(refused.value), refused.value.problem) == (f'vector 1 ("b") {problem}', problem)
