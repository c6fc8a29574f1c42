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
        (X + 900 * np.eye(8)[0], "One feature is of size 9"),
        (1.7e9 + 60 * X, r"of size 1\.7e\+09"),
        (X / 1000, "vary by only 0.002"),
    ],
)
def test_inputs_far_from_order_one_are_refused(inputs, message):
    with pytest.raises(ValueError, match=f"{message}.* Standardise"):
        fit(SGD(epochs=1), MLP, (inputs, Y))


def test_every_branch_is_checked_and_embeddings_are_not():
    def network(x):
        small = hk.initializers.TruncatedNormal(0.02)
        words = hk.Linear(10)(hk.Embed(10, 4, w_init=small)(x["token"]))
        return words + hk.Linear(10)(x["other"])

    inputs = {"token": Y, "other": X / 1000}
    posterior = fit(SGD(epochs=40), network, (inputs, Y), progress=False)
    assert metrics.accuracy(posterior.predict(inputs), Y) > 0.9
    with pytest.raises(ValueError, match="not of order 1"):
        fit(SGD(epochs=1), network, (inputs | {"other": 5e4 * X}, Y))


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


def test_a_chain_from_random_weights_that_is_thrown_off_the_data_is_stopped():
    with pytest.raises(FloatingPointError, match="collapsed"):
        fit(SGHMC(epochs=20, step_size=3.0), MLP, (X, Y), progress=False)


def test_a_chain_may_fit_its_training_rows_far_worse_than_a_mode_that_memorised_them():
    def network(x):
        return hk.nets.MLP([32, 1])(x)

    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 10))
    y = 0.3 * x[:, 0] + rng.normal(size=200)
    task = {"train": (x, y), "likelihood": "gaussian", "progress": False}
    start = fit(SGD(epochs=300), network, **task)
    assert np.mean((start.predict(x).mean - y) ** 2) < 0.5 * y.var()
    chain = fit(SGHMC(epochs=600), network, start=start, **task)
    assert np.median([row["skill"] for row in chain.history[150:]]) < 0.3
