"""What a function computes: the operations that JAX records when it traces it, its jaxpr.

A function's name says nothing of that. It may read a notebook variable that has since changed, or
have been edited since a folder was written. Its graph changes with either.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from .._core.files import digest

# Raise this when the package's own layers come to trace differently, so that the graphs in users'
# files are not held against their networks. The samples in tests/formats show when that happens.
_REVISION = 1
_MOST_KEPT = 1024  # of an array's entries; of a larger one, only two sums are
_NOT_COMPUTED = {"name", "precision"}  # parameters of an operation that leave its meaning alone


class Graph(NamedTuple):
    """A checksum of the operations, and the floats that are built into them.

    The floats are kept apart, since another machine may round one (a data set's mean, say)
    differently.
    """

    operations: str
    constants: tuple[float, ...]

    def is_close(self, other: "Graph") -> bool:
        """Say whether they are the same but for rounding."""
        return self.operations == other.operations and np.allclose(
            self.constants, other.constants, rtol=1e-5, atol=1e-7
        )


def tracer() -> str:
    """Name all else that a graph depends on. Only graphs from the same tracer can be compared."""
    floats = jnp.result_type(float)
    return f"{_REVISION}, jax {jax.__version__} {jax.default_backend()} {floats}, {hk.__version__}"


def graph_of(f: Callable[..., Any], *arguments: Any) -> Graph:
    """Trace f afresh, on arrays or their shapes.

    >>> x = jnp.ones(2)
    >>> graph_of(lambda a: 2 * a, x) == graph_of(lambda b: 2 * b, x) != graph_of(lambda a: 3 * a, x)
    True
    """
    # JAX remembers a function that it has traced, so it is given a new one.
    jaxpr, outputs = jax.make_jaxpr(lambda *given: f(*given), return_shape=True)(*arguments)
    parts = [str(jax.tree.structure(outputs)), *_describe(jaxpr)]
    words = " ".join(part for part in parts if isinstance(part, str))
    constants = tuple(part for part in parts if isinstance(part, float))
    return Graph(hashlib.sha256(words.encode()).hexdigest()[:16], constants)


def _describe(value: Any) -> Iterator[str | float]:
    """Describe a jaxpr, or a parameter of one of its operations, which may hold more jaxprs."""
    if hasattr(value, "eqns"):
        yield from _describe_jaxpr(value)
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _describe(item)
    elif not callable(value):
        yield re.sub(r"0x[0-9a-f]+", "", repr(value))  # an address differs in each process


def _describe_jaxpr(closed: Any) -> Iterator[str | float]:
    jaxpr = getattr(closed, "jaxpr", closed)
    places: dict[Any, int] = {}

    def variable(v: Any) -> Iterator[str | float]:
        if hasattr(v, "val"):
            yield from _describe_constant(v.val)
        else:
            yield f"{places.setdefault(v, len(places))}:{v.aval}"

    for constant in getattr(closed, "consts", ()):
        yield from _describe_constant(constant)
    for v in (*jaxpr.constvars, *jaxpr.invars):
        yield from variable(v)
    for equation in jaxpr.eqns:
        yield equation.primitive.name
        for name in sorted(equation.params.keys() - _NOT_COMPUTED):
            yield from _describe(equation.params[name])
        for v in (*equation.invars, *equation.outvars):
            yield from variable(v)
    for v in jaxpr.outvars:
        yield from variable(v)


def _describe_constant(value: Any) -> Iterator[str | float]:
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    if not jnp.issubdtype(array.dtype, jnp.floating):
        yield digest(array)
        return
    x = np.nan_to_num(array.astype(np.float32), nan=1.0).astype(np.float64).ravel()
    if len(x) <= _MOST_KEPT:
        yield from x.tolist()
        return
    # Uneven weights notice entries that swap places, and sums of one sign don't magnify rounding.
    weights = 1 + np.sin(np.arange(len(x))) / 2
    yield float(weights @ np.maximum(x, 0))
    yield float(weights @ np.minimum(x, 0))
