"""A batch's log likelihood, whose gradient is nearly all the work of SGD, MFV and SGHMC."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax

from .network import Flat, Network, Weights
from .precision import products_in


def _plain(
    network: Network, params: Flat, state: Flat, key: jax.Array, x: jax.Array, y: jax.Array
) -> tuple[jax.Array, Flat]:
    with products_in(network.precision):
        logits, state = network.apply(Weights(params, state), key, x, is_training=True)
    return -optax.softmax_cross_entropy_with_integer_labels(logits, y).sum(), state


def _with_gradient(
    network: Network, params: Flat, state: Flat, key: jax.Array, x: jax.Array, y: jax.Array
) -> tuple[tuple[jax.Array, Flat], Flat]:
    """Return `_plain` and its gradient; in parts that fit the cache, if the network allows."""
    of_part = partial(jax.value_and_grad(_plain, 1, has_aux=True), network, params, state, key)
    rows = network.cached_rows
    if rows is None or len(y) < 2 * rows:
        return of_part(x, y)

    def add_part(total: Any, part: tuple[jax.Array, jax.Array]) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, of_part(*part)), None

    odd = len(y) % rows
    if odd:
        total = of_part(x[:odd], y[:odd])
    else:
        total = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_part, x, y))
    parts = x[odd:].reshape(-1, rows, *x.shape[1:]), y[odd:].reshape(-1, rows)
    return jax.lax.scan(add_part, total, parts)[0]


def _chain_rule(network: Network, gradient: Flat, outer: tuple[jax.Array, Flat]) -> tuple[Any, ...]:
    # The caller's factor N / b comes in only here, in float32: in float16 it would overflow.
    return jax.tree.map(lambda g: (outer[0] * g).astype(g.dtype), gradient), None, None, None, None


_eager = jax.custom_vjp(_plain, nondiff_argnums=(0,))
_eager.defvjp(_with_gradient, _chain_rule)


def log_likelihood(
    network: Network, weights: Weights, key: jax.Array, x: jax.Array, y: jax.Array
) -> tuple[jax.Array, Flat]:
    """Return sum_i log p(y_i | x_i, w) in training mode, and the network's updated state.

    JAX may differentiate it with respect to the parameters, as usual. But the gradient is worked
    out at once, with the value, so that no part's activations need be kept for a backward pass.
    """
    return _eager(network, *weights, key, x, y)
