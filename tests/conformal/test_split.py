import tracemalloc
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mapie.classification import SplitConformalClassifier
from scipy import stats
from simulate import classifier
from sklearn.base import BaseEstimator, ClassifierMixin

from helpers import conformal, metrics

SCORES = ["thr", "aps", "raps", "saps"]
seeds = st.integers(0, 2**32)


def at(threshold, classes, score="aps", **more):
    return conformal.Calibrated(
        threshold=threshold, score=score, alpha=0.1, classes=classes, **more
    )


@pytest.mark.parametrize("score", SCORES)
def test_number_covered_is_beta_binomial(score):
    n, n_test, k, trials = 29, 40, 27, 1500
    covered = []
    for trial in range(trials):
        p, y = classifier(n + n_test, seed=trial, temperature=0.5)
        fitted = conformal.calibrate(p[:n], y[:n], 0.1, score, seed=trial)
        covered.append(fitted.predict(p[n:], seed=trial)[np.arange(n_test), y[n:]].sum())

    def p_value(rank):
        expected = stats.betabinom(n_test, rank, n + 1 - rank).cdf(np.arange(27, n_test + 1))
        counts = np.bincount(np.maximum(covered, 27) - 27, minlength=14)
        return stats.chisquare(counts, trials * np.diff(expected, prepend=0)).pvalue

    assert p_value(k) > 0.001
    assert max(p_value(k - 1), p_value(k + 1)) < 1e-9  # one rank off would not pass


@given(seeds, st.sampled_from(SCORES), st.permutations(range(5)))
def test_permuting_classes_permutes_sets(seed, score, order):
    p, y = classifier(80, seed=seed)
    renamed = np.argsort(order)[y]
    sets = conformal.calibrate(p[:40], y[:40], 0.2, score).predict(p[40:], seed=1)
    fitted = conformal.calibrate(p[:40, order], renamed[:40], 0.2, score)
    np.testing.assert_array_equal(fitted.predict(p[40:, order], seed=1), sets[:, order])
    np.testing.assert_array_equal(
        conformal.credible_sets(p[:, order], 0.2), conformal.credible_sets(p, 0.2)[:, order]
    )


@given(seeds, st.sampled_from(SCORES), st.floats(0.03, 0.97), st.floats(0.03, 0.97))
def test_sets_are_nested_in_alpha(seed, score, a, b):
    p, y = classifier(80, seed=seed)
    alphas = sorted([a, b])
    large, small = (conformal.calibrate(p[:40], y[:40], x, score).predict(p, 1) for x in alphas)
    assert (large >= small).all()
    large, small = (conformal.credible_sets(p, x) for x in alphas)
    assert (large >= small).all()


def constant_rows(n, seed):
    row = [0.96, 0.03, 0.01]
    return np.tile(row, (n, 1)), np.random.default_rng(seed).choice(3, n, p=row)


@pytest.mark.parametrize(("randomise", "coverage"), [(True, 0.90), (False, 0.96)])
def test_aps_needs_its_random_number_to_hit_the_level(randomise, coverage):
    fitted = conformal.calibrate(*constant_rows(100_000, 0), 0.1, randomise=randomise)
    p, y = constant_rows(100_000, 1)
    assert metrics.coverage(fitted.predict(p, seed=0), y) == pytest.approx(coverage, abs=0.004)


@pytest.mark.parametrize("seed", [None, np.random.default_rng(0)], ids=["no seed", "generator"])
def test_row_by_row_covers_as_well_as_one_batch(seed):
    # With identical rows, a repeated u would give a coverage of 0 or 0.96.
    fitted = conformal.calibrate(*constant_rows(100_000, 0), 0.1)
    p, y = constant_rows(6000, 1)
    sets = np.concatenate([fitted.predict([row], seed) for row in p])
    assert metrics.coverage(sets, y) == pytest.approx(0.9, abs=0.02)


def test_an_equal_seed_does_not_reuse_the_calibration_numbers():
    p, y = np.tile([1.0, 0.0], (999, 1)), np.zeros(999)  # each score is its u
    kept = [
        conformal.calibrate(p, y, 0.5, seed=s).predict(p, seed=s)[:, 0].sum() for s in range(20)
    ]
    assert np.std(kept) > 10  # with the same u it would be 500 every time


def test_seeds_repeat_and_no_seed_does_not():
    p = np.full((200, 2), 0.5)
    fitted = at(0.75, 2)
    np.testing.assert_array_equal(fitted.predict(p, seed=3), fitted.predict(p, seed=3))
    assert (fitted.predict(p) != fitted.predict(p)).any()


