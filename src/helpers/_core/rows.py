"""Which rows of one data set are copies of another's. A copy must never test what it trained."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .checks import Integers

_LEAST_STRETCH = 30  # fewer labels in a row could agree by chance
_LEAST_CHANGES = 15


def _start_of(part: Integers, whole: Integers) -> int | None:
    """Return the place where `whole` holds all of `part` in order, unless that could be chance."""
    # Sorted labels change seldom, and any two sets of them have a short stretch in common.
    if np.count_nonzero(np.diff(part)) < _LEAST_CHANGES and len(part) < 0.9 * len(whole):
        return None
    wanted = _as_text(part)
    text = _as_text(whole)
    place = text.find(wanted)
    if place < 0 or place != text.rfind(wanted):
        return None
    return text.count(",", 0, place)


def _as_text(numbers: Integers) -> str:
    """Put a comma on each side of every number, so that a match can't begin or end inside one."""
    return f",{','.join(map(str, numbers.tolist()))},"


def copies_by_labels(shifted: Integers, clean: Integers) -> Integers:
    """Guess the clean row that each shifted row is a copy of, or -1, from their labels alone.

    They are copies where one set's labels are an unbroken stretch of the other's.

    >>> clean = np.random.default_rng(0).integers(10, size=100)
    >>> copies_by_labels(clean[5:-1], clean)[:3], copies_by_labels(clean[::-1], clean)[:3]
    (array([5, 6, 7]), array([-1, -1, -1]))
    """
    rows = np.arange(len(shifted))
    if np.array_equal(shifted, clean):
        return rows
    copies = np.full(len(shifted), -1)
    if min(len(shifted), len(clean)) >= _LEAST_STRETCH:
        start = _start_of(shifted, clean)
        if start is not None:
            return start + rows
        start = _start_of(clean, shifted)
        if start is not None:
            copies[start : start + len(clean)] = np.arange(len(clean))
    return copies


def checked_index(index: Any, shifted: Integers, clean: Integers, name: str) -> Integers:
    """Return a user's index of copies, after checking it against the two sets' labels."""
    rows = np.asarray(index)
    if rows.shape == shifted.shape and rows.dtype.kind in "iu" and rows.max() < len(clean):
        is_copy = rows >= 0
        if np.array_equal(shifted[is_copy], clean[rows[is_copy]]):
            return np.where(is_copy, rows.astype(np.int64), -1)
    raise ValueError(
        f"index of {name} does not match the clean set. Give each of its {len(shifted)} rows the "
        f"number of a clean row, below {len(clean)}, that has the same label, or -1."
    )


def row_keys(arrays: Sequence[NDArray[Any]]) -> Integers:
    """Return a number for each row of some arrays (n, ...). Only equal rows get the same number."""
    keys = []
    for row in zip(*arrays, strict=True):
        content = b"".join(part.tobytes() for part in row)
        keys.append(int.from_bytes(hashlib.blake2b(content, digest_size=7).digest()))
    return np.array(keys, np.int64)


def exact_copies(keys: Integers, among: Integers) -> Integers:
    """Return the place in `among` of each key, or -1 unless it is there exactly once.

    >>> exact_copies(np.array([7, 8, 9]), among=np.array([8, 8, 7]))
    array([ 2, -1, -1])
    """
    distinct, places, counts = np.unique(among, return_index=True, return_counts=True)
    nearest = np.searchsorted(distinct, keys).clip(max=len(distinct) - 1)
    is_copy = (distinct[nearest] == keys) & (counts[nearest] == 1)
    return np.where(is_copy, places[nearest], -1)


def reused_rows(keys: Integers, used: Integers) -> int:
    """Count the rows that were already `used`, or return 0 if chance explains them.

    Rows of a few categories repeat by chance, and public data sets hold a few duplicates. So we
    compare the count with those of random splits of all the rows, as in a permutation test.

    >>> reused_rows(np.arange(50, 300), used=np.arange(100))
    50
    >>> coins = np.random.default_rng(0).integers(2, size=200)
    >>> reused_rows(coins[100:], used=coins[:100]), reused_rows(coins[:100], used=coins[:100])
    (0, 100)
    """
    n = len(keys)
    count = int(np.isin(keys, used).sum())
    if count <= 0.01 * n:
        return 0
    if count == n >= _LEAST_STRETCH and _start_of(keys, used) is not None:
        return count
    _, pooled = np.unique(np.concatenate([keys, used]), return_inverse=True)
    rng = np.random.default_rng(0)
    splits = (rng.permutation(pooled) for _ in range(30))
    by_chance = [np.isin(rows[:n], rows[n:]).sum() for rows in splits]
    return count if count > np.mean(by_chance) + 4 * np.std(by_chance) + 1 else 0
