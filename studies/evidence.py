"""The figures that the paper's claims are about, from a run or from the paper's own tables.

A figure that is not there is NaN, and so is all that is worked out from it.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from helpers import results
from helpers.results.estimates import MISSING, Estimate, average
from helpers.results.selection import strongest
from helpers.results.summary import summarise


class Case(NamedTuple):
    """One method's sets of one kind, at one alpha."""

    method: str
    alpha: float
    kind: str


@dataclass(frozen=True)
class Evidence:
    """The figures of one experiment.

    Attributes:
        figures: Each under its name, its place, and its `Case`. The places are "calibration",
            "clean", "mild" (severity 1) and "shifted" (the highest severity). Our calibration
            images are drawn from the clean set, so in a run the first two have the same figures.
        kinds: The kinds of conformal set.
        noise: sqrt((1 / n_cal + 1 / n_test) / splits), which scales the error of clean coverage.
    """

    figures: dict[tuple[Any, ...], Estimate] = field(default_factory=dict)
    kinds: tuple[str, ...] = ("thr", "aps")
    noise: float = math.nan

    def coverage(self, method: str, alpha: float, kind: str, place: str = "shifted") -> Estimate:
        """Return how often the sets hold the true label."""
        return self.figures.get(("coverage", place, method, alpha, kind), MISSING)

    def size(self, method: str, alpha: float, kind: str, place: str = "shifted") -> Estimate:
        """Return the mean set size."""
        return self.figures.get(("size", place, method, alpha, kind), MISSING)

    def accuracy(self, method: str) -> Estimate:
        """Return the accuracy under shift, which is the same for every alpha and kind of set."""
        for key, estimate in self.figures.items():
            if key[:3] == ("accuracy", "shifted", method):
                return estimate
        return MISSING

    def gain(self, method: str, alpha: float, kind: str, place: str = "shifted") -> Estimate:
        """Return the coverage, less that of credible sets."""
        conformal = self.coverage(method, alpha, kind, place)
        credible = self.coverage(method, alpha, "cred", place)
        return self.figures.get(("difference", place, method, alpha, kind), conformal - credible)

    def growth(self, method: str, alpha: float, kind: str, place: str = "calibration") -> Estimate:
        """Return the mean size, less that of credible sets."""
        return self.size(method, alpha, kind, place) - self.size(method, alpha, "cred", place)

    def spare_coverage(self, method: str, alpha: float, kind: str) -> Estimate:
        """Return the clean coverage, less the least that the conformal guarantee leaves likely.

        The guarantee holds for any trained model and any pool of images. So only the splits make a
        mean over them vary, and we allow four of its standard errors.
        """
        least = 1 - alpha - 4 * self.noise * math.sqrt(alpha * (1 - alpha))
        return Estimate(self.coverage(method, alpha, kind, "clean").value - least)

    def models(self) -> list[tuple[str, float]]:
        """Return each method and alpha."""
        return [
            (method, alpha)
            for name, place, method, alpha, kind in self.figures
            if (name, place, kind) == ("coverage", "calibration", "cred")
        ]

    def cases(self) -> list[Case]:
        """Return each method, alpha and kind of conformal set."""
        return [Case(method, alpha, kind) for method, alpha in self.models() for kind in self.kinds]

    def diagnosis(self, case: Case) -> str:
        """Say whether the case's credible sets clearly under-cover or over-cover, before any shift.

        This speaks of the trained models at hand, so it leaves out the variance between seeds.
        """
        coverage = self.coverage(case.method, case.alpha, "cred", "calibration")
        components = {
            source: d for source, d in coverage.components.items() if not source.startswith("seeds")
        }
        coverage = replace(coverage, components=components)
        if coverage.high < 1 - case.alpha:
            return "under-covers"
        if coverage.low > 1 - case.alpha:
            return "over-covers"
        return "unclear"


def papers_experiment(run: results.Run) -> str | None:
    """Return which of the paper's two experiments a run repeats, if either."""
    settings = run.manifest["settings"]
    is_papers = settings["experiment"] in ("cifar10", "medmnist") and not settings.get("dataset")
    return settings["experiment"] if is_papers else None


def from_run(run: results.Run) -> Evidence:
    """Return a run's summary, averaged over the shifts."""
    summary = summarise(run)
    if papers_experiment(run) == "medmnist":  # the paper has the sagittal shift alone
        summary = summary.query("dataset != 'organamnist'")
    places = {
        "calibration": summary.query("severity == 0"),
        "clean": summary.query("severity == 0"),
        "mild": summary.query("severity == 1"),
        "shifted": strongest(summary).query("severity > 0"),
    }
    over_shifts = defaultdict(list)
    for place, rows in places.items():
        for row in rows.to_dict("records"):
            for name in "accuracy", "coverage", "size", "difference":
                over_shifts[name, place, row["method"], row["alpha"], row["set"]].append(row[name])
    figures = {key: average(estimates) for key, estimates in over_shifts.items()}

    clean = run.coverage.query("variant == 'default' and severity == 0")
    kinds = tuple(kind for kind in clean["set"].unique() if kind != "cred")
    noise = clean.eval("((1 / n_cal + 1 / n_test) / splits) ** 0.5").max()
    return Evidence(figures, kinds, noise)


def from_paper(experiment: str | None) -> Evidence:
    """Return what the paper printed of "cifar10" or "medmnist". For None, there is nothing."""
    figures = {}
    printed = results.papers_table("calibration")
    for row in printed[printed["experiment"] == experiment].itertuples():
        case = Case(row.method, row.alpha, row.set)
        figures["size", "calibration", *case] = Estimate(row.size)
        figures["coverage", "calibration", *case] = Estimate(row.coverage)
    if experiment == "medmnist":
        for row in results.papers_table("organs").itertuples():
            case = Case(row.method, row.alpha, row.set)
            place = "shifted" if row.severity else "clean"
            figures["size", place, *case] = Estimate(row.size)
            figures["coverage", place, *case] = Estimate(row.coverage)
    # The paper's organ experiment has 3 splits, of 500 calibration images and 7,768 test images.
    return Evidence(figures, noise=math.sqrt((1 / 500 + 1 / 7768) / 3))
