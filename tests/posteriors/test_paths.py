"""The accelerator's path against the CPU's. Both run on whatever hardware JAX finds.

On a GPU, run it through `make gpu-check`, which asks for products in full precision.

As a script, with several host devices forced, it saves what `everything` returns.
"""

import os
import runpy
import subprocess
import sys
from dataclasses import replace
from functools import partial

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from interrupting import interrupted
from optax.tree_utils import tree_get
from simulate import logistic

from helpers import gp, metrics, networks
from helpers._core import backend as _backend
from helpers.posteriors import MFV, SGD, SGHMC, DistGP, Laplace, devices, ensemble, fit, fit_many
from helpers.posteriors import method as training
from helpers.posteriors.devices import map_together
from helpers.posteriors.model import log_likelihood
from helpers.posteriors.network import Network, initial_weights
from helpers.posteriors.problem import make_problems

X, Y = logistic(250)
SEEDS = [1, 2, 3]
METHODS = {
    "sgd": SGD(epochs=4),
    "mfv": MFV(epochs=4, step_size=0.05, draws=5, validate_every=2),
    "sghmc": SGHMC(epochs=4, step_size=1e-3, burn_in_epochs=1, cycle_epochs=2),
}


def network(x, is_training):
    h = hk.BatchNorm(True, True, 0.9)(hk.Linear(8, with_bias=False)(x), is_training)
    h = hk.dropout(hk.next_rng_key(), 0.1, h) if is_training else h
    return hk.Linear(3)(jnp.tanh(h))


def everything():
    arrays, options = {}, {"seeds": SEEDS, "validation": logistic(60, seed=1), "progress": False}
    for name, method in METHODS.items():
        members = fit_many(method, network, (X, Y), **options)
        arrays[name] = ensemble(members).predict_samples(X)
        arrays[f"{name} loss"] = [[row["loss"] for row in each.history] for each in members]
        if name == "sgd":
            arrays["a batch for each device"] = members[0].predict(np.tile(X, (3, 1)))
            laplace = fit_many(Laplace(), network, (X, Y), starts=members, **options)
            arrays["laplace"] = ensemble(laplace).predict(X)
    return arrays


@pytest.fixture(scope="module")
def on_cpu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(_backend.VARIABLE, "cpu")
        return everything()


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setenv(_backend.VARIABLE, "accelerator")


def assert_same(arrays, expected):
    assert set(arrays) == set(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(arrays[name], array, rtol=1e-4, atol=1e-4, err_msg=name)


def test_the_back_end_chooses_unless_overruled(monkeypatch):
    monkeypatch.delenv(_backend.VARIABLE, raising=False)
    for backend in "cpu", "tpu", "gpu":
        monkeypatch.setattr(jax, "default_backend", lambda backend=backend: backend)
        assert Network(network).accelerated == (backend != "cpu")
    monkeypatch.setenv(_backend.VARIABLE, "cpu")
    assert not Network(network).accelerated
    monkeypatch.setenv(_backend.VARIABLE, "cuda")
    with pytest.raises(ValueError, match="BAYES_CONFORMAL_PATH is 'cuda'"):
        Network(network)


def test_fit_many_is_fit_for_each_seed(on_cpu, monkeypatch):
    monkeypatch.setenv(_backend.VARIABLE, "cpu")
    alone = fit(METHODS["mfv"], network, (X, Y), validation=logistic(60, seed=1), seed=3)
    rounding = 0 if jax.default_backend() == "cpu" else 1e-4  # only a CPU repeats bit for bit
    np.testing.assert_allclose(alone.predict_samples(X), on_cpu["mfv"][-5:], rtol=0, atol=rounding)
    assert np.abs(on_cpu["sgd"][0] - on_cpu["sgd"][1]).max() > 0.05


def test_both_paths_give_the_same_posteriors(on_cpu, accelerator):
    assert_same(everything(), on_cpu)


@pytest.mark.skipif(jax.__version_info__ <= (0, 7, 2), reason="this JAX trains on one device")
def test_members_spread_over_devices_give_the_same_posteriors(on_cpu, accelerator, tmp_path):
    # Three members on two devices, so that one place is spare.
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    environment = os.environ | flags | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, __file__, tmp_path / "out.npz"], env=environment, check=True)
    with np.load(tmp_path / "out.npz") as saved:
        arrays = dict(saved)
    assert arrays.pop("on each device").tolist() == [[10, 0], [11, 0], [12, 1]]
    assert_same(arrays, on_cpu)


