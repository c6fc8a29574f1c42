import numpy as np
import pytest

from helpers import conformal, metrics


@pytest.mark.parametrize(
    ("p", "alpha", "labels"),
    [
        ((0, 1, 0), 0.05, [1]),
        ((1e-12, 1, 1e-9), 0.05, [1]),
        ((0.96, 0.03, 0.01), 0.05, [0]),
        ((0.5, 0.25, 0.125, 0.125), 0.25, [0, 1, 2]),  # reaching 1 - alpha is not exceeding it
        ((0.8, 0.15, 0.05), 0.05, [0, 1, 2]),  # nor when the sum rounds up
        ((0.2, 0.3, 0.5), 0.99, [2]),
        (np.full(100, 0.01, np.float32), 1e-7, list(range(100))),
    ],
)
def test_worked_examples(p, alpha, labels):
    assert np.flatnonzero(conformal.credible_sets([p], alpha)[0]).tolist() == labels


@pytest.mark.parametrize(("alpha", "size"), [(0.05, 1.9816), (0.01, 2.8823)])
def test_sizes_on_published_hmc_predictions(reference_file, alpha, size):
    hmc = np.load(reference_file("cifar10_hmc_probs.npz"))
    sets = conformal.credible_sets(hmc["probs"], alpha)
    assert metrics.set_size(sets) == pytest.approx(size, abs=1e-9)
    assert metrics.accuracy(hmc["probs"], hmc["labels"]) == pytest.approx(0.9144, abs=1e-9)
