import tracemalloc

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax
from simulate import logistic

from helpers import metrics, networks
from helpers._core import progress as _progress
from helpers.posteriors import SGD, Laplace, fit, from_weights
from helpers.posteriors.laplace import probit

NETWORK = networks.mlp(3, hidden=[4])
TRAIN, VALIDATION = logistic(2500), logistic(200, seed=1)  # more rows than one partial sum
NEW = 3 * VALIDATION[0][:6]


@pytest.fixture(scope="module")
def sgd():
    return fit(SGD(epochs=10), NETWORK, TRAIN, progress=False)


def laplace(sgd, **settings):
    return fit(
        Laplace(**settings), NETWORK, TRAIN, validation=VALIDATION, start=sgd, progress=False
    )


class Dense:
    """The same approximation with whole matrices. theta is W, row by row, then b."""

    def __init__(self, sgd):
        self.first, last = jax.tree.map(np.float64, list(sgd.weights()[0].values()))
        self.theta = np.r_[last["w"].ravel(), last["b"]]
        phi = self.features(TRAIN[0])
        p = softmax(self.jacobians(TRAIN[0]) @ self.theta, axis=1)
        B = sum(np.diag(row) - np.outer(row, row) for row in p)
        self.hessian = np.zeros((15, 15))
        self.hessian[:12, :12], self.hessian[12:, 12:] = np.kron(phi.T @ phi / len(phi), B), B

    def features(self, x):
        h = x @ self.first["w"] + self.first["b"]
        return h / (1 + np.exp(-h))

    def jacobians(self, x):
        return np.array([np.kron([[*row, 1]], np.eye(3)) for row in self.features(x)])

    def logits(self, x, delta):
        J = self.jacobians(x)
        return J @ self.theta, J @ np.linalg.inv(self.hessian + delta * np.eye(15)) @ J.mT


@pytest.mark.parametrize("delta", [0.01, 1.0, 5.0])
def test_probit_equals_the_dense_calculation(sgd, delta):
    f, covariance = Dense(sgd).logits(NEW, delta)
    expected = softmax(f / np.sqrt(1 + np.pi / 8 * covariance.diagonal(0, 1, 2)), axis=1)
    np.testing.assert_allclose(
        laplace(sgd, prior_precision=delta, link="probit").predict(NEW), expected, atol=1e-5
    )


def test_equals_the_autodiff_hessian_where_the_factorisation_is_exact():
    # Opposite features and a zero first row of W give every example the same p.
    x = np.float32([[2, 1], [-2, 1], [0.5, 1], [3, 1]])
    W = jnp.array([[0, 0, 0], [0.5, -1, 0.2]])

    def network(x):
        return hk.Linear(3, with_bias=False, w_init=lambda *_: W)(x)

    def energy(w):
        return -jax.nn.log_softmax(x @ w.reshape(2, 3))[:, 0].sum() + 0.7 / 2 * (w**2).sum()

    start = fit(SGD(epochs=1, step_size=1e-20), network, (x, [0] * 4), progress=False)
    method = Laplace(prior_precision=0.7, link="probit")
    ours = fit(method, network, (x, [0] * 4), start=start, progress=False)
    J = np.array([np.kron(row[None], np.eye(3)) for row in NEW])
    v = (J @ np.linalg.inv(jax.hessian(energy)(W.ravel())) @ J.mT).diagonal(0, 1, 2)
    expected = softmax(NEW @ W / np.sqrt(1 + np.pi / 8 * v), axis=1)
    np.testing.assert_allclose(ours.predict(NEW), expected, atol=1e-5)


def test_samples_have_the_dense_covariance_and_the_mc_link_averages_them(sgd):
    mc = laplace(sgd, prior_precision=1.0, draws=4000)
    samples = mc.predict_samples(NEW)
    np.testing.assert_allclose(mc.predict(NEW), samples.mean(axis=0))
    np.testing.assert_allclose(mc.predict(NEW[2:3]), mc.predict(NEW)[2:3], atol=1e-6)
    f, covariance = Dense(sgd).logits(NEW, 1.0)
    log_odds, contrast = np.log(samples[..., 0] / samples[..., 1]), np.array([1, -1, 0])
    np.testing.assert_allclose(log_odds.var(axis=0), contrast @ covariance @ contrast, rtol=0.08)
    np.testing.assert_allclose(log_odds.mean(axis=0), f @ contrast, atol=0.03)


