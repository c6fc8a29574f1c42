"""What a network is fed: one array, a table, or a dictionary or tuple of them, checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy import ndarray

from .checks import as_floats, readable
from .columns import Names, column_names, match_columns, numbered

_LEAST_PIXELS = 64  # in an image that has been flattened
_LARGEST_COUNT = 31  # that a typical column of a uint8 table holds; pixels go far higher


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Several:
    """A dictionary or tuple of arrays, such as tokens and their mask, indexed as one array is."""

    arrays: Any

    def __len__(self) -> int:
        return len(jax.tree.leaves(self.arrays)[0])

    def __getitem__(self, rows: Any) -> "Several":
        return jax.tree.map(lambda array: array[rows], self)

    __iter__ = None  # or NumPy would index it row by row, and JAX never says that rows have run out


def as_given(x: Any) -> Any:
    """Return inputs in the form that the user's network takes."""
    return x.arrays if isinstance(x, Several) else x


class _Part(NamedTuple):
    """What one array of the inputs is like."""

    key: Any  # its place in a dictionary or a tuple, or None if it is the only array
    shape: tuple  # of one example
    dtype: str
    columns: Names  # their names, if it is a table
    largest: float = 0.0  # of the absolute values, or 0 if that is not known

    def __str__(self) -> str:
        text = f"{self.dtype}, each of shape {self.shape}"
        return text if self.key is None else f"{text} at {self.key!r}"

    def agrees(self, other: "_Part") -> bool:
        """Whole numbers and floats agree, since they are on one scale. Pixels are on another."""
        names = {self.columns, other.columns} - {(), numbered(len(self.columns))}
        is_one_scale = (self.dtype == "uint8") == (other.dtype == "uint8")
        return (
            self.key == other.key and self.shape == other.shape and is_one_scale and len(names) < 2
        )


class InputKind(tuple):
    """What each array of the training inputs was like. It is empty if they are not known.

    Inputs of another kind are probably on another scale.
    """

    def check(self, inputs: Any, name: str) -> Any:
        """Return the inputs if they are of this kind. A table's columns are matched by name."""
        x, kind = as_inputs(inputs, name, self)
        if not self.agrees(kind):
            raise ValueError(
                f"{name} are {kind}, but the training inputs were {self}. "
                "Prepare them in the same way."
            )
        for array, part in zip(jax.tree.leaves(x), self, strict=True):
            check_pixel_range(array, part.largest, name)
        return x

    def __str__(self) -> str:
        return " and ".join(map(str, self))

    def agrees(self, other: "InputKind") -> bool:
        """Return whether they are the same, but for names of columns that only one of them has."""
        return len(self) == len(other) and all(map(_Part.agrees, self, other))

    @property
    def has_columns(self) -> bool:
        """Whether any of the arrays is a table."""
        return any(part.columns for part in self)

    def with_columns_of(self, other: "InputKind") -> "InputKind":
        """Return this kind, with the names of the other's columns where it has none."""
        pairs = zip(self, other, strict=True)
        return InputKind(ours._replace(columns=ours.columns or its.columns) for ours, its in pairs)

    def made_up(self) -> Any:
        """Return two rows of this kind, which are always the same. Tokens are 0 or 1."""
        random = np.random.RandomState(0)  # NumPy promises never to change its numbers
        arrays = {}
        for part in self:
            high = 256 if part.dtype == "uint8" else 2
            arrays[part.key] = random.uniform(0, high, (2, *part.shape)).astype(part.dtype)
        return _joined(arrays)

    @classmethod
    def from_json(cls, parts: Any) -> "InputKind":
        """Return the kind that a file holds as lists, or as null."""
        return cls(
            _Part(key, tuple(shape), dtype, tuple(names), *more)
            for key, shape, dtype, names, *more in parts or ()
        )


def as_pair(pair: Any, name: str, like: Any = None) -> tuple:
    """Check (inputs, labels), and return the inputs, the labels and the inputs' kind."""
    if not (isinstance(pair, tuple | list) and len(pair) == 2):
        raise ValueError(f"{name} is a {type(pair).__name__}, but must be (inputs, labels).")
    inputs, labels = pair
    name += " inputs"
    if like:
        return like.check(inputs, name), labels, like
    if isinstance(inputs, tuple) and np.shape(labels)[:1] == (len(inputs),):
        inputs = list(inputs)  # there is one for each label, so they are rows
    x, kind = as_inputs(inputs, name)
    return x, labels, kind


