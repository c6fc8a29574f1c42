"""What all the methods share: the interface, batch norm, bad input, divergence and resuming."""

import json
from dataclasses import replace

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from interrupting import interrupted
from simulate import logistic

from helpers import metrics, networks
from helpers.posteriors import MFV, SGD, SGHMC, Laplace, ensemble, fit
from helpers.posteriors.batch_norm import with_own_statistics
from helpers.posteriors.network import Network
from helpers.posteriors.weights import Weights

X, Y = logistic(240)
LINEAR = networks.mlp(3, hidden=())
TRAINED = {
    "sgd": SGD(epochs=20),
    "mfv": MFV(epochs=20, step_size=0.05, draws=4, validate_every=3),
    "sghmc": SGHMC(epochs=20, step_size=1e-3, burn_in_epochs=4, cycle_epochs=8, sample_every=4),
}


def batch_norm(x, is_training):
    h = hk.BatchNorm(True, True, 0.9)(hk.Linear(8)(x), is_training)
    h = hk.dropout(hk.next_rng_key(), 0.1, h) if is_training else h
    return hk.Linear(3)(jax.nn.relu(h))


@pytest.fixture(scope="module")
def fitted():
    each = {name: fit(m, batch_norm, (X, Y), progress=False) for name, m in TRAINED.items()}
    other = fit(TRAINED["sgd"], batch_norm, (X, Y), seed=1, progress=False)
    laplace = fit(Laplace(link="mc", draws=4), batch_norm, (X, Y), start=other, progress=False)
    return each | {"ens": ensemble([each["sgd"], other]), "laplace": laplace}


@pytest.mark.parametrize(
    ("name", "count"), [("sgd", 1), ("ens", 2), ("mfv", 4), ("sghmc", 4), ("laplace", 4)]
)
def test_every_method_predicts_alike(fitted, name, count):
    posterior = fitted[name]
    probs, samples = posterior.predict(X), posterior.predict_samples(X)
    assert (posterior.method, probs.dtype, samples.shape) == (name, np.float64, (count, 240, 3))
    assert len(np.unique(samples[:, 0, 0])) == count
    np.testing.assert_allclose(probs, samples.mean(axis=0))
    assert metrics.accuracy(probs, Y) > 0.7
    np.testing.assert_allclose(posterior.predict(X[7:8]), probs[7:8], atol=1e-5)  # no batch-mates


@pytest.mark.parametrize("name", ["ens", "mfv", "sghmc"])
def test_each_sample_has_the_statistics_of_its_own_weights(fitted, name):
    for s in range(len(fitted[name])):
        params, state = fitted[name].weights(s)
        h = X @ params["linear"]["w"] + params["linear"]["b"]
        mean, variance = (state[f"batch_norm/~/{m}_ema"]["average"][0] for m in ("mean", "var"))
        np.testing.assert_allclose((h.mean(axis=0) - mean) / h.std(axis=0), 0, atol=0.03)
        np.testing.assert_allclose(variance, h.var(axis=0), rtol=0.05)


@pytest.mark.parametrize(("name", "distinct"), [("mfv", 1), ("sghmc", 4)])
def test_statistics_as_the_papers_library_keeps_them(name, distinct):
    settings = replace(TRAINED[name], statistics_batches=0)
    posterior = fit(settings, batch_norm, (X, Y), progress=False)
    states = [posterior.weights(s)[1]["batch_norm/~/mean_ema"] for s in range(4)]
    assert len({float(state["average"][0, 0]) for state in states}) == distinct
    assert states[-1]["counter"] >= 60  # updated at every step


def test_state_that_is_not_batch_norms_is_kept():
    def random_features(x, is_training):
        def draw(shape, dtype):
            return jax.random.normal(hk.next_rng_key(), shape)

        return batch_norm(x @ hk.get_state("projection", (2, 5), init=draw), is_training)

    network = Network(random_features)
    weights = network.init(jax.random.key(5), X)
    state = with_own_statistics(network, weights, X[None]).state
    np.testing.assert_array_equal(state["~/projection"], weights.state["~/projection"])


def test_scaled_weights_are_normalised_alike():
    def scaled(x, is_training):
        w = hk.get_parameter("w", (), init=jnp.ones)
        return hk.BatchNorm(False, False, 0.9)(w * x, is_training)

    network, x = Network(scaled), jnp.array([[1.0], [3.0]])
    one = with_own_statistics(network, network.init(jax.random.key(0), x), x[None])
    stale = Weights({"~/w": jnp.array(10.0)}, one.state)
    ten = with_own_statistics(network, stale, x[None])
    for weights, expected in (one, [-1, 1]), (ten, [-1, 1]), (stale, [8, 28]):
        np.testing.assert_allclose(network.outputs(weights, x)[:, 0], expected, atol=1e-3)


