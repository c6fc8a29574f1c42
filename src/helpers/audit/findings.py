"""The audit's statistics: the verdict, the direction, the warning of shift, and held-out coverage.

`examine`, at the end, gathers them into the figures of the JSON.
"""

import bisect
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, chdtrc, kolmogorov

from .. import conformal, metrics
from .._core.checks import Booleans, Floats, Integers
from .._core.rows import copies_by_labels
from ..conformal.split import calibration_data, with_threshold
from ..conformal.thresholds import least_points
from .samples import Sample
from .tables import listed

Findings = dict[str, Any]
# For each score, the predictor that was calibrated without each fold; under -1, with every row.
Fits = dict[str, dict[int, conformal.Calibrated]]

SCORES, FOLDS = ("thr", "aps"), 5
OVER, UNDER, UNDECIDED, UP, DOWN = "overconfident", "underconfident", "undecided", "up", "down"
FALSE_ALARMS, FALSE_FLAGS = 0.01, 0.1  # for each file; as a share of the rows that are flagged
_SIZE_BINS = (*range(12), 21, 51, 101, 201, 501, 1001)  # each bin's least size
RATES = "coverage", "coverage_low", "coverage_high"


def clopper_pearson(coverage: ArrayLike, n: ArrayLike, miss: float = 0.05) -> tuple[Floats, Floats]:
    """Return the exact interval for a rate seen in n trials. It misses with probability <= `miss`.

    With k = coverage n, its ends are the miss/2 quantile of Beta(k, n - k + 1) and the 1 - miss/2
    quantile of Beta(k + 1, n - k).

    >>> np.round(clopper_pearson(0.94, 500), 4)
    array([0.9155, 0.9592])
    """
    k = np.multiply(coverage, n)
    rest = np.subtract(n, k)
    low = np.where(k > 0, betaincinv(k, rest + 1, miss / 2), 0.0)
    return low, np.where(rest > 0, betaincinv(k + 1, rest, 1 - miss / 2), 1.0)


def verdict(coverage: float, n: int, alpha: float) -> str:
    """Say on which side of 1 - alpha the 95% interval on cred's coverage lies, if it lies on one.

    >>> verdict(0.94, 500, 0.05), verdict(0.94, 5000, 0.05)
    ('undecided', 'overconfident')
    """
    low, high = clopper_pearson(coverage, n)
    return OVER if high < 1 - alpha else UNDER if low > 1 - alpha else UNDECIDED


def rows_to_decide(coverage: float, alpha: float) -> int | None:
    """Return the least n at which this coverage gives a verdict, or None if a billion would not.

    If the true coverage is this one, a fresh sample of that size decides about half the time.

    >>> rows_to_decide(1.0, 0.05), rows_to_decide(0.95, 0.05)
    (72, None)
    """
    sizes = range(10**9)
    n = bisect.bisect(sizes, False, lo=1, key=lambda n: verdict(coverage, n, alpha) != UNDECIDED)
    return n if n in sizes else None


def certain_direction(score: str, tau: float, alpha: float, classes: int) -> str | None:
    """Return DOWN if each conformal set lies inside the credible set, UP if round it, else None.

    Let m be the mass ranked above a label: cred keeps the label when m <= 1 - alpha. Both scores
    are at least m, so with tau <= 1 - alpha they keep no label that cred drops. A label of cred has
    p >= 1/K if it is first, and otherwise shares a mass of at least alpha with at most K - 2 less
    probable ones. So thr keeps all of cred once its cut, 1 - tau, is below both bounds.

    >>> [certain_direction("thr", tau, 0.1, 10) for tau in (0.85, 0.92, 0.99)]
    ['down', None, 'up']
    """
    least = min(1 / classes, alpha / (classes - 1)) if score == "thr" else 0
    return DOWN if tau <= 1 - alpha else UP if 1 - tau <= least else None


def papers_rule(coverage: float, alpha: float) -> str:
    """Forecast UP if cred covers less than 1 - alpha on clean data, and DOWN if more.

    >>> [papers_rule(k / 100, 0.07) for k in (92, 93, 94)]
    ['up', 'undecided', 'down']
    """
    return UNDECIDED if abs(gap := 1 - alpha - coverage) < 1e-12 else UP if gap > 0 else DOWN


def forecast(score: str, tau: float, alpha: float, classes: int, coverage: float) -> Findings:
    """Give the sign of a score's coverage less cred's, under shift: by proof, or else by the rule.

    `coverage` is cred's, on the rows that set tau. The two can conflict only where UP is certain,
    since a threshold covers more than 1 - alpha of those rows.
    """
    certain = certain_direction(score, tau, alpha, classes)
    return {"direction": certain or papers_rule(coverage, alpha), "certain": bool(certain)}


def same_distribution(a: Floats, b: Floats) -> float:
    """Return the large-sample p-value of the two-sample Kolmogorov-Smirnov test.

    Ties make it conservative. It is written out because scipy.stats takes a second to import.
    """
    a, b, both = np.sort(a), np.sort(b), np.concatenate([a, b])
    gap = np.searchsorted(a, both, "right") / len(a) - np.searchsorted(b, both, "right") / len(b)
    return float(kolmogorov(np.abs(gap).max() * np.sqrt(len(a) * len(b) / len(both))))


