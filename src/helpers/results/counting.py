"""Count the covered images and the labels in their sets, for many calibration splits at once.

Each data set is sorted and scored once. A split then only moves a threshold, and omits some rows.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array

from .._core.checks import Floats, Integers
from ..conformal.scores import (
    EXACT_SCORES,
    Score,
    credible_threshold,
    mass_above,
    own_scores,
    place_of,
    ranked,
)
from ..conformal.split import calibration_split
from ..conformal.thresholds import row_thresholds
from .predictions import Predictions

_ENTRIES_AT_ONCE = 2**20  # of probabilities, so that memory does not grow with their number
_SUBSETS_AT_ONCE = 256  # the work grows with their square
_TERMS_PER_SUM = 32767  # so that counts fit in 16 bits, of which a CPU adds many at once

Subsets = NDArray[np.int16]  # (n, R): 1 where row i belongs to subset r, and otherwise 0
Thresholds = dict[tuple[str, float], Floats]  # for each kind of set and alpha, each subset's (R,)


class Evaluation(NamedTuple):
    """How sets are made and measured. These are the arguments of `coverage_table`, checked."""

    n_cal: int
    alphas: Sequence[float]
    splits: int
    rule: str
    scores: dict[str, Score]
    allow_empty: bool


class Counts(NamedTuple):
    """Totals over each of R subsets of a data set. The last axis of each array has length R."""

    images: Floats
    right: Floats  # images whose most probable label is the true one
    covered: Floats  # images whose set holds the true label
    labels: Floats  # in all the sets together
    empty: Floats  # sets that hold no label


CountsBySet = dict[tuple[str, float], Counts]  # for each kind of set and alpha


class _Block(NamedTuple):
    """The scores of one kind of set, for b rows of a data set."""

    kind: str
    rows: slice
    scores: Floats  # (b, K), in ascending order
    true_scores: Floats  # (b,)


def _scored_blocks(p: Predictions, scores: dict[str, Score]) -> Iterator[_Block]:
    """Yield the scores of cred and of each conformal set, for a block of rows at a time."""
    n, K = p.probs.shape
    # Each data set has its own u, the same for every method, so that methods compare more sharply.
    u = np.random.default_rng([p.severity, *p.dataset.encode()]).random((n, 1))
    step = math.ceil(_ENTRIES_AT_ONCE / K)
    for first in range(0, n, step):
        rows = slice(first, first + step)
        probs = p.probs[rows]
        each_row = np.arange(len(probs))
        q = ranked(probs)
        place = place_of(probs, p.labels[rows])
        s = mass_above(q)
        yield _Block("cred", rows, s, s[each_row, place])
        for kind, score in scores.items():
            if callable(score):
                s = own_scores(score, probs)
                yield _Block(kind, rows, np.sort(s), s[each_row, p.labels[rows]])
            else:
                s = EXACT_SCORES[score](q, u[rows])
                yield _Block(kind, rows, s, s[each_row, place])


@lru_cache(maxsize=1)  # since every model has the same splits
def _calibration_rows(n: int, n_cal: int, splits: int) -> Integers:
    return np.array([calibration_split(n, n_cal, r + 1)[0] for r in range(splits)])


def calibrate_splits(
    clean: Predictions, evaluation: Evaluation, splits: int
) -> tuple[Subsets, Thresholds]:
    """Return the calibration rows of so many splits, and their thresholds."""
    n, K = clean.probs.shape
    rows = _calibration_rows(n, evaluation.n_cal, splits)
    is_calibration = np.zeros((n, splits), np.int16)
    np.put_along_axis(is_calibration, rows.T, 1, axis=0)

    true_scores = defaultdict(list)
    for block in _scored_blocks(clean, evaluation.scores):
        true_scores[block.kind].append(block.true_scores)
    thresholds = {}
    for alpha in evaluation.alphas:
        thresholds["cred", alpha] = np.full(splits, credible_threshold(alpha, K))
        for kind in evaluation.scores:
            by_split = np.concatenate(true_scores[kind])[rows]
            thresholds[kind, alpha] = row_thresholds(by_split, alpha, evaluation.rule, kind)
    return is_calibration, thresholds


def count_sets(
    p: Predictions, subsets: Subsets, thresholds: Thresholds, evaluation: Evaluation
) -> CountsBySet:
    """Return the counts for each kind of set and alpha. Each subset has a threshold of its own."""
    is_right = p.probs.argmax(axis=1) == p.labels
    images = subsets.sum(axis=0, dtype=np.int32)
    right = subsets[is_right].sum(axis=0, dtype=np.int32)

    totals: Any = defaultdict(int)
    for block in _scored_blocks(p, evaluation.scores):
        least = block.scores[:, 0]  # a set is empty if this score is above the threshold
        rows = subsets[block.rows]
        for alpha in evaluation.alphas:
            tau = thresholds[block.kind, alpha]
            missed = _count_above(block.true_scores, tau, rows)
            empty = _count_above(least, tau, rows)
            further = count_within(block.scores[:, 1:], tau, rows)  # labels after a set's first
            if not evaluation.allow_empty:
                # Each empty set gets the most probable label, which may be the right one.
                missed -= _count_above(np.where(is_right[block.rows], least, -np.inf), tau, rows)
                empty = np.zeros_like(empty)
            totals[block.kind, alpha] += np.array([missed, empty, further])
    return {
        key: Counts(images, right, images - missed, images - empty + further, empty)
        for key, (missed, empty, further) in totals.items()
    }


def _count_above(scores: Floats, tau: Floats, subsets: Subsets) -> Integers:
    """Count the scores (n,) above each subset's threshold. They are few, so this is quick."""
    return count_within(-scores, -tau, subsets, strictly=True)


