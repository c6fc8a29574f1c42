"""How good probabilities, sets, intervals and detectors are, and measures of uncertainty.

Probabilities p are (n, K), labels y are (n,), and sets are boolean arrays (n, K). Every rate is a
fraction, and every entropy is in nats. No JAX.
"""

from typing import NamedTuple

import numpy as np
import scipy  # loads scipy.special, which is slow to import, on first use
from numpy.typing import ArrayLike

from ._core.checks import (
    Booleans,
    Floats,
    Integers,
    as_alpha,
    as_columns,
    as_floats,
    as_labelled,
    as_labels,
    as_probs,
    check_count,
    check_each,
    readable,
)
from ._core.columns import class_names, match_columns

__all__ = [
    "DirichletUncertainty", "GroupCoverage", "Reliability", "Uncertainty", "accuracy", "auroc",
    "brier", "class_coverage", "class_coverage_gap", "coverage", "dice", "dirichlet_uncertainty",
    "disagreement", "ece", "empty_rate", "entropy", "interval_coverage", "interval_width", "nll",
    "reliability_curve", "set_size", "size_stratified_coverage", "uncertainty",
]  # fmt: skip


def accuracy(probs: ArrayLike, labels: ArrayLike) -> float:
    """Return the fraction of examples whose most probable class is the label.

    >>> from helpers import metrics
    >>> metrics.accuracy([[0.8, 0.2], [0.6, 0.4]], [0, 1])
    0.5
    """
    p, y = as_labelled(probs, labels)
    return float((p.argmax(axis=1) == y).mean())


def nll(probs: ArrayLike, labels: ArrayLike) -> float:
    """Return the negative log likelihood, the mean of -log p_y in nats; infinite if a p_y is 0.

    >>> from helpers import metrics
    >>> round(metrics.nll([[0.5, 0.5]], [0]), 4)
    0.6931
    """
    p, y = as_labelled(probs, labels)
    with np.errstate(divide="ignore"):
        return float(-np.log(p[np.arange(len(p)), y]).mean())


def brier(probs: ArrayLike, labels: ArrayLike) -> float:
    """Return the Brier score, the mean of sum_k (p_k - 1[y = k])^2, between 0 and 2.

    >>> from helpers import metrics
    >>> metrics.brier([[0.75, 0.25]], [0])
    0.125
    """
    p, y = as_labelled(probs, labels)
    errors = p.copy()
    errors[np.arange(len(p)), y] -= 1
    return float((errors**2).sum() / len(p))


def _group_means(group_of: Integers, values: ArrayLike) -> tuple[Integers, Floats, Integers]:
    """Return the groups that occur, the mean of the values in each, and each one's count."""
    groups, counts = np.unique(group_of, return_counts=True)
    return groups, np.bincount(group_of, values)[groups] / counts, counts


class Reliability(NamedTuple):
    """For each bin that holds an example: mean top probability, accuracy, and count."""

    confidence: Floats
    accuracy: Floats
    counts: Integers


def reliability_curve(probs: ArrayLike, labels: ArrayLike, *, bins: int = 15) -> Reliability:
    """Group examples by top probability, in equal bins (a, b], and measure each group's accuracy.

    A calibrated model's accuracy equals its confidence in every bin.

    Returns:
        A `Reliability`, with each bin's confidence, accuracy and count.

    >>> from helpers import metrics
    >>> metrics.reliability_curve([[0.75, 0.25], [0.75, 0.25]], [0, 1])
    Reliability(confidence=array([0.75]), accuracy=array([0.5]), counts=array([2]))
    """
    p, y = as_labelled(probs, labels)
    check_count("bins", bins)
    top = p.max(axis=1)
    bin_of = np.searchsorted(np.arange(1, bins) / bins, top)
    _, confidence, counts = _group_means(bin_of, top)
    _, share_correct, _ = _group_means(bin_of, p.argmax(axis=1) == y)
    return Reliability(confidence, share_correct, counts)


def ece(probs: ArrayLike, labels: ArrayLike, *, bins: int = 15) -> float:
    """Return the expected calibration error, sum_b (n_b / n) |accuracy_b - confidence_b|.

    It looks at the top label only, and depends on the bins of `reliability_curve`.

    >>> from helpers import metrics
    >>> metrics.ece([[0.75, 0.25], [0.75, 0.25]], [0, 1])
    0.25
    """
    curve = reliability_curve(probs, labels, bins=bins)
    return float(np.average(np.abs(curve.accuracy - curve.confidence), weights=curve.counts))


