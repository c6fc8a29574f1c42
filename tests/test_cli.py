import json
import re
import subprocess
import sys

import pandas as pd
import pytest
import tiny
from PIL import Image
from sklearn.metrics import log_loss

from helpers import cli, experiments


@pytest.fixture
def call(monkeypatch):
    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["bayes-conformal", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        return stopped.value.code

    return call


def test_run_then_report(call, monkeypatch, tmp_path, capsys, finished):
    monkeypatch.setattr(experiments, "settings", lambda *_, **__: tiny.SETTINGS)
    assert call("run", "digits", "--scale", "laptop", "--out", tmp_path / "a b") == 0
    out, err = capsys.readouterr()
    assert out == ""
    assert "SGHMC (seed 1)" in err

    assert call("report", tmp_path / "a b") == 0
    row = finished.coverage.query("method == 'mfv' and set == 'aps' and severity == 5").iloc[0]
    out = capsys.readouterr().out
    assert f"{row['coverage']:.3f} ({row['size']:.2f})" in out
    for p in (p for p in finished.predictions("sgd") if p.severity == 0):
        assert f"{(p.probs.argmax(axis=1) == p.labels).mean():.3f}" in out.split("alpha")[0]
    mfv = next(finished.predictions("mfv"))
    assert re.search(rf"mfv +{log_loss(mfv.labels, mfv.probs):.3f} ", out)
    assert len(out.splitlines()) <= 50
    assert "\nFigures and full tables: " in out
    assert not (tmp_path / "a b" / "figures" / "verdicts.csv").exists()
    for alpha in 0.05, 0.01:
        with Image.open(tmp_path / "a b" / "figures" / f"coverage-alpha-{alpha}.png") as image:
            assert image.width > 1000


def test_report_prints_another_alpha_on_request(call, copied, capsys, finished, monkeypatch):
    monkeypatch.setattr("helpers.plots.write_figures", lambda *_: [])
    assert call("report", copied, "--alpha", "0.01") == 0
    row = finished.coverage.query("alpha == 0.01 and set == 'aps' and severity == 5").iloc[0]
    assert f"{row['coverage']:.3f} ({row['size']:.2f})" in capsys.readouterr().out
    assert "It has alphas [0.05, 0.01]" in call("report", copied, "--alpha", "0.3")


def test_report_shows_other_variants_on_request(call, copied, capsys):
    assert call("report", copied, "--variant", "tuned") == 0
    out = capsys.readouterr().out
    assert "Variant: tuned" in out
    assert "sgd" not in out
    assert "--variant: default, 3-splits-midpoint" in out
    assert (copied / "figures" / "coverage-alpha-0.05-tuned.png").exists()
    assert "'default', 'tuned'" in call("report", copied, "--variant", "other")


def test_outliers_are_for_whole_runs_of_two_experiments(call, tmp_path):
    options = "--outliers", "--out", tmp_path / "run"
    assert "not for cifar10" in call("run", "cifar10", *options)
    assert "once the run has finished" in call("run", "digits", "--job", "sgd", *options)
    assert not (tmp_path / "run").exists()


def test_brain_refuses_another_experiments_folder(call, copied):
    assert "not of brain" in call("brain", "--out", copied)


def test_the_choices_are_the_packages():
    assert list(cli._Experiment) == list(experiments.catalogue.EXPERIMENTS)
    assert list(cli._Scale) == list(experiments.scales.SCALES["cifar10"])


def test_mistakes_end_in_one_message(call, copied, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "organcmnist.npz").write_text("busy")
    assert "is not a run folder" in call("report", tmp_path / "nothing")
    assert "is a file" in call("run", "digits", "--out", tmp_path / "file")
    assert "other settings" in call("run", "digits", "--out", copied)
    organs = "run", "medmnist", "--out", tmp_path / "new", "--data-dir", tmp_path
    assert "not the published file" in call(*organs)
    assert "applies to cifar10" in call(*organs, "--corruptions", "official")
    assert call("run", "imagenet", "--out", tmp_path / "new") == 2


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda t: t.to_csv(sep=";", decimal=",", index=False), "not as the run wrote it"),
        (lambda t: t.drop(columns="size").to_csv(index=False), "no column 'size'"),
        (lambda t: t.assign(coverage=95).to_csv(index=False), "line 2 has '95' as its coverage"),
        (lambda t: t.assign(size="").to_csv(index=False), "line 2 has '' as its size"),
        (lambda t: t.drop(columns="n_test").to_csv(index=False), "no column 'n_test'"),
        (lambda t: t.assign(train_seeds="").to_csv(index=False), "'' as its train_seeds"),
        (lambda t: t.drop(index=7).to_csv(index=False), "missing or repeated"),
        (lambda t: t.to_csv(index=False)[:-5], "may be cut short"),
        (lambda t: t[:0].to_csv(index=False), "no rows"),
        (lambda t: "", "not as the run wrote it"),
    ],
)
def test_a_table_that_was_edited_is_not_misread(call, copied, edit, message):
    (copied / "coverage.csv").write_text(edit(pd.read_csv(copied / "coverage.csv")))
    assert message in call("report", copied)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "damaged"),
        ("[]", "damaged"),
        (json.dumps({"format_version": 1}), "has no 'scale'"),
        (json.dumps({"format_version": 99}), "format_version 99.*Upgrade"),
    ],
)
def test_a_bad_manifest(call, copied, text, message):
    (copied / "manifest.json").write_text(text)
    assert re.search(message, call("report", copied))


def test_the_numpy_half_works_where_jax_and_haiku_are_broken(copied):
    code = f"""
import sys
sys.modules["jax"] = sys.modules["haiku"] = None
from helpers import cli, conformal, data, metrics
print(metrics.set_size(conformal.credible_sets([[0.5, 0.5]], 0.1)))
sys.argv[1:] = ["report", {str(copied)!r}]
cli.main()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.startswith("2.0\nMNIST digits, modified quick scale")


def test_jobs_dry_runs_and_precision(call, monkeypatch, copied, capsys):
    monkeypatch.setattr(experiments, "settings", lambda *_, **__: tiny.SETTINGS)
    monkeypatch.setattr(experiments.estimating, "_SECONDS_PER_TIMING", 0)
    for name in "laplace-tuned-1", "mfv-default-1":
        (copied / f"predictions/{name}.npz").unlink()
    run = "run", "digits", "--out", copied
    assert call(*run, "--job", "laplace", "--dry-run") == 0
    out = capsys.readouterr().out
    assert re.search(r"train h .*disk GB .*memory GB.*laplace-tuned-1.*In all", out, re.DOTALL)
    assert call(*run, "--job", "laplace", "--job", "sgd") == 0
    assert "The run's other jobs: mfv-default-1." in capsys.readouterr().err
    assert "No job is called 'ens'" in call(*run, "--job", "ens")
    assert "precision is 'float32' there" in call(*run, "--precision", "float16")
    assert "only with --slurm" in call(*run, "--sbatch", "gres=gpu:1")
    assert "long option" in call(*run, "--slurm", "--sbatch", "-p gpu")
    assert cli._sbatch_options(["export=A=1", "exclusive"]) == {"export": "A=1", "exclusive": True}
    assert list(cli._Precision) == list(experiments.description.PRECISIONS)


def test_help_loads_neither_jax_nor_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "helpers.cli", "run", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--dry-run" in done.stdout
    assert "typer" in done.stderr
    assert not re.search(r"\b(jax|numpy)\b", done.stderr)
