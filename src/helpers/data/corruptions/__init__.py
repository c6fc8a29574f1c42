"""The 19 corruptions of CIFAR-10-C, for any stack of small images.

The algorithms and their five severities are those of Hendrycks and Dietterich (2019),
"Benchmarking Neural Network Robustness to Common Corruptions and Perturbations", ICLR.

Start reading at `catalogue`, which holds the table of severities and `corrupt`. The formulas are
in `noise`, `blur`, `weather`, `spatter`, `digital` and `elastic`. Each is a function of a uint8
batch `x` of shape (n, C, H, W). It returns grey levels, and leaves clipping and the return to 8
bits to `corrupt`. Fractions are float64, because truncation would turn float32's round-off into
whole grey levels.
"""

from .catalogue import CORRUPTIONS, canonical_name, check_severity, corrupt

__all__ = ["CORRUPTIONS", "canonical_name", "check_severity", "corrupt"]
