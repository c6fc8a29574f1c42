"""A model's probabilities on a data set, and which of its rows are copies of clean images."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from .._core.checks import Floats, Integers, are_names, as_labelled, as_names, check_count
from .._core.columns import Names, class_names, column_order
from .._core.rows import checked_index, copies_by_labels
from .estimates import GROUPS

CLEAN, DEFAULT = "clean", "default"


@dataclass(frozen=True, kw_only=True, eq=False)
class Predictions:
    """One trained model's probabilities on one data set. Any classifier's will do.

    Attributes:
        method: The model's name, such as "sgd".
        probs: Probabilities (n, K). A DataFrame's columns are matched to the clean set's by name.
        labels: True classes (n,): their names, or the numbers of the clean set's columns.
        dataset: "clean" for the set that calibration images are drawn from, else the shift's name.
        severity: The strength of the shift, and 0 for the clean set.
        index: For a shifted set, the clean row that each row is a copy of (n,), or -1 for none.
            By default, a set is a copy if its labels are the clean set's in order, or an unbroken
            stretch of them. Give the index of a set that was sampled or shuffled.
        seed: Tells apart repeated trainings of one method.
        variant: Tells apart different settings of one method.
        mutual_information: Between label and weights, in nats (n,), where it is known.
        shift: For a set that mixes several shifts, the name of each row's (n,).
        distributional_variance: For DistGP, as from `Posterior.distributional_variance` (n,).
        classes: The names of the columns, by default a DataFrame's.
    """

    method: str
    probs: Floats = field(repr=False)
    labels: Integers = field(repr=False)
    dataset: str = CLEAN
    severity: int = 0
    index: Integers | None = field(default=None, repr=False)
    seed: int = 0
    variant: str = DEFAULT
    mutual_information: Floats | None = field(default=None, repr=False)
    shift: NDArray[np.str_] | None = field(default=None, repr=False)
    distributional_variance: Floats | None = field(default=None, repr=False)
    classes: Names = field(default=(), repr=False)
    _had_named_labels: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        names = as_names(self.classes) or class_names(self.probs)
        probs, labels = as_labelled(self.probs, self.labels, names)
        had_names = self._had_named_labels or are_names(self.labels, names)
        object.__setattr__(self, "_had_named_labels", had_names)
        object.__setattr__(self, "classes", names)
        object.__setattr__(self, "probs", probs)
        object.__setattr__(self, "labels", labels)
        check_count("severity", self.severity, least=0)
        if (self.dataset == CLEAN) != (self.severity == 0):
            raise ValueError(
                f"dataset is {self.dataset!r} and severity is {self.severity}, but 'clean' goes "
                "with severity 0, and a shift with a severity of 1 or more. Set both."
            )


Model = dict[tuple[str, int], Predictions]  # by data set and severity


def clean_rows(shifted: Predictions, clean: Predictions) -> Integers:
    """Return the row of `clean` that each row of `shifted` is a copy of, or -1."""
    if shifted.index is None or shifted is clean:
        return copies_by_labels(shifted.labels, clean.labels)
    name = f"{shifted.dataset!r} at severity {shifted.severity}"
    return checked_index(shifted.index, shifted.labels, clean.labels, name)


def _in_order_of(clean: Predictions, p: Predictions) -> Predictions:
    """Put p's columns in the clean set's order. Labels that were names move with their columns."""
    order = column_order(p.classes, clean.classes, f"{p.dataset!r} at severity {p.severity}")
    if order is None:
        return p
    labels = np.argsort(order)[p.labels] if p._had_named_labels else p.labels
    moved = replace(p, probs=p.probs[:, order], labels=labels, classes=())
    object.__setattr__(moved, "classes", clean.classes)  # afterwards: the labels are now columns
    return moved


def by_model(predictions: Iterable[Predictions]) -> dict[tuple[str, str, int], Model]:
    """Group by (method, variant, seed), then by (dataset, severity), and check each group."""
    models: dict[tuple[str, str, int], Model] = defaultdict(dict)
    for p in [predictions] if isinstance(predictions, Predictions) else predictions:
        if not isinstance(p, Predictions):
            raise ValueError(f"predictions holds a {type(p).__name__}. Pass only Predictions.")
        if models[p.method, p.variant, p.seed].setdefault((p.dataset, p.severity), p) is not p:
            raise ValueError(f"predictions holds {p} twice. Give each a seed or a variant.")
    if not models:
        raise ValueError("predictions is empty. Pass at least a model's clean Predictions.")
    for (method, _, seed), model in models.items():
        if (CLEAN, 0) not in model:
            raise ValueError(f"{method!r}, seed {seed}, has no 'clean' set to calibrate on.")
        if len(classes := {p.probs.shape[1] for p in model.values()}) > 1:
            raise ValueError(f"The probs of {method!r} differ in their columns: {sorted(classes)}.")
        model.update({where: _in_order_of(model[CLEAN, 0], p) for where, p in model.items()})
    return models


def groups_of(p: Predictions, clean: Predictions) -> Integers:
    """Deal the images into groups at random, keeping a clean image and its copies together."""
    rows = clean_rows(p, clean)
    rows = np.where(rows >= 0, rows, np.arange(len(rows)))
    return _dealt(int(rows.max()) // GROUPS + 1)[rows]


@lru_cache(maxsize=8)
def _dealt(rounds: int) -> Integers:
    """Shuffle the groups anew for each round, so that no pattern in the rows' order survives."""
    return np.random.default_rng(0).random((rounds, GROUPS)).argsort(axis=1).ravel()
