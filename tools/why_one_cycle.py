"""Run SGHMC on CIFAR-10 with `laptop` scale's five cycles, and with `overnight` scale's one.

Usage: python tools/why_one_cycle.py FOLDER

It trains in FOLDER, where it resumes, and writes the histories that Chapter 10 draws. The two
chains of a seed are the same until their burn-in ends. No test image is used.
"""

import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from helpers import data, experiments, posteriors
from helpers._core.files import to_csv, write_text
from helpers.posteriors.sghmc import CollapseWarning
from helpers.results.folder import SHIPPED

SEEDS = 1, 2, 3


def method_of(settings: experiments.Settings, name: str) -> Any:
    """Return a scale's settings for one method."""
    return next(fit.method for fit in settings.fits if fit.name == name)


def rows(cifar: data.Dataset, seed: int, folder: Path) -> Iterator[dict[str, float]]:
    """Yield each epoch of one seed's two chains."""
    laptop, overnight = (experiments.settings("cifar10", s) for s in ("laptop", "overnight"))
    task = {"network": laptop._network(cifar.classes), "train": cifar.train, "seed": seed}
    task |= {"validation": cifar.validation}
    start = posteriors.fit(method_of(laptop, "sgd"), folder=folder / f"sgd-{seed}", **task)
    for method in method_of(laptop, "sghmc"), method_of(overnight, "sghmc"):
        own = folder / f"cycle-{method.cycle_epochs}-{seed}"
        with warnings.catch_warnings(action="ignore", category=CollapseWarning):
            chain = posteriors.fit(method, start=start, folder=own, **task)
        yield from ({"cycle_epochs": method.cycle_epochs, "seed": seed, **r} for r in chain.history)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    loaded, out = data.load_cifar10(), Path(sys.argv[1])
    table = pd.DataFrame(row for seed in SEEDS for row in rows(loaded, seed, out))
    write_text(SHIPPED / "cifar10" / "cycles.csv", to_csv(table.drop(columns="seconds")))
