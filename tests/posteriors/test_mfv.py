from dataclasses import replace

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import SVI, TraceMeanField_ELBO
from simulate import logistic

from helpers import networks
from helpers.posteriors import MFV, fit
from helpers.posteriors.method import step
from helpers.posteriors.mfv import guide
from helpers.posteriors.model import network_model
from helpers.posteriors.network import Network
from helpers.posteriors.problem import make_problems
from helpers.posteriors.weights import Weights

KEY = jax.random.PRNGKey(0)


def test_conjugate_regression_gives_the_exact_mean_and_the_mean_field_variance():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40, 2)) @ [[1, 0.8], [0, 0.6]]
    y = X @ [1, -2] + rng.standard_normal(40)
    precision = X.T @ X + 5 * np.eye(2)

    def model():
        w = numpyro.sample("w", dist.Normal(0, 5**-0.5).expand([2]).to_event())
        numpyro.sample("y", dist.Normal(X @ w, 1).to_event(), obs=y)

    first = {"loc": {"w": jnp.zeros(2)}, "rho": {"w": jnp.full(2, -4.6)}}
    svi = SVI(
        model, guide, MFV(epochs=60_000, step_size=0.005)._optimiser(40), TraceMeanField_ELBO()
    )
    q = svi.run(KEY, 60_000, progress_bar=False, init_params=first).params
    np.testing.assert_allclose(q["loc"]["w"], np.linalg.solve(precision, X.T @ y), atol=0.01)
    # Mean field matches the precision's diagonal, not the (here larger) marginal variances.
    sigma = jax.nn.softplus(q["rho"]["w"])
    np.testing.assert_allclose(sigma, np.diag(precision) ** -0.5, rtol=0.03)


@pytest.mark.parametrize("batch_size", [1, 7, 100])
@pytest.mark.parametrize("seed", [0, 1])
def test_negative_elbo_is_the_summed_loss_plus_the_exact_kl(batch_size, seed):
    # Each example costs 0.7 whatever the weight, and KL(N(1, 1) || N(0, 1)) = 0.5.
    log_p = jnp.log(jnp.array([np.exp(-0.7), 1 - np.exp(-0.7)]))

    def constant(x):
        hk.get_parameter("w", (1, 1), init=jnp.ones)
        return jnp.tile(log_p, (len(x), 1))

    settings = MFV(epochs=1, step_size=1e-20, initial_sigma=1.0, prior_precision=1.0, draws=1)
    settings, train = replace(settings, batch_size=batch_size), (np.zeros((100, 1)), [0] * 100)
    history = fit(settings, constant, train, seed=seed, progress=False).history
    assert history[0]["loss"] == pytest.approx(70.5, abs=1e-4)


def test_a_far_weight_has_a_finite_log_prior_in_float32():
    start = Weights({"~/w": jnp.array([2.0])}, {})
    model = network_model(Network(lambda x: jnp.zeros((1, 2))), start, prior_precision=100.0, n=1)
    batch = jnp.zeros((1, 1)), jnp.zeros(1, int)
    seeded = numpyro.handlers.seed(model, 0)
    log_probs, _ = numpyro.infer.util.compute_log_probs(seeded, batch, {}, start.params)
    assert log_probs["~/w"] == pytest.approx(-198.616, abs=1e-3)


def test_the_steps_are_those_of_an_svi_that_numpyro_initialised():
    settings, batch = MFV(epochs=5, step_size=0.1), logistic(30)
    (job,) = make_problems(settings, Network(networks.mlp(3, hidden=())), batch)
    ours = settings.init(job)
    q, model = settings._kept(ours), network_model(job.network, job.start, 5.0, n=30)
    svi = SVI(model, guide, settings._optimiser(30), TraceMeanField_ELBO())
    theirs = svi.init(KEY, *batch, init_params={"loc": dict(sorted(q.mu.items())), "rho": q.rho})
    update = jax.jit(svi.update)
    for _ in range(5):
        theirs, _ = update(theirs._replace(rng_key=ours.batches.take(batch, 30)[2]), *batch)
        ours, _ = step(settings, job.network, ours, job.train)
    for name, expected in svi.get_params(theirs)["loc"].items():
        np.testing.assert_allclose(settings._kept(ours).mu[name], expected, atol=1e-5)


def test_means_and_scales_have_their_own_step_sizes():
    network, train = networks.mlp(3, hidden=()), logistic(50)
    frozen = MFV(epochs=1, step_size=1e-9, initial_sigma=1e-6, draws=1)
    start = fit(frozen, network, train, progress=False)
    # Adam's first step moves each rho by its step size; so small a sigma can only want to grow.
    settings = MFV(epochs=1, step_size=1e-9, scale_step_size=1.0, initial_sigma=1e-5, draws=1)
    moved = fit(settings, network, train, start=start, seed=1, progress=False)
    assert moved.history[0]["mean_sigma"] == pytest.approx(1e-5 * np.e, rel=1e-3)
    np.testing.assert_allclose(moved.predict(train[0]), start.predict(train[0]), atol=1e-3)
