"""Prediction sets from probabilities: credible sets, and split conformal sets. NumPy only."""

from .credible import credible_sets
from .quantile import threshold
from .split import Calibrated, calibrate, calibration_split

__all__ = ["Calibrated", "calibrate", "calibration_split", "credible_sets", "threshold"]
