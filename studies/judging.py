"""How a claim is judged: by where its figure's 95% interval lies."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from helpers.results.estimates import MISSING, Estimate

AGREES = "agrees"
DISAGREES = "disagrees"
UNDECIDED = "undecided"
NOT_RUN = "not run"


class Region(NamedTuple):
    """The values that would make a claim true. Both ends are included."""

    least: float
    most: float


POSITIVE = Region(1e-9, math.inf)
NEGATIVE = Region(-math.inf, -1e-9)


class Share(NamedTuple):
    """The share of some comparisons that go the claimed way.

    Its interval runs from counting every undecided comparison against the claim, to counting them
    all for it.
    """

    value: float
    low: float
    high: float
    one_seed: bool
    cases: int


def judge(figure: Estimate | Share, region: Region) -> str:
    """Agree if the whole interval is in the region, and disagree if none of it is.

    One training shows nothing of how trainings vary, and so decides nothing about a method. A
    share's interval has already allowed for that.
    """
    if math.isnan(figure.value):
        return NOT_RUN
    if isinstance(figure, Estimate) and figure.one_seed:
        return UNDECIDED
    if region.least <= figure.low and figure.high <= region.most:
        return AGREES
    if figure.high < region.least or figure.low > region.most:
        return DISAGREES
    return UNDECIDED


def share(comparisons: Iterable[Estimate], region: Region) -> Estimate | Share:
    """Return the share of the comparisons that fall in the region. If any is missing, so is it."""
    comparisons = list(comparisons)
    verdicts = [judge(comparison, region) for comparison in comparisons]
    if not verdicts or NOT_RUN in verdicts:
        return MISSING
    n = len(comparisons)
    inside = sum(region.least <= comparison.value <= region.most for comparison in comparisons)
    return Share(
        value=inside / n,
        low=verdicts.count(AGREES) / n,
        high=(n - verdicts.count(DISAGREES)) / n,
        one_seed=any(comparison.one_seed for comparison in comparisons),
        cases=n,
    )
