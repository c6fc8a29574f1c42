"""Ask what the short training of the shipped CIFAR-10 run explains, at the same width.

Usage: python -m studies.long_training FOLDER

It trains three SGD networks, each for as long as the five members of the shipped ensemble together.
It adds their Laplace approximations, and one MFV with the paper's 100 epochs from random weights.
The run is in FOLDER, where it resumes. It has the shipped run's images and calibration splits.

It writes three tables. `equal_compute.csv` sets the ensemble beside one such network, for Chapter
12. `long_training.csv` has each method's own figures, and `links.csv` compares LAPLACE's two links.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from helpers import experiments, results
from helpers._core.files import to_csv, write_text
from helpers.experiments.scales import laplace, mfv
from helpers.results.leads import GAIN, Control
from helpers.results.summary import pooled_names, summarise
from helpers.results.tables import write_intervals
from studies.links import LINKS_FILE, links_table

# The shipped run has seeds 1 to 5. With other seeds, the two runs' trainings are independent.
SEEDS = 6, 7, 8
FIGURES = ["accuracy_gain", "lead", GAIN]


def long_settings(short: experiments.Settings) -> experiments.Settings:
    """Return the settings of the study, given those of the shipped run.

    SGD keeps its step size. Then 70 epochs times that step size is near the paper's product.
    """
    members = short.fits[0]
    sgd = replace(members.method, epochs=len(members.seeds) * members.method.epochs)
    fits = [
        experiments.Fit(sgd, seeds=SEEDS),
        replace(laplace(), seeds=SEEDS),
        replace(laplace(link="mc", variant="mc"), seeds=SEEDS),
        replace(mfv(epochs=100, step_size=4e-4, from_sgd=False), seeds=SEEDS[:1]),
    ]
    return replace(short, fits=fits)


def ensemble_less_control(ensemble: results.Run, rival: results.Run) -> Iterator[dict[str, Any]]:
    """Yield the figures of one run's ENS, less those of another run's SGD at equal set size."""
    for key in "checksums", "shift_origin":
        if ensemble.manifest["data"][key] != rival.manifest["data"][key]:
            raise ValueError(f"The two runs are not of the same images: their {key} differ.")
    cell = ["set", "alpha", "severity"]
    ens = summarise(ensemble).query("method == 'ens' and set == 'cred'")
    sgd = summarise(rival).query("method == 'sgd'").set_index(cell)
    clean_sizes = ens.query("severity == 0").set_index(["set", "alpha"])["size"]
    control = Control(rival, "sgd", pooled_names(rival.coverage))
    seeds = frozenset(control.networks)
    for row in ens.itertuples():
        accuracy = sgd["accuracy"][row.set, row.alpha, row.severity]
        gains = control.compare(row, clean_sizes[row.set, row.alpha], seeds)
        yield {
            "alpha": row.alpha,
            "severity": row.severity,
            "accuracy": accuracy.value,
            "accuracy_gain": row.accuracy - accuracy,
            "lead": gains["lead"],
            GAIN: gains[GAIN],
        }


def gains_table(ensemble: results.Run, rival: results.Run) -> pd.DataFrame:
    """Return the rival's `accuracy`, and the gains of ENS over it, with paired 95% intervals."""
    table = pd.DataFrame(ensemble_less_control(ensemble, rival))
    write_intervals(table, FIGURES, -1, 1)
    return table


def methods_table(run: results.Run) -> pd.DataFrame:
    """Return the summary's rows for the study's own fits, clean and at the highest severity."""
    table = results.summary_table(run)
    is_fitted = table["method"].isin(["sgd", "laplace", "mfv"])
    is_at_an_end = table["severity"].isin([0, table["severity"].max()])
    return table[is_fitted & is_at_an_end]


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    shipped = results.shipped("cifar10")
    settings = long_settings(experiments.settings("cifar10", "overnight"))
    long = experiments.run(settings, sys.argv[1])
    write_text(shipped.folder / "equal_compute.csv", to_csv(gains_table(shipped, long)))
    write_text(shipped.folder / "long_training.csv", to_csv(methods_table(long)))
    write_text(shipped.folder / LINKS_FILE, to_csv(links_table(long)))
