"""MFV: mean-field variational inference, through NumPyro's SVI.

It fits q(w) = prod_j N(mu_j, sigma_j^2), with sigma = softplus(rho), by minimising the negative
ELBO with one draw w = mu + sigma xi at each step:

    -(N / b) sum_batch log p(y | x, w) + KL(q || prior)
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import optax
from numpyro.infer import SVI, TraceMeanField_ELBO
from numpyro.infer.svi import SVIState
from optax.tree_utils import tree_get, tree_set

from .._core.checks import check_count, check_positive
from .components import Component
from .fitting import Job
from .method import Minibatches, Trained
from .model import Data, network_model, network_state, normal_like
from .network import Flat, Network, Weights, with_own_statistics


class MeanField(NamedTuple):
    """The fitted q, and the batch-norm statistics gathered while fitting it."""

    mu: Flat
    rho: Flat
    state: Flat


class _State(NamedTuple):
    q: MeanField
    m: dict[str, Flat]  # Adam's running means of the gradient,
    v: dict[str, Flat]  # and of its square
    batches: Minibatches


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
    """

    epochs: int
    step_size: float | None = None
    scale_step_size: float | None = 0.05
    prior_precision: float = 5.0
    batch_size: int | None = None
    initial_sigma: float = 0.01
    draws: int = 30
    validate_every: int | None = None
    statistics_batches: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in "prior_precision", "initial_sigma":
            check_positive(name, getattr(self, name))
        if self.scale_step_size is not None:
            check_positive("scale_step_size", self.scale_step_size)
        check_count("draws", self.draws)
        check_count("statistics_batches", self.statistics_batches, least=0)

    def _svi(self, model: Callable[..., None], q: MeanField, n: int) -> SVI:
        """Pair a model with a mean-field guide that starts at q, for a fit on n examples."""

        def guide(*batch: jax.Array) -> None:
            mu, rho = numpyro.param("loc", q.mu), numpyro.param("rho", q.rho)
            for name in q.mu:
                # The event shape matches the prior's; else NumPyro would silently sample the KL.
                numpyro.sample(name, _Normal(mu[name], jax.nn.softplus(rho[name])).to_event())

        # One Adam for both, then a step size for each: the same as two Adams, with a plainer state.
        first = self.step_size or self._default_step(n)
        for_rho = optax.scale((self.scale_step_size or first) / first)
        optimiser = optax.chain(
            optax.adam(self._schedule(n)), optax.masked(for_rho, {"loc": False, "rho": True})
        )
        return SVI(model, guide, optimiser, TraceMeanField_ELBO())

    def _step(self, network: Network, state: _State, batch: Data, key: jax.Array) -> Any:
        q, n = state.q, len(state.batches.order)
        model = network_model(network, Weights(q.mu, q.state), self.prior_precision, n)
        svi = self._svi(model, q, n)
        adam = svi.init(key, *batch).optim_state
        adam = tree_set(adam, mu=state.m, nu=state.v, count=state.batches.t)
        sites = {"network": {"state": q.state}} if q.state else None
        # Not stable_update, which would hide a NaN loss yet let it into batch norm's state.
        new, loss = svi.update(SVIState(adam, sites, key), *batch)
        params = svi.get_params(new)
        q = MeanField(params["loc"], params["rho"], network_state(new.mutable_state))
        m, v = (tree_get(new.optim_state, name) for name in ("mu", "nu"))
        return state._replace(q=q, m=m, v=v), loss

    def _start(self, job: Job) -> _State:
        mu, inverse_softplus = job.start.params, math.log(math.expm1(self.initial_sigma))
        rho = {name: jnp.full_like(w, inverse_softplus) for name, w in mu.items()}
        zeros = jax.tree.map(jnp.zeros_like, {"loc": mu, "rho": rho})
        batches = Minibatches.start(jax.random.split(job.key)[0], job.n)
        return _State(MeanField(mu, rho, job.start.state), zeros, zeros, batches)

    def _default_step(self, n: int) -> float:
        return min(0.03, 0.3 / math.sqrt(self.epochs * self._steps_per_epoch(n)))

    def _kept(self, state: _State) -> MeanField:
        return state.q

    def _components(self, job: Job, kept: MeanField) -> list[Component]:
        # The samples outlive the job, and should not keep its data alive.
        network, key = job.network, jax.random.split(job.key)[1]
        inputs = job.sample_batches(self.statistics_batches, self._batch_size)

        def sample(s: int) -> Weights:
            return with_own_statistics(network, _draw(kept, jax.random.fold_in(key, s)), inputs)

        return [Component(network, partial(sample, s)) for s in range(self.draws)]

    def _review(self, job: Job, state: _State, epoch: int) -> dict[str, float]:
        return {"mean_sigma": float(_mean_sigma(state.q.rho))} | super()._review(job, state, epoch)

    def _networks(self) -> tuple[int, int, int]:
        return self.draws, self.draws * super()._networks()[1], 0


class _Normal(numpyro.distributions.Normal):
    """NumPyro's normal distribution, with the same draws, but as a vector: see `normal_like`."""

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        """Return loc + scale xi, which has gradients in both."""
        shape = self.shape(sample_shape)
        xi = jax.random.normal(key, (math.prod(shape),), self.loc.dtype)
        return self.loc + self.scale * xi.reshape(shape)


@jax.jit
def _draw(q: MeanField, key: jax.Array) -> Weights:
    """Return w = mu + sigma xi, with xi standard normal."""
    xi = normal_like(key, q.mu)
    return Weights({k: q.mu[k] + jax.nn.softplus(q.rho[k]) * xi[k] for k in q.mu}, q.state)


@jax.jit
def _mean_sigma(rho: Flat) -> jax.Array:
    return jax.nn.softplus(jnp.concatenate([array.ravel() for array in rho.values()])).mean()
