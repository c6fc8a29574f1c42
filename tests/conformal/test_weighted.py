import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, softmax
from simulate import classifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from helpers import conformal, metrics
from helpers.conformal.weighted import weighted_thresholds

MIX = np.array([0.1, 0.2, 0.7])


def harder_to_the_right(rng, n, mean):
    """Inputs x ~ N(mean, 1), probabilities that are ever less reliable as x grows, and labels."""
    x, guess = rng.normal(mean, size=n), rng.uniform(0, 0.5, n)
    return x, np.column_stack([1 - guess, guess]), rng.random(n) < expit(2 * x - 3)


def one_hard_class(rng, n, mix=None):
    y = rng.choice(3, n, p=mix)
    return softmax(np.diag([3, 3, 1])[y] + rng.normal(size=(n, 3)), axis=1), y


def assert_restored(weighted, plain, slack):
    """Coverage is 0.9, up to noise and `slack` above it, and is not without the weights."""
    error = 3 * stats.sem(weighted)
    assert 0.9 - error < np.mean(weighted) < 0.9 + slack + error
    assert np.mean(plain) < 0.9 - 10 * stats.sem(plain)


@pytest.mark.parametrize("estimated", [False, True])
def test_covariate_shift(estimated):
    rng, n, weighted, plain = np.random.default_rng(0), 400, [], []
    weight = np.exp  # N(1, 1) / N(0, 1), up to a constant
    for trial in range(200):
        (x, p, y), (new_x, new_p, new_y) = (harder_to_the_right(rng, n, mean) for mean in (0, 1))
        if estimated and trial % 20 == 0:
            weight = conformal.covariate_shift_weights(*rng.normal([[0], [1]], size=(2, 2000)))
        fitted = conformal.calibrate(p, y, 0.1, "thr")
        sets = conformal.for_covariate_shift(fitted, weight(x)).predict(
            new_p, weights=weight(new_x)
        )
        weighted.append(metrics.coverage(sets, new_y))
        plain.append(metrics.coverage(fitted.predict(new_p), new_y))
    # The excess is at most the largest share of the weight, near exp(3 - 1/2) / n.
    assert_restored(weighted, plain, slack=np.exp(2.5) / n)


@pytest.mark.parametrize(("estimated", "score"), [(False, "thr"), (False, "aps"), (True, "thr")])
def test_label_shift(estimated, score):
    rng, n, weighted, plain = np.random.default_rng(0), 200, [], []
    for trial in range(200):
        weights = 3 * MIX
        if estimated:
            unlabelled, _ = one_hard_class(rng, 2000, MIX)
            weights = conformal.label_shift_weights(*one_hard_class(rng, 2000), unlabelled)
        fitted = conformal.calibrate(*one_hard_class(rng, n), 0.1, score, trial)
        p, y = one_hard_class(rng, 500, MIX)
        sets = conformal.for_label_shift(fitted, weights).predict(p, trial)
        weighted.append(metrics.coverage(sets, y))
        plain.append(metrics.coverage(fitted.predict(p, trial), y))
    assert_restored(weighted, plain, slack=3 * MIX.max() / n)


def test_the_guarantee_is_exact_only_with_the_new_examples_own_weight():
    scores, p, q = np.arange(3.0), np.array([0.6, 0.3, 0.1]), np.array([0.2, 0.3, 0.5])

    def coverage(own_weights):
        total = 0
        for drawn in map(list, itertools.product(range(3), repeat=4)):
            taus = weighted_thresholds(scores[drawn], (q / p)[drawn], own_weights, alpha=0.3)
            total += p[drawn].prod() * q[scores <= taus].sum()
        return total

    assert coverage(q / p) >= 0.7 > coverage(np.zeros(3))


@given(st.integers(0, 2**32), st.floats(0.01, 0.99))
def test_thresholds_equal_numpys_weighted_quantile(seed, alpha):
    rng = np.random.default_rng(seed)
    scores, weights, new = (
        rng.integers(9, size=20) / 9,
        rng.lognormal(size=20),
        rng.lognormal(size=5),
    )
    expected = [
        np.quantile([*scores, np.inf], 1 - alpha, weights=[*weights, w], method="inverted_cdf")
        for w in new
    ]
    np.testing.assert_array_equal(weighted_thresholds(scores, weights, new, alpha), expected)


