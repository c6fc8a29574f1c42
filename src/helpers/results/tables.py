"""From `Predictions` to the coverage table: coverage and set size over many calibration splits.

Each data set is sorted and scored once. A split then only moves a threshold, and omits some rows.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array

from .._core.checks import Floats, Integers, as_alpha, check_count
from .._core.progress import thread_map
from ..conformal import scores as scoring
from ..conformal.scores import Score
from ..conformal.split import calibration_split
from ..conformal.thresholds import row_thresholds
from . import estimates
from .estimates import GROUPS, Estimate
from .predictions import CLEAN, Model, Predictions, by_model, clean_rows, groups_of

KEYS = ["method", "variant", "set", "alpha", "dataset", "severity"]
FIGURES = ["accuracy", "coverage", "coverage_low", "coverage_high", "size"]
# Older tables lack these.
PAIRED = ["size_low", "size_high", "difference", "difference_low", "difference_high"]
_ENTRIES_AT_ONCE = 2**20  # of probabilities, so that memory does not grow with their number
_SPLITS_AT_ONCE = 128  # the work grows with their square
_ROWS_PER_SUM = 2**15 - 1  # so that counts fit in 16 bits, of which a CPU adds many at once

Mask = NDArray[np.int16]  # (n, R): 1 where a split takes a row
Thresholds = dict[str, dict[float, Floats]]  # for each kind of set and alpha, each split's (R,)
Cells = dict[tuple[str, float], tuple[Any, Any]]  # and one seed's part of a `Measured`


def coverage_table(
    predictions: Iterable[Predictions],
    *,
    n_cal: int,
    alphas: Sequence[float] = (0.05, 0.01),
    splits: int = 100,
    rule: str = "exact",
    scores: Iterable[Score] | None = None,
    allow_empty: bool = True,
) -> pd.DataFrame:
    """Measure each kind of set for each method, data set and alpha, as in `coverage.csv`.

    Split r calibrates on the clean rows `conformal.calibration_split(n, n_cal, seed=r)[0]`, for
    r = 1, 2, ... Those images, and every shifted copy of them, are left out of that split's
    figures, for credible sets too. The figures are then averaged over splits and training seeds.

    Args:
        predictions: For each trained model, the clean set and any shifted sets.
        n_cal: The number of calibration images.
        alphas: The error tolerances.
        splits: The number of calibration splits.
        rule: "exact" or "midpoint"; see `conformal.threshold`.
        scores: The conformal sets to put beside cred, by default thr and aps. Each is a score as
            in `conformal.calibrate`; a function's set has its `__name__`.
        allow_empty: If false, a set that would be empty gets the most probable label.

    >>> always_right = Predictions(method="mine", probs=[[0.9, 0.1]] * 40, labels=[0] * 40)
    >>> coverage_table([always_right], n_cal=20, alphas=[0.05])[["set", "coverage", "size"]][:2]
        set  coverage  size
    0  cred       1.0   2.0
    1   thr       1.0   1.0
    """
    options: Any = {"splits": splits, "rule": rule, "scores": scores, "allow_empty": allow_empty}
    measured, rows = measure_all(predictions, n_cal=n_cal, alphas=alphas, **options), []
    figures = {key: each.figures() for key, each in measured.items()}
    for key, each in measured.items():
        n_test, accuracy, coverage, size, empty = (x[:, :splits].mean() for x in each.by_split)
        ends = estimates.coverage_interval(each.by_split[2], splits, each.images, n_cal, each.pool)
        gap = figures[key]["coverage"] - figures[*key[:2], "cred", *key[3:]]["coverage"]
        size_ends = np.clip(figures[key]["size"].ends[1:], 0, each.classes)
        paired = *size_ends, *((0, 0, 0) if key[2] == "cred" else np.clip(gap.ends, -1, 1))
        means = round(n_test), accuracy, coverage, *ends, size, empty
        rows.append([*key, len(each.seeds), n_cal, *means, splits, rule, *paired])
    columns = [*KEYS, "train_seeds", "n_cal", "n_test", *FIGURES, "empty_rate", "splits", "rule"]
    return pd.DataFrame(rows, columns=columns + PAIRED)


class Measured(NamedTuple):
    """One row of the table, before it is averaged over S seeds and its calibration splits."""

    by_split: Floats  # n_test, accuracy, coverage, size and empty rate (5, S, at least 100)
    by_group: Floats  # the first four again, as sums over each group of images (4, S, GROUPS)
    seeds: Sequence[int]
    splits: int  # how many the mean takes
    n_cal: int
    pool: int  # the number of clean images
    classes: int

    @property
    def images(self) -> int:
        """The number of images in the data set."""
        return int(self.by_group[0, 0].sum())

    def figures(self) -> dict[str, Estimate]:
        """Return the accuracy, coverage and size, each with its errors."""
        (counts, *sums), found = self.by_group.mean(axis=1), {}
        variance = estimates.split_variance(self.splits, self.n_cal, self.pool)
        for i, name in enumerate(("accuracy", "coverage", "size")):
            x = self.by_split[i + 1]
            by_seed, by_split = x[:, : self.splits].mean(axis=1), x[:, :GROUPS].mean(axis=0)
            errors = {
                "images": estimates.of_groups(sums[i], counts),
                "splits": estimates.of_groups(by_split, np.ones(GROUPS))
                * math.sqrt(GROUPS * variance),
                **estimates.of_seeds(by_seed, self.seeds),
            }
            mean = float(by_seed.mean())
            unseen = (0, 0) if name == "size" else estimates.unseen(mean, self.images)
            found[name] = estimates.with_errors(mean, errors, unseen, len(self.seeds) == 1)
        return found


def measure_all(
    predictions: Iterable[Predictions],
    *,
    n_cal: int,
    alphas: Sequence[float],
    splits: int,
    rule: str,
    scores: Iterable[Score] | None,
    allow_empty: bool,
) -> dict[tuple[Any, ...], Measured]:
    """Return what lies behind each row of `coverage_table`, under the row's `KEYS`."""
    alphas = list(dict.fromkeys(as_alpha(alpha) for alpha in np.atleast_1d(alphas)))
    check_count("splits", splits)
    named, shapes = scoring.named_scores(scores), {}
    measured: dict[tuple[Any, ...], dict[int, Any]] = defaultdict(dict)
    drawn = max(splits, 100)  # a few splits would not show how much splits vary
    for (method, variant, seed), model in by_model(predictions).items():
        calibration = calibrate_splits(model[CLEAN, 0], named, alphas, n_cal, drawn, rule)
        by_set = _measure_model(model, *calibration, named, allow_empty)
        for where, cells in zip(model, by_set, strict=True):
            for cell, figures in cells.items():
                measured[key := (method, variant, *cell, *where)][seed] = figures
                shapes[key] = model[CLEAN, 0].probs.shape
    found = {}
    for key, by_seed in measured.items():
        by_split, by_group = (np.stack(x, axis=1) for x in zip(*by_seed.values(), strict=True))
        found[key] = Measured(by_split, by_group, list(by_seed), splits, n_cal, *shapes[key])
    return found


