"""Checks on what users pass in. Each error names the argument, the value and the mend."""

import math
from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .columns import Names, class_names, in_class_order, match_columns, spelt

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Booleans = NDArray[np.bool_]

# Wide enough for probabilities saved in half precision, far too narrow for sigmoids or logits.
_SUM_TOLERANCE = 2e-3
_BFLOAT16_TOLERANCE = 2**-6  # its numbers have only 8 significant bits
FOR_NUMBERS = (
    'To predict a number, use posteriors.fit(..., likelihood="gaussian") and '
    "conformal.calibrate_intervals."
)


def readable(values: Any, name: str) -> Any:
    """Return the values in a form that NumPy can read, which a PyTorch tensor may not be."""
    if hasattr(values, "toarray"):
        raise ValueError(f"{name} is a sparse matrix. Pass a dense array, from its .toarray().")
    if not hasattr(values, "detach"):
        return values
    tensor = values.detach().cpu()
    return tensor.float() if "bfloat16" in str(tensor.dtype) else tensor


def as_floats(values: ArrayLike, name: str) -> Floats:
    """Convert a list, or a NumPy, JAX, PyTorch or pandas array, to float64."""
    values = readable(values, name)
    try:
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be a rectangular array of numbers ({error}). "
            "Remove any text, missing values or rows of another length."
        ) from None


def as_scores(scores: ArrayLike, name: str = "scores") -> Floats:
    """Return one number for each example, (n,), none of them NaN. Shape (n, 1) is flattened."""
    s = as_floats(scores, name)
    if s.ndim != 1 and s.shape[1:] != (1,):
        raise ValueError(
            f"{name} must have shape (n,), but has shape {s.shape}. Pass one number per example."
        )
    if np.isnan(s).any():
        raise ValueError(f"{name}[{np.isnan(s).argmax()}] is NaN. Mend or remove that example.")
    return s.ravel()


def as_columns(named: Mapping[str, ArrayLike], *, finite: bool = True) -> list[Floats]:
    """Return each of some named arrays as (n,), for one n of at least 1."""
    columns = {name: as_scores(values, name) for name, values in named.items()}
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The lengths differ: {lengths}. Pass one of each for every example.")
    for name, column in columns.items():
        if len(column) == 0:
            raise ValueError(f"{name} is empty. Pass at least one example.")
        if finite and (wrong := np.isinf(column)).any():
            raise ValueError(f"{name}[{wrong.argmax()}] is infinite. Mend or remove that example.")
    return list(columns.values())


def _is_bfloat16(p: Floats) -> bool:
    """Say whether these are bfloat16's numbers, even if they were since printed as float32's."""
    significands = 2**8 * np.frexp(p)[0]
    return bool((np.abs(significands - significands.round()) < 2**-15).all())


@np.errstate(invalid="ignore", over="ignore")
def sums_to_one(p: Floats) -> Booleans:
    """Say of each row of p (n, K) whether it sums to 1, as nearly as its precision allows."""
    errors = np.abs(p @ np.ones(p.shape[1]) - 1)
    is_close = errors <= _SUM_TOLERANCE
    if not is_close.all() and _is_bfloat16(p):
        return errors <= _BFLOAT16_TOLERANCE
    return is_close


def as_probs(probs: ArrayLike, name: str = "probs", names: Names = ()) -> Floats:
    """Return `probs` as a float64 array (n, K) whose rows are probability vectors.

    A table's columns are put in the order of the classes' `names`, if those are known.
    Rows are never renormalised: that would move scores by a rounding error and so break ties.
    """
    p = as_floats(match_columns(probs, names or class_names(probs), name), name)
    if p.ndim != 2 or p.shape[1] == 0:
        mend = {
            1: f"For one example pass [{name}]; for two classes, the columns 1 - p and p.",
            3: f"For posterior samples (S, n, K), pass their average, {name}.mean(axis=0).",
        }.get(p.ndim, "Pass one row per example and one column per class.")
        raise ValueError(f"{name} must have shape (n, K), but has shape {p.shape}. {mend}")
    wrong = ~sums_to_one(p)
    if not wrong.any() and p.min(initial=0) == 0:  # two passes show that all is well
        return p
    if not np.isfinite(p).all():
        i, k = np.argwhere(~np.isfinite(p))[0]
        value = "NaN" if np.isnan(p[i, k]) else p[i, k]
        raise ValueError(
            f"{name}[{i}, {k}] is {value}. Probabilities must be finite: "
            "check whether the model's training diverged, or its input has missing values."
        )
    if p.min() < 0 or p.max() > 1 + _SUM_TOLERANCE:
        i, k = np.argwhere((p < 0) | (p > 1 + _SUM_TOLERANCE))[0]
        raise ValueError(
            f"{name}[{i}, {k}] is {p[i, k]:g}, outside [0, 1]. If these are logits or "
            f"log-probabilities, pass scipy.special.softmax({name}, axis=1); "
            "if they are per cent, divide by 100."
        )
    i = wrong.argmax()
    raise ValueError(
        f"Row {i} of {name} sums to {p[i].sum():g}, not 1. If these are logits, apply a softmax; "
        "if they are rounded probabilities, divide each row by its sum."
    )