def test_empty_sets_and_the_opt_out():
    p, _ = constant_rows(100_000, 0)
    assert metrics.empty_rate(at(0.9, 3).predict(p, 0)) == pytest.approx(1 / 16, abs=0.003)
    assert (at(0.9, 3).predict(p, 0, allow_empty=False) == [True, False, False]).all()


@pytest.mark.parametrize(("temperature", "weaker"), [(0.4, "cred"), (3, "conformal")])
def test_the_union_keeps_the_guarantee_and_never_covers_less_than_cred(temperature, weaker):
    n = 20_000
    p, y = classifier(2 * n, temperature=temperature)
    fitted = conformal.calibrate(p[:n], y[:n], 0.1, "thr")
    p, y = p[n:], y[n:]
    union, error = fitted.predict(p, include_credible=True), np.sqrt(2 * 0.1 * 0.9 / n)
    parts = {"cred": conformal.credible_sets(p, 0.1), "conformal": fitted.predict(p)}
    assert metrics.coverage(union, y) > 0.9 - 3 * error
    # A set that holds both parts covers as often as either, whatever the labels are.
    np.testing.assert_array_equal(union, parts["cred"] | parts["conformal"])
    assert metrics.coverage(parts[weaker], y) < metrics.coverage(union, y) - 6 * error


def test_labels_of_zero_probability_stay_out():
    sets = at(0.8, 4).predict(np.tile([0.6, 0.4, 0, 0], (100_000, 1)), 0)
    np.testing.assert_allclose(sets.mean(axis=0), [1, 0.5, 0, 0], rtol=0.02)
    certain = np.tile([[0, 1, 0], [1e-12, 1, 1e-9]], (1000, 1))
    assert not at(0.9, 3).predict(certain, 0)[:, [0, 2]].any()


@pytest.mark.parametrize("score", ["thr", "aps"])
def test_a_threshold_of_one_warns_and_gives_full_sets(score):
    with pytest.warns(UserWarning, match="threshold is 1"):
        fitted = conformal.calibrate([[0, 1, 0]] * 20, [0] * 20, 0.1, score)
    p, _ = classifier(2000, classes=3)
    assert fitted.predict([[0, 1, 0], *p]).all()
    # These sum to 1.0000000000000002, which would put the last label above the threshold.
    assert replace(fitted, classes=4).predict([[0.56, 0.34, 0.1, 0]]).all()


def test_a_tie_at_the_threshold_is_kept():
    fitted = conformal.calibrate([[0.3, 0.6, 0.1]] * 9, [0] * 9, 0.1, "thr")
    assert fitted.predict([[0.2, 0.5, 0.3]]).tolist() == [[False, True, True]]


def test_too_few_points_give_full_sets():
    p, y = classifier(18)
    with pytest.warns(UserWarning, match="at least 19"):
        assert conformal.calibrate(p, y, 0.05).predict(p).all()


def test_a_class_may_be_absent_from_calibration():
    p, _ = classifier(20, classes=4)
    assert conformal.calibrate(p, [0, 3] * 10, 0.1).predict(p).shape == (20, 4)


def test_raps_and_saps_by_hand():
    def score(name, label, **options):
        p = [[0.25, 0.625, 0.125]]
        return conformal.calibrate(p, [label], 0.5, name, randomise=False, **options).threshold

    assert [score("raps", y, penalty=0.5, free_ranks=2) for y in range(3)] == [0.875, 0.625, 1.5]
    assert [score("saps", y, penalty=0.5) for y in range(3)] == [1.125, 0.625, 1.625]


class Given(ClassifierMixin, BaseEstimator):
    """A classifier whose inputs are its probabilities."""

    def fit(self, p, y):
        self.classes_ = np.arange(p.shape[1])
        return self

    def predict_proba(self, p):
        return p

    def predict(self, p):
        return p.argmax(axis=1)


@pytest.mark.parametrize("source", ["simulated", "cifar10_hmc_probs.npz"])
@pytest.mark.parametrize("n", [500, 1000])
@pytest.mark.parametrize("alpha", [0.05, 0.01])
def test_thr_equals_mapie(reference_file, source, n, alpha):
    if source == "simulated":
        p, y = classifier(5000, classes=10)
    else:
        saved = np.load(reference_file(source))
        p, y = saved["probs"], saved["labels"]
    mapie = SplitConformalClassifier(Given().fit(p, y), 1 - alpha, "lac", prefit=True)
    theirs = mapie.conformalize(p[:n], y[:n]).predict_set(p[n:])[1][..., 0]
    ours = conformal.calibrate(p[:n], y[:n], alpha, "thr").predict(p[n:])
    np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("score", SCORES)
