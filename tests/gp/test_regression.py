"""Exact and sparse regression, against worked values, scikit-learn and dense linear algebra."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from compiling import quick_jit
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel

from helpers import gp

THREE = gp.ExactGP([[-1.0], [0.0], [1.5]], [0.5, -0.3, 1.0], noise=0.1)
EVIDENCE = -3.732799

rng = np.random.default_rng(0)
X, NEW, Z = rng.normal(size=(20, 2)), 2 * rng.normal(size=(20, 2)), rng.normal(size=(5, 2))
Y = np.sin(X @ rng.normal(size=(2, 3))) + 0.3 * rng.normal(size=(20, 3))
NOISE = rng.uniform(0.05, 0.5, size=(20, 3))
KERNEL = {"variance": 1.7, "lengthscale": np.array([0.8, 1.9])}
PEERS_KERNEL = ConstantKernel(KERNEL["variance"]) * RBF(KERNEL["lengthscale"])
MODEL = gp.ExactGP(X, Y, noise=NOISE, **KERNEL)
ANY_Q = gp.SparseGP(Z, rng.normal(size=(5, 3)), np.tril(rng.normal(size=(3, 5, 5))), **KERNEL)

predict, kl_of = quick_jit(gp.SparseGP.predict), quick_jit(gp.SparseGP.kl)


@quick_jit
def elbo(q, x, y, noise):
    return gp.gaussian_elbo(q.predict(x), y, noise=noise, kl=q.kl())


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64(True):
        yield


def test_three_points_give_the_worked_evidence_and_posterior():
    f = THREE.predict([[0.5]])
    found = THREE.log_evidence(), f.mean.item(), f.variance.item()
    assert_allclose(found, [EVIDENCE, 0.009115, 0.154915], atol=1e-6)


@pytest.mark.parametrize("noise", [0.2, NOISE[:, 0], NOISE], ids=["one", "by point", "by target"])
def test_exact_regression_agrees_with_scikit_learn(noise):
    model = replace(MODEL, noise=noise)
    f, evidence = jax.device_get(model.predict(NEW)), 0
    for c, alpha in enumerate(np.broadcast_to(np.transpose(noise), Y.T.shape)):
        peer = GaussianProcessRegressor(PEERS_KERNEL, alpha=alpha.copy(), optimizer=None)
        mean, std = peer.fit(X, Y[:, c]).predict(NEW, return_std=True)
        assert_allclose([f.mean[:, c], f.variance[:, c]], [mean, std**2], atol=1e-10)
        evidence += peer.log_marginal_likelihood_value_
    assert_allclose(model.log_evidence(), evidence, rtol=1e-10)


def test_maximising_the_evidence_finds_scikit_learns_kernel():
    def evidence(logs, key):
        variance, lengthscale = jnp.exp(logs[0]), jnp.exp(logs[1:])
        return gp.ExactGP(
            X, Y, noise=0.1, variance=variance, lengthscale=lengthscale
        ).log_evidence()

    logs, history = gp.maximise(evidence, PEERS_KERNEL.theta)
    peer = GaussianProcessRegressor(PEERS_KERNEL, alpha=0.1).fit(X, Y)
    assert_allclose(logs, peer.kernel_.theta, atol=1e-3)
    assert_allclose(history[-1], peer.log_marginal_likelihood_value_, atol=1e-6)


def test_inducing_points_on_the_data_make_the_sparse_gp_exact():
    q = THREE.sparse(THREE.x)
    f = predict(q, np.array([[0.5]]))
    found = [part.item() for part in (*f, f.variance)]
    assert_allclose(found, [0.009115, 0.066614, 0.088300, 0.154915], atol=1e-6)
    assert_allclose(elbo(q, THREE.x, THREE.y, 0.1), EVIDENCE, atol=1e-6)


def test_no_other_inducing_points_or_q_give_a_higher_elbo():
    rng = np.random.default_rng(1)
    for _ in range(20):
        best = jax.device_get(THREE.sparse(rng.uniform(-2, 2, (3, 1))))
        dm, dr = 0.05 * rng.normal(size=(3, 1)), 0.05 * rng.normal(size=(1, 3, 3))
        other = best._replace(m=best.m + dm, r=best.r + dr)
        low, high = (elbo(q, THREE.x, THREE.y, 0.1).item() for q in (other, best))
        assert low < high < EVIDENCE


def test_the_optimal_q_attains_the_collapsed_bound_with_noise_by_target():
    k_fu = PEERS_KERNEL(X, Z)
    q_ff = k_fu @ np.linalg.solve(PEERS_KERNEL(Z), k_fu.T)
    unexplained = np.diag(PEERS_KERNEL(X) - q_ff)
    bound = sum(
        multivariate_normal(cov=q_ff + np.diag(v)).logpdf(y) - (unexplained / v).sum() / 2
        for y, v in zip(Y.T, NOISE.T, strict=True)
    )
    assert_allclose(elbo(MODEL.sparse(Z), X, Y, NOISE), bound, rtol=1e-7)


def test_a_q_equal_to_the_prior_predicts_the_prior():
    prior = ANY_Q._replace(m=np.zeros((5, 3)), r=np.tile(np.eye(5), (3, 1, 1)))
    f = predict(prior, NEW)
    assert kl_of(prior) == 0
    assert_allclose(f.mean, 0)
    assert_allclose(f.variance, KERNEL["variance"], rtol=1e-12)


def test_variance_is_all_distributional_far_away_and_none_at_an_inducing_point():
    q = THREE.sparse(THREE.x)
    far = predict(q, np.array([[10.0]]))
    assert_allclose([far.distributional.item(), far.within.item()], [1, 0], atol=1e-12)
    jitter, rounding = 1e-10, 1e-14
    for z in THREE.x:
        assert 0 <= predict(q, z[None]).distributional.item() <= jitter + rounding


def test_distributional_variance_is_bounded_ignores_q_and_falls_with_more_inducing_points():
    v = np.asarray(predict(ANY_Q, NEW).distributional)
    assert ((v >= 0) & (v <= KERNEL["variance"])).all()
    assert_allclose(predict(MODEL.sparse(Z), NEW).distributional, v, atol=1e-12)
    fewer = ANY_Q._replace(z=Z[:4], m=ANY_Q.m[:4], r=ANY_Q.r[:, :4, :4])
    rise = np.asarray(predict(fewer, NEW).distributional) - v
    assert rise.min() > -1e-12
    assert rise.max() > 0


def test_whitened_and_unwhitened_forms_agree():
    k_uu, k_fu = PEERS_KERNEL(Z), PEERS_KERNEL(NEW, Z)
    factor, weights = np.linalg.cholesky(k_uu), np.linalg.solve(k_uu, k_fu.T).T
    f, kl = predict(ANY_Q, NEW), 0
    for c in range(3):
        m_u, s_u = factor @ ANY_Q.m[:, c], factor @ ANY_Q.r[c] @ ANY_Q.r[c].T @ factor.T
        covariance = PEERS_KERNEL(NEW) - weights @ (k_uu - s_u) @ weights.T
        assert_allclose(np.asarray(f.mean)[:, c], weights @ m_u, atol=1e-6)
        assert_allclose(np.asarray(f.variance)[:, c], np.diag(covariance), atol=1e-6)
        cross = np.trace(np.linalg.solve(k_uu, s_u)) / 2 - multivariate_normal(cov=k_uu).logpdf(m_u)
        kl += cross - multivariate_normal(cov=s_u).entropy()
    assert_allclose(kl_of(ANY_Q), kl, rtol=1e-8)


def test_minibatch_elbos_average_to_the_whole():
    f, kl = jax.device_get(predict(ANY_Q, X)), kl_of(ANY_Q)
    parts = [
        gp.gaussian_elbo(gp.Marginals(*(a[i] for a in f)), Y[i], noise=NOISE[i], kl=kl, n=20)
        for i in np.split(np.arange(20), 4)
    ]
    assert_allclose(np.mean(parts), elbo(ANY_Q, X, Y, NOISE), rtol=1e-12)


def test_float32_and_pandas_give_the_same_answer():
    with jax.enable_x64(False):
        model = gp.ExactGP(pd.DataFrame(THREE.x), pd.Series(THREE.y[:, 0]), noise=0.1)
        evidence = model.log_evidence()
    assert evidence.dtype == np.float32
    assert_allclose(evidence, EVIDENCE, rtol=1e-5)


def test_a_singular_kernel_matrix_fails_aloud():
    model = replace(THREE, x=np.zeros((3, 1)), noise=1e-30)
    with pytest.raises(FloatingPointError, match="Cholesky"):
        model.log_evidence()
    with pytest.raises(FloatingPointError, match="Cholesky"):
        model.predict([[0.5]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": [1.0, 2.0, 3.0]}, r"x has shape \(3,\).*x\[:, None\]"),
        ({"x": np.zeros((0, 1))}, "one or more points"),
        ({"y": [1.0, 2.0]}, r"y has shape \(2,\)"),
        ({"y": [1.0, np.nan, 2.0]}, r"y\[1\] is NaN"),
        ({"y": ["a", "b", "c"]}, "y must be a rectangular array"),
        ({"noise": 0}, "noise is 0"),
        ({"noise": [0.1, 0.1]}, r"noise has shape \(2,\)"),
        ({"variance": -1}, "variance is -1"),
        ({"variance": [1, 1]}, r"variance has shape \(2,\)"),
        ({"lengthscale": [1, 1]}, r"lengthscale \(2,\)"),
    ],
)
def test_a_bad_model_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        replace(THREE, **change)


def test_points_and_targets_of_the_wrong_shape_are_refused():
    with pytest.raises(ValueError, match=r"x has shape \(20, 2\), but must have \(n, 1\)"):
        THREE.predict(NEW)
    with pytest.raises(ValueError, match="z has shape"):
        THREE.sparse(Z)
    with pytest.raises(ValueError, match="one target for each output"):
        gp.gaussian_elbo(gp.Gaussians(Y, NOISE), Y[:, 0], noise=1, kl=0)
    with pytest.raises(ValueError, match="n is 0"):
        gp.gaussian_elbo(gp.Gaussians(Y, NOISE), Y, noise=1, kl=0, n=0)


@jax.enable_x64(False)
def test_unix_times_give_what_seconds_from_zero_do():
    seconds = 60 * np.arange(100.0)[:, None]
    y, times = np.sin(seconds[:, 0] / 360), 1.7e9 + seconds
    theirs = GaussianProcessRegressor(RBF(400.0), alpha=0.01, optimizer=None).fit(seconds, y)
    ours = gp.ExactGP(times, y, noise=0.01, lengthscale=400.0)
    for model in ours, ours.sparse(times[::3]):
        assert_allclose(
            model.predict(times + 30).mean[:, 0], theirs.predict(seconds + 30), atol=0.01
        )
    assert ours.log_evidence() == pytest.approx(theirs.log_marginal_likelihood(), abs=0.05)
    with pytest.raises(ValueError, match="Subtract their mean"):
        quick_jit(lambda z: gp.rbf(times, z))(times[::4])
