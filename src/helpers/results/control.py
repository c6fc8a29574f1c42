"""The control: does a posterior cover more than one network does, with sets that are as large?

Any model covers more with larger sets. Dividing a network's logits by a temperature T makes its
credible sets as large as we please, and changes no label's rank.
"""

from bisect import bisect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq

from .._core.checks import Floats, Integers
from ..conformal.scores import credible_sets, credible_threshold, mass_above, place_of, ranked
from ..metrics import set_size
from .estimates import GROUPS, MISSING, Estimate, of_groups, of_seeds, unseen, with_errors
from .predictions import Predictions

TEMPERED = "tempered"
_LADDER = (2 ** np.arange(-3, 6.01, 1 / 8)).tolist()  # of temperatures, from 1/8 to 64

Rung = Callable[[float], tuple[Estimate, Estimate]]  # from T, to the sets' size and coverage


def temper(probs: Floats, T: float) -> Floats:
    """Return softmax(logits / T), which is p^(1/T), normalised.

    >>> temper(np.array([[0.9, 0.1]]), T=2).round(2)
    array([[0.75, 0.25]])
    """
    p = probs ** (1 / T)
    return p / p.sum(axis=1, keepdims=True)


def mean_size(probs: Floats, alpha: float) -> float:
    """Return the mean number of labels in the credible sets."""
    return set_size(credible_sets(probs, alpha))


def matching_temperature(probs: Floats, size: float, alpha: float) -> float:
    """Return the T at which the credible sets have this mean size, or come nearest to it.

    >>> probs = np.random.default_rng(0).dirichlet([0.2] * 10, 1000)
    >>> round(matching_temperature(probs, mean_size(temper(probs, 2), 0.05), 0.05), 2)
    2.0
    """

    def excess(T: float) -> float:
        return mean_size(temper(probs, T), alpha) - size

    coldest, hottest = _LADDER[0], _LADDER[-1]
    if excess(coldest) < 0 < excess(hottest):
        return float(brentq(excess, coldest, hottest, rtol=1e-4))
    return coldest if excess(coldest) >= 0 else hottest


def ladder(by_seed: dict[int, Sequence[Predictions]], groups: Integers, alpha: float) -> Rung:
    """Return the function that tempers these networks, and measures their credible sets.

    Args:
        by_seed: For each training seed, the same data sets, whose figures are averaged.
        groups: The group of each of those sets' n images, end to end (n,).
        alpha: The error tolerance.
    """
    q = [ranked(np.concatenate([p.probs for p in sets])) for sets in by_seed.values()]
    place = [np.concatenate([place_of(p.probs, p.labels) for p in s]) for s in by_seed.values()]
    counts = [len(p.labels) for p in next(iter(by_seed.values()))]
    weights = np.repeat(1 / np.array(counts) / len(counts), counts)
    tau = credible_threshold(alpha, q[0].shape[1])

    def estimate(x: NDArray[Any], is_share: bool) -> Estimate:  # from each seed's and image's value
        sums = (np.bincount(groups, w, GROUPS) for w in (weights * x.mean(axis=0), weights))
        errors = {"images": of_groups(*sums), **of_seeds(x @ weights, list(by_seed))}
        mean = float(np.mean(x @ weights))
        margins = unseen(mean, min(counts)) if is_share else (0, 0)
        return with_errors(mean, errors, margins, one_seed=len(by_seed) == 1)

    @cache
    def rung(T: float) -> tuple[Estimate, Estimate]:
        sizes = np.array([(mass_above(temper(each, T)) <= tau).sum(axis=1) for each in q])
        return estimate(sizes, False), estimate(np.array(place) < sizes, True)

    return rung


def lead(size: Estimate, coverage: Estimate, rung: Rung) -> Estimate:
    """Return the coverage, less that of the tempered networks whose sets have this mean size.

    Between two rungs the networks' coverage is taken to be linear in their size, so the lead is

        (coverage - coverage_T) - slope (size - size_T).

    Written so, its interval also allows for the errors in both sizes. It is missing if no
    temperature gives that size.
    """
    above = bisect(_LADDER, size.value, key=lambda T: rung(T)[0].value)
    if not 0 < above < len(_LADDER):
        return MISSING
    (size_T, coverage_T), (larger, higher) = rung(_LADDER[above - 1]), rung(_LADDER[above])
    slope = (higher.value - coverage_T.value) / (larger.value - size_T.value)
    return (coverage - coverage_T) - slope * (size - size_T)
