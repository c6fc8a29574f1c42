"""From tables to checked samples, whose columns are the same classes in the same order.

First the numbers become probabilities, then each label finds its column, and last the columns are
put in order. Whatever would take a guess is refused.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy.special import softmax

from .._core.checks import Floats, Integers, sums_to_one
from . import tables
from .tables import Labels, Table, find, is_missing, listed, numbering, spellings, whole_number

_LEAST_SLACK = 2.0**-8  # bfloat16's rounding
_MOST_SLACK = 0.25  # a row that has lost more than this to rounding says little about its sets
_FLOAT32_ERROR = 1e-7
_PREDICTION = re.compile(r"^labels?$|pred|y_?hat", re.I)  # in the name of a left-out column
_LOGITS = "If these are logits or log-probabilities, add --logits (in Python, logits=True)."


@dataclass
class Sample:
    """Probabilities (n, K) and labels (n,) that can be trusted."""

    source: str
    probs: Floats
    labels: Integers | None  # the true classes' columns, if they are known
    classes: Sequence[str]
    places: Integers  # where each class's column was in the source, (K,)
    by_position: bool  # whether the source's labels were those places, and not names
    notes: list[str]  # what was left out, changed or assumed
    decimals: float  # the places that the source was rounded to, or infinity

    def reorder(self, order: list[int]) -> None:
        """Move column order[k] to place k."""
        if order != sorted(order):
            self.probs, self.places = self.probs.take(order, axis=1), self.places[order]
            self.labels = None if self.labels is None else np.argsort(order)[self.labels]
            self.classes = [self.classes[k] for k in order]


def _rounding(p: Floats) -> tuple[float, float]:
    """Return the places d that p (n, K) was rounded to, and how far that could move a row's sum.

    Each of K numbers that is rounded to d places moves by up to half of 10^-d. Rounding to s
    significant figures moves each, and so the sum, by a share of up to 5 x 10^-s.

    >>> _rounding(np.array([[0.33, 0.33, 0.33]]))
    (2, 0.015)
    """
    sample = p[:: max(1, p.size // 100_000)]
    x = sample[sample > 0]

    def is_in_steps(unit: Floats | float) -> bool:
        return bool((np.abs(x - np.round(x / unit) * unit) <= _FLOAT32_ERROR).all())

    magnitude = 10 ** np.floor(np.log10(np.maximum(x, _FLOAT32_ERROR)))
    d = next((d for d in range(1, 7) if is_in_steps(10.0**-d)), math.inf)
    s = next((s for s in (2, 3) if s < d and is_in_steps(magnitude / 10 ** (s - 1))), math.inf)
    return d, min(max(p.shape[1] / 2 / 10**d, 5 / 10**s, _LEAST_SLACK), _MOST_SLACK)


def _from_logits(table: Table) -> Floats:
    z = table.values
    if z.shape[1] == 1:
        z = np.hstack([np.zeros_like(z), z])
    elif z.min() >= 0 and z.max() <= 100:
        sums = z.sum(axis=1)
        if any(np.allclose(sums, total, rtol=_rounding(z / total)[1]) for total in (1, 100)):
            raise ValueError(
                f"{table.source} already holds probabilities, and a second softmax would flatten "
                "them. Leave out --logits (in Python, logits=True)."
            )
    if (is_hopeless := np.isneginf(z).all(axis=1)).any():
        raise table.error(int(is_hopeless.argmax()), None, "every logit is -inf. Mend that row.")
    return softmax(z, axis=1)


@np.errstate(over="ignore", invalid="ignore")
def _probabilities(table: Table, logits: bool, notes: list[str]) -> tuple[Floats, float]:
    """Return rows that sum to 1, with their decimal places. A lone p becomes 1 - p, p.

    A row that `helpers.conformal` would accept is left exactly as it is, so the two agree.
    """
    p, K = table.values, table.values.shape[1]
    if (wrong := ~(p < np.inf)).any():
        row, k = divmod(int(wrong.argmax()), K)
        value = "NaN (missing)" if np.isnan(p[row, k]) else "infinite"
        raise table.error(row, k, f"the value is {value}. Mend that row, or delete it.")
    if logits:
        return _from_logits(table), math.inf
    top = 100 if K > 1 and abs(np.median(p.sum(axis=1)) / 100 - 1) <= _MOST_SLACK else 1
    if (wrong := (p < -_FLOAT32_ERROR * top) | (p > top * (1 + _LEAST_SLACK))).any():
        row, k = divmod(int(wrong.argmax()), K)
        cause = f"{p[row, k]:g} is not a probability, from 0 to {top}. {_LOGITS}"
        raise table.error(row, k, cause + " If they are per cent, divide them by 100." * (K == 1))
    if top == 100:
        p = p / 100
        decimal = p.round(14)  # so that 12.3 becomes the very float that 0.123 is
        np.copyto(p, decimal, where=np.abs(decimal - p) <= 2 * np.spacing(p))
        notes.append("read as per cent")
    if p.min() < 0 or p.max() > 1:
        p = p.clip(0, 1)
    p = np.hstack([1 - p, p]) if K == 1 else p
    sums, (decimals, slack) = p.sum(axis=1), _rounding(p)
    if (is_off := ~sums_to_one(p)).any():
        if (wrong := np.abs(sums - 1) > slack + _FLOAT32_ERROR).any():
            row = int(wrong.argmax())
            cause = f"its {K} columns sum to {sums[row] * top:g}, not {top}, and rounding does not"
            raise table.error(row, None, f"{cause} explain it. Give each class a column. {_LOGITS}")
        p = p / np.where(is_off, sums, 1)[:, None]
        notes.append(f"rescaled {is_off.sum():,} rounded row(s) to sum to 1")
    return p, decimals


def _two_classes(table: Table, known: Sequence[str], notes: list[str]) -> list[str]:
    """Name the classes of a lone column p, as those of 1 - p and p."""
    pair, numbers = known or (table.labels.texts if table.labels else ()), numbering(table.names)
    for way in spellings(table.names):
        if len(pair) == 2 and (k := find(way, pair)[0]) >= 0:
            return [pair[1 - k], pair[k]]
    if {whole_number(name) for name in pair} <= {0, 1} and numbers in ([], [0], [1]):
        notes += [] if numbers else ["its one column was read as that of class 1"]
        return ["1", "0"] if numbers == [0] else ["0", "1"]
    raise ValueError(
        f"{table.source} has one column of numbers, for the classes {listed(pair)}. Give each "
        "class a column or, if there are two, name this one after its class."
    )


def _match(
    table: Table, labels: Labels, names: list[str], by_position: bool
) -> tuple[list[str], Integers, bool]:
    """Return the classes, each row's column (n,), and whether the labels were column numbers.

    Labels are the columns' names or, failing that, their positions from 0. `by_position` settles
    the one case in which both fit: columns numbered from 1, and labels with neither a 0 nor a K.
    """
    K, ways = len(names), spellings(names)
    classes, found = min(((w, find(labels.texts, w)) for w in ways), key=lambda x: x[1].count(-1))
    wholes = [whole_number(text) for text in labels.texts]
    if is_from_one := numbering(names) == list(range(1, K + 1)):
        by_position = K not in wholes and (0 in wholes or (by_position and None not in wholes))
    else:
        by_position = max(found) < 0 and any(k is not None for k in wholes)
    if by_position:
        classes = [str(k) for k in range(K)] if is_from_one else ways[0 if numbering(names) else -1]
        found = [k if k is not None and 0 <= k < K else -1 for k in wholes]
    y = np.array(found)[labels.codes]
    if -1 not in found:
        return classes, y, by_position

    row = int(y.argmin())
    text = labels.texts[labels.codes[row]]
    if is_missing(text):
        what = f"{text!r} marks a missing label" if text else "the cell is empty"
        cause = f"{what}. Fill in the true class, or delete the row."
    elif whole_number(text) == K and set(wholes) <= set(range(1, K + 1)):
        cause = (
            f"the label is {K}, but the {K} columns count from 0 to {K - 1}. "
            "The labels seem to count from 1: subtract 1 from each."
        )
    elif not table.names and whole_number(text) is None:
        cause = (
            f"the label {text!r:.40} is not a column's number, from 0 to {K - 1}. "
            "For labels that are names, give the columns' names too, as `classes`."
        )
    else:
        cause = (
            f"the label {text!r:.40} matches none of the {K} classes ({listed(classes)}). "
            "Mend it, or add its column."
        )
    raise table.error(row, labels.column, cause)


def _check_numbers(table: Table, labels: Labels, sample: Sample, y: Integers) -> None:
    """Refuse numbers as labels where the model's first choices show that we misread them.

    That can happen when the first or last class is absent, or when columns with names have moved.
    """
    classes, K, top = sample.classes, len(sample.classes), sample.probs.argmax(axis=1)

    def fits_better(other: Integers) -> bool:  # and by more than chance
        wins, losses = ((other == top) & (y != top)).sum(), ((y == top) & (other != top)).sum()
        return bool(wins - losses > 3 * np.sqrt(wins + losses))

    was_read_from_zero = whole_number(labels.texts[labels.codes[0]]) == y[0]
    other = y - 1 if was_read_from_zero else y + 1
    if other.min() >= 0 and other.max() < K and fits_better(other):
        mend = "from 1: subtract 1 from" if was_read_from_zero else "from 0: add 1 to"
        cause = "the labels are one off from the columns that the model favours."
        raise table.error(0, labels.column, f"{cause} They seem to count {mend} each.")
    if sample.by_position and not numbering(table.names):
        pairs, counts = np.unique(y * K + top, return_counts=True)
        favourite = dict(divmod(pair, K) for pair in pairs[counts.argsort()].tolist())
        moved = np.array([favourite.get(k, k) for k in range(K)])[y]
        if len(set(favourite.values())) == len(favourite) and fits_better(moved):
            row = int((moved != y).argmax())
            cause = (
                f"by position, label {y[row]} is {classes[y[row]]!r}, but its rows favour "
                f"{classes[moved[row]]!r}, so the columns seem to be in another order. "
                "Use the classes' names as labels."
            )
            raise table.error(row, labels.column, cause)


def _strays(table: Table, probs: Floats, y: Integers, names: list[str]) -> list[str]:
    """Refuse, or else note, a column of logits that no label names, such as a patient's age.

    Among probabilities such a column would upset the sums. Among logits nothing would show.
    """
    if not (unused := np.setdiff1d(np.arange(len(names)), y)).size:
        return []
    firsts = np.bincount(probs.argmax(axis=1), minlength=len(names))
    k = unused[firsts[unused].argmax()]
    if firsts[k] >= max(20, 0.1 * len(y)):  # more than a class that is only rare would have
        raise ValueError(
            f"{table.source}, column {names[k]!r}: it has the largest logit in {firsts[k]:,} of "
            f"{len(y):,} rows, but is no row's label. If it is not a class, delete it. If it is, "
            "save probabilities in place of logits."
        )
    unused_names = listed([names[k] for k in unused])
    return [f"the column(s) {unused_names} were read as logits; delete any that is not a class"]


def _follows(probs: Floats, y: Integers) -> bool:
    """Say whether y could have been read off the probabilities: by the largest, or by a cut-off."""
    if probs.shape[1] == 2 and 0 < y.sum() < len(y):
        low, high = probs[y == 0, 1], probs[y == 1, 1]  # rounding may tie them at the cut-off
        return bool(low.max() <= high.min() and low.min() < high.min() and low.max() < high.max())
    return bool((probs[np.arange(len(y)), y] == probs.max(axis=1)).all())


def _left_out(table: Table) -> dict[str, list[str]]:
    """Return the first rows of each column of text or whole numbers that was left out."""
    return {name: cells for name, *cells in zip(*islice(table.others(), 10_000), strict=True)}


def _check_truth(table: Table, column: str, y: Integers, K: int) -> str:
    """Note labels that may be predictions. Refuse them if another column could be the truth."""
    doubt = f"the model is never wrong about {column!r}, which may hold its predictions"
    for name, cells in {} if table.told.label else _left_out(table).items():
        kinds, pairs = len(set(cells)), len(set(zip(cells, y.tolist(), strict=False)))
        if 1 < kinds <= min(K, len(cells) / 2) and pairs > kinds:
            raise ValueError(f"{table.source}: {doubt}, and {name!r} the true classes.")
    return f"{doubt}; if so, these figures mean nothing"


def _check_lone(table: Table, probs: Floats, classes: list[str], may_doubt: bool) -> None:
    """Refuse a lone column that seems to be the confidence in each row's first choice."""
    doubt = "it is never under 0.5" * bool(may_doubt and probs[:, 1].min() >= 0.5)
    for name, cells in _left_out(table).items():
        y = find([cell.strip() for cell in cells], classes) if _PREDICTION.search(name) else [-1]
        if -1 not in y and not _follows(probs[: len(y)], np.array(y)):
            doubt = f"the column {name!r} contradicts that"
    if doubt:
        raise ValueError(
            f"{table.source}: its one column of numbers, {table.names[0]!r}, would be read as the "
            f"probability of class {classes[1]!r}, but {doubt}. If it is the confidence in the "
            "predicted class, save a column for each class instead."
        )