def behind_zeros(h):
    return hk.Linear(3, w_init=jnp.zeros)(h)


def batch_norm_only(x):
    return hk.BatchNorm(True, True, 0.9)(x, is_training=True)


def noise(shape):
    return jax.random.normal(hk.next_rng_key(), shape)


def test_dropout_is_noticed_though_it_leaves_the_first_row_alone():
    with pytest.raises(ValueError, match="is random"):
        fit(SGD(epochs=1), always_dropout, (np.vstack([[0, 0], X[1:]]), Y))


def always_dropout(x):
    return behind_zeros(hk.dropout(hk.next_rng_key(), 0.1, x))


def test_noise_that_is_switched_off_at_test_time_is_allowed():
    def network(x, is_training):
        return hk.Linear(3)(x + is_training * 0.1 * noise(x.shape))

    assert metrics.accuracy(fit(SGD(epochs=20), network, (X, Y)).predict(X), Y) > 0.7


def plain(x):
    return hk.Linear(3)(x) + hk.get_parameter("odd/name", (), init=jnp.zeros)


@pytest.mark.parametrize(
    "network",
    [
        hk.transform(plain),
        hk.without_apply_rng(hk.transform(plain)),
        hk.transform_with_state(plain),
        hk.without_apply_rng(hk.transform_with_state(plain)),
        lambda x, *, training: plain(x),
    ],
)
def test_every_form_of_haiku_network_gives_the_same_fit(network):
    ours, reference = (fit(SGD(epochs=2), n, (X, Y), progress=False) for n in (network, plain))
    np.testing.assert_array_equal(ours.predict(X), reference.predict(X))


def test_pixels_are_scaled_and_a_column_of_labels_works():
    pixels = np.uint8(np.clip(128 + 40 * X, 0, 255))[:, None, :, None]
    raw = fit(SGD(epochs=2), LINEAR, (pixels, Y[:, None]), progress=False)
    scaled = fit(SGD(epochs=2), LINEAR, ((pixels / 255).tolist(), Y), progress=False)
    np.testing.assert_allclose(raw.predict(pixels), scaled.predict(pixels / 255), atol=1e-6)
    with pytest.raises(ValueError, match="training inputs were uint8"):
        raw.predict(pixels.astype(float))
    with pytest.raises(ValueError, match="like pixels from 0 to 255"):
        scaled.predict(pixels.tolist())


def test_tokens_and_mixed_tables_are_inputs_too():
    def embed(tokens):
        return hk.Embed(3, 3)(tokens[:, 0])

    table = pd.DataFrame({"is_one": Y == 1, "is_two": 1.0 * (Y == 2)})
    for network, inputs in (embed, Y[:, None]), (LINEAR, table):
        sgd = fit(SGD(epochs=100), network, (inputs, Y), progress=False)
        assert metrics.accuracy(sgd.predict(inputs), Y) == 1


@pytest.mark.parametrize("name", TRAINED)
def test_double_precision_mode_leaves_the_network_in_single(name):
    def convolution(x):
        return hk.Linear(3)(hk.Conv1D(4, 2, padding="VALID")(x[..., None])[:, 0])

    was = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    try:
        posterior = fit(TRAINED[name], convolution, (X, Y), progress=False)
        assert metrics.accuracy(posterior.predict(X), Y) > 0.7
    finally:
        jax.config.update("jax_enable_x64", was)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "sgd"}, "method is 'sgd'"),
        ({"method": Laplace()}, "start=fit"),
        ({"network": "mlp"}, "network is 'mlp'"),
        ({"network": lambda x: hk.Linear(1)(x)}, "even when there are only two"),
        ({"network": lambda x: jax.nn.softmax(hk.Linear(3)(x))}, "Remove its softmax"),
        ({"network": lambda x, fitting=True: batch_norm(x, fitting)}, "named is_training"),
        ({"network": lambda x: behind_zeros(batch_norm_only(x))}, "depends on the others"),
        ({"network": always_dropout}, "is random"),
        ({"network": lambda x: behind_zeros(x + noise(()))}, "is random"),
        ({"network": lambda x: (plain(x), x)}, "only the logits"),
        ({"train": X}, r"must be \(inputs, labels\)"),
        ({"train": (X, Y + 1)}, r"train labels\[\d+\] is 3"),
        ({"train": (X, Y[:5])}, "there are 240 rows"),
        ({"train": (np.where(X > 2, np.nan, X), Y)}, r"Row \d+ of train inputs holds NaN"),
        ({"validation": (X[:, :1], Y)}, r"validation inputs are float32, each of shape \(1,\)"),
        ({"seed": 1.5}, "seed is 1.5"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(ValueError, match=message):
        fit(**{"method": SGD(epochs=1), "network": LINEAR, "train": (X, Y)} | change)


def test_bad_start(fitted):
    with pytest.raises(ValueError, match="another network"):
        fit(Laplace(), LINEAR, (X, Y), start=fitted["sgd"])
    with pytest.raises(ValueError, match="must be one network"):
        fit(Laplace(), batch_norm, (X, Y), start=fitted["ens"])


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("sgd", "epochs", 0),
        ("sgd", "epochs", None),
        ("sgd", "batch_size", 0),
        ("sghmc", "burn_in_epochs", -1),
        ("sgd", "momentum", 1),
        ("sgd", "step_size", -1.0),
        ("mfv", "initial_sigma", 0),
        ("mfv", "draws", 2.5),
        ("sghmc", "friction", 1.5),
        ("sghmc", "epochs", 7),
    ],
)
def test_bad_settings(name, field, value):
    with pytest.raises(ValueError, match=f"{field} is {value}"):
        replace(TRAINED[name], **{field: value})


