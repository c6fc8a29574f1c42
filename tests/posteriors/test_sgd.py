from functools import partial

import numpy as np
import pytest
from interrupting import interrupted
from scipy.special import softmax
from simulate import logistic
from sklearn.linear_model import LogisticRegression

from helpers import metrics, networks
from helpers.posteriors import SGD, ensemble, fit

LINEAR = networks.mlp(3, hidden=())


@pytest.mark.parametrize(("batch_size", "epochs"), [(30, 400), (500, 2000)])
def test_sgd_finds_the_mode_of_the_summed_posterior(batch_size, epochs):
    x, y = logistic(200)
    settings = SGD(epochs=epochs, prior_precision=5.0, batch_size=batch_size)
    layer = fit(settings, LINEAR, (x, y), progress=False).weights()[0]["linear"]
    # A column of ones, so that the prior covers the bias too.
    peer = LogisticRegression(C=1 / 5.0, fit_intercept=False, tol=1e-8).fit(np.c_[x, [1] * 200], y)
    np.testing.assert_allclose(np.vstack([layer["w"], layer["b"]]), peer.coef_.T, atol=0.02)


def test_steps_follow_the_papers_recursion():
    x, y = logistic(20)
    begun = fit(SGD(epochs=1), LINEAR, (x, y), progress=False)
    layer = begun.weights()[0]["linear"]
    X, w, m = np.c_[x, [1] * 20], np.vstack([layer["w"], layer["b"]]), 0
    for t in range(4):
        m = 0.9 * m + X.T @ (np.eye(3)[y] - softmax(X @ w, axis=1)) - 2.0 * w
        w = w + 0.01 * (1 + np.cos(np.pi * t / 4)) / 2 * m
    settings = SGD(epochs=4, step_size=0.01, prior_precision=2.0)
    layer = fit(settings, LINEAR, (x, y), start=begun, progress=False).weights()[0]["linear"]
    np.testing.assert_allclose(np.vstack([layer["w"], layer["b"]]), w, atol=1e-5)


def test_the_most_accurate_checkpoint_is_kept_and_a_tie_goes_to_the_lower_nll(
    monkeypatch, tmp_path
):
    validation = logistic(50, seed=1)
    options = {"validation": validation, "folder": tmp_path, "progress": False}
    go = partial(fit, SGD(epochs=7, validate_every=2), LINEAR, logistic(200), **options)
    with interrupted("fit.json", 1):
        go()
    accuracies = iter([0.5, 0.9, 0.9, 0.7])
    monkeypatch.setattr(metrics, "accuracy", lambda *_: next(accuracies))
    sgd = go()
    nlls = {row["epoch"]: row["validation_nll"] for row in sgd.history if "validation_nll" in row}
    assert list(nlls) == [2, 4, 6, 7]
    assert nlls[2] > nlls[4] > nlls[6] > nlls[7]
    assert metrics.nll(sgd.predict(validation[0]), validation[1]) == nlls[6]


def test_an_ensemble_averages_its_members_probabilities():
    x, y = logistic(100)
    members = [fit(SGD(epochs=2), LINEAR, (x, y), seed=s, progress=False) for s in range(3)]
    each = np.stack([member.predict(x) for member in members])
    assert np.ptp(each, axis=0).max() > 0.1
    np.testing.assert_array_equal(ensemble(members).predict_samples(x), each)
    np.testing.assert_allclose(ensemble(members).predict(x), each.mean(axis=0))
    with pytest.raises(ValueError, match="differ in their number of samples"):
        ensemble([members[0], ensemble(members)])
    with pytest.raises(ValueError, match="members is"):
        ensemble([])
