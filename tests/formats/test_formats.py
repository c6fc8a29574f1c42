"""Run folders that earlier releases wrote must open whole, and resume."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from formats.sample_run import SETTINGS, made_up_images

from helpers import _files, experiments, results


@pytest.fixture(params=range(1, _files.FORMAT_VERSION + 1))
def sample(request, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(f"version-{request.param}.zip"), tmp_path)
    return tmp_path


def assert_same_predictions(one, other):
    for ours, stored in zip(one.predictions(), other, strict=True):
        np.testing.assert_allclose(ours.probs, stored.probs, atol=1e-4)


def test_a_finished_run_opens(sample):
    run = results.load(sample / "finished")
    assert "made-up images" in run.caption
    rebuilt = results.coverage_table(run.predictions(), n_cal=10, alphas=[0.2], splits=3)
    assert len(rebuilt) == 5 * 3 * 6
    pd.testing.assert_frame_equal(run.coverage, rebuilt, check_dtype=False, atol=1e-5)


def test_its_weights_still_give_its_predictions(sample):
    stored = list(results.load(sample / "finished").predictions())
    shutil.rmtree(sample / "finished" / "predictions")
    with made_up_images():
        assert_same_predictions(experiments.run(SETTINGS, sample / "finished"), stored)


def test_an_unfinished_run_resumes(sample):
    def history(path):
        return json.loads(_files.read_arrays(path)["history"].item())

    begun = {path.parent: history(path) for path in sample.glob("unfinished/*/*/checkpoint.npz")}
    with made_up_images():
        resumed = experiments.run(SETTINGS, sample / "unfinished")
    assert_same_predictions(resumed, results.load(sample / "finished").predictions())
    assert len(begun) == 4
    for job, epochs in begun.items():
        assert history(job / "result.npz")[:2] == epochs