def test_one_device_needs_no_mesh_and_jax_0_7_2_gets_none(monkeypatch):
    def meshes():
        return map_together(lambda *_: jax.sharding.get_abstract_mesh().size > 0, (), [1, 2], None)

    device = jax.local_devices()[0]
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    assert not any(meshes())
    monkeypatch.setattr(jax, "local_devices", lambda: [device, device])
    monkeypatch.setattr(jax, "__version_info__", (0, 7, 2))
    assert devices._mesh_for(2) is None


@pytest.mark.parametrize(("chosen", "expected"), [(None, "false"), ("true", "true")])
def test_a_gpus_memory_is_taken_as_needed_unless_the_user_chooses(chosen, expected, monkeypatch):
    variable = "XLA_PYTHON_CLIENT_PREALLOCATE"
    monkeypatch.setattr(os, "environ", {variable: chosen} if chosen else {})
    runpy.run_path(_backend.__file__, run_name="helpers._core.again")
    assert os.environ[variable] == expected


def test_a_failed_cholesky_among_seeds_is_a_plain_error(accelerator):
    layer = hk.transform(lambda x: gp.GPLayer(3, inducing=4)(x))
    with pytest.raises(FloatingPointError, match=r"^A Cholesky factorisation failed.* ten times"):
        fit_many(DistGP(epochs=5, step_size=1000.0), layer, (X, Y), seeds=[1, 2], progress=False)


def test_on_an_accelerator_python_never_takes_a_single_step(accelerator, monkeypatch):
    def watched(*arguments):
        is_compiled.append(isinstance(arguments[2].batches.t, jax.core.Tracer))
        return step(*arguments)

    step, is_compiled = training._step, []
    monkeypatch.setattr(training, "_step", watched)
    members = fit_many(SGD(epochs=3, batch_size=7), network, (X, Y), seeds=SEEDS, progress=False)
    assert [len(member.history) for member in members] == [3, 3, 3]
    assert is_compiled == [True]


def test_members_at_different_epochs_resume_together(on_cpu, tmp_path, monkeypatch):
    folders = [tmp_path / str(seed) for seed in SEEDS]
    options = {"validation": logistic(60, seed=1), "progress": False}
    for seed, epochs in (1, 3), (2, 1):  # begun on the CPU
        with interrupted("checkpoint.npz", epochs):
            fit(METHODS["sgd"], network, (X, Y), seed=seed, folder=folders[seed - 1], **options)
    monkeypatch.setenv(_backend.VARIABLE, "accelerator")
    members = fit_many(METHODS["sgd"], network, (X, Y), seeds=SEEDS, folders=folders, **options)
    assert [len(member.history) for member in members] == [4, 4, 4]
    np.testing.assert_allclose(ensemble(members).predict_samples(X), on_cpu["sgd"], atol=1e-4)


def test_divergence_on_an_accelerator_names_the_step(accelerator):
    with pytest.raises(FloatingPointError, match=r"SGD \(seed 1\) diverged: the loss .* step 2,"):
        fit_many(SGD(epochs=2, step_size=1e37), network, (X, Y), seeds=SEEDS)


@pytest.mark.parametrize(
    "build",
    [partial(networks.alexnet, 3, width=1 / 8), partial(networks.resnet18, 3, width=1 / 32)],
)
def test_both_paths_train_the_books_networks_alike(build, monkeypatch):
    rng = np.random.default_rng(0)
    train = rng.integers(256, size=(180, 8, 8, 1), dtype=np.uint8), rng.integers(3, size=180)
    probs = []
    for path in "cpu", "accelerator":
        monkeypatch.setenv(_backend.VARIABLE, path)
        # 90 is two of this AlexNet's parts of 40, and 10 left over.
        members = fit_many(SGD(epochs=1, batch_size=90), build(), train, seeds=[1, 2])
        probs.append(ensemble(members).predict_samples(train[0]))
    np.testing.assert_allclose(*probs, atol=1e-5)


