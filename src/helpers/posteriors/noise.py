"""Gaussian noise for a network's parameters, drawn as vectors and then reshaped.

On a CPU, JAX takes seconds to compile each draw in a convolution kernel's own four-axis shape.
"""

import math

import jax
import numpyro.distributions as dist
from jax.flatten_util import ravel_pytree

from .network import Flat


def normal_like(key: jax.Array, params: Flat) -> Flat:
    """Draw a standard normal for every parameter."""
    vector, unravel = ravel_pytree(params)
    return unravel(jax.random.normal(key, vector.shape, vector.dtype))


class Normal(dist.Normal):
    """NumPyro's normal distribution, with the same draws, but quicker to compile."""

    def sample(self, key: jax.Array, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        """Return loc + scale xi, which has gradients in both."""
        shape = self.shape(sample_shape)
        xi = jax.random.normal(key, (math.prod(shape),), self.loc.dtype)
        return self.loc + self.scale * xi.reshape(shape)
