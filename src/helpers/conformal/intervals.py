"""Split conformal intervals, for a label that is a number. Only the score differs from a set's.

absolute residual    |y - mean|                mean +- tau
scaled residual      |y - mean| / spread       mean +- tau spread
CQR                  max(low - y, y - high)    from low - tau to high + tau
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .._core.checks import Floats, as_alpha, as_columns
from .split import Predictor
from .thresholds import INTERVAL, row_thresholds


def _rounded_up(
    scores: Floats, y: Floats, ends: Callable[[Floats], tuple[Floats, Floats]]
) -> Floats:
    """Raise each score by its last digit, until the interval that it gives holds its label.

    The guarantee needs a label to be inside its interval whenever its score is at most the
    threshold. Rounding can break that: 1.1 - (1.1 - 0.3) is a little more than 0.3.
    """
    while True:
        low, high = ends(scores)
        is_missed = (y < low) | (y > high)
        if not is_missed.any():
            return scores
        scores = np.where(is_missed, np.nextafter(scores, np.inf), scores)


def _ends(low: Floats, high: Floats, reach: Floats | float) -> tuple[Floats, Floats]:
    """Return low - reach and high + reach, each moved out by as much as rounding can move it in.

    An end that is a short binary fraction, such as 8 or 2.5, shows no rounding and stays.
    """

    def slack(centre: Floats, end: Floats) -> Floats:
        with np.errstate(over="ignore"):
            is_short = end.astype(np.float32) == end
        return np.where(is_short, 0, 2 * np.finfo(float).eps * (np.abs(centre) + np.abs(reach)))

    lower, upper = low - reach, high + reach
    return lower - slack(low, lower), upper + slack(high, upper)


def calibrate_intervals(
    mean: ArrayLike, y: ArrayLike, alpha: float, spread: ArrayLike | None = None
) -> "Intervals":
    """Keep the conformal threshold of held-out examples' residuals, |y - mean| / spread.

    The guarantee is that of `calibrate`, whatever the errors' distribution (Lei et al., 2018).
    With fewer than 1 / alpha - 1 examples every interval is the whole line, and a warning says so.

    Args:
        mean: The predictions (n,), from a model that was neither trained nor tuned on these rows.
        y: The true values (n,).
        alpha: The error tolerance, between 0 and 1.
        spread: Positive numbers (n,), such as a posterior's standard deviations, to which the
            widths will be proportional. Without them all intervals are equally wide.

    >>> fitted = calibrate_intervals([0, 0, 0], [1, -4, 3], alpha=0.25, spread=[1, 2, 3])
    >>> fitted.predict([10, 20], spread=[1, 5])
    (array([ 8., 10.]), array([12., 30.]))
    """
    (mean, y), alpha = as_columns({"mean": mean, "y": y}), as_alpha(alpha)
    s = _as_spread(spread, mean)
    scores = _rounded_up(np.abs(y - mean) / s, y, lambda t: (mean - t * s, mean + t * s))
    tau = row_thresholds(scores, alpha, "exact", INTERVAL)
    return Intervals(threshold=float(tau), alpha=alpha, is_scaled=spread is not None)


def _as_spread(spread: ArrayLike | None, mean: Floats) -> Floats:
    if spread is None:
        return np.ones_like(mean)
    if (s := as_columns({"mean": mean, "spread": spread})[1]).min() <= 0:
        raise ValueError(
            f"spread[{s.argmin()}] is {s.min():g}, but must be above 0. "
            "Pass standard deviations that include the noise, or add a small constant."
        )
    return s


@dataclass(frozen=True, kw_only=True)
class Intervals(Predictor):
    """A threshold for residuals. `calibrate_intervals` makes one.

    Attributes:
        threshold: Half an interval's width: in units of the spread, or else in those of y.
        alpha: The error tolerance.
        is_scaled: Whether it was calibrated with a spread.
    """

    threshold: float
    alpha: float
    is_scaled: bool

    def predict(self, mean: ArrayLike, spread: ArrayLike | None = None) -> tuple[Floats, Floats]:
        """Return the ends mean - threshold spread and mean + threshold spread, each (n,)."""
        if self.is_scaled != (spread is not None):
            how, mend = ("with", "Pass one here too") if self.is_scaled else ("without", "Omit it")
            raise ValueError(f"These intervals were calibrated {how} a spread. {mend}.")
        (mean,) = as_columns({"mean": mean})
        reach = self.threshold * _as_spread(spread, mean)
        return _ends(mean, mean, reach)


def calibrate_quantiles(
    low: ArrayLike, high: ArrayLike, y: ArrayLike, alpha: float
) -> "QuantileIntervals":
    """Conformalise a quantile regression (Romano et al., 2019), by max(low - y, y - high).

    Args:
        low: Estimates (n,) of the alpha / 2 quantile of y, for held-out examples.
        high: The same for 1 - alpha / 2. The guarantee holds even if both are poor, or cross.
        y: The true values (n,).
        alpha: The error tolerance, between 0 and 1.

    >>> calibrate_quantiles([0, 0, 0], [4, 4, 4], [2, 5, 3], alpha=0.25).predict([10], [12])
    (array([9.]), array([13.]))
    """
    (low, high, y), alpha = as_columns({"low": low, "high": high, "y": y}), as_alpha(alpha)
    scores = _rounded_up(np.maximum(low - y, y - high), y, lambda t: (low - t, high + t))
    tau = row_thresholds(scores, alpha, "exact", INTERVAL)
    return QuantileIntervals(threshold=float(tau), alpha=alpha)


@dataclass(frozen=True, kw_only=True)
class QuantileIntervals(Predictor):
    """A margin for estimated quantiles. `calibrate_quantiles` makes one.

    Attributes:
        threshold: How far each end moves out, in the units of y. If negative, they move in.
        alpha: The error tolerance.
    """

    threshold: float
    alpha: float

    def predict(self, low: ArrayLike, high: ArrayLike) -> tuple[Floats, Floats]:
        """Return low - threshold and high + threshold, each (n,). If they cross, it is empty."""
        low, high = as_columns({"low": low, "high": high})
        return _ends(low, high, self.threshold)
