"""Fits that fail with no NaN: data on a scale that defeats the prior, and models at chance.

Either would look like a finding. A model that has learnt nothing over-covers greatly.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from .._core.backend import RUNS_ONCE
from ..networks.layers import Conv
from .network import Network, Weights

_LARGEST_FEATURE = 25.0  # its root mean square
_LEAST_SPREAD = 0.15  # of whole examples about their mean
_LEAST_SKILL = 0.005
_LEAST_ROWS = 100  # with fewer, a working model can't be told from a guess


class CollapseError(FloatingPointError):
    """A model has stopped fitting the data, or never did, though its numbers are all finite."""


def spread_rows(n: int, most: int) -> np.ndarray:
    """Choose up to `most` of n rows, from first to last, since data may be sorted by class.

    >>> spread_rows(n=9, most=3)
    array([0, 4, 8])
    """
    return np.linspace(0, n - 1, min(n, most)).astype(int)


def _layer_inputs(network: Network, weights: Weights, x: Any) -> list[jax.Array]:
    """Return what each dense layer and convolution receives, as float32 (n, ..., features)."""
    received = []

    def watch(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        is_product = isinstance(context.module, hk.Linear | hk.ConvND | Conv)
        if is_product and context.method_name == "__call__":
            received.append(jnp.asarray(args[0] if args else kwargs["inputs"], jnp.float32))
        return call(*args, **kwargs)

    with hk.intercept_methods(watch):
        network.apply(weights, jax.random.PRNGKey(0), x, is_training=True)
    return received


@partial(jax.jit, static_argnums=0, compiler_options=RUNS_ONCE)
def _input_scale(network: Network, weights: Weights, x: Any) -> tuple[Any, Any]:
    """Measure the inputs where they meet the weights, since a network may rescale them itself.

    Those are the features that stay the same when every weight is changed.

    Returns:
        The largest such feature's root mean square, and the examples' distance from their mean.
    """
    changed = Weights(jax.tree.map(lambda w: w / 2 + 0.01, weights.params), weights.state)
    pairs = zip(_layer_inputs(network, weights, x), _layer_inputs(network, changed, x), strict=True)
    largest = variance = jnp.zeros(())
    for h, other in pairs:
        all_but_features = tuple(range(h.ndim - 1))
        h = jnp.where((h == other).all(axis=all_but_features), h, 0)
        largest = jnp.maximum(largest, (h**2).mean(axis=all_but_features).max())
        variance += h.var(axis=0).sum()
    return jnp.sqrt(largest), jnp.sqrt(variance)


def check_scale(network: Network, weights: Weights, x: Any) -> None:
    """Refuse training inputs that are far from order 1, which the prior and the steps assume."""
    some = x[spread_rows(len(x), 128)]
    try:
        largest, spread = map(float, _input_scale(network, weights, some))
    except jax.errors.UnexpectedTracerError:
        return  # inside hk.scan, hk.remat and the like, a layer's inputs can't be taken out
    has_whole_numbers = any(part.dtype == jnp.int32 for part in jax.tree.leaves(x))  # or tokens
    if not largest <= _LARGEST_FEATURE:
        found = f"One feature is of size {largest:.3g}"
    elif 1e-6 * largest < spread < _LEAST_SPREAD and not has_whole_numbers:
        found = f"They vary by only {spread:.2g} in all"
    else:
        return
    raise ValueError(
        f"The training inputs are not of order 1, as the prior and the step sizes need. {found}, "
        "where the network's weights meet it. Standardise them, in the data or inside the "
        "network: subtract each feature's training mean, and divide by its standard deviation. "
        "For pixels from 0 to 255, pass uint8 images, or divide by 255."
    )


def has_collapsed(skill: float, best: float, n: int, *, is_held_out: bool) -> bool:
    """Say whether a sample has lost most of the best skill so far, beyond the noise of n rows.

    On training rows a sample may rightly be far worse than the mode, which can memorise them. So
    there it must be at chance.

    >>> [has_collapsed(skill, 0.7, n=2500, is_held_out=True) for skill in (0.5, 0.1)]
    [False, True]
    >>> has_collapsed(0.1, 0.7, n=2500, is_held_out=False)
    False
    >>> has_collapsed(0.0, 0.7, n=10, is_held_out=True)
    False
    """
    least = best / 2 if is_held_out else _LEAST_SKILL
    return skill < least and best - max(skill, 0) > 0.2 + 3 / n**0.5


def is_at_chance(skill: float, n: int) -> bool:
    """Say whether a model does no better on n of its training rows than one that ignores x."""
    return n >= _LEAST_ROWS and skill < _LEAST_SKILL
