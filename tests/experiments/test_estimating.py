from dataclasses import replace

import numpy as np
import pytest
from tiny import SETTINGS

from helpers import data, experiments
from helpers.experiments import Fit, estimating
from helpers.experiments.catalogue import load_task
from helpers.experiments.estimating import as_text, sizes_of
from helpers.posteriors import MFV, SGHMC


@pytest.fixture(autouse=True)
def _hurry(monkeypatch):
    monkeypatch.setattr(estimating, "_SECONDS_PER_TIMING", 0)


@pytest.mark.parametrize("experiment", ["digits", "cifar10"])
def test_the_sizes_are_the_real_datas(experiment, data_file):
    folder = data_file("cifar-10-batches-bin").parent if experiment == "cifar10" else None
    settings = experiments.settings(experiment, "paper")
    settings = replace(settings, corruptions=settings.corruptions and "regenerated")
    size = sizes_of(settings)
    task = load_task(settings, folder)
    assert (size.train, *size.image) == task.dataset.train.images.shape
    assert size.validation == len(task.dataset.validation.labels)
    assert size.classes == task.dataset.classes
    assert [len(each.labels) for each in task.sets] == [size.test, *size.shifted]


def test_a_dry_run_foretells_the_disk_and_reads_and_writes_nothing(
    finished, path, tmp_path, monkeypatch
):
    monkeypatch.setattr(data, "load_digits", None)
    plan = experiments.estimate(SETTINGS, tmp_path / "run")
    assert not (tmp_path / "run").exists()
    assert (plan.index[-1], len(plan)) == ("shared files", 7)
    for job in plan.index[:-1]:
        files = [*finished.folder.glob(f"*/{job}.npz"), *finished.folder.glob(f"*/{job}/**/*.npz")]
        real = sum(file.stat().st_size for file in files) / 1e9
        assert plan.loc[job, "disk_gb"] == pytest.approx(real, rel=0.05)
        assert (plan.loc[job, ["train_hours", "predict_hours", "memory_gb"]] > 0).all()
    derived = [*finished.folder.glob("*/ens-*.npz"), *finished.folder.glob("*/tempered-*.npz")]
    real = sum(file.stat().st_size for file in derived) / 1e9
    images = 5 * 200 * 28 * 28 / 1e9
    assert plan.loc["shared files", "disk_gb"] - images == pytest.approx(real, rel=0.05)
    assert "sghmc-default-1" in as_text(plan, SETTINGS)


def test_hours_follow_from_the_timings(monkeypatch):
    # A call takes one second: 4 steps, or 1,024 images.
    monkeypatch.setenv("BAYES_CONFORMAL_PATH", "cpu")
    monkeypatch.setattr(estimating, "_hours", lambda work: 1 / 3600)
    mfv = MFV(epochs=25, step_size=0.1, draws=7, validate_every=10)
    sghmc = SGHMC(epochs=100, step_size=0.1, burn_in_epochs=10, sample_every=30)
    plan = experiments.estimate(replace(SETTINGS, fits=(Fit(mfv), Fit(sghmc))))
    seconds = 3600 * plan.iloc[:2][["train_hours", "predict_hours"]]
    expected = [
        [25 * 31 / 4 + 3 * 7 * 500 / 1024, 7 * 3000 / 1024],
        [100 * 31 / 4 + 3 * 500 / 1024, 3 * 3000 / 1024],
    ]
    np.testing.assert_allclose(seconds, expected)


def test_finished_jobs_are_left_out(copied):
    assert as_text(experiments.estimate(SETTINGS, copied), SETTINGS) == "Nothing is left to do."
    (copied / "predictions/laplace-tuned-1.npz").unlink()
    plan = experiments.estimate(SETTINGS, copied, jobs=["laplace"])
    assert list(plan.index) == ["laplace-tuned-1", "shared files"]
    with pytest.raises(ValueError, match="other settings"):
        experiments.estimate(replace(SETTINGS, n_cal=9), copied)


def test_only_seeds_that_train_together_share_an_accelerators_time(monkeypatch):
    monkeypatch.setenv("BAYES_CONFORMAL_PATH", "accelerator")
    monkeypatch.setattr(estimating, "_hours", lambda work: 1 / 3600)  # a second for an epoch
    for options, rate in [
        ({"jobs": ["sgd"]}, 62),
        ({"jobs": ["sgd-default-2"]}, 31),
        ({"jobs": ["sgd"], "together": False}, 31),
    ]:
        plan = experiments.estimate(SETTINGS, **options)
        assert plan.loc["sgd-default-2", "steps_per_second"] == pytest.approx(rate)


def test_a_method_of_ones_own_is_listed_but_not_run():
    def mine(network, train, *, seed, start):
        pytest.fail("it may take hours")

    settings = replace(SETTINGS, fits=(Fit(mine),))
    plan = experiments.estimate(settings)
    assert plan.loc["mine-default-1", ["train_hours", "predict_hours"]].isna().all()
    assert plan.loc["mine-default-1", "disk_gb"] == 8 * 11 * 3000 / 1e9
    assert "mine-default-1" in as_text(plan, settings)


def test_a_mistyped_experiment_is_named():
    with pytest.raises(ValueError, match="experiment is 'digit', but must be one of"):
        experiments.estimate(replace(experiments.settings("digits"), experiment="digit"))
