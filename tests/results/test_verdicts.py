import math
import shutil

import numpy as np
import pandas as pd
import pytest

from helpers import conformal, metrics, results
from helpers._core.files import UNQUOTED
from helpers.results.estimates import Estimate
from studies import claims, evidence
from studies import verdicts as script
from studies.judging import NEGATIVE, POSITIVE, Share, judge, share


@pytest.fixture(scope="module")
def cifar():
    return results.shipped("cifar10")


@pytest.fixture(scope="module")
def verdicts(cifar):
    return script.verdicts(cifar)


def row(table, section, text):
    (found,) = table[(table["section"] == section) & (table["claim"] == text)].itertuples()
    return found


def within_one(x, one_seed=False):
    return Estimate(x, below=1, above=1, one_seed=one_seed)


def test_a_verdict_needs_the_whole_interval_and_several_seeds():
    found = [judge(within_one(x), POSITIVE) for x in (2, 1, 0.5, -2)]
    assert found == ["agrees", "undecided", "undecided", "disagrees"]
    assert judge(within_one(2, one_seed=True), POSITIVE) == "undecided"
    assert judge(Estimate(0), POSITIVE) == judge(Estimate(0), NEGATIVE) == "disagrees"
    assert share(map(within_one, (3, 2, 0.5, -2)), POSITIVE) == Share(0.75, 0.5, 0.75, False, 4)


@pytest.mark.parametrize("name", results.SHIPPED_RUNS)
def test_the_shipped_verdicts_are_up_to_date(name):
    """If they are not, run `python -m studies.verdicts --shipped`."""
    run = results.shipped(name)
    kept = pd.read_csv(run.folder / "verdicts.csv", dtype={"section": str})
    kept = kept.fillna({"Ours": ""}).replace(regex=UNQUOTED)
    pd.testing.assert_frame_equal(kept, script.verdicts(run), check_dtype=False, atol=1e-6)


def test_the_script_writes_a_runs_verdicts_beside_its_figures(tmp_path, capsys):
    for name in "manifest.json", "coverage.csv":
        shutil.copy(results.shipped("digits").folder / name, tmp_path)
    script.main(str(tmp_path))
    assert "Section 3. Conformal sets meet their target" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "figures/verdicts.csv")["verdict"][0] == "agrees"


def test_a_quick_run_tests_no_claim(finished):
    assert set(script.verdicts(finished)["verdict"]) == {"not run"}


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
    from_table = row(script.verdicts(results.load(tmp_path)), "6.1", sgd.claim)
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
    table = script.verdicts(results.load(tmp_path)).query("section == '6.1'")
    own = table[table["claim"].str.match("SGD|SGHMC") & (table["topic"] != "remark")]
    assert own["verdict"].tolist() == [expected] * 12


def test_claims_about_other_data_are_not_run_but_keep_the_papers_figure(verdicts):
    assert verdicts["verdict"].eq("not run").equals(verdicts["section"].eq("6.2"))
    assert not verdicts.duplicated(["section", "claim"]).any()
    (words,) = verdicts[verdicts["claim"].str.contains("about -21 points")].to_numpy()
    assert words[-3:].tolist() == ["-21.6 points", "", "not run"]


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
    for function in script.verdicts, results.calibration_table:
        with pytest.raises(ValueError, match="run is a DataFrame"):
            function(pd.DataFrame())
