"""The whole comparison on a user's arrays, network, method and score."""

import shutil
from dataclasses import replace
from functools import partial

import haiku as hk
import jax
import numpy as np
import pytest
from interrupting import interrupted
from numpy.testing import assert_allclose, assert_array_equal
from simulate import logistic

from helpers import conformal, experiments, posteriors, results
from helpers.experiments import Fit
from helpers.posteriors import MFV, SGD, Laplace

TRAIN, TEST, OTHER = logistic(400), logistic(300, seed=1), logistic(150, seed=2)
NOISY = TEST[0] + np.random.default_rng(0).normal(size=TEST[0].shape), TEST[1]
SHIFTED = {("noise", 2): NOISY, "other site": OTHER}
ONE_SGD = [Fit(SGD(epochs=4, batch_size=14))]


def network(x, activation=jax.nn.relu):
    return hk.nets.MLP([8, 3], activation=activation)(x)


def compare(out, **changes):
    given = {"network": network, "train": TRAIN, "test": TEST, "shifted": SHIFTED, "out": out}
    return experiments.compare(**given | {"epochs": 4, "n_cal": 100, "progress": False} | changes)


@pytest.fixture(scope="module")
def five(tmp_path_factory):
    return compare(tmp_path_factory.mktemp("five"))


def test_all_five_posteriors_learn_and_their_conformal_sets_cover(five):
    table = five.coverage
    assert list(table["method"].unique()) == ["sgd", "ens", "mfv", "sghmc", "laplace"]
    assert len(table) == 5 * 3 * 2 * 3
    clean = table.query("dataset == 'clean' and set != 'cred'")
    assert clean["accuracy"].min() > 0.7
    assert_allclose(clean["coverage"], 1 - clean["alpha"], atol=0.02)
    # Copies of the calibration rows are not tested; rows from elsewhere all are.
    tested = dict(zip(table["dataset"], table["n_test"], strict=True))
    assert tested == {"clean": 200, "noise": 200, "other site": 150}
    assert (five.manifest["data"]["n_train"], five.manifest["data"]["n_validation"]) == (360, 40)
    assert five.caption == "Your data. Shift: noise, other site."


def test_the_steps_are_recorded_and_the_test_data_play_no_part(five, tmp_path):
    steps = five.manifest["step_sizes"]
    used = [fit["settings"].get("step_size") for fit in five.manifest["settings"]["fits"]]
    assert used == [*(steps[f"{m}-default"]["chosen"] for m in ("sgd", "mfv", "sghmc")), None]
    assert len(steps["sgd-default"]["tried"]) >= 3
    other = compare(tmp_path, test=(OTHER[0], OTHER[1][::-1]), shifted={}, fits=ONE_SGD)
    assert other.manifest["step_sizes"]["sgd-default"] == steps["sgd-default"]


def test_the_predictions_are_what_fitting_by_hand_gives(tmp_path):
    run = compare(tmp_path, validation=OTHER, fits=ONE_SGD)
    chosen = replace(
        ONE_SGD[0].method, step_size=run.manifest["step_sizes"]["sgd-default"]["chosen"]
    )
    sgd = posteriors.fit(chosen, network, TRAIN, validation=OTHER, seed=1, progress=False)
    for saved, (x, _) in zip(run.predictions(), [TEST, NOISY, OTHER], strict=True):
        assert_array_equal(saved.probs, sgd.predict(x))


def test_inputs_ten_times_too_large_still_get_a_step_that_learns(tmp_path):
    train, test = ((10 * x, y) for x, y in (TRAIN, TEST))
    run = compare(tmp_path, train=train, test=test, shifted={}, fits=ONE_SGD)
    assert run.coverage["accuracy"].min() > 0.65
    assert run.manifest["step_sizes"]["sgd-default"]["chosen"] < 0.038 / 360


@pytest.mark.parametrize(("falls", "rung"), [([], 0), ([True], 1)])
def test_a_step_at_which_the_chain_collapses_is_passed_over(tmp_path, monkeypatch, falls, rung):
    reports = iter(falls)
    monkeypatch.setattr(posteriors.collapse, "has_collapsed", lambda *_, **__: next(reports, False))
    monkeypatch.setattr(experiments.steps, "_ACCURACY_TO_SPARE", 0.5)
    chain = Fit(posteriors.SGHMC(epochs=2, batch_size=14), from_sgd=True)
    steps = compare(tmp_path, fits=[*ONE_SGD, chain]).manifest["step_sizes"]["sghmc-default"]
    assert steps["chosen"] == steps["tried"][rung]["step_size"] == [0.003, 0.001][rung]
    assert [each.get("failure") for each in steps["tried"]] == ["collapsed"] * rung + [None]


