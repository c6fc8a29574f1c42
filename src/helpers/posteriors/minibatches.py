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


class Shuffled(Minibatches):
    """Minibatches whose order is known to be this epoch's, so that no step need ask.

    Asking makes a GPU wait for its host, and under `vmap` would shuffle at every step.
    """


def steps_per_epoch(n: int, batch_size: int) -> int:
    """Return floor(N / b): after each shuffle the last, incomplete batch is dropped."""
    return max(1, n // batch_size)


def _keys(batches: Minibatches) -> jax.Array:
    """Return this step's two keys: for shuffling, and for noise."""
    return jax.random.split(jax.random.fold_in(batches.key, batches.t))


def shuffled(batches: Minibatches, batch_size: int) -> Minibatches:
    """Begin an epoch with a new order, unless one batch holds every example."""
    if batch_size >= len(batches.order):
        return batches
    return batches._replace(order=jax.random.permutation(_keys(batches)[0], batches.order))


def next_batch(
    batches: Minibatches, data: Data, batch_size: int
) -> tuple[Minibatches, Data, jax.Array]:
    """Take the next rows of each array in `data`, shuffling as an epoch begins.

    Returns:
        The advanced position, the batch, and a new key for this step's noise.
    """
    n = len(batches.order)
    if batch_size < n:
        position = batches.t % steps_per_epoch(n, batch_size)
        if not isinstance(batches, Shuffled):
            batches = jax.lax.cond(
                position == 0, lambda old: shuffled(old, batch_size), lambda old: old, batches
            )
        rows = jax.lax.dynamic_slice_in_dim(batches.order, position * batch_size, batch_size)
        data = tuple(jnp.asarray(array)[rows] for array in data)
    return batches._replace(t=batches.t + 1), data, _keys(batches)[1]