def _as_mask(values: ArrayLike, name: str) -> Booleans:
    """Return an array of booleans, given booleans, or zeros and ones."""
    if isinstance(values, np.ndarray) and values.dtype == bool:
        return np.asarray(values)
    numbers = as_floats(values, name)
    rule = (
        "true or false. Pass sets from conformal.calibrate or conformal.credible_sets, or a mask "
        "such as scores > threshold."
    )
    check_each(name, numbers, (numbers == 0) | (numbers == 1), rule)
    return numbers == 1


def _as_sets(sets: ArrayLike) -> Booleans:
    """Return the sets as a boolean array (n, K)."""
    mask = _as_mask(match_columns(sets, class_names(sets), "sets"), "sets")
    if mask.ndim != 2 or mask.size == 0:
        raise ValueError(
            f"sets must have shape (n, K) with n >= 1, but has shape {mask.shape}. "
            "Pass one row per example, true where a label is in the set."
        )
    return mask


def _hits(sets: ArrayLike, labels: ArrayLike) -> tuple[Booleans, Integers]:
    """Return whether each set holds its label, (n,), and the labels as class indices, (n,)."""
    mask = _as_sets(sets)
    n, classes = mask.shape
    y = as_labels(labels, n, classes, names=class_names(sets))
    return mask[np.arange(n), y], y


def coverage(sets: ArrayLike, labels: ArrayLike) -> float:
    """Return the fraction of sets (n, K) that hold their label (n,). An empty set is a miss.

    >>> from helpers import metrics
    >>> metrics.coverage([[True, True], [True, False]], [1, 1])
    0.5
    """
    is_covered, _ = _hits(sets, labels)
    return float(is_covered.mean())


def set_size(sets: ArrayLike) -> float:
    """Return the mean number of labels in the sets (n, K). An empty set counts as 0.

    >>> from helpers import metrics
    >>> metrics.set_size([[True, True], [True, False]])
    1.5
    """
    return float(_as_sets(sets).sum(axis=1).mean())


def empty_rate(sets: ArrayLike) -> float:
    """Return the fraction of sets (n, K) that hold no label.

    >>> from helpers import metrics
    >>> metrics.empty_rate([[False, False], [True, False]])
    0.5
    """
    return float((~_as_sets(sets).any(axis=1)).mean())


def interval_coverage(low: ArrayLike, high: ArrayLike, y: ArrayLike) -> float:
    """Return the fraction of examples with low <= y <= high. Each is (n,).

    >>> from helpers import metrics
    >>> metrics.interval_coverage([0, 0], [1, 2], [2, 2])
    0.5
    """
    (y,) = as_columns({"y": y})  # only the ends may be infinite
    low, high, y = as_columns({"low": low, "high": high, "y": y}, finite=False)
    return float(((low <= y) & (y <= high)).mean())


def interval_width(low: ArrayLike, high: ArrayLike) -> float:
    """Return the mean of high - low, each (n,). Ends that cross are an empty interval, of width 0.

    >>> from helpers import metrics
    >>> metrics.interval_width([0, 5], [3, 4])
    1.5
    """
    low, high = as_columns({"low": low, "high": high}, finite=False)
    return float(np.subtract(high, low, out=np.zeros_like(low), where=high > low).mean())


class GroupCoverage(NamedTuple):
    """For each group that holds an example, in order: its number, its coverage, and its count."""

    groups: Integers
    coverage: Floats
    counts: Integers


def class_coverage(sets: ArrayLike, labels: ArrayLike) -> GroupCoverage:
    """Return the coverage of the sets (n, K) within each true class that occurs in `labels` (n,).

    >>> from helpers import metrics
    >>> metrics.class_coverage([[1, 0, 0], [1, 0, 0], [0, 1, 1]], [0, 2, 2])
    GroupCoverage(groups=array([0, 2]), coverage=array([1. , 0.5]), counts=array([1, 2]))
    """
    is_covered, y = _hits(sets, labels)
    return GroupCoverage(*_group_means(y, is_covered))


def class_coverage_gap(sets: ArrayLike, labels: ArrayLike, alpha: float) -> float:
    """Return the mean of |c_y - (1 - alpha)| over the classes that occur, c_y being their coverage.

    This is CovGap (Ding et al., 2023), as a fraction. It is not 0 for perfect sets: with m examples
    of each class, chance alone gives about sqrt(2 alpha (1 - alpha) / (pi m)).

    >>> from helpers import metrics
    >>> metrics.class_coverage_gap([[1, 0], [1, 0], [0, 1]], [0, 1, 1], alpha=0.25)
    0.25
    """
    gaps = class_coverage(sets, labels).coverage - (1 - as_alpha(alpha))
    return float(np.abs(gaps).mean())


