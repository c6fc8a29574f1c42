"""Measures of prediction sets, given as boolean arrays (n, K)."""

import numpy as np
from numpy.typing import ArrayLike

from .._checks import Booleans, as_floats, as_labels


def _as_sets(sets: ArrayLike) -> Booleans:
    s = sets if isinstance(sets, np.ndarray) and sets.dtype == bool else as_floats(sets, "sets")
    if s.ndim != 2 or s.size == 0:
        raise ValueError(
            f"sets must have shape (n, K) with n >= 1, but has shape {s.shape}. "
            "Pass one row per example, true where a label is in the set."
        )
    if s.dtype != bool and (wrong := (s != 0) & (s != 1)).any():
        i, k = np.argwhere(wrong)[0]
        raise ValueError(
            f"sets[{i}, {k}] is {s[i, k]:g}, but must be true or false. "
            "Make sets from probabilities with conformal.credible_sets or conformal.calibrate."
        )
    return s.astype(bool, copy=False)


def coverage(sets: ArrayLike, labels: ArrayLike) -> float:
    """Return the fraction of sets (n, K) that hold their label (n,). An empty set is a miss.

    >>> coverage([[True, True], [True, False]], [1, 1])
    0.5
    """
    s = _as_sets(sets)
    return float(s[np.arange(len(s)), as_labels(labels, *s.shape)].mean())


def set_size(sets: ArrayLike) -> float:
    """Return the mean number of labels in the sets (n, K). An empty set counts as 0.

    >>> set_size([[True, True], [True, False]])
    1.5
    """
    return float(_as_sets(sets).sum(axis=1).mean())


def empty_rate(sets: ArrayLike) -> float:
    """Return the fraction of sets (n, K) that hold no label.

    >>> empty_rate([[False, False], [True, False]])
    0.5
    """
    return float((~_as_sets(sets).any(axis=1)).mean())
