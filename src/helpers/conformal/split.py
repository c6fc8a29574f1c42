"""Split conformal prediction: score held-out examples, take a quantile, and apply it to new ones.

`calibrate` does the first two, and `Calibrated.predict` the third. Saving and loading come last.
"""

import os
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core import checks
from .._core.checks import Booleans, Floats, Integers
from .._core.columns import Names, class_names
from .._core.progress import in_blocks
from . import scores as scoring
from .scores import (
    EXACT_SCORES,
    MINUS_ONE,
    SCORES,
    OwnScore,
    RankScore,
    Score,
    first_labels,
    own_scores,
    place_of,
    ranked,
    score_name,
)
from .thresholds import row_thresholds

Seed = int | np.random.Generator | None

# One seed gives a separate stream of random numbers for each use.
_CALIBRATE, _PREDICT, _SPLIT = range(3)


def calibrate(
    probs: ArrayLike,
    labels: ArrayLike,
    alpha: float,
    score: Score = "aps",
    seed: Seed = 0,
    *,
    rule: str = "exact",
    randomise: bool = True,
    penalty: float | None = None,
    free_ranks: int | None = None,
    classes: ArrayLike | None = None,
) -> "Calibrated":
    """Score each held-out example's true label, and keep the conformal threshold of the scores.

    If these examples and a new one are exchangeable, the new one's set holds its label with
    probability at least 1 - alpha; with untied scores, at most 1 - alpha + 1/(n + 1). That is an
    average over calibration sets and new examples. It says nothing of one class, or of shifted
    data, and it fails if the model was trained or tuned on these examples.

    "raps" and "saps" shorten the long sets of "aps" by charging for rank. Their guarantee is the
    same, provided that `penalty` and `free_ranks` were chosen on other examples. They do not
    promise smaller sets and, unlike "aps", do not cover every input alike when the model is right.

    Args:
        probs: Probabilities (n, K). A DataFrame's columns name the classes, and later tables are
            matched to them by name.
        labels: True classes (n,) or (n, 1): their columns' numbers from 0, or their names as text.
        alpha: The error tolerance, between 0 and 1.
        score: "thr", "aps", "raps" or "saps"; or your own function from probabilities (n, K) to
            scores (n, K), lower for more plausible labels. It must treat each row by itself.
        seed: Fixes the random number u that each example gets.
        rule: "exact" or "midpoint"; see `threshold`.
        randomise: If false, u = 1 in calibration and prediction alike. Scores may then tie, and
            coverage exceed its upper bound.
        penalty: The cost of each further rank, for "raps" (default 0.01) and "saps" (0.2).
        free_ranks: The number of ranks that "raps" does not penalise (default 1).
        classes: The names of an array's columns, such as a scikit-learn model's `classes_`. The
            labels may then be any of these, numbers too.

    >>> probs = [[0.75, 0.25], [0.5, 0.5], [0.875, 0.125]]
    >>> fitted = calibrate(probs, [0, 1, 0], alpha=0.25, score="thr")
    >>> fitted.threshold
    0.5
    >>> fitted.predict([[0.9, 0.1]])
    array([[ True, False]])
    """
    names = class_names(probs)
    if classes is not None:
        names = checks.as_names(classes)
        if set(checks.as_texts(labels)) <= set(names):  # such as the numbers 1 to K
            labels = checks.as_texts(labels)
    p, y = checks.as_labelled(probs, labels, names)
    alpha = checks.as_alpha(alpha)
    name = score_name(score)
    options = _score_options(name, penalty=penalty, free_ranks=free_ranks)
    u = _draw_u(len(p), seed, _CALIBRATE, randomise)

    scores = _true_scores(score, p, y, u, **options)
    tau = float(row_thresholds(scores, alpha, rule, name))

    is_minus_one = name in MINUS_ONE
    return Calibrated(
        threshold=tau + is_minus_one,
        score=name,
        alpha=alpha,
        classes=p.shape[1],
        randomise=randomise,
        options=options,
        scores=scores + is_minus_one,
        labels=y,
        function=score if callable(score) else None,
        names=names,
        _threshold_minus_one=tau if is_minus_one else None,
        _scores_minus_one=scores if is_minus_one else None,
    )