def _measure_model(
    model: Model, is_calibration: Mask, tau: Thresholds, scores: dict[str, Score], allow_empty: bool
) -> Iterable[Cells]:
    """Measure each of one model's data sets, on the rows that copy no calibration image."""
    clean, copy_of, sets = model[CLEAN, 0], np.zeros(0, np.int64), []
    for p in model.values():
        last, copy_of = copy_of, clean_rows(p, clean)
        if not np.array_equal(last, copy_of):  # shifted sets usually share their images
            is_tested = 1 - is_calibration[copy_of] * (copy_of >= 0)[:, None]
            if not is_tested.any(axis=0).all():
                raise ValueError(
                    f"n_cal is {is_calibration[:, 0].sum()}, and some split leaves none of the "
                    f"{len(p.labels)} images of {p.dataset!r} to test. Lower n_cal, or add images."
                )
        sets.append((p, is_tested, groups_of(p, clean)))
    each: Any = map if any(map(callable, scores.values())) else thread_map  # theirs may hold state
    return each(lambda one: measure(*one, tau=tau, scores=scores, allow_empty=allow_empty), sets)


def _scored(
    p: Predictions, scores: dict[str, Score]
) -> Iterator[tuple[str, slice, Floats, Floats]]:
    """Yield, for a block of rows at a time, each kind of set's scores (b, K) and true ones (b,)."""
    # Each data set has its own u, the same for every method, so that methods compare more sharply.
    u = np.random.default_rng([p.severity, *p.dataset.encode()]).random((len(p.labels), 1))
    step = max(1, _ENTRIES_AT_ONCE // p.probs.shape[1])
    for block in (slice(first, first + step) for first in range(0, len(u), step)):
        probs, y = p.probs[block], p.labels[block]
        q, rows, place = scoring.ranked(probs), np.arange(len(y)), scoring.place_of(probs, y)
        yield "cred", block, (s := scoring.mass_above(q)), s[rows, place]
        for kind, score in scores.items():
            if callable(score):
                yield kind, block, (s := scoring.own_scores(score, probs)), s[rows, y]
            else:
                yield kind, block, (s := scoring.EXACT_SCORES[score](q, u[block])), s[rows, place]


def calibrate_splits(
    clean: Predictions, scores: dict[str, Score], alphas: Any, n_cal: int, splits: int, rule: str
) -> tuple[Mask, Thresholds]:
    """Return each split's calibration rows, and its thresholds."""
    pool, classes = clean.probs.shape
    rows = np.array([calibration_split(pool, n_cal, r + 1)[0] for r in range(splits)])
    is_calibration = np.zeros((pool, splits), np.int16)
    np.put_along_axis(is_calibration, rows.T, 1, axis=0)
    true = {kind: np.empty(pool) for kind in ("cred", *scores)}
    for kind, block, _, true_scores in _scored(clean, scores):
        true[kind][block] = true_scores
    tau = {"cred": {a: np.full(splits, scoring.credible_threshold(a, classes)) for a in alphas}}
    tau |= {k: {a: row_thresholds(true[k][rows], a, rule, k) for a in alphas} for k in scores}
    return is_calibration, tau


def measure(
    p: Predictions,
    is_tested: Mask,
    groups: Integers,
    *,
    tau: Thresholds,
    scores: dict[str, Score],
    allow_empty: bool,
) -> Cells:
    """Return one seed's `by_split` (5, R) and `by_group` (4, GROUPS), for each kind and alpha.

    The groups only show how much images vary, so they take every image, at a typical threshold.
    """
    is_right = p.probs.argmax(axis=1) == p.labels
    n, right = (rows.sum(axis=0, dtype=np.int32) for rows in (is_tested, is_tested[is_right]))
    counts: dict[tuple[str, float], Any] = defaultdict(int)
    sums: dict[tuple[str, float], Any] = defaultdict(int)
    for kind, block, s, true in _scored(p, scores):
        least = s.min(axis=1) if callable(scores.get(kind)) else s[:, 0].copy()
        # Is the true label in the set? How many are? Is any? Is any, and the top label right?
        parts = true, s, least, *([] if allow_empty else [np.where(is_right[block], least, np.nan)])
        for alpha, taus in tau[kind].items():
            counts[kind, alpha] += np.array(
                [count_within(x, taus, is_tested[block]) for x in parts]
            )
            typical = np.sort(taus)[len(taus) // 2]
            holds, size = true <= typical, (s <= typical) @ np.ones(s.shape[1], np.float32)
            if not allow_empty:
                holds, size = holds | (is_right[block] & (size == 0)), np.maximum(size, 1)
            sums[kind, alpha] += np.array(
                [np.bincount(groups[block], x, GROUPS) for x in (holds, size)]
            )
    of_images = [np.bincount(groups, x, GROUPS) for x in (None, is_right)]
    cells = {}
    for cell, (covered, size, filled, *filled_and_right) in counts.items():
        if not allow_empty:  # an empty set gets the top label, which may be the right one
            covered, size, filled = covered + right - filled_and_right[0], size + n - filled, n
        cells[cell] = (
            [n, right / n, covered / n, size / n, 1 - filled / n],
            [*of_images, *sums[cell]],
        )
    return cells


def count_within(scores: Floats, tau: Floats, is_tested: Mask) -> Integers:
    """Return sum_ij is_tested[i, r] [scores[i, j] <= tau[r]], for each split r.

    A score that passes one threshold passes all higher ones. So we group the scores by the lowest
    threshold that they pass, count each group for each split, and add up the groups.

    Args:
        scores: For n rows, one each (n,) or any number each (n, J).
        tau: Each split's threshold (R,).
        is_tested: 1 where a split tests a row, else 0 (n, R).

    >>> is_tested = np.int16([[1, 0], [1, 1]])
    >>> count_within(np.array([[0.1, 0.5], [0.2, 0.9]]), np.array([0.5, 0.2]), is_tested)
    array([3, 1])
    """
    if len(tau) > _SPLITS_AT_ONCE:
        blocks = [slice(r, r + _SPLITS_AT_ONCE) for r in range(0, len(tau), _SPLITS_AT_ONCE)]
        return np.concatenate([count_within(scores, tau[b], is_tested[:, b]) for b in blocks])
    in_order = np.sort(tau)
    places = np.flatnonzero(scores <= in_order[-1])
    values = scores.ravel()[places]
    # The thresholds lie close together, so most scores pass them all and need no search.
    group, is_close = np.zeros(len(places), np.int64), values > in_order[0]
    group[is_close] = np.searchsorted(in_order, values[is_close])
    row, sums = places // math.prod(scores.shape[1:]), np.zeros((len(tau), len(tau)), np.int64)
    for first in range(0, len(row), _ROWS_PER_SUM):
        entries = group[first : first + _ROWS_PER_SUM], row[first : first + _ROWS_PER_SUM]
        ones = np.ones(len(entries[0]), np.int16)
        sums += coo_array((ones, entries), shape=is_tested.shape[::-1]) @ is_tested
    return sums.cumsum(axis=0)[np.searchsorted(in_order, tau), np.arange(len(tau))]
