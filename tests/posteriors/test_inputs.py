"""Inputs as users have them: tables, whole numbers, and several arrays together."""

import haiku as hk
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from simulate import logistic

from helpers import experiments, metrics, networks
from helpers.experiments import Fit
from helpers.posteriors import MFV, SGD, SGHMC, Laplace, ensemble, fit, from_weights, load

X, Y = logistic(240)
TABLE, LINEAR = pd.DataFrame(X, columns=["income", "debt"]), networks.mlp(3, hidden=())
SWAPPED = TABLE[["debt", "income"]]
IDS = np.random.default_rng(0).integers(12, size=(240, 5))
TOKENS, FIRST = {"mask": IDS > 0, "ids": IDS, "age": X[:, 0]}, IDS[:, 0] // 4


def sgd(network, inputs, labels=Y, epochs=20, **options):
    return fit(SGD(epochs=epochs), network, (inputs, labels), progress=False, **options)


def test_columns_are_matched_by_name(tmp_path):
    fitted = sgd(LINEAR, TABLE, validation=(SWAPPED, Y))
    expected = sgd(LINEAR, X, validation=(X, Y)).predict(X)
    fitted.save(tmp_path / "saved")
    near = fit(Laplace(), LINEAR, (X, Y), start=fitted, progress=False)
    assert_array_equal(near.predict(SWAPPED), near.predict(X))
    for posterior in fitted, load(tmp_path / "saved", LINEAR), ensemble([fitted, fitted]):
        for inputs in TABLE, SWAPPED, X, pd.DataFrame(X):
            assert_array_equal(posterior.predict(inputs), expected)


def test_wrapped_weights_keep_to_the_columns_given_or_first_met(tmp_path):
    fitted = sgd(LINEAR, TABLE)
    told = from_weights(LINEAR, *fitted.weights(), inputs=TABLE[:1])
    untold = from_weights(LINEAR, *fitted.weights())
    for inputs in X, TABLE:
        untold.predict(inputs)
    untold.save(tmp_path / "saved")
    for posterior in told, untold, load(tmp_path / "saved", LINEAR):
        assert_array_equal(posterior.predict(SWAPPED), fitted.predict(TABLE))
    near = fit(Laplace(), LINEAR, (X, Y), start=untold, progress=False)
    assert_array_equal(near.predict(SWAPPED), near.predict(X))
    with pytest.raises(ValueError, match="kind of input"):
        fit(Laplace(), LINEAR, (SWAPPED, Y), start=untold)
    with pytest.raises(ValueError, match="their inputs' kind"):
        ensemble([untold, sgd(LINEAR, SWAPPED)])


def test_other_columns_are_refused():
    fitted = sgd(LINEAR, TABLE)
    with pytest.raises(ValueError, match=r"columns of inputs differ .* \['age', 'debt'\]"):
        fitted.predict(TABLE.rename(columns={"debt": "age"}))
    with pytest.raises(ValueError, match="kind of input"):
        fit(Laplace(), LINEAR, (SWAPPED, Y), start=fitted)
    with pytest.raises(ValueError, match="their inputs' kind"):
        ensemble([fitted, sgd(LINEAR, X), sgd(LINEAR, SWAPPED)])


def test_whole_numbers_are_features_as_their_floats_are():
    def network(x):
        return hk.nets.MLP([8, 3])(hk.Flatten()(x))

    counts = np.round(2 * X).astype(int)
    expected = sgd(network, 1.0 * counts).predict(1.0 * counts)
    assert_allclose(sgd(network, counts).predict(counts), expected, atol=1e-6)


def test_a_model_of_whole_numbers_takes_floats_and_the_reverse():
    counts = np.round(2 * X).astype(int)
    whole, real = sgd(LINEAR, counts), sgd(LINEAR, 1.0 * counts)
    assert_allclose(whole.predict(X), real.predict(X), atol=1e-6)
    assert_array_equal(real.predict(counts), real.predict(1.0 * counts))
    tokens = sgd(embed, TOKENS, FIRST)
    assert_array_equal(tokens.predict(TOKENS | {"ids": 1.0 * IDS}), tokens.predict(TOKENS))


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, lambda x: np.tile(x, 40)])
def test_uint8_indicators_are_not_pixels(form):
    flags, floats = form(np.uint8(X > 0)), form(np.float32(X > 0))
    fitted = sgd(LINEAR, flags)
    expected = sgd(LINEAR, floats).predict(floats)
    for posterior in fitted, from_weights(LINEAR, *fitted.weights()):
        assert_allclose(posterior.predict(flags), expected, atol=1e-6)
        assert_array_equal(posterior.predict(0 * flags), posterior.predict(0 * floats))


