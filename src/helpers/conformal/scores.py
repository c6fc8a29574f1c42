"""Scores s(x, y), for how badly label y fits p(x), and the sets {y : s(x, y) <= tau}.

Ours take each example's probabilities in descending order, q (n, K), and a number u in [0, 1] for
each (n, 1). They score every label in that order, and never fall as the rank grows. Equal
probabilities are ranked by class index. A user's score takes p (n, K) as it is.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.checks import Booleans, Floats, Integers, as_alpha, as_floats, as_probs
from .._core.progress import in_blocks

OwnScore = Callable[[Floats], ArrayLike]
Score = str | OwnScore
RankScore = Callable[[Floats, Floats], Floats]

_TINY = 1e-6  # a mass below this can be lost in a sum of float32 probabilities


def mass_above(q: Floats) -> Floats:
    """Return, for each label, the total probability of the labels ranked above it.

    >>> mass_above(np.array([[0.625, 0.25, 0.125]]))
    array([[0.   , 0.625, 0.875]])
    """
    mass = np.zeros(q.shape)
    np.cumsum(q[:, :-1], axis=1, out=mass[:, 1:])
    return mass


def thr(q: Floats, u: Floats) -> Floats:
    """Score by s = 1 - p_y (Sadinle et al., 2019). It needs no random number, and no order."""
    return 1 - q


def aps(q: Floats, u: Floats) -> Floats:
    """Score by s = (mass above y) + u p_y (Romano et al., 2020).

    >>> aps(np.array([[0.625, 0.25, 0.125]]), u=np.array([[0.5]]))
    array([[0.3125, 0.75  , 0.9375]])
    """
    return np.minimum(mass_above(q) + u * q, 1)  # a sum can round to just above 1


def raps(q: Floats, u: Floats, *, penalty: float = 0.01, free_ranks: int = 1) -> Floats:
    """Score by s = aps + penalty * max(0, rank - free_ranks) (Angelopoulos et al., 2021).

    It promises only marginal coverage: the penalty takes labels, and coverage, from hard inputs.
    """
    rank = 1 + np.arange(q.shape[1])
    return aps(q, u) + penalty * np.maximum(0, rank - free_ranks)


def saps(q: Floats, u: Floats, *, penalty: float = 0.2) -> Floats:
    """Score by s = u p_max at rank 1, else p_max + penalty (rank - 2 + u) (Huang et al., 2024).

    It promises only marginal coverage, and can keep a label whose probability is 0.
    """
    rank, p_max = 1 + np.arange(q.shape[1]), q[:, :1]
    return np.where(rank == 1, u * p_max, p_max + penalty * (rank - 2 + u))


SCORES: dict[str, Callable[..., Floats]] = {"thr": thr, "aps": aps, "raps": raps, "saps": saps}

# An overconfident model gives some true classes a probability such as 1e-30. Their thr and aps
# scores all round to 1, and a threshold of 1 would keep every label. Floats are far finer near 0
# than near 1, so we rank and compare s - 1, worked out with no such rounding.


def thr_minus_one(q: Floats, u: Floats) -> Floats:
    """Return thr - 1 = -p_y."""
    return -q


def aps_minus_one(q: Floats, u: Floats) -> Floats:
    """Return aps - 1. Near 0, that is taken as -(mass below y) - (1 - u) p_y.

    >>> aps_minus_one(np.array([[1.0, 4e-30, 1e-30]]), u=np.array([[0.5]]))
    array([[-5.e-01, -3.e-30, -5.e-31]])
    """
    mass_below = mass_above(q[:, ::-1])[:, ::-1]
    remainder = mass_below + (1 - u) * q
    plain = np.minimum(aps(q, u) - 1, -_TINY)
    return np.where(remainder < _TINY, -remainder, plain)


MINUS_ONE: dict[str, Callable[..., Floats]] = {"thr": thr_minus_one, "aps": aps_minus_one}
EXACT_SCORES = SCORES | MINUS_ONE


def score_name(score: Any) -> str:
    """Check a score, and name it: a function by its `__name__`, and a partial by its function's."""
    if isinstance(score, str) and score in SCORES:
        return score
    if not callable(score):
        listed = ", ".join(map(repr, SCORES))
        raise ValueError(f"score is {score!r}, but must be one of {listed}, or a function.")
    inner = getattr(score, "func", score)
    name = getattr(score, "__name__", getattr(inner, "__name__", type(inner).__name__))
    if name in ("cred", *SCORES):
        raise ValueError(f"score is a function named {name!r}, as one of our sets is. Rename it.")
    return name


