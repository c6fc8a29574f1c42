"""Coverage and set size over many calibration splits.

Every label is scored once. A split then only moves a threshold and leaves out some rows.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._checks import Booleans, Floats, Integers, as_alpha, check_count
from ..conformal import calibration_split, credible_sets
from ..conformal.quantile import row_thresholds
from ..conformal.scores import SCORES
from .interval import coverage_interval
from .predictions import CLEAN, Predictions, clean_rows

SETS = ("cred", "thr", "aps")
KEYS = ["method", "variant", "set", "alpha", "dataset", "severity"]


class _LeftOut(NamedTuple):
    """The (split, row) pairs where a row is a calibration image, or a copy of one."""

    split: Integers
    row: Integers
    n_test: Integers  # the rows that each of the R splits keeps


def _left_out(is_calibration: Booleans, copy_of: Integers) -> _LeftOut:
    removed = is_calibration[:, copy_of] & (copy_of >= 0)
    split, row = np.nonzero(removed)
    return _LeftOut(split, row, len(copy_of) - removed.sum(axis=1))


def _mean_count(scores: Floats, tau: Floats, out: _LeftOut) -> Floats:
    """Return, for each split, the mean number of a test row's scores (n, J) that are <= tau (R,).

    One binary search counts them in all the rows; the few rows left out are then subtracted.
    """
    in_all = np.searchsorted(np.sort(scores, axis=None), tau, side="right")
    in_left_out = (scores[out.row] <= tau[out.split, None]).sum(axis=1)
    return (in_all - np.bincount(out.split, in_left_out, len(tau))) / out.n_test


def _rate(values: Any, out: _LeftOut) -> Floats:
    """Return each split's mean of one value per row (n,), over its test rows."""
    left_out = np.bincount(out.split, values[out.row], len(out.n_test))
    return (values.sum() - left_out) / out.n_test


def _scores(p: Predictions, score: str) -> Floats:
    # Each data set has its own u, the same for every method, so that methods compare more sharply.
    u = np.random.default_rng([p.severity, *p.dataset.encode()]).random((len(p.probs), 1))
    return SCORES[score](p.probs, u)


def _at_label(array: Any, p: Predictions) -> Any:
    return array[np.arange(len(p.labels)), p.labels]


def _measure_model(
    model: dict[tuple[str, int], Predictions],
    alphas: Sequence[float],
    n_cal: int,
    splits: int,
    rule: str,
) -> Iterator[tuple[tuple[str, float, str, int], list[Any]]]:
    """Yield n_test, accuracy, coverage, size and empty rate, each (R,), for one trained model."""
    clean = model[CLEAN, 0]
    pool = len(clean.labels)
    calibration = np.array([calibration_split(pool, n_cal, r + 1)[0] for r in range(splits)])
    is_calibration = np.zeros((splits, pool), bool)
    np.put_along_axis(is_calibration, calibration, True, axis=1)
    tau: dict[tuple[str, float], Floats] = {}
    for score in SETS[1:]:
        true_scores = _at_label(_scores(clean, score), clean)[calibration]
        tau |= {(score, a): row_thresholds(true_scores, a, rule, score) for a in alphas}

    for where, p in model.items():
        out = _left_out(is_calibration, np.arange(pool) if p is clean else clean_rows(p, clean))
        if not out.n_test.all():
            raise ValueError(
                f"n_cal is {n_cal}, and some split leaves none of the {len(p.labels)} images of "
                f"{p.dataset!r} to test. Lower n_cal, or predict on more images."
            )
        common = [out.n_test, _rate(p.probs.argmax(axis=1) == p.labels, out)]
        for alpha in alphas:
            sets = credible_sets(p.probs, alpha)
            per_row = _at_label(sets, p), sets.sum(axis=1), ~sets.any(axis=1)
            yield ("cred", alpha, *where), common + [_rate(values, out) for values in per_row]
        for score in SETS[1:]:
            s = _scores(p, score)
            parts = _at_label(s, p)[:, None], s, s.min(axis=1, keepdims=True)
            for alpha in alphas:
                covered, size, filled = (_mean_count(x, tau[score, alpha], out) for x in parts)
                yield (score, alpha, *where), [*common, covered, size, 1 - filled]


