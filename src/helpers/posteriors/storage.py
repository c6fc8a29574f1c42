"""Trees of arrays on disk: .npz files with a name for each array, and no pickle."""

import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from .._files import read_arrays, write_arrays
from .posterior import History


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def save_tree(path: Path, tree: Any, history: History) -> None:
    """Write each array under its place in the tree, such as "params/linear/w"."""
    arrays = {_name(place): leaf for place, leaf in jax.tree.leaves_with_path(tree)}
    write_arrays(path, {**arrays, "history": json.dumps(history)})


def load_tree(path: Path, like: Any) -> tuple[Any, History]:
    """Read what `save_tree` wrote into a tree with the structure of `like`."""
    arrays = read_arrays(path)
    try:
        tree = jax.tree.map_with_path(lambda place, _: jnp.asarray(arrays[_name(place)]), like)
        return tree, json.loads(arrays["history"].item())
    except KeyError as missing:
        raise ValueError(
            f"{path} has no array {missing}. Delete it and repeat the command that made it."
        ) from None