def named_scores(scores: Iterable[Score] | Score | None) -> dict[str, Score]:
    """Check a table's `scores`, and return each under its set's name. cred needs no score.

    >>> list(named_scores(None)), list(named_scores(["cred", "raps", np.negative]))
    (['thr', 'aps'], ['raps', 'negative'])
    """
    given = ("thr", "aps") if scores is None else scores
    named: dict[str, Score] = {}
    for score in [given] if isinstance(given, str) or not isinstance(given, Iterable) else given:
        if score != "cred" and named.setdefault(name := score_name(score), score) != score:
            raise ValueError(f"Two scores are named {name!r}. Give each its own `__name__`.")
    return named


def own_scores(score: OwnScore, p: Floats) -> Floats:
    """Call a user's score on a copy of p, which it may write in, and check what it returns."""
    what = f"The result of the score {score_name(score)!r}"
    s = as_floats(score(p.copy()), what)
    if s.shape != p.shape:
        raise ValueError(f"{what} has shape {s.shape}, not {p.shape}. Score every row's labels.")
    if np.isnan(s).any():
        i, k = np.argwhere(np.isnan(s))[0]
        raise ValueError(f"{what} is NaN at [{i}, {k}], where p is {p[i, k]:g}. Return a number.")
    return s


def ranked(p: Floats) -> Floats:
    """Return each row's probabilities q (n, K), from the largest to the smallest."""
    return np.sort(p, axis=1)[:, ::-1]


def place_of(p: Floats, y: Integers) -> Integers:
    """Return the column of `ranked(p)` that holds each row's label y (n,): its rank, less 1.

    >>> place_of(np.array([[0.25, 0.5, 0.25]] * 3), np.array([0, 1, 2])).tolist()
    [1, 0, 2]
    """
    p_y, is_earlier = p[np.arange(len(p)), y, None], np.arange(p.shape[1]) < y[:, None]
    return ((p > p_y) | (is_earlier & (p == p_y))).sum(axis=1)


def in_class_order(score: RankScore, p: Floats, u: Floats) -> Floats:
    """Return one of our scores for every label, (n, K), in the columns of p.

    >>> in_class_order(aps, np.array([[0.25, 0.5, 0.25]]), u=np.ones((1, 1)))
    array([[0.75, 0.5 , 1.  ]])
    """
    s = np.empty(p.shape)
    np.put_along_axis(s, np.argsort(-p, axis=1, kind="stable"), score(ranked(p), u), axis=1)
    return s


def first_labels(p: Floats, q: Floats, is_kept: Booleans) -> Booleans:
    """Return the sets (n, K) that keep the first few of q = ranked(p).

    This needs only sorted probabilities, and not their indices, which take many times as long.

    >>> p = np.array([[0.25, 0.5, 0.25]])
    >>> first_labels(p, ranked(p), np.array([[True, True, False]]))
    array([[ True,  True, False]])
    """
    sizes = is_kept.sum(axis=1)
    least = np.where(sizes > 0, q[np.arange(len(p)), sizes - 1], np.inf)
    sets = p >= least[:, None]
    # Where the cut falls among equal probabilities, the later classes must go.
    not_full = np.flatnonzero(sizes < p.shape[1])
    cut = not_full[q[not_full, sizes[not_full]] == least[not_full]]
    is_tied = p[cut] == least[cut, None]
    places = sizes[cut] - (p[cut] > least[cut, None]).sum(axis=1)
    sets[cut] &= ~is_tied | (is_tied.cumsum(axis=1) <= places[:, None])
    return sets


def credible_threshold(alpha: float, classes: int) -> float:
    """Return 1 - alpha, with room for rounding: 0.8 + 0.15 comes to 0.9500000000000001."""
    return float(1 - alpha + classes * np.finfo(np.float64).eps)


def credible_sets(probs: ArrayLike, alpha: float) -> Booleans:
    """Add labels, the most probable first, until their mass exceeds 1 - alpha.

    So label y is kept when (mass above y) <= 1 - alpha, and no set is empty. Nothing guarantees
    their coverage: it is as good as the probabilities are.

    Args:
        probs: Probabilities (n, K).
        alpha: The error tolerance, between 0 and 1.

    Returns:
        A boolean array (n, K), true where a label is in its example's set.

    >>> credible_sets([[0.1, 0.7, 0.2]], alpha=0.2)
    array([[False,  True,  True]])
    """
    p = as_probs(probs)
    tau = credible_threshold(as_alpha(alpha), p.shape[1])

    def sets(p: Floats) -> Booleans:
        q = ranked(p)
        return first_labels(p, q, mass_above(q) <= tau)

    return in_blocks(sets, np.empty(p.shape, bool), p)
