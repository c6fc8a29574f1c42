"""`compare` returns no stale table, no leak, and no finding about a model at chance."""

from dataclasses import replace
from functools import partial

import haiku as hk
import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from simulate import logistic

from helpers import conformal, experiments, results
from helpers._core.rows import copies_by_labels
from helpers.experiments import Fit
from helpers.posteriors import MFV, SGD, SGHMC, Laplace, from_weights

X, Y = logistic(700)
TRAIN, TEST = (X[:400], Y[:400]), (X[400:], Y[400:])
ONE_SGD = [Fit(SGD(epochs=4, step_size=1e-4))]


def network(x):
    return hk.Linear(3)(x)


def compare(out, **changes):
    given = {"network": network, "train": TRAIN, "test": TEST, "shifted": {}, "fits": ONE_SGD}
    return experiments.compare(out=out, **given | {"n_cal": 100, "progress": False} | changes)


def test_fits_that_are_written_out_are_those_that_compare_would_choose(tmp_path):
    methods = MFV(epochs=4), SGHMC(epochs=8), Laplace()
    fits = [Fit(SGD(epochs=4), seeds=(1, 2))]
    fits += [Fit(method, from_sgd=True, seeds=(1, 2)) for method in methods]
    chosen = compare(tmp_path / "chosen", fits=None, epochs=4, seeds=2)
    written = compare(tmp_path / "written", fits=fits)
    assert written.manifest["settings"] == chosen.manifest["settings"]
    assert written.coverage.equals(chosen.coverage)
    assert chosen.manifest["settings"]["fits"][1]["settings"]["batch_size"] == 360 // 25
    seeds = chosen.coverage.groupby("method")["train_seeds"].max().to_dict()
    assert seeds == {"sgd": 2, "ens": 1, "mfv": 2, "sghmc": 2, "laplace": 2}


def test_an_edited_method_or_score_is_run_again_and_nothing_else_is(tmp_path):
    def mine(network, train, *, seed, start):
        params = jax.tree.map(lambda w: options["sign"] * w, start.weights()[0])
        return from_weights(network, params)

    def doubt(p):
        return np.abs(p - centre)

    def table(out):
        return compare(out, fits=[*ONE_SGD, Fit(mine, from_sgd=True)], scores=[doubt]).coverage

    def written(job):
        return (tmp_path / f"run/predictions/{job}-default-1.npz").stat().st_mtime_ns

    options, centre = {"sign": -1}, 1
    first, sgd = table(tmp_path / "run"), written("sgd")
    (tmp_path / "run/figures").mkdir()
    for name in "summary.csv", "notes.txt":
        (tmp_path / "run/figures" / name).touch()

    options["sign"] = 1
    second, own = table(tmp_path / "run"), written("mine")
    assert second.equals(table(tmp_path / "fresh"))
    assert not second.equals(first)
    assert [path.name for path in (tmp_path / "run/figures").iterdir()] == ["notes.txt"]

    centre = 0.5
    third = table(tmp_path / "run")
    assert third.equals(table(tmp_path / "fresher"))
    assert not third.equals(second)
    assert (written("sgd"), written("mine")) == (sgd, own)


def test_a_first_run_with_a_score_of_ones_own_deletes_none_of_the_users_files(tmp_path):
    (tmp_path / "figures").mkdir()
    paths = [tmp_path / "figures/accuracy.png", tmp_path / "outliers.csv"]
    for path in paths:
        path.write_text("mine")
    compare(tmp_path, scores=[np.negative])
    assert [path.read_text() for path in paths] == ["mine", "mine"]


