import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.precision import average_precision, precision_recall

RANKING = np.array([True, False, True, False])


def test_precision_and_recall_follow_equations_14_and_15():
    precision, recall = precision_recall(RANKING)
    assert precision == pytest.approx([1, 1 / 2, 2 / 3, 1 / 2])
    assert recall == pytest.approx([1 / 2, 1 / 2, 1, 1])


def test_relevant_items_beyond_a_short_ranking_count_as_missed():
    assert precision_recall(RANKING, total=4)[1][-1] == 1 / 2
    assert average_precision(RANKING, total=4) == pytest.approx((1 + 2 / 3) / 4)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.booleans()))
def test_average_precision_follows_equation_13(flags):
    ranks = [rank for rank, flag in enumerate(flags, 1) if flag]
    terms = [sum(other <= rank for other in ranks) / rank / len(ranks) for rank in ranks]
    assert average_precision(np.array(flags, bool)) == pytest.approx(sum(terms))
