"""Estimate the weights Q / P for a shift from P to Q, from unlabelled examples of Q."""

from collections.abc import Callable

import numpy as np
import scipy  # loads scipy.optimize, which is slow to import, on first use
from numpy.typing import ArrayLike

from .._core.checks import (
    Floats,
    as_floats,
    as_labelled,
    as_probs,
    as_scores,
    check_each,
    check_positive,
)
from .._core.columns import Names, class_names, column_names, match_columns

_LARGEST_LOG_WEIGHT = 300  # the square of such a weight is still finite


def effective_sample_size(weights: ArrayLike) -> float:
    """Return (sum w)^2 / sum w^2: the number of equal weights that would average as steadily.

    Pass the weight of each calibration example (n,); under label shift that is `weights[labels]`.
    A small value warns of erratic or full sets. A large one does not prove the weights right.

    >>> from helpers import conformal
    >>> conformal.effective_sample_size([2, 2, 0, 0])
    2.0
    """
    w = as_weights(weights)
    check_some_weight(w)
    w = w / w.max()
    return float(w.sum() ** 2 / (w @ w))


def label_shift_weights(probs: ArrayLike, labels: ArrayLike, shifted_probs: ArrayLike) -> Floats:
    """Return estimates of w_y = Q(y) / P(y), (K,), from the top labels (Lipton et al., 2018).

    If only the mix of classes has changed, then for each top label a,

        Q(top label is a) = sum_y P(top label is a, label is y) w_y.

    We solve this by least squares with w >= 0. The model need not be calibrated. But any other
    shift that changes its predictions is mistaken for a change of classes, without warning.

    Args:
        probs: Probabilities (n, K) on held-out examples from P, best not those of calibration.
        labels: Their true classes (n,).
        shifted_probs: The same model's probabilities (m, K) on unlabelled examples from Q.

    >>> from helpers import conformal
    >>> conformal.label_shift_weights([[1, 0], [0, 1]], [0, 1], [[1, 0]] * 3 + [[0, 1]]).round(6)
    array([1.5, 0.5])
    """
    p, y = as_labelled(probs, labels)
    q = as_probs(shifted_probs, "shifted_probs", class_names(probs))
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

    >>> from helpers import conformal
    >>> old, new = [0, 0, 0, 1], [0, 1, 1, 1]
    >>> weight = conformal.covariate_shift_weights(old, new, prior_precision=1e-6)
    >>> weight([0, 1]).round(2)
    array([0.33, 3.  ])
    """
    # Here, as scikit-learn is slow to import.
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    check_positive("prior_precision", prior_precision)
    names = column_names(features) or column_names(shifted_features)
    source = _as_features(features, "features", names)
    target = _as_features(shifted_features, "shifted_features", names, source.shape[1])
    is_target = np.repeat([False, True], [len(source), len(target)])
    regression = LogisticRegression(C=1 / prior_precision, tol=1e-8, max_iter=15_000)
    classifier = make_pipeline(StandardScaler(), regression)
    classifier.fit(np.vstack([source, target]), is_target)

    def weight(features: ArrayLike) -> Floats:
        x = _as_features(features, "features", names, source.shape[1])
        log_w = classifier.decision_function(x) + np.log(len(source) / len(target))
        return np.exp(log_w.clip(-_LARGEST_LOG_WEIGHT, _LARGEST_LOG_WEIGHT))

    return weight


def as_weights(weights: ArrayLike, n: int | None = None, things: str = "") -> Floats:
    """Return finite weights of 0 or more. If n is given, there is one for each of n `things`."""
    w = as_scores(weights, "weights")
    if n not in (None, len(w)):
        raise ValueError(f"weights has length {len(w)}, but there are {n} {things}. Pass one each.")
    rule = "finite, and 0 or more. If these are logarithms, pass their exponentials."
    check_each("weights", w, np.isfinite(w) & (w >= 0), rule)
    return w


def check_some_weight(w: Floats) -> None:
    """Require that the calibration examples' weights are not all 0."""
    if not w.any():
        raise ValueError(
            "weights gives no calibration example a weight above 0, so none stands for the shifted "
            "data. Calibrate on labelled shifted examples instead."
        )


def _as_features(table: ArrayLike, name: str, names: Names, width: int | None = None) -> Floats:
    """Return finite features (n, width), with a table's columns in the order of `names`."""
    x = as_floats(match_columns(table, names, name), name)
    if x.ndim == 1:
        x = x[:, None]
    if x.ndim != 2 or x.size == 0 or width not in (None, x.shape[1]):
        raise ValueError(
            f"{name} has shape {x.shape}, but must have shape (n, {width or 'd'}) with n >= 1. "
            "Pass one row per input, with the same columns each time."
        )
    check_each(name, x, np.isfinite(x), "finite. Clip or remove it.")
    return x
