"""What a network is fed: one array, a table, or a dictionary or tuple of them, checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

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
    key: str | int | None  # its place in a dictionary or a tuple
    shape: tuple[int, ...]  # of one example
    dtype: str
    columns: Names  # their names, in a table
    largest: float = 0.0  # of the absolute values, or 0 if that is not known

    def __str__(self) -> str:
        return f"{self.dtype}, each of shape {self.shape}" + f" at {self.key!r}" * (
            self.key is not None
        )

    def agrees(self, other: "_Part") -> bool:
        """Whole numbers and floats agree, since they are on one scale. Pixels are on another."""
        return (
            (self.key, self.shape) == (other.key, other.shape)
            and (self.dtype == "uint8") == (other.dtype == "uint8")
            and len({self.columns, other.columns} - {(), numbered(len(self.columns))}) < 2
        )


class InputKind(tuple[_Part, ...]):
    """What each array of the training inputs was like. Others are probably on another scale."""

    def check(self, inputs: Any, name: str) -> Any:
        """Return the inputs if they are of this kind. A table's columns are matched by name."""
        x, kind = as_inputs(inputs, name, several=self[0].key is not None, like=self)
        if not self.agrees(kind):
            found, wanted = (" and ".join(map(str, each)) for each in (kind, self))
            raise ValueError(
                f"{name} are {found}, but the training inputs were {wanted}. "
                "Prepare them in the same way."
            )
        for array, part in zip(jax.tree.leaves(x), self, strict=True):
            check_pixel_range(array, part.largest, name)
        return x

    def agrees(self, other: "InputKind") -> bool:
        """Say whether they are the same, but for names of columns that only one of them has."""
        return len(self) == len(other) and all(map(_Part.agrees, self, other))

    @property
    def columns(self) -> dict[Any, Names]:
        """Each array's column names, if it has any."""
        return {part.key: part.columns for part in self if part.columns}

    def with_columns(self, columns: Mapping[Any, Names]) -> "InputKind":
        """Return the same kind, with these names for its columns."""
        return InputKind(part._replace(columns=columns.get(part.key, ())) for part in self)

    def made_up(self) -> Any:
        """Return two rows of this kind, always the same. Tokens are 0 or 1."""
        uniform = np.random.RandomState(0).uniform  # NumPy promises never to change its numbers
        highs = {p: 256 if p.dtype == "uint8" else 2 for p in self}
        return _joined({p.key: uniform(0, highs[p], (2, *p.shape)).astype(p.dtype) for p in self})

    @classmethod
    def from_json(cls, parts: list[Any]) -> "InputKind":
        """Rebuild one from lists."""
        return cls(
            _Part(key, tuple(shape), dtype, tuple(names), *more)
            for key, shape, dtype, names, *more in parts
        )


def _is_shaped_like_images(x: Any) -> bool:
    return x.ndim >= 3 or (x.ndim == 2 and x.shape[1] >= _LEAST_PIXELS)


def check_pixel_range(x: Any, largest: float, name: str) -> None:
    """Refuse pixels from 0 to 255 that are not uint8, if training inputs were at most `largest`."""
    if x.dtype == np.uint8 or not largest or not _is_shaped_like_images(x):
        return
    low, high = float(x.min()), float(x.max())
    is_in_range = 20 * largest < high < 300 and low > -high / 5  # noise can overshoot a little
    if is_in_range and (x > 20 * largest).mean() > 0.05:  # and it is more than a few outliers
        raise ValueError(
            f"{name} reach {high:.0f}, like pixels from 0 to 255, but the training inputs reached "
            f"only {largest:.3g}. Scale them as those were: by dividing by 255, say."
        )


def _joined(arrays: dict[Any, NDArray[Any]]) -> Any:
    if None in arrays:
        return arrays[None]
    return Several(tuple(arrays.values()) if 0 in arrays else arrays)