def test_a_chain_that_collapses_at_every_step_is_not_said_to_diverge(tmp_path, monkeypatch):
    monkeypatch.setattr(posteriors.collapse, "has_collapsed", lambda *_, **__: True)
    monkeypatch.setattr(experiments.steps, "_LOWEST_RUNG", -1)
    chain = Fit(posteriors.SGHMC(epochs=2, batch_size=14), from_sgd=True)
    with pytest.raises(FloatingPointError, match="SGHMC collapsed even at the smallest step"):
        compare(tmp_path, fits=[Fit(SGD(epochs=2, step_size=1e-4)), chain])


def test_a_step_that_is_given_is_used(tmp_path):
    run = compare(tmp_path, fits=[Fit(SGD(epochs=2, step_size=1e-4))])
    assert run.manifest["step_sizes"] == {}
    assert run.manifest["settings"]["fits"][0]["settings"]["step_size"] == 1e-4


def test_stopped_while_choosing_steps_training_and_predicting_it_ends_the_same(five, tmp_path):
    for pattern, count in [
        ("cache/sgd-*/checkpoint.npz", 6),
        ("cache/mfv-*/result.npz", 1),
        ("sgd-default-3/checkpoint.npz", 2),
        ("sghmc-default-1.sums.npz", 4),
    ]:
        with interrupted(pattern, count):
            compare(tmp_path)
    resumed = compare(tmp_path)
    assert resumed.coverage.equals(five.coverage)
    assert resumed.manifest["step_sizes"] == five.manifest["step_sizes"]
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    compare(tmp_path)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train": (TRAIN[0] + 1e-3, TRAIN[1])}, "other data: train is"),
        ({"test": (TEST[0], TEST[1][::-1])}, "other data: test is"),
        ({"shifted": SHIFTED | {"other site": TEST}}, "other data: shifted 'other site'"),
        ({"shifted": {}}, "other data"),
        ({"network": lambda x: hk.nets.MLP([9, 3])(x)}, "other settings: network"),
        ({"network": partial(network, activation=jax.nn.tanh)}, "another network"),
        ({"epochs": 5}, "epochs is 4 there and 5 here"),
        ({"scores": ["raps"]}, "other settings: scores"),
    ],
)
def test_a_finished_folder_is_never_passed_off_as_other_work(five, tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        compare(shutil.copytree(five.folder, tmp_path / "run"), **change)


def margin(probs):
    return probs.max(axis=1, keepdims=True) - probs


def shrunk(network, train, *, seed, start, factors=(0.5, 1.0)):
    params = start.weights()[0]
    sets = [jax.tree.map(partial(np.multiply, factor), params) for factor in factors]
    return posteriors.from_weights(network, sets)


def test_a_method_and_a_score_of_ones_own(tmp_path):
    def alone(network, train, *, seed, start):
        calls.append((seed, start, len(train[1])))
        return posteriors.fit(SGD(epochs=1), network, train, seed=seed, progress=False)

    calls, sgd = [], Fit(SGD(epochs=4, step_size=1e-4, batch_size=80), seeds=(1, 2))
    fits = [sgd, Fit(shrunk, from_sgd=True, seeds=(1, 2)), Fit(alone, seeds=[7])]
    options = {"fits": fits, "scores": ["raps", margin], "allow_empty": False, "validation": OTHER}
    run = compare(tmp_path, **options)
    compare(tmp_path, **options)
    assert calls == [(7, None, 400)]
    assert list(run.coverage["method"].unique()) == ["sgd", "ens", "shrunk", "alone"]
    assert list(run.coverage["set"].unique()) == ["cred", "raps", "margin"]
    assert run.coverage["empty_rate"].max() == 0
    assert set(results.calibration_table(run)["set"]) == {"cred", "raps", "margin"}

    start = posteriors.fit(sgd.method, network, TRAIN, validation=OTHER, seed=2, progress=False)
    probs = shrunk(network, TRAIN, seed=2, start=start).predict(TEST[0])
    saved = [p for p in run.predictions("shrunk") if p.dataset == "clean"]
    assert_allclose(saved[1].probs, probs)
    assert saved[1].mutual_information.max() > 0
    sizes = [
        conformal.calibrate(p.probs[cal], p.labels[cal], 0.05, score=margin)
        .predict(p.probs[test], allow_empty=False)
        .sum(axis=1)
        for p in saved
        for cal, test in (conformal.calibration_split(300, 100, seed=r) for r in range(1, 101))
    ]
    row = run.coverage.query("method == 'shrunk' and set == 'margin' and alpha == 0.05").iloc[0]
    assert row["size"] == pytest.approx(np.mean(sizes), abs=1e-5)

    fits[1] = replace(fits[1], method=partial(shrunk, factors=(0.1, 1.0)))
    with pytest.raises(ValueError, match="factors"):
        compare(tmp_path, **options)


def test_the_books_experiments_take_a_method_of_ones_own_too(tmp_path):
    fits = Fit(SGD(epochs=1)), Fit(shrunk, from_sgd=True)
    settings = replace(experiments.settings("digits"), width=1 / 16, fits=fits, n_shifted=200)
    experiments.run(settings, tmp_path, progress=False)
    assert set(results.load(tmp_path).coverage["method"]) == {"sgd", "shrunk"}


def test_a_fit_that_failed_before_it_began_can_be_changed_and_keeps_the_others(tmp_path):
    sgd = Fit(SGD(epochs=2, step_size=1e-4))
    with pytest.raises(AttributeError):
        compare(tmp_path, fits=[sgd, Fit(shrunk)])
    trained = (tmp_path / "predictions/sgd-default-1.npz").read_bytes()
    with pytest.raises(ValueError, match="seeds"):
        compare(tmp_path, fits=[replace(sgd, seeds=[2]), Fit(shrunk)])
    run = compare(tmp_path, fits=[sgd, Fit(shrunk, from_sgd=True, variant="mended")])
    assert set(run.coverage["variant"]) == {"default", "mended"}
    assert (tmp_path / "predictions/sgd-default-1.npz").read_bytes() == trained


def test_every_kind_of_option_of_a_partial_is_checked_on_resuming(tmp_path):
    def mine(network, train, *, seed, start, **options):
        return start

    def power(probs, k):
        return -(probs**k)

    def go(k=1, **changes):
        method = partial(mine, **{"how": SGD(epochs=1), "w": np.ones(2), "f": np.sin} | changes)
        fits = [Fit(SGD(epochs=2, step_size=1e-4)), Fit(method, from_sgd=True)]
        return compare(tmp_path, fits=fits, scores=[partial(power, k=k)])

    assert go().coverage.equals(go().coverage)
    for change in {"k": 2}, {"how": SGD(epochs=2)}, {"w": np.zeros(2)}, {"f": np.cos}:
        with pytest.raises(ValueError, match=rf"other settings: \S*\.{next(iter(change))}\b"):
            go(**change)


def test_a_method_that_returns_something_else_is_named_and_can_be_mended(tmp_path):
    def mine(network, train, *, seed, start):
        return answers.pop()(start)

    answers = [lambda start: start, lambda start: start.weights()[0]]
    fits = [Fit(SGD(epochs=2, step_size=1e-4)), Fit(mine, from_sgd=True)]
    with pytest.raises(ValueError, match="mine returned a dict, but must return a Posterior"):
        compare(tmp_path, fits=fits)
    assert set(compare(tmp_path, fits=fits).coverage["method"]) == {"sgd", "mine"}


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("swag", "method is 'swag'"),
        (SGD, "must be settings"),
        (lambda network, train: None, r"f\(network, train, \*, seed, start\)"),
        (lambda network, train, *, seed, start: None, "Give it a name"),
    ],
)
def test_what_is_no_method_is_refused(method, message):
    with pytest.raises(ValueError, match=message):
        Fit(method)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train": TRAIN[0]}, r"train is a ndarray, but must be \(inputs, labels\)"),
        ({"test": (TEST[0], TEST[1] + 1)}, r"test labels\[\d+\] is 3"),
        ({"shifted": [NOISY]}, "must be a dictionary"),
        ({"shifted": {"clean": NOISY}}, "has the key 'clean'"),
        ({"shifted": {(1, "noise"): NOISY}}, "has the key"),
        ({"shifted": {("noise", 0.5): NOISY}}, "severity of 'noise' is 0.5"),
        ({"shifted": {"noise": NOISY, ("noise", 1): NOISY}}, "two sets"),
        ({"shifted": {"noise": (NOISY[0][:, :1], NOISY[1])}}, "'noise' at severity 1 inputs are"),
        ({"n_cal": 300}, "the test set has 300"),
        ({"epochs": 0}, "epochs is 0"),
        ({"scores": ["lac"]}, "'lac'"),
        ({"scores": [partial(np.max, axis=1)]}, "shape"),
        ({"fits": [SGD(epochs=1)]}, r"such as \[Fit"),
        ({"fits": [Fit(MFV(epochs=1), from_sgd=True)]}, "List a default SGD"),
        ({"network": lambda x: jax.nn.softmax(network(x))}, "Remove its softmax"),
        ({"network": lambda x: 2 * network(x)}, r"output of an hk\.Linear"),
        ({"fits": [*ONE_SGD, Fit(Laplace(), from_sgd=True, seeds=[2])]}, "List a default SGD"),
    ],
)
def test_mistakes_are_named_before_any_training(tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        compare(tmp_path, **change)
    assert not list(tmp_path.glob("[!.]*"))