def same_shares(a: Integers, b: Integers, classes: int) -> float:
    """Return the chi-squared p-value that two samples hold the classes in the same shares."""
    counts = np.stack([np.bincount(each, minlength=classes) for each in (a, b)])
    smaller = min(len(a), len(b)) / (len(a) + len(b))
    counts = counts[:, counts.sum(axis=0) * smaller >= 5]  # rarer classes would upset the test
    if counts.shape[1] < 2 or not counts.sum(axis=1).all():
        return 1.0
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    return float(chdtrc(counts.shape[1] - 1, ((counts - expected) ** 2 / expected).sum()))


def _rounded_like(sample: Sample, other: Sample) -> Floats:
    """Return a sample's probabilities at the coarser of two roundings, for that is no shift."""
    has_zeros = not (sample.probs.all() and other.probs.all())  # so small numbers were lost
    if math.isinf(d := min(sample.decimals, other.decimals, 6 if has_zeros else math.inf)):
        return sample.probs
    p = sample.probs.round(int(d)) if sample.decimals > d else sample.probs.copy()
    p[~p.any(axis=1)] = 1
    p /= p.sum(axis=1, keepdims=True)
    return p.round(10, out=p)  # so that equal rows are equal, whenever they were rescaled


def shift_warning(clean: Floats, shifted: Floats) -> Findings:
    """Compare two sets of probabilities: in their entropy, and in their most probable classes.

    Bonferroni's correction joins the two tests. Single rows are flagged by the conformal p-values
    of their entropy. It needs no labels, but cannot see a shift that leaves the outputs alone.
    """
    before, after = metrics.entropy(clean), metrics.entropy(shifted)
    by_entropy = same_distribution(before, after)
    by_class = same_shares(clean.argmax(axis=1), shifted.argmax(axis=1), clean.shape[1])
    p_value = min(1.0, 2 * by_entropy, 2 * by_class)
    flags = conformal.benjamini_hochberg(conformal.p_values(before, after), FALSE_FLAGS)
    tests = {"p_value": p_value, "p_entropy": by_entropy, "p_classes": by_class}
    return {"warning": p_value <= FALSE_ALARMS, **tests, "flagged": int(flags.sum())}


def deal_folds(n: int) -> Integers:
    """Deal n rows into folds at random, for a file may be sorted by class.

    >>> np.bincount(deal_folds(12))
    array([3, 3, 2, 2, 2])
    """
    return np.random.default_rng(0).permutation(n) % FOLDS


def _fit(whole: conformal.Calibrated, folds: Integers) -> dict[int, conformal.Calibrated]:
    scores, _ = calibration_data(whole)
    taus = {k: conformal.threshold(scores[folds != k], whole.alpha) for k in range(-1, FOLDS)}
    return {k: with_threshold(whole, tau) for k, tau in taus.items()}


def _held_out_sets(probs: Floats, fits: Fits, folds: Integers) -> dict[str, Booleans]:
    """Return each kind of set (n, K). A row of a fold gets the threshold set without that fold."""
    sets = {"cred": conformal.credible_sets(probs, fits["thr"][-1].alpha)}
    for score in SCORES:
        rng, sets[score] = np.random.default_rng(0), np.empty(probs.shape, bool)
        for fold, fitted in fits[score].items():
            if (rows := folds == fold).any():
                sets[score][rows] = fitted.predict(probs[rows], rng)
    return sets | {"union": sets["thr"] | sets["cred"]}


def _folds_of_copies(sample: Sample, clean: Sample, folds: Integers) -> Integers:
    """Return the fold of the calibration row that each row copies, or -1.

    The same labels in the same order mean the same examples, shifted. Otherwise only a row
    with the very same predictions can be recognised, and not if they are only a 1 among zeros.
    """
    if sample.labels is None or clean.labels is None:
        return np.full(len(sample.probs), -1)
    index = copies_by_labels(sample.labels, clean.labels)
    if (index >= 0).any():
        return np.where(index >= 0, folds[index], -1)
    old, new = (np.array([hash(row.tobytes()) for row in each.probs]) for each in (clean, sample))
    old, new = old ^ clean.labels, new ^ sample.labels
    order = old.argsort(kind="stable")
    nearest = order[np.searchsorted(old, new, sorter=order).clip(max=len(old) - 1)]
    is_copy = (old[nearest] == new) & (np.count_nonzero(sample.probs, axis=1) > 1)
    return np.where(is_copy, folds[nearest], -1)


def _rates(coverage: float, n: int) -> Findings:
    return dict(zip(RATES, map(float, np.r_[coverage, clopper_pearson(coverage, n)]), strict=True))


def _overall(sets: Booleans, y: Integers | None) -> Findings:
    """Return the coverage with its exact 95% interval, or None for each, and the sizes."""
    rates = dict.fromkeys(RATES) if y is None else _rates(metrics.coverage(sets, y), len(y))
    return rates | {"size": metrics.set_size(sets), "empty": float(np.mean(~sets.any(axis=1)))}


