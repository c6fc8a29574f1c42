"""Which of two ways to compute: what is quick on a CPU is slow on a GPU, and the reverse.

book/speed.md sets the two side by side. They differ only in rounding.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import jax
import pooch
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from ._checks import check_choice

VARIABLE = "BAYES_CONFORMAL_PATH"


def is_accelerated() -> bool:
    """Say whether to take the accelerator's path. JAX's back end decides, unless overruled."""
    if chosen := os.environ.get(VARIABLE):
        check_choice(f"The environment variable {VARIABLE}", chosen, ("cpu", "accelerator"))
        return chosen == "accelerator"
    return jax.default_backend() != "cpu"


def _set_cache(folder: str | None) -> None:
    jax.config.update("jax_compilation_cache_dir", folder)
    reset_cache()  # JAX reads the setting only once


@contextmanager
def keeping_compiled_code() -> Iterator[None]:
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
