"""The figures that the paper's claims are about, from a run or from the paper's own tables.

A figure that is not there is NaN, as is all that is worked out from it.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from .._core.checks import check_choice
from .estimates import MISSING, Estimate, average, exactly
from .folder import Run
from .summary import strongest_cells, summarise

AGREES, DISAGREES, UNDECIDED, NOT_RUN = "agrees", "disagrees", "undecided", "not run"

Region = tuple[float, float]  # the values that would make a claim true, ends included
POSITIVE: Region = (1e-9, math.inf)
NEGATIVE: Region = (-math.inf, -1e-9)


def judge(estimate: Estimate, region: Region) -> str:
    """Agree if the whole interval is in the region, and disagree if none of it is.

    One training shows nothing of how trainings vary, and so decides nothing about a method.

    >>> [judge(Estimate(x, x - 1, x + 1), POSITIVE) for x in (2, 0.5, -2)]
    ['agrees', 'undecided', 'disagrees']
    >>> judge(Estimate(2, 1, 3, one_seed=True), POSITIVE)
    'undecided'
    """
    if estimate.one_seed and not estimate.cases:  # a share's interval has allowed for it
        return UNDECIDED
    if region[0] <= estimate.low and estimate.high <= region[1]:
        return AGREES
    return DISAGREES if estimate.high < region[0] or estimate.low > region[1] else UNDECIDED


def share(comparisons: Iterable[Estimate], region: Region = POSITIVE) -> Estimate:
    """Return the share of comparisons that fall in the region.

    The interval runs from counting every undecided comparison against, to counting them all for.

    >>> share([Estimate(x, x - 1, x + 1) for x in (3, 2, 0.5, -2)])
    Estimate(value=0.75, low=0.5, high=0.75, one_seed=False, cases=4)
    """
    if not (cases := list(comparisons)) or any(case.is_missing for case in cases):
        return MISSING
    verdicts, n = [judge(case, region) for case in cases], len(cases)
    inside = sum(region[0] <= case.value <= region[1] for case in cases)
    low, high = verdicts.count(AGREES) / n, (n - verdicts.count(DISAGREES)) / n
    return Estimate(inside / n, low, high, any(case.one_seed for case in cases), n)


@dataclass(frozen=True)
class Evidence:
    """Figures by (name, place, method, alpha, kind of set), and the kinds of conformal set.

    The places are "calibration", "clean", "mild" (severity 1) and "shifted" (the top). Our
    calibration images are drawn from the clean set, so in a run those two have the same figures.
    """

    figures: dict[tuple[Any, ...], Estimate]
    kinds: tuple[str, ...] = ("thr", "aps")
    noise: float = math.nan  # sqrt((1 / n_cal + 1 / n_test) / splits)

    def coverage(self, method: str, alpha: float, kind: str, place: str = "shifted") -> Estimate:
        """Return how often the sets hold the true label."""
        return self.figures.get(("coverage", place, method, alpha, kind), MISSING)

    def size(self, method: str, alpha: float, kind: str, place: str = "shifted") -> Estimate:
        """Return the mean set size."""
        return self.figures.get(("size", place, method, alpha, kind), MISSING)

    def accuracy(self, method: str) -> Estimate:
        """Return the accuracy under shift."""
        return self.figures.get(("accuracy", "shifted", method), MISSING)

    def gain(self, method: str, alpha: float, kind: str, place: str = "shifted") -> Estimate:
        """Return the coverage under shift, less that of credible sets."""
        conformal, credible = (self.coverage(method, alpha, k, place) for k in (kind, "cred"))
        return self.figures.get(("difference", place, method, alpha, kind), conformal - credible)

    def growth(self, method: str, alpha: float, kind: str) -> Estimate:
        """Return the size on the calibration images, less that of credible sets."""
        conformal, credible = (self.size(method, alpha, k, "calibration") for k in (kind, "cred"))
        return conformal - credible

    def spare(self, method: str, alpha: float, kind: str) -> Estimate:
        """Return the clean coverage, less the least that the conformal guarantee leaves likely.

        The guarantee holds for any trained model and any pool of images. So only the splits make a
        mean over them vary, and we allow four of its standard errors.
        """
        least = 1 - alpha - 4 * self.noise * math.sqrt(alpha * (1 - alpha))
        return exactly(self.coverage(method, alpha, kind, "clean").value - least)

    def confidence(self, method: str, alpha: float) -> Estimate:
        """Return the coverage of credible sets before any shift, which diagnoses a model."""
        return self.figures.get(("confidence", method, alpha), MISSING)

    def models(self) -> list[tuple[str, float]]:
        """List each (method, alpha)."""
        return [key[1:] for key in self.figures if key[0] == "confidence"]

    def cases(self, confident: str | None = None) -> list[tuple[str, float, str]]:
        """List each (method, alpha, kind); or only those that `diagnose` calls `confident`."""
        found = {(m, a): diagnose(self.confidence(m, a), a) for m, a in self.models()}
        models = [model for model in found if confident in (None, found[model])]
        return [(*model, kind) for model in models for kind in self.kinds]


def diagnose(coverage: Estimate, alpha: float) -> str:
    """Call the trained models at hand clearly "over" or "under" confident, or else "unclear"."""
    _, low, high = coverage.given_the_models().ends
    return "over" if high < 1 - alpha else "under" if low > 1 - alpha else "unclear"


def papers_experiment(run: Run) -> str | None:
    """Say which of the paper's two experiments a run repeats, if either."""
    settings = run.manifest["settings"]
    is_papers = settings["experiment"] in ("cifar10", "medmnist") and not settings.get("dataset")
    return settings["experiment"] if is_papers else None


