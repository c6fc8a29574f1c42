"""A run's predictions cut down to a few megabytes, small enough to ship with the package.

It keeps each method's first seed: on the whole clean set, and on one mixed set for each severity.
A shift with no severities, beside some that have them, keeps a set of its own.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from helpers._core.checks import Integers
from helpers._core.files import write_arrays
from helpers.data.datasets import fixed_order
from helpers.results.predictions import CLEAN, Predictions

MIXED = "mixed"
_MOST_ROWS = 2000  # in a mixed set
_MOST_NATURAL = 4000


def kept_rows(n: int, most: int = _MOST_ROWS) -> Integers:
    """Choose which of a shifted set's n rows an excerpt takes."""
    return np.sort(fixed_order(n)[:most])


def _cut(p: Predictions) -> Predictions:
    rows = kept_rows(len(p.labels), _MOST_NATURAL)
    names = "probs", "labels", "index", "mutual_information"
    return replace(p, **{name: getattr(p, name)[rows] for name in names})


def dealt(n: int, severity: int, shifts: int) -> tuple[Integers, Integers]:
    """Deal n images out among one severity's shifts, in turn. Return each one's shift, and row."""
    rows = kept_rows(n)
    return (rows + severity) % shifts, rows


def _mixed(shifted: list[Predictions]) -> Predictions:
    """Make one set of a severity's shifts, in which each image appears once."""
    if (first := shifted[0]).dataset == MIXED:
        return first
    if not all(np.array_equal(p.index, first.index) for p in shifted):  # type: ignore[arg-type]
        raise ValueError(f"The sets of severity {first.severity} are not of the same images.")
    chosen, rows = dealt(len(first.labels), first.severity, len(shifted))

    def deal(name: str) -> Any:
        return np.stack([getattr(p, name) for p in shifted])[chosen, rows]

    return replace(
        first,
        dataset=MIXED,
        labels=deal("labels"),
        index=deal("index"),
        probs=deal("probs"),
        mutual_information=deal("mutual_information"),
        shift=np.array([p.dataset for p in shifted])[chosen],
    )


def write_excerpt(predictions: Iterable[Predictions], path: Path) -> None:
    """Save an excerpt of a run's predictions, which hold their index and mutual information."""
    seeds: dict[tuple[str, str], int] = {}
    first = [p for p in predictions if seeds.setdefault((p.method, p.variant), p.seed) == p.seed]
    graded, sets = {p.dataset for p in first if p.severity > 1}, defaultdict(list)
    for p in first:
        is_apart = p.severity and graded and p.dataset not in graded
        place = f"{p.severity}-{p.dataset}" if is_apart else str(p.severity)
        sets[f"{p.method}/{p.variant}/{p.seed}", place].append(p)
    arrays: dict[str, Any] = {}
    for (model, place), same in sets.items():
        if not place.isdigit():
            p = _cut(same[0])
            arrays[f"dataset/{place}"] = p.dataset
        else:
            p = _mixed(same) if int(place) else replace(same[0], shift=np.array([CLEAN]))
            names, codes = np.unique(np.asarray(p.shift), return_inverse=True)
            arrays |= {f"shifts/{place}": names, f"shift/{place}": np.int16(codes)}
        # Logarithms keep seven digits both of a tiny p and of a tiny 1 - p; aps needs the latter.
        with np.errstate(divide="ignore"):
            arrays[f"log_probs/{model}/{place}"] = np.log(p.probs).astype(np.float32)
        arrays[f"mutual_information/{model}/{place}"] = np.float32(p.mutual_information)
        arrays[f"labels/{place}"] = p.labels.astype(np.int16)
        arrays[f"index/{place}"] = np.asarray(p.index, np.int32)
    write_arrays(path, arrays)
