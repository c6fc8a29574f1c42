"""A run split into jobs: by hand, over a cluster, and across the two paths."""

import json
import os
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest
from tiny import SETTINGS

from helpers import experiments, results
from helpers._core import backend as _backend
from helpers._core import progress as _progress
from helpers.experiments import Fit, cluster, folders, predicting, runner
from helpers.posteriors import SGD


def finished_jobs(folder):
    return {path.stem for path in folder.glob("predictions/*.npz")} - {"labels"}


def test_a_run_done_in_visits_equals_one_done_whole(finished, tmp_path):
    first = experiments.run(SETTINGS, tmp_path, jobs=["laplace-tuned"])
    assert finished_jobs(tmp_path) == {"sgd-default-1", "laplace-tuned-1"}
    with pytest.raises(ValueError, match="not finished"):
        _ = first.coverage
    experiments.run(SETTINGS, tmp_path, jobs=["sghmc", "laplace"])
    assert not (tmp_path / "coverage.csv").exists()
    last = experiments.run(SETTINGS, tmp_path, jobs=["mfv-default-1", "sgd"])
    assert last.coverage.equals(finished.coverage)
    assert last.manifest["seconds"].keys() == finished.manifest["seconds"].keys()


@pytest.mark.parametrize(
    ("jobs", "message"),
    [(["sg"], "No job is called 'sg'.*sgd-default-2"), ("sgd", "list of names"), ([], "list of")],
)
def test_bad_jobs_fail_before_anything_is_written(tmp_path, jobs, message):
    with pytest.raises(ValueError, match=message):
        experiments.run(SETTINGS, tmp_path / "run", jobs=jobs)
    assert not (tmp_path / "run").exists()


def test_an_error_frees_its_job(copied, monkeypatch):
    (copied / "predictions/laplace-tuned-1.npz").unlink()
    with monkeypatch.context() as patch:
        patch.setattr(runner, "save_predictions", None)
        with pytest.raises(TypeError) as kept_by_a_notebook:
            experiments.run(SETTINGS, copied)
    monkeypatch.setattr(folders.time, "sleep", lambda _: pytest.fail("still locked"))
    experiments.run(SETTINGS, copied)
    assert kept_by_a_notebook.tb
    assert "laplace-tuned-1" in finished_jobs(copied)


def assert_same_predictions(run, expected):
    for ours, theirs in zip(run.predictions(), expected.predictions(), strict=True):
        np.testing.assert_allclose(ours.probs, theirs.probs, atol=1e-4)
        np.testing.assert_allclose(ours.mutual_information, theirs.mutual_information, atol=1e-4)


