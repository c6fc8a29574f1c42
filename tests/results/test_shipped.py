"""The excerpt of a run, and the run that the package ships."""

import zlib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tiny
from scipy.special import softmax

from helpers import conformal, data, experiments, results
from helpers.experiments.catalogue import load_task
from helpers.experiments.folders import read_manifest
from helpers.experiments.trainer import Trainer
from helpers.results import Predictions, folder
from studies import excerpts, links, ship_run


def test_an_excerpt_keeps_the_sets_of_a_very_overconfident_model(tmp_path):
    rng = np.random.default_rng(0)
    logits, y = rng.standard_normal((3000, 10)), rng.integers(10, size=3000)
    logits[np.arange(3000), y] += 2
    p = softmax(8 * logits, axis=1)
    p[0] = np.eye(10)[y[0]]
    index, zeros = np.arange(3000), np.zeros(3000)
    whole = Predictions(method="m", probs=p, labels=y, index=index, mutual_information=zeros)
    excerpts.write_excerpt([whole], tmp_path / "e.npz")
    (kept,) = folder.read_excerpt(tmp_path / "e.npz")

    def sets(probs, score):
        return conformal.calibrate(probs[:1000], y[:1000], 0.01, score).predict(probs[1000:], 0)

    for score in "thr", "aps":
        np.testing.assert_array_equal(sets(kept.probs, score), sets(p, score))
    assert np.float32(conformal.calibrate(p[:1000], y[:1000], 0.01).threshold) == 1


def test_each_mixed_row_is_its_named_shifts(tmp_path):
    def predictions(dataset, severity, first, seed=1):
        rows = {"labels": [0] * 4, "index": [3, 2, 1, 0], "mutual_information": [first] * 4}
        where = {"dataset": dataset, "severity": severity, "seed": seed}
        return Predictions(method="m", probs=[[first, 1 - first]] * 4, **rows, **where)

    firsts = {"snow": 0.25, "fog": 0.75}
    run = [predictions(name, 2, first) for name, first in firsts.items()]
    excerpts.write_excerpt([*run, predictions("fog", 2, 0.5, seed=2)], tmp_path / "e.npz")
    (mixed,) = folder.read_excerpt(tmp_path / "e.npz")
    assert (mixed.dataset, mixed.severity, mixed.seed) == ("mixed", 2, 1)
    assert (mixed.index.tolist(), mixed.shift.tolist()) == ([3, 2, 1, 0], 2 * ["snow", "fog"])
    for values in mixed.probs[:, 0], mixed.mutual_information:
        np.testing.assert_allclose(values, [firsts[name] for name in mixed.shift], rtol=1e-6)
    with pytest.raises(ValueError, match="not of the same images"):
        excerpts.write_excerpt([run[0], replace(run[1], index=[0, 1, 2, 3])], tmp_path / "e.npz")


def test_shipping_a_run(copied, tmp_path):
    run = results.load(copied)
    ship_run.ship(run, tiny.SETTINGS, tmp_path / "shipped")
    assert results.load(tmp_path / "shipped").coverage.equals(run.coverage)
    samples = pd.read_csv(tmp_path / "shipped/samples.csv")
    ours = samples.query("method == 'mfv' and samples == 3 and set == 'cred'")
    whole = results.coverage_table(run.predictions("mfv"), n_cal=500)
    whole = whole.query("severity in (0, 5) and set == 'cred'")
    np.testing.assert_allclose(ours["size"], whole["size"], rtol=1e-5)


def test_a_run_at_full_scale_ships_its_calibration_table_and_no_predictions(
    copied, tmp_path, monkeypatch
):
    monkeypatch.setattr(ship_run, "read_manifest", lambda *_: None)  # The tiny run stands in.
    monkeypatch.setitem(links._LINK_OF_VARIANT, "tuned", "mc")
    run = results.load(copied)
    ship_run.ship(run, replace(tiny.SETTINGS, scale="full"), tmp_path / "shipped")
    shipped = results.load(tmp_path / "shipped")
    assert not shipped.has_predictions
    assert (shipped.folder / links.LINKS_FILE).exists()
    tables = results.calibration_table(shipped), results.calibration_table(run)
    pd.testing.assert_frame_equal(*tables, rtol=1e-5)


def test_predicting_again_gives_the_excerpt_of_the_saved_predictions(copied, tmp_path):
    run = results.load(copied)
    trainer = Trainer(tiny.SETTINGS, copied, load_task(tiny.SETTINGS))
    fitted = {job: trainer.posterior_of(job) for job in tiny.SETTINGS._jobs()}
    excerpts.write_excerpt(run.predictions(), tmp_path / "saved.npz")
    excerpts.write_excerpt(ship_run.predicted_again(run, trainer, fitted), tmp_path / "again.npz")
    saved, again = (folder.read_excerpt(tmp_path / f"{name}.npz") for name in ("saved", "again"))
    for p, q in zip(saved, again, strict=True):
        assert (p.method, p.variant, p.severity) == (q.method, q.variant, q.severity)
        np.testing.assert_equal([p.shift, p.index], [q.shift, q.index])
        np.testing.assert_allclose(p.probs, q.probs, atol=1e-5)


def test_a_mixed_set_is_cut_to_2000_rows_that_keep_their_labels(tmp_path):
    y = np.arange(5000) % 3
    rows = {"labels": y, "index": np.arange(5000), "mutual_information": np.zeros(5000)}
    long = Predictions(method="m", probs=np.eye(3)[y], dataset="fog", severity=1, **rows)
    excerpts.write_excerpt([long], tmp_path / "e.npz")
    (kept,) = folder.read_excerpt(tmp_path / "e.npz")
    assert len(set(kept.index)) == 2000
    assert kept.index.max() > 4900
    np.testing.assert_array_equal([kept.labels, kept.probs.argmax(axis=1)], [y[kept.index]] * 2)