def size_stratified_coverage(
    sets: ArrayLike, labels: ArrayLike, *, bins: ArrayLike | None = None
) -> GroupCoverage:
    """Return the coverage among the sets (n, K) of each size that occurs.

    Angelopoulos et al. (2021) report the largest distance of these from 1 - alpha, and MAPIE the
    smallest of them. Read either beside the counts. Even sets with exact conditional coverage are
    not level here: an empty set always misses, and a full one always covers.

    Args:
        sets: True where a label is in its example's set, (n, K).
        labels: True classes (n,).
        bins: To pool sizes, the least size in each bin, from 0 upwards. So [0, 2, 4] gives the
            groups 0 (sizes 0 and 1), 2 (sizes 2 and 3) and 4 (the rest).

    >>> from helpers import metrics
    >>> metrics.size_stratified_coverage([[1, 0], [1, 0], [1, 1]], [0, 1, 1])
    GroupCoverage(groups=array([1, 2]), coverage=array([0.5, 1. ]), counts=array([2, 1]))
    """
    is_covered, _ = _hits(sets, labels)
    sizes = _as_sets(sets).sum(axis=1)
    if bins is not None:
        edges = as_floats(bins, "bins")
        is_rising = np.array_equal(edges, np.unique(edges.round()))
        if not is_rising or edges[:1].tolist() != [0]:
            raise ValueError(
                f"bins is {bins!r}, but must be whole numbers that rise from 0, such as [0, 2, 4]."
            )
        sizes = edges[np.digitize(sizes, edges) - 1].astype(int)
    return GroupCoverage(*_group_means(sizes, is_covered))


class Uncertainty(NamedTuple):
    """Three entropies for each example, (n,) each: total = aleatoric + mutual_information."""

    total: Floats
    aleatoric: Floats
    mutual_information: Floats


class DirichletUncertainty(NamedTuple):
    """The three entropies of `Uncertainty`, and that of the Dirichlet density itself, (n,) each."""

    total: Floats
    aleatoric: Floats
    mutual_information: Floats
    differential_entropy: Floats


def _decompose(average: Floats, aleatoric: Floats) -> Uncertainty:
    """Split the entropy of the average prediction (n, K), given its aleatoric part (n,)."""
    total = scipy.special.entr(average).sum(axis=1)
    return Uncertainty(total, aleatoric, np.maximum(total - aleatoric, 0))  # rounding can go below


def entropy(probs: ArrayLike) -> Floats:
    """Return H(p) = -sum_k p_k log p_k for each row of `probs` (n, K), between 0 and log K.

    >>> from helpers import metrics
    >>> metrics.entropy([[0.5, 0.5], [1, 0]]).round(4)
    array([0.6931, 0.    ])
    """
    return scipy.special.entr(as_probs(probs)).sum(axis=1)


def _as_samples(samples: ArrayLike) -> Floats:
    """Stack each sample's probabilities. Tables are matched to the first by their columns."""
    if isinstance(samples, list | tuple) and samples:
        names = class_names(samples[0])
        samples = [readable(match_columns(p, names, "samples"), "samples") for p in samples]
    return as_floats(samples, "samples")


def uncertainty(samples: ArrayLike) -> Uncertainty:
    """Split the entropy of the average prediction, given each sample's probabilities (S, n, K).

        total = H(mean_s p_s),  aleatoric = mean_s H(p_s),  mutual_information = total - aleatoric

    The mutual information, between the label and the weights, is at most log S. It is 0 wherever
    the samples agree, even if all are wrong, so a low value does not prove an input familiar.

    Returns:
        An `Uncertainty`, with those three arrays, (n,) each.

    >>> from helpers import metrics
    >>> [part.round(4).item() for part in metrics.uncertainty([[[0.9, 0.1]], [[0.1, 0.9]]])]
    [0.6931, 0.3251, 0.3681]
    """
    p = _as_samples(samples)
    if p.ndim != 3 or len(p) == 0:
        raise ValueError(
            f"samples must have shape (S, n, K) with S >= 1, but has shape {p.shape}. "
            "Pass each posterior sample's probabilities, as from predict_samples."
        )
    entropies = []
    for s, probs in enumerate(p):
        checked = as_probs(probs, f"samples[{s}]")
        entropies.append(scipy.special.entr(checked).sum(axis=1))
    return _decompose(p.mean(axis=0), np.mean(entropies, axis=0))


