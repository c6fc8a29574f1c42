import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from interrupting import interrupted
from published import publish_cifar10, publish_cifar10c, saved
from scipy.stats import entropy
from tiny import SETTINGS

from helpers import data, experiments, networks, posteriors
from helpers.experiments import Fit, Splits, predicting
from helpers.experiments.catalogue import load_task
from helpers.posteriors import SGD
from helpers.posteriors.network import Network

COLUMNS = (
    "method,variant,set,alpha,dataset,severity,train_seeds,n_cal,n_test,"
    "accuracy,coverage,coverage_low,coverage_high,size"
)
METHODS = ["sgd", "ens", "mfv", "sghmc", "laplace", "tempered"]


def test_the_table_has_every_cell_and_conformal_sets_cover(finished):
    assert (finished.folder / "coverage.csv").read_text().startswith(COLUMNS)
    table = finished.coverage
    assert set(table["variant"]) == {"default", "tuned", "3-splits-midpoint"}
    default = table.query("variant == 'default'")
    assert list(default["method"].unique()) == METHODS
    assert len(default) == 6 * 3 * 2 * 6
    assert table.eval("0 <= coverage_low <= coverage <= coverage_high <= 1").all()
    clean = default.query("dataset == 'clean' and set != 'cred'")
    assert (clean["n_test"] == 1500).all()
    assert (clean["accuracy"] > 0.6).all()
    np.testing.assert_allclose(clean["coverage"], 1 - clean["alpha"], atol=0.012)
    # A quarter of the clean images calibrate, and so leave the 200 shifted ones too.
    assert default.query("severity > 0")["n_test"].between(140, 160).all()


def test_the_manifest_says_what_ran_and_holds_no_code(finished):
    manifest = finished.manifest
    assert (manifest["format_version"], manifest["scale"]) == (2, "modified quick")
    assert manifest["settings"]["fits"][1]["settings"]["draws"] == 3
    assert manifest["data"]["checksums"]["mnist_5k.csv.gz"].startswith("sha256:")
    assert {"jax", "numpyro"} <= manifest["versions"].keys()
    for stage in "data", "train sghmc-default-1", "predict mfv-default-1", "evaluate":
        assert manifest["seconds"][stage] > 0
    for path in finished.folder.rglob("*.json"):
        assert "helpers." not in path.read_text()
        assert str(finished.folder) not in path.read_text()
    for path in finished.folder.rglob("*.npz"):
        with np.load(path, allow_pickle=False) as arrays:
            assert all(array.dtype != object for array in arrays.values())
    assert not (finished.folder / "cache").exists()


def test_saved_predictions_are_the_posteriors(finished):
    digits, network = data.load_digits(), networks.mlp(10, hidden=[8, 8])

    def refit(number, seed=1, start=None):
        method = SETTINGS.fits[number].method
        return posteriors.fit(
            method, network, digits.train, validation=digits.validation, seed=seed, start=start
        )

    sgd = refit(0)
    fits = {"ens": posteriors.ensemble([sgd, refit(0, 2)]), "laplace": refit(3, start=sgd)}
    for name, fitted in (fits | {"sghmc": refit(2, start=sgd)}).items():
        stored = next(p for p in finished.predictions(name) if p.severity == 2)
        images = data.rotate(digits.test.images[stored.index], 30)
        np.testing.assert_allclose(stored.probs, fitted.predict(images), atol=1e-12)
        samples = fitted.predict_samples(images)
        information = entropy(samples.mean(axis=0), axis=-1) - entropy(samples, axis=-1).mean(0)
        np.testing.assert_allclose(stored.mutual_information, information, atol=1e-12)


def test_each_network_predicts_each_data_set_once(tmp_path, monkeypatch):
    rows, in_batches = [], Network.in_batches
    monkeypatch.setattr(
        Network, "in_batches", lambda *given: (rows.append(len(given[-1])), in_batches(*given))[1]
    )
    experiments.run(replace(SETTINGS, fits=SETTINGS.fits[:1]), tmp_path)
    checks_and_validation = 2, 128, 500, 1000
    assert [n for n in rows if n not in checks_and_validation] == 2 * [2000, *5 * [200]]


def test_a_finished_run_is_left_alone_and_its_table_can_be_rebuilt(copied, monkeypatch):
    monkeypatch.setattr(data, "load_digits", None)  # neither needs the images
    before = {path: path.read_bytes() for path in copied.rglob("*") if path.is_file()}
    experiments.run(SETTINGS, copied)
    assert before == {path: path.read_bytes() for path in copied.rglob("*") if path.is_file()}
    (copied / "coverage.csv").unlink()
    experiments.run(SETTINGS, copied)
    assert (copied / "coverage.csv").read_bytes() == before[copied / "coverage.csv"]


def test_damaged_generated_images_are_made_again(finished, copied):
    (copied / "predictions/laplace-default-1.npz").unlink()
    (copied / "cache").mkdir()
    (copied / "cache/rotation-1.npy").touch()
    (copied / "cache/rotation-2.npy").write_bytes(saved(np.save, np.ones(999))[:500])
    resumed = experiments.run(SETTINGS, copied).predictions("laplace")
    for ours, whole in zip(resumed, finished.predictions("laplace"), strict=True):
        np.testing.assert_array_equal(ours.probs, whole.probs)


