"""Several seeds as one computation: `vmap` on each device, and `shard_map` across the devices."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_SPLIT = PartitionSpec("member")  # each device has its own share of the first axis
_COPIED = PartitionSpec()  # each device has the whole array


def map_together(function: Callable, static: tuple, members: Sequence, data: Any) -> list:
    """Return [function(*static, member, data) for member in members], computed all at once.

    The members are trees of arrays with one structure. Each new `static` is compiled again.
    """
    devices = jax.local_devices()
    per_device = math.ceil(len(members) / len(devices))
    mesh = Mesh(devices[: math.ceil(len(members) / per_device)], ("member",))
    # The last member is repeated in any places that are left on the last device.
    spare = mesh.size * per_device - len(members)
    padded = [*members] + spare * [members[-1]]
    arguments = jax.device_put((padded, data), NamedSharding(mesh, _COPIED))
    results = _map(function, static, mesh, *arguments)
    return jax.device_put(results[: len(members)], devices[0])


@partial(jax.jit, static_argnums=(0, 1, 2))
def _map(function: Callable, static: tuple, mesh: Mesh, members: list, data: Any) -> list:
    on_one_device = jax.vmap(partial(function, *static), in_axes=(0, None))
    on_all_devices = jax.shard_map(
        on_one_device, mesh=mesh, in_specs=(_SPLIT, _COPIED), out_specs=_SPLIT, check_vma=False
    )
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *members)
    results = on_all_devices(stacked, data)
    return [jax.tree.map(lambda leaf, i=i: leaf[i], results) for i in range(len(members))]
