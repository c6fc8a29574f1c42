"""On a small logistic regression NUTS gives the truth, from a model that shares no code.

Each method is tested at its default settings, but for its length and its number of samples.
"""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS
from scipy.special import softmax
from simulate import logistic

from helpers import networks
from helpers.posteriors import MFV, SGD, SGHMC, Laplace, ensemble, fit, fit_many

X, Y = logistic(60)
NEW = 2 * logistic(200, seed=1)[0]
NETWORK = networks.mlp(3, hidden=())


@pytest.fixture(scope="module")
def nuts():
    def model():
        w = numpyro.sample("w", dist.Normal(0, 5**-0.5).expand([3, 3]))
        numpyro.sample("y", dist.Categorical(logits=X @ w[:2] + w[2]), obs=Y)

    mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=6000, progress_bar=False)
    mcmc.run(jax.random.PRNGKey(0))
    return np.asarray(mcmc.get_samples()["w"], np.float64)


def predictions(w):
    return softmax(NEW @ w[:, :2] + w[:, 2:], axis=-1)


def weights(posterior):
    layers = [posterior.weights(s)[0]["linear"] for s in range(len(posterior))]
    return np.array([np.vstack([layer["w"], layer["b"]]) for layer in layers])


def test_sghmc(nuts):
    settings = SGHMC(epochs=8000, sample_every=24)
    sghmc = ensemble(fit_many(settings, NETWORK, (X, Y), seeds=range(3), progress=False))
    # Adding one number to every class's weight changes no prediction. Only the prior holds that
    # direction, so a chain crosses it slowly, and the next test gives it longer steps.
    ours, theirs = (w - w.mean(axis=-1, keepdims=True) for w in (weights(sghmc), nuts))
    np.testing.assert_allclose(ours.mean(axis=0), theirs.mean(axis=0), atol=0.08)
    np.testing.assert_allclose(ours.std(axis=0), theirs.std(axis=0), rtol=0.15)
    assert np.abs(sghmc.predict(NEW) - predictions(nuts).mean(axis=0)).max() < 0.03


def test_sghmc_in_every_direction_on_minibatches(nuts):
    settings = SGHMC(
        epochs=8200, step_size=3e-3, burn_in_epochs=200, sample_every=8, batch_size=30, friction=0.2
    )
    sghmc = fit(settings, NETWORK, (X, Y), progress=False)
    w = weights(sghmc)
    np.testing.assert_allclose(w.mean(axis=0), nuts.mean(axis=0), atol=0.08)
    np.testing.assert_allclose(w.std(axis=0), nuts.std(axis=0), rtol=0.15)
    assert np.abs(sghmc.predict(NEW) - predictions(nuts).mean(axis=0)).max() < 0.03


def test_mfv(nuts):
    settings = MFV(epochs=8000, draws=1500)
    mfv = fit(settings, NETWORK, (X, Y), progress=False)
    w = weights(mfv)
    np.testing.assert_allclose(w.mean(axis=0), nuts.mean(axis=0), atol=0.05)
    # Mean field gives each weight its spread with all the others held fixed.
    conditional = np.diag(np.linalg.inv(np.cov(nuts.reshape(-1, 9).T))) ** -0.5
    np.testing.assert_allclose(w.std(axis=0).ravel(), conditional, rtol=0.1)
    assert np.abs(mfv.predict(NEW) - predictions(nuts).mean(axis=0)).max() < 0.04


def test_laplace_is_nearer_than_the_mode(nuts):
    sgd = fit(SGD(epochs=500), NETWORK, (X, Y), progress=False)
    laplace = fit(Laplace(), NETWORK, (X, Y), start=sgd, progress=False)
    truth = predictions(nuts).mean(axis=0)
    assert np.abs(laplace.predict(NEW) - truth).mean() < np.abs(sgd.predict(NEW) - truth).mean()
