"""Which of a text file's columns holds the labels, and which columns are the classes.

The classes are the columns named by --class-column, or else those of the calibration file, or else
the numeric columns that sum to one. Logits have no sum, so there the labels must name the classes.
"""

import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .names import Names, are_numbered, class_number, find, listed, loose
from .tables import NAME_THEM, Options


def label_column(path: Path, header: Names, wanted: str | None) -> int | None:
    """Return the position of the true classes: the column `wanted`, or one with a usual name."""
    if wanted not in header:
        header = list(map(loose, header))
        usual = [loose(wanted)] if wanted else ["true label", "y true", "label", "labels"]
        wanted = next((name for name in usual if name in header), None)
    if header.count(wanted) > 1:
        raise ValueError(f"{path} has more than one {wanted!r} column. {NAME_THEM}")
    return header.index(wanted) if wanted else None


def _matching(path: Path, header: Names, pattern: str) -> set[str]:
    """Return this name if a column has it, or else the names that its wildcards match."""
    found = {pattern} if pattern in header else set(fnmatch.filter(header, pattern))
    if not found:
        raise ValueError(f"{path} has no --class-column {pattern!r} in {listed(header)}.")
    return found


def _distance_from_one(numbers: Any, columns: set[str]) -> float:
    """Return the mean distance of these columns' sum from 1, or from 100 per cent."""
    sums = numbers[sorted(columns)].sum(axis=1)
    distances = np.minimum(abs(sums - 1), abs(sums / 100 - 1)).clip(upper=1)
    return round(distances.mean(), 9)  # so that a column of zeros leaves it exactly the same


def class_columns(
    path: Path, numbers: Any, known: Names, is_later: bool, options: Options
) -> set[str]:
    """Return the names of the classes' columns.

    Args:
        path: The file, for messages.
        numbers: A DataFrame of every named column but the labels'. A cell of text is NaN.
        known: The calibration file's classes or, for that file itself, its distinct labels.
        is_later: Whether this is a file that follows the calibration file.
        options: The user's flags.
    """
    header = list(numbers)
    if options.class_columns:
        return {name for each in options.class_columns for name in _matching(path, header, each)}

    named = {header[k] for k in find(known, header) if k >= 0}
    if is_later and len(named) == len(known) and not options.logits:
        return named
    # An index, an id or a predicted class holds whole numbers, so only a name can make it a class.
    classes = named.union(numbers.columns[(numbers % 1 > 0).any()])
    if not options.logits:
        numbered = {name for name in header if class_number(name) is not None}
        choices = filter(None, [named | numbered, named, classes])
        classes = min(choices, key=partial(_distance_from_one, numbers), default=named)

    unnamed = sorted(classes - named)
    values = numbers[[*classes]].to_numpy()
    # With two classes, the probability of the predicted class is never under a half.
    may_be_confidence = not is_later and len(values) >= 20 and (values >= 0.5).all()
    if not classes:
        doubt = f"no column of probabilities in {listed(header)}"
    elif values.shape[1] == 1 and (unnamed or may_be_confidence):
        doubt = (
            f"one column of numbers, {listed([*classes])}, which may or may not be that of class 1"
        )
    elif options.logits and unnamed and not are_numbered([*classes]):
        doubt = f"numbers in {listed(unnamed)}, which may not be logits, for they name no class"
    else:
        return classes
    raise ValueError(f"{path} has {doubt}. {NAME_THEM}")
