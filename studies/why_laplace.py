"""Ask what makes last-layer Laplace underconfident on CIFAR-10: width, training length or prior.

Usage: python -m studies.why_laplace FOLDER

It trains one SGD network for each row of NETWORKS, in FOLDER, where it resumes. It then measures
LAPLACE's credible sets on the clean test images, and writes the replication report's table.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from helpers import conformal, data, metrics, networks, posteriors
from helpers._core.files import to_csv, write_text
from helpers.posteriors import SGD, Laplace, laplace
from helpers.results.folder import SHIPPED

SHORT = SGD(epochs=14, step_size=1.13e-6)  # laptop scale's
LONG = SGD(epochs=100, step_size=8e-7, validate_every=10)  # the paper's
NETWORKS = (0.25, SHORT), (0.125, SHORT), (0.5, SHORT), (0.25, LONG)
PRECISIONS = 0.1, 0.2, 0.5, 1.0, 2.0, 5.0


def measure(posterior: posteriors.Posterior, test: data.Examples) -> dict[str, float]:
    """Return the accuracy, and the coverage and size of credible sets at alpha = 0.05."""
    probs = posterior.predict(test.images)
    sets = conformal.credible_sets(probs, 0.05)
    return {
        "accuracy": float(np.mean(probs.argmax(axis=1) == test.labels)),
        "coverage": metrics.coverage(sets, test.labels),
        "size": metrics.set_size(sets),
    }


def rows(cifar: data.Dataset, width: float, sgd: SGD, folder: Path) -> Iterator[dict[str, float]]:
    """Yield one network's figures for each prior precision. An infinite one is SGD itself."""
    network = networks.alexnet(cifar.classes, width=width)
    folder /= f"width-{width}-epochs-{sgd.epochs}"
    start = posteriors.fit(
        sgd, network, cifar.train, seed=1, validation=cifar.validation, folder=folder
    )
    (mode,) = start._components
    phi = laplace.features(mode.network, mode.load(), cifar.test.images).phi
    fixed = {"width": width, "epochs": sgd.epochs, "squared_norm": (phi**2).sum(axis=1).mean()}
    yield fixed | {"prior_precision": np.inf} | measure(start, cifar.test)
    papers = Laplace(prior_precision=1.0, link="probit")
    (gaussian,) = posteriors.fit(papers, network, cifar.train, start=start)._components
    for delta in PRECISIONS:  # the curvature does not depend on the prior
        fitted = replace(start, _components=(replace(gaussian, delta=delta),))
        yield fixed | {"prior_precision": delta} | measure(fitted, cifar.test)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    loaded, out = data.load_cifar10(), Path(sys.argv[1])
    table = pd.DataFrame(row for each in NETWORKS for row in rows(loaded, *each, out))
    write_text(SHIPPED / "cifar10" / "laplace.csv", to_csv(table))
