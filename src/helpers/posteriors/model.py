"""The model that the methods share: w ~ N(0, 1 / prior_precision), y ~ likelihood(f_w(x)).

`network_model` states it in NumPyro. The gradient of its log likelihood is nearly all the work of
training, so the rest of the file makes that gradient quick.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
import numpyro
from jax import Array
from numpyro.distributions import Normal

from .minibatches import Data
from .network import PRODUCTS, Network, intercept_layers
from .weights import Flat, Weights


def network_model(network: Network, like: Weights, prior_precision: float, n: int) -> Callable:
    """Return the joint density of the weights and a batch (x, y), as a NumPyro model.

    NumPyro does not wrap Haiku, so we declare a sample site for each parameter array. Batch norm's
    statistics have no prior, so they are kept in a mutable site, named "network".

    Args:
        network: The network f.
        like: Gives the parameters' names and shapes, and the network's state.
        prior_precision: The prior's 1 / variance.
        n: The size N of the training set. A batch's log likelihood is multiplied by N / b.
    """

    def model(x: Array, y: Array) -> None:
        prior = Normal(0.0, prior_precision**-0.5)
        params = {
            name: numpyro.sample(name, prior.expand(w.shape).to_event()).astype(w.dtype)
            for name, w in like.params.items()
        }
        holder = {"state": like.state}
        if like.state:
            holder = numpyro.primitives.mutable("network", holder)
        key = numpyro.prng_key()
        log_p, holder["state"] = log_likelihood(network, params, holder["state"], key, (x, y))
        # This is the same as observing y from its distribution, but it has a quicker gradient.
        numpyro.factor("y", n / len(y) * log_p)

    return model


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def log_likelihood(network: Network, params: Flat, state: Flat, key: Array, batch: Data) -> tuple:
    """Return sum_i log p(y_i | x_i, w) in training mode, and the network's updated state.

    JAX may differentiate it with respect to the parameters, as usual. But the gradient is worked
    out at once, with the value, so that no activations need be kept for a backward pass.
    """
    x, y = batch
    with _products_in(network.precision):
        f, state = network.apply(Weights(params, state), key, x, is_training=True)
    return network.observed.log_p(f, y), state


def _with_gradient(network: Network, params: Flat, state: Flat, key: Array, batch: Data) -> Any:
    """Return the value and its gradient, summed over parts of the batch that fit in the cache."""
    value_and_gradient = jax.value_and_grad(log_likelihood.fun, argnums=1, has_aux=True)
    evaluate = partial(value_and_gradient, network, params, state, key)
    rows = network.cached_rows
    size = len(batch[0])
    if rows is None or size < 2 * rows:
        return evaluate(batch)

    def add_part(total: Any, part: Data) -> tuple:
        return jax.tree.map(jnp.add, total, evaluate(part)), None

    remainder = size % rows
    if remainder:
        total = evaluate(tuple(array[:remainder] for array in batch))
    else:
        total = jax.tree.map(jnp.zeros_like, jax.eval_shape(evaluate, batch))
    parts = tuple(array[remainder:].reshape(-1, rows, *array.shape[1:]) for array in batch)
    return jax.lax.scan(add_part, total, parts)[0]


def _chain_rule(network: Network, gradient: Flat, cotangents: tuple) -> tuple:
    # The caller's factor N / b comes in only here, in float32. In float16 it would overflow.
    scaled = jax.tree.map(lambda g: (cotangents[0] * g).astype(g.dtype), gradient)
    return scaled, None, None, None


log_likelihood.defvjp(_with_gradient, _chain_rule)


def _products_in(precision: str) -> Any:
    """Return a context in which dense layers and convolutions round their inputs and weights.

    The stored weights, batch norm and the loss stay in float32. They must: the loss is a sum, which
    on CIFAR-10 starts at 47,500 log 10 = 109,000, and float16 ends at 65,504.
    """

    def rounded(name: str, layer: Callable, x: Array) -> Array:
        with hk.custom_getter(lambda get, weight, context: get(weight.astype(precision))):
            return layer(x.astype(precision)).astype("float32")

    return nullcontext() if precision == "float32" else intercept_layers(PRODUCTS, rounded)
