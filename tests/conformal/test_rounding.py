"""Rounding neither breaks the guarantee nor fills the sets."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from simulate import classifier

from helpers import audit, conformal, metrics, results

P, Y = classifier(1000, classes=10, temperature=0.015)  # some true classes get 1e-60
NEW, _ = classifier(200, classes=10, temperature=0.015, seed=1)
TRUE = P[np.arange(1000), Y]
CUT = np.sort(TRUE)[49]


def test_thr_cuts_at_a_tiny_probability_in_every_predictor(tmp_path):
    assert 1 - CUT == 1
    fitted = conformal.calibrate(P, Y, 0.05, "thr")
    fitted.save(tmp_path / "saved")
    for predictor in (
        fitted,
        conformal.load(tmp_path / "saved"),
        conformal.online(fitted),
        conformal.for_label_shift(fitted, np.ones(10)),
        conformal.entropy_scaled(fitted, NEW),
    ):
        assert_array_equal(predictor.predict(NEW), NEW >= CUT)
    weighted = conformal.for_covariate_shift(fitted, np.ones(1000))
    assert_array_equal(weighted.predict(NEW, weights=np.ones(200)), NEW >= CUT)

    conformal.by_class(fitted).save(tmp_path / "saved")
    cuts = [np.sort(TRUE[k == Y])[((k == Y).sum() + 1) // 20 - 1] for k in range(10)]
    assert_array_equal(conformal.load(tmp_path / "saved").predict(NEW), cuts <= NEW)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_aps_agrees_with_exact_fractions(dtype):
    def mass_below(row, k):
        return sum(Fraction(float(p)) for p in row if p < row[k])

    known, y = classifier(200, classes=10, temperature=0.05)
    known, new = known.astype(dtype), classifier(50, classes=10, temperature=0.05, seed=1)[0]
    new = new.astype(dtype)
    cut = sorted(mass_below(row, k) for row, k in zip(known, y, strict=True))[19]
    assert 0 < cut < 1e-16
    sets = conformal.calibrate(known, y, 0.1, "aps", randomise=False).predict(new)
    assert sets.tolist() == [[mass_below(row, k) >= cut for k in range(10)] for row in new]


def test_the_table_and_the_audit_have_the_same_small_sets():
    size = metrics.set_size(P >= CUT)
    assert size < 7
    assert audit.from_arrays(P, Y).sets["thr"]["size"] == size
    clean = results.Predictions(method="sharp", probs=P, labels=Y)
    table = results.coverage_table([clean], n_cal=500, alphas=[0.05]).set_index("set")
    assert table["size"]["thr"] == pytest.approx(size, abs=0.2)
    assert table["size"]["aps"] < 7
    assert table["coverage"][["thr", "aps"]].tolist() == pytest.approx([0.95, 0.95], abs=0.005)


TENTHS = st.integers(-300, 300).map(lambda k: k / 10)


@settings(max_examples=200)
@given(TENTHS, TENTHS, st.integers(1, 50).map(lambda k: k / 10))
def test_an_interval_holds_a_label_whose_score_is_the_threshold(mean, y, spread):
    mean, y, spread = (np.full(9, each) for each in (mean, y, spread))
    for low, high in (
        conformal.calibrate_intervals(mean, y, 0.1).predict(mean),
        conformal.calibrate_intervals(mean, y, 0.1, spread).predict(mean, spread),
        conformal.calibrate_quantiles(mean, mean + spread, y, 0.1).predict(mean, mean + spread),
    ):
        assert metrics.interval_coverage(low, high, y) == 1
        assert min(y[0] - low[0], high[0] - y[0]) < 1e-13


def test_a_new_label_that_ties_with_the_threshold_of_other_rows_is_inside():
    fitted = conformal.calibrate_intervals(np.zeros(9), np.full(9, abs(0.3 - 1.1)), 0.1)
    assert metrics.interval_coverage(*fitted.predict([1.1]), [0.3]) == 1


def test_infinite_scores_are_not_blamed_on_too_few_examples():
    def surprise(p):
        return np.where(p < 0.1, np.inf, -p)

    probs, labels = classifier(2000)
    with pytest.warns(UserWarning, match="scores are infinite") as caught:
        conformal.by_class(conformal.calibrate(probs, labels, 0.02, surprise))
    assert len(caught) == 2
    assert not any("calibration points" in str(each.message) for each in caught)
