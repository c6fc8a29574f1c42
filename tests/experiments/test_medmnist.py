"""The organ experiment from a loopback server, and other MedMNIST sets by name."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from published import publish_organs
from tiny import ONE_EPOCH

from helpers import cli, data, experiments, results
from helpers.experiments import Fit, Splits
from helpers.experiments.catalogue import load_task
from helpers.experiments.estimating import sizes_of
from helpers.experiments.scales import scale_name
from helpers.posteriors import SGD
from studies import ship_run
from studies.verdicts import verdicts as judged

SMALL = {"network": "mlp", "width": 0.05, "fits": ONE_EPOCH[:1], "splits": (Splits(3),)}


@pytest.mark.filterwarnings("ignore:.*calibration:UserWarning")  # 20 are too few for alpha = 0.01
def test_the_organs_from_download_to_verdicts_and_shipping(server, monkeypatch, tmp_path, capsys):
    publish_organs(server, monkeypatch)
    paper = experiments.settings("medmnist", "paper")
    settings = replace(paper, network="mlp", width=0.05, fits=ONE_EPOCH, n_cal=20)
    run = experiments.run(settings, tmp_path / "run", progress=False)
    assert server.requests == ["2.2.3/organcmnist", "2.2.3/organsmnist"]
    assert set(run.coverage["method"]) == {"sgd", "ens", "mfv", "sghmc", "laplace", "tempered"}
    # The sagittal images are no copies, although here their labels happen to be the same.
    tested = set(zip(run.coverage["dataset"], run.coverage["n_test"], strict=True))
    assert tested == {("clean", 24), ("organsmnist", 44)}

    cli.report(run.folder, "default")
    assert "organsmnist: thr" in capsys.readouterr().out
    assert (run.folder / "figures/in-and-out-alpha-0.05.png").exists()
    verdicts = judged(run)
    not_run = verdicts["verdict"].eq("not run").groupby(verdicts["section"]).mean()
    assert not_run[["6.1", "6.2"]].tolist() == [1, 0]

    ship_run.ship(run, settings, tmp_path / "shipped")
    shipped = pd.read_csv(tmp_path / "shipped/verdicts.csv")
    assert shipped["verdict"].tolist() == verdicts["verdict"].tolist()


def test_organamnist_calibrates_on_images_that_choose_nothing(server, monkeypatch, tmp_path):
    publish_organs(server, monkeypatch)
    books = experiments.settings("organamnist", "laptop")
    assert all(len(fit.seeds) >= 3 for fit in books.fits)
    settings = replace(books, **SMALL, n_cal=9, alphas=[0.2])
    official = data.load_medmnist("organamnist")
    task = load_task(settings)

    def images(*parts):
        return sorted(image.tobytes() for part in parts for image in part.images)

    assert images(task.dataset.train, task.dataset.validation) == images(official.train)
    assert images(task.dataset.test) == images(official.validation)
    np.testing.assert_array_equal(task.shifted[0].images(), official.test.images)

    run = experiments.run(settings, tmp_path / "run", progress=False)
    natural = run.coverage.query("dataset == 'other_scans'")
    assert set(natural["n_test"]) == {len(official.test.labels)}
    ship_run.ship(run, settings, tmp_path / "shipped")
    shipped = results.load(tmp_path / "shipped")
    summary = results.summary_table(run)
    assert summary["dataset"].unique().tolist() == ["clean", "other_scans", "mean of 19 shifts"]
    pd.testing.assert_frame_equal(results.summary_table(shipped), summary, atol=1e-5)
    kept = {(p.dataset, p.severity): p for p in shipped.predictions("sgd")}
    assert list(kept) == [("clean", 0), ("other_scans", 1), *(("mixed", s) for s in range(1, 6))]
    np.testing.assert_array_equal(kept["other_scans", 1].labels, official.test.labels)


def test_the_axial_view_is_a_second_shift(server, monkeypatch, tmp_path):
    publish_organs(server, monkeypatch)
    settings = replace(experiments.settings("medmnist"), **SMALL, n_cal=20, alphas=[0.2])
    run = experiments.run(replace(settings, axial=True), tmp_path, data_dir=tmp_path)  # one folder
    assert run.coverage["dataset"].unique().tolist() == ["clean", "organsmnist", "organamnist"]
    assert "organamnist.npz" in run.manifest["data"]["checksums"]
    with pytest.raises(ValueError, match="axial is True there"):
        experiments.run(settings, tmp_path)


def test_another_set_is_corrupted_and_calibrates_on_half(data_file, tmp_path):
    books = experiments.settings("medmnist", dataset="breastmnist")
    learns = Fit(SGD(epochs=30, step_size=2e-5))
    settings = replace(books, **SMALL | {"fits": [learns]}, alphas=[0.1])
    run = experiments.run(settings, tmp_path, data_dir=data_file("breastmnist.npz").parent)
    assert set(run.coverage["dataset"]) == {"clean", *data.CORRUPTIONS}
    assert run.coverage[["n_cal", "n_test"]].eq(156 / 2).all(axis=None)
    size = sizes_of(books)
    assert [each["n"] for each in run.manifest["datasets"]] == [size.test, *size.shifted]
    assert (scale_name(books), run.manifest["scale"]) == ("quick", "modified quick")
    assert books.fits[0].method.epochs == 25
    assert set(judged(run)["verdict"]) == {"not run"}


def test_steps_follow_the_size_of_the_set():
    organs = experiments.settings("medmnist", "paper", dataset="organcmnist")
    assert organs == experiments.settings("medmnist", "paper")
    large = experiments.settings("medmnist", "paper", dataset="tissuemnist")
    sgd, mfv, sghmc = (fit.method for fit in large.fits[:3])
    assert sgd.step_size * 165_466 == pytest.approx(0.078, rel=0.01)
    assert mfv.scale_step_size * 165_466 == pytest.approx(1.3, rel=0.01)
    assert (sghmc, large.n_cal) == (organs.fits[2].method, 500)


def test_choices_that_would_be_ignored_are_refused():
    with pytest.raises(ValueError, match=r"dataset is 'chestmnist'.*'retinamnist'"):
        experiments.settings("medmnist", dataset="chestmnist")
    with pytest.raises(ValueError, match="applies to medmnist, not digits"):
        experiments.settings("digits", dataset="retinamnist")
    with pytest.raises(ValueError, match="axial applies to the organs"):
        replace(experiments.settings("medmnist", dataset="retinamnist"), axial=True)
    with pytest.raises(ValueError, match="'tfds', which applies to cifar10, not medmnist"):
        replace(experiments.settings("medmnist"), source="tfds")
