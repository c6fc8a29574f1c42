"""Weights from elsewhere, and posteriors on disk."""

import json
import os
import subprocess
import sys
from pathlib import Path

import haiku as hk
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from simulate import logistic

from helpers import gp
from helpers.posteriors import MFV, SGD, SGHMC, DistGP, Laplace, ensemble, fit, from_weights, load

X, Y = logistic(120)
GP = hk.transform(lambda x: gp.GPLayer(3, inducing=8)(x))


def linear(x):
    return hk.Linear(3)(x)


def network(x, is_training, activation=jax.nn.relu):
    h = hk.BatchNorm(True, True, 0.9)(hk.Linear(8)(x), is_training)
    return hk.Linear(3)(activation(h))


def layer(seed):
    rng = np.random.default_rng(seed)
    return {"linear": {"w": rng.normal(size=(2, 3)), "b": rng.normal(size=3)}}


@pytest.fixture(scope="module")
def fitted():
    sgd = fit(SGD(epochs=3), network, (X, Y), progress=False)
    methods = MFV(epochs=2, draws=3), SGHMC(epochs=3), Laplace(draws=2), Laplace(link="mc", draws=2)
    each = [sgd, *(fit(m, network, (X, Y), start=sgd, progress=False) for m in methods)]
    return [*each, ensemble([sgd, each[3]]), from_weights(network, *sgd.weights())]


def test_several_sets_of_weights_average_their_probabilities(path):
    sets = [layer(seed)["linear"] for seed in range(3)]
    each = np.array([softmax(X @ p["w"] + p["b"], axis=1) for p in sets])
    posterior = from_weights(linear, [{"linear": p} for p in sets])
    assert_allclose(posterior.predict_samples(X), each, atol=1e-6)
    assert_allclose(posterior.predict(X), each.mean(axis=0), atol=1e-6)


def test_wrapped_weights_predict_and_start_as_the_fit_that_they_came_from(fitted):
    sgd, wrapped = fitted[0], fitted[-1]
    assert_array_equal(wrapped.predict(X), sgd.predict(X))
    again = fit(
        Laplace(prior_precision=5.0, draws=2), network, (X, Y), start=wrapped, progress=False
    )
    assert_array_equal(again.predict(X), fitted[3].predict(X))
    assert_array_equal(ensemble([sgd, wrapped]).predict(X), sgd.predict(X))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((linear, []), "params has 0 sets"),
        ((linear, [layer(0)] * 2, [{}]), "2 sets and state 1"),
        ((linear, layer(0)["linear"]), "must be Haiku's"),
        ((linear, (layer(0), {})), r"params\[1\] is for another network"),
        ((linear, {"linear": {"w": np.full((2, 3), np.nan)}}), "NaN or infinity in 'linear/w'"),
        (
            (linear, {"linear": {"w": np.ones((3, 2)), "b": np.ones(3)}}),
            r"\(3, 2\), where \(2, 3\)",
        ),
        ((network, layer(0)), "for another network"),
        ((lambda x: jax.nn.softmax(linear(x)), layer(0)), "Remove its softmax"),
    ],
)
def test_weights_that_do_not_fit_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        from_weights(*arguments).predict(X)


def test_batch_norms_statistics_cannot_be_left_out(fitted):
    with pytest.raises(ValueError, match=r"_ema/.* is missing"):
        from_weights(network, fitted[0].weights()[0]).predict(X)


def test_every_posterior_loads_in_a_new_process_with_no_data(fitted, tmp_path):
    for j, posterior in enumerate(fitted):
        posterior.save(tmp_path / str(j))
        with np.load(tmp_path / str(j), allow_pickle=False) as arrays:
            assert all(array.dtype != object for array in arrays.values())
            assert "helpers" not in str(arrays["header"])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, __file__, tmp_path], check=True, env=environment)
    for j, posterior in enumerate(fitted):
        with np.load(tmp_path / f"{j}-again.npz") as again:
            assert_array_equal(again["average"], posterior.predict(2 * X))
            assert_array_equal(again["samples"], posterior.predict_samples(2 * X))


def test_a_loaded_posterior_keeps_its_history_and_checks_and_saves_again(fitted, tmp_path):
    fitted[0].save(tmp_path / "sgd.npz")
    load(tmp_path / "sgd.npz", network).save(tmp_path / "sgd.npz")
    loaded = load(tmp_path / "sgd.npz", network)
    assert (loaded.method, loaded.history) == ("sgd", fitted[0].history)
    with pytest.raises(ValueError, match="training inputs were float32"):
        loaded.predict(np.uint8(100 * (X > 0))[:, None])
    again = fit(Laplace(draws=2), network, (X, Y), start=loaded, progress=False)
    assert_array_equal(again.predict(X), fitted[3].predict(X))


def test_a_gp_network_keeps_its_distributional_variance(tmp_path):
    posterior = fit(DistGP(epochs=2), GP, (X, Y), progress=False)
    posterior.save(tmp_path / "gp")
    variance = load(tmp_path / "gp", GP).distributional_variance(3 * X)
    assert_array_equal(variance, posterior.distributional_variance(3 * X))


def test_another_network_is_refused_even_with_the_same_shapes(fitted, tmp_path):
    fitted[0].save(tmp_path / "sgd")
    with pytest.raises(ValueError, match="for another network or kind of input"):
        load(tmp_path / "sgd", linear)
    with pytest.raises(ValueError, match="though its weights have these shapes"):
        load(tmp_path / "sgd", lambda x, is_training: network(x, is_training, jax.nn.tanh))


def test_a_network_that_scales_its_pixels_again_is_another(tmp_path):
    fit(SGD(epochs=1), linear, (np.tile(np.uint8(100 * (X > 0)), 32), Y)).save(tmp_path / "sgd")
    with pytest.raises(ValueError, match="another network"):
        load(tmp_path / "sgd", lambda x: linear(x / 255))


def test_bfloat16_weights_come_back(tmp_path):
    short = from_weights(linear, jax.tree.map(jax.numpy.bfloat16, layer(0)))
    short.save(tmp_path / "short")
    assert_allclose(load(tmp_path / "short", linear).predict(X), short.predict(X), atol=1e-6)


def test_other_files_are_refused(fitted, tmp_path):
    fitted[0].save(tmp_path / "whole")
    (tmp_path / "cut").write_bytes((tmp_path / "whole").read_bytes()[:900])
    np.save(tmp_path / "one.npy", X)
    np.savez(tmp_path / "other.npz", x=X)
    for name in "cut", "one.npy", "other.npz":
        with pytest.raises(ValueError, match="damaged"):
            load(tmp_path / name, network)
    np.savez(tmp_path / "new.npz", header=json.dumps({"format_version": 99}))
    with pytest.raises(ValueError, match="Upgrade"):
        load(tmp_path / "new.npz", network)


if __name__ == "__main__":
    for file in Path(sys.argv[1]).glob("?"):
        loaded = load(file, network)
        average, samples = loaded.predict(2 * X), loaded.predict_samples(2 * X)
        np.savez(f"{file}-again.npz", average=average, samples=samples)