def _checked(table: Table, logits: bool, like: Sample | None) -> Sample:
    """Check one table. Numbered columns come out in the order of their numbers."""
    labels, notes = table.labels, list(table.notes)
    is_guess = like is None and table.lines is not None and not table.told.classes
    probs, decimals = _probabilities(table, logits, notes)
    K = probs.shape[1]
    names = list(table.names or map(str, range(K)))
    if table.values.shape[1] == 1:
        names = _two_classes(table, like.classes if like else (), notes)
        _check_lone(table, probs, names, is_guess and len(probs) >= 20)
    numbers = numbering(names)
    sample = Sample(table.source, probs, None, names, np.arange(K), False, notes, decimals)
    if sorted(numbers) in ([*range(K)], [*range(1, K + 1)]):
        sample.reorder(np.argsort(numbers).tolist())
        probs, names = sample.probs, list(sample.classes)
    if like and labels and not any(labels.texts):
        notes.append(f"its column {labels.column!r} is empty, so is not used")
    elif labels:
        classes, y, by_position = _match(table, labels, names, bool(like and like.by_position))
        sample.labels, sample.by_position = y, by_position
        if like is None:  # under shift, a model may be wrong in any pattern
            sample.classes = classes
            if None not in map(whole_number, labels.texts):
                _check_numbers(table, labels, sample, y)
        if logits and is_guess and not numbers:
            notes += _strays(table, probs, y, names)
        if len(y) >= 20 and _follows(probs, y):
            notes.append(_check_truth(table, labels.column, y, K))
        if by_position:
            notes.append(f"its labels were read as positions: 0 is {names[0]!r}, and so on")
    return sample