def as_names(classes: Any) -> Names:
    """Return the classes' names as text, after checking that none is repeated."""
    names = tuple(as_texts(classes))
    if len(set(names)) < len(names):
        raise ValueError(f"classes is {names!r:.80}. Give each class a name of its own.")
    return names


def as_texts(labels: ArrayLike) -> list[str]:
    """Spell labels as their classes' names are spelt."""
    return [spelt(label) for label in np.ravel(readable(labels, "labels")).tolist()]


def names_among(labels: ArrayLike) -> Names:
    """Return the classes of labels that are text, in alphabetical order. Numbers have no names.

    >>> names_among(["dog", "cat", "dog"]), names_among([1, 0])
    (('cat', 'dog'), ())
    """
    y = np.ravel(readable(labels, "labels"))
    if y.dtype.kind not in "OU":
        return ()
    return in_class_order(tuple(sorted({label for label in y.tolist() if isinstance(label, str)})))


def are_names(labels: ArrayLike, names: Names) -> bool:
    """Say whether the labels are text that names these classes. A number is always a column's."""
    return bool(names and names_among(labels)) and set(as_texts(labels)) <= set(names)


def as_labels(
    labels: ArrayLike, n: int, classes: int, name: str = "labels", names: Names = ()
) -> Integers:
    """Return `labels` as n class indices from 0 to `classes` - 1. Shape (n, 1) is flattened.

    If the classes have `names`, labels that are text are those.

    >>> as_labels(["dog", "cat"], n=2, classes=2, names=("cat", "dog"))
    array([1, 0])
    """
    y = np.asarray(readable(labels, name))
    if y.shape not in ((n,), (n, 1)):
        one_hot = y.shape == (n, classes)
        mend = f"For one-hot rows pass {name}.argmax(axis=1)." if one_hot else "Pass one per row."
        raise ValueError(f"{name} has shape {y.shape}, but there are {n} rows. {mend}")
    if n == 0:
        raise ValueError(f"{name} is empty. Pass at least one example.")
    y = y.reshape(n)
    if are_names(y, names):
        column_of = {text: k for k, text in enumerate(names)}
        return np.array([column_of[text] for text in as_texts(y)], np.int64)
    if y.dtype.kind not in "biuf":
        _check_no_text(y, classes, name, names)
    y = y.astype(np.float64)
    if (wrong := ~((y >= 0) & (y < classes) & (y == np.floor(y)))).any():
        i = wrong.argmax()
        mend = " If they count from 1, subtract 1." if y.min() >= 1 and y.max() == classes else ""
        if (y > np.floor(y)).any():
            mend = f" {FOR_NUMBERS}"
        raise ValueError(
            f"{name}[{i}] is {y[i]:g}, but with {classes} classes "
            f"labels must be whole numbers from 0 to {classes - 1}.{mend}"
        )
    return y.astype(np.int64)


def _check_no_text(y: NDArray[Any], classes: int, name: str, names: Names) -> None:
    """Point at a label that is neither a number nor a class's name."""
    texts = [(i, label) for i, label in enumerate(y.tolist()) if not isinstance(label, Real)]
    if not texts:
        return
    if names:
        i = next(i for i, text in enumerate(as_texts(y)) if text not in names)
        raise ValueError(f"{name}[{i}] is {y.tolist()[i]!r}, but the classes are {names!r:.80}.")
    i, label = texts[0]
    raise ValueError(
        f"{name}[{i}] is {label!r}, not a class index from 0 to {classes - 1}. For labels that "
        "are names, pass a DataFrame whose columns have those names, such as a model's classes_."
    )


def as_labelled(probs: ArrayLike, labels: ArrayLike, names: Names = ()) -> tuple[Floats, Integers]:
    """Check probabilities (n, K) and their labels (n,) against each other."""
    names = names or class_names(probs)
    p = as_probs(probs, names=names)
    n, classes = p.shape
    if names and len(names) != classes:
        raise ValueError(
            f"There are {len(names)} classes, but probs has {classes} columns. "
            "Give one name for each column, in order."
        )
    return p, as_labels(labels, n, classes, names=names)


def _as_number(value: Any) -> float:
    """Return a scalar as a float, and anything else as NaN, which fails every comparison."""
    array = np.asarray(value)
    if array.ndim or not (array.dtype.kind in "iuf" or isinstance(value, Real)):
        return math.nan
    # Through its decimal form, so that float32's 0.01 means 0.01 and not 0.0099999998.
    return float(str(array)) if array.dtype.kind == "f" else float(value)


def as_alpha(alpha: float) -> float:
    """Return the error tolerance as a float strictly between 0 and 1."""
    if not 0 < (number := _as_number(alpha)) < 1:
        raise ValueError(
            f"alpha is {alpha!r}, but must be a number strictly between 0 and 1. "
            "For 95% coverage pass alpha=0.05."
        )
    return number


def check_positive(name: str, value: Any, *, or_zero: bool = False) -> None:
    """Require a finite number above zero."""
    number = _as_number(value)
    if not (0 < number < math.inf or (or_zero and number == 0)):
        bound = "0 or more" if or_zero else "above 0"
        raise ValueError(f"{name} is {value!r}, but must be a finite number, {bound}.")


def check_count(name: str, value: Any, *, least: int = 1) -> None:
    """Require a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} is {value!r}, but must be a whole number, at least {least}.")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Require one of a few values."""
    if value not in list(choices):
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name} is {value!r}, but must be one of {listed}.")