def test_evidence_tuning_finds_the_dense_maximum(sgd):
    dense, deltas = Dense(sgd), np.logspace(-2, 3, 2001)
    log_dets = [np.linalg.slogdet(dense.hessian / d + np.eye(15))[1] for d in deltas]
    best = deltas[np.argmin(log_dets + deltas * (dense.theta**2).sum())]
    used = laplace(sgd, prior_precision="evidence").history[0]["prior_precision"]
    assert used == pytest.approx(best, rel=0.005)


def test_a_folder_is_not_claimed_by_a_fit_that_lacks_its_validation_set(sgd, tmp_path):
    method = Laplace(prior_precision="validation")
    with pytest.raises(ValueError, match="pass validation="):
        fit(method, NETWORK, TRAIN, start=sgd, folder=tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_validation_tuning_beats_other_precisions(sgd):
    def nll(delta):
        return metrics.nll(
            laplace(sgd, prior_precision=delta).predict(VALIDATION[0]), VALIDATION[1]
        )

    assert nll("validation") <= min(map(nll, np.logspace(-4, 4, 100)[::9])) + 1e-12
    with pytest.raises(ValueError, match="pass validation="):
        fit(Laplace(prior_precision="validation"), NETWORK, TRAIN, start=sgd)


def test_probit_by_hand_and_its_limit(sgd):
    f = np.array([[4.0, 0.0]])
    assert probit(f, 0 * f)[0, 0] == pytest.approx(0.982, abs=5e-4)
    assert probit(f, 0 * f + 24 / np.pi)[0, 0] == pytest.approx(0.881, abs=5e-4)
    certain = laplace(sgd, prior_precision=1e12)
    np.testing.assert_allclose(certain.predict(NEW), sgd.predict(NEW), atol=1e-6)
    assert certain.history[0]["prior_precision"] == 1e12


def last_layer(W, x, **settings):
    def network(x):
        return hk.Linear(W.shape[1], with_bias=False)(x)

    start = from_weights(network, {"linear": {"w": W}})
    return fit(Laplace(**settings), network, (x, [0] * len(x)), start=start, progress=False)


def test_a_dead_feature_keeps_its_prior_variance():
    W, x = np.array([[0.0, 0], [3, 0]]), [[1.0, 0], [2, 0]]
    fitted = last_layer(W, x, prior_precision=4.0, link="probit")
    assert np.isfinite(fitted.predict([[1.0, 0]])).all()
    expected = softmax(np.array([[3, 0]]) / np.sqrt(1 + np.pi / 8 * 0.25))
    np.testing.assert_allclose(fitted.predict([[0.0, 1]]), expected)
    with pytest.raises(ValueError, match="prior_precision is 0"):
        Laplace(prior_precision=0)


def test_a_thousand_classes_need_no_jacobian():
    rng = np.random.default_rng(0)
    x, W = rng.standard_normal((32, 64)), rng.standard_normal((64, 1000)) / 8
    tracemalloc.start()
    assert last_layer(W, x).predict(x).shape == (32, 1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


@pytest.mark.parametrize("is_laplace", [False, True])
def test_predicting_takes_under_three_times_the_memory_of_its_result(is_laplace, monkeypatch):
    monkeypatch.setattr(_progress, "_cores", lambda: 1)
    rng = np.random.default_rng(0)
    x, W = rng.standard_normal((50_000, 8), np.float32), rng.standard_normal((8, 200))
    posterior = last_layer(W, x[:128])
    if not is_laplace:
        posterior = from_weights(lambda x: hk.Linear(200, with_bias=False)(x), *posterior.weights())
    tracemalloc.start()
    probs = posterior.predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * probs.nbytes
    np.testing.assert_allclose(probs[-200:], posterior.predict(x[-200:]), rtol=1e-5)


@pytest.mark.parametrize(
    "network",
    [
        lambda x: jax.nn.log_softmax(hk.Linear(3)(x)),
        lambda x: x @ hk.get_parameter("w", (2, 3), init=jnp.ones),
    ],
)
def test_the_network_must_end_in_a_dense_layer(network):
    start = fit(SGD(epochs=1), network, TRAIN, progress=False)
    with pytest.raises(ValueError, match=r"output of an hk\.Linear"):
        fit(Laplace(), network, TRAIN, start=start)
