"""How well label-free scores find shifted inputs, and what flagging them does for coverage."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from .. import conformal, metrics
from .._core.checks import Booleans, Floats, as_alpha, as_floats, check_count
from .predictions import CLEAN, Model, Predictions, by_model, clean_rows
from .tables import KEYS


def _scores(p: Predictions) -> dict[str, Floats]:
    """Return the measures of strangeness that this model has, (n,) each."""
    scores = {
        "entropy": metrics.entropy(p.probs),
        "mutual_information": p.mutual_information,
        "distributional_variance": p.distributional_variance,
    }
    # One network's mutual information is 0 everywhere.
    return {name: s for name, s in scores.items() if s is not None and np.any(s)}


def _over_seeds(rows: list[dict[str, Any]], keys: list[str], **figures: Any) -> pd.DataFrame:
    grouped = pd.DataFrame(rows).groupby(keys, sort=False)
    return grouped.agg(train_seeds=("seed", "nunique"), **figures).reset_index()


def auroc_table(predictions: Iterable[Predictions]) -> pd.DataFrame:
    """Measure how well each score tells each shifted set from the clean one. No label is used.

    A row has the `method`, `variant`, `score`, `dataset` and `severity`. The scores are "entropy",
    and where a model has them, "mutual_information" and "distributional_variance". `auroc` is the
    mean over `train_seeds`, and `auroc_min` and `auroc_max` are their extremes.

    Args:
        predictions: For each trained model, the clean set and one or more others.

    >>> clean = Predictions(method="mine", probs=[[0.9, 0.1]], labels=[0])
    >>> fog = Predictions(method="mine", probs=[[0.6, 0.4]], labels=[0], dataset="fog", severity=1)
    >>> auroc_table([clean, fog])[["score", "dataset", "auroc"]]
         score dataset  auroc
    0  entropy     fog    1.0
    """
    rows = []
    for (method, variant, seed), model in by_model(predictions).items():
        familiar = _scores(model.pop((CLEAN, 0)))
        for (dataset, severity), p in model.items():
            names = {"method": method, "variant": variant, "seed": seed}
            names |= {"dataset": dataset, "severity": severity}
            rows += [
                names | {"score": name, "auroc": metrics.auroc(familiar[name], s)}
                for name, s in _scores(p).items()
                if name in familiar
            ]
    if not rows:
        raise ValueError("predictions holds only clean sets. Add a shifted one to compare.")
    keys, extremes = ["method", "variant", "score", "dataset", "severity"], ("min", "max")
    figures = {"auroc": ("auroc", "mean")} | {f"auroc_{end}": ("auroc", end) for end in extremes}
    return _over_seeds(rows, keys, **figures)


def _flags(
    p: Predictions, familiar: dict[str, Floats], levels: Sequence[float]
) -> dict[tuple[str, float], Booleans]:
    """Return whose p-value is at most the level, (n,), by score and level. "none" flags nothing."""
    flags = {("none", 0.0): np.zeros(len(p.labels), bool)}
    for name, s in _scores(p).items():
        if name in familiar:
            p_values = conformal.p_values(familiar[name], s)
            flags |= {(name, level): p_values <= level for level in levels}
    return flags


def _one_split(
    model: Model, n_cal: int, alphas: Sequence[float], levels: Sequence[float], split: int
) -> Iterator[dict[str, Any]]:
    clean = model[CLEAN, 0]
    rows = conformal.calibration_split(len(clean.labels), n_cal, split)[0]
    familiar = {name: s[rows] for name, s in _scores(clean).items()}
    sets_of = {("cred", a): partial(conformal.credible_sets, alpha=a) for a in alphas}
    for kind, alpha in product(("thr", "aps"), alphas):
        fitted = conformal.calibrate(clean.probs[rows], clean.labels[rows], alpha, kind, split)
        sets_of[kind, alpha] = partial(fitted.predict, seed=split)
    for (dataset, severity), p in model.items():
        is_tested = ~np.isin(clean_rows(p, clean), rows)
        if not is_tested.any():
            raise ValueError(f"n_cal is {n_cal}, and leaves none of {dataset!r} to test. Lower it.")
        probs, labels, flags = p.probs[is_tested], p.labels[is_tested], _flags(p, familiar, levels)
        for (kind, alpha), predict in sets_of.items():
            sets = predict(probs)
            is_covered, size = sets[np.arange(len(labels)), labels], sets.sum(axis=1)
            where = {"set": kind, "alpha": alpha, "dataset": dataset, "severity": severity}
            for (score, level), flag in flags.items():
                yield where | {
                    "score": score,
                    "level": level,
                    "flagged": flag[is_tested].mean(),
                    "coverage": (is_covered | flag[is_tested]).mean(),
                    "size": np.where(flag[is_tested], sets.shape[1], size).mean(),
                }


def flagged_table(
    predictions: Iterable[Predictions],
    *,
    n_cal: int,
    alphas: Sequence[float] = (0.05,),
    levels: Sequence[float] = (0.01, 0.05),
    splits: int = 20,
) -> pd.DataFrame:
    """Measure cred, thr and aps sets that hold every label whenever the input is flagged.

    An input is flagged if its score's conformal p-value, against the calibration images, is at
    most the level. On clean data that is a share of at most `level`, on average. Sets only grow, so
    thr and aps keep their guarantee there. Under shift nothing is promised.

    A row has the keys of `coverage_table`, whose splits it shares, a `score` as in `auroc_table`,
    and a `level`. The score "none" gives the plain sets. `flagged`, `coverage` and `size` are means
    over splits and `train_seeds`.

    Args:
        predictions: For each trained model, the clean set and any shifted sets.
        n_cal: The number of calibration images.
        alphas: The error tolerances.
        levels: The rates of false alarm.
        splits: The number of calibration splits.
    """
    alphas = [as_alpha(alpha) for alpha in np.atleast_1d(alphas)]
    levels = np.atleast_1d(as_floats(levels, "levels")).tolist()
    if not all(0 < level < 1 for level in levels):
        raise ValueError(f"levels is {levels}, but each must be between 0 and 1, such as 0.05.")
    check_count("splits", splits)
    rows = [
        {"method": method, "variant": variant, "seed": seed, **row}
        for (method, variant, seed), model in by_model(predictions).items()
        for split in range(1, splits + 1)
        for row in _one_split(model, n_cal, alphas, levels, split)
    ]
    means = {name: (name, "mean") for name in ("flagged", "coverage", "size")}
    return _over_seeds(rows, [*KEYS, "score", "level"], **means)