def as_inputs(inputs: Any, name: str, like: tuple = ()) -> tuple:
    """Return the inputs (n, ...) and their kind. They are read as those that they are `like` were.

    A tuple of arrays is several inputs, unless the inputs that it is like were one array.
    """
    trained = {part.key: part for part in like}
    inputs = as_given(inputs)
    given = {}
    if isinstance(inputs, Mapping):
        given = dict(sorted(inputs.items()))
    elif (
        isinstance(inputs, tuple)
        and None not in trained
        and all(hasattr(x, "shape") for x in inputs)
    ):
        given = dict(enumerate(inputs))
    arrays = {}
    parts = []
    for key, values in (given or {None: inputs}).items():
        what = name if key is None else f"{name}[{key!r}]"
        wanted = trained.get(key, _Part(key, (), "", ()))
        table = match_columns(values, wanted.columns, what)
        columns = column_names(table)
        x = _as_array(table, what, axes=2 if key is None else 1)
        x = _as_meant(x, columns, wanted.dtype)
        largest = max(float(x.max(initial=0)), -float(x.min(initial=0)))
        arrays[key] = x
        parts.append(_Part(key, x.shape[1:], x.dtype.name, columns, largest))
    rows = set(map(len, arrays.values()))
    if len(rows) > 1:
        raise ValueError(f"The arrays of {name} have {rows} rows. Give each one per example.")
    return _joined(arrays), InputKind(parts)


def _joined(arrays: dict) -> Any:
    """Return the arrays in the form that their keys came from: one, a tuple or a dictionary."""
    if None in arrays:
        return arrays[None]
    return Several(tuple(arrays.values()) if 0 in arrays else arrays)


@np.errstate(over="ignore")
def _as_array(values: Any, name: str, axes: int) -> ndarray:
    """Return an array (n, ...) as uint8, int32 or finite float32, whichever it is."""
    x = np.asarray(readable(values, name))
    if x.dtype.kind not in "iuf":  # booleans, or a table whose columns differ in type
        x = as_floats(x, name)
    if x.ndim < axes or len(x) == 0:
        raise ValueError(
            f"{name} must have shape (n, ...) with n >= 1, but have shape {x.shape}. "
            "Pass one row, or one image, per example."
        )
    if x.dtype == "uint8":
        return x
    is_float = x.dtype.kind == "f"
    small = x.astype("float32" if is_float else "int32", copy=False)
    is_wrong = ~np.isfinite(small) if is_float else small != x
    if is_wrong.any():
        raise ValueError(
            f"Row {np.argwhere(is_wrong)[0, 0]} of {name} holds NaN, infinity or a number beyond "
            f"{small.dtype}: {x[is_wrong][0]}. Fix it, or scale the inputs to floats of order 1."
        )
    return small


def _as_meant(x: ndarray, columns: Names, wanted: str) -> ndarray:
    """Leave uint8 to pixels alone, and give other numbers the type that they had in training."""
    if x.dtype == "uint8":
        if wanted == "uint8" or (wanted != "int32" and _are_pixels(x, columns)):
            return x
        x = x.astype("int32")
    if wanted == "float32":
        return x.astype(wanted, copy=False)
    if wanted == "int32" and (x % 1 == 0).all() and abs(x).max() < 2**31:
        return x.astype(wanted, copy=False)
    return x


def _are_pixels(x: ndarray, columns: Names) -> bool:
    """Tell images, flattened or not, from uint8 tables of indicators or small counts."""
    if columns != numbered(len(columns)):
        return False
    if x.ndim >= 3:
        return x.max() != 1
    tops = np.atleast_1d(x.max(axis=0))
    return bool(tops.any() and np.median(tops[tops > 0]) > _LARGEST_COUNT)


def check_uint8_is_plain(inputs: Any, name: str) -> None:
    """Refuse uint8 rows that could be dark pixels or counts, where no training inputs can tell."""
    for x in jax.tree.leaves(as_given(inputs)):
        if getattr(x, "dtype", None) == "uint8" and x.max() > 1 and not _are_pixels(x, ()):
            raise ValueError(
                f"{name} are uint8, but do not look like images. If they are pixels, divide them "
                "by 255. If they are counts, convert them to int or float."
            )


def check_pixel_range(x: Any, largest: float, name: str) -> None:
    """Refuse pixels from 0 to 255 that are not uint8, if training inputs were at most `largest`."""
    if not largest or x.dtype == "uint8":
        return
    is_like_images = x.ndim >= 3 or (x.ndim == 2 and x.shape[1] >= _LEAST_PIXELS)
    if not is_like_images:
        return
    high = float(x.max())
    is_in_range = 20 * largest < high < 300 and x.min() > -high / 5  # noise can overshoot a little
    if is_in_range and (x > 20 * largest).mean() > 0.05:  # and it is more than a few outliers
        raise ValueError(
            f"{name} reach {high:.0f}, like pixels from 0 to 255, but the training inputs reached "
            f"only {largest:.3g}. Scale them as those were: by dividing by 255, say."
        )
