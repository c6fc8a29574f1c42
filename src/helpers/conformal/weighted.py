"""Sets for a shift from P to Q that reweighting can mend: of the classes, or of the inputs.

`by_class` needs no weights. `for_label_shift` and `for_covariate_shift` need the ratio Q / P, which
the functions at the end estimate from unlabelled examples of Q.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import scipy  # loads scipy.optimize, which is slow to import, on first use
from numpy.typing import ArrayLike

from .._core import checks
from .._core.checks import Booleans, Floats
from .._core.columns import Names, class_names, column_names, match_columns
from . import split
from .split import Calibrated, Predictor, Seed, calibration_data, make_sets
from .thresholds import NUDGE, least_points, ordered_threshold

_LARGEST_LOG_WEIGHT = 300  # its square is still finite


def weighted_thresholds(scores: Floats, weights: Floats, new: Floats, alpha: float) -> Floats:
    """Return the 1 - alpha quantile of the weighted scores (n,), for each new weight (m,).

    The new example's own weight is put at infinity, since its score is unknown.

    >>> weighted_thresholds(np.array([1.0, 2, 3]), np.ones(3), np.array([0.0, 1, 9]), alpha=0.4)
    array([ 2.,  3., inf])
    """
    order = np.argsort(-scores)
    unit = weights.max()  # so that equal weights add up exactly, and give the unweighted threshold
    above = np.append(0, np.cumsum(weights[order] / unit))
    with np.errstate(over="ignore"):
        spare = alpha * NUDGE * above[-1] - (1 - alpha * NUDGE) * (new / unit)
    return np.append(np.inf, scores[order])[np.searchsorted(above[:-1], spare, side="right")]


@dataclass(frozen=True, kw_only=True, eq=False)
class ByClass(Predictor):
    """A threshold for each label. `by_class` and `for_label_shift` make one.

    Attributes:
        fitted: The calibration that it came from, which holds the score and alpha.
        thresholds: The largest score that each label may have and stay in a set, (K,).
    """

    fitted: Calibrated
    thresholds: Floats
    _taus: Floats | None = field(default=None, repr=False)  # on the scale that `fitted` compares

    def predict(
        self,
        probs: ArrayLike,
        seed: Seed = None,
        *,
        allow_empty: bool = True,
        include_credible: bool = False,
    ) -> Booleans:
        """Return the sets {y : s(x, y) <= thresholds[y]}, (n, K). See `Calibrated.predict`."""
        fitted, taus = self.fitted, self._taus
        if taus is None or not np.array_equal(taus + fitted._is_minus_one, self.thresholds):
            fitted = replace(fitted, _threshold_minus_one=None)  # they were set by hand
            taus = self.thresholds
        return make_sets(fitted, probs, seed, taus, allow_empty, include_credible)


def _for_each_class(
    fitted: Calibrated, thresholds_of: Callable[[Floats], Floats], if_too_few: str
) -> ByClass:
    """Turn the calibration scores into thresholds (K,), and say why any of them is infinite."""
    scores, _ = calibration_data(fitted)
    taus = thresholds_of(scores)
    has_too_few = np.isinf(thresholds_of(np.zeros_like(scores)))  # whatever the scores are
    causes = {
        if_too_few: has_too_few,
        "Too many calibration scores are infinite. Use a score that stays finite.": (
            np.isposinf(taus) & ~has_too_few
        ),
    }
    for cause, is_affected in causes.items():
        if is_affected.any():
            listed = np.array2string(np.flatnonzero(is_affected), threshold=10, separator=", ")
            warnings.warn(
                f"Classes {listed} have infinite thresholds, so they are in every set. {cause}",
                stacklevel=3,
            )
    return ByClass(fitted=fitted, thresholds=taus + fitted._is_minus_one, _taus=taus)


def by_class(fitted: Calibrated) -> ByClass:
    """Give each class the conformal threshold of its own calibration examples (Vovk, 2012).

    Coverage is then at least 1 - alpha within every true class, and so under any change in how
    common the classes are. Nothing is promised for other groups, or if a class's inputs change.
    Each threshold rests on a share of the examples, so it varies more, and a class with fewer than
    1/alpha - 1 is put in every set, with a warning.

    >>> from helpers.conformal import calibrate
    >>> probs = [[0.875, 0.125], [0.75, 0.25]]
    >>> by_class(calibrate(probs, [0, 1], alpha=0.5, score="thr")).thresholds
    array([0.125, 0.75 ])
    """
    _, labels = calibration_data(fitted)

    def thresholds_of(scores: Floats) -> Floats:
        of_class = (np.sort(scores[labels == k]) for k in range(fitted.classes))
        return np.array([ordered_threshold(ordered, fitted.alpha) for ordered in of_class])

    needed = least_points(fitted.alpha)
    if_too_few = f"alpha={fitted.alpha:g} needs {needed} calibration points a class."
    return _for_each_class(fitted, thresholds_of, if_too_few)


def for_label_shift(fitted: Calibrated, weights: ArrayLike) -> ByClass:
    """Weight the calibration examples for a new mix of classes (Podkopaev and Ramdas, 2021).

    Suppose that the examples are independent, that P(x | y) has not changed, and that the weights
    are proportional to Q(y) / P(y). Then coverage under Q is at least 1 - alpha. With estimated
    weights it can fall short by their error. Nothing is promised for a single class, as it is by
    `by_class`, or if the inputs of a class change.

    Args:
        fitted: From `calibrate`.
        weights: One for each class (K,). `label_shift_weights` estimates them. A pandas Series is
            matched to the classes by its index.

    >>> from helpers.conformal import calibrate
    >>> fitted = calibrate([[0.75, 0.25]] * 6, [0, 0, 0, 0, 1, 1], alpha=0.5, score="thr")
    >>> fitted.threshold, for_label_shift(fitted, [1, 3]).thresholds
    (0.25, array([0.75, 0.75]))
    """
    _, labels = calibration_data(fitted)
    if hasattr(weights, "to_frame"):  # as from value_counts, which sorts by count
        row = weights.to_frame().T
        weights = np.ravel(match_columns(row, fitted.names or class_names(row), "weights"))
    w = _as_weights(weights, fitted.classes, "classes")
    _check_some_weight(w[labels])

    def thresholds_of(scores: Floats) -> Floats:
        return weighted_thresholds(scores, w[labels], w, fitted.alpha)

    if_too_few = "One example of each would hold more than alpha of all the weight."
    return _for_each_class(fitted, thresholds_of, if_too_few)


@dataclass(frozen=True, kw_only=True, eq=False)
class Weighted(Predictor):
    """Calibration scores with weights. `for_covariate_shift` makes one.

    Attributes:
        fitted: The calibration that it came from, which holds the scores and alpha.
        weights: Each calibration example's weight, (n,).
    """

    fitted: Calibrated
    weights: Floats = field(repr=False)

    def predict(
        self,
        probs: ArrayLike,
        seed: Seed = None,
        *,
        weights: ArrayLike,
        allow_empty: bool = True,
        include_credible: bool = False,
    ) -> Booleans:
        """Return the sets (m, K) of new inputs, given their probabilities and their `weights` (m,).

        The weights must come from the function that weighted the calibration examples, on the same
        scale. For the other arguments see `Calibrated.predict`.
        """
        p = split.as_probs_for(self.fitted, probs)
        scores, _ = calibration_data(self.fitted)
        new = _as_weights(weights, len(p), "rows of probs")
        taus = weighted_thresholds(scores, self.weights, new, self.fitted.alpha)
        return make_sets(self.fitted, p, seed, taus[:, None], allow_empty, include_credible)


def for_covariate_shift(fitted: Calibrated, weights: ArrayLike) -> Weighted:
    """Weight the calibration examples to stand for shifted inputs (Tibshirani et al., 2019).

    Suppose that the examples are independent, that P(y | x) has not changed, and that the weights
    are proportional to Q(x) / P(x). Then coverage under Q is at least 1 - alpha. With estimated
    weights it can fall short by their error. Nothing is promised if P(y | x) changes, or for inputs
    that P could not have produced. An input that holds more than alpha of all the weight, its own
    included, gets every label: `effective_sample_size` gives notice of that.

    Args:
        fitted: From `calibrate`.
        weights: One for each calibration example (n,), in their order. `covariate_shift_weights`
            estimates them.

    >>> from helpers.conformal import calibrate
    >>> fitted = calibrate([[0.9, 0.1], [0.6, 0.4]], [0, 1], alpha=0.5, score="thr")
    >>> for_covariate_shift(fitted, [9, 1]).predict([[0.95, 0.05]] * 2, weights=[1, 20])
    array([[ True, False],
           [ True,  True]])
    """
    scores, _ = calibration_data(fitted)
    w = _as_weights(weights, len(scores), "calibration examples")
    _check_some_weight(w)
    return Weighted(fitted=fitted, weights=w.copy())


def _as_weights(weights: ArrayLike, n: int | None = None, things: str = "") -> Floats:
    """Return finite weights of 0 or more: if n is given, one for each of n `things`."""
    w = checks.as_scores(weights, "weights")
    if n is not None and len(w) != n:
        raise ValueError(f"weights has length {len(w)}, but there are {n} {things}. Pass one each.")
    if (wrong := (w < 0) | np.isinf(w)).any():
        raise ValueError(
            f"weights[{wrong.argmax()}] is {w[wrong][0]:g}, but must be finite, and 0 or more. "
            "If these are logarithms, pass their exponentials."
        )
    return w


def _check_some_weight(w: Floats) -> None:
    """Require that the calibration examples' weights are not all 0."""
    if not w.any():
        raise ValueError(
            "weights gives no calibration example a weight above 0, so none stands for the shifted "
            "data. Calibrate on labelled shifted examples instead."
        )


