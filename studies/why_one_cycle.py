"""Run SGHMC on CIFAR-10 with five cycles of step sizes, and with `overnight` scale's one.

Usage: python -m studies.why_one_cycle FOLDER

It trains in FOLDER, where it resumes, and writes the histories that the replication report draws.
The two chains of a seed are the same until their burn-in ends. No test image is used.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pandas as pd

from helpers import data, experiments, posteriors
from helpers._core.files import to_csv, write_text
from helpers.experiments.catalogue import build_network
from helpers.results.folder import SHIPPED

SEEDS = 1, 2, 3


def method_of(settings: experiments.Settings, name: str) -> Any:
    """Return a scale's settings for one method."""
    return next(fit.method for fit in settings.fits if fit.name == name)


def rows(cifar: data.Dataset, seed: int, folder: Path) -> Iterator[dict[str, float]]:
    """Yield each epoch of one seed's two chains."""
    overnight = experiments.settings("cifar10", "overnight")
    one_cycle = method_of(overnight, "sghmc")
    network = build_network(overnight.network, overnight.width, cifar.classes)
    task = {"network": network, "train": cifar.train, "validation": cifar.validation, "seed": seed}
    start = posteriors.fit(method_of(overnight, "sgd"), folder=folder / f"sgd-{seed}", **task)
    for method in replace(one_cycle, cycle_epochs=6), one_cycle:
        own = folder / f"cycle-{method.cycle_epochs}-{seed}"
        # `fit` would stop at a collapse, and the figure shows what follows one.
        with patch.object(posteriors.sghmc, "check_not_collapsed"):
            chain = posteriors.fit(method, start=start, folder=own, **task)
        yield from ({"cycle_epochs": method.cycle_epochs, "seed": seed, **r} for r in chain.history)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    loaded, out = data.load_cifar10(), Path(sys.argv[1])
    table = pd.DataFrame(row for seed in SEEDS for row in rows(loaded, seed, out))
    write_text(SHIPPED / "cifar10" / "cycles.csv", to_csv(table.drop(columns=["seconds", "skill"])))