def as_inputs(
    inputs: Any,
    name: str,
    *,
    several: bool = True,
    like: InputKind | None = None,
    columns: Mapping[Any, Names] | None = None,
) -> tuple[Any, InputKind]:
    """Return inputs (n, ...), and their kind. A tuple is `several` arrays, or else one's rows.

    They are read as the inputs that they are `like` were, and tables get the order of `columns`.
    """
    given: dict[Any, Any] = {None: (inputs := as_given(inputs))}
    if isinstance(inputs, Mapping) and inputs:
        given = {key: inputs[key] for key in sorted(inputs)}
    elif isinstance(inputs, tuple) and several and all(hasattr(x, "shape") for x in inputs):
        given = dict(enumerate(inputs)) or given
    arrays, parts = {}, []
    trained = {part.key: part for part in like or ()}
    wanted = like.columns if like else columns or {}
    for key, values in given.items():
        what = name if key is None else f"{name}[{key!r}]"
        table = match_columns(values, wanted.get(key, ()), what)
        names = column_names(table)
        x = _as_array(table, what, axes=2 if key is None else 1)
        x = arrays[key] = _as_meant(x, names, trained.get(key))
        largest = max(float(x.max(initial=0)), -float(x.min(initial=0)))
        parts.append(_Part(key, x.shape[1:], x.dtype.name, names, largest))
    if len(rows := {len(x) for x in arrays.values()}) > 1:
        raise ValueError(f"The arrays of {name} have {rows} rows. Give each one per example.")
    return _joined(arrays), InputKind(parts)


def _are_pixels(x: NDArray[np.uint8], columns: Names) -> bool:
    """Tell images, flattened or not, from uint8 tables of indicators or small counts."""
    if columns != numbered(len(columns)):
        return False
    if x.ndim >= 3:
        return bool(x.max() != 1)
    tops = np.atleast_1d(x.max(axis=0))
    return bool(tops.any() and np.median(tops[tops > 0]) > _LARGEST_COUNT)


def check_uint8_is_plain(inputs: Any, name: str) -> None:
    """Refuse uint8 rows that could be dark pixels or counts, where no training inputs can tell."""
    for x in jax.tree.leaves(as_given(inputs)):
        if getattr(x, "dtype", None) == np.uint8 and x.max() > 1 and not _are_pixels(x, ()):
            raise ValueError(
                f"{name} are uint8, but do not look like images. If they are pixels, divide them "
                "by 255. If they are counts, convert them to int or float."
            )


def _as_meant(x: NDArray[Any], columns: Names, trained: _Part | None) -> NDArray[Any]:
    """Leave uint8 to pixels alone, and give other numbers the type that they had in training."""
    wanted = trained.dtype if trained else None
    if x.dtype == np.uint8:
        if wanted == "uint8" or (wanted != "int32" and _are_pixels(x, columns)):
            return x
        x = x.astype(np.int32)
    if wanted == "float32":
        return x.astype(np.float32, copy=False)
    if wanted == "int32" and x.dtype.kind == "f" and (x % 1 == 0).all() and abs(x).max() < 2**31:
        return x.astype(np.int32)
    return x


def _as_array(values: Any, name: str, axes: int) -> NDArray[Any]:
    """Return an array (n, ...) as uint8, int32 or finite float32, whichever it is."""
    x = np.asarray(readable(values, name))
    if x.dtype.kind not in "iuf":  # booleans, or a table whose columns differ in type
        x = as_floats(x, name)
    if x.ndim < axes or len(x) == 0:
        raise ValueError(
            f"{name} must have shape (n, ...) with n >= 1, but have shape {x.shape}. "
            "Pass one row, or one image, per example."
        )
    if x.dtype == np.uint8:
        return x
    with np.errstate(over="ignore"):
        small = x.astype(np.float32 if x.dtype.kind == "f" else np.int32, copy=False)
    if (wrong := ~np.isfinite(small) if x.dtype.kind == "f" else small != x).any():
        raise ValueError(
            f"Row {np.argwhere(wrong)[0, 0]} of {name} holds NaN, infinity or a number beyond "
            f"{small.dtype}: {x[wrong][0]}. Mend it, or scale the inputs to floats of order 1."
        )
    return small


def as_pair(pair: Any, name: str, like: InputKind | None = None) -> tuple[Any, Any, InputKind]:
    """Check the inputs of (inputs, labels), and return both with the inputs' kind."""
    if not (isinstance(pair, tuple | list) and len(pair) == 2):
        raise ValueError(f"{name} is a {type(pair).__name__}, but must be (inputs, labels).")
    (inputs, labels), name = pair, f"{name} inputs"
    if like:
        return like.check(inputs, name), labels, like
    are_rows = isinstance(inputs, tuple) and np.shape(labels)[:1] == (len(inputs),)
    x, kind = as_inputs(inputs, name, several=not are_rows)
    return x, labels, kind