def _by_model(
    predictions: Iterable[Predictions],
) -> dict[tuple[str, str, int], dict[tuple[str, int], Predictions]]:
    models: dict[tuple[str, str, int], dict[tuple[str, int], Predictions]] = defaultdict(dict)
    for p in predictions:
        if models[p.method, p.variant, p.seed].setdefault((p.dataset, p.severity), p) is not p:
            raise ValueError(f"predictions holds {p} twice. Give each a seed or a variant.")
    if not models:
        raise ValueError("predictions is empty. Pass at least a model's clean Predictions.")
    for (method, _, seed), model in models.items():
        if (CLEAN, 0) not in model:
            raise ValueError(
                f"{method!r}, seed {seed}, has no 'clean' set to calibrate on. Add it."
            )
        if len(classes := {p.probs.shape[1] for p in model.values()}) > 1:
            raise ValueError(f"The probs of {method!r} differ in their columns: {sorted(classes)}.")
    return models


def coverage_table(
    predictions: Iterable[Predictions],
    *,
    n_cal: int,
    alphas: Sequence[float] = (0.05, 0.01),
    splits: int = 100,
    rule: str = "exact",
) -> pd.DataFrame:
    """Measure cred, thr and aps sets for each method, data set and alpha, as in `coverage.csv`.

    Split r calibrates on the clean rows `conformal.calibration_split(n, n_cal, seed=r)[0]`, for
    r = 1, 2, ... Those images, and every shifted copy of them, are left out of that split's
    figures, for credible sets too. The figures are then averaged over splits and training seeds.

    Args:
        predictions: For each trained model, the clean set and any shifted sets.
        n_cal: The number of calibration images.
        alphas: The error tolerances.
        splits: The number of calibration splits.
        rule: "exact" or "midpoint"; see `conformal.threshold`.

    >>> always_right = Predictions(method="mine", probs=[[0.9, 0.1]] * 40, labels=[0] * 40)
    >>> coverage_table([always_right], n_cal=20, alphas=[0.05])[["set", "coverage", "size"]][:2]
        set  coverage  size
    0  cred       1.0   2.0
    1   thr       1.0   1.0
    """
    alphas = list(dict.fromkeys(as_alpha(alpha) for alpha in np.atleast_1d(alphas)))
    check_count("splits", splits)
    drawn = max(splits, 100)  # a few splits would not show how much splits vary
    measured = defaultdict(list)
    counts = {}
    for (method, variant, _), model in _by_model(predictions).items():
        for cell, figures in _measure_model(model, alphas, n_cal, drawn, rule):
            key = method, variant, *cell
            measured[key].append(figures)
            counts[key] = len(model[cell[2:]].labels), len(model[CLEAN, 0].labels)

    rows = []
    for key, by_seed in measured.items():
        every_split = np.stack(by_seed, axis=1)  # (5 figures, seeds, splits)
        n_test, accuracy, coverage, size, empty = every_split[..., :splits]
        images, pool = counts[key]
        low, high = coverage_interval(every_split[2], splits, images, n_cal, pool)
        rows.append(
            dict(zip(KEYS, key, strict=True))
            | {
                "train_seeds": len(by_seed),
                "n_cal": n_cal,
                "n_test": round(n_test.mean()),
                "accuracy": accuracy.mean(),
                "coverage": coverage.mean(),
                "coverage_low": low,
                "coverage_high": high,
                "size": size.mean(),
                "empty_rate": empty.mean(),
                "splits": splits,
                "rule": rule,
            }
        )
    return pd.DataFrame(rows)
