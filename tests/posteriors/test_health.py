"""Fits that would fail with no NaN are refused, or stopped."""

from dataclasses import replace

import haiku as hk
import numpy as np
import pytest
from simulate import logistic

from helpers import metrics, networks
from helpers.posteriors import SGD, SGHMC, fit

X, Y = logistic(600, features=8, classes=10)
MLP = networks.mlp(10, hidden=[8])


def mean_of(x):
    return hk.nets.MLP([8, 1])(x)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (X + 900 * np.eye(8)[0], "One feature is of size 900"),
        (1.7e9 + 60 * X, r"of size 1\.7e\+09"),
        (X / 1000, "vary by only 0.0028"),
    ],
)
def test_inputs_far_from_order_one_are_refused(inputs, message):
    with pytest.raises(ValueError, match=f"{message}.* Standardise"):
        fit(SGD(epochs=1), MLP, (inputs, Y))


@pytest.mark.parametrize("how", ["by hand", "batch norm", "under remat"])
def test_a_network_may_standardise_for_itself(how):
    def network(x, is_training):
        if how == "batch norm":
            return hk.Linear(10)(hk.BatchNorm(False, False, 0.9)(x, is_training))
        layer = hk.Linear(10)
        return (hk.remat(layer) if how == "under remat" else layer)((x - 900) / 200)

    raw = 900 + 200 * X
    posterior = fit(SGD(epochs=20), network, (raw, Y), progress=False)
    assert metrics.accuracy(posterior.predict(raw), Y) > 0.65


@pytest.mark.parametrize("labels", [X[:, 0] / 1000, 1000 * X[:, 0], 50 + X[:, 0]])
def test_a_regressions_labels_far_from_order_one_are_refused(labels):
    with pytest.raises(ValueError, match=r"training labels have mean .* Standardise"):
        fit(SGD(epochs=1), mean_of, (X, labels), likelihood="gaussian")


@pytest.mark.parametrize("has_validation", [True, False])
@pytest.mark.parametrize("likelihood", ["categorical", "gaussian"])
def test_a_chain_that_collapses_in_its_burn_in_is_stopped(likelihood, has_validation, tmp_path):
    network, labels = (MLP, Y) if likelihood == "categorical" else (mean_of, X[:, 0] + X[:, 1] / 2)
    task = {"network": network, "train": (X, labels), "likelihood": likelihood, "progress": False}
    task |= {"validation": (X, labels) if has_validation else None}
    task |= {"start": fit(SGD(epochs=40), **task)}
    healthy = SGHMC(epochs=30, burn_in_epochs=20)
    assert min(row["skill"] for row in fit(healthy, **task).history[20:]) > 0.4
    hot = replace(healthy, temperature=1e3, prior_precision=1e3)
    for _ in range(2):  # the folder never passes for a finished one
        with pytest.raises(FloatingPointError, match=r"SGHMC \(seed 0\) collapsed: by epoch 23"):
            fit(hot, folder=tmp_path, **task)
