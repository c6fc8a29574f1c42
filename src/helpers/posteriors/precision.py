"""Mixed precision: run the layers that multiply in 16 bits, which a GPU does faster."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp

from ..networks.layers import Conv

PRECISIONS = ("float32", "bfloat16", "float16")


def products_in(precision: str) -> AbstractContextManager[Any]:
    """Make dense layers and convolutions round their inputs and weights, and return float32.

    The stored weights, batch norm and the loss stay in float32. They must: the loss is a sum, which
    on CIFAR-10 starts at 47,500 log 10 = 109,000, and float16 ends at 65,504.
    """

    def rounded(value: Any) -> Any:
        return value.astype(precision) if isinstance(value, jax.Array) else value

    def layer(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        is_product = isinstance(context.module, hk.Linear | hk.ConvND | Conv)
        if not (is_product and context.method_name == "__call__"):
            return call(*args, **kwargs)
        args, kwargs = jax.tree.map(rounded, (args, kwargs))
        with hk.custom_getter(lambda get, value, _: get(rounded(value))):
            return call(*args, **kwargs).astype(jnp.float32)

    return nullcontext() if precision == "float32" else hk.intercept_methods(layer)