def test_the_package_zips_to_under_20_mb_with_room_for_the_papers_organs():
    paths = [p for p in folder.SHIPPED.parents[1].rglob("*") if p.is_file() and p.suffix != ".pyc"]
    zipped = sum(len(zlib.compress(path.read_bytes())) for path in paths)
    organs = 6 * (8268 + 2000) * (11 + 1) * 4 + 200e3  # six methods' float32 rows, and the rest
    assert zipped + organs * (not (folder.SHIPPED / "medmnist").exists()) < 20e6


def test_the_shipped_organ_run_is_of_todays_settings_with_three_seeds_and_few_pictures():
    run = results.shipped("organamnist")
    assert read_manifest(run.folder, experiments.settings("organamnist", "laptop"))
    summary = results.summary_table(run)
    assert summary.query("method != 'ens'")["train_seeds"].min() == 3
    keys = ["method", "set", "alpha"]
    ours, table = (
        each.query("dataset == 'other_scans' and variant == 'default'").set_index(keys)
        for each in (summary, run.coverage)
    )
    assert len(ours) == 6 * 3 * 2
    columns = ["coverage", "size", "difference"]
    np.testing.assert_allclose(ours[columns], table.loc[ours.index, columns], atol=1e-5)
    assert sum(map(len, np.load(run.folder / "pictures.npz").values())) == 66
    assert "66 unaltered images" in (run.folder / "NOTICE").read_text()


def test_the_pretrained_runs_fit_in_2_mb():
    assert 0 < sum(path.stat().st_size for path in folder.SHIPPED.glob("pretrained-*/*")) <= 2e6


@pytest.mark.parametrize("experiment", ["digits", "fashion"])
def test_the_shipped_outlier_runs_are_of_todays_settings(experiment):
    run = results.shipped(experiment)
    assert read_manifest(run.folder, experiments.settings(experiment, "laptop"))
    for name in folder.AUROCS, folder.FLAGGED:
        assert set(pd.read_csv(run.folder / name)["method"]) == set(run.coverage["method"])
    with pytest.raises(ValueError, match=f"bayes-conformal run {experiment} --scale laptop"):
        next(run.predictions())


def test_the_shipped_retina_run_is_of_todays_settings_and_the_real_images(data_file):
    run = results.shipped("retinamnist")
    assert read_manifest(
        run.folder, experiments.settings("medmnist", "laptop", dataset="retinamnist")
    )
    assert run.coverage[["n_cal", "n_test"]].eq(200).all(axis=None)
    retina = data.load_medmnist("retinamnist", data_dir=data_file("retinamnist.npz").parent)
    assert run.manifest["data"]["checksums"] == retina.checksums
    for p in run.predictions("sghmc"):
        np.testing.assert_array_equal(p.labels, retina.test.labels[p.index])


@pytest.fixture(scope="module")
def cifar():
    return results.shipped("cifar10")


def test_the_shipped_run_is_of_todays_overnight_settings_with_five_seeds(cifar):
    assert read_manifest(cifar.folder, experiments.settings("cifar10", "overnight"))
    summary = results.summary_table(cifar)
    assert set(summary.query("method != 'ens'")["train_seeds"]) == {5}
    assert not summary["one_seed"].any()
    assert cifar.manifest["data"]["n_train"] == 47_500
    with pytest.raises(ValueError, match="one of 'cifar10'"):
        results.shipped("imagenet")


def test_the_shipped_full_run_is_of_todays_settings_with_one_seed_and_the_main_runs_data(cifar):
    run = results.shipped("cifar10-full")
    assert read_manifest(run.folder, experiments.settings("cifar10", "full"))
    assert run.manifest["data"]["checksums"] == cifar.manifest["data"]["checksums"]
    assert set(run.coverage["train_seeds"]) == {1}
    assert run.coverage.groupby(["dataset", "severity"]).ngroups == 1 + 19 * 5
    with pytest.raises(ValueError, match="bayes-conformal run cifar10 --scale full"):
        next(run.predictions())


def test_the_shipped_predictions_give_the_shipped_table(cifar):
    keys = ["method", "variant", "set", "alpha"]
    clean = [p for p in cifar.predictions() if p.severity == 0]
    rebuilt = results.coverage_table(clean, n_cal=1000).set_index(keys)
    # The table's other rows are means of five seeds. `samples.csv` has the samplers' first.
    whole = cifar.coverage.query("method == 'ens' and variant == 'default'")
    firsts = pd.read_csv(cifar.folder / "samples.csv").query("samples == 30")
    table = pd.concat([whole, firsts.assign(variant="default")]).query("severity == 0")
    table = table.set_index(keys)[["accuracy", "coverage", "size"]]
    assert len(table) == 3 * 3 * 2
    np.testing.assert_allclose(rebuilt.loc[table.index, table.columns], table, atol=2e-5)


def test_the_shipped_rows_are_the_real_test_images(cifar, data_file):
    labels = data.load_cifar10(data_dir=data_file("cifar-10-batches-bin").parent).test.labels
    sets = list(cifar.predictions("sghmc"))
    assert [len(p.labels) for p in sets] == [10_000, *5 * [2000]]
    for p in sets:
        np.testing.assert_array_equal(p.labels, labels[p.index])
        assert p.severity == 0 or set(p.shift) == set(data.CORRUPTIONS)