def effective_sample_size(weights: ArrayLike) -> float:
    """Return (sum w)^2 / sum w^2: the number of equal weights that would average as steadily.

    Pass the weight of each calibration example (n,); under label shift that is `weights[labels]`.
    A small value warns of erratic or full sets. A large one does not prove the weights right.

    >>> effective_sample_size([2, 2, 0, 0])
    2.0
    """
    w = _as_weights(weights)
    _check_some_weight(w)
    w = w / w.max()
    return float(w.sum() ** 2 / (w @ w))


def label_shift_weights(probs: ArrayLike, labels: ArrayLike, shifted_probs: ArrayLike) -> Floats:
    """Estimate w_y = Q(y) / P(y), (K,), from the mix of top labels (Lipton et al., 2018).

    If only the mix of classes has changed, then for each top label a,

        Q(top label is a) = sum_y P(top label is a, label is y) w_y.

    We solve this by least squares with w >= 0. The model need not be calibrated. But any other
    shift that changes its predictions is mistaken for a change of classes, without warning.

    Args:
        probs: Probabilities (n, K) on held-out examples from P, best not those of calibration.
        labels: Their true classes (n,).
        shifted_probs: The same model's probabilities (m, K) on unlabelled examples from Q.

    >>> label_shift_weights([[1, 0], [0, 1]], [0, 1], [[1, 0]] * 3 + [[0, 1]]).round(6)
    array([1.5, 0.5])
    """
    p, y = checks.as_labelled(probs, labels)
    q = checks.as_probs(shifted_probs, "shifted_probs", class_names(probs))
    classes = p.shape[1]
    if len(q) == 0 or q.shape[1] != classes:
        raise ValueError(
            f"shifted_probs has shape {q.shape}, but must have at least one row, and the {classes} "
            "columns of probs. Pass probabilities from the same model."
        )
    confusion = np.zeros((classes, classes))
    np.add.at(confusion, (p.argmax(axis=1), y), 1 / len(p))
    if np.linalg.matrix_rank(confusion) < classes:
        raise ValueError(
            "probs and labels give a singular confusion matrix: a class never occurs, is never "
            "predicted, or can't be told from others. Pass more examples, or use by_class."
        )
    predicted = np.bincount(q.argmax(axis=1), minlength=classes) / len(q)
    w, _ = scipy.optimize.nnls(confusion, predicted)
    return w / w[y].mean()