def _true_scores(score: Score, p: Floats, y: Integers, u: Floats, **options: float) -> Floats:
    """Return s(x_i, y_i) for each example, (n,); for thr and aps, s - 1."""
    if callable(score):
        return own_scores(score, p)[np.arange(len(y)), y]
    if score == "thr":  # needs no sorting
        return -p[np.arange(len(y)), y]

    def scores(p: Floats, y: Integers, u: Floats) -> Floats:
        return EXACT_SCORES[score](ranked(p), u, **options)[np.arange(len(y)), place_of(p, y)]

    return in_blocks(scores, np.empty(len(p)), p, y, u)


def _score_options(score: str, **given: Any) -> dict[str, float]:
    """Check the settings that were given, and that this score has them."""
    options = {name: value for name, value in given.items() if value is not None}
    checks.check_positive("penalty", options.get("penalty", 0), or_zero=True)
    checks.check_count("free_ranks", options.get("free_ranks", 0), least=0)
    for name in options.keys() - (getattr(SCORES.get(score), "__kwdefaults__", None) or {}):
        raise ValueError(f"{name} is {options[name]}, but {score!r} has no {name}. Leave it out.")
    return options


def calibration_split(n: int, n_cal: int, seed: Seed = 0) -> tuple[Integers, Integers]:
    """Split n held-out examples at random into n_cal for calibration and the rest for testing.

    Use the same test indices on every shifted copy of the examples, so that no copy of a
    calibration image is tested.

    Returns:
        The calibration indices (n_cal,) and the test indices (n - n_cal,), each in order.

    >>> calibration, test = calibration_split(12, 4)
    >>> len(calibration), sorted([*calibration, *test]) == list(range(12))
    (4, True)
    """
    checks.check_count("n", n)
    checks.check_count("n_cal", n_cal)
    if n_cal >= n:
        raise ValueError(f"n_cal is {n_cal}, which leaves none of {n} examples to test. Lower it.")
    order = _generator(seed, _SPLIT).permutation(n)
    return np.sort(order[:n_cal]), np.sort(order[n_cal:])


def _generator(seed: Seed, stream: int) -> np.random.Generator:
    if isinstance(seed, np.random.Generator):
        return seed
    if seed is not None:
        checks.check_count("seed", seed, least=0)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream,)))


def _draw_u(n: int, seed: Seed, stream: int, randomise: bool) -> Floats:
    return _generator(seed, stream).random((n, 1)) if randomise else np.ones((n, 1))


class Predictor:
    """Anything that makes sets or intervals from a calibration."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it at exactly this path, for `load`: an .npz file with a version and no pickle."""
        from .._core.files import write_object  # here, as it is slow to import

        header: dict[str, Any] = {"predictor": type(self).__name__}
        stored = vars(self)
        if isinstance(fitted := getattr(self, "fitted", self), Calibrated):
            trace = None if fitted.function is None else _trace(fitted.function, fitted.classes)
            stored = vars(fitted) | stored | {"fitted": None, "options": None, "function": trace}
            header["options"] = fitted.options
        arrays = ((name, value) for name, value in stored.items() if value is not None)
        write_object(Path(path).expanduser(), "predictor", header, arrays)