def test_generated_images_with_zeroed_bytes_are_made_again(finished, copied):
    (copied / "predictions/laplace-default-1.npz").unlink()
    with interrupted("cache/rotation-5.txt", 1):
        experiments.run(SETTINGS, copied)
    with (copied / "cache/rotation-3.npy").open("r+b") as file:
        file.seek(1000)
        file.write(bytes(2**16))
    resumed = experiments.run(SETTINGS, copied).predictions("laplace")
    for ours, whole in zip(resumed, finished.predictions("laplace"), strict=True):
        np.testing.assert_array_equal(ours.probs, whole.probs)


def test_after_a_damaged_fit_the_advice_recovers_the_run(finished, copied):
    job = copied / "checkpoints/laplace-default-1"
    (copied / "predictions/laplace-default-1.npz").unlink()
    (copied / "coverage.csv").unlink()
    (job / "fit.json").write_text("{")
    with pytest.raises(ValueError, match=f"Delete {re.escape(str(job))}, and only this fit"):
        experiments.run(SETTINGS, copied)
    shutil.rmtree(job)
    assert experiments.run(SETTINGS, copied).coverage.equals(finished.coverage)


def test_other_settings_are_refused(copied):
    with pytest.raises(ValueError, match="other settings: n_cal is 500 there and 400 here"):
        experiments.run(replace(SETTINGS, n_cal=400), copied)


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    (folder / "predictions/ens-default-0.npz").unlink()


def test_other_data_is_refused_but_other_hardware_is_noted(copied):
    edit_manifest(copied, lambda m: m.update(device="Tesla T4"))
    manifest = experiments.run(SETTINGS, copied).manifest
    assert (manifest["device"], len(manifest["resumed_with"])) == ("Tesla T4", 1)
    edit_manifest(copied, lambda m: m["data"].update(checksums={}))
    with pytest.raises(ValueError, match="other data"):
        experiments.run(SETTINGS, copied)


def test_a_folder_that_is_refused_loses_nothing_of_an_edited_function(tmp_path):
    def mine(network, train, *, seed, start):
        return start if is_first else None

    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    is_first = True
    settings = replace(SETTINGS, fits=[SETTINGS.fits[0], Fit(mine, from_sgd=True)])
    experiments.run(settings, tmp_path)
    edit_manifest(tmp_path, lambda m: m["data"].update(checksums={}))
    before = contents()
    is_first = False
    with pytest.raises(ValueError, match="other data"):
        experiments.run(settings, tmp_path)
    assert contents() == before


@pytest.mark.parametrize("name", ["coverage.csv", "manifest.json", "cache/notes"])
def test_a_users_own_files_are_not_written_over(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(ValueError, match="folder"):
        experiments.run(SETTINGS, tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_predictions_that_are_nan_stop_the_run(tmp_path):
    x, y = np.float32([[0], [1]]), np.array([0, 1])
    sgd = posteriors.fit(SGD(epochs=1), networks.mlp(2), (x, y))
    broken = predicting.EvaluationSet("fog", 1, lambda: x * np.nan, y, y)
    with pytest.raises(FloatingPointError, match=r"SGD \(seed 1\) predicts NaN on fog-1"):
        predicting.save_predictions(tmp_path, SETTINGS._jobs()[0], sgd, [broken], progress=False)


def small(experiment, scale="quick", **changes):
    options = {"network": "mlp", "width": 0.05, "n_cal": 10, "alphas": (0.2,), "n_shifted": 20}
    return replace(
        experiments.settings(experiment, scale),
        fits=(Fit(SGD(epochs=1, step_size=1e-6)),),
        splits=(Splits(3),),
        **options | changes,
    )


@pytest.mark.usefixtures("at_chance")
def test_cifar10_regenerates_its_corruptions_and_says_so(server, monkeypatch, tmp_path):
    _, labels = publish_cifar10(server, monkeypatch)
    run = experiments.run(small("cifar10"), tmp_path / "a")
    assert run.manifest["data"]["shift_origin"] == "regenerated"
    assert "regenerated" in run.caption
    assert set(run.coverage["dataset"]) == {"clean", *data.CORRUPTIONS}
    assert len(run.coverage) == 96 * 3

    # The official files arrive: a new run takes them, and the old one stays as it began.
    publish_cifar10c(server, monkeypatch, labels)
    data.load_cifar10c("fog", 1)
    assert "official" in experiments.run(small("cifar10"), tmp_path / "b").caption
    before = list(run.predictions())
    (tmp_path / "a/predictions/sgd-default-1.npz").unlink()
    resumed = experiments.run(small("cifar10"), tmp_path / "a")
    for old, new in zip(before, resumed.predictions(), strict=True):
        np.testing.assert_array_equal(old.probs, new.probs)


def test_the_paper_scale_downloads_the_official_corruptions(server, monkeypatch):
    publish_cifar10c(server, monkeypatch, publish_cifar10(server, monkeypatch)[1])
    task = load_task(small("cifar10", "paper"))
    assert server.requests == ["cifar", "cifar-c"]
    snow = next(each for each in task.shifted if each.name == "snow-4")
    np.testing.assert_array_equal(snow.images()[:, 0, 0, 0], 3 * 40 + snow.index)
