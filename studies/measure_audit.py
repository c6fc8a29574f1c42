"""Count how often each rule foresees the sign of the change in coverage under shift.

Usage: python -m studies.measure_audit DIGITS_RUN [SHIPPED_RUN ...]

DIGITS_RUN is the folder of `bayes-conformal run digits --scale quick`. The shipped runs to score
follow it, as in `cifar10 retinamnist organamnist`. The counts go to
src/helpers/shipped/track_record.csv.

A case is a trained model, a temperature, an alpha, a calibration split, a score and a shift. Each
rule sees only the calibration rows, and no shifted copy of those rows is tested. Each model has
its own splits: the rules differ mostly where a split is unlucky, so models that shared a few splits
would err together, and the interval below would be too narrow.

A row of the counts is a `run`, a kind of `shift`, a `method`, a `set`, whether the audit called the
direction `certain`, and a `rule`. The rules are:

- "paper": up if cred covers less than 1 - alpha on the calibration rows, and down if more;
- "verdict": the same, but undecided while the exact interval includes 1 - alpha;
- "size": up if the sets are larger than cred's on the calibration rows, and down if smaller;
- "hard half": the certain direction, or else the call of `hard_half`;
- "audit": the certain direction, or else the paper's;
- "always down": for comparison.

A rule's mark is its share of right calls, with an undecided call as half right, over the cases of
thr and aps in which coverage changed. A rule counts as better than the paper's if the paired 95%
interval on the difference in marks, over the five methods, lies above 0 for OrganAMNIST's natural
shift or for its corruptions, and below 0 for neither.
"""

import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, product, repeat
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import softmax

from helpers import conformal, metrics, results
from helpers._core.checks import Booleans, Floats, Integers
from helpers.audit.findings import DOWN, OVER, UNDECIDED, UNDER, UP, forecast, papers_rule, verdict
from helpers.results.predictions import clean_rows

RECORD = Path(__file__).parents[1] / "src" / "helpers" / "shipped" / "track_record.csv"
TEMPERATURES = (0.25, 0.35, 0.5, 0.7, 1, 1.4, 2, 2.8, 4)
ALPHAS = (0.1, 0.05, 0.01)
SPLITS = 20
OUTCOMES = ["right", "wrong", "undecided", "unchanged"]
METHODS = ("sgd", "ens", "mfv", "sghmc", "laplace")
NATURAL = "other_scans"  # every other shift is a rotation or a corruption


def sign(x: float) -> str:
    """Name the sign of a difference."""
    if abs(x) < 1e-12:
        return UNDECIDED
    return UP if x > 0 else DOWN


