import math
import shutil

import numpy as np
import pandas as pd
import pytest

from helpers import conformal, metrics, results
from helpers.results import claims, evidence
from helpers.results.estimates import Estimate
from helpers.results.evidence import NEGATIVE, POSITIVE, judge


@pytest.fixture(scope="module")
def cifar():
    return results.shipped("cifar10")


@pytest.fixture(scope="module")
def verdicts(cifar):
    return results.verdicts(cifar)


def row(table, section, text):
    (found,) = table[(table["section"] == section) & (table["claim"] == text)].itertuples()
    return found


def test_an_interval_that_touches_zero_decides_nothing():
    assert judge(Estimate(1, 0, 2), POSITIVE) == "undecided"
    assert judge(Estimate(0, 0, 0), POSITIVE) == judge(Estimate(0, 0, 0), NEGATIVE) == "disagrees"


def test_a_difference_pairs_each_end_with_the_others_opposite():
    difference = Estimate(10, 7, 10) - Estimate(0, -1, 4, one_seed=True)
    assert difference == Estimate(10, 5, 11, one_seed=True)
    assert -difference == Estimate(-10, -11, -5, one_seed=True)


def test_the_papers_own_tables_contradict_one_of_its_organ_claims():
    printed = evidence.from_paper("medmnist")
    listed = [claim for claim in claims.section_6_2(printed) if claim.topic != "remark"]
    false = [c.text for c in listed if judge(c.figure, c.region) != "agrees"]
    assert false == ["ENS, α = 0.05: aps lowers coverage under shift"]
    assert printed.gain("ens", 0.05, "aps").value == pytest.approx(0.8010 - 0.7652)


def test_a_verdict_is_computed_from_the_table(cifar, verdicts, tmp_path):
    rows = cifar.coverage.query("method == 'sgd' and variant == 'default' and alpha == 0.05")
    means = rows[rows["severity"] == 5].groupby("set")["coverage"].mean()
    sgd = row(verdicts, "6.1", "SGD, α = 0.05: thr raises coverage under shift")
    for name in "manifest.json", "coverage.csv":
        shutil.copy(cifar.folder / name, tmp_path)
    from_table = row(results.verdicts(results.load(tmp_path)), "6.1", sgd.claim)
    paired = rows.query("severity == 5 and set == 'thr'")["difference"].mean()
    assert from_table.ours == pytest.approx(paired)
    # The table rounds each of the two coverages to six digits.
    assert [sgd.ours, paired] == pytest.approx(2 * [means["thr"] - means["cred"]], abs=1e-6)
    assert (sgd.verdict, sgd.one_seed) == ("agrees", False)
    assert math.isnan(sgd.paper)
    assert not verdicts["one_seed"].any()


@pytest.mark.parametrize(("seeds", "expected"), [(5, "disagrees"), (1, "undecided")])
def test_the_opposite_result_disagrees_unless_it_is_one_seed(cifar, tmp_path, seeds, expected):
    shutil.copy(cifar.folder / "manifest.json", tmp_path)
    swapped = cifar.coverage.replace({"method": {"sgd": "sghmc", "sghmc": "sgd"}})
    swapped.assign(train_seeds=seeds).to_csv(tmp_path / "coverage.csv", index=False)
    table = results.verdicts(results.load(tmp_path)).query("section == '6.1'")
    own = table[table["claim"].str.match("SGD|SGHMC") & (table["topic"] != "remark")]
    assert own["verdict"].tolist() == [expected] * 12


def test_claims_about_other_data_are_not_run_but_keep_the_papers_figure(verdicts):
    assert verdicts["verdict"].eq("not run").equals(verdicts["section"].eq("6.2"))
    assert not verdicts.duplicated(["section", "claim"]).any()
    words = results.in_words(verdicts[verdicts["claim"].str.contains("about -21 points")])
    assert words.iloc[0].tolist()[1:] == ["-21.6 points", "", "not run"]


def test_the_calibration_table_is_the_plain_loop(finished):
    table = results.calibration_table(finished).set_index(["method", "set", "alpha"])
    clean, sizes, covered = next(finished.predictions("mfv")), [], []
    for seed in range(1, 101):
        rows, _ = conformal.calibration_split(len(clean.labels), 500, seed)
        p, y = clean.probs[rows], clean.labels[rows]
        cred, thr = conformal.credible_sets(p, 0.05), conformal.calibrate(p, y, 0.05, "thr")
        sizes.append(metrics.set_size(thr.predict(p)) - metrics.set_size(cred))
        covered.append(metrics.coverage(cred, y))
    ours = table.loc["mfv", "thr", 0.05]
    expected = np.mean(sizes), *np.quantile(sizes, [0.025, 0.975])
    np.testing.assert_allclose(ours[["growth", "growth_low", "growth_high"]], expected)
    assert ours["coverage"] == pytest.approx(476 / 500)
    assert table["coverage"]["mfv", "cred", 0.05] == pytest.approx(np.mean(covered))


def test_a_table_is_not_a_run():
    for function in results.verdicts, results.calibration_table:
        with pytest.raises(ValueError, match="run is a DataFrame"):
            function(pd.DataFrame())