def _as_features(
    features: ArrayLike, name: str, columns: int | None = None, names: Names = ()
) -> Floats:
    x = checks.as_floats(match_columns(features, names, name), name)
    x = x[:, None] if x.ndim == 1 else x
    if x.ndim != 2 or x.size == 0 or columns not in (None, x.shape[1]):
        raise ValueError(
            f"{name} has shape {np.shape(features)}, but must have shape (n, {columns or 'd'}) "
            "with n >= 1. Pass one row per input, with the same columns each time."
        )
    if (wrong := ~np.isfinite(x)).any():
        i, j = np.argwhere(wrong)[0]
        raise ValueError(f"{name}[{i}, {j}] is {x[i, j]}, but must be finite. Clip or remove it.")
    return x


def _logistic_regression(x: Floats, z: Floats, precision: float) -> Floats:
    """Return the intercept and slopes b of P(z = 1 | x), with a Gaussian prior on the slopes."""

    def loss(b: Floats) -> tuple[float, Floats]:
        logits, slopes = b[0] + x @ b[1:], b[1:]
        value = (np.logaddexp(0, logits) - z * logits).sum() + precision * slopes @ slopes / 2
        errors = scipy.special.expit(logits) - z
        return value, np.append(errors.sum(), errors @ x + precision * slopes)

    return scipy.optimize.minimize(loss, np.zeros(x.shape[1] + 1), jac=True, method="L-BFGS-B").x