def hard_half(p: Floats, sets: Booleans, cred: Booleans) -> str:
    """Say whether sets grow or shrink, by two standard errors, where the top probability is lowest.

    That half of the rows should be the most like shifted ones. It was the best of eight rules on
    rotated digits.
    """
    hard = p.max(axis=1).argsort(kind="stable")[: (len(p) + 1) // 2]
    growth = sets[hard].sum(axis=1) - cred[hard].sum(axis=1)
    is_clear = growth.mean() ** 2 * (len(hard) - 1) > 2**2 * growth.var()
    return sign(growth.mean()) if is_clear else UNDECIDED


def calls(fitted: conformal.Calibrated, p: Floats, y: Integers) -> tuple[bool, dict[str, str]]:
    """Return whether the direction is certain, and each rule's call, from the calibration rows."""
    alpha = fitted.alpha
    sets, cred = fitted.predict(p, seed=0), conformal.credible_sets(p, alpha)
    coverage = metrics.coverage(cred, y)
    ours = forecast(fitted.score, fitted.threshold, alpha, p.shape[1], coverage)
    return ours["certain"], {
        "always down": DOWN,
        "paper": papers_rule(coverage, alpha),
        "verdict": {OVER: UP, UNDER: DOWN}.get(verdict(coverage, len(y), alpha), UNDECIDED),
        "size": sign(metrics.set_size(sets) - metrics.set_size(cred)),
        "hard half": ours["direction"] if ours["certain"] else hard_half(p, sets, cred),
        "audit": ours["direction"],
    }


def shift_of_rows(p: results.Predictions) -> np.ndarray:
    """Name each row's shift. An excerpt has few rows of a corruption, so it pools severities."""
    return np.full(len(p.labels), f"{p.dataset}-{p.severity}") if p.shift is None else p.shift


def outcome(call: str, truth: str) -> str:
    """Mark one call. A coverage that did not change has no sign to foresee."""
    if truth == UNDECIDED:
        return "unchanged"
    if call == UNDECIDED:
        return "undecided"
    return "right" if call == truth else "wrong"


def cases(model: list[results.Predictions], n_cal: int, seeds: range) -> Iterator[dict[str, Any]]:
    """Yield every rule's outcome in every case, for one model's clean and shifted sets."""
    clean = next(p for p in model if p.severity == 0)
    shifted = [p for p in model if p.severity]
    labels = np.concatenate([p.labels for p in shifted])
    copy_of = np.concatenate([clean_rows(p, clean) for p in shifted])
    of_rows = np.concatenate([shift_of_rows(p) for p in shifted])
    names, shift = np.unique(of_rows, return_inverse=True)
    kinds = ["natural" if name.startswith(NATURAL) else "synthetic" for name in names]

    with np.errstate(divide="ignore"):
        logs = np.log(clean.probs), np.log(np.concatenate([p.probs for p in shifted]))
    splits = [conformal.calibration_split(len(clean.labels), n_cal, seed)[0] for seed in seeds]
    tested = [~np.isin(copy_of, cal) for cal in splits]
    for T, alpha, score in product(TEMPERATURES, ALPHAS, ("thr", "aps")):
        p, q = (softmax(z / T, axis=1) for z in logs)
        by_cred = conformal.credible_sets(q, alpha)[np.arange(len(q)), labels].astype(np.int64)
        # A set covers a row if the true label's score is within the threshold.
        scores = np.asarray(conformal.calibrate(q, labels, alpha, score, seed=seeds[0]).scores)
        for cal, is_tested in zip(splits, tested, strict=True):
            fitted = conformal.calibrate(p[cal], clean.labels[cal], alpha, score)
            certain, by_rule = calls(fitted, p[cal], clean.labels[cal])
            changes = np.bincount(shift, ((scores <= fitted.threshold) - by_cred) * is_tested)
            for kind, change in zip(kinds, changes, strict=True):
                case = {"shift": kind, "method": clean.method, "set": score, "certain": certain}
                for rule, call in by_rule.items():
                    yield case | {"rule": rule, "outcome": outcome(call, sign(change))}


def count(run: results.Run) -> pd.DataFrame:
    """Count the outcomes over a run's saved models of the paper's five methods."""
    models = defaultdict(list)
    for p in run.predictions():
        if p.method in METHODS:
            models[p.method, p.variant, p.seed].append(p)
    n_cal = run.manifest["settings"]["n_cal"]
    seeds = (range(SPLITS * i, SPLITS * (i + 1)) for i in range(1, len(models) + 1))
    each = map(cases, models.values(), repeat(n_cal), seeds)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # full sets are cases too
        table = pd.DataFrame(chain.from_iterable(each))
    return table.value_counts().unstack(fill_value=0).reindex(columns=OUTCOMES, fill_value=0)


def against_the_paper(record: pd.DataFrame, rule: str) -> pd.DataFrame:
    """Return a rule's mark less the paper's, in points, with Student's interval over methods."""
    counts = record.groupby(["run", "shift", "method", "rule"], sort=False)[OUTCOMES[:3]].sum()
    marks = (100 * (counts["right"] + counts["undecided"] / 2) / counts.sum(axis=1)).unstack()
    gains = (marks[rule] - marks["paper"]).groupby(["run", "shift"], sort=False)
    mean, margin = gains.mean(), gains.sem() * stats.t.ppf(0.975, gains.count() - 1)
    return pd.DataFrame({"gain": mean, "low": mean - margin, "high": mean + margin})


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    runs = {"digits": results.load(sys.argv[1])} | {n: results.shipped(n) for n in sys.argv[2:]}
    record = pd.concat({name: count(run) for name, run in runs.items()}, names=["run"])
    record.to_csv(RECORD, lineterminator="\n")
    totals = record.groupby(["run", "shift", "set", "rule"], sort=False).sum()
    signed = totals[OUTCOMES[:3]]
    shares = signed.div(signed.sum(axis=1), axis=0).round(3)
    print(shares.assign(cases=signed.sum(axis=1), unchanged=totals["unchanged"]).to_string())
    for rule in "hard half", "size":
        print(f"\n{rule}, less the paper's rule:\n{against_the_paper(record, rule).round(2)}")
