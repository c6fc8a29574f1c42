"""Minibatches as a pure function of a key and a step count, so that a resumed run repeats them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

Data = tuple[jax.Array, ...]


class Minibatches(NamedTuple):
    """The key, the number of steps taken, and this epoch's order of the N examples."""

    key: jax.Array
    t: jax.Array
    order: jax.Array

    @classmethod
    def start(cls, key: jax.Array, n: int) -> "Minibatches":
        """Begin at step 0, with n examples."""
        return cls(key, jnp.zeros((), jnp.int32), jnp.arange(n, dtype=jnp.int32))


def steps_per_epoch(n: int, batch_size: int) -> int:
    """Return floor(N / b): after each shuffle the last, incomplete batch is dropped."""
    return max(1, n // batch_size)


def next_batch(
    batches: Minibatches, data: Data, batch_size: int
) -> tuple[Minibatches, Data, jax.Array]:
    """Take the next rows of each array in `data`, shuffling as an epoch begins.

    Returns:
        The advanced position, the batch, and a new key for this step's noise.
    """
    key, t, order = batches
    n = len(order)
    shuffle_key, noise_key = jax.random.split(jax.random.fold_in(key, t))
    if batch_size < n:
        position = t % steps_per_epoch(n, batch_size)
        order = jax.lax.cond(
            position == 0, lambda old: jax.random.permutation(shuffle_key, old), lambda o: o, order
        )
        rows = jax.lax.dynamic_slice_in_dim(order, position * batch_size, batch_size)
        data = tuple(jnp.asarray(array)[rows] for array in data)
    return Minibatches(key, t + 1, order), data, noise_key