def test_uint8_counts_are_not_pixels_and_flattened_images_are():
    counts = np.random.default_rng(0).poisson(1, (240, 100))
    assert_array_equal(
        sgd(LINEAR, np.uint8(counts)).predict(counts), sgd(LINEAR, counts).predict(counts)
    )
    pixels = np.random.default_rng(0).integers(256, size=(240, 49), dtype=np.uint8)
    expected = sgd(LINEAR, pixels / 255).predict(pixels / 255)
    assert_allclose(sgd(LINEAR, pixels).predict(pixels), expected, atol=1e-6)


def test_uint8_rows_that_could_be_pixels_or_counts_are_refused_by_bare_weights():
    with pytest.raises(ValueError, match="uint8, but do not look like images"):
        from_weights(LINEAR, *sgd(LINEAR, X).weights()).predict(np.uint8([[3, 20]]))


def test_pixels_up_to_255_are_refused_by_a_model_of_pixels_up_to_1():
    images = np.random.default_rng(0).random((240, 8, 8, 1))
    fitted = sgd(LINEAR, images)
    fitted.predict(3 * images)
    fitted.predict(np.where(images == images.max(), 120, images))
    for inputs in 255 * images, (255 * images).astype(int):
        with pytest.raises(ValueError, match="like pixels from 0 to 255"):
            fitted.predict(inputs)


def test_sparse_inputs_are_called_sparse():
    with pytest.raises(ValueError, match=r"sparse matrix.*toarray"):
        sgd(LINEAR, sparse.csr_matrix(X))


def test_labels_may_be_text(tmp_path):
    words = pd.Series(np.array(["ash", "elm", "oak"])[Y])
    fitted = sgd(LINEAR, X, words, validation=(X[:9], words[:9]))
    assert_array_equal(fitted.predict(X), sgd(LINEAR, X, validation=(X[:9], Y[:9])).predict(X))
    fitted.save(tmp_path / "saved")
    assert load(tmp_path / "saved", LINEAR).classes == ("ash", "elm", "oak")
    with pytest.raises(ValueError, match="name 2 classes"):
        sgd(LINEAR, X, words.replace("oak", "elm"))
    with pytest.raises(ValueError, match=r"labels\[7\] is (nan|None)"):
        sgd(LINEAR, X, words.where(words.index != 7))


@pytest.mark.parametrize("large", [2**31, np.uint64(2**63), 1e39])
def test_numbers_that_would_wrap_or_overflow_are_refused(large):
    with pytest.raises(ValueError, match=r"Row 1 of train inputs .* beyond \w+32"):
        sgd(LINEAR, np.array([[0, 1], [large, 1]], np.array(large).dtype), [0, 1])


def embed(batch):
    h = hk.Embed(12, 4)(batch["ids"]) * batch["mask"][..., None]
    return hk.Linear(3)(jnp.concatenate([hk.Flatten()(h), batch["age"][:, None]], axis=1))


def test_a_dictionary_of_arrays_works_with_every_method(tmp_path):
    start = sgd(embed, TOKENS, FIRST, 40, validation=(TOKENS, FIRST), folder=tmp_path / "fit")
    for method in MFV(epochs=2, step_size=1e-3), SGHMC(epochs=2, step_size=1e-5), Laplace():
        posterior = fit(method, embed, (TOKENS, FIRST), start=start, progress=False)
        assert metrics.accuracy(posterior.predict(TOKENS), FIRST) > 0.85
    start.save(tmp_path / "saved")
    for same in load(tmp_path / "saved", embed), from_weights(embed, *start.weights()):
        assert_array_equal(same.predict(TOKENS), start.predict(TOKENS))
    with pytest.raises(ValueError, match=r"training inputs were .* at 'mask'"):
        start.predict({"ids": IDS})
    with pytest.raises(ValueError, match=r"rows\. Give each one per example"):
        start.predict(TOKENS | {"ids": IDS[:9]})


def test_a_tuple_is_several_arrays_unless_it_has_one_for_each_label(path):
    expected = sgd(LINEAR, X).predict(X)
    assert_array_equal(sgd(LINEAR, tuple(X)).predict(tuple(X[:2])), expected[:2])
    pair = X[:, :1], X[:, 1]
    joined = sgd(lambda x: hk.Linear(3)(jnp.column_stack(x)), pair)
    assert_allclose(joined.predict(pair), expected, atol=1e-6)


def test_compare_takes_several_arrays_and_hands_them_on(tmp_path):
    def same(network, train, *, seed, start):
        assert train[0].keys() == TOKENS.keys()
        return start

    fits = [Fit(SGD(epochs=40, step_size=1e-3, batch_size=80)), Fit(same, from_sgd=True)]
    train, test = (TOKENS, FIRST), (TOKENS | {"age": -X[:, 0]}, FIRST)
    run = experiments.compare(embed, train, test, {"again": test}, tmp_path, n_cal=100, fits=fits)
    assert run.coverage["accuracy"].min() > 0.85
