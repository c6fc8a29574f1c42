"""Anyone's predictions and scores: in the table, in a run folder, and in its report."""

import re
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from interrupting import interrupted
from simulate import classifier

from helpers import cli, conformal, metrics, plots, results
from helpers.results import Predictions
from studies.verdicts import verdicts

SHIFTS = [("noise", 1), ("noise", 2), ("other site", 1)]


def wavy(p):
    return np.sin(9 * p, out=p)


def model(method="m", temperature=1.0, shifts=SHIFTS, n=300, **more):
    p, y = classifier(n, temperature=temperature)
    yield (clean := Predictions(method=method, probs=p, labels=y, **more))
    for dataset, severity in shifts:
        is_lost = np.arange(n) % 8 < severity + len(dataset) // 4
        probs = np.where(is_lost[:, None], p[:, ::-1], p)
        yield replace(clean, dataset=dataset, severity=severity, probs=probs)


@pytest.mark.parametrize("allow_empty", [True, False])
def test_the_table_equals_a_loop_for_any_score(allow_empty):
    sets = {(p.dataset, p.severity): p for p in model()}
    options = {"scores": ["thr", wavy], "allow_empty": allow_empty}
    table = results.coverage_table(sets.values(), n_cal=60, alphas=[0.6], splits=3, **options)
    assert table["set"].unique().tolist() == ["cred", "thr", "wavy"]
    assert table["empty_rate"].any() == allow_empty
    for row in table.query("set != 'cred'").itertuples():
        clean, p, figures = sets["clean", 0], sets[row.dataset, row.severity], []
        for r in 1, 2, 3:
            cal, test = conformal.calibration_split(300, 60, r)
            score = wavy if row.set == "wavy" else "thr"
            fitted = conformal.calibrate(clean.probs[cal], clean.labels[cal], 0.6, score)
            made = fitted.predict(p.probs[test], allow_empty=allow_empty)
            covered = metrics.coverage(made, p.labels[test])
            figures.append([covered, metrics.set_size(made), metrics.empty_rate(made)])
        assert [row.coverage, row.size, row.empty_rate] == pytest.approx(np.mean(figures, axis=0))


@pytest.mark.parametrize("score", ["raps", "saps"])
def test_raps_and_saps_agree_with_calibrate_up_to_their_random_numbers(score):
    (clean,) = model(shifts=[], n=10_000)
    row = results.coverage_table([clean], n_cal=3000, alphas=[0.2], scores=score).iloc[1]
    sets = conformal.calibrate(clean.probs, clean.labels, 0.2, score).predict(clean.probs, 0)
    assert (row["set"], row["coverage"]) == (score, pytest.approx(0.8, abs=0.005))
    assert row["size"] == pytest.approx(metrics.set_size(sets), abs=0.04)


def test_two_scores_may_not_share_a_name():
    with pytest.raises(ValueError, match="Two scores are named '<lambda>'"):
        results.coverage_table(model(), n_cal=60, scores=[lambda p: -p, lambda p: p])


def test_a_saved_run_gives_back_what_it_was_given(tmp_path):
    extras = {"mutual_information": [0.5] * 300, "shift": pd.Series(["x"] * 300, dtype=object)}
    given = [*model("a/b"), *model("a/b", 2, seed=1), *model("A:B", shifts=[], **extras)]
    given += model("NA", shifts=[("1", 3)], n=200, index=np.arange(200))
    options = {"n_cal": 60, "alphas": [1 / 3], "scores": ["saps", wavy], "allow_empty": False}
    saved = results.save(iter(given), tmp_path / "run", **options)
    run = results.load(saved.folder)
    assert run.caption == "Saved predictions. Shift: noise, other site, 1."
    for ours, theirs in zip(run.predictions(), given, strict=True):
        for name, value in vars(theirs).items():
            np.testing.assert_array_equal(getattr(ours, name), value)
    table = results.coverage_table(given, **options)
    pd.testing.assert_frame_equal(run.coverage, table, check_dtype=False, atol=1e-5)
    calibration = results.calibration_table(run).set_index(["method", "set"])
    assert calibration["coverage"]["NA", "wavy"] >= 41 / 60 - 1e-6
    assert verdicts(run)["cases"][[0, 3]].tolist() == [3 * 2, 2 * 2]


def test_saving_never_overwrites_and_leaves_nothing_after_a_mistake(tmp_path):
    results.save(model(), tmp_path / "run", n_cal=100)
    (tmp_path / "coverage.csv").write_text("mine")
    for given, out, message in [
        (model(), "run", "already holds a run"),
        (model(), "", "would write over its coverage.csv"),
        (model(), "coverage.csv", "is a file"),
        (model("two\nlines"), "new", "one line of text"),
        (model(n=50), "new", "leaves none"),
        ([np.ones((3, 3))], "new", "Pass only Predictions"),
    ]:
        with pytest.raises(ValueError, match=message):
            results.save(given, tmp_path / out, n_cal=100)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["coverage.csv", "run"]
    assert (tmp_path / "coverage.csv").read_text() == "mine"


