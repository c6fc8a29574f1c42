"""JAX: which path suits the hardware, the record of what ran, and trees of arrays on disk.

What is quick on a CPU is slow on a GPU, and the reverse, so there are two paths. They differ only
in rounding, and book/contributors.md sets them side by side.
"""

import json
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import pooch
from jax.experimental.compilation_cache.compilation_cache import reset_cache
from jax.tree_util import keystr

from .checks import check_choice
from .files import Manifest, read_arrays, write_arrays
from .migrations import stored_name

History = list[dict[str, float]]

VARIABLE = "BAYES_CONFORMAL_PATH"
# For code that runs once, such as a network's `init`: optimising it would take many seconds.
RUNS_ONCE = {"xla_backend_optimization_level": 0}
# For code that runs many times. Unless it is asked, JAX uses only half of a CPU's 512-bit vectors.
RUNS_OFTEN = {"xla_cpu_prefer_vector_width": 512}
_LIBRARIES = "bayes-conformal-book dm-haiku jax jaxlib numpy numpyro optax pandas pillow scipy"
_IS_PLAIN = ContextVar("is_plain", default=False)

# JAX would take 75% of a GPU's memory at once, and leave too little for a second notebook or run.
# This makes it take what it needs. JAX reads the variable at its first operation.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def is_accelerated() -> bool:
    """Return whether to take the accelerator's path. JAX's back end decides, unless overruled."""
    if _IS_PLAIN.get():
        return True
    chosen = os.environ.get(VARIABLE)
    if chosen:
        check_choice(f"The environment variable {VARIABLE}", chosen, ("cpu", "accelerator"))
        return chosen == "accelerator"
    return jax.default_backend() != "cpu"


@contextmanager
def plain_layers() -> Iterator:
    """Trace JAX's own layers on any hardware, so that a network has one graph on both paths."""
    token = _IS_PLAIN.set(True)
    try:
        yield
    finally:
        _IS_PLAIN.reset(token)


def _set_cache(folder: str | None) -> None:
    jax.config.update("jax_compilation_cache_dir", folder)
    reset_cache()  # JAX reads the setting only once


@contextmanager
def keeping_compiled_code() -> Iterator:
    """On an accelerator, keep compiled code on disk, unless JAX has a place for it already.

    It goes in the user's own cache. A run folder may be shared, and so must hold no code.
    """
    if not is_accelerated() or jax.config.values["jax_compilation_cache_dir"]:
        yield
        return
    _set_cache(str(pooch.os_cache("bayes-conformal-compiled")))
    try:
        yield
    finally:
        _set_cache(None)


def note_environment(manifest: Manifest, *libraries: str) -> None:
    """Record the device and the versions that a run began with, and any others that resumed it."""
    versions = {"python": platform.python_version()}
    for name in *_LIBRARIES.split(), *libraries:
        try:
            versions[name] = metadata.version(name)
        except metadata.PackageNotFoundError:  # run from a source tree
            versions[name] = "unknown"
    now = {"device": jax.devices()[0].device_kind, "versions": versions}
    first = {key: manifest.setdefault(key, value) for key, value in now.items()}
    if now not in [first, *manifest.setdefault("resumed_with", [])]:
        manifest["resumed_with"].append(now)


def _name(path: Any) -> str:
    return stored_name(keystr(path, simple=True, separator="/"))


def named_leaves(tree: Any) -> dict:
    """Return the tree's arrays, each named by its place, such as "params/linear/w"."""
    return {_name(place): leaf for place, leaf in jax.tree.leaves_with_path(tree)}


def save_tree(path: Path, tree: Any, history: History) -> None:
    """Write a tree's `named_leaves`, and the history of its training."""
    write_arrays(path, named_leaves(tree) | {"history": json.dumps(history)})


def load_tree(path: Path, like: Any) -> tuple[Any, History]:
    """Return the tree, with the structure of `like`, and the history that `save_tree` wrote."""
    arrays = read_arrays(path)
    try:
        tree = jax.tree.map_with_path(lambda place, _: jnp.asarray(arrays[_name(place)]), like)
        return tree, json.loads(arrays["history"].item())
    except KeyError as missing:
        raise ValueError(
            f"{path} has no array {missing}. Delete it and repeat the command that made it."
        ) from None
