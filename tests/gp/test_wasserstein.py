"""The Wasserstein-2 kernel, and the DistGP activation that is built on it."""

import haiku as hk
import jax
import numpy as np
import pytest
from compiling import quick_jit
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.gaussian_process.kernels import RBF

from helpers import gp
from helpers.gp import Gaussians


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64():
        yield


def random_gaussians(seed, *shape):
    rng = np.random.default_rng(seed)
    return Gaussians(rng.normal(size=shape), rng.gamma(1.0, size=shape))


def activation(outputs, inducing, **options):
    layer = hk.transform(lambda x: gp.DistGPActivation(outputs, inducing=inducing, **options)(x))
    apply = quick_jit(hk.without_apply_rng(layer).apply)
    return lambda params, x: jax.device_get(apply(params, x))


def parameters(z, m, r, variance=1.0, lengthscale=(1.0,)):
    arrays = {"z": z, "q_mean": m, "q_factor": r}
    arrays |= {"log_variance": np.log(variance), "log_lengthscale": np.log(lengthscale)}
    return {"dist_gp_activation": {name: np.array(a, float) for name, a in arrays.items()}}


ONE_POINT = parameters(z=[[0, 1]], m=[[2]], r=[[[0.5]]])


def test_the_distance_is_that_between_quantile_functions():
    assert gp.wasserstein(Gaussians([[0.0]], [[1.0]]), Gaussians([[3.0]], [[25.0]])) == 5
    u = (np.arange(200_000) + 0.5) / 200_000
    gap = stats.norm(0.3, 2).ppf(u) - stats.norm(-1, 0.5).ppf(u)
    ours = gp.wasserstein(Gaussians([[0.3]], [[4.0]]), Gaussians([[-1.0]], [[0.25]]))
    assert_allclose(ours**2, np.mean(gap**2), rtol=1e-5)


def test_the_distance_has_a_finite_gradient_at_zero():
    p = Gaussians(np.array([[1.0]]), np.array([[4.0]]))
    assert quick_jit(jax.grad(lambda q: gp.wasserstein(p, q).sum()))(p).mean == 0


@pytest.mark.parametrize("shared", [0.0, 2.5])
def test_with_equal_variances_the_kernel_is_the_rbf_kernel_on_the_means(shared):
    p, ell = random_gaussians(0, 30, 3), [0.5, 1, 2]
    p = p._replace(variance=np.full((30, 3), shared))
    ours = gp.wasserstein_kernel(p, p, variance=1.7, lengthscale=ell)
    assert_allclose(ours, 1.7 * RBF(ell)(p.mean), atol=1e-12)


def test_the_kernel_is_the_rbf_kernel_on_means_and_standard_deviations():
    p, ell = random_gaussians(0, 30, 3), [0.5, 1, 2]
    ours = gp.wasserstein_kernel(p, p, lengthscale=ell)
    assert_allclose(ours, RBF(2 * ell)(np.hstack([p.mean, p.variance**0.5])), atol=1e-12)
    assert np.linalg.eigvalsh(ours).min() > -1e-12


def test_one_inducing_gaussian_by_hand():
    x = Gaussians(np.array([[1.0]]), np.array([[4.0]]))
    f = activation(1, 1, hidden=False)(ONE_POINT, x)
    assert_allclose(gp.wasserstein_kernel(x, Gaussians([[0.0]], [[1.0]])), 0.367879, atol=1e-6)
    assert_allclose(f.mean, 0.735759, atol=1e-6)
    assert_allclose(f.distributional[0], 0.864665, atol=1e-6)
    assert_allclose(f.variance - f.distributional[0], 0.033834, atol=1e-6)
    assert_allclose(gp.total_kl(ONE_POINT), 2.318147, atol=1e-6)
    assert_allclose(activation(1, 1)(ONE_POINT, x).mean, 1 + 0.735759, atol=1e-6)


def test_an_input_whose_variance_grows_becomes_unfamiliar():
    x = Gaussians(np.zeros((4, 1)), np.array([[1.0], [4], [9], [1e4]]))
    share = activation(1, 1)(ONE_POINT, x).distributional[0]
    assert_allclose(share, 1 - np.exp(-((x.variance[:, 0] ** 0.5 - 1) ** 2)), atol=1e-9)


def test_the_activation_moves_no_further_than_its_bounds():
    rng = np.random.default_rng(0)
    m, r = rng.normal(size=(6, 3)), np.tril(rng.normal(size=(3, 6, 6)))
    params = parameters(np.abs(rng.normal(size=(6, 4))), m, r, 2.0, [0.8, 1.5])
    p = random_gaussians(1, 5000, 2)
    q = Gaussians(p.mean + 0.1 * rng.normal(size=(5000, 2)), p.variance * rng.uniform(0.8, 1.2))
    apply = activation(3, 6, hidden=False)
    f, g = (apply(params, x) for x in (p, q))
    d = np.linalg.norm(np.hstack([p.mean - q.mean, p.std - q.std]), axis=1, keepdims=True)
    moved = 2.0**0.5 * d / 0.8
    of_means = np.abs(f.mean - g.mean) / (np.linalg.norm(m, axis=0) * moved)
    of_stds = np.abs(f.std - g.std) / (np.maximum(1, np.linalg.norm(r, 2, axis=(1, 2))) * moved)
    for ratio in of_means, of_stds:
        assert 0.2 < ratio.max() <= 1