@pytest.mark.parametrize(("n", "alpha"), [(9, 0.1), (9, 0.7), (19, 0.05), (999, 0.05), (100, 0.1)])
@pytest.mark.parametrize("weight", [0.1, 1e300])
def test_equal_weights_change_nothing(n, alpha, weight):
    p, y = classifier(n)
    fitted = conformal.calibrate(p, y, alpha)
    assert (conformal.for_label_shift(fitted, [weight] * 5).thresholds == fitted.threshold).all()
    sets = conformal.for_covariate_shift(fitted, [weight] * n).predict(p, 1, weights=[weight] * n)
    np.testing.assert_array_equal(sets, fitted.predict(p, 1))


def test_a_class_that_outweighs_the_rest_is_in_every_set_with_a_warning():
    p, _ = classifier(50, classes=2)
    with pytest.warns(UserWarning, match=r"Classes \[1\]"):
        sets = conformal.for_label_shift(conformal.calibrate(p, [0] * 50, 0.1), [1, 6])
    assert sets.predict(p)[:, 1].all()


def test_covariate_weights_equal_scikit_learns_odds():
    rng = np.random.default_rng(0)
    x = np.vstack([rng.normal(size=(300, 3)), rng.normal(0.5, size=(100, 3))]) * [1, 50, 0] + 0.1
    scaled = StandardScaler().fit_transform(x)
    peer = LogisticRegression(C=1 / 4, tol=1e-8).fit(scaled, np.arange(400) >= 300)
    weight = conformal.covariate_shift_weights(x[:300], x[300:], prior_precision=4)
    np.testing.assert_allclose(weight(x), 3 * np.exp(peer.decision_function(scaled)), rtol=1e-3)


def test_inputs_far_from_all_calibration_inputs_get_full_sets():
    (p, y), x = classifier(100), np.linspace(0, 1, 100)
    weight = conformal.covariate_shift_weights(x, x + 5)
    sets = conformal.for_covariate_shift(conformal.calibrate(p, y, 0.1), weight(x))
    assert sets.predict(p[:2], weights=weight([5, 1e9])).all()


def test_label_weights_undo_the_models_confusion_and_are_never_negative():
    top, y = np.eye(2)[[0, 0, 0, 1, 0, 1, 1, 1]], [0] * 4 + [1] * 4
    for zeros, expected in (5, [1.5, 0.5]), (8, [2, 0]):
        shifted = np.eye(2)[[0] * zeros + [1] * (8 - zeros)]
        np.testing.assert_allclose(conformal.label_shift_weights(top, y, shifted), expected)


def test_effective_sample_size_gives_the_variance_of_a_weighted_mean():
    rng, trials = np.random.default_rng(0), 20_000
    w = rng.lognormal(size=50)
    variance = np.average(rng.normal(size=(trials, 50)), axis=1, weights=w).var()
    expected = pytest.approx(1 / variance, rel=4 * np.sqrt(2 / trials))
    assert conformal.effective_sample_size(w * 1e300) == expected


FITTED = conformal.calibrate([[0.5, 0.5]] * 3, [0, 0, 0], 0.5)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("for_covariate_shift", (FITTED, [1, 1]), "length 2, but there are 3 calibration examples"),
        ("for_covariate_shift", (FITTED, [1, -1, 1]), r"weights\[1\] is -1"),
        ("for_covariate_shift", (FITTED, [1, 1, np.inf]), r"weights\[2\] is inf"),
        ("for_covariate_shift", (FITTED, [0, 0, 0]), "no calibration example"),
        ("for_label_shift", (FITTED, [1, 1, 1]), "there are 2 classes"),
        ("for_label_shift", (FITTED, [0, 1]), "no calibration example"),
        ("effective_sample_size", ([],), "no calibration example"),
        ("effective_sample_size", ([np.nan],), r"weights\[0\] is NaN"),
        ("label_shift_weights", (np.eye(2), [0, 0], np.eye(2)), "singular"),
        ("label_shift_weights", (np.eye(2), [0, 1], np.eye(3)), r"shape \(3, 3\)"),
        ("covariate_shift_weights", (np.eye(2), np.eye(3)), r"shifted_features.*\(n, 2\)"),
        ("covariate_shift_weights", ([0, -np.inf], [1]), r"features\[1, 0\] is -inf"),
    ],
)
def test_bad_input(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(conformal, name)(*arguments)


def test_each_new_row_needs_a_weight():
    with pytest.raises(ValueError, match="length 1, but there are 2 rows"):
        conformal.for_covariate_shift(FITTED, [1, 1, 1]).predict(np.eye(2), weights=[1])
