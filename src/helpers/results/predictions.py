"""A model's probabilities on a data set, and which of its rows are copies of clean images."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from .._core.checks import Floats, Integers, as_labelled, check_count
from .estimates import GROUPS

CLEAN, DEFAULT = "clean", "default"


@dataclass(frozen=True, kw_only=True, eq=False)
class Predictions:
    """One trained model's probabilities on one data set. Any classifier's will do.

    Attributes:
        method: The model's name, such as "sgd".
        probs: Probabilities (n, K).
        labels: True classes (n,).
        dataset: "clean" for the set that calibration images are drawn from, else the shift's name.
        severity: The strength of the shift, and 0 for the clean set.
        index: For a shifted set, the clean row that each row is a copy of (n,), or -1 for none.
            By default, a set with exactly the clean set's labels is a copy of it, row for row,
            and any other set holds no copies.
        seed: Tells apart repeated trainings of one method.
        variant: Tells apart different settings of one method.
        mutual_information: Between label and weights, in nats (n,), where it is known.
        shift: For a set that mixes several shifts, the name of each row's (n,).
        distributional_variance: For DistGP, as from `Posterior.distributional_variance` (n,).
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

    def __post_init__(self) -> None:
        probs, labels = as_labelled(self.probs, self.labels)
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
    n, n_clean = len(shifted.labels), len(clean.labels)
    if shifted.index is None or shifted is clean:
        return np.arange(n) if np.array_equal(shifted.labels, clean.labels) else np.full(n, -1)
    index = np.asarray(shifted.index)
    if index.shape == (n,) and index.dtype.kind in "iu" and index.max() < n_clean:
        is_copy = index >= 0
        if np.array_equal(shifted.labels[is_copy], clean.labels[index[is_copy]]):
            return np.where(is_copy, index.astype(np.int64), -1)
    raise ValueError(
        f"index of {shifted.dataset!r} at severity {shifted.severity} does not match the clean "
        f"set. Give each of its {n} rows the number of a clean row, below {n_clean}, that has "
        "the same label, or -1."
    )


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