def test_memory_does_not_grow_as_calibration_times_test_size(score):
    p, y = classifier(25_000, classes=100)
    tracemalloc.start()
    conformal.calibrate(p[:5000], y[:5000], 0.1, score).predict(p[5000:])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6


@pytest.mark.parametrize("convert", [np.ndarray.tolist, jnp.asarray, pd.DataFrame])
def test_other_kinds_of_array_and_a_column_of_labels(convert):
    p, y = classifier(50)
    p = p.astype(np.float32)
    fitted = conformal.calibrate(convert(p), convert(y[:, None]), 0.1)
    assert fitted == conformal.calibrate(p, y, 0.1)
    np.testing.assert_array_equal(fitted.predict(convert(p), 0), fitted.predict(p, 0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"probs": [[2, -1, 0.5]] * 3}, r"probs\[0, 0\] is 2.*logits"),
        ({"probs": [[0.2, 0.2, 0.2]] * 3}, "Row 0 of probs sums to 0.6"),
        ({"probs": [[1, 0, 0], [1, 0, 0], [np.nan, 1, 0]]}, r"probs\[2, 0\] is NaN"),
        ({"probs": [0.2, 0.3, 0.5]}, r"shape \(n, K\), but has shape \(3,\)"),
        ({"probs": np.full((2, 3, 2), 0.5)}, "pass their average"),
        ({"probs": [[1, 0], [1], [0, 1]]}, "probs must be a rectangular array"),
        ({"labels": [1, 2, 3]}, r"labels\[2\] is 3.*subtract 1"),
        ({"labels": [0, -1, 2]}, r"labels\[1\] is -1"),
        ({"labels": [0.5, 1, 2]}, r"labels\[0\] is 0.5"),
        ({"labels": [0, np.nan, 2]}, r"labels\[1\] is NaN"),
        ({"labels": ["oak", "elm", "ash"]}, r"labels\[0\] is 'oak'"),
        ({"labels": [0, None, 1]}, r"labels\[1\] is None"),
        ({"labels": [0, 1]}, r"labels has shape \(2,\), but there are 3 rows"),
        ({"labels": np.eye(3)}, "one-hot"),
        *[({"alpha": a}, "alpha is") for a in (0, 1, 5, -0.1, np.nan, "0.1", None, [0.1], True)],
        ({"score": "lac"}, "score is 'lac'.*'thr'"),
        ({"rule": "linear"}, "rule is 'linear'"),
        ({"seed": -1}, "seed is -1"),
        ({"penalty": 0.1}, "'aps' has no penalty"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    good = {"probs": [[0.5, 0.3, 0.2]] * 3, "labels": [0, 1, 2], "alpha": 0.5}
    with pytest.raises(ValueError, match=message):
        conformal.calibrate(**good | change)


def test_predict_refuses_another_number_of_classes():
    with pytest.raises(ValueError, match="2 columns, but calibration had 3"):
        at(0.9, 3).predict([[0.5, 0.5]])


def test_calibration_split_is_a_partition():
    calibration, test = conformal.calibration_split(12, 4, seed=5)
    assert (len(calibration), len(test)) == (4, 8)
    assert sorted([*calibration, *test]) == list(range(12))
    assert set(calibration) != set(conformal.calibration_split(12, 4, seed=6)[0])
    with pytest.raises(ValueError, match="n_cal is 12"):
        conformal.calibration_split(12, 12)


@pytest.mark.parametrize("stored_as", [jnp.bfloat16, np.float32])
def test_a_bfloat16_softmax_calibrates_though_its_rows_miss_one(stored_as):
    rng = np.random.default_rng(0)
    e = np.exp(3 * rng.normal(size=(499, 10))).astype(jnp.bfloat16)
    probs, y = (e / e.sum(axis=1, keepdims=True)).astype(stored_as), rng.integers(10, size=499)
    exact = np.float64(probs)
    assert np.abs(exact.sum(axis=1) - 1).max() > 0.005
    expected = np.sort(1 - exact[np.arange(499), y])[249]
    assert conformal.calibrate(probs, y, 0.5, score="thr").threshold == expected
    with pytest.raises(ValueError, match="sums to"):  # no other numbers get that room
        conformal.calibrate(exact * (1 + 1e-6), y, 0.5)
