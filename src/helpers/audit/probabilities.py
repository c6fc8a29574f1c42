"""Turn a table's numbers into probabilities. They may be logits, per cent, or rounded."""

import math

import numpy as np
from scipy.special import softmax

from .._core.checks import Floats, sums_to_one
from .tables import Table

_LEAST_SLACK = 2.0**-8  # the rounding error of bfloat16
_MOST_SLACK = 0.25  # a row that has lost more than this to rounding says little about its sets
_FLOAT32_ERROR = 1e-7
_LOGITS = "If these are logits or log-probabilities, add --logits (in Python, logits=True)."


def decimal_places(probs: Floats) -> float:
    """Return the number of places, up to six, that probabilities were rounded to, or infinity.

    >>> import numpy as np
    >>> from helpers.audit.probabilities import decimal_places
    >>> decimal_places(np.array([[0.33, 0.33, 0.33]]))
    2
    """
    some = probs[:: max(1, probs.size // 100_000)]
    for places in range(1, 7):
        if np.abs(some - some.round(places)).max() <= _FLOAT32_ERROR:
            return places
    return math.inf


def _slack(probs: Floats) -> float:
    """Return how far rounding may have moved a row's sum: K halves of the last decimal place."""
    error = probs.shape[1] / 2 / 10 ** decimal_places(probs)
    return np.clip(error, _LEAST_SLACK, _MOST_SLACK) + _FLOAT32_ERROR


def _from_logits(table: Table) -> Floats:
    logits = table.values
    if logits.shape[1] == 1:
        logits = np.hstack([np.zeros_like(logits), logits])
    elif logits.min() >= 0:
        for scaled in logits, logits / 100:
            if np.allclose(scaled.sum(axis=1), 1, atol=_slack(scaled)):
                raise ValueError(
                    f"{table.source} already holds probabilities, and a second softmax would "
                    "flatten them. Leave out --logits (in Python, logits=True)."
                )
    table.refuse(np.isneginf(logits).all(axis=1), "every logit is -inf. Correct that row.")
    return softmax(logits, axis=1)


@np.errstate(over="ignore", invalid="ignore")
def as_probabilities(table: Table, logits: bool) -> tuple[Floats, float]:
    """Return rows that sum to 1, and their decimal places. A lone column p becomes 1 - p and p.

    A row that `helpers.conformal` would accept is left exactly as it is, so that the two agree.
    """
    probs = table.values
    table.refuse(
        ~(probs < np.inf),
        "the cell is empty, or holds text, NaN or infinity. Correct that row, or delete it.",
    )
    if logits:
        return _from_logits(table), math.inf

    is_lone = probs.shape[1] == 1
    if not is_lone and abs(np.median(probs.sum(axis=1)) / 100 - 1) <= _MOST_SLACK:
        table.notes.append("read as per cent")
        probs = probs / 100
        rounded = probs.round(14)  # so that 12.3 becomes the very float that 0.123 is
        probs = np.where(np.abs(rounded - probs) <= 2 * np.spacing(probs), rounded, probs)
    table.refuse(
        (probs < -_FLOAT32_ERROR) | (probs > 1 + _LEAST_SLACK),
        f"is not a probability. {_LOGITS} If they are per cent, divide them by 100.",
        table.values,
    )
    probs = probs.clip(0, 1)
    if is_lone:
        probs = np.hstack([1 - probs, probs])

    places = decimal_places(probs)
    is_off = ~sums_to_one(probs)
    if is_off.any():
        sums = probs.sum(axis=1)
        table.refuse(
            np.abs(sums - 1) > _slack(probs),
            f"is the sum of the classes, which is further from 1 than rounding explains. {_LOGITS}",
            sums.round(6),
        )
        probs[is_off] /= sums[is_off, None]
        table.notes.append(f"rescaled {is_off.sum():,} rounded row(s) to sum to 1")
    return probs, places
