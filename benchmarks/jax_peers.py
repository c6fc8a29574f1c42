"""A plain Haiku and Optax loop, and BlackJAX."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from helpers.posteriors.model import log_likelihood
from helpers.posteriors.weights import nest

from . import inputs
from .harness import Work
from .ours import alexnet_job
from .plain import plain_alexnet


def _plain_log_likelihood(network: Any, params: Any, x: jax.Array, y: jax.Array) -> jax.Array:
    logits, _ = network.apply(params, {}, None, x / 255, True)
    return -optax.softmax_cross_entropy_with_integer_labels(logits, y).sum()


def _log_prior(params: Any) -> jax.Array:
    return -inputs.PRIOR / 2 * sum((w**2).sum() for w in jax.tree.leaves(params))


def sgd_steps(width: float, by_reshape: bool = False) -> Work:
    """Take SGD steps as Haiku's and Optax's own examples do."""
    (x, y), start = inputs.examples(inputs.N), inputs.alexnet_weights(width)
    network = plain_alexnet(width, by_reshape)
    optimiser = optax.sgd(inputs.STEP_SIZE, momentum=0.9)
    state, t = (start, optimiser.init(start)), itertools.count(1)

    def loss(params: Any, x: jax.Array, y: jax.Array) -> jax.Array:
        log_p = _plain_log_likelihood(network, params, x, y)
        return -inputs.N / len(y) * log_p - _log_prior(params)

    @jax.jit
    def update(params: Any, momentum: Any, x: jax.Array, y: jax.Array) -> Any:
        updates, momentum = optimiser.update(jax.grad(loss)(params, x, y), momentum)
        return optax.apply_updates(params, updates), momentum

    def step() -> Any:
        nonlocal state
        rows = inputs.batch_rows(next(t))
        state = jax.block_until_ready(update(*state, x[rows], y[rows]))
        return state[0]

    moved = [step() for _ in range(3)][-1]["conv2_d"]["w"]
    return Work(step, np.asarray(moved) - start["conv2_d"]["w"])


def blackjax_sghmc(width: float, with_our_gradient: bool) -> Work:
    """Run BlackJAX's SGHMC, which takes ten gradients of one minibatch in a call, per gradient."""
    import blackjax

    job, gradients = alexnet_job(width), 10

    def log_posterior(params: Any, batch: Any) -> jax.Array:
        if with_our_gradient:
            log_p = log_likelihood(job.network, params, {}, job.key, batch)[0]
        else:
            log_p = _plain_log_likelihood(plain_alexnet(width), nest(params), *batch)
        return inputs.N / inputs.BATCH * log_p + _log_prior(params)

    def sampler(gradient: Any, steps: int) -> Any:
        return jax.jit(blackjax.sghmc(gradient, num_integration_steps=steps).step)

    sample = sampler(jax.grad(log_posterior), gradients)
    batch = tuple(array[inputs.batch_rows(1)] for array in job.train)

    def run() -> Any:
        return jax.block_until_ready(sample(job.key, job.start.params, batch, 1e-6))

    assert jnp.isfinite(run()["conv2_d/w"]).all()
    # With the same noise, two steps of length h go further by h^2 g than they would on a flat.
    h, arguments = 0.01, (job.key, job.start.params, batch)
    sloped, flat = (
        sampler(jax.grad(f), 2)(*arguments, h)["conv2_d/w"] for f in (log_posterior, lambda *_: 0.0)
    )
    return Work(run, np.abs(sloped - flat) / h**2, 1 / gradients)