@pytest.mark.parametrize("rows", [80, 93])
def test_a_gradient_taken_in_parts_is_the_whole_batchs(rows):
    alexnet = Network(networks.alexnet(3, width=1 / 8), accelerated=False)
    rng, key = np.random.default_rng(0), jax.random.PRNGKey(0)
    x, y = rng.random((rows, 8, 8, 1), np.float32), rng.integers(3, size=rows)
    weights = initial_weights(alexnet, key, x[:2])

    def ours(params):
        return 7 * log_likelihood(alexnet, params, {}, key, (x, y))[0]

    def whole(params):
        log_p = jax.nn.log_softmax(alexnet.outputs(weights._replace(params=params), x))
        return 7 * log_p[np.arange(rows), y].sum()

    assert 2 * alexnet.cached_rows <= rows  # so there are parts
    results = (jax.jit(jax.value_and_grad(f))(weights.params) for f in (ours, whole))
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4), *results)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("name", METHODS)
def test_mixed_precision_survives_a_loss_beyond_float16(accelerator, name, precision):
    # With N / b = 75,000, both the loss and the logits' gradient are too large for float16.
    x, y = (np.concatenate([array] * 1200) for array in (X, Y))
    linear = Network(networks.mlp(3, hidden=[8]))
    method, steps = replace(METHODS[name], batch_size=4), []
    for each in "float32", precision:
        net = replace(linear, precision=each)
        (job,) = make_problems(method, net, (x, y))
        steps.append(training.step(method, net, method.init(job), job.train))
    (exact, exact_loss), (mixed, loss) = steps
    assert loss > 65_504
    assert loss != exact_loss
    np.testing.assert_allclose(loss, exact_loss, rtol=0.02)
    momenta = (
        tree_get(state.svi.optim_state, "mu") if name == "mfv" else state.momentum
        for state in (mixed, exact)
    )
    for a, b in zip(*map(jax.tree.leaves, momenta), strict=True):
        assert a.dtype == np.float32
        np.testing.assert_allclose(a, b, atol=0.05 * np.abs(b).max())


@pytest.mark.parametrize("build", [networks.alexnet, networks.resnet18])
def test_every_product_of_a_mixed_step_is_in_16_bits(accelerator, build):
    mixed, key = Network(build(width=1 / 16), "float16"), jax.random.PRNGKey(0)
    x, y = np.zeros((2, 28, 28, 1), np.float32), np.zeros(2, np.int32)
    weights = jax.eval_shape(mixed.init, key, x)

    def product_types(f):
        lines = jax.jit(f).lower(weights).as_text().splitlines()
        products = [line for line in lines if "dot_general" in line or ".convolution" in line]
        return {line.rpartition("x")[2].strip("> ") for line in products}

    def gradient(w):
        return jax.grad(lambda p: log_likelihood(mixed, p, w.state, key, (x, y))[0])(w[0])

    assert product_types(gradient) == {"f16"}
    assert product_types(lambda w: mixed.outputs(w, x)) == {"f32"}


def test_a_mixed_fit_learns_and_its_folder_remembers(tmp_path):
    mixed = fit(SGD(epochs=20), network, (X, Y), precision="bfloat16", folder=tmp_path / "fit")
    assert metrics.accuracy(mixed.predict(X), Y) > 0.7
    with pytest.raises(ValueError, match="precision is 'bfloat16' there and 'float32' here"):
        fit(SGD(epochs=20), network, (X, Y), folder=tmp_path / "fit")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seeds": 3}, "seeds is 3"),
        ({"seeds": []}, r"seeds is \[\]"),
        ({"folders": "ab"}, "one for each of the 2 seeds"),
        ({"folders": ["a", "./a"]}, "a folder of its own"),
        ({"starts": [None]}, "one for each of the 2 seeds"),
        ({"precision": "half"}, "precision is 'half'"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ValueError, match=message):
        fit_many(SGD(epochs=1), network, (X, Y), **{"seeds": [1, 2]} | change)


if __name__ == "__main__":
    places = map_together(lambda x, _: (x, jax.lax.axis_index("member")), (), [10, 11, 12], None)
    np.savez(sys.argv[1], **everything(), **{"on each device": places})
