"""Each method's *default* settings, against posteriors that are known in closed form."""

import haiku as hk
import jax
import numpy as np
import pytest
from mlxtend.data import autompg_data
from numpy.testing import assert_array_equal
from scipy.special import softmax
from scipy.stats import zscore
from simulate import logistic

from helpers.posteriors import MFV, SGD, SGHMC, Laplace, fit, from_weights, load


def linear(x):
    return hk.Linear(3)(x)


def line(x):
    return hk.Linear(1, with_bias=False)(x)


def weights(posterior):
    return np.array([posterior.weights(s)[0]["linear"]["w"] for s in range(len(posterior))])


@pytest.mark.parametrize("method", [MFV(epochs=40), SGHMC(epochs=40)])
def test_a_weight_that_the_data_never_touch_gets_its_prior(method):
    x, y = logistic(2000)
    posterior = fit(method, linear, (np.c_[x, np.zeros((2000, 100))], y), progress=False)
    assert np.mean(weights(posterior)[:, 2:] ** 2) == pytest.approx(1 / 5, rel=0.05)


@pytest.mark.parametrize("method", [MFV, SGHMC])
@pytest.mark.parametrize(("noise", "epochs"), [(0.5, 40), (0.1, 200)])
def test_bayesian_linear_regression(method, noise, epochs):
    rng, n, d = np.random.default_rng(0), 2000, 30
    x = rng.normal(size=(n, d))
    y = x @ rng.normal(size=d) / d**0.5 + noise * rng.normal(size=n)
    sigma2 = np.linalg.lstsq(x, y)[1][0] / (n - d)  # so many rows fix it to within 3%
    covariance = np.linalg.inv(x.T @ x / sigma2 + 5 * np.eye(d))
    mean = covariance @ x.T @ y / sigma2
    posterior = fit(method(epochs=epochs), line, (x, y), likelihood="gaussian", progress=False)
    z = (weights(posterior)[..., 0] - mean) / np.diag(covariance) ** 0.5
    assert np.mean(z**2) == pytest.approx(1, abs=0.15)
    assert np.mean(z.mean(axis=0) ** 2) < 0.2


def test_a_frozen_chain_stays_stable_as_a_networks_noise_shrinks():
    def network(x):
        return hk.nets.MLP([32, 1], activation=jax.nn.tanh)(x)

    cars, mpg = autompg_data()
    rows = np.random.default_rng(1).permutation(np.flatnonzero(cars[:, 5] < 78))[:100]
    x = np.c_[cars[rows, :6], cars[rows, 6] == 2, cars[rows, 6] == 3]
    task = {"train": (zscore(x), zscore(mpg[rows])), "likelihood": "gaussian", "progress": False}
    shared = {"prior_precision": 1, "batch_size": 100}
    start = fit(SGD(epochs=250, step_size=1e-3, **shared), network, seed=10, **task)
    method = SGHMC(epochs=900, burn_in_epochs=300, sample_every=60, **shared)
    history = fit(method, network, start=start, seed=10, **task).history
    assert max(row["kinetic_temperature"] for row in history[300:]) < 1.5  # unstable, it reaches 6


def test_mfv_reaches_a_mean_that_is_far_from_its_start():
    def two_classes(x):
        return hk.Linear(2, with_bias=False)(x)

    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 1))
    y = 8 * x[:, 0] + rng.logistic(size=4000) > 0
    # The posterior of the two weights' difference, whose prior is N(0, 2 / 5), on a grid.
    slopes = np.linspace(4, 10, 601)
    energy = np.logaddexp(0, -np.where(y, 1, -1)[:, None] * x * slopes).sum(0) + 5 * slopes**2 / 4
    exact = softmax(-energy) @ slopes
    posterior = fit(MFV(epochs=200), two_classes, (x, y), progress=False)
    assert np.diff(weights(posterior)).mean() == pytest.approx(exact, abs=0.1)


def test_mfv_keeps_its_last_epoch_whatever_the_validation_data_say():
    (x, y), method = logistic(200), MFV(epochs=30)
    misled = fit(method, linear, (x, y), validation=(x, (y + 1) % 3), progress=False)
    assert_array_equal(misled.predict(x), fit(method, linear, (x, y), progress=False).predict(x))


def test_laplace_takes_the_prior_that_its_start_was_trained_with(tmp_path):
    def precision(start, **options):
        posterior = fit(Laplace(**options), linear, train, start=start, progress=False)
        return posterior.history[0]["prior_precision"]

    train = logistic(200)
    sgd = fit(SGD(epochs=20, prior_precision=0.7), linear, train, progress=False)
    sgd.save(tmp_path / "sgd")
    assert precision(sgd) == precision(load(tmp_path / "sgd", linear)) == 0.7
    unknown = from_weights(linear, *sgd.weights())
    assert precision(unknown) == precision(sgd, prior_precision="evidence") != 0.7
