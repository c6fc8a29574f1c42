"""A network's weights, as flat dictionaries. Each parameter array can then be a NumPyro site."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

Flat = dict[str, Array]  # such as {"linear/w": w}
Nested = dict[str, Flat]  # Haiku's form, such as {"linear": {"w": w}}


class Weights(NamedTuple):
    """Parameters, with the state (batch norm's running statistics) that belongs to them."""

    params: Flat
    state: Flat

    def shapes(self) -> dict:
        """Return the shape of each parameter and of each array of state."""
        return jax.tree.map(jnp.shape, self.params | self.state)

    def check_like(self, other: "Weights", what: str) -> None:
        """Require the names and shapes that `other` has."""
        found = self.shapes()
        wanted = other.shapes()
        for name in wanted | found:
            if found.get(name) != wanted.get(name):
                raise ValueError(
                    f"{what} is for another network or kind of input: the shape of {name!r} is "
                    f"{found.get(name, 'missing')}, where {wanted.get(name, 'none')} is needed."
                )


def flatten(nested: Any) -> Flat:
    """Return Haiku's {"linear": {"w": w}} as {"linear/w": w}."""
    # Escaping keeps the last slash as the divider, whatever an array is called.
    return {
        f"{module}/{name.replace('/', '%2F')}": array
        for module, arrays in nested.items()
        for name, array in arrays.items()
    }


def nest(flat: Flat) -> Nested:
    """Return {"linear/w": w} as Haiku's {"linear": {"w": w}}."""
    nested: Nested = {}
    for key, array in flat.items():
        module, name = key.rsplit("/", 1)
        nested.setdefault(module, {})[name.replace("%2F", "/")] = array
    return nested


@jax.jit
def as_vector(params: Flat) -> Array:
    """Return all the parameters in one vector (P,)."""
    return ravel_pytree(params)[0]


def normal_like(key: Array, params: Flat) -> Flat:
    """Return a standard normal draw for every parameter."""
    # As one vector, since on a CPU JAX takes seconds to compile a draw with four axes.
    vector, unravel = ravel_pytree(params)
    return unravel(jax.random.normal(key, vector.shape, vector.dtype))
