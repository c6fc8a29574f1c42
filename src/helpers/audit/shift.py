"""The warning of shift, which compares two samples' probabilities and needs no labels."""

import math
from typing import Any

import numpy as np
import scipy  # which imports its slow module `stats` only when that is first used

from .. import conformal, metrics
from .._core.checks import Floats, Integers
from .samples import Sample

FALSE_ALARMS = 0.01  # the share of unshifted files that get a warning
FALSE_FLAGS = 0.1  # the share of flagged rows that are not unusual


def same_distribution(first: Floats, second: Floats) -> float:
    """Return the large-sample p-value of the two-sample Kolmogorov-Smirnov test.

    Ties make the test conservative.
    """
    gap = scipy.stats.ks_2samp(first, second, method="asymp").statistic
    effective_size = len(first) * len(second) / (len(first) + len(second))
    return float(scipy.stats.kstwobign.sf(gap * math.sqrt(effective_size)))


def same_shares(first: Integers, second: Integers, classes: int) -> float:
    """Return the chi-squared p-value that two samples hold the classes in the same shares."""
    counts = np.stack([np.bincount(each, minlength=classes) for each in (first, second)])
    # The test needs an expected count of 5 in every cell, so rarer classes are left out.
    counts = counts[:, scipy.stats.contingency.expected_freq(counts).min(axis=0) >= 5]
    if not counts.sum(axis=1).all():
        return 1.0
    return float(scipy.stats.chi2_contingency(counts, correction=False).pvalue)


def rounded_like(sample: Sample, other: Sample) -> Floats:
    """Return a sample's probabilities at the coarser of two roundings, for rounding is no shift."""
    places = min(sample.decimals, other.decimals)
    if not (sample.probs.all() and other.probs.all()):  # zeros show that small numbers were lost
        places = min(places, 6)
    if math.isinf(places):
        return sample.probs
    probs = sample.probs.round(int(places)) if sample.decimals > places else sample.probs.copy()
    probs[~probs.any(axis=1)] = 1
    probs /= probs.sum(axis=1, keepdims=True)
    return probs.round(10)  # so that equal rows are equal, whenever they were rescaled


def shift_warning(clean: Floats, shifted: Floats) -> dict[str, Any]:
    """Return the p-values of two tests: of the rows' entropies, and of their most probable classes.

    Bonferroni's correction joins the two tests. Single rows are flagged by the conformal p-values
    of their entropy. Neither test can see a shift that leaves the probabilities unchanged.
    """
    clean_entropy = metrics.entropy(clean)
    shifted_entropy = metrics.entropy(shifted)
    p_entropy = same_distribution(clean_entropy, shifted_entropy)
    p_classes = same_shares(clean.argmax(axis=1), shifted.argmax(axis=1), clean.shape[1])
    p_value = min(1.0, 2 * p_entropy, 2 * p_classes)
    p_rows = conformal.p_values(clean_entropy, shifted_entropy)
    return {
        "warning": p_value <= FALSE_ALARMS,
        "p_value": p_value,
        "p_entropy": p_entropy,
        "p_classes": p_classes,
        "flagged": int(conformal.benjamini_hochberg(p_rows, FALSE_FLAGS).sum()),
    }
