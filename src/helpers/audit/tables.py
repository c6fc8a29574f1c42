"""A table of predictions as it was found, not yet checked.

Here are the table and its limits, the ways in which its numbers and classes may be spelt, and the
tables that come from arrays and NumPy's files. Those from CSV files are in `text`.
"""

import io
import math
import re
import tokenize
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike, NDArray

from .._core.checks import Floats, Integers, as_floats, readable

MOST_CELLS = 250_000_000  # five times ImageNet's 50,000 x 1,000, and 2 GB in float64
MOST_ROWS, MOST_CLASSES = 10_000_000, 100_000
PROBS_NAMES = "probabilities", "probs", "logits"
NAME_THEM = (
    "If columns were misread, name them with --label-column and --class-column "
    "(in Python, label_column and class_columns)."
)


class Columns(NamedTuple):
    """The columns that the user has named: the true class's, and patterns for the classes'."""

    label: str | None = None
    classes: Sequence[str] = ()


class Labels(NamedTuple):
    """A column of text: its name, its distinct cells, and each row's index into them (n,)."""

    column: str
    texts: Sequence[str]
    codes: Integers


@dataclass(kw_only=True)
class Table:
    """One source's predictions.

    Attributes:
        source: What to call it in messages.
        values: A number for each row and class, (n, K).
        names: The columns' names, if they have any.
        labels: The true classes, if there are any.
        lines: For a text file, each row's line (n,).
        others: Reads the names, and then each row's cells, of left-out text and whole numbers.
        told: The columns that were named, and so not guessed.
        notes: What was left out, changed or assumed.
    """

    source: str
    values: Floats
    names: Sequence[str] = ()
    labels: Labels | None = None
    lines: Integers | None = None
    others: Callable[[], Iterator[list[str]]] = lambda: repeat([])
    told: Columns = field(default_factory=Columns)
    notes: list[str] = field(default_factory=list)

    def error(self, row: int, column: str | int | None, cause: str) -> ValueError:
        """Return an error about one cell, or a whole row."""
        if isinstance(column, int) and self.names:
            column = self.names[column]
        at = f"{row} (from 0)" if self.lines is None else f"{row + 1} (line {self.lines[row]})"
        where = at if column is None else f"{at}, column {column!r}"
        return ValueError(f"{self.source}, row {where}: {cause}")


def listed(names: Sequence[object], most: int = 6) -> str:
    """Quote the first few of some names.

    >>> listed(["a", "b", "c"], most=2)
    "'a', 'b' and 1 more"
    """
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"{name!r:.60}" for name in names[:most]) + more


def too_large(source: str, found: str, is_wide: bool = False) -> ValueError:
    """Return the error for input of which `found` is true."""
    mend = "Keep one column for each class, or merge rare classes" if is_wide else "Sample the rows"
    return ValueError(
        f"{source} is too large: it has {found}. The limit is {MOST_CELLS:,} probabilities, in at "
        f"most {MOST_ROWS:,} rows and {MOST_CLASSES:,} columns. {mend}."
    )


def check_size(source: str, rows: int, columns: int, how_many: str = "") -> None:
    """Refuse a table beyond the limits. `how_many` qualifies an estimate, as in "about "."""
    if (is_wide := columns > MOST_CLASSES) or rows * columns > MOST_CELLS or rows > MOST_ROWS:
        raise too_large(source, f"{how_many}{rows:,} rows of {columns:,} columns", is_wide)


def check_names(source: str, names: Sequence[str]) -> None:
    """Require of each class a name of its own."""
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{source} names the class {twice[0]!r} twice. Give each its own name.")


# One number has many spellings: 0.125, 0,125, 1.25E-01 and 12.5%.

_MISSING = {"", "na", "n/a", "#n/a", "nan", "<na>", "null", "none", "-", "?", "."}
# Per cent becomes an exponent, so that 12.3% is the very float that 0.123 is.
_SIGNS = (",", "."), ("−", "-"), ("\xa0%", "%"), ("\u202f%", "%"), (" %", "%"), ("%", "e-2")


def plain(text: str, delimiter: str = "\n") -> str:
    """Respell the numbers in some text as Python writes them, and spare its delimiters."""
    for written, meant in _SIGNS:
        text = text if delimiter in written else text.replace(written, meant)
    return text


def number(cell: str) -> float:
    """Return a cell's number, or NaN if it holds none.

    >>> [number(cell) for cell in ("0,5", " 12.5 %", "1E+01%", "cat")]
    [0.5, 0.125, 0.1, nan]
    """
    cell = cell.rstrip()
    try:
        if cell.endswith("%") and "e" in cell.lower():  # it has an exponent already
            return float(plain(cell[:-1])) / 100
        return float(plain(cell))
    except ValueError:
        return math.nan


