"""The ways in: an audit of arrays or of files, prediction sets for a file, and the track record."""

import csv
import io
import json
import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from .._core.checks import Booleans, as_alpha
from .._core.quoting import for_shell, inert, printable
from . import tables
from .findings import examine
from .rendering import as_fragment, as_page, as_text
from .samples import Sample, as_sample
from .tables import Columns
from .wording import COMMAND, recommend, sections

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]

JSON_VERSION = 1  # keys may be added; removing one, or changing its meaning, needs a new number
RECORD = Path(__file__).parents[1] / "shipped" / "track_record.csv"
_NPY, _ZIP = b"\x93NUMPY", (b"PK\x03\x04", b"PK\x05\x06")
_REFUSED = {
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a pickle, which could run any code",
    (b"\x1f\x8b", b"BZh9", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "compressed",
    (b"\xd0\xcf\x11\xe0",): "an Excel workbook",
    (b"PAR1",): "a Parquet file",
}


def _as_csv(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(rows)
    return text.getvalue()


@dataclass(frozen=True, kw_only=True)
class Audit:
    """The findings of `from_arrays` or `from_files`. Print it, or let a notebook display it.

    The attributes are the keys of the JSON, which the manual's page on the audit lists in full.

    Attributes:
        source: The calibration data's name.
        alpha: The error tolerance.
        n: The number of calibration rows.
        classes: The number of classes, K.
        class_names: Their names.
        accuracy: On the calibration rows.
        confidence: The mean of their largest probabilities.
        verdict: In the paper's words: "overconfident" if credible sets under-cover,
            "underconfident" if they over-cover, or else "undecided".
        rows_to_decide: The least n at which cred's coverage would give a verdict, or None.
        recommendation: The `set` to use, its `size`, its `price` in labels, `text` and `steps`.
        sets: Figures for "cred", "thr", "aps" and "union", as in `sets["thr"]["threshold"]`.
        shifted: Figures for each shifted set, in order.
        notes: What was left out, changed or assumed in reading the data.
    """

    source: str
    alpha: float
    n: int
    classes: int
    class_names: list[str] = field(repr=False)
    accuracy: float
    confidence: float = field(repr=False)
    verdict: str
    rows_to_decide: int | None
    recommendation: dict[str, Any] = field(repr=False)
    sets: dict[str, dict[str, Any]] = field(repr=False)
    shifted: list[dict[str, Any]] = field(repr=False)
    notes: list[str] = field(repr=False)

    def __str__(self) -> str:
        return as_text(sections(vars(self)))

    def _repr_html_(self) -> str:
        return as_fragment(sections(vars(self)), top=3)

    def to_html(self) -> str:
        """Return one page, with plots, that needs no other file. Save it as UTF-8."""
        return as_page(sections(vars(self)))

    def to_json(self) -> str:
        """Return every figure, under a `format_version`."""
        return json.dumps({"format_version": JSON_VERSION} | vars(self), indent=2, allow_nan=False)

    def to_csv(self) -> str:
        """Return each class's count and coverages. A name like a formula gains an apostrophe."""
        classes = zip(*(each["by_class"] for each in self.sets.values()), strict=True)
        rows = [[inert(c[0]["class"]), c[0]["count"], *(s["coverage"] for s in c)] for c in classes]
        return _as_csv([["class", "count", *self.sets], *rows])


def _audit(clean: Sample, shifted: Iterable[Sample], alpha: float, starts: Iterable[str]) -> Audit:
    # `calibrate` warns of sets that hold every class. The report says so in its own words.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        found = examine(clean, shifted, alpha)
    return Audit(**found, recommendation=recommend(found, *starts))


def from_arrays(
    probs: ArrayLike,
    labels: ArrayLike,
    *,
    shifted: Mapping[str, ArrayLike | tuple[ArrayLike, ArrayLike]] | None = None,
    alpha: float = 0.05,
    classes: ArrayLike | None = None,
    logits: bool = False,
) -> Audit:
    """Say whether credible sets under-cover or over-cover, and what conformalising would do.

    The verdict is from an exact 95% interval on the coverage of credible sets. The direction in
    which coverage moves under shift is certain if the sets are nested. Otherwise it is a tendency:
    up if credible sets cover less than 1 - alpha, and down if more. Nothing here promises coverage
    under shift. The same input gives the same result.

    The warning of shift comes from two tests against the calibration rows: of the predictions'
    entropies (Kolmogorov-Smirnov), and of how often each class comes first (chi-squared). At most
    about 1% of unshifted sets get one. A shifted row that seems to be a copy of a calibration row,
    by its place among the labels or by its values, is tested with a threshold set without that row.

    Args:
        probs: Probabilities (n, K), on examples that the model was neither trained nor tuned on.
        labels: True classes (n,): column numbers from 0, or names from `classes`.
        shifted: For each name, the model's probabilities on other data, or a tuple of those and
            their labels.
        alpha: The error tolerance, between 0 and 1.
        classes: The columns' names, such as a scikit-learn model's `classes_`. By default a
            DataFrame's column names.
        logits: Whether all the "probabilities" are logits, or log-probabilities.

    >>> found = from_arrays([[0.99, 0.01]] * 200, [0] * 160 + [1] * 40)
    >>> found.verdict, found.sets["cred"]["coverage"], found.sets["thr"]["direction"]
    ('overconfident', 0.8, 'up')
    """
    alpha = as_alpha(alpha)
    if shifted is not None and not isinstance(shifted, Mapping):
        raise ValueError(
            f"shifted is a {type(shifted).__name__}, but must be a dict, such as "
            "{'night': probs} or {'night': (probs, labels)}."
        )
    table = tables.as_table("the calibration data", probs, labels, classes)
    clean, shifted = as_sample(table, logits), shifted or {}
    parts = {k: x if isinstance(x, tuple) and len(x) == 2 else (x,) for k, x in shifted.items()}
    others = (as_sample(tables.as_table(str(k), *parts[k]), logits, clean) for k in parts)
    data = ["probs, labels", *(f"*shifted[{name!r}]" for name in shifted)]
    return _audit(clean, others, alpha, (f'conformal.calibrate({d}, {alpha}, "thr")' for d in data))


def _first_bytes(path: Path) -> bytes:
    if not path.is_file():
        what = "is not a plain file" if path.exists() else "does not exist"
        raise ValueError(f"{path} {what}. Name a .csv, .tsv, .npz or .npy file.")
    with path.open("rb") as file:
        return file.read(len(_NPY))


def as_sources(paths: PathLike | Sequence[PathLike]) -> list[list[Path]]:
    """Group paths by source: a .npy file's labels follow it, or else lie beside it."""
    sources, needs_labels = list[list[Path]](), False
    for each in [paths] if isinstance(paths, str | os.PathLike) else paths:
        if not isinstance(each, str | os.PathLike):
            raise ValueError(f"{each!r:.40} is not a path. For arrays, use audit.from_arrays.")
        path = Path(os.path.expanduser(each))  # noqa: PTH111 (pathlib's fails on ~draft.csv)
        is_npy = _first_bytes(path) == _NPY
        if not (is_labels := is_npy and tables.holds_labels(path)):
            beside = path.with_name(re.sub("|".join(tables.PROBS_NAMES), "labels", path.name))
            has_labels = is_npy and beside != path and beside.is_file()
            sources.append([path, beside] if has_labels else [path])
        elif needs_labels:
            sources[-1][1:] = [path]
        else:
            raise ValueError(
                f"{path} holds labels, not probabilities. Name it just after their .npy file."
            )
        needs_labels = is_npy and not is_labels
    return sources


def read(source: Sequence[Path], known: Sequence[str], told: Columns) -> tables.Table:
    """Read a file, whose first bytes tell its kind. `known` names the classes to expect."""
    start = _first_bytes(source[0])
    if start.startswith((_NPY, *_ZIP)):
        return tables.read_npy(*source) if start == _NPY else tables.read_npz(source[0], told.label)
    for marks, kind in _REFUSED.items():
        if start.startswith(marks):
            raise ValueError(f"{source[0]} is {kind}. Save it as plain CSV, or as .npz.")
    from .text import read_text  # here, since pandas is slow to import

    return read_text(source[0], known, told)


def from_files(
    calibration: PathLike | Sequence[PathLike],
    *,
    shifted: PathLike | Sequence[PathLike] = (),
    alpha: float = 0.05,
    logits: bool = False,
    label_column: str | None = None,
    class_columns: str | Sequence[str] = (),
) -> Audit:
    """Audit saved predictions, as `bayes-conformal audit` does. See `from_arrays`.

    A file is .npz, with the arrays `probs` and `labels`; or CSV or TSV, with a column for each
    class and one called `label`; or .npy, followed by the .npy file of its labels.

    Args:
        calibration: A path, or the two paths of a .npy pair.
        shifted: Paths of predictions on other data, with labels or without.
        alpha: The error tolerance, between 0 and 1.
        logits: Whether the files hold logits, or log-probabilities.
        label_column: The tables' column of true classes. A shifted table may lack it.
        class_columns: The tables' columns of probabilities: names, or patterns such as "p_*".
    """
    alpha = as_alpha(alpha)
    sources, others = as_sources(calibration), as_sources(shifted)
    if len(sources) != 1:
        raise ValueError(
            f"There are {len(sources)} calibration files. Name one, or a .npy file of "
            "probabilities and one of labels. Shifted data go after --shifted."
        )
    patterns = [class_columns] if isinstance(class_columns, str) else [*map(str, class_columns)]
    told = Columns(label_column, patterns)
    options = [f"--alpha={alpha}"] * (alpha != 0.05) + ["--logits"] * logits
    options += [f"--label-column={label_column}"] * bool(label_column)
    options += [f"--class-column={each}" for each in patterns]
    files = ([re.sub("^-", "./-", str(path)) for path in each] for each in sources + others)
    starts = (" ".join([COMMAND, *map(for_shell, [*each, "NEW", *options])]) for each in files)
    clean = as_sample(read(sources[0], (), told), logits)
    samples = (as_sample(read(each, clean.classes, told), logits, clean) for each in others)
    return _audit(clean, samples, alpha, starts)


def sets_as_csv(
    sources: list[list[Path]], told: Columns, logits: bool, make_sets: Callable[..., Booleans]
) -> tuple[str, str]:
    """Calibrate on the first source, and return the second's sets as CSV, with any remarks.

    A row has its number, the cells that identify it, its set's size, and the set's classes, the
    most probable first. The second source's labels are not looked at. `make_sets` takes the
    first's probabilities and labels, and the second's probabilities.
    """
    if len(sources) != 2:
        raise ValueError(f"Name 2 files of predictions, CALIBRATION and NEW, not {len(sources)}.")
    clean = as_sample(read(sources[0], (), told), logits)
    table = replace(read(sources[1], clean.classes, told), labels=None)
    new = as_sample(table, logits, clean)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        sets = make_sets(clean.probs, clean.labels, new.probs)
    remarks = [f"{each.source}: {note}." for each in (clean, new) for note in each.notes]
    remarks += [str(each.message) for each in caught]
    if empty := (~sets.any(axis=1)).sum():
        remarks.append(f"{empty:,} of {len(sets):,} sets are empty: no class is plausible enough.")

    # A name that holds the separator is quoted, as it would be in a file with bars for commas.
    names = ['"' + c.replace('"', '""') + '"' if {*c} & {*'|"'} else c for c in clean.classes]
    ranks = np.argsort(-new.probs, axis=1, kind="stable")
    chosen = ([names[k] for k in row[kept[row]]] for row, kept in zip(ranks, sets, strict=True))
    others = table.others()
    header = [f"new_{n}" if n in ("row", "size", "set") else n or "index" for n in next(others)]
    rows = (
        [i, *map(inert, ids), len(classes), inert("|".join(classes))]
        for i, (classes, ids) in enumerate(zip(chosen, others, strict=False), 1)
    )
    text = _as_csv(chain([["row", *map(inert, header), "size", "set"]], rows))
    return text, "".join(f"{printable(remark)}\n" for remark in remarks)


def track_record(*, by_method: bool = False) -> "pd.DataFrame":
    """Return counts of how often six rules foresaw the sign of the change in coverage under shift.

    A row is a `run` (digits, on which "hard half" was chosen, or a shipped run), a `set` (thr
    or aps), whether the audit called the direction `certain`, and a `rule`. Its cases, over models,
    temperatures, alphas, calibration splits and shifts, are counted as `right`, `wrong`,
    `undecided`, or `unchanged` where the coverage did not move. The rules are:

    - "paper": up if cred covers less than 1 - alpha on the calibration rows, and down if more;
    - "verdict": the same, but undecided while the exact interval includes 1 - alpha;
    - "size": up if the sets are larger than cred's on the calibration rows, and down if smaller;
    - "hard half": the certain direction, or else the sign of `hard_growth` if that is over two
      standard errors;
    - "audit": the `direction` that an `Audit` reports: the certain one, or else the paper's;
    - "always down": for comparison.

    Args:
        by_method: Whether to split each row by the posterior's `method`, and by the kind of
            `shift`: "natural" (OrganAMNIST's other scans) or "synthetic".

    >>> int(track_record().query("certain and rule == 'audit'")["wrong"].sum())
    0
    """
    import pandas as pd  # here, since it is slow to import

    record = pd.read_csv(RECORD)
    if by_method:
        return record
    pooled = record.groupby(["run", "set", "certain", "rule"], sort=False, as_index=False)
    return pooled.sum(numeric_only=True)
