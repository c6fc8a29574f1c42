"""The work itself: the same made-up images, weights and probabilities for every contender."""

import math

import numpy as np

BATCH, N = 80, 8000
STEP_SIZE, PRIOR = 1e-7, 5.0
ALPHAS, N_CAL, SPLITS, METHODS, DATA_SETS = (0.05, 0.01), 1000, 100, 5, 96


def examples(n: int, side: int = 32, channels: int = 3) -> tuple[np.ndarray, np.ndarray]:
    """Return n images and labels. A network's speed does not depend on what the images show."""
    rng = np.random.default_rng(0)
    return rng.integers(256, size=(n, side, side, channels), dtype=np.uint8), np.arange(n) % 10


def batch_rows(t: int) -> slice:
    """Return the rows of step t's batch, where there is no shuffling."""
    first = t % (N // BATCH) * BATCH
    return slice(first, first + BATCH)


def alexnet_weights(width: float) -> dict[str, dict[str, np.ndarray]]:
    """Return random weights, in order and by Haiku's names, that give logits of order 1."""
    c = [3, *(round(channels * width) for channels in (64, 128, 256, 128, 64))]
    units = round(256 * math.sqrt(width))
    kernels = [(k, k, c[i], c[i + 1]) for i, k in enumerate((3, 3, 2, 2, 2))]
    matrices = [(64 * c[-1], units), (units, units), (units, 10)]
    rng, weights = np.random.default_rng(0), {}
    for kind, shapes in ("conv2_d", kernels), ("linear", matrices):
        for i, shape in enumerate(shapes):
            w = rng.normal(0, (2 / math.prod(shape[:-1])) ** 0.5, shape)
            b = rng.normal(0, 0.1, shape[-1])
            weights[f"{kind}_{i}" if i else kind] = {"w": np.float32(w), "b": np.float32(b)}
    return weights


def probabilities(labels: np.ndarray, classes: int, seed: int, margin: float) -> np.ndarray:
    """Return a classifier's output (n, K). A smaller margin makes it less accurate."""
    p = np.random.default_rng(seed).standard_normal((len(labels), classes))
    p[np.arange(len(labels)), labels] += margin
    p *= margin
    np.exp(p, out=p)  # in place, so that making the input does not set the peak of memory
    p /= p.sum(axis=1, keepdims=True)
    return p


def grid(method: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Return one method's probabilities on the clean set and 95 shifted ones, and the labels."""
    labels = np.arange(10_000) % 10
    margins = [2.5, *np.tile([2.2, 1.9, 1.6, 1.3, 1.0], 19)]
    seeds = range(method * DATA_SETS, (method + 1) * DATA_SETS)
    return [probabilities(labels, 10, *pair) for pair in zip(seeds, margins, strict=True)], labels


def many_classes(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return probabilities (n, 1000) and labels. The first fifth of the rows calibrate."""
    labels = np.arange(n) % 1000
    return probabilities(labels, 1000, 0, 4.0), labels


def summary(sets: np.ndarray, labels: np.ndarray) -> list[float]:
    """Return the sets' coverage, and the logarithm of their mean size."""
    return [
        sets[np.arange(len(labels)), labels].mean(),
        np.log(np.count_nonzero(sets) / len(labels)),
    ]