def is_missing(cell: str) -> bool:
    """Say whether a cell is empty, or holds some program's word for that."""
    return cell.strip().casefold() in _MISSING


def whole_number(cell: str) -> int | None:
    """Return the whole number that a label stands for, if any.

    >>> [whole_number(cell) for cell in ("3", "3.0", "3,0", "TRUE", "3.5", "cat")]
    [3, 3, 3, 1, None, None]
    """
    x = number(cell)
    return int(x) if x.is_integer() else {"false": 0, "true": 1}.get(cell.casefold())


# So has one class: cat, Cat, prob_cat and P(cat); or 3, 3.0, X3 and class_3.

_WORD = r"(?:p|prob(?:a|s|ability|abilities)?|pred|score|logits?|output|class)"
_DECORATED = re.compile(
    rf"\.?(?:{_WORD}[_.: -]+)+(.+)|{_WORD} ?[(\[](.+)[)\]]|(.+?)(?:[_. -]+{_WORD}| ?\(%\))", re.I
)
_NUMBERED = re.compile(r"(\D*)(\d{1,18})(?:[.,]0+)?(\D*)")


def _folded(name: str) -> str:
    """Ignore case, and whether an accent is a character of its own."""
    return unicodedata.normalize("NFKC", name).casefold()


def loose(name: str) -> str:
    """Ignore which punctuation it is, too, for R turns it all into dots."""
    return re.sub(r"[\W_]", " ", _folded(name)) if any(map(str.isalpha, name)) else name


def undecorated(name: str) -> str | None:
    """Return the class in a name such as prob_cat, or None if the name is not of that kind.

    >>> [undecorated(name) for name in ("prob_cat", "P(cat)", ".pred_cat", "cat_prob", "cat")]
    ['cat', 'cat', 'cat', 'cat', None]
    """
    found = _DECORATED.fullmatch(name)
    return found[found.lastindex or 0] if found else None


def numbering(names: Sequence[str]) -> list[int]:
    """Return the columns' numbers, if their names differ in a number and in nothing else.

    >>> numbering(["p10", "P9"]), numbering(["top1", "p2"])
    ([10, 9], [])
    """
    parts = [found for name in names if (found := _NUMBERED.fullmatch(name.casefold()))]
    numbers = [int(found[2]) for found in parts]
    is_family = len({(found[1], found[3]) for found in parts}) == 1
    return numbers if is_family and len(set(numbers)) == len(names) else []


def spellings(names: Sequence[str]) -> list[list[str]]:
    """List the ways to read the columns' names as classes, the most literal first.

    >>> spellings(["p_grade1", "p_grade2"])
    [['p_grade1', 'p_grade2'], ['grade1', 'grade2'], ['1', '2']]
    """
    bare = [inner for name in names if (inner := undecorated(name))]
    ways = list(names), bare, [str(k) for k in numbering(names)]
    return [way for way in ways if way and len(set(way)) == len(names)]


def find(texts: Sequence[str], classes: Sequence[str]) -> list[int]:
    """Return the position of each text among the classes, or -1.

    An exact match comes first. A looser one counts only where it leaves no doubt.

    >>> find(["a", "A", "Sea lion", "3.0", "b"], ["A", "a", "sea.lion", "3"])
    [1, 0, 2, 3, -1]
    """
    found = [-1] * len(texts)
    for key in str, _folded, whole_number, loose:
        keys: list[object] = [key(name) for name in classes]
        counts = Counter(keys)
        index = {each: k for k, each in enumerate(keys) if counts[each] == 1 and each is not None}
        found = [index.get(key(t), -1) if k < 0 else k for t, k in zip(texts, found, strict=True)]
    return found


# Arrays, from Python or from NumPy's files.

_DAMAGE = (
    *(ValueError, EOFError, SyntaxError, tokenize.TokenError),  # from NumPy's format
    *(zipfile.BadZipFile, zlib.error, OSError, RuntimeError),  # the last for a password
)


def _texts(array: ArrayLike) -> list[str]:
    items = np.ravel(array).tolist()
    return [x.decode(errors="backslashreplace") if isinstance(x, bytes) else str(x) for x in items]


