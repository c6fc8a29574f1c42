"""Ask what the network's width does to MFV on CIFAR-10.

Usage: python -m studies.wide_mfv FOLDER

It trains one MFV at the main run's width and one at the paper's, in FOLDER, where it resumes. Both
stand in for the paper's MFV: they have 40 of its 100 epochs, and steps that add up to the paper's.
The images and calibration splits are the main run's.

It writes `wide_mfv.csv`, which compares the two, and their histories in `wide_mfv_history.csv`.
"""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from helpers import experiments, posteriors, results
from helpers._core.files import to_csv, write_text
from helpers.data import Dataset
from helpers.experiments.catalogue import build_network, load_task
from helpers.experiments.task import Task
from helpers.results.estimates import average
from helpers.results.folder import evaluation_of
from helpers.results.tables import estimate_table, less_baseline, write_intervals

WIDTHS = {"narrow": 0.25, "wide": 1.0}
EPOCHS = 40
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


def train(dataset: Dataset, width: float, folder: Path) -> posteriors.Posterior:
    """Return the study's MFV at one width, from random weights."""
    return posteriors.fit(
        shortened(papers_mfv(), EPOCHS),
        build_network("alexnet", width, dataset.classes),
        dataset.train,
        validation=dataset.validation,
        seed=SEED,
        folder=folder / f"width-{width:g}",
    )


def predict(
    posterior: posteriors.Posterior, task: Task, width: str
) -> Iterator[results.Predictions]:
    """Yield the variant `width`'s predictions, on clean images and at the highest severity."""
    severities = 0, max(each.severity for each in task.shifted)
    for each in task.sets:
        if each.severity in severities:
            yield results.Predictions(
                method="mfv",
                variant=width,
                probs=posterior.predict(each.images()),
                labels=each.labels,
                dataset=each.dataset,
                severity=each.severity,
                index=each.index,
            )


def widths_table(predictions: Iterable[results.Predictions], run: results.Run) -> pd.DataFrame:
    """Return the figures by `width`, on a run's calibration splits, as means over the shifts.

    The width is "narrow", "wide" or "wide - narrow". The column `difference` is a set's coverage
    less that of cred. Each figure has a 95% interval, which is paired for both kinds of difference.
    """
    rows = estimate_table(predictions, evaluation_of(run))
    rows["difference"] = less_baseline(rows, "coverage", "set", "cred")
    means = rows.groupby(["variant", "set", "alpha", "severity"])[FIGURES].agg(average)
    narrow = means.loc["narrow"]
    wide = means.loc["wide"]
    by_width = {"narrow": narrow, "wide": wide, "wide - narrow": wide - narrow}
    table = pd.concat(by_width, names=["width"]).reset_index()
    classes = run.manifest["data"]["classes"]
    write_intervals(table, ["accuracy", "coverage", "difference"], -1, 1)
    write_intervals(table, ["size"], -classes, classes)
    return table


def main(folder: Path) -> None:
    """Train and measure the two networks, and write their tables beside the main run's."""
    shipped = results.shipped("cifar10")
    task = load_task(experiments.settings("cifar10", "overnight"), manifest=shipped.manifest)
    predictions: list[results.Predictions] = []
    epochs = []
    for name, width in WIDTHS.items():
        posterior = train(task.dataset, width, folder)
        predictions += predict(posterior, task, name)
        epochs += [{"width": name, **row} for row in posterior.history]
    history = pd.DataFrame(epochs).drop(columns="seconds")
    write_text(shipped.folder / "wide_mfv.csv", to_csv(widths_table(predictions, shipped)))
    write_text(shipped.folder / "wide_mfv_history.csv", to_csv(history))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
