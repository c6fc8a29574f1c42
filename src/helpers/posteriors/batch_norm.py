"""Batch norm's statistics for a sample of the weights.

Statistics that were gathered under other parameters would normalise the wrong activations.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from .network import Network
from .weights import Flat, Weights


def with_own_statistics(network: Network, weights: Weights, batches: Array) -> Weights:
    """Return the weights with statistics that are estimated afresh, on inputs (B, b, ...)."""
    if _statistics(weights.state) and len(batches):
        return weights._replace(state=weights.state | _gather(network, weights, batches))
    return weights


def _statistics(state: Flat) -> Flat:
    """Pick batch norm's moving averages out of a state, which may hold other things."""
    return {name: state[name] for name in state if "/mean_ema/" in name or "/var_ema/" in name}


@partial(jax.jit, static_argnums=0)
def _gather(network: Network, weights: Weights, batches: Array) -> Flat:
    def update(statistics: Flat, key_and_batch: tuple) -> tuple:
        current = weights._replace(state=weights.state | statistics)
        _, state = network.apply(current, *key_and_batch, is_training=True)
        return _statistics(state), None

    keys = jax.random.split(jax.random.PRNGKey(0), len(batches))
    # Haiku debiases its averages, so one that starts from zero is right after a single batch.
    zeros = jax.tree.map(jnp.zeros_like, _statistics(weights.state))
    return jax.lax.scan(update, zeros, (keys, batches))[0]
