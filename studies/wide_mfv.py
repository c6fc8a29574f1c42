"""Ask what the network's width does to MFV on CIFAR-10.

Usage: python -m studies.wide_mfv FOLDER

It trains three fits in FOLDER, where it resumes. The fit "wide" stands in for the paper's MFV. It
has the paper's width, 40 of its 100 epochs, and steps that add up to the paper's. The fit "narrow"
differs from it only in having the main run's width. The fit "long" is narrow too, but has the
paper's own schedule, so it shows what the shortening does.

The images and calibration splits are the main run's. It writes `wide_mfv.csv`, which compares the
fits, and their histories in `wide_mfv_history.csv`.
"""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from helpers import experiments, posteriors, results
from helpers._core.files import to_csv, write_text
from helpers.data import Dataset
from helpers.experiments.catalogue import build_network, load_task
from helpers.experiments.task import Task
from helpers.results.folder import evaluation_of
from helpers.results.tables import estimate_table, less_baseline
from studies.paired import paired_table


class Design(NamedTuple):
    """The two settings in which the fits differ."""

    width: float
    epochs: int


FITS = {
    "long": Design(width=0.25, epochs=100),
    "narrow": Design(width=0.25, epochs=40),
    "wide": Design(width=1.0, epochs=40),
}
COMPARISONS = [("narrow", "long"), ("wide", "narrow")]
SEED = 6  # that of the MFV in `long_training`
FIGURES = ["accuracy", "coverage", "size", "difference"]


def papers_mfv() -> posteriors.MFV:
    """Return the paper's settings for MFV on CIFAR-10."""
    fits = experiments.settings("cifar10", "paper").fits
    return next(fit.method for fit in fits if fit.name == "mfv")


def shortened(method: posteriors.MFV, epochs: int) -> posteriors.MFV:
    """Return MFV with fewer epochs, but the same sum of step sizes and number of validations."""
    share = epochs / method.epochs
    return replace(
        method,
        epochs=epochs,
        step_size=method.step_size / share,
        validate_every=round(method.validate_every * share),
    )


def train(dataset: Dataset, design: Design, folder: Path) -> posteriors.Posterior:
    """Return one of the study's fits, from random weights."""
    return posteriors.fit(
        shortened(papers_mfv(), design.epochs),
        build_network("alexnet", design.width, dataset.classes),
        dataset.train,
        validation=dataset.validation,
        seed=SEED,
        folder=folder,
    )


def predict(
    posterior: posteriors.Posterior, task: Task, name: str
) -> Iterator[results.Predictions]:
    """Yield the variant `name`'s predictions, on clean images and at the highest severity."""
    severities = 0, max(each.severity for each in task.shifted)
    for each in task.sets:
        if each.severity in severities:
            yield results.Predictions(
                method="mfv",
                variant=name,
                probs=posterior.predict(each.images()),
                labels=each.labels,
                dataset=each.dataset,
                severity=each.severity,
                index=each.index,
            )


def fits_table(predictions: Iterable[results.Predictions], run: results.Run) -> pd.DataFrame:
    """Return the figures by `fit`, on a run's calibration splits, as means over the shifts.

    A fit is a name, such as "wide", or a comparison, such as "wide - narrow". The column
    `difference` is a set's coverage less that of cred. Each figure has a 95% interval, which is
    paired for both kinds of difference.
    """
    rows = estimate_table(predictions, evaluation_of(run))
    rows["difference"] = less_baseline(rows, "coverage", "set", "cred")
    return paired_table(
        rows.rename(columns={"variant": "fit"}),
        by="fit",
        names=FITS,
        comparisons=COMPARISONS,
        figures=FIGURES,
        classes=run.manifest["data"]["classes"],
    )


def main(folder: Path) -> None:
    """Train and measure the fits, and write their tables beside the main run's."""
    shipped = results.shipped("cifar10")
    task = load_task(experiments.settings("cifar10", "overnight"), manifest=shipped.manifest)
    predictions: list[results.Predictions] = []
    epochs = []
    for name, design in FITS.items():
        posterior = train(task.dataset, design, folder / name)
        predictions += predict(posterior, task, name)
        epochs += [{"fit": name, **row} for row in posterior.history]
    history = pd.DataFrame(epochs).drop(columns="seconds")
    write_text(shipped.folder / "wide_mfv.csv", to_csv(fits_table(predictions, shipped)))
    write_text(shipped.folder / "wide_mfv_history.csv", to_csv(history))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
