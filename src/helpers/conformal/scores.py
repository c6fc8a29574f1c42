"""Scores s(x, y): how badly label y fits the probabilities p(x). Low means plausible.

Each function takes probabilities p (n, K) and one number u in [0, 1] per example (n, 1), and
scores every label, (n, K). Equal probabilities are ranked by class index.
"""

from collections.abc import Callable

import numpy as np

from .._checks import Floats, Integers


def _descending(p: Floats) -> Integers:
    return np.argsort(-p, axis=1, kind="stable")


def _ranks(p: Floats) -> Integers:
    """Return each label's rank, 1 for the most probable."""
    return np.argsort(_descending(p), axis=1) + 1


def mass_above(p: Floats) -> Floats:
    """Return, for each label, the total probability of the labels ranked above it.

    >>> mass_above(np.array([[0.25, 0.625, 0.125]]))
    array([[0.625, 0.   , 0.875]])
    """
    order = _descending(p)
    running = np.take_along_axis(p, order[:, :-1], axis=1)
    np.cumsum(running, axis=1, out=running)
    mass = np.zeros_like(p)
    np.put_along_axis(mass, order[:, 1:], running, axis=1)
    return mass


def thr(p: Floats, u: Floats) -> Floats:
    """Score by s = 1 - p_y (Sadinle et al., 2019). It needs no random number."""
    return 1 - p


def aps(p: Floats, u: Floats) -> Floats:
    """Score by s = (mass above y) + u p_y (Romano et al., 2020).

    >>> aps(np.array([[0.25, 0.625, 0.125]]), u=np.array([[0.5]]))
    array([[0.75  , 0.3125, 0.9375]])
    """
    return np.minimum(mass_above(p) + u * p, 1)  # a sum can round to just above 1


def raps(p: Floats, u: Floats, *, penalty: float = 0.01, free_ranks: int = 1) -> Floats:
    """Score by s = aps + penalty * max(0, rank - free_ranks) (Angelopoulos et al., 2021)."""
    return aps(p, u) + penalty * np.maximum(0, _ranks(p) - free_ranks)


def saps(p: Floats, u: Floats, *, penalty: float = 0.2) -> Floats:
    """Score by s = u p_max at rank 1, else p_max + penalty (rank - 2 + u) (Huang et al., 2024)."""
    rank, p_max = _ranks(p), p.max(axis=1, keepdims=True)
    return np.where(rank == 1, u * p_max, p_max + penalty * (rank - 2 + u))


SCORES: dict[str, Callable[..., Floats]] = {"thr": thr, "aps": aps, "raps": raps, "saps": saps}
