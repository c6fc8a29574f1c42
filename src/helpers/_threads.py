"""Threads, for loops whose bodies release Python's lock, as NumPy's and JAX's do."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")

MOST_THREADS = 8  # each holds a piece of the work in memory, and all take turns at that lock


def _cores() -> int:
    """Count the cores that this process may use: on a cluster, fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def thread_map(f: Callable[[A], B], items: Sequence[A]) -> list[B]:
    """Return [f(item) for item in items], with a thread for each core.

    >>> thread_map(abs, [-1, 2, -3])
    [1, 2, 3]
    """
    threads = min(_cores(), MOST_THREADS, len(items))
    if threads <= 1:
        return [f(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(f, items))
