"""Fits that fail with no NaN: data on a scale that defeats the prior, and models at chance.

Either would look like a finding. A model that has learnt nothing over-covers greatly.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.backend import RUNS_ONCE
from .network import PRODUCTS, Network
from .weights import Weights

_LARGEST_FEATURE = 25.0  # its root mean square
_LEAST_SPREAD = 0.15  # of whole examples about their mean
LEAST_SKILL = 0.005
_LEAST_ROWS = 100  # with fewer, a working model can't be told from a guess


class CollapseError(FloatingPointError):
    """A model has stopped fitting the data, or never did, though its numbers are all finite."""


def spread_rows(n: int, most: int) -> np.ndarray:
    """Return up to `most` of n rows, from first to last, since data may be sorted by class.

    >>> from helpers.posteriors.health import spread_rows
    >>> spread_rows(n=9, most=3)
    array([0, 4, 8])
    """
    return np.linspace(0, n - 1, min(n, most)).astype(int)


@partial(jax.jit, static_argnums=0, compiler_options=RUNS_ONCE)
def _input_scale(network: Network, weights: Weights, x: Any) -> tuple:
    """Measure the inputs where they meet the weights, since a network may rescale them itself.

    Those are the features that stay the same when every weight is changed.

    Returns:
        The largest such feature's root mean square, and the examples' distance from their mean.
    """
    changed = weights._replace(params=jax.tree.map(lambda w: w / 2 + 0.01, weights.params))
    _, before = network.watch(PRODUCTS, weights, x, is_training=True)
    _, after = network.watch(PRODUCTS, changed, x, is_training=True)
    largest = variance = jnp.zeros(())
    for (_, features), (_, other) in zip(before, after, strict=True):
        leading_axes = tuple(range(features.ndim - 1))
        is_input = (features == other).all(leading_axes)
        inputs = jnp.where(is_input, features, 0).astype("float32")
        largest = jnp.maximum(largest, (inputs**2).mean(leading_axes).max())
        variance += inputs.var(axis=0).sum()
    return largest**0.5, variance**0.5


def check_scale(network: Network, weights: Weights, x: Any) -> None:
    """Refuse training inputs that are far from order 1, which the prior and the steps assume."""
    try:
        largest, spread = map(float, _input_scale(network, weights, x[spread_rows(len(x), 128)]))
    except jax.errors.UnexpectedTracerError:
        return  # inside hk.scan, hk.remat and the like, a layer's inputs can't be taken out
    has_whole_numbers = any(part.dtype == "int32" for part in jax.tree.leaves(x))  # or tokens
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


def check_label_scale(labels: Any) -> None:
    """Refuse a regression's labels if they are far from order 1."""
    y = np.asarray(labels, float)
    if np.mean(y**2) ** 0.5 > 10 or 0 < y.std() < 0.05:
        raise ValueError(
            f"The training labels have mean {y.mean():.3g} and standard deviation "
            f"{y.std():.3g}, but the prior and the step sizes suit 0 and 1. Standardise them: "
            "subtract that mean, and divide by that standard deviation."
        )


def is_at_chance(skill: float, n: int) -> bool:
    """Return whether a model does no better on n of its training rows than one that ignores x."""
    return n >= _LEAST_ROWS and skill < LEAST_SKILL
