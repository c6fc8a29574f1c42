"""Made-up data that tests share."""

import numpy as np
from scipy.special import softmax


def classifier(n, *, classes=5, seed=0, temperature=1.0):
    """Probabilities and labels. The model is calibrated at temperature 1, overconfident below."""
    rng = np.random.default_rng(seed)
    logits = 1.5 * rng.standard_normal((n, classes))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return softmax(logits / temperature, axis=1), labels


def logistic(n, *, features=2, classes=3, seed=0):
    """Standard normal inputs, and labels from a multinomial logistic model."""
    rng = np.random.RandomState(seed)
    x = rng.standard_normal((n, features)).astype(np.float32)
    logits = x @ (1.5 * np.random.RandomState(1).standard_normal((features, classes)))
    return x, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
