"""Check the arrays that `compare` is given, all at once and before any training."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

from .. import data
from .._core import files
from .._core.checks import Integers, as_labels, check_count
from .._core.inputs import as_pair
from .._core.rows import checked_index, copies_by_labels, exact_copies, reused_rows, row_keys
from ..data.datasets import fixed_order
from ..posteriors.fitting import class_names_of
from ..posteriors.network import Network
from ..results.folder import CLEAN
from .plan import EvaluationSet, Task


def as_task(net: Network, name: str, train: Any, held: Any, test: Any, shifted: Any) -> Task:
    """Return the data as a `Task`. The arguments are `compare`'s, with `held` for validation."""
    x, train_labels, kind = as_pair(train, "train")
    classes = net.check(x)
    names = class_names_of(train_labels, classes)
    checksums: dict[str, str] = {}

    def examples(pair: Any, what: str) -> data.Examples:
        inputs, labels, _ = as_pair(pair, what, kind)
        labels = as_labels(labels, len(inputs), classes, f"{what} labels", names)
        checksums[what] = files.digest(*jax.tree.leaves(inputs), labels)
        return data.Examples(inputs, labels)

    train = examples(train, "train")
    test = examples(test, "test")
    test_keys = _keys(test)
    _check_held_out(test_keys, train, "train")
    if held is None:
        count = min(5000, len(x) // 10 or 1)
        held, train = map(train.take, np.split(fixed_order(len(x)), [count]))
        held = examples(held, "validation")
    else:
        held = examples(held, "validation")
        _check_held_out(test_keys, held, "validation")

    if not isinstance(shifted, Mapping):
        raise ValueError('shifted must be a dictionary, such as {("noise", 1): (inputs, labels)}.')
    sets = []
    for key, given in shifted.items():
        shift, severity = _as_shift(key)
        what = f"shifted {shift!r} at severity {severity}"
        if what in checksums:
            raise ValueError(f"There are two sets {what}. Rename one.")
        has_index = isinstance(given, tuple | list) and len(given) == 3
        rows = examples(given[:2] if has_index else given, what)
        if has_index:
            index = checked_index(given[2], rows.labels, test.labels, what)
        else:
            index = _guess_index(rows, test, test_keys)
        if not np.array_equal(index, _plain_index(rows.labels, test.labels)):
            checksums[f"the index of {what}"] = files.digest(index)
        images = partial(jax.device_get, rows.images)
        sets.append(EvaluationSet(shift, severity, images, rows.labels, index))

    parts = {"train": train, "validation": held, "test": test}
    dataset = data.Dataset(name=name, classes=classes, origin="own", checksums=checksums, **parts)
    words = ", ".join(dict.fromkeys(each.dataset for each in sets)) or "none"
    return Task(dataset, sets, words, "own", class_names=names)


def _as_shift(key: Any) -> tuple[str, int]:
    shift, severity = key if isinstance(key, tuple) and len(key) == 2 else (key, 1)
    if not (isinstance(shift, str) and shift.isprintable()) or shift in ("", CLEAN):
        raise ValueError(f'shifted has the key {key!r}. Use a pair such as ("noise", 1).')
    check_count(f"The severity of {shift!r}", severity)
    return shift, int(severity)


def _keys(rows: data.Examples) -> Integers:
    return row_keys([*jax.tree.leaves(rows.images), rows.labels])


def _check_held_out(test_keys: Integers, used: data.Examples, name: str) -> None:
    if count := reused_rows(test_keys, _keys(used)):
        raise ValueError(
            f"{count:,} of the {len(test_keys):,} rows of test are also in {name}. Rows that a "
            "model was trained or tuned on can't calibrate or test it, since its sets would cover "
            f"them too often. Pass test rows that are not in {name}."
        )


def _guess_index(rows: data.Examples, test: data.Examples, test_keys: Integers) -> Integers:
    """Find copies of test rows: by the order of the labels, or else by being the very same rows."""
    index = copies_by_labels(rows.labels, test.labels)
    return index if (index >= 0).any() else exact_copies(_keys(rows), test_keys)


def _plain_index(labels: Integers, test_labels: Integers) -> Integers:
    """Return the index that the labels' checksums imply: all the rows in order, or none."""
    return np.where(np.array_equal(labels, test_labels), np.arange(len(labels)), -1)
