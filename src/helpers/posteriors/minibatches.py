"""Minibatches: a new shuffle in each epoch, and a new random key at each step.

Both depend only on one key and on the step's number. So a resumed fit repeats an unbroken one.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

Data = tuple[Array, ...]  # arrays with a row for each example, such as (inputs, labels)


class Minibatches(NamedTuple):
    """A place in the stream of minibatches.

    Attributes:
        key: The key from which all the others are derived.
        t: The number of steps that have been taken.
        order: This epoch's order of the examples, (N,).
    """

    key: Array
    t: Array
    order: Array

    @classmethod
    def start(cls, key: Array, n: int) -> "Minibatches":
        """Return the place before the first step, for n examples."""
        return cls(key, jnp.int32(0), jnp.arange(n, dtype="int32"))

    @property
    def n(self) -> int:
        """The number of examples, N."""
        return len(self.order)

    def _keys(self) -> Array:
        """Return this step's two keys: one to shuffle with, and one for the method."""
        return jax.random.split(jax.random.fold_in(self.key, self.t))

    @partial(jax.jit, static_argnums=1)
    def shuffled(self, size: int) -> "Minibatches":
        """Return the same place with a new order, unless one batch of this size holds all."""
        if size >= self.n:
            return self
        return self._replace(order=jax.random.permutation(self._keys()[0], self.order))

    def take(self, data: Data, size: int) -> tuple:
        """Return the next place, the next `size` rows of each array, and a key for the step."""
        if size < self.n:
            first = self.t % (self.n // size) * size
            rows = jax.lax.dynamic_slice_in_dim(self.order, first, size)
            data = jax.tree.map(lambda array: jnp.asarray(array)[rows], data)
        return self._replace(t=self.t + 1), data, self._keys()[1]
