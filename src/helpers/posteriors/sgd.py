"""SGD: one network, at a mode of the posterior.

It minimises the energy, which is minus the log posterior. On a minibatch of b of the N examples,

    E(w) = -(N / b) sum_batch log p(y | x, w) + (lambda / 2) |w|^2.

Each step updates the momentum m, and then the weights w. The step size eta falls as half a cosine.

    m <- momentum m - grad E(w)
    w <- w + eta m

`init` and `step` are called by the training loop, in method.py. The loop also chooses the
minibatches, and counts the steps in `batches.t`. Weights are `Flat`: a dictionary of arrays, by
name. Their `statistics` are batch norm's running means, which have no gradient.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from .likelihoods import LOG_NOISE
from .method import Trained
from .minibatches import Data, Minibatches
from .model import log_likelihood
from .network import Network
from .problem import Problem
from .settings import Count, Positive, PositiveOrZero
from .weights import Flat, Weights


class SGDState(NamedTuple):
    """The optimiser after a step."""

    weights: Weights
    momentum: Flat
    batches: Minibatches


@dataclass(frozen=True, kw_only=True)
class SGD(Trained):
    """Settings for maximising the log posterior with momentum and a cosine schedule.

    With g = -grad E(w), step t of T is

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

    >>> from helpers import networks, posteriors
    >>> network = networks.mlp(2, hidden=())
    >>> train = [[-2.0], [-1.0], [1.0], [2.0]], [0, 0, 1, 1]
    >>> sgd = posteriors.fit(posteriors.SGD(epochs=100), network, train, progress=False)
    >>> len(sgd)
    1
    """

    epochs: Count
    step_size: Positive | None = None
    prior_precision: PositiveOrZero = 5.0
    batch_size: Count | None = None
    momentum: PositiveOrZero = 0.9
    validate_every: Count = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.momentum >= 1:
            raise ValueError(f"momentum is {self.momentum}, but must be below 1, such as 0.9.")

    def _default_step(self, n: int) -> float:
        return 0.038 / n

    def init(self, problem: Problem) -> SGDState:
        """Return the first state, which has no momentum."""
        momentum = jax.tree.map(jnp.zeros_like, problem.start.params)
        return SGDState(problem.start, momentum, Minibatches.start(problem.key, problem.n))

    def step(
        self, network: Network, state: SGDState, batch: Data, key: Array
    ) -> tuple[SGDState, Array]:
        """Take one step downhill. Return the next state, and the energy before the step."""
        params, statistics = state.weights
        n = state.batches.n

        def energy(params: Flat) -> tuple:
            log_p, updated = log_likelihood(network, params, statistics, key, batch)
            squared_norm = sum((w**2).sum() for w in params.values())
            return -n / len(batch[0]) * log_p + self.prior_precision / 2 * squared_norm, updated

        (loss, statistics), gradient = jax.value_and_grad(energy, has_aux=True)(params)
        # A regression has log sigma among its weights. See the remark on a Gaussian likelihood.
        if network.has_noise:
            variance = jnp.exp(2 * jnp.minimum(params[LOG_NOISE], 0))
            for name in gradient:
                if name != LOG_NOISE:
                    gradient[name] *= variance
        eta = self._schedule(n)(state.batches.t)
        momentum = jax.tree.map(lambda m, g: self.momentum * m - g, state.momentum, gradient)
        params = optax.apply_updates(params, jax.tree.map(lambda m: eta * m, momentum))
        return SGDState(Weights(params, statistics), momentum, state.batches), loss