def count_within(scores: Floats, tau: Floats, subsets: Subsets, strictly: bool = False) -> Integers:
    """Return sum_ij subsets[i, r] [scores[i, j] <= tau[r]], for each subset r.

    A score that passes one threshold passes all higher ones. So we put each score in the bin of the
    lowest threshold that it passes, count each bin in each subset, and add up the bins.

    Args:
        scores: For n rows, one each (n,) or K each (n, K).
        tau: Each subset's threshold (R,).
        subsets: 1 where a row belongs to a subset, and otherwise 0 (n, R).
        strictly: Whether to compare by < in place of <=.

    >>> import numpy as np
    >>> from helpers.results.counting import count_within
    >>> subsets = np.int16([[1, 0], [1, 1]])
    >>> count_within(np.array([[0.1, 0.5], [0.2, 0.9]]), np.array([0.5, 0.2]), subsets)
    array([3, 1])
    """
    n, R = subsets.shape
    if R > _SUBSETS_AT_ONCE:
        halves = slice(R // 2), slice(R // 2, R)
        return np.concatenate(
            [count_within(scores, tau[h], subsets[:, h], strictly) for h in halves]
        )
    edges = np.unique(tau)
    values = scores.ravel()
    places = np.flatnonzero(values <= edges[-1])
    rows = places // (scores.size // n)
    values = values[places]
    # The thresholds lie close together, so most scores pass them all and need no search.
    bins = np.zeros_like(places)
    is_close = values >= edges[0]
    bins[is_close] = np.searchsorted(edges, values[is_close], "right" if strictly else "left")

    counts = np.zeros((len(edges) + 1, R), np.int64)  # of each bin, in each subset
    for first in range(0, len(rows), _TERMS_PER_SUM):
        terms = slice(first, first + _TERMS_PER_SUM)
        ones = np.ones_like(rows[terms], np.int16)
        counts += coo_array((ones, (bins[terms], rows[terms])), shape=(len(counts), n)) @ subsets
    return counts.cumsum(axis=0)[np.searchsorted(edges, tau), np.arange(R)]