def test_the_accelerators_path_makes_the_same_run(finished, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv(_backend.VARIABLE, "accelerator")
    run = experiments.run(SETTINGS, tmp_path / "run")
    assert_same_predictions(run, finished)
    assert "SGD (seed 1) and 1 more" in capsys.readouterr().err


def test_on_an_accelerator_compiled_code_is_kept_in_the_users_cache(tmp_path, monkeypatch):
    monkeypatch.setenv(_backend.VARIABLE, "accelerator")
    shared = jax.config.values["jax_compilation_cache_dir"]
    jax.config.update("jax_compilation_cache_dir", None)
    try:
        experiments.run(replace(SETTINGS, fits=[Fit(SGD(epochs=1, batch_size=79))]), tmp_path / "a")
        assert jax.config.values["jax_compilation_cache_dir"] is None
    finally:
        _backend._set_cache(shared)
    if sys.platform == "linux":
        assert list(tmp_path.glob(".cache/bayes-conformal-compiled/*"))


@pytest.mark.parametrize("began", ["cpu", "accelerator"])
def test_predictions_stopped_on_one_path_resume_on_another(finished, copied, monkeypatch, began):
    def terms_until_interrupted(prediction):
        if next(calls) == 8:  # part of the way through the second sample
            raise KeyboardInterrupt
        return terms(prediction)

    terms, calls = predicting._terms, iter(range(99))
    (copied / "predictions/mfv-default-1.npz").unlink()
    monkeypatch.setattr(_progress, "_LONGEST_GAP", 0)
    with monkeypatch.context() as patch:
        patch.setenv(_backend.VARIABLE, began)
        patch.setattr(predicting, "_terms", terms_until_interrupted)
        with pytest.raises(KeyboardInterrupt):
            experiments.run(SETTINGS, copied)
    monkeypatch.setenv(_backend.VARIABLE, "accelerator" if began == "cpu" else "cpu")
    assert_same_predictions(experiments.run(SETTINGS, copied), finished)


def test_jobs_run_side_by_side_through_submitit(finished, copied):
    for name in "sgd-default-1", "laplace-default-1", "laplace-tuned-1", "ens-default-0":
        (copied / f"predictions/{name}.npz").unlink()
    (copied / "coverage.csv").unlink()
    queued = experiments.submit(SETTINGS, copied, cluster="local")
    assert list(queued) == ["sgd-default-1", "laplace-default-1", "laplace-tuned-1"]
    for job in queued.values():
        job.result()
    assert results.load(copied).coverage.equals(finished.coverage)
    assert experiments.submit(SETTINGS, copied, cluster="local") == {}


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """A stand-in for Slurm's commands, which keeps each script and runs none."""
    folder = tmp_path / "bin"
    folder.mkdir()
    sbatch = f"""#!/bin/sh
grep -q partition=nowhere "$1" && echo "invalid partition" >&2 && exit 1
n=$(( $(ls "{folder}" | wc -l) + 98 ))
cp "$1" "{folder}/$n.txt" && echo "Submitted batch job $n"
"""
    for name, text in ("sbatch", sbatch), ("srun", "#!/bin/sh\n"):
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return folder


def test_slurm_is_told_what_each_job_waits_for(slurm, tmp_path):
    options = {"gres": "gpu:1", "--time": "1-00:00:00", "exclusive": True}
    queued = experiments.submit(SETTINGS, tmp_path / "run", jobs=["sgd", "mfv"], options=options)
    ids = {name: job.job_id for name, job in queued.items()}
    assert ids == {"sgd-default-1": "100", "sgd-default-2": "101", "mfv-default-1": "102"}
    scripts = [(slurm / f"{n}.txt").read_text() for n in ids.values()]
    assert ["--dependency=afterok:100\n" in text for text in scripts] == [False, False, True]
    for line in "--gres=gpu:1", "--time=1440", "--exclusive", "--cpus-per-task=2", "--ntasks=1":
        assert f"#SBATCH {line}\n" in scripts[2]
    assert scripts[2].count("--time=") == 1


def test_a_job_out_of_time_queues_the_same_work_again(tmp_path):
    work = cluster._Requeued(experiments.run, SETTINGS, tmp_path, jobs=["sgd-default-2"])
    work.checkpoint().result()
    assert finished_jobs(tmp_path) == {"sgd-default-2"}


def test_mistakes_are_caught_before_any_job_is_queued(slurm, copied, tmp_path, monkeypatch):
    new = tmp_path / "new"
    with pytest.raises(ValueError, match="other settings"):
        experiments.submit(replace(SETTINGS, n_cal=9), copied)
    with pytest.raises(ValueError, match="dependency cannot be set"):
        experiments.submit(SETTINGS, new, options={"dependency": "afterok:1"})
    with pytest.raises(ValueError, match="time is '4h'"):
        experiments.submit(SETTINGS, new, options={"time": "4h"})
    with pytest.raises(ValueError, match=r"refused sgd-default-1: .*invalid partition"):
        experiments.submit(SETTINGS, new, options={"partition": "nowhere"})
    (copied / "coverage.csv").unlink()
    manifest = json.loads((copied / "manifest.json").read_text())
    manifest["data"]["checksums"] = {}
    (copied / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match="other data"):
        experiments.submit(SETTINGS, copied)
    assert not list(slurm.glob("*.txt"))
    monkeypatch.setenv("PATH", "")
    with pytest.raises(ValueError, match="not on the PATH"):
        experiments.submit(SETTINGS, new)
    monkeypatch.setitem(sys.modules, "submitit", None)
    with pytest.raises(ValueError, match="needs submitit"):
        experiments.submit(SETTINGS, new)