@pytest.mark.parametrize("name", TRAINED)
def test_divergence_names_the_method_the_step_and_the_mend(name, tmp_path):
    message = rf"{name.upper()} \(seed 3\) diverged: .* at step [1-9],.*step_size.*new folder"
    with pytest.raises(FloatingPointError, match=message):
        fit(replace(TRAINED[name], step_size=1e37), LINEAR, (X, Y), seed=3, folder=tmp_path)
    assert not list(tmp_path.rglob("*.npz"))


@pytest.mark.parametrize("name", TRAINED)
def test_an_interrupted_fit_resumes_to_the_same_bits(name, tmp_path):
    def go(folder):
        options = {"validation": logistic(60, seed=1), "folder": folder, "progress": False}
        return fit(TRAINED[name], batch_norm, (X, Y), **options)

    with interrupted("checkpoint.npz", 10):
        go(tmp_path)
    with np.load(tmp_path / "checkpoint.npz") as arrays:
        saved = json.loads(arrays["history"].item())
    resumed, loaded, whole = go(tmp_path), go(tmp_path), go(None)
    assert resumed.history[:10] == saved  # the timings too, so those epochs were not repeated
    assert loaded.history == resumed.history
    assert [row["loss"] for row in resumed.history] == [row["loss"] for row in whole.history]
    for posterior in resumed, loaded:
        np.testing.assert_array_equal(posterior.predict_samples(X), whole.predict_samples(X))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": SGD(epochs=2)}, "settings.epochs is 1 there and 2 here"),
        ({"seed": 1}, "seed is 0 there and 1 here"),
        ({"train": (X, Y[::-1])}, "data is"),
        ({"network": networks.mlp(3, hidden=[2])}, "shapes"),
    ],
)
def test_a_folder_is_for_one_fit(tmp_path, change, message):
    first = {"method": SGD(epochs=1), "network": LINEAR, "train": (X, Y), "folder": tmp_path}
    fit(**first)
    with pytest.raises(ValueError, match=message):
        fit(**first | change)


@pytest.mark.parametrize("name", TRAINED)
def test_a_second_fit_of_the_same_shapes_compiles_nothing(name, path, caplog):
    def fit_and_predict(seed):
        data = {"train": logistic(240, seed=seed), "validation": logistic(60, seed=seed)}
        fit(TRAINED[name], batch_norm, **data, seed=seed, progress=False).predict(X)

    fit_and_predict(1)
    with jax.log_compiles():
        fit_and_predict(2)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(X)
        assert "Compiling" in caplog.text  # so a compilation would have shown


@pytest.mark.parametrize("method", [MFV(epochs=40), SGHMC(epochs=40, burn_in_epochs=20)])
def test_the_default_steps_learn(method):
    assert metrics.accuracy(fit(method, LINEAR, (X, Y), progress=False).predict(X), Y) > 0.7


def test_progress_shows_the_time_left_on_stderr(capsys):
    fit(SGD(epochs=2), LINEAR, (X, Y))
    out, err = capsys.readouterr()
    assert out == ""
    assert "SGD (seed 0)" in err
    assert "6/6 [" in err
    assert "<00:00" in err
    fit(SGD(epochs=2), LINEAR, (X, Y), progress=False)
    assert capsys.readouterr() == ("", "")