def as_table(
    source: str, probs: ArrayLike, labels: ArrayLike | None = None, classes: ArrayLike | None = None
) -> Table:
    """Wrap probabilities (n, K), labels (n,) and names (K,). A DataFrame's columns are names."""
    if isinstance(probs, np.ndarray) and probs.dtype.kind == "c":
        raise ValueError(f"{source}: probs holds complex numbers. Give real ones.")
    values = as_floats(probs, f"{source}: probs")
    if values.ndim not in (1, 2) or values.size == 0:
        mend = "Give a row for each example and a column for each class."
        if values.ndim == 3:
            mend = "For posterior samples (S, n, K), give their average, probs.mean(axis=0)."
        raise ValueError(f"{source}: probs must have shape (n, K), not {values.shape}. {mend}")
    table = Table(source=source, values=values.reshape(len(values), -1))
    n, K = table.values.shape
    check_size(source, n, K)

    classes = getattr(probs, "columns", None) if classes is None else classes
    if classes is not None:
        names = _texts(classes)
        if len(names) != K and (len(names), K) != (2, 1):
            raise ValueError(
                f"{source}: classes has {len(names)} names, but probs has {K} columns. "
                "Give one name for each column, in order."
            )
        check_names(source, names)
        table.names = names[-K:]
    if labels is not None:
        y = np.asarray(readable(labels, "labels"))
        if y.shape not in ((n,), (n, 1)):
            mend = "Give one per row: for one-hot rows, labels.argmax(axis=1)."
            raise ValueError(
                f"{source}: labels has shape {y.shape}, but there are {n:,} rows of probs. {mend}"
            )
        cells = y.ravel() if y.dtype.kind in "biufSU" else _texts(y)
        distinct, codes = np.unique(cells, return_inverse=True)
        table.labels = Labels("labels", _texts(distinct), codes)
    return table


@contextmanager
def _intact(source: object) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(f"{source} is damaged or cut short ({error}). Save it again.") from None


def _header(source: str, file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Return the shape, order and type of a saved array, without loading it."""
    with _intact(source):
        start = io.BytesIO(file.read(2**16))  # a damaged header may claim to be gigabytes long
        is_first = npy.read_magic(start) == (1, 0)
        return (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(start)


def _load(source: str, file: IO[bytes]) -> NDArray[Any]:
    """Load an array and close its file, unless its header shows that it is unsafe or too large."""
    with file:
        shape, _, dtype = _header(source, file)
        if dtype.hasobject:
            raise ValueError(
                f"{source} is a pickled array, and loading one can run any code, so it is refused. "
                "Save numbers, or for names use .astype(str)."
            )
        check_size(source, math.prod(shape[:1]), math.prod(shape[1:]))
        if (size := math.prod(shape) * dtype.itemsize) > 8 * MOST_CELLS:
            raise too_large(source, f"{size:,} bytes")
        if dtype.kind not in "biufSU":
            raise ValueError(f"{source} holds {dtype}. Save plain numbers, or text for names.")
        with _intact(source):
            file.seek(0)
            return np.load(file, allow_pickle=False)


def holds_labels(path: Path) -> bool:
    """Say whether a .npy file has one label for each row, and so cannot be probabilities."""
    with path.open("rb") as file:
        shape, _, dtype = _header(str(path), file)
    is_named_so = "label" in path.name.casefold() and "prob" not in path.name.casefold()
    return shape[1:] in ((), (1,)) and (dtype.kind != "f" or is_named_so)


def read_npy(*paths: Path) -> Table:
    """Read probabilities from one file, and any labels from another."""
    table = as_table(str(paths[0]), *(_load(str(path), path.open("rb")) for path in paths))
    table.notes += [f"its labels are from {path}" for path in paths[1:]]
    return table


def read_npz(path: Path, label: str | None) -> Table:
    """Read the arrays `probs` (or `logits`) and, if they are there, `labels` and `classes`."""
    wanted = {"probs": PROBS_NAMES, "classes": ("classes", "class_names")}
    wanted["labels"] = (label or "labels").casefold(), "labels", "label"
    with _intact(path), zipfile.ZipFile(path) as archive:
        names = {n[:-4].casefold(): n for n in archive.namelist() if n.endswith(".npy")}
        keys = {role: next((k for k in ks if k in names), "") for role, ks in wanted.items()}
        files = {role: archive.open(names.pop(key)) for role, key in keys.items() if key}
    if not files and not names:
        raise ValueError(
            f"{path} holds no NumPy arrays. Save a workbook as CSV, and PyTorch tensors with "
            "numpy.savez(path, probs=..., labels=...)."
        )
    arrays = {role: _load(f"{path}, array {keys[role]!r},", file) for role, file in files.items()}
    if "probs" not in arrays:
        raise ValueError(
            f"{path} has no array called 'probs': it has {listed([*arrays, *names])}. "
            "Save it with numpy.savez(path, probs=..., labels=...)."
        )
    table = as_table(str(path), **arrays)
    table.notes += [f"left out the arrays {listed(list(names))}"] if names else []
    return table