@pytest.mark.parametrize("lost", [1, 6, 24])  # a row, a data set, a method
def test_a_table_that_was_cut_short_is_refused(tmp_path, lost):
    results.save([*model("a"), *model("b")], tmp_path, n_cal=100)
    lines = (tmp_path / "coverage.csv").read_text().splitlines(keepends=True)
    (tmp_path / "coverage.csv").write_text("".join(lines[:-lost]))
    with pytest.raises(ValueError, match=r"rows of 'b' are missing.*results\.save"):
        _ = results.load(tmp_path).coverage


def test_a_brain_folder_is_not_called_damaged():
    with pytest.raises(ValueError, match=r"Open it with brain\.load"):
        results.load(results.shipped("cifar10").folder.parents[1] / "brain")


def test_the_report_spells_out_control_characters(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(plots, "write_figures", lambda *_: [])
    results.save(model("NAME", 0.6, [], n=120), tmp_path, n_cal=40, alphas=[0.2], scores=["thr"])
    # `save` refuses such a name, but a folder may have come from anyone.
    for name, spelling in ("coverage.csv", "a\x1b[2J"), ("manifest.json", "a\\u001b[2J"):
        (tmp_path / name).write_text((tmp_path / name).read_text().replace("NAME", spelling))
    cli.report(tmp_path)
    printed = capsys.readouterr().out
    assert "a\\x1b[2J" in printed
    assert "\x1b" not in printed


def test_the_report_ends_with_each_methods_finding(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(plots, "write_figures", lambda *_: [])
    given = [*model("a very sharp model", 0.2, n=3000), *model("soft", 3, n=3000)]
    run = results.save(given, tmp_path, n_cal=500, alphas=[0.1], scores=["aps"])
    cli.report(tmp_path)
    tables, findings = capsys.readouterr().out.split("Findings")
    cells = list(re.finditer(r"^.*?(?=\d\.\d{3} \()", tables, re.MULTILINE))
    assert (len(cells), len({len(cell[0]) for cell in cells})) == (6, 1)
    sharp, soft = findings.split("soft*: ")
    assert "a very sharp model*: under-covering" in sharp
    assert soft.startswith("over-covering")
    assert (sharp.count("aps raises coverage"), soft.count("aps lowers coverage")) == (2, 2)
    cred, aps = run.coverage.query("method == 'soft' and dataset == 'other site'").itertuples()
    gain = 100 * (aps.coverage - cred.coverage)
    assert f"other site: aps lowers coverage, {gain:+.1f} points" in soft


def test_a_save_that_was_stopped_can_be_repeated(tmp_path):
    for pattern in "labels.npz", "predictions/1-*.npz", "coverage.csv":
        with interrupted(pattern, 1):
            results.save([*model("a"), *model("b")], tmp_path, n_cal=100)
    run = results.save(model("c"), tmp_path, n_cal=100)
    assert set(run.coverage["method"]) == {"c"}
    assert len(list(tmp_path.glob("predictions/*.npz"))) == 2
    (tmp_path / "manifest.json").unlink()  # so it is no longer known whose the files are
    with pytest.raises(ValueError, match="would write over"):
        results.save(model("d"), tmp_path, n_cal=100)


def test_intervals_stay_within_what_is_possible_and_figures_draw_the_tables(tmp_path):
    given = []
    for seed, T in enumerate([0.05, 5]):
        p, y = classifier(300, classes=2, temperature=T)
        clean = Predictions(method="m", seed=seed, probs=p[:, :: 1 - 2 * seed], labels=y)
        given += [clean, replace(clean, dataset="same", severity=1)]
    run = results.save(given, tmp_path, n_cal=100)
    summary = results.summary_table(run)
    for table in run.coverage, summary:
        assert (table["size_low"].min(), table["size_high"].max()) == (0, 2)
        assert table[["difference_low", "difference_high"]].abs().max(axis=None) <= 1
    figure = plots.accuracy_under_shift(summary)
    band = figure.axes[0].collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == (
        summary["accuracy_low"].min(),
        summary["accuracy_high"].max(),
    )
    plt.close(figure)


@pytest.mark.parametrize(
    ("shifts", "words"), [([], "no shifted data"), (SHIFTS[:1], "thr does not clearly change")]
)
def test_the_report_claims_no_more_than_a_small_run_shows(tmp_path, capsys, shifts, words):
    given = model("$\\x$", 0.6, shifts, n=120)
    run = results.save(given, tmp_path, n_cal=40, alphas=[0.2], scores=["thr"])
    cli.report(tmp_path)
    findings = capsys.readouterr().out.split("Findings")[1]
    assert "too close to call" in findings
    assert words in findings
    assert (verdicts(run)["verdict"][3] == "not run") == (not shifts)
    assert len(list(tmp_path.glob("figures/*.png"))) == 3