def _calibration(table: Table, logits: bool) -> Sample:
    """Check the calibration table.

    A text file's classes are then sorted by name, with 9 before 10. Equal probabilities are ranked
    by column, and the result should not depend on the order in which a spreadsheet has them.
    """
    if table.labels is None:
        columns = f" Its columns of numbers are {listed(table.names)}." if table.names else ""
        raise ValueError(
            f"{table.source} has no labels, and calibration needs each row's true class.{columns} "
            f"A table needs a column called {table.told.label or 'label'!r}, a .npz file an array "
            "called 'labels', and a .npy file that of its labels after it."
        )
    sample = _checked(table, logits, None)
    if len(sample.probs) < 2:
        raise ValueError(f"{table.source} has one row. An audit needs two, and is best with 1,000.")
    if table.lines is not None and not sample.by_position:
        keys = [(re.sub(r"\d+", lambda d: d[0].zfill(20), c.casefold()), c) for c in sample.classes]
        sample.reorder(sorted(range(len(keys)), key=lambda k: keys[k]))
    return sample


def _alignment(source: str, names: Sequence[str], like: Sample) -> list[int]:
    """Return the column for each class of `like`, or refuse classes that differ."""
    ways, numbers = spellings(names), numbering(names)
    is_automatic = re.fullmatch(r"[VX]\d+", names[0])  # R numbers unnamed columns from 1
    if (is_automatic or like.by_position) and sorted(numbers) == list(range(1, len(names) + 1)):
        ways.append([str(k - 1) for k in numbers])
    order = min((find(like.classes, way) for way in ways), key=lambda found: found.count(-1))
    uses = Counter(order)
    missing = [name for name, k in zip(like.classes, order, strict=True) if k < 0 or uses[k] > 1]
    extra = [name for k, name in enumerate(names) if k not in uses]
    if missing or extra:
        faults = [f"has no column for {listed(missing)}"] * bool(missing)
        faults += [f"has the unknown column {listed(extra)}"] * bool(extra)
        raise ValueError(
            f"{source}: its classes differ from those of {like.source}. Its header row "
            f"{', and '.join(faults)}. Give both the same classes, by the same names."
        )
    return order


