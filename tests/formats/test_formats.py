"""Run folders that earlier releases wrote must open whole, and resume."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from formats.sample_run import distgp, five_methods, five_methods_of_version_1

from helpers import results
from helpers._core import files as _files
from helpers.results.tables import PAIRED

# Each sample's run, its number of methods, and the number of its jobs that are half trained.
SAMPLES = {
    "version-1": (five_methods_of_version_1, 5, 4),
    "version-1-distgp": (distgp, 1, 1),
    "version-2": (five_methods, 5, 4),
}


@pytest.fixture(params=SAMPLES)
def name(request):
    return request.param


@pytest.fixture
def sample(name, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(f"{name}.zip"), tmp_path)
    return tmp_path


def test_every_format_has_a_sample():
    assert {f"version-{n + 1}" for n in range(_files.FORMAT_VERSION)} <= SAMPLES.keys()


def assert_same_predictions(one, other, leave_out=()):
    # The oldest samples have no control.
    trained, other = (
        [p for p in each if p.method != "tempered"] for each in (one.predictions(), other)
    )
    for ours, stored in zip(trained, other, strict=True):
        if (ours.method, ours.seed) in leave_out:
            continue
        np.testing.assert_allclose(ours.probs, stored.probs, atol=1e-4)
        if stored.distributional_variance is not None:
            variances = ours.distributional_variance, stored.distributional_variance
            np.testing.assert_allclose(*variances, atol=1e-4)


def test_a_finished_run_opens(name, sample):
    run = results.load(sample / "finished")
    assert "made-up images" in run.caption
    rebuilt = results.coverage_table(run.predictions(), n_cal=10, alphas=[0.2], splits=3)
    assert len(rebuilt.query("method != 'tempered'")) == SAMPLES[name][1] * 3 * 6
    stored = rebuilt if name == "version-2" else rebuilt.drop(columns=PAIRED)
    ends = ["coverage_low", "coverage_high"]  # the samples' are Wilson's, by an earlier formula
    assert list(run.coverage) == list(stored)
    pd.testing.assert_frame_equal(
        run.coverage.drop(columns=ends), stored.drop(columns=ends), check_dtype=False, atol=1e-5
    )
    assert results.summary_table(run)[PAIRED].notna().all(axis=None)


def test_its_weights_still_give_its_predictions(name, sample):
    stored = list(results.load(sample / "finished").predictions())
    shutil.rmtree(sample / "finished" / "predictions")
    assert_same_predictions(SAMPLES[name][0](sample / "finished"), stored)


def test_an_unfinished_run_resumes(name, sample):
    def history(path):
        return json.loads(_files.read_arrays(path)["history"].item())

    begun = {path.parent: history(path) for path in sample.glob("unfinished/*/*/checkpoint.npz")}
    resumed = SAMPLES[name][0](sample / "unfinished")
    # In this sample the second network's last two epochs are equally accurate. Version 1 kept the
    # earlier one, and now the one with the lower NLL is kept.
    tied = [("sgd", 2), ("ens", 0)] if name == "version-1" else []
    assert_same_predictions(resumed, results.load(sample / "finished").predictions(), tied)
    if tied:
        stored = history(sample / "finished/checkpoints/sgd-default-2/result.npz")
        ours = history(sample / "unfinished/checkpoints/sgd-default-2/result.npz")
        assert ours[-1]["validation_accuracy"] == stored[-2]["validation_accuracy"]
        assert ours[-1]["validation_nll"] == pytest.approx(stored[-1]["validation_nll"], abs=1e-4)
    assert len(begun) == SAMPLES[name][2]
    for job, epochs in begun.items():
        assert history(job / "result.npz")[:2] == epochs


@pytest.mark.parametrize("name", ["version-1"])
def test_a_run_with_the_old_defaults_is_not_passed_off_as_one_with_the_new(name, sample):
    before = (sample / "finished/coverage.csv").read_bytes()
    with pytest.raises(ValueError, match=r"scale_step_size is None there and 0\.05 here"):
        five_methods(sample / "finished")
    assert (sample / "finished/coverage.csv").read_bytes() == before
