import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import conformal


@pytest.mark.parametrize(
    ("n", "alpha", "rank"),
    [
        (19, 0.1, 18),
        (1000, 0.05, 951),
        (9, 0.7, 3),
        (19, 0.05, 19),
        (99, 0.01, 99),
        (99, np.float32(0.01), 99),
        (19, 1 - 0.9, 18),
        (2, 1 / 3, 2),
    ],
)
def test_threshold_is_the_exact_order_statistic(n, alpha, rank):
    scores = np.random.default_rng(0).permutation(n) + 1
    assert conformal.threshold(scores, alpha) == rank


@given(st.integers(999, 5000), st.integers(1, 999))
def test_rank_agrees_with_exact_arithmetic(n, thousandths):
    rank = math.ceil((n + 1) * (1 - Fraction(thousandths, 1000)))
    assert conformal.threshold(np.arange(1, n + 1), thousandths / 1000) == rank


@pytest.mark.parametrize("rule", ["exact", "midpoint"])
@pytest.mark.parametrize(("n", "alpha", "needed"), [(18, 0.05, 19), (98, 0.01, 99), (0, 0.3, 3)])
def test_too_few_scores_give_infinity_and_the_number_needed(n, alpha, needed, rule):
    with pytest.warns(UserWarning, match=f"at least {needed} calibration points"):
        assert conformal.threshold(np.arange(n), alpha, rule=rule) == np.inf


@pytest.mark.parametrize(
    ("n", "alpha", "k"), [(1000, 0.05, 951), (1000, 0.01, 991), (500, 0.05, 476), (500, 0.01, 496)]
)
def test_midpoint_is_half_a_rank_low_at_the_papers_settings(n, alpha, k):
    assert conformal.threshold(np.arange(1, n + 1), alpha, rule="midpoint") == k - 0.5


@pytest.mark.parametrize("n", [57, 130, 1000])
def test_midpoint_for_thr_is_a_low_quantile_of_the_probabilities(n):
    p = np.random.default_rng(n).random(n)
    fitted = conformal.calibrate(np.c_[p, 1 - p], np.zeros(n), 0.05, "thr", rule="midpoint")
    expected = np.quantile(p, 0.05 * (1 + 1 / n), method="midpoint")
    assert 1 - fitted.threshold == pytest.approx(expected)


@pytest.mark.parametrize(
    ("scores", "message"), [([0.1, np.nan], r"scores\[1\] is NaN"), (np.ones((9, 2)), "shape")]
)
def test_bad_scores(scores, message):
    with pytest.raises(ValueError, match=message):
        conformal.threshold(scores, 0.5)


def test_the_midpoint_above_minus_infinity_is_the_higher_score():
    assert conformal.threshold([-np.inf] * 3 + [1.0], 0.4, rule="midpoint") == 1
