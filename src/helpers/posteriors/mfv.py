"""MFV: mean-field variational inference, through NumPyro's SVI."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax
from numpyro.infer import SVI, TraceMeanField_ELBO

from .._checks import check_count, check_positive
from .minibatches import Data, Minibatches, next_batch, steps_per_epoch
from .model import network_model, network_state
from .network import Flat, Weights, with_own_statistics
from .noise import Normal, normal_like
from .posterior import Component, Posterior
from .training import Job, is_due, train


@dataclass(frozen=True, kw_only=True)
class MFV:
    """Settings for fitting q(w) = prod_j N(mu_j, sigma_j^2), with sigma = softplus(rho).

    Adam, on a cosine schedule, minimises the negative ELBO with one draw of w per step:

        -(N / b) sum_batch log p(y | x, w) + KL(q || prior)

    Adam moves rho by at most about the sum of its step sizes. So a short run with small steps ends
    with sigma near `initial_sigma`, as confident as SGD, whatever the ELBO would prefer.

    Attributes:
        epochs: Passes over the training set.
        step_size: Adam's first step size.
        scale_step_size: The same for rho; by default `step_size`.
        prior_precision: The prior's 1 / variance.
        batch_size: Examples per step.
        initial_sigma: Where every sigma starts. The means start at `fit`'s `start`, or at random.
        draws: The number of samples that a prediction averages.
        validate_every: Epochs between checks of the validation accuracy. The best check is kept.
        statistics_batches: Training batches on which each draw estimates its own batch-norm
            statistics. With 0, all draws share those gathered in training.
    """

    epochs: int
    step_size: float
    scale_step_size: float | None = None
    prior_precision: float = 5.0
    batch_size: int = 80
    initial_sigma: float = 0.01
    draws: int = 30
    validate_every: int = 10
    statistics_batches: int = 20

    def __post_init__(self) -> None:
        for name in "epochs", "batch_size", "draws", "validate_every":
            check_count(name, getattr(self, name))
        for name in "step_size", "prior_precision", "initial_sigma":
            check_positive(name, getattr(self, name))
        if self.scale_step_size is not None:
            check_positive("scale_step_size", self.scale_step_size)
        check_count("statistics_batches", self.statistics_batches, least=0)


class MeanField(NamedTuple):
    """The fitted q, and the batch-norm statistics gathered while fitting it."""

    mu: Flat
    rho: Flat
    state: Flat


def mean_field_svi(model: Callable[..., None], start: Flat, settings: MFV, steps: int) -> SVI:
    """Pair a model with a mean-field guide whose means start at `start`, a value for each site."""
    rho_0 = math.log(math.expm1(settings.initial_sigma))

    def guide(*batch: jax.Array) -> None:
        mu = numpyro.param("mu", start)
        rho = numpyro.param("rho", {name: jnp.full_like(w, rho_0) for name, w in start.items()})
        for name in start:
            # The event shape matches the prior's; otherwise NumPyro would silently sample the KL.
            numpyro.sample(name, Normal(mu[name], jax.nn.softplus(rho[name])).to_event())

    # One Adam for both, then a step size for each: the same as two Adams, with a plainer state.
    rho_ratio = (settings.scale_step_size or settings.step_size) / settings.step_size
    optimiser = optax.chain(
        optax.adam(optax.cosine_decay_schedule(settings.step_size, steps)),
        optax.masked(optax.scale(rho_ratio), {"mu": False, "rho": True}),
    )
    return SVI(model, guide, optimiser, TraceMeanField_ELBO())


@jax.jit
def _draw(q: MeanField, key: jax.Array) -> Weights:
    """Return w = mu + sigma xi, with xi standard normal."""
    xi = normal_like(key, q.mu)
    return Weights({k: q.mu[k] + jax.nn.softplus(q.rho[k]) * xi[k] for k in q.mu}, q.state)


class _State(NamedTuple):
    svi: Any
    batches: Minibatches


def fit_mfv(settings: MFV, job: Job) -> Posterior:
    """Maximise the ELBO, and return `settings.draws` samples from q."""
    model = network_model(job.network, job.start, settings.prior_precision, job.n)
    steps = settings.epochs * steps_per_epoch(job.n, settings.batch_size)
    svi = mean_field_svi(model, job.start.params, settings, steps)
    svi_key, batch_key, draw_key = jax.random.split(job.key, 3)
    inputs = job.sample_batches(settings.statistics_batches, settings.batch_size)

    @jax.jit
    def step(state: _State, data: Data) -> tuple[_State, jax.Array]:
        batches, batch, _ = next_batch(state.batches, data, settings.batch_size)
        # Not stable_update, which would hide a NaN loss yet let it into batch norm's state.
        svi_state, loss = svi.update(state.svi, *batch)
        return _State(svi_state, batches), loss

    def result(state: _State) -> MeanField:
        params = svi.get_params(state.svi)
        return MeanField(params["mu"], params["rho"], network_state(state.svi.mutable_state))

    def sample(q: MeanField, s: int) -> Weights:
        return with_own_statistics(network, _draw(q, jax.random.fold_in(draw_key, s)), inputs)

    def samples(q: MeanField) -> list[Component]:
        return [Component(network, partial(sample, q, s)) for s in range(settings.draws)]

    def review(state: _State, epoch: int) -> dict[str, float]:
        q = result(state)
        rho = np.concatenate([np.ravel(array) for array in q.rho.values()])
        row = {"mean_sigma": float(jax.nn.softplus(rho).mean())}
        due = is_due(epoch, settings.validate_every, settings.epochs)
        return row | job.validate(samples(q)) if due else row

    network = job.network  # the samples outlive the job, and should not keep its data alive
    first_batch = (array[: settings.batch_size] for array in job.train)
    state = _State(jax.jit(svi.init)(svi_key, *first_batch), Minibatches.start(batch_key, job.n))
    q, history = train(job, settings, state, step, review, result)
    return job.posterior(samples(q), history)
