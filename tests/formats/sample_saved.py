"""The data, the score and the call behind version-1-saved.zip."""

import numpy as np
from formats.sample_run import network

from helpers import experiments
from helpers.experiments import Fit
from helpers.posteriors import SGD

X = np.random.RandomState(0).normal(size=(60, 2)).astype(np.float32)
Y = (X > 0).sum(axis=1)


def margin(probs):
    return probs.max(axis=1, keepdims=True) - probs


def compare(out):
    fits, shifted = [Fit(SGD(epochs=2, batch_size=20))], {"far": (3 * X, Y)}
    options = {"fits": fits, "n_cal": 20, "alphas": [0.2], "scores": [margin], "progress": False}
    return experiments.compare(network, (X, Y), (X, Y), shifted, out, **options)
