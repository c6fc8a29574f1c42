import numpy as np
import pytest
from simulate import classifier
from sklearn import calibration
from sklearn import metrics as sk

from helpers import metrics


def test_an_empty_set_is_a_miss_of_size_zero():
    sets = [[0, 0, 0], [1, 1, 0], [0, 0, 1], [1, 1, 1]]
    assert metrics.coverage(sets, [0, 1, 0, 2]) == 0.5
    assert metrics.set_size(sets) == 1.5
    assert metrics.empty_rate(sets) == 0.25


def test_a_column_of_labels_does_not_broadcast():
    one_hot, labels = np.eye(2)[[0, 1, 0]], [[0], [1], [0]]
    assert metrics.accuracy(one_hot, labels) == metrics.coverage(one_hot, labels) == 1


def test_scores_equal_scikit_learns():
    p, y = classifier(500, temperature=0.7)
    assert metrics.accuracy(p, y) == sk.accuracy_score(y, p.argmax(axis=1))
    assert metrics.nll(p, y) == pytest.approx(sk.log_loss(y, p))
    assert metrics.brier(p, y) == pytest.approx(5 * sk.mean_squared_error(np.eye(5)[y], p))
    accuracy, confidence = calibration.calibration_curve(
        p.argmax(1) == y, p.max(1), n_bins=10, strategy="uniform"
    )
    curve = metrics.reliability_curve(p, y, bins=10)
    np.testing.assert_allclose(curve.accuracy, accuracy)
    np.testing.assert_allclose(curve.confidence, confidence)


def test_ece_weighs_bins_by_their_counts_and_keeps_certain_predictions():
    p = [[1, 0, 0], [0.6, 0.4, 0], [0.6, 0.4, 0], [0.6, 0.4, 0]]  # class 2 never occurs
    assert metrics.ece(p, [1, 0, 0, 0]) == pytest.approx(1 / 4 * 1 + 3 / 4 * 0.4)


def test_nll_of_an_impossible_label_is_infinite():
    assert metrics.nll([[1, 0]], [1]) == np.inf


@pytest.mark.parametrize(
    ("sets", "labels", "message"),
    [
        ([[0.7, 0.3]], [0], r"sets\[0, 0\] is 0.7"),
        ([True, False], [0], r"shape \(2,\)"),
        ([[True, False]], [2], r"labels\[0\] is 2"),
        ([[True, False]], [0, 1], "there are 1 rows"),
    ],
)
def test_bad_sets(sets, labels, message):
    with pytest.raises(ValueError, match=message):
        metrics.coverage(sets, labels)


@pytest.mark.parametrize("name", ["accuracy", "nll", "brier", "ece", "reliability_curve"])
def test_logits_are_refused(name):
    with pytest.raises(ValueError, match="logits"):
        getattr(metrics, name)([[2, -1, 0.5]], [0])
