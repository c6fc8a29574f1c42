"""DistGP in the runner, and the tables that `score_outliers` adds to a run."""

import shutil
from dataclasses import replace
from unittest.mock import patch

import haiku as hk
import pandas as pd
import pytest
import tiny
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from helpers import data, experiments, gp, posteriors, results
from helpers.experiments import Fit, Splits, outliers
from helpers.posteriors import DistGP, distgp
from studies import ship_run

METHOD = DistGP(epochs=1)
SETTINGS = replace(tiny.SETTINGS, fits=(tiny.SETTINGS.fits[0], Fit(METHOD)), splits=(Splits(5),))
SMALL = hk.transform(lambda x: gp.GPLayer(10, diagonal=True)(x.reshape(len(x), -1)))


@pytest.fixture(scope="module", autouse=True)
def _small_network():
    """The real classifier is slow to compile, and has a test of its own."""
    distgp._classifier.cache_clear()
    with patch.object(gp, "classifier", lambda classes: SMALL):
        yield
    distgp._classifier.cache_clear()


@pytest.fixture(scope="module")
def scored(tmp_path_factory, data_file):
    out, data_dir = tmp_path_factory.mktemp("outliers"), data_file("fashion-mnist").parent
    fashion = data.load_fashion_mnist(data_dir=data_dir)
    few = replace(fashion, test=fashion.test.take(slice(300)))
    with patch.object(data, "load_fashion_mnist", lambda data_dir: few):
        table = experiments.score_outliers(SETTINGS, out, data_dir=data_dir, progress=False)
        yield results.load(out), table, data_dir


def test_distgp_is_in_the_same_tables(scored):
    run, table, _ = scored
    for each in run.coverage, table, pd.read_csv(run.folder / "flagged.csv"):
        assert list(each["method"].unique()) == ["sgd", "ens", "distgp"]
    assert table.groupby("method")["score"].nunique().to_dict() == {"sgd": 1, "ens": 2, "distgp": 3}
    assert set(table["dataset"]) == {"rotation", "fashion"}
    assert next(run.predictions("sgd")).distributional_variance is None


def test_the_table_is_what_fitting_by_hand_gives(scored):
    run, table, data_dir = scored
    digits, fashion = data.load_digits(), data.load_fashion_mnist(data_dir=data_dir)
    options = {"validation": digits.validation, "seed": 1, "progress": False}
    fitted = posteriors.fit(METHOD, SMALL, digits.train, **options)
    familiar, strange = (fitted.distributional_variance(d.test.images) for d in (digits, fashion))
    assert_allclose(next(run.predictions("distgp")).distributional_variance, familiar)
    expected = roc_auc_score([0] * 2000 + [1] * 300, [*familiar, *strange])
    row = table.query("score == 'distributional_variance' and dataset == 'fashion'")
    assert_allclose(row["auroc"].item(), expected)


def test_a_second_call_predicts_nothing_and_writes_the_same_tables(scored, tmp_path):
    run, _, data_dir = scored
    copy = shutil.copytree(run.folder, tmp_path / "run", ignore=shutil.ignore_patterns("fl*.csv"))
    with patch.object(outliers, "save_predictions", side_effect=AssertionError):
        experiments.score_outliers(SETTINGS, copy, data_dir=data_dir, progress=False)
    for name in "outliers.csv", "flagged.csv":
        assert (copy / name).read_bytes() == (run.folder / name).read_bytes()


def test_without_its_checkpoints_a_run_is_not_trained_again(scored, tmp_path):
    run, _, data_dir = scored
    gone = shutil.ignore_patterns("checkpoints", "outliers")
    copy = shutil.copytree(run.folder, tmp_path / "run", ignore=gone)
    with pytest.raises(ValueError, match="no longer holds the checkpoint of sgd-default-1"):
        experiments.score_outliers(SETTINGS, copy, data_dir=data_dir, progress=False)


def test_such_a_run_ships_as_tables(scored, tmp_path):
    ship_run.ship(scored[0], SETTINGS, tmp_path)
    tables = {f"{name}.csv" for name in ("coverage", "flagged", "history", "outliers", "verdicts")}
    assert {path.name for path in tmp_path.iterdir()} == tables | {"manifest.json", "summary.json"}


def test_a_dry_run_times_distgp():
    costs = experiments.estimate(SETTINGS, jobs=["distgp"], progress=False)
    assert costs.loc["distgp-default-1", ["train_hours", "predict_hours"]].gt(0).all()


def test_mistakes_are_named_before_any_training(tmp_path):
    with pytest.raises(ValueError, match="not for cifar10"):
        experiments.score_outliers(experiments.settings("cifar10"), tmp_path / "run")
    assert not (tmp_path / "run").exists()
    with pytest.raises(ValueError, match="Leave out from_sgd"):
        Fit(METHOD, from_sgd=True)
