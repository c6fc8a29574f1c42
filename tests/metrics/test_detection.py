import numpy as np
import pytest
from sklearn import metrics as sk

from helpers import metrics


@pytest.mark.parametrize("decimals", [0, 1, 12])
def test_auroc_equals_scikit_learns_with_and_without_ties(decimals):
    is_out = np.arange(500) >= 300
    scores = np.random.default_rng(0).normal(is_out).round(decimals)
    ours = metrics.auroc(scores[~is_out], scores[is_out])
    assert ours == pytest.approx(sk.roc_auc_score(is_out, scores))


def test_auroc_at_its_extremes():
    assert metrics.auroc([1, 1], [1, 1, 1]) == 0.5
    assert metrics.auroc([-np.inf, 0], [np.inf]) == 1
    assert metrics.auroc([1], [0]) == 0


def test_dice_is_the_f1_score():
    a, b = np.random.default_rng(0).random((2, 4, 9, 9)) < 0.3
    assert metrics.dice(a, b) == pytest.approx(sk.f1_score(a.ravel(), b.ravel()))
    assert metrics.dice([0, 0], [0, 0]) == 1
    assert metrics.dice([0, 0], [0, 1]) == 0


@pytest.mark.parametrize(
    ("name", "a", "b", "message"),
    [
        ("auroc", [], [1], "in_scores is empty"),
        ("auroc", [1], [[1, 2]], "out_scores must have shape"),
        ("auroc", [1], [0, np.nan], r"out_scores\[1\] is NaN"),
        ("dice", [0, 2], [0, 1], r"a\[1\] is 2"),
        ("dice", [0, 1], [[0], [1]], r"b has shape \(2, 1\)"),
    ],
)
def test_bad_input(name, a, b, message):
    with pytest.raises(ValueError, match=message):
        getattr(metrics, name)(a, b)
