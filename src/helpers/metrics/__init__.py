"""How good prediction sets and probabilities are. NumPy only; every rate is a fraction."""

from .calibration import Reliability, accuracy, brier, ece, nll, reliability_curve
from .sets import coverage, empty_rate, set_size

__all__ = [
    "Reliability",
    "accuracy",
    "brier",
    "coverage",
    "ece",
    "empty_rate",
    "nll",
    "reliability_curve",
    "set_size",
]
