"""SGD: one network, at a mode of the posterior. It descends the negative log posterior,

    E(w) = -(N / b) sum_batch log p(y | x, w) + (prior_precision / 2) |w|^2,

by m <- momentum m - grad E(w) and w <- w + eta_t m, where eta_t falls as half a cosine.
"""  # noqa: D415

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from .._core.checks import check_positive
from .fitting import Job
from .likelihoods import LOG_NOISE
from .method import Minibatches, Trained
from .model import Data, log_likelihood
from .network import Flat, Network, Weights


class _State(NamedTuple):
    weights: Weights
    m: Flat  # the momentum
    batches: Minibatches


@dataclass(frozen=True, kw_only=True)
class SGD(Trained):
    """Settings for maximising the log posterior with momentum and a cosine schedule.

        m <- momentum m + g,   w <- w + eta_t m,   eta_t = step_size (1 + cos(pi t / T)) / 2

    With a Gaussian likelihood, the network's part of g is multiplied by min(sigma^2, 1). That moves
    no mode, and keeps the steps stable as sigma falls and the curvature grows as 1 / sigma^2.

    Attributes:
        epochs: Passes over the training set.
        step_size: The first step size. It multiplies the gradient g of a *sum* over N examples, so
            it is tiny. By default 0.038 / N, which on CIFAR-10 is the paper's 8e-7.
        prior_precision: The prior's 1 / variance, which the paper calls weight decay.
        batch_size: Examples per step: by default 80, or fewer in a small `experiments.compare`.
        momentum: From 0 up to, but not including, 1.
        validate_every: Epochs between checks of the validation accuracy. The best check is kept.
    """

    epochs: int
    step_size: float | None = None
    prior_precision: float = 5.0
    batch_size: int | None = None
    momentum: float = 0.9
    validate_every: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in "prior_precision", "momentum":
            check_positive(name, getattr(self, name), or_zero=True)
        if self.momentum >= 1:
            raise ValueError(f"momentum is {self.momentum}, but must be below 1, such as 0.9.")

    def _step(self, network: Network, state: _State, batch: Data, key: jax.Array) -> Any:
        (w, statistics), n, b = state.weights, len(state.batches.order), len(batch[1])

        def E(w: Flat) -> tuple[jax.Array, Flat]:
            log_p, updated = log_likelihood(network, w, statistics, key, batch)
            squared_norm = sum((array**2).sum() for array in w.values())
            return -n / b * log_p + self.prior_precision / 2 * squared_norm, updated

        (loss, statistics), gradient = jax.value_and_grad(E, has_aux=True)(w)
        if network.has_noise:
            variance = jnp.exp(2 * jnp.minimum(w[LOG_NOISE], 0))
            gradient = {k: g if k == LOG_NOISE else variance * g for k, g in gradient.items()}
        eta = self._schedule(n)(state.batches.t)
        m = {k: self.momentum * state.m[k] - gradient[k] for k in w}
        w = optax.apply_updates(w, {k: eta * m[k] for k in w})
        return state._replace(weights=Weights(w, statistics), m=m), loss

    def _start(self, job: Job) -> _State:
        at_rest = jax.tree.map(jnp.zeros_like, job.start.params)
        return _State(job.start, at_rest, Minibatches.start(job.key, job.n))

    def _default_step(self, n: int) -> float:
        return 0.038 / n