@dataclass(frozen=True, kw_only=True)
class Calibrated(Predictor):
    """A threshold, with all that is needed to apply it. `calibrate` makes one.

    Attributes:
        threshold: The largest score that a label may have and stay in its set.
        score: The score's name.
        alpha: The error tolerance.
        classes: The number of classes, K.
        randomise: Whether u is uniform on [0, 1), or always 1.
        options: The score's further settings.
        scores: Each calibration example's score (n,). The methods for shift start from these, and
            always use the exact rule.
        labels: Each calibration example's class (n,).
        function: The score, if it is your own.
        names: The classes' names, in the order of the sets' columns, if they were given.
    """

    threshold: float
    score: str
    alpha: float
    classes: int
    randomise: bool = True
    options: dict[str, float] = field(default_factory=dict)
    scores: Floats | None = field(default=None, repr=False, compare=False)
    labels: Integers | None = field(default=None, repr=False, compare=False)
    function: OwnScore | None = field(default=None, repr=False)
    names: Names = field(default=(), repr=False, compare=False)
    # For thr and aps, the same again without the rounding near 1; see scores.py.
    _threshold_minus_one: float | None = field(default=None, repr=False)
    _scores_minus_one: Floats | None = field(default=None, repr=False, compare=False)

    @property
    def _is_minus_one(self) -> bool:
        """Whether it compares s - 1. A threshold that was set by hand is compared with s."""
        exact = self._threshold_minus_one
        return exact is not None and exact + 1 == self.threshold

    @property
    def _tau(self) -> Any:
        """The threshold, on the scale that it compares."""
        return self._threshold_minus_one if self._is_minus_one else self.threshold

    @property
    def _rank_score(self) -> RankScore:
        """The built-in score, on that scale."""
        family = MINUS_ONE if self._is_minus_one else SCORES
        return partial(family[self.score], **self.options)

    def predict(
        self,
        probs: ArrayLike,
        seed: Seed = None,
        *,
        allow_empty: bool = True,
        include_credible: bool = False,
    ) -> Booleans:
        """Return the sets {y : s(x, y) <= threshold}, as a boolean array (n, K).

        Args:
            probs: Probabilities (n, K), from the model that was calibrated. A DataFrame's columns
                are matched by name, and the sets' columns are in the order of calibration.
            seed: Fixes the random numbers, which are independent of those of `calibrate` even when
                the seeds are equal. Without a seed they are fresh at each call. To predict row by
                row, give no seed, or one `numpy.random.Generator`: repeating an integer would give
                every row the same u, and lose the guarantee.
            allow_empty: Exact coverage sometimes needs empty sets. If false, such a set gets the
                most probable label, which can only raise coverage.
            include_credible: If true, return the union with the credible set at the same alpha. It
                keeps the guarantee, and on any data covers at least as often as either part. It
                does not promise 1 - alpha under shift, and the upper bound on coverage is lost.
        """
        return make_sets(self, probs, seed, self._tau, allow_empty, include_credible)


def check_fitted(fitted: Calibrated) -> None:
    """Require what `calibrate` returns."""
    if not isinstance(fitted, Calibrated):
        raise ValueError(
            f"fitted is of type {type(fitted).__name__}. Pass what conformal.calibrate returned."
        )


def calibration_data(fitted: Calibrated) -> tuple[Floats, Integers]:
    """Return the calibration examples' scores, on the scale that `fitted` compares, and labels."""
    check_fitted(fitted)
    scores = fitted._scores_minus_one if fitted._is_minus_one else fitted.scores
    if scores is None or fitted.scores is None or fitted.labels is None:
        raise ValueError("fitted holds no scores. Pass what conformal.calibrate returned.")
    return scores, fitted.labels


def with_threshold(fitted: Calibrated, tau: float) -> Calibrated:
    """Return a copy with another threshold, given on the scale that `fitted` compares.

    Its scores would not give that threshold, so they are dropped: no method may start from them.
    """
    bare = replace(fitted, scores=None, labels=None, _scores_minus_one=None)
    if fitted._is_minus_one:
        return replace(bare, threshold=tau + 1, _threshold_minus_one=tau)
    return replace(bare, threshold=tau, _threshold_minus_one=None)


def as_probs_for(fitted: Calibrated, probs: ArrayLike, name: str = "probs") -> Floats:
    """Return probabilities (n, K) for the classes that calibration had, in its order."""
    p = checks.as_probs(probs, name, fitted.names)
    if p.shape[1] != fitted.classes:
        raise ValueError(
            f"{name} has {p.shape[1]} columns, but calibration had {fitted.classes} classes. "
            "Pass probabilities from the same model, with the columns in the same order."
        )
    return p