def covariate_shift_weights(
    features: ArrayLike, shifted_features: ArrayLike, *, prior_precision: float = 1.0
) -> Callable[[ArrayLike], Floats]:
    """Estimate the function w(x) = Q(x) / P(x), by learning to tell Q's inputs from P's.

    With n inputs from P and m from Q, a logistic regression gives the chance c(x) that x is Q's:

        w(x) = (n / m) c(x) / (1 - c(x))

    That is right only if log w is linear in the features. For `for_covariate_shift`, the labels
    must also depend on these features in the same way under P and Q, which unlabelled data can't
    confirm. Fit on other inputs than those that you will calibrate on or predict.

    Args:
        features: Inputs from P, or summaries of them such as an embedding: (n, d) or (n,).
        shifted_features: The same for inputs from Q, (m, d) or (m,). A DataFrame's columns are
            matched by name, here and in the function returned.
        prior_precision: Of the slopes, on standardised features. More gives more even weights.

    Returns:
        A function from features (rows, d) to weights (rows,).

    >>> weight = covariate_shift_weights([0, 0, 0, 1], [0, 1, 1, 1], prior_precision=1e-6)
    >>> weight([0, 1]).round(2)
    array([0.33, 3.  ])
    """
    source = _as_features(features, "features")
    names = column_names(features) or column_names(shifted_features)
    target = _as_features(shifted_features, "shifted_features", source.shape[1], names)
    checks.check_positive("prior_precision", prior_precision)
    x, is_target = np.vstack([source, target]), np.repeat([0.0, 1.0], [len(source), len(target)])
    centre, scale = x.mean(axis=0), np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), np.inf)
    b = _logistic_regression((x - centre) / scale, is_target, prior_precision)
    intercept, slopes = b[0] + np.log(len(source) / len(target)), b[1:] / scale

    def weight(features: ArrayLike) -> Floats:
        new = _as_features(features, "features", len(centre), names)
        log_w = intercept + (new - centre) @ slopes
        return np.exp(np.clip(log_w, -_LARGEST_LOG_WEIGHT, _LARGEST_LOG_WEIGHT))

    return weight
