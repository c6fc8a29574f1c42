"""A result belongs to the network as its code now stands, and owns what it predicts from."""

import copy
import gc
import json
import shutil
import subprocess
import sys
import tracemalloc
from functools import partial

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from simulate import logistic

from helpers import networks
from helpers._core.inputs import as_inputs
from helpers.posteriors import SGD, SGHMC, Laplace, fit, from_weights, load
from helpers.posteriors.graphs import graph_of
from helpers.posteriors.method import step
from helpers.posteriors.network import Network

X, Y = logistic(120)
MEAN = np.float32([0.1, 0.2])


def network(x, is_training, *, act=jax.nn.relu, rate=0, init=None, clip=None, mean=MEAN):
    x = x if clip is None else jnp.clip(x, -clip, clip)
    h = act(hk.Linear(8, w_init=init)(x - mean))
    if rate and is_training:
        h = hk.dropout(hk.next_rng_key(), rate, h)
    return hk.Linear(3)(h)


EDITS = {
    "tanh": ({"act": jax.nn.tanh}, "predictions"),
    "relu6": ({"act": jax.nn.relu6}, "predictions"),
    "clipping": ({"clip": 100.0}, "predictions"),
    "a constant": ({"mean": MEAN[::-1]}, "predictions"),
    "dropout": ({"rate": 0.1}, "outputs in training"),
    "an initialiser": ({"init": hk.initializers.RandomNormal(0.1)}, "initial weights"),
}


def sgd(net=network, **options):
    return fit(SGD(epochs=3), net, (X, Y), progress=False, **options)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    sgd(folder=folder / "fit").save(folder / "saved")
    return folder


@pytest.mark.parametrize(("edit", "what"), EDITS.values(), ids=EDITS)
def test_an_edited_network_is_refused_wherever_the_edit_matters(stored, edit, what):
    edited = partial(network, **edit)
    with pytest.raises(ValueError, match=f"another network: this one's {what} differ"):
        sgd(edited, folder=stored / "fit")
    if what == "predictions":
        with pytest.raises(ValueError, match="is for another network"):
            load(stored / "saved", edited)
        with pytest.raises(ValueError, match="start was fitted with another network"):
            fit(Laplace(), edited, (X, Y), start=load(stored / "saved", network))
    else:
        assert_array_equal(load(stored / "saved", edited).predict(X), sgd().predict(X))


def test_a_large_constant_does_not_hide_an_edit_beside_it():
    def graph(mean):
        return graph_of(lambda x: x - np.float32(mean), X)

    assert not graph([1e6, 0]).is_close(graph([1e6, 5]))


def test_the_same_computation_in_other_words_or_with_other_rounding_is_accepted(stored):
    def tidier(inputs, training):
        centred = inputs - np.nextafter(MEAN, np.float32(1))
        return hk.Sequential([hk.Linear(8), jax.nn.relu, hk.Linear(3)])(centred)

    assert_allclose(sgd(tidier, folder=stored / "fit").predict(X), sgd().predict(X), atol=1e-6)


def test_under_another_version_of_jax_the_outputs_decide(stored, tmp_path):
    folder = shutil.copytree(stored / "fit", tmp_path / "fit")
    content = json.loads((folder / "fit.json").read_text())
    content["network"] |= {"tracer": "another", "graphs": {"test": ["unlike ours", []]}}
    (folder / "fit.json").write_text(json.dumps(content))
    assert_array_equal(sgd(folder=folder).predict(X), sgd().predict(X))
    with pytest.raises(ValueError, match="another network"):
        sgd(partial(network, act=jax.nn.tanh), folder=folder)


@pytest.mark.parametrize("build", ["alexnet(width=1 / 16)", "resnet18(width=1 / 32)"])
def test_a_graph_is_the_same_in_another_process_on_the_other_path(build, monkeypatch):
    code = f"Network(networks.{build}).traced(as_inputs(np.zeros((2, 8, 8, 3)), 'x')[1]).graphs"
    imports = (
        "import numpy as np; from helpers import networks; from helpers._core.inputs import *;"
        "from helpers.posteriors.network import Network;"
    )
    here = eval(code, {"Network": Network, "networks": networks, "as_inputs": as_inputs, "np": np})
    monkeypatch.setenv("BAYES_CONFORMAL_PATH", "accelerator")
    there = subprocess.check_output([sys.executable, "-c", f"{imports} print({code})"], text=True)
    assert there.strip() == str(here)


def test_a_variable_that_the_network_reads_is_read_again():
    def reads(x):
        return scale * hk.nets.MLP([width, 3])(x)

    fits = {}
    scale = 1.0
    for width in 2, 64:
        fits[width] = sgd(reads)
        assert fits[width].weights()[0]["mlp/~/linear_0"]["b"].shape == (width,)
        expected = fits[width].predict(X)
    with pytest.raises(ValueError, match="network has changed"):
        fits[2].predict(X)

    wrapped = from_weights(reads, *fits[64].weights())
    assert_array_equal(wrapped.predict(X), expected)
    scale = 0.0
    assert_allclose(wrapped.predict(X), 1 / 3)  # bare weights belong to no particular network
    with pytest.raises(ValueError, match="network has changed"):
        fits[64].predict(X)


def test_a_network_that_has_not_changed_is_not_compiled_again():
    sgd()
    compiled = step._cache_size()
    sgd(seed=1)
    assert step._cache_size() == compiled


def test_wrapped_weights_remember_their_network_once_they_have_predicted(tmp_path):
    wrapped = from_weights(network, *sgd().weights())
    expected = wrapped.predict(X)
    wrapped.save(tmp_path / "saved")
    assert_array_equal(load(tmp_path / "saved", network).predict(X), expected)
    with pytest.raises(ValueError, match="is for another network"):
        load(tmp_path / "saved", partial(network, clip=100.0))


def test_wrapped_weights_do_not_follow_the_arrays_that_they_came_from():
    params = jax.tree.map(np.array, sgd().weights()[0])
    wrapped = from_weights(network, params)
    expected = wrapped.predict(X)
    params["linear_1"]["w"][:] = 0
    assert_array_equal(wrapped.predict(X), expected)


@pytest.mark.parametrize("can_link", [True, False])
def test_a_chain_outlives_its_folder(tmp_path, monkeypatch, can_link):
    def refuse(*_):
        raise OSError("another disk")

    def chain(seed):
        return fit(SGHMC(epochs=3), network, (X, Y), seed=seed, folder=folder, progress=False)

    if not can_link:
        monkeypatch.setattr("os.link", refuse)
    folder = tmp_path / "chain"
    first = chain(0)
    expected = first.predict(X)
    shutil.rmtree(folder)
    assert not np.allclose(chain(1).predict(X), expected)
    assert_array_equal(first.predict(X), expected)


def test_a_copy_of_a_chain_outlives_the_original():
    original = fit(SGHMC(epochs=3), network, (X, Y), progress=False)
    expected, copied = original.predict(X), copy.deepcopy(original)
    del original
    gc.collect()
    assert_array_equal(copied.predict(X), expected)


def test_laplace_does_not_hold_every_rows_features():
    wide, many = networks.mlp(3, hidden=[256]), np.tile(X, (1500, 1))
    laplace = fit(Laplace(draws=2), wide, (X, Y), start=sgd(wide), progress=False)
    tracemalloc.start()
    probs = laplace.predict(many)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(many) * 256 * 8 / 3
    assert_allclose(probs[-len(X) :], laplace.predict(X), atol=1e-6)