def from_run(run: Run) -> Evidence:
    """Gather a run's summary, averaged over the shifts."""
    cells = summarise(run)
    at_places: dict[tuple[Any, ...], list[Estimate]] = defaultdict(list)
    if papers_experiment(run) == "medmnist":  # the paper has the sagittal shift alone
        cells = {cell: each for cell, each in cells.items() if cell.dataset != "organamnist"}
    strongest = set(strongest_cells(cells))
    for cell, each in cells.items():
        places = {0: ["clean", "calibration"], 1: ["mild"]}.get(cell.severity, [])
        places += ["shifted"] * (cell.severity > 0 and cell in strongest)
        for name, place in itertools.product(("coverage", "size", "difference"), places):
            at_places[name, place, cell.method, cell.alpha, cell.set].append(each[name])
        if cell.set == "cred" and "shifted" in places:
            at_places["accuracy", "shifted", cell.method].append(each["accuracy"])
        if cell.set == "cred" and "clean" in places:
            at_places["confidence", cell.method, cell.alpha].append(each["coverage"])
    clean = run.coverage.query("variant == 'default' and severity == 0")
    noise = clean.eval("((1 / n_cal + 1 / n_test) / splits) ** 0.5").max()
    kinds = tuple(kind for kind in clean["set"].unique() if kind != "cred")
    return Evidence({key: average(same) for key, same in at_places.items()}, kinds, noise)


def papers_table(name: str) -> pd.DataFrame:
    """Return a table that Scemama and Kapusta (2024) printed, with coverage as a fraction.

    Args:
        name: "calibration" is the tables in its Figures 2 and 5: on the calibration images, the
            coverage of credible sets and every kind's mean size, for each `experiment`. "organs"
            is its Tables 6 and 7, where `coverage_spread` and `size_spread` are the figures after
            the ± sign, as printed.

    >>> papers_table("organs").query("method == 'sghmc' and set == 'thr'")["coverage"].tolist()
    [0.9485, 0.647, 0.9888, 0.8684]
    """
    check_choice("name", name, ("calibration", "organs"))
    return pd.read_csv(Path(__file__).parents[1] / "shipped" / "paper" / f"{name}.csv")


def from_paper(experiment: str | None) -> Evidence:
    """Gather what the paper printed of "cifar10" or "medmnist". For None, there is nothing."""
    figures: dict[tuple[Any, ...], Estimate] = {}
    keys, printed = ["method", "alpha", "set"], papers_table("calibration")
    printed = printed[printed["experiment"] == experiment].set_index(keys)
    for key, row in printed.iterrows():
        figures["size", "calibration", *key] = exactly(row["size"])
        if key[2] == "cred":
            figures["confidence", *key[:2]] = exactly(row["coverage"])
    if experiment == "medmnist":
        rows = papers_table("organs").set_index(keys).iterrows()
        for (key, row), name in itertools.product(rows, ("coverage", "size")):
            figures[name, "shifted" if row["severity"] else "clean", *key] = exactly(row[name])
    return Evidence(figures, noise=(1 / 500 + 1 / 7768) ** 0.5 / 3**0.5)  # its organs' splits
