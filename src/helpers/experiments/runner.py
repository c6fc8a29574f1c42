"""The stages of a run: data, then training and prediction for each model, then evaluation.

A stage is finished when its file exists, and files appear whole or not at all. So resuming is
just running again.
"""

import os
import shutil
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from .. import posteriors, results
from .._files import atomic_write, locked, read_arrays, write_arrays, write_text
from .._progress import progress_bar
from ..data.download import Folder
from ..results import folder as layout
from ..results.predictions import DEFAULT
from . import manifest as manifests
from .manifest import Manifest
from .plan import Settings, build_network, is_default_sgd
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
                if not path.exists():
                    with atomic_write(path) as file:
                        np.save(file, each.images())
                each = replace(each, images=partial(np.load, path, mmap_mode="r"))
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


def _evaluate(settings: Settings, saved: results.Run, progress: bool) -> pd.DataFrame:
    headline, *further = settings.splits
    measure = partial(results.coverage_table, n_cal=settings.n_cal, alphas=settings.alphas)
    methods = dict.fromkeys(job["method"] for job in saved.manifest["jobs"])
    tables, extras = [], []
    with progress_bar("Prediction sets", len(methods), show=progress, unit="method") as bar:
        for method in methods:
            predictions = list(saved.predictions(method))
            tables.append(measure(predictions, splits=headline.count, rule=headline.rule))
            if defaults := [p for p in predictions if p.variant == DEFAULT]:
                for splits in further:
                    table = measure(defaults, splits=splits.count, rule=splits.rule)
                    extras.append(table.assign(variant=f"{splits.count}-splits-{splits.rule}"))
            bar.update()
    return pd.concat(tables + extras)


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
        shutil.rmtree(folder / layout.CACHE, ignore_errors=True)
        if not (folder / layout.COVERAGE).exists():
            began = time.perf_counter()
            table = _evaluate(settings, results.Run(folder, manifest), progress)
            manifests.save(folder, manifest, "evaluate", time.perf_counter() - began)
            text = table.to_csv(index=False, float_format="%.6g", lineterminator="\n")
            write_text(folder / layout.COVERAGE, text)
    return results.load(folder)
