"""Columns are matched by name, and labels may be names, wherever probabilities are taken."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from simulate import classifier

from helpers import audit, conformal, metrics, results

P, Y = classifier(400, classes=3)
NAMES = np.array(["low", "mid", "high"])
TABLE = pd.DataFrame(P, columns=NAMES)
MOVED = TABLE[["high", "low", "mid"]]


@pytest.mark.parametrize("score", ["thr", "aps"])
def test_every_predictor_matches_columns_by_name(score, tmp_path):
    plain = conformal.calibrate(P, Y, 0.1, score)
    conformal.calibrate(TABLE, Y, 0.1, score).save(tmp_path / "saved")
    for named in (
        conformal.load(tmp_path / "saved"),
        conformal.calibrate(TABLE, NAMES[Y], 0.1, score),
        conformal.calibrate(P, pd.Categorical(NAMES[Y]), 0.1, score, classes=NAMES),
    ):
        assert named.names == ("low", "mid", "high")
        for make in lambda fitted: fitted, conformal.by_class, conformal.online:
            assert_array_equal(make(named).predict(MOVED, 0), make(plain).predict(P, 0))
        ones = np.ones(400)
        weighted = conformal.for_covariate_shift(named, ones)
        assert_array_equal(weighted.predict(MOVED, 0, weights=ones), plain.predict(P, 0))
        replayed = conformal.online(named).replay(MOVED, NAMES[Y], 0)[0]
        assert_array_equal(replayed, conformal.online(plain).replay(P, Y, 0)[0])
        shares = pd.Series({"high": 9.0, "low": 1.0, "mid": 2.0})
        expected = conformal.for_label_shift(plain, [1, 2, 9]).thresholds
        assert_array_equal(conformal.for_label_shift(named, shares).thresholds, expected)
        with pytest.raises(ValueError, match=r"columns of probs differ .* \['mid', 'middle'\]"):
            named.predict(TABLE.rename(columns={"mid": "middle"}))


def test_numbered_columns_are_those_classes_in_any_order():
    sets = conformal.calibrate(P, Y, 0.1, "thr").predict(P)
    shuffled = pd.DataFrame(P)[[2, 0, 1]]
    assert_array_equal(conformal.calibrate(shuffled, Y, 0.1, "thr").predict(shuffled), sets)
    assert metrics.accuracy(shuffled.set_axis([2.0, 0.0, 1.0], axis=1), Y) == metrics.accuracy(P, Y)
    from_one = conformal.calibrate(P, Y + 1, 0.1, "thr", classes=[1.0, 2.0, 3.0])
    assert_array_equal(from_one.predict(P), sets)


def test_a_label_that_is_a_number_means_the_same_in_every_batch():
    table, rows = pd.DataFrame(P, columns=[1, 2, 3]), Y > 0
    assert metrics.accuracy(table[rows], Y[rows]) == metrics.accuracy(P[rows], Y[rows])


def test_shift_weights_match_columns_by_name():
    assert_allclose(conformal.label_shift_weights(TABLE, NAMES[Y], MOVED), 1)
    rng = np.random.default_rng(0)
    old, new = (
        pd.DataFrame({"age": rng.normal(mean, 10, 4000), "mass": rng.normal(26, 4, 4000)})
        for mean in (50, 55)
    )
    weight = conformal.covariate_shift_weights(old, new[["mass", "age"]])
    assert np.abs(np.log(weight(old[["mass", "age"]])) - (old["age"] - 52.5) / 20).mean() < 0.05


def test_metrics_take_names():
    assert metrics.nll(MOVED, NAMES[Y]) == metrics.nll(P, Y)
    sets = pd.DataFrame(P > 0.2, columns=NAMES)[["high", "low", "mid"]]
    assert metrics.coverage(sets, NAMES[Y]) == metrics.coverage(P > 0.2, Y)
    assert metrics.disagreement([TABLE, MOVED]).max() < 1e-12


@pytest.mark.parametrize("labels", [Y, NAMES[Y]])
def test_a_shifted_table_is_matched_to_the_clean_one(labels):
    clean = results.Predictions(method="m", probs=TABLE, labels=labels)
    same = results.Predictions(method="m", probs=MOVED, labels=labels, dataset="same", severity=1)
    table = results.coverage_table([clean, same], n_cal=100, scores=["thr"])
    figures = table.set_index("dataset")[["n_test", "accuracy", "coverage", "size"]]
    assert_array_equal(figures.loc["same"], figures.loc["clean"])


def test_a_label_that_names_no_column_is_pointed_at():
    with pytest.raises(ValueError, match=r"labels\[1\] is 'Mid', but the classes are \('low'"):
        conformal.calibrate(TABLE[:2], ["low", "Mid"], 0.5)
    with pytest.raises(ValueError, match="2 classes, but probs has 3"):
        conformal.calibrate(P, Y, 0.1, classes=["low", "mid"])


def test_an_unnamed_array_is_not_guessed_to_follow_numbers_that_are_out_of_order():
    with pytest.raises(ValueError, match="order of its columns is in doubt"):
        audit.from_arrays(P, Y, classes=["2", "0", "1"], shifted={"new": P})


class TensorWithGradients:
    """A stand-in for PyTorch's, which NumPy can read only once it is detached."""

    def __init__(self, values, is_attached=True):
        self.values, self.dtype, self.is_attached = values, "torch.float64", is_attached

    def detach(self):
        return TensorWithGradients(self.values, is_attached=False)

    def cpu(self):
        return self

    def __array__(self, dtype=None, copy=None):
        if self.is_attached:
            raise RuntimeError("Can't call numpy() on Tensor that requires grad.")
        return self.values


def test_tensors_are_read_and_sparse_matrices_are_named():
    tensors = TensorWithGradients(P), TensorWithGradients(Y)
    assert conformal.calibrate(*tensors, 0.1) == conformal.calibrate(P, Y, 0.1)
    assert audit.from_arrays(*tensors) == audit.from_arrays(P, Y)
    with pytest.raises(ValueError, match=r"sparse matrix.*toarray"):
        conformal.calibrate(sparse.csr_matrix(P), Y, 0.1)


def test_the_audit_takes_a_bfloat16_softmax_that_was_saved_as_float32(tmp_path):
    e = np.exp(3 * np.random.default_rng(0).normal(size=(400, 10))).astype(jnp.bfloat16)
    probs = np.float32(e / e.sum(axis=1, keepdims=True))
    assert np.abs(probs.sum(axis=1) - 1).max() > 0.005
    np.savez(tmp_path / "saved.npz", probs=probs, labels=Y)
    pd.DataFrame(probs).add_prefix("p").assign(label=Y).to_csv(tmp_path / "saved.csv", index=False)
    expected = conformal.calibrate(probs, Y, 0.5, "thr").threshold
    for name in "saved.npz", "saved.csv":
        found = audit.from_files(tmp_path / name, alpha=0.5).sets["thr"]["threshold"]
        assert found == pytest.approx(expected, abs=1e-7)