def score_labels(fitted: Calibrated, p: Floats, seed: Seed) -> Floats:
    """Return the score of every label of new examples, (n, K), on the scale of `fitted`."""
    u = _draw_u(len(p), seed, _PREDICT, fitted.randomise)
    if fitted.function is not None:
        return own_scores(fitted.function, p)
    return in_blocks(partial(scoring.in_class_order, fitted._rank_score), np.empty(p.shape), p, u)


def make_sets(
    fitted: Calibrated, probs: ArrayLike, seed: Seed, tau: Any, allow_empty: bool, union: bool
) -> Booleans:
    """Return the sets (n, K) for one threshold, one for each label (K,), or for each row (n, 1)."""

    def by_rank(p: Floats, u: Floats) -> Booleans:
        if fitted.score == "thr":  # needs no sorting
            return fitted._rank_score(p, u) <= tau
        q = ranked(p)
        return first_labels(p, q, fitted._rank_score(q, u) <= tau)

    p = as_probs_for(fitted, probs)
    if np.ndim(tau) or fitted.function is not None:
        sets = score_labels(fitted, p, seed) <= tau
    else:  # each set is the first few labels, which is much quicker to find
        u = _draw_u(len(p), seed, _PREDICT, fitted.randomise)
        sets = in_blocks(by_rank, np.empty(p.shape, bool), p, u)
    if not allow_empty:
        empty = np.flatnonzero(~sets.any(axis=1))
        sets[empty, p[empty].argmax(axis=1)] = True
    return sets | scoring.credible_sets(p, fitted.alpha) if union else sets


def _trace(score: OwnScore, classes: int) -> Floats:
    """Return a user's score of some fixed rows, to know it again by; all NaN if it is random."""
    p = np.random.RandomState(0).dirichlet(np.full(classes, 0.5), 32)
    first, second = (own_scores(score, p).copy() for _ in range(2))
    return np.where(np.array_equal(first, second), first, np.nan)


def load(path: str | os.PathLike[str], *, score: OwnScore | None = None) -> Any:
    """Read what `save` wrote: a `Calibrated`, `ByClass`, `Weighted` or `Online`, or intervals.

    Args:
        path: The file.
        score: If the score was your own function, that function again, since a file holds no code.
            It must have the same name and, unless it is random, give the same numbers.
    """
    from .._core.files import read_object

    header, arrays = read_object(Path(path).expanduser(), "predictor")
    stored: dict[str, Any] = {name: a if a.ndim else a.item() for name, a in arrays.items()}
    stored["names"] = checks.as_names(stored.get("names", ()))

    def build(kind: Any, **more: Any) -> Any:
        return kind(**{f.name: stored[f.name] for f in fields(kind) if f.name in stored} | more)

    kind = {each.__name__: each for each in Predictor.__subclasses__()}[header["predictor"]]
    if "options" not in header:
        if score is not None:
            raise ValueError(f"{path} holds intervals, whose score is built in. Leave `score` out.")
        return build(kind)
    fitted, trace = (
        build(Calibrated, options=header["options"], function=score),
        arrays.get("function", 0),
    )
    begins = f"{path} was calibrated with the score {fitted.score!r}"
    if fitted.score in SCORES and score is not None:
        raise ValueError(f"{begins}, which is built in. Leave `score` out.")
    if fitted.score not in SCORES and (score is None or score_name(score) != fitted.score):
        raise ValueError(f"{begins}, a function of your own. Pass that one, as score=...")
    if score is not None and not np.allclose(_trace(score, fitted.classes), trace, equal_nan=True):
        raise ValueError(f"{begins}, but this one gives other numbers. Pass the same function.")
    return fitted if kind is Calibrated else build(kind, fitted=fitted)
