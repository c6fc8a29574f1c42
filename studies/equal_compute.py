"""Ask whether one network matches the CIFAR-10 ensemble, if it is trained for as long as all five.

Usage: python -m studies.equal_compute FOLDER

It trains three such networks in FOLDER, where it resumes, and compares them with the shipped run on
the same images and calibration splits. It writes the table that Chapter 12 shows.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from helpers import experiments, results
from helpers._core.files import to_csv, write_text
from helpers.results.leads import GAIN, Control
from helpers.results.summary import pooled_names, summarise
from helpers.results.tables import write_intervals

# The shipped run has seeds 1 to 5. With other seeds, the two runs' trainings are independent.
SEEDS = 6, 7, 8
FIGURES = ["accuracy_gain", "lead", GAIN]


def one_long_training(settings: experiments.Settings) -> experiments.Settings:
    """Return settings for SGD alone, where each network has the epochs of the whole ensemble.

    Nothing else changes. For CIFAR-10, 70 epochs times this step size is the paper's product.
    """
    members = settings.fits[0]
    method = replace(members.method, epochs=len(members.seeds) * members.method.epochs)
    return replace(settings, fits=[experiments.Fit(method, seeds=SEEDS)])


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


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    shipped = results.shipped("cifar10")
    long = one_long_training(experiments.settings("cifar10", "overnight"))
    table = gains_table(shipped, experiments.run(long, sys.argv[1]))
    write_text(shipped.folder / "equal_compute.csv", to_csv(table))
