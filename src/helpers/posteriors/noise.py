"""Gaussian noise in the shape of a set of parameters."""

import jax
from jax.flatten_util import ravel_pytree

from .network import Flat


def normal_like(key: jax.Array, params: Flat) -> Flat:
    """Draw a standard normal for every parameter. One long draw compiles faster than many short."""
    vector, unravel = ravel_pytree(params)
    return unravel(jax.random.normal(key, vector.shape, vector.dtype))
