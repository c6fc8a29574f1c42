"""DistGP: a posterior over the functions in a network of Gaussian-process layers.

It maximises the ELBO, in which u_l are the values at layer l's inducing points:

    (N / b) sum_batch E_q log p(y | f(x)) - sum_l KL(q(u_l) || p(u_l))
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from numpy.typing import NDArray

from .. import gp
from .._core.checks import check_count, check_positive
from ..gp.kernels import plain_errors
from .components import Component, Prediction
from .fitting import Job
from .method import Minibatches, Trained
from .model import Data
from .network import Flat, Network, Weights, nest
from .posterior import Posterior


class _GaussianLogits(Component):
    """A network whose logits are Gaussians."""

    kind, reads = "DistGP", gp.Gaussians

    def predict(self, weights: Weights, x: NDArray[Any]) -> Prediction:
        """Average the softmax over the logits, and keep the last layer's v_dist / sigma^2."""
        with plain_errors():
            f = self.network.run(weights, x)
        samples = gp.softmax_samples(f.mean, f.variance)
        scores = {"distributional_variance": f.distributional[-1]}
        return Prediction(samples.mean(axis=0), lambda: samples, scores)

    @classmethod
    def check(cls, network: Network, x: Any) -> int:
        """Require a network of GP layers, and return the number of classes."""
        if not isinstance(network.outputs_like(x), gp.Gaussians):
            raise ValueError("DistGP needs a network of GP layers, such as gp.classifier().")
        return network.check(x)


class _State(NamedTuple):
    weights: Weights
    m: jax.Array  # Adam's moments, as one vector each, which compiles sooner
    v: jax.Array
    batches: Minibatches


@dataclass(frozen=True, kw_only=True)
class DistGP(Trained):
    """Settings for maximising `gp.elbo` with Adam and a cosine schedule.

    The network must return `gp.Gaussians`, as `gp.classifier` does. It runs in float32, whatever
    the precision. The last epoch is kept, unless an earlier one has a better validation accuracy.

    Attributes:
        epochs: Passes over the training set.
        step_size: Adam's first step size.
        contrast: The weight of a remedy of ours, for images; 0 is the paper's objective. Nothing in
            the ELBO keeps strange inputs away from the inducing points. This adds, for each
            example, -contrast (log(1 - v(x)) + log v(x')), where v is the last layer's
            distributional share and x' is spliced from halves of two training images.
        batch_size: Examples per step.
        validate_every: Epochs between checks of the validation accuracy.
    """

    epochs: int
    step_size: float = 0.02
    contrast: float = 0.0
    batch_size: int = 64
    validate_every: int = 1

    _component = _GaussianLogits
    _init_rows = 256  # a GP layer's `init` places its inducing points among the examples it sees
    _from_sgd = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("step_size", self.step_size)
        check_positive("contrast", self.contrast, or_zero=True)
        if self.contrast:  # a splice takes two images
            check_count("With contrast, batch_size", self.batch_size, least=2)

    def _step(self, network: Network, state: _State, batch: Data, key: jax.Array) -> Any:
        (x, y), n, t = batch, len(state.batches.order), state.batches.t
        (network_key, logits_key), b = jax.random.split(key), len(x)
        if self.contrast:
            x = jnp.concatenate([x, splices(x)])
            y = jnp.pad(y, (0, len(x) - b), constant_values=-1)  # a splice has no label

        def objective(params: Flat) -> tuple[jax.Array, Flat]:
            weights = Weights(params, state.weights.state)
            f, updated = network.apply(weights, network_key, x, is_training=True)
            loss, v = -gp.elbo(logits_key, nest(params), f, y, n), f.distributional[-1]
            if self.contrast:
                loss += n * self.contrast * _cross_entropy(v[:b], v[b:])
            return loss, updated

        (loss, updated), g = jax.value_and_grad(objective, has_aux=True)(state.weights.params)
        moments = optax.ScaleByAdamState(t, state.m, state.v)
        direction, moments = optax.scale_by_adam().update(ravel_pytree(g)[0], moments)
        w, unravel = ravel_pytree(state.weights.params)
        weights = Weights(unravel(w - self._schedule(n)(t) * direction), updated)
        return state._replace(weights=weights, m=moments.mu, v=moments.nu), loss

    def _start(self, job: Job) -> _State:
        zeros = jnp.zeros(sum(w.size for w in job.start.params.values()))
        return _State(job.start, zeros, zeros, Minibatches.start(job.key, job.n))

    def _check_likelihood(self, network: Network) -> None:
        if network.has_noise:
            raise ValueError("DistGP only classifies. To regress with a GP, use gp.SparseGP.")

    def _network_for(self, network: Any, x: Any, classes: int) -> Any:
        is_gp = isinstance(Network(network).outputs_like(x), gp.Gaussians)
        return network if is_gp else _classifier(classes)

    def _fit(self, jobs: Sequence[Job]) -> list[Posterior]:
        with plain_errors("New settings need a new folder." if jobs[0].folder else ""):
            return super()._fit(jobs)


@cache  # so that seeds share their compiled code
def _classifier(classes: int) -> Any:
    return gp.classifier(classes)


def splices(x: jax.Array) -> jax.Array:
    """Join halves of different images (b, H, W, C), to make b / 4: top to bottom, left to right.

    >>> splices(jnp.arange(2).reshape(2, 1, 1, 1) * jnp.ones((2, 2, 2, 1), int))[..., 0].tolist()
    [[[0, 0], [1, 1]], [[1, 0], [1, 0]]]
    """
    if x.ndim != 4:
        raise ValueError(f"contrast needs images (n, H, W, C), not {x.shape}. Leave it at 0.")
    k, h, w, other = max(1, len(x) // 8), x.shape[1] // 2, x.shape[2] // 2, x[::-1]
    down = jnp.concatenate([x[:k, :h], other[:k, h:]], axis=1)
    across = jnp.concatenate([x[k : 2 * k, :, :w], other[k : 2 * k, :, w:]], axis=2)
    return jnp.concatenate([down, across])


def _cross_entropy(v_real: jax.Array, v_spliced: jax.Array) -> jax.Array:
    """Read v as the chance that an image is spliced. The margin keeps the logarithms finite."""
    return -jnp.log(1.001 - v_real).mean() - jnp.log(v_spliced + 0.001).mean()
