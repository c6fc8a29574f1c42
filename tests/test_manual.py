"""Each block of Python in the guide for users must run when it is copied alone."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

from helpers import metrics

ROOT = Path(__file__).parents[1]


def blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


BLOCKS = blocks("book/users.md")


def check_clean_coverage(run, methods):
    clean = run.coverage.query("severity == 0 and set == 'thr'")
    assert clean["method"].nunique() == methods
    assert clean["accuracy"].min() > 0.8
    np.testing.assert_allclose(clean["coverage"], 1 - clean["alpha"], atol=0.01)


def check_audit(names):
    assert names["found"].verdict == "underconfident"  # the made-up model is perfectly calibrated
    assert names["found"].shifted[0]["warning"]


def check_sets(names):
    labels = names["labels"][names["test"]]
    assert metrics.coverage(names["sets"], labels) == pytest.approx(0.95, abs=0.03)


def check_posterior(names):
    assert names["samples"].shape == (100, *names["probs"].shape)
    again = names["loaded"].predict(names["digits"].test.images)
    np.testing.assert_array_equal(again, names["probs"])


def check_regression(names):
    covered = metrics.interval_coverage(names["low"], names["high"], names["y"][600:])
    assert covered == pytest.approx(0.9, abs=0.07)


def check_comparison(names):
    plt.close(names["figure"])
    assert Path("coverage.png").exists()
    check_clean_coverage(names["run"], methods=5)


def check_own_method(names):
    run = names["run"]
    check_clean_coverage(run, methods=2)
    assert next(run.predictions("snapshots")).mutual_information.mean() > 1e-4
    assert set(run.coverage["set"]) == {"cred", "thr", "margin"}


def check_other_library(names):
    assert set(names["run"].coverage["dataset"]) == {"clean", "rotation"}


def check_settings(names):
    assert "precision=1" in set(names["run"].coverage["variant"])
    assert set(names["at_another_alpha"]["alpha"]) == {0.1}


def check_brain(names):
    assert Path("tissues.nii.gz").exists()
    assert set(np.unique(names["tissues"])) == {0, 1, 2, 3}


CHECKS = [
    check_audit,
    check_sets,
    check_posterior,
    check_regression,
    check_comparison,
    check_own_method,
    check_other_library,
    check_settings,
    check_brain,
]


@pytest.mark.parametrize(
    ("block", "check"), list(zip(BLOCKS, CHECKS, strict=True)), ids=[c.__name__ for c in CHECKS]
)
def test_a_block_runs_alone(block, check, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(block, names)
    check(names)


def test_the_readmes_example_is_one_of_those_and_is_short():
    (example,) = blocks("README.md")
    assert example in BLOCKS
    assert len(example.splitlines()) <= 20