def test_added_dropout_is_another_network(tmp_path):
    def dropping(x, is_training, rate):
        return network(hk.dropout(hk.next_rng_key(), rate, x) if is_training else x)

    compare(tmp_path, network=partial(dropping, rate=0.1))
    with pytest.raises(ValueError, match="another network: this one's outputs in training differ"):
        compare(tmp_path, network=partial(dropping, rate=0.2))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"test": TRAIN}, "400 of the 400 rows of test are also in train"),
        ({"test": (X[350:][::-1], Y[350:][::-1])}, "50 of the 350 rows of test are also in train"),
        ({"validation": (X[400:450], Y[400:450])}, "50 of the 300 .* also in validation"),
        ({"train": (X[:400] > 0, Y[:400]), "test": (X[:300] > 0, Y[:300])}, "also in train"),
        ({"train": (1000 * X[:400], Y[:400])}, "not of order 1"),
        ({"shifted": {"a": (*TEST, np.arange(300)[::-1])}}, "index of shifted 'a'"),
    ],
)
def test_leaks_and_raw_inputs_are_refused_before_any_training(tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        compare(tmp_path, **change)
    assert not list(tmp_path.iterdir())


def test_rows_that_repeat_by_chance_are_no_leak(tmp_path):
    run = compare(tmp_path, train=(X[:400] > 0, Y[:400]), test=(X[400:] > 0, Y[400:]))
    assert run.coverage["accuracy"].min() > 0.5


def test_copies_of_calibration_rows_are_found_or_given(tmp_path):
    x, y = TEST
    some = np.random.default_rng(0).permutation(300)[:150]
    shifted = {
        "shorter": (2 * x[5:-1], y[5:-1]),
        "a subgroup": (x[x[:, 0] > 0], y[x[:, 0] > 0]),
        "sampled": (2 * x[some], y[some], some),
        "elsewhere": logistic(90, seed=5),
    }
    run = compare(tmp_path, shifted=shifted)
    index = {p.dataset: p.index for p in run.predictions()}
    assert_array_equal(index["shorter"], np.arange(5, 299))
    assert_array_equal(index["a subgroup"], np.flatnonzero(x[:, 0] > 0))
    assert_array_equal(index["sampled"], some)
    tested = dict(zip(run.coverage["dataset"], run.coverage["n_test"], strict=True))
    splits = [conformal.calibration_split(300, 100, seed)[1] for seed in range(1, 101)]
    for name in "shorter", "sampled":
        assert tested[name] == round(np.mean([np.isin(index[name], rows).sum() for rows in splits]))
    assert tested["elsewhere"] == 90
    with pytest.raises(ValueError, match="other data: the index of shifted 'sampled'"):
        compare(tmp_path, shifted=shifted | {"sampled": shifted["sampled"][:2]})

    clean, shorter = (replace(p, index=None) for p in list(run.predictions())[:2])
    assert set(results.coverage_table([clean, shorter], n_cal=100)["n_test"]) == {200, 196}


def test_labels_in_a_pattern_are_not_taken_for_copies():
    in_turn, by_class = np.arange(600) % 3, np.arange(600) // 200
    assert (copies_by_labels(in_turn[:90], in_turn) == -1).all()
    assert (copies_by_labels(by_class[180:220], by_class) == -1).all()
    assert_array_equal(copies_by_labels(by_class[:-1], by_class), np.arange(599))


def test_labels_may_be_text(tmp_path):
    names = np.array(["ash", "elm", "oak"])
    run = compare(
        tmp_path / "text", train=(X[:400], names[Y[:400]]), test=(X[400:], names[Y[400:]])
    )
    assert run.coverage.equals(compare(tmp_path / "numbers").coverage)
    assert run.manifest["data"]["class_names"] == ["ash", "elm", "oak"]


def test_a_fit_at_chance_stops_the_run_and_leaves_no_table(tmp_path):
    def dead(x):
        return network(jax.nn.relu(hk.Linear(4)(x) - 100))

    for _ in range(2):
        with pytest.raises(FloatingPointError, match=r"SGD \(seed 1\) is at chance"):
            compare(tmp_path, network=dead)
    assert not (tmp_path / "coverage.csv").exists()


def test_the_books_experiments_keep_the_papers_choices():
    for name, scales in experiments.scales.SCALES.items():
        for scale in scales:
            fits = experiments.settings(name, scale).fits
            of = {fit.name: fit.method for fit in fits if fit.variant == "default"}
            assert (of["laplace"].prior_precision, of["laplace"].link) == (1, "probit")
            if scale != "full":  # It has only SGD and LAPLACE.
                assert of["sghmc"].keep_adapting
                assert of["mfv"].scale_step_size != MFV.scale_step_size


@pytest.mark.parametrize("scale", ["laptop", "overnight"])
def test_cifar10s_long_steps_never_restart(scale):
    (chain,) = (f.method for f in experiments.settings("cifar10", scale).fits if f.name == "sghmc")
    assert chain.burn_in_epochs + chain.cycle_epochs == chain.epochs
