import numpy as np
import pytest

from helpers.results.counting import count_within


@pytest.mark.parametrize(("n", "labels", "splits"), [(1, 1, 1), (50, 3, 600), (9000, 10, 4)])
def test_counts_equal_a_comparison_of_every_score_with_every_threshold(n, labels, splits):
    rng = np.random.default_rng(0)
    scores = rng.integers(10, size=(n, labels)) / 10  # full of ties, with the thresholds too
    is_tested = np.int16(rng.random((n, splits)) < 0.9)
    for tau in rng.choice([0.5, 0.6, 0.65, np.inf], splits), np.full(splits, -1.0):
        expected = ((scores[..., None] <= tau).sum(axis=1) * is_tested).sum(axis=0)
        np.testing.assert_array_equal(count_within(scores, tau, is_tested), expected)
        expected = ((scores[..., None] < tau).sum(axis=1) * is_tested).sum(axis=0)
        np.testing.assert_array_equal(count_within(scores, tau, is_tested, True), expected)