def _shifted(table: Table, logits: bool, like: Sample) -> Sample:
    """Check another table, and put its columns in the order of the calibration sample's."""
    K, columns = len(like.classes), table.values.shape[1]
    if columns > 1 and not table.names:  # an array's columns lie as in the calibration source
        if columns != K:
            raise ValueError(
                f"{table.source}: its classes differ from those of {like.source}. Each row has "
                f"{columns} columns, not {K}. Give predictions from the same model."
            )
        table.names = [like.classes[k] for k in like.places.argsort()]
        numbers = numbering(table.names)
        if numbers != sorted(numbers):
            raise ValueError(
                f"{table.source}: the order of its columns is in doubt. They have no names, and "
                f"those of {like.source} are not in the order of their numbers "
                f"({listed(table.names)}). Save its columns' names too, as `classes` or a header."
            )
        if not numbers:
            table.notes.append(f"its columns were taken to be {listed(table.names)}")
    if columns > 1:  # at once, for a class that differs would also upset the sums and the labels
        _alignment(table.source, table.names, like)
    sample = _checked(table, logits, like)
    sample.reorder(_alignment(table.source, sample.classes, like))
    is_moved = not np.array_equal(sample.places, like.places)
    if sample.by_position and is_moved and not numbering(table.names):
        raise ValueError(
            f"{table.source}: its labels are positions, but its columns are not in the order of "
            f"{like.source}'s, so a label could mean either. Use the classes' names as labels."
        )
    sample.classes = like.classes
    return sample


def as_sample(table: Table, logits: bool, like: Sample | None = None) -> Sample:
    """Check the calibration table, or another that must be `like` it."""
    try:
        return _shifted(table, logits, like) if like else _calibration(table, logits)
    except ValueError as error:  # the reader's choice of columns may be the cause
        reading = f" (In reading it: {'; '.join(table.notes)}.)" * bool(table.notes)
        flags = f" {tables.NAME_THEM}" * (table.lines is not None)
        raise ValueError(f"{error}{reading}{flags}") from None
