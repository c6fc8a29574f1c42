"""The stages of a run: data, then training and prediction for each model, then evaluation.

A stage is finished when its file exists, and files appear whole or not at all. So resuming is
just running again.
"""

import itertools
import os
import shutil
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from .. import posteriors, results
from .._files import atomic_write, locked, read_arrays, write_arrays, write_text
from .._progress import progress_bar
from ..data.download import Folder
from ..results import folder as layout
from ..results.predictions import DEFAULT
from . import manifest as manifests
from .manifest import Manifest
from .plan import Settings, Splits, build_network, is_default_sgd
from .predicting import save_ensemble, save_predictions
from .tasks import TASKS, EvaluationSet, Task


def _prepare_sets(task: Task, folder: Path, progress: bool) -> list[EvaluationSet]:
    """Save the labels, and generate each shifted set once, to be memory-mapped by every model."""
    truth = {f"labels/{each.name}": each.labels for each in task.sets}
    truth |= {f"index/{each.name}": each.index for each in task.sets}
    write_arrays(folder / layout.LABELS, truth)
    sets = []
    with progress_bar("Shifted data", len(task.sets), show=progress, unit="set") as bar:
        for each in task.sets:
            if each.is_generated:
                path = folder / layout.CACHE / f"{each.name}.npy"
                read = partial(np.load, path, mmap_mode="r")
                try:
                    read()
                except (FileNotFoundError, EOFError, ValueError):  # not made yet, or damaged
                    with atomic_write(path) as file:
                        np.save(file, each.images())
                each = replace(each, images=read)
            sets.append(each)
            bar.update()
    return sets


def _train_and_predict(
    settings: Settings,
    task: Task,
    sets: list[EvaluationSet],
    folder: Path,
    manifest: Manifest,
    progress: bool,
) -> None:
    def record(job: str) -> None:
        if f"predict {job}" not in manifest["seconds"]:
            seconds = float(read_arrays(layout.predictions_path(folder, job))["seconds"])
            manifests.save(folder, manifest, f"predict {job}", seconds)

    network = build_network(settings, task.dataset.classes)
    sgd: dict[int, posteriors.Posterior] = {}
    members = []
    for fit in settings.fits:
        for seed in fit.seeds:
            job = layout.job_name(fit.name, fit.variant, seed)
            path = layout.predictions_path(folder, job)
            if is_default_sgd(fit) or not path.exists():
                posterior = posteriors.fit(
                    fit.method,
                    network,
                    task.dataset.train,
                    validation=task.dataset.validation,
                    start=sgd[seed] if fit.from_sgd else None,
                    seed=seed,
                    folder=folder / layout.CHECKPOINTS / job,
                    progress=progress,
                )
                seconds = sum(row["seconds"] for row in posterior.history)
                manifests.save(folder, manifest, f"train {job}", seconds)
            if not path.exists():
                label = f"{fit.name.upper()} (seed {seed})"
                save_predictions(posterior, sets, path, label, progress)
            record(job)
            if is_default_sgd(fit):
                sgd[seed] = posterior
                members.append(path)

    if manifests.ENSEMBLE in manifest["jobs"]:
        job = layout.job_name(**manifests.ENSEMBLE)
        if not (path := layout.predictions_path(folder, job)).exists():
            save_ensemble(members, [each.name for each in sets], path)
        record(job)


def _table_part(settings: Settings, saved: results.Run, method: str, splits: Splits) -> str:
    """Return one method's rows under one protocol, as CSV; or nothing, if it has none."""
    is_headline = splits == settings.splits[0]
    predictions = [p for p in saved.predictions(method) if is_headline or p.variant == DEFAULT]
    if not predictions:
        return ""
    table = results.coverage_table(
        predictions,
        n_cal=settings.n_cal,
        alphas=settings.alphas,
        splits=splits.count,
        rule=splits.rule,
    )
    if not is_headline:
        table["variant"] = splits.name
    return table.to_csv(index=False, float_format="%.6g", lineterminator="\n")


def _evaluate(settings: Settings, folder: Path, manifest: Manifest, progress: bool) -> None:
    """Write `coverage.csv`. That can take minutes, so each part is saved as it is made."""
    methods = dict.fromkeys(job["method"] for job in manifest["jobs"])
    parts = list(itertools.product(settings.splits, methods))
    lines: list[str] = []
    with progress_bar("Prediction sets", len(parts), show=progress, unit="table") as bar:
        for splits, method in parts:
            path = folder / layout.CACHE / f"{method}-{splits.name}.npz"
            if not path.exists():
                began = time.perf_counter()
                text = _table_part(settings, results.Run(folder, manifest), method, splits)
                write_arrays(path, {"csv": text.encode()})
                seconds = manifest["seconds"].get("evaluate", 0) + time.perf_counter() - began
                manifests.save(folder, manifest, "evaluate", seconds)
            text = read_arrays(path)["csv"].item().decode()
            lines += text.splitlines(keepends=True)[1 if lines else 0 :]  # one header is enough
            bar.update()
    write_text(folder / layout.COVERAGE, "".join(lines))


def _has_predictions(folder: Path, manifest: Manifest) -> bool:
    files = [layout.predictions_path(folder, layout.job_name(**job)) for job in manifest["jobs"]]
    return all(file.exists() for file in [*files, folder / layout.LABELS])


def _make_predictions(
    settings: Settings, folder: Path, found: Manifest | None, data_dir: Folder, progress: bool
) -> Manifest:
    began = time.perf_counter()
    source = settings
    if found and settings.experiment == "cifar10":  # whatever the data folder has gained since
        source = replace(settings, corruptions=found["data"]["shift_origin"])
    task = TASKS[settings.experiment](source, data_dir)
    if settings.n_cal >= (n := len(task.dataset.test.labels)):
        raise ValueError(f"n_cal is {settings.n_cal}, but the test set has {n} images. Lower it.")
    manifest = manifests.begin(folder, settings, task, found)
    earlier = manifest["seconds"].get("data", 0.0)
    manifests.save(folder, manifest, "data", earlier)
    sets = _prepare_sets(task, folder, progress)
    manifests.save(folder, manifest, "data", earlier + time.perf_counter() - began)
    _train_and_predict(settings, task, sets, folder, manifest, progress)
    return manifest


def run(
    settings: Settings,
    out: str | os.PathLike[str],
    *,
    data_dir: Folder = None,
    progress: bool = True,
) -> results.Run:
    """Train every method, predict every data set, and write `coverage.csv`; or finish doing so.

    Args:
        settings: From `settings`, changed or not.
        out: The run folder. One that holds other settings, or that a live process is working in,
            is refused.
        data_dir: The data folder; see `helpers.data`.
        progress: Whether to show progress bars.
    """
    if not isinstance(settings, Settings):
        raise ValueError(f"settings is {settings!r}. Pass, say, experiments.settings('digits').")
    folder = Path(out).expanduser()
    with locked(folder):
        manifest = manifests.find(folder, settings)
        if manifest is None or not _has_predictions(folder, manifest):
            manifest = _make_predictions(settings, folder, manifest, data_dir, progress)
        if not (folder / layout.COVERAGE).exists():
            _evaluate(settings, folder, manifest, progress)
        shutil.rmtree(folder / layout.CACHE, ignore_errors=True)
    return results.load(folder)
