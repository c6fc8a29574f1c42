"""MFV: mean-field variational inference, through NumPyro's SVI.

It fits an independent Gaussian to each weight,

    q(w) = prod_j N(w_j; mu_j, sigma_j^2),    sigma = softplus(rho).

Each step draws w = mu + sigma xi, where xi is standard normal. Adam then lowers minus the ELBO,
which on a minibatch of b of the N examples is

    -(N / b) sum_batch log p(y | x, w) + KL(q || prior).

In NumPyro's words, the prior and the likelihood are the *model*, and q is the *guide*. The model is
`network_model`, in model.py. It gives each weight the prior N(0, 1 / prior_precision), and scales
a minibatch's likelihood by N / b.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import optax
from jax import Array
from jax.nn import softplus
from numpyro.distributions import Normal
from numpyro.infer import SVI, TraceMeanField_ELBO
from numpyro.infer.svi import SVIState
from numpyro.optim import optax_to_numpyro

from .._core.backend import History
from .batch_norm import with_own_statistics
from .components import Component
from .method import NetworkCounts, Trained
from .minibatches import Data, Minibatches
from .model import network_model
from .network import Network
from .problem import Problem
from .settings import Count, CountOrZero, Positive
from .weights import Flat, Weights, as_vector, normal_like


class MeanField(NamedTuple):
    """The Gaussian q, and the batch-norm statistics that were gathered while fitting it."""

    mu: Flat
    rho: Flat
    state: Flat


class MFVState(NamedTuple):
    """The fit after a step. NumPyro's state holds mu, rho, Adam's moments and the statistics."""

    svi: SVIState
    batches: Minibatches


def guide(*batch: Array) -> None:
    """Draw each array of weights from q."""
    # NumPyro calls a mean "loc". Both parameters get their first values from `MFV.init`.
    mu = numpyro.param("loc")
    rho = numpyro.param("rho")
    for name in mu:
        # The event shape must match the prior's, or NumPyro would silently sample the KL.
        numpyro.sample(name, _QuickNormal(mu[name], softplus(rho[name])).to_event())


@jax.jit
def draw(q: MeanField, key: Array) -> Weights:
    """Return w = mu + sigma xi, where xi is standard normal."""
    xi = normal_like(key, q.mu)
    params = {name: q.mu[name] + softplus(q.rho[name]) * xi[name] for name in q.mu}
    return Weights(params, q.state)


@dataclass(frozen=True, kw_only=True)
class MFV(Trained):
    """Settings for fitting q(w) = prod_j N(mu_j, sigma_j^2), with sigma = softplus(rho).

    Adam, on a cosine schedule, minimises -(N / b) sum_batch log p(y | x, w) + KL(q || prior).

    Adam moves each number by at most about the sum of its step sizes. To take sigma from 0.01 to
    the prior's, rho must move by 4, which is much further than a mean does. So rho has a longer
    step of its own, with which a few hundred steps are enough.

    Attributes:
        epochs: Passes over the training set.
        step_size: Adam's first step size for the means. By default 0.3 / sqrt(T) for T steps, so
            that a longer fit can go further; but at most 0.03.
        scale_step_size: The same for rho. None gives it `step_size`, as the paper does, and then
            sigma can stop far below what the ELBO would prefer.
        prior_precision: The prior's 1 / variance.
        batch_size: Examples per step, as for `SGD`.
        initial_sigma: Where every sigma starts. The means start at `fit`'s `start`, or at random.
        draws: The number of samples that a prediction averages.
        validate_every: Epochs between checks of the validation accuracy. The best check is kept.
            By default only the last epoch is, since a more accurate one has not converged.
        statistics_batches: Training batches on which each draw estimates its own batch-norm
            statistics. With 0, all draws share those gathered in training.

    >>> from helpers import networks, posteriors
    >>> network = networks.mlp(2, hidden=())
    >>> train = [[-2.0], [-1.0], [1.0], [2.0]], [0, 0, 1, 1]
    >>> mfv = posteriors.fit(posteriors.MFV(epochs=20), network, train, progress=False)
    >>> mfv.predict_samples([[3.0]]).shape
    (30, 1, 2)
    """

    epochs: Count
    step_size: Positive | None = None
    scale_step_size: Positive | None = 0.05
    prior_precision: Positive = 5.0
    batch_size: Count | None = None
    initial_sigma: Positive = 0.01
    draws: Count = 30
    validate_every: Count | None = None
    statistics_batches: CountOrZero = 20

    def _default_step(self, n: int) -> float:
        return min(0.03, 0.3 / math.sqrt(self._steps(n)))

    def _optimiser(self, n: int) -> Any:
        """Return Adam, as a NumPyro optimiser. Its steps are rescaled for rho."""
        step_size = self.step_size or self._default_step(n)
        rescale = optax.scale((self.scale_step_size or step_size) / step_size)
        for_rho = optax.masked(rescale, {"loc": False, "rho": True})
        return optax_to_numpyro(optax.chain(optax.adam(self._schedule(n)), for_rho))

    def init(self, problem: Problem) -> MFVState:
        """Return the first state, in which q is a narrow Gaussian around the first weights."""
        mu, statistics = problem.start
        first_rho = math.log(math.expm1(self.initial_sigma))  # the inverse of softplus
        rho = {name: jnp.full_like(w, first_rho) for name, w in mu.items()}
        optimiser_state = self._optimiser(problem.n).init({"loc": mu, "rho": rho})
        # Batch norm's statistics change without a gradient, which NumPyro calls mutable.
        mutable_sites = {"network": {"state": statistics}} if statistics else None
        key, _ = jax.random.split(problem.key)  # the other half is for `sample`
        # This is what `SVI.init` would return, except that q starts at the given weights.
        svi_state = SVIState(optimiser_state, mutable_sites, key)
        return MFVState(svi_state, Minibatches.start(key, problem.n))

    def step(
        self, network: Network, state: MFVState, batch: Data, key: Array
    ) -> tuple[MFVState, Array]:
        """Take one step of SVI. Return the next state, and minus the ELBO before the step."""
        n = state.batches.n
        q = self._kept(state)
        model = network_model(network, Weights(q.mu, q.state), self.prior_precision, n)
        svi = SVI(model, guide, self._optimiser(n), TraceMeanField_ELBO())
        svi.constrain_fn = lambda params: params  # mu and rho may be any real numbers
        # `stable_update` would hide a NaN loss, and yet let it into batch norm's statistics.
        svi_state, loss = svi.update(state.svi._replace(rng_key=key), *batch)
        return state._replace(svi=svi_state), loss

    def sample(self, problem: Problem, kept: MeanField) -> list[Component]:
        """Return `draws` networks. Each draws its weights from the kept q whenever it predicts."""
        network = problem.network  # the networks outlive the problem, and should not hold its data
        _, key = jax.random.split(problem.key)
        inputs = problem.sample_batches(self.statistics_batches, self._batch_size)

        def weights(index: int) -> Weights:
            return with_own_statistics(network, draw(kept, jax.random.fold_in(key, index)), inputs)

        return [Component(network, partial(weights, index)) for index in range(self.draws)]

    def _kept(self, state: MFVState) -> MeanField:
        """Read q out of NumPyro's state."""
        params = self._optimiser(state.batches.n).get_params(state.svi.optim_state)
        sites = state.svi.mutable_state
        return MeanField(params["loc"], params["rho"], sites["network"]["state"] if sites else {})

    def _review(self, problem: Problem, state: MFVState, history: History) -> dict:
        sigma = softplus(as_vector(self._kept(state).rho))
        return {"mean_sigma": float(sigma.mean())} | super()._review(problem, state, history)

    def _networks(self) -> NetworkCounts:
        """Count the networks that it runs and stores, for a dry run."""
        return NetworkCounts(self.draws, self.draws * super()._networks().validated, 0)


class _QuickNormal(Normal):
    """NumPyro's normal distribution. It draws the same numbers as a vector, to compile sooner."""

    def sample(self, key: Array, sample_shape: tuple = ()) -> Array:
        """Return loc + scale xi, which has gradients in both."""
        shape = self.shape(sample_shape)
        xi = jax.random.normal(key, (math.prod(shape),), self.loc.dtype)
        return self.loc + self.scale * xi.reshape(shape)
