"""Split conformal intervals, for a label that is a number. Only the score differs from a set's.

absolute residual    |y - mean|                mean +- tau
scaled residual      |y - mean| / spread       mean +- tau spread
CQR                  max(low - y, y - high)    from low - tau to high + tau
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .._core.checks import Booleans, Floats, as_alpha, as_columns, check_each
from .saving import Predictor
from .thresholds import row_thresholds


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

    Returns:
        An `Intervals`, whose `predict` gives the two ends.

    >>> from helpers import conformal
    >>> fitted = conformal.calibrate_intervals([0, 0, 0], [1, -4, 3], alpha=0.25, spread=[1, 2, 3])
    >>> fitted.predict([10, 20], spread=[1, 5])
    (array([ 8., 10.]), array([12., 30.]))
    """
    mean, y = as_columns({"mean": mean, "y": y})
    alpha = as_alpha(alpha)
    scores = np.abs(y - mean) / _as_spread(spread, mean)
    tau = row_thresholds(scores, alpha, "exact")
    return Intervals(threshold=float(tau), alpha=alpha, is_scaled=spread is not None)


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
        if self.is_scaled and spread is None:
            raise ValueError("These intervals were calibrated with a spread. Pass one here too.")
        if not self.is_scaled and spread is not None:
            raise ValueError("These intervals were calibrated without a spread. Leave it out.")
        (mean,) = as_columns({"mean": mean})
        return _widen(mean, mean, self.threshold * _as_spread(spread, mean))


def calibrate_quantiles(
    low: ArrayLike, high: ArrayLike, y: ArrayLike, alpha: float
) -> "QuantileIntervals":
    """Conformalise a quantile regression (Romano et al., 2019), by max(low - y, y - high).

    Args:
        low: Estimates (n,) of the alpha / 2 quantile of y, for held-out examples.
        high: The same for 1 - alpha / 2. The guarantee holds even if both are poor, or cross.
        y: The true values (n,).
        alpha: The error tolerance, between 0 and 1.

    Returns:
        A `QuantileIntervals`, whose `predict` gives the two ends.

    >>> from helpers import conformal
    >>> fitted = conformal.calibrate_quantiles([0, 0, 0], [4, 4, 4], [2, 5, 3], alpha=0.25)
    >>> fitted.predict([10], [12])
    (array([9.]), array([13.]))
    """
    low, high, y = as_columns({"low": low, "high": high, "y": y})
    alpha = as_alpha(alpha)
    scores = np.maximum(low - y, y - high)
    tau = row_thresholds(scores, alpha, "exact")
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
        return _widen(low, high, self.threshold)


def _widen(low: Floats, high: Floats, margin: Floats | float) -> tuple[Floats, Floats]:
    """Return low - margin and high + margin, each moved out by as much as rounding can move it in.

    The guarantee needs a label to be inside its interval whenever its score is at most the
    threshold. Rounding can break that: 1.1 - (1.1 - 0.3) is a little more than 0.3.
    """
    is_exact = _is_short(low) & _is_short(high) & _is_short(margin)
    slack = np.where(is_exact, 0, 3 * np.finfo(float).eps * np.abs(margin))
    return low - (margin + slack), high + (margin + slack)


def _is_short(numbers: Floats | float) -> Booleans:
    """Say which numbers are short binary fractions, such as 8 or 2.5. They show no rounding."""
    with np.errstate(over="ignore"):
        return np.asarray(numbers).astype(np.float32) == np.asarray(numbers)


def _as_spread(spread: ArrayLike | None, mean: Floats) -> Floats | float:
    """Return a positive spread for each prediction, (n,), or 1 if none is given."""
    if spread is None:
        return 1.0
    _, spread = as_columns({"mean": mean, "spread": spread})
    rule = "above 0. Pass standard deviations that include the noise, or add a small constant."
    check_each("spread", spread, spread > 0, rule)
    return spread
