"""Conformal intervals, against MAPIE and against counting."""

import numpy as np
import pytest
from mapie.conformity_scores import ResidualNormalisedScore
from mapie.metrics.regression import regression_coverage_score, regression_mean_width_score
from mapie.regression import ConformalizedQuantileRegressor, SplitConformalRegressor
from sklearn.linear_model import LinearRegression, QuantileRegressor

from helpers import conformal, metrics
from helpers.conformal import calibrate_intervals, calibrate_quantiles


def draw(n, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 3, (n, 1))
    return x, 2 * x[:, 0] + (0.2 + x[:, 0]) * rng.standard_t(4, n)


@pytest.mark.parametrize(("n", "alpha"), [(50, 0.1), (200, 0.05), (101, 0.3)])
def test_all_three_and_their_measures_agree_with_mapie(n, alpha):
    train, (x, y), (new, truth) = draw(100, 0), draw(n, 1), draw(300, 2)
    mean = LinearRegression().fit(*train)
    spread = LinearRegression().fit(train[0], 0.5 + train[0][:, 0])
    levels = alpha / 2, 1 - alpha / 2, 0.5
    curves = [QuantileRegressor(quantile=q, alpha=0).fit(*train) for q in levels]
    scaled = ResidualNormalisedScore(residual_estimator=spread, prefit=True)
    peers = [SplitConformalRegressor(mean, 1 - alpha, score) for score in ("absolute", scaled)]
    theirs = [peer.conformalize(x, y).predict_interval(new)[1] for peer in peers]
    cqr = ConformalizedQuantileRegressor(curves, 1 - alpha, prefit=True).conformalize(x, y)
    theirs += [cqr.predict_interval(new, symmetric_correction=True)[1]]

    m, s, low, high = (model.predict for model in (mean, spread, *curves[:2]))
    ours = [
        calibrate_intervals(m(x), y, alpha).predict(m(new)),
        calibrate_intervals(m(x), y, alpha, s(x)).predict(m(new), s(new)),
        calibrate_quantiles(low(x), high(x), y, alpha).predict(low(new), high(new)),
    ]
    for ends, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(ends, wanted[..., 0].T, atol=1e-9)
        assert metrics.interval_coverage(*ends, truth) == regression_coverage_score(truth, wanted)
        assert metrics.interval_width(*ends) == pytest.approx(
            regression_mean_width_score(wanted)[0]
        )


@pytest.mark.parametrize(("n", "alpha", "k"), [(19, 0.1, 18), (9, 0.7, 3), (20, 0.22, 17)])
def test_exactly_k_are_covered_when_each_example_takes_a_turn_as_the_new_one(n, alpha, k):
    rng = np.random.default_rng(0)
    y, a, b = rng.normal(size=(3, n + 1))  # so the quantiles often cross
    s, covered = rng.uniform(0.1, 5, n + 1), np.zeros(3)
    for new in np.eye(n + 1, dtype=bool):
        old = ~new
        each = (
            calibrate_intervals(a[old], y[old], alpha).predict(a[new]),
            calibrate_intervals(a[old], y[old], alpha, s[old]).predict(a[new], s[new]),
            calibrate_quantiles(a[old], b[old], y[old], alpha).predict(a[new], b[new]),
        )
        covered += [metrics.interval_coverage(*ends, y[new]) for ends in each]
    assert covered.tolist() == [k, k, k]


def test_too_few_examples_give_the_whole_line():
    with pytest.warns(UserWarning, match="at least 19 .* whole line") as caught:
        ends = calibrate_intervals(np.zeros(18), np.ones(18), 0.05).predict([3.0])
    assert caught[0].filename == __file__
    assert np.ravel(ends).tolist() == [-np.inf, np.inf]
    assert metrics.interval_coverage(*ends, [1e300]) == 1
    assert metrics.interval_width(*ends) == np.inf


def test_quantiles_that_are_too_far_apart_move_in_and_may_leave_nothing():
    fitted = calibrate_quantiles([-2] * 9, [2] * 9, [0] * 9, 0.2)
    low, high = fitted.predict([0, 0, 0], [3, 4, 10])
    assert (low.tolist(), high.tolist()) == ([2, 2, 2], [1, 2, 8])
    assert metrics.interval_coverage(low, high, [1.5, 2, 8]) == 2 / 3
    assert metrics.interval_width(low, high) == 2


def test_columns_do_not_broadcast():
    mean, y, spread = np.random.default_rng(0).uniform(1, 2, (3, 30))
    fitted = calibrate_intervals(mean[:, None], y, 0.1, spread[:, None])
    assert fitted == calibrate_intervals(mean, y[:, None], 0.1, spread)
    assert np.shape(fitted.predict(mean[:, None], spread)) == (2, 30)


def test_saving_and_loading(tmp_path):
    a, b, y = np.random.default_rng(0).uniform(1, 2, (3, 30))
    for fitted, given in (
        (calibrate_intervals(a, y, 0.1), [a]),
        (calibrate_intervals(a, y, 0.1, b), [a, b]),
        (calibrate_quantiles(a, b, y, 0.1), [a, b]),
    ):
        fitted.save(tmp_path / "intervals")
        loaded = conformal.load(tmp_path / "intervals")
        assert loaded == fitted
        np.testing.assert_array_equal(loaded.predict(*given), fitted.predict(*given))
    with np.load(tmp_path / "intervals", allow_pickle=False) as arrays:
        assert '"format_version": 2' in str(arrays["header"])
    with pytest.raises(ValueError, match="Leave `score` out"):
        conformal.load(tmp_path / "intervals", score=abs)


THREE = [1.0, 2.0, 3.0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: calibrate_intervals(THREE, [1, 2], 0.5), "lengths differ.*'y': 2"),
        (lambda: calibrate_intervals(THREE, THREE, 0.5, [1]), "lengths differ.*'spread': 1"),
        (lambda: calibrate_intervals([], [], 0.5), "mean is empty"),
        (lambda: calibrate_intervals(THREE, [1, np.nan, 2], 0.5), r"y\[1\] is NaN"),
        (lambda: calibrate_intervals([1, 2, np.inf], THREE, 0.5), r"mean\[2\] is inf"),
        (lambda: calibrate_intervals(np.ones((3, 2)), THREE, 0.5), r"mean must have shape \(n,\)"),
        (lambda: calibrate_intervals(THREE, THREE, 90), "alpha is 90"),
        (lambda: calibrate_intervals(THREE, THREE, 0.5, [1, 0, 1]), r"spread\[1\] is 0"),
        (lambda: calibrate_intervals(THREE, THREE, 0.5).predict(THREE, THREE), "without a spread"),
        (lambda: calibrate_intervals(THREE, THREE, 0.5, THREE).predict(THREE), "with a spread"),
        (lambda: calibrate_quantiles(THREE, THREE, THREE, 0.5).predict([1], THREE), "lengths"),
        (lambda: metrics.interval_coverage(THREE, THREE, [1]), "lengths differ"),
        (lambda: metrics.interval_width([np.nan], [1]), r"low\[0\] is NaN"),
        (lambda: conformal.calibrate([[0.5, 0.5]], [0.3], 0.5), "calibrate_intervals"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
