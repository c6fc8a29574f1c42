"""Posteriors, predictors and runs that earlier releases saved must open whole."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from formats.sample_run import network
from formats.sample_saved import X, compare, margin

from helpers import conformal, posteriors, results


@pytest.fixture
def sample(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("version-1-saved.zip"), tmp_path)
    return tmp_path


def test_a_posterior_a_predictor_and_predictions_open(sample):
    with np.load(sample / "expected.npz") as expected:
        probs, sets = expected["probs"], expected["sets"]
    posterior = posteriors.load(sample / "posterior.npz", network)
    np.testing.assert_allclose(posterior.predict(X), probs, atol=1e-5)
    predictor = conformal.load(sample / "predictor.npz", score=margin)
    np.testing.assert_array_equal(predictor.predict(probs), sets)
    run = results.load(sample / "saved")
    np.testing.assert_array_equal(next(run.predictions()).probs, probs)
    assert list(run.coverage["set"]) == ["cred", "thr", "aps"]


def test_a_comparison_that_calibrated_on_its_training_rows_opens_but_does_not_resume(sample):
    assert len(list(results.load(sample / "compared").predictions())) == 2
    with pytest.raises(ValueError, match="also in train"):
        compare(sample / "compared")
    assert set(results.load(sample / "compared").coverage["set"]) == {"cred", "margin"}