def _breakdown(sets: Booleans, y: Integers, classes: Iterable[str]) -> Findings:
    """Return the coverage of every class, and of each size of set that occurs, with counts."""

    def groups(found: metrics.GroupCoverage) -> dict[int, Findings]:
        each = zip(found.groups.tolist(), found.coverage, found.counts.tolist(), strict=True)
        return {group: {"count": n} | _rates(coverage, n) for group, coverage, n in each}

    K, absent = sets.shape[1], {"count": 0} | dict.fromkeys(RATES)
    by_class = groups(metrics.class_coverage(sets, y))
    by_size = groups(metrics.size_stratified_coverage(sets, y, bins=_SIZE_BINS))
    end = dict(zip(_SIZE_BINS, (*_SIZE_BINS[1:], K + 1), strict=True))
    return {
        "by_class": [{"class": name} | by_class.get(k, absent) for k, name in enumerate(classes)],
        "by_size": [{"size_from": s, "size_to": min(K, end[s] - 1)} | by_size[s] for s in by_size],
    }


def _summary(sample: Sample) -> Findings:
    p, y = sample.probs, sample.labels
    accuracy, mean = None if y is None else metrics.accuracy(p, y), float(p.max(axis=1).mean())
    return {"source": sample.source, "n": len(p), "accuracy": accuracy, "confidence": mean}


def _clean_sets(clean: Sample, y: Integers, alpha: float, fits: Fits, folds: Integers) -> Findings:
    """Take coverage and empty sets from the held-out sets, and all else from the full threshold."""
    p, tested = clean.probs, _held_out_sets(clean.probs, fits, folds)
    figures = {kind: _overall(sets, y) for kind, sets in tested.items()}
    hard = p.max(axis=1).argsort(kind="stable")[: (len(p) + 1) // 2]
    for score in SCORES:
        tau, used = fits[score][-1].threshold, fits[score][-1].predict(p, 0)
        figures[score]["size"] = metrics.set_size(used)
        figures[score]["threshold"] = tau if math.isfinite(tau) else None
        figures[score] |= forecast(score, tau, alpha, p.shape[1], figures["cred"]["coverage"])
        growth = used[hard].sum(axis=1) - tested["cred"][hard].sum(axis=1)
        figures[score]["hard_growth"] = float(growth.mean())
        if score == "thr":
            figures["union"]["size"] = metrics.set_size(used | tested["cred"])
    return {kind: figures[kind] | _breakdown(tested[kind], y, clean.classes) for kind in tested}


def _shifted(sample: Sample, clean: Sample, alpha: float, fits: Fits, folds: Integers) -> Findings:
    p, y, copies = sample.probs, sample.labels, _folds_of_copies(sample, clean, folds)
    again = None if y is None else conformal.calibrate(p, y, alpha, "thr").predict(p)
    return {
        **_summary(sample),
        **shift_warning(_rounded_like(clean, sample), _rounded_like(sample, clean)),
        "copies": int((copies >= 0).sum()),
        "recalibrated_size": None if again is None else metrics.set_size(again),
        "sets": {kind: _overall(each, y) for kind, each in _held_out_sets(p, fits, copies).items()},
    }


def _cautions(clean: Sample, y: Integers, alpha: float) -> Iterator[str]:
    """Say what in the calibration data makes the figures less than they seem."""
    n, K = clean.probs.shape
    if n - math.ceil(n / FOLDS) < least_points(alpha) <= n:
        yield "with a fold held out too few rows are left, so held-out sets hold every class"
    if absent := [clean.classes[k] for k in np.setdiff1d(np.arange(K), y)]:
        yield f"no row has the label {listed(absent)}"
    if zeros := int((clean.probs[np.arange(n), y] == 0).sum()):
        yield (
            f"{zeros:,} row(s) give their true class a probability of exactly 0, and only a set of "
            "every class is certain to cover those; if that is rounding, save more places"
        )
    if metrics.accuracy(clean.probs, y) <= 1 / K:
        yield "the model is right no more often than chance; check that labels match columns"


def examine(clean: Sample, shifted: Iterable[Sample], alpha: float) -> Findings:
    """Return all that an `Audit` holds but its advice. Shifted samples are taken one at a time."""
    p, y, folds = clean.probs, np.asarray(clean.labels), deal_folds(len(clean.probs))
    fits = {score: _fit(conformal.calibrate(p, y, alpha, score), folds) for score in SCORES}
    sets, others = _clean_sets(clean, y, alpha, fits, folds), []
    notes = [f"{clean.source}: {note}." for note in (*clean.notes, *_cautions(clean, y, alpha))]
    for sample in shifted:
        others.append(_shifted(sample, clean, alpha, fits, folds))
        notes += [f"{sample.source}: {note}." for note in sample.notes]
    return _summary(clean) | {
        "alpha": alpha,
        "classes": p.shape[1],
        "class_names": list(clean.classes),
        "verdict": verdict(sets["cred"]["coverage"], len(p), alpha),
        "rows_to_decide": rows_to_decide(sets["cred"]["coverage"], alpha),
        "sets": sets,
        "shifted": others,
        "notes": notes,
    }
