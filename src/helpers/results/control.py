"""The control: does a posterior cover more than one network does, with sets that are as large?

Any model covers more with larger sets. Dividing a network's logits by a temperature T makes its
credible sets as large as we please, and changes no label's rank.
"""

from bisect import bisect
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from .._core.checks import Floats, Integers
from ..conformal.scores import credible_sets, credible_threshold, mass_above, place_of, ranked
from ..metrics import set_size
from .estimates import MISSING, Estimate, as_proportion, average, between_groups, mean_over_seeds
from .predictions import CLEAN, GROUPS, Model, clean_rows, image_groups

TEMPERED = "tempered"
_COLDEST = 0.125
_HOTTEST = 64.0
_TEMPERATURES = np.geomspace(_COLDEST, _HOTTEST, 73).tolist()  # eight to each doubling


class SizeAndCoverage(NamedTuple):
    """The mean size of some sets, and their coverage."""

    size: Estimate
    coverage: Estimate


def temper(probs: Floats, T: float) -> Floats:
    """Return softmax(logits / T), which is p^(1/T), normalised.

    >>> import numpy as np
    >>> from helpers.results.control import temper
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

    >>> import numpy as np
    >>> from helpers.results import control
    >>> probs = np.random.default_rng(0).dirichlet([0.2] * 10, 1000)
    >>> size = control.mean_size(control.temper(probs, 2), 0.05)
    >>> round(control.matching_temperature(probs, size, 0.05), 2)
    2.0
    """

    def excess(T: float) -> float:
        return mean_size(temper(probs, T), alpha) - size

    if excess(_COLDEST) >= 0:
        return _COLDEST
    if excess(_HOTTEST) <= 0:
        return _HOTTEST
    return brentq(excess, _COLDEST, _HOTTEST, rtol=1e-4)


class RankedSet(NamedTuple):
    """What no temperature changes in S networks' predictions on one data set of n images."""

    q: Floats  # for each network, its probabilities in descending order (S, n, K)
    place: Integers  # the column of q that holds the true label (S, n)
    groups: Integers  # (n,)
    seeds: list[int]


def rank(networks: Sequence[Model], data_set: tuple[str, int]) -> RankedSet:
    """Return the networks' predictions on a data set, sorted once for all temperatures."""
    by_seed = [network[data_set] for network in networks]
    return RankedSet(
        q=np.array([ranked(p.probs) for p in by_seed]),
        place=np.array([place_of(p.probs, p.labels) for p in by_seed]),
        groups=image_groups(clean_rows(by_seed[0], networks[0][CLEAN, 0])),
        seeds=[p.seed for p in by_seed],
    )


def _mean(values: Floats, data: RankedSet) -> Estimate:
    """Return the mean of a value for each seed and image (S, n)."""
    sums = np.bincount(data.groups, values.mean(axis=0), GROUPS)
    between_images = between_groups(sums, np.bincount(data.groups, minlength=GROUPS))
    return mean_over_seeds(values.mean(axis=1), data.seeds, {"images": between_images})


def tempered_sets(data_sets: Sequence[RankedSet], alpha: float, T: float) -> SizeAndCoverage:
    """Return the figures of the networks' credible sets at T, averaged over the data sets."""
    sizes = []
    coverages = []
    for data in data_sets:
        _, n, K = data.q.shape
        mass = np.array([mass_above(temper(q, T)) for q in data.q])
        size = np.sum(mass <= credible_threshold(alpha, K), axis=2)
        sizes.append(_mean(size, data))
        coverages.append(as_proportion(_mean(data.place < size, data), n))
    return SizeAndCoverage(average(sizes), average(coverages))


def lead(
    size: Estimate, coverage: Estimate, control_at: Callable[[float], SizeAndCoverage]
) -> Estimate:
    """Return the coverage, less that of the tempered networks whose sets have this mean size.

    `control_at` measures those networks at a temperature T. Between two neighbouring temperatures
    we take their coverage to be linear in their size, so the lead is

        (coverage - coverage_T) - slope (size - size_T).

    Written so, its interval also allows for the errors in both sizes. It is missing if no
    temperature gives that size.
    """
    i = bisect(_TEMPERATURES, size.value, key=lambda T: control_at(T).size.value)
    if not 0 < i < len(_TEMPERATURES):
        return MISSING
    colder = control_at(_TEMPERATURES[i - 1])
    hotter = control_at(_TEMPERATURES[i])
    slope = (hotter.coverage - colder.coverage).value / (hotter.size - colder.size).value
    return (coverage - colder.coverage) - (size - colder.size).times(slope)
