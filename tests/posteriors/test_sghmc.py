import gc
import tempfile

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC
from simulate import logistic

from helpers import networks
from helpers.posteriors import SGHMC, SGHMCKernel, fit

KEY = jax.random.PRNGKey(0)


def draw(kernel, *data, steps=4000, warmup=1000, **options):
    mcmc = MCMC(kernel, num_warmup=warmup, num_samples=steps, progress_bar=False, **options)
    mcmc.run(KEY, *data)
    return mcmc


def gaussians(precision):
    return lambda: numpyro.sample("w", dist.Normal(0, precision**-0.5).expand([1000]).to_event())


@pytest.mark.parametrize(
    ("a", "step", "friction", "temperature", "variance"),
    [
        (1.0, 0.1, 0.1, 1.0, 1.027027),
        (1.0, 0.01, 0.1, 1.0, 1.002639),
        (4.0, 0.25, 1.0, 1.0, 0.5),  # SGLD, at a step so long that the variance doubles
        (1.0, 0.1, 0.1, 0.5, 0.513514),
    ],
)
def test_exact_stationary_variance(a, step, friction, temperature, variance):
    kernel = SGHMCKernel(gaussians(a), step_size=step, friction=friction, temperature=temperature)
    assert np.var(draw(kernel, steps=8000).get_samples()["w"]) == pytest.approx(variance, rel=0.006)


@pytest.mark.parametrize("temperature", [1.0, 0.25])
def test_the_preconditioned_chain_reads_its_own_temperature(temperature):
    kernel = SGHMCKernel(gaussians(100), step_size=1e-3, temperature=temperature, precondition=True)
    state = draw(kernel, steps=1).last_state
    assert kernel.kinetic_temperature(state) == pytest.approx(temperature, rel=0.15)


@pytest.mark.parametrize("step_size", [1e-4, 1e-2])
def test_the_preconditioner_leaves_the_variance_exact(step_size):
    kernel = SGHMCKernel(gaussians(1.0), step_size=step_size, precondition=True)
    w = draw(kernel, steps=20_000, warmup=10_000, thinning=100).get_samples()["w"]
    assert np.var(w) == pytest.approx(1, rel=0.02)


def test_noiseless_steps_follow_the_papers_recursion():
    def model():
        numpyro.sample("w", dist.Normal(0, 0.5))

    papers = {"precondition": True, "keep_adapting": True, "initial_v": 0.0}
    kernel = SGHMCKernel(model, step_size=0.01, cycle_steps=4, temperature=0.0, **papers)
    mcmc = MCMC(kernel, num_warmup=3, num_samples=117, progress_bar=False)
    mcmc.run(KEY, init_params={"w": 1.0})
    w, m, v, path = 1.0, 0.0, 0.0, []
    for t in range(120):  # beyond the step at which the mass would be frozen
        epsilon = 0.01 * (1 + np.cos(np.pi * (max(t - 3 - 1, 0) % 4) / 4)) / 2
        v = 0.99 * v + 0.01 * (4 * w) ** 2
        m = 0.9 * m - np.sqrt(epsilon) * 4 * w
        w += np.sqrt(epsilon) * m / (1e-7 + np.sqrt(v))
        path.append(w)
    np.testing.assert_allclose(mcmc.get_samples()["w"], path[3:], atol=1e-5)


@pytest.mark.parametrize(
    ("steps", "options"),
    [
        (100_000, {"step_size": 1e-5, "batch_size": 20}),
        # So noisy a gradient makes the masses large, and the chain slow.
        (1_000_000, {"step_size": 1e-4, "batch_size": 2, "cycle_steps": 50, "precondition": True}),
    ],
)
def test_conjugate_gaussian_from_minibatches(steps, options):
    y = np.random.default_rng(0).normal(1, 1, (100, 50)).astype(np.float32)

    def model(y):
        mean = numpyro.sample("mean", dist.Normal(0, 20**-0.5).expand([50]).to_event())
        numpyro.sample("y", dist.Normal(mean, 1).to_event(1), obs=y)

    kernel = SGHMCKernel(model, **options)
    samples = draw(kernel, y, steps=steps, warmup=10_000, thinning=250).get_samples()["mean"]
    np.testing.assert_allclose(samples.mean(axis=0), y.sum(axis=0) / 120, atol=0.025)
    assert samples.var(axis=0).mean() == pytest.approx(1 / 120, rel=0.06)


@pytest.mark.parametrize("chain_method", ["vectorized", "sequential"])
def test_several_chains_of_a_positive_variable(chain_method):
    import arviz as az  # here, since two workers that import it at once race to write its cache

    def model(counts):
        rate = numpyro.sample("rate", dist.Gamma(2, 1))
        numpyro.sample("counts", dist.Poisson(rate), obs=counts)

    kernel = SGHMCKernel(model, step_size=0.005)
    mcmc = draw(kernel, jnp.array([0, 1, 2]), steps=40_000, num_chains=2, chain_method=chain_method)
    rate = np.asarray(mcmc.get_samples(group_by_chain=True)["rate"])
    # Gamma(5, 4). Without the Jacobian of the logarithm its mean would be 1.
    assert rate.mean() == pytest.approx(5 / 4, rel=0.03)
    assert az.rhat(rate) < 1.01
    assert (rate[0] != rate[1]).any()


def test_minibatches_need_one_row_per_example():
    with pytest.raises(ValueError, match="one row per example"):
        draw(SGHMCKernel(lambda x, y: None, step_size=1, batch_size=2), np.ones(4), np.ones(5))


def test_a_plate_that_would_scale_the_batch_again_is_refused():
    def model(y, size):
        mean = numpyro.sample("mean", dist.Normal())
        with numpyro.plate("n", size, subsample_size=len(y)):
            numpyro.sample("y", dist.Normal(mean), obs=y)

    kernel, data = SGHMCKernel(model, step_size=1e-4, batch_size=5), (np.ones(50),)
    with pytest.raises(ValueError, match="scaled up twice"):
        kernel.init(KEY, 0, None, data, {"size": 50})
    with pytest.raises(ValueError, match="init_params has"):
        kernel.init(KEY, 0, {"maen": 0.0}, data, {"size": 5})


def test_samples_live_on_disk_and_go_with_the_posterior(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    network, (x, y) = networks.mlp(3, hidden=[200, 200]), logistic(20)

    def bytes_in_memory():
        gc.collect()
        return sum(array.nbytes for array in jax.live_arrays())

    before = bytes_in_memory()
    settings = SGHMC(epochs=65, step_size=1e-5, burn_in_epochs=4, sample_every=2)
    sghmc = fit(settings, network, (x, y), progress=False)
    assert sghmc.predict_samples(x).shape == (30, 20, 3)
    files = sorted(tmp_path.rglob("*.npz"))
    assert [int(file.stem[-5:]) for file in files] == list(range(6, 65, 2))
    assert bytes_in_memory() - before < 4 * files[0].stat().st_size
    del sghmc
    gc.collect()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("prefill", "low", "high"), [(True, 0, 0.01), (False, 4, 5)])
def test_prefill_stops_the_first_step_throwing_weights_with_no_gradient(prefill, low, high):
    def network(x):
        hk.get_parameter("idle", [2000], init=jnp.zeros)
        return hk.Linear(3)(x)

    settings = SGHMC(epochs=1, step_size=1e-5, prefill=prefill)
    params, _ = fit(settings, network, logistic(20), progress=False).weights()
    assert low < params["~"]["idle"].std() < high