def disagreement(samples: ArrayLike) -> Floats:
    """Return sum_s KL(p_s || mean p) for each example (Lakshminarayanan et al., 2017).

    For samples (S, n, K) this is S times the mutual information, so it ranks examples in the same
    order, and cannot be compared between ensembles of different sizes.

    >>> from helpers import metrics
    >>> metrics.disagreement([[[0.9, 0.1]], [[0.1, 0.9]]]).round(4)
    array([0.7361])
    """
    p = _as_samples(samples)
    return uncertainty(p).mutual_information * len(p)


def _gamma_entropy(a: Floats) -> Floats:
    """Return the entropy of Gamma(a, 1). For large a its terms cancel, so a series takes over."""
    exact = scipy.special.gammaln(a) - (a - 1) * scipy.special.digamma(a) + a
    series = np.log(2 * np.pi * np.e * a) / 2 - 1 / (3 * a)
    return np.where(a < 1e5, exact, series)


def dirichlet_uncertainty(concentrations: ArrayLike) -> DirichletUncertainty:
    """Return what `uncertainty` would for endless samples p ~ Dirichlet(a), in closed form.

    With concentrations a (n, K), their sums a_0, and the digamma function psi:

        total = H(a / a_0),  aleatoric = psi(a_0 + 1) - sum_k (a_k / a_0) psi(a_k + 1)

        differential_entropy = log B(a) - sum_k (a_k - 1) (psi(a_k) - psi(a_0))

    Malinin and Gales (2018) call this mutual information distributional uncertainty. The
    differential entropy is largest for the flat density, a = 1, and has no lower bound.

    >>> from helpers import metrics
    >>> [part.round(4).item() for part in metrics.dirichlet_uncertainty([[1, 1, 1]])]
    [1.0986, 0.8333, 0.2653, -0.6931]
    """
    a = as_floats(concentrations, "concentrations")
    if a.ndim != 2 or a.shape[1] == 0:
        raise ValueError(
            f"concentrations must have shape (n, K), but has shape {a.shape}. "
            "Pass one row per example and one column per class."
        )
    rule = "finite and above 0. If these are logits, pass their exponentials."
    check_each("concentrations", a, np.isfinite(a) & (a > 0), rule)
    psi = scipy.special.digamma
    a_0 = a.sum(axis=1)
    p = a / a_0[:, None]
    aleatoric = psi(a_0 + 1) - (p * psi(a + 1)).sum(axis=1)
    # For large a, the formula's terms cancel. Written with Gamma densities' entropies, they do not.
    differential = _gamma_entropy(a).sum(axis=1) - _gamma_entropy(a_0) - (a.shape[1] - 1) * psi(a_0)
    return DirichletUncertainty(*_decompose(p, aleatoric), differential)


def auroc(in_scores: ArrayLike, out_scores: ArrayLike) -> float:
    """Return the area under the ROC curve of a score that should be larger for outliers.

        P(out > in) + P(out = in) / 2

    over all pairs of a familiar example's score (n,) and an outlier's (m,). Chance gives 0.5.

    >>> from helpers import metrics
    >>> metrics.auroc([0.1, 0.4], [0.4, 0.8])
    0.875
    """
    (familiar,) = as_columns({"in_scores": in_scores}, finite=False)
    (outliers,) = as_columns({"out_scores": out_scores}, finite=False)
    familiar = np.sort(familiar)
    below = familiar.searchsorted(outliers, "left")
    at_most = familiar.searchsorted(outliers, "right")
    return float((below + at_most).mean() / (2 * len(familiar)))


def dice(a: ArrayLike, b: ArrayLike) -> float:
    """Return the overlap 2 |a and b| / (|a| + |b|) of two boolean masks of one shape.

    Two empty masks agree, and score 1.

    >>> from helpers import metrics
    >>> metrics.dice([True, True, False], [False, True, True])
    0.5
    """
    a = _as_mask(a, "a")
    b = _as_mask(b, "b")
    if a.shape != b.shape:
        raise ValueError(
            f"a has shape {a.shape}, but b has shape {b.shape}. They must be the same."
        )
    total = a.sum() + b.sum()
    return float(2 * (a & b).sum() / total) if total else 1.0
