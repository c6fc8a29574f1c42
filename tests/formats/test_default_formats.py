"""What each release stored under its own defaults opens with the same numbers."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from formats.sample_defaults import POSTERIORS, PROBS, compare, fit_sgd
from numpy.testing import assert_allclose, assert_array_equal

from helpers import conformal, posteriors, results
from helpers._core.files import FORMAT_VERSION, read_arrays


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def sample(request, tmp_path):
    archive = Path(__file__).with_name(f"version-{request.param}-defaults.zip")
    shutil.unpack_archive(archive, tmp_path)
    return tmp_path


def test_posteriors_and_predictors_predict_as_they_did(sample):
    expected = read_arrays(sample / "expected.npz")
    assert len(expected) == 12
    for name, before in expected.items():
        if name in POSTERIORS:
            network, x = POSTERIORS[name]
            assert_allclose(
                posteriors.load(sample / f"{name}.npz", network).predict(x), before, atol=1e-5
            )
        else:
            assert_array_equal(conformal.load(sample / f"{name}.npz").predict(PROBS), before)


@pytest.mark.parametrize("name", ["sgd", "alexnet"])
def test_a_finished_fit_is_loaded(sample, name):
    written = (sample / name / "result.npz").read_bytes()
    probs = fit_sgd(sample, name).predict(POSTERIORS[name][1])
    assert_allclose(probs, np.load(sample / "expected.npz")[name], atol=1e-5)
    assert (sample / name / "result.npz").read_bytes() == written


def test_a_comparison_resumes_from_its_checkpoint(sample):
    before = results.load(sample / "compared")
    stored, table = list(before.predictions()), before.coverage
    # The folder has no checksum of today's kind for its own score, so the table is made again.
    # Only the two ends differ, because the samples' come from Wilson's interval.
    ends = ["coverage_low", "coverage_high"]
    remade = compare(sample / "compared").coverage
    assert remade.drop(columns=ends).equals(table.drop(columns=ends))
    assert remade["coverage"].between(remade["coverage_low"], remade["coverage_high"]).all()
    shutil.rmtree(sample / "compared" / "predictions")
    for again, p in zip(compare(sample / "compared").predictions(), stored, strict=True):
        assert_allclose(again.probs, p.probs, atol=1e-4)
