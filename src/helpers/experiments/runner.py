"""The stages of every run: data, then training and prediction for each job, then the table.

A stage is finished when its file exists, and files appear whole or not at all. So resuming is
just running again. A job is taken while a live process holds its lock, so any number of processes
may join a run, or die, at any time. They take turns at everything but the jobs.
"""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .. import data, results
from .._core import files
from .._core.backend import is_accelerated, keeping_compiled_code, note_environment
from .._core.files import Manifest, locked
from .._core.inputs import as_given
from .._core.progress import progress_bar
from ..data.download import Folder
from ..posteriors import Posterior
from ..posteriors.components import model_average
from ..posteriors.fitting import Method, fit_jobs, make_jobs
from ..posteriors.health import CollapseError, is_at_chance, spread_rows
from ..posteriors.method import Trained
from ..posteriors.network import Network
from ..results import control
from ..results import folder as layout
from .edits import drop_outdated, note_side_effects, own_functions
from .plan import EvaluationSet, Fit, Job, Plan, Task, check_settings
from .predicting import save_ensemble, save_predictions, save_tempered

OUTPUTS = layout.COVERAGE, layout.CALIBRATION, layout.CHECKPOINTS, layout.PREDICTIONS, layout.CACHE
# Settings that older folders lack, with the values that they had in effect.
_ADDED_SETTINGS = {"precision": "float32", "dataset": None, "axial": False, "source": None}


def run(
    settings: Plan,
    out: str | os.PathLike[str],
    *,
    data_dir: Folder = None,
    jobs: Sequence[str] | None = None,
    progress: bool = True,
) -> results.Run:
    """Train every method, predict every data set, and write `coverage.csv`; or finish doing so.

    Several processes may run in one folder. Each takes the next job that no other is doing.

    Args:
        settings: From `settings`, changed or not.
        out: The run folder. One that holds other settings is refused. If a function of your own
            has been edited, its jobs are done again.
        data_dir: The data folder; see `helpers.data`.
        jobs: Do only these, such as ["sgd-default-2", "mfv"], and any that they start from. The
            call that finishes the run's last job writes `coverage.csv`.
        progress: Whether to show progress bars.
    """
    check_settings(settings)
    folder, chosen, worker = Path(out).expanduser(), settings._jobs(jobs), None
    with turn(folder, progress):
        found = find(folder, settings)
        functions = own_functions(settings)
        if found:
            drop_outdated(folder, settings, functions)
            found = layout.read_manifest(folder)
        needed = [folder / layout.LABELS, *_paths(folder, settings).values()]
        if not all(path.exists() for path in needed):
            began = time.perf_counter()
            task = settings._task(found, data_dir)
            files.write_manifest(folder, begin(folder, settings, task, found))
            drop_outdated(folder, settings, functions)  # in a new folder, this only records them
            worker = Worker(settings, folder, task, progress)
            sets = _prepare_sets(task, folder, progress)
            _note_seconds(folder, "data", time.perf_counter() - began, add=True)
    if worker:
        with keeping_compiled_code():
            worker.do_all(chosen, sets)
    if all(job.is_finished(folder) for job in settings._jobs()):
        with turn(folder, progress):
            _choose_temperatures(settings, folder, data_dir, worker)
            _finish(settings, folder, progress)
            note_side_effects(folder, settings)
    return results.load(folder)


@contextmanager
def turn(folder: Path, progress: bool) -> Iterator[None]:
    """Be the only process that works on what all jobs share, waiting if need be."""
    with ExitStack() as lock:
        try:
            lock.enter_context(locked(folder))
        except BlockingIOError:
            if progress:
                print(f"Waiting for another process that is working in {folder}.", file=sys.stderr)
            lock.enter_context(locked(folder, wait=True))
        yield


def find(folder: Path, plan: Plan) -> Manifest | None:
    """Return the manifest of a run to resume, or None; refuse a folder that is for other work."""
    if files.find_manifest(folder, OUTPUTS) is None:
        return None
    check_settings_match(folder, manifest := layout.read_manifest(folder), plan)
    return manifest


def check_settings_match(folder: Path, manifest: Manifest, plan: Plan) -> None:
    """Refuse a manifest whose settings are not the plan's."""
    stored, wanted = (_ADDED_SETTINGS | each for each in (manifest["settings"], plan._describe()))
    files.check_same(folder, "settings", stored, wanted)


def begin(folder: Path, plan: Plan, task: Task, found: Manifest | None) -> Manifest:
    """Make a new manifest, or check that a resumed run has the same data. Hardware may differ."""
    dataset, settings = task.dataset, plan._describe()
    if plan.n_cal >= (n := len(dataset.test.labels)):
        raise ValueError(f"n_cal is {plan.n_cal}, but the test set has {n} examples. Lower it.")
    checksums = dataset.checksums | task.shift_checksums
    manifest = found or {
        "experiment": settings["experiment"],
        "scale": plan._scale(),
        "settings": settings,
        "data": {
            "name": dataset.name,
            "origin": dataset.origin,
            "shift": task.shift,
            "shift_origin": task.shift_origin,
            "classes": dataset.classes,
            **({"class_names": task.class_names} if task.class_names else {}),
            "n_train": len(dataset.train.labels),
            "n_validation": len(dataset.validation.labels),
            "checksums": checksums,
        },
        "seconds": {},
        "jobs": plan._models(),
        "datasets": [
            {"dataset": each.dataset, "severity": each.severity, "n": len(each.labels)}
            for each in task.sets
        ],
    }
    files.check_same(folder, "data", manifest["data"]["checksums"], checksums)
    note_environment(manifest)
    return manifest


def _note_seconds(folder: Path, stage: str, seconds: float, *, add: bool = False) -> None:
    manifest = layout.read_manifest(folder)  # anew, since other processes write it too
    manifest["seconds"][stage] = round(add * manifest["seconds"].get(stage, 0) + seconds, 2)
    files.write_manifest(folder, manifest)


def _cached(path: Path, make: Callable[[], Any]) -> Callable[[], Any]:
    """Keep an array on disk with its checksum. Make it again if it is missing or damaged."""
    read, checksum = partial(np.load, path, mmap_mode="r"), path.with_suffix(".txt")
    with suppress(FileNotFoundError, EOFError, ValueError):
        if checksum.read_text() == files.digest(np.memmap(path, mode="r")):
            return read
    with files.atomic_write(path) as file:
        np.save(file, make())
    files.write_text(checksum, files.digest(np.memmap(path, mode="r")))
    return read


def _prepare_sets(task: Task, folder: Path, progress: bool) -> list[EvaluationSet]:
    """Save the labels, and make each slow shifted set once, to be memory-mapped by every model."""
    truth = {f"labels/{each.name}": each.labels for each in task.sets}
    truth |= {f"index/{each.name}": each.index for each in task.sets}
    if not (folder / layout.LABELS).exists():
        files.write_arrays(folder / layout.LABELS, truth)
    sets = []
    with progress_bar("Shifted data", len(task.sets), show=progress, unit="set") as bar:
        for each in task.sets:
            if each.is_slow:
                path = folder / layout.CACHE / f"{each.name}.npy"
                each = replace(each, images=_cached(path, each.images))
            sets.append(each)
            bar.update()
    return sets


@dataclass(frozen=True)
class Worker:
    """All that this process needs to do jobs."""

    plan: Plan
    folder: Path
    task: Task
    progress: bool

    def fit(self, fit: Fit, jobs: Sequence[Job], folders: Sequence[Path]) -> list[Posterior]:
        """Train these jobs' seeds with this fit's method, or load them if that is done."""
        dataset, method = self.task.dataset, fit.method
        network, seeds = self.plan._network(dataset.classes), [job.seed for job in jobs]
        starts = [job.parent and self.train([job.parent])[0] for job in jobs]
        if not isinstance(method, Method):
            return [self._call(fit, network, *each) for each in zip(seeds, starts, strict=True)]
        haiku = method._network_for(network, dataset.train.images, dataset.classes)
        members = list(zip(seeds, starts, folders, strict=True))
        net = Network(haiku, self.plan.precision)
        to_fit = make_jobs(method, net, dataset.train, dataset.validation, members, self.progress)
        # A run's chains can be many GB, and are used at once, so they are not copied.
        return fit_jobs(method, [replace(each, borrows_files=True) for each in to_fit])

    def check_learnt(self, job: Job, posterior: Posterior) -> None:
        """Stop if one of our methods is at chance, which a table would show as underconfidence."""
        # A user's own method may be a baseline, and Laplace has SGD's network, which was checked.
        if not isinstance(job.fit.method, Trained):
            return
        train = self.task.dataset.train
        x, y = train.take(spread_rows(len(train.labels), 1000))
        likelihood = posterior._network.observed
        probs = model_average(posterior._components, x)
        if not np.isfinite(probs).all():  # which predicting reports
            return
        measured = likelihood.measure(probs, y)
        if is_at_chance(likelihood.skill(measured, y), len(y)):
            raise CollapseError(
                f"{job.fit.name.upper()} (seed {job.seed}) is at chance: on its own training rows, "
                f"with accuracy {measured['accuracy']:.0%}, it does no better than a guess. Check "
                "that the labels belong to the inputs. Then try another step_size, more epochs or "
                "a lower prior_precision, in a new folder."
            )

    def _call(self, fit: Any, network: Any, seed: int, start: Posterior | None) -> Posterior:
        """Run a user's method, and check what it returns."""
        inputs, labels = self.task.dataset.train
        made = fit.method(network, data.Examples(as_given(inputs), labels), seed=seed, start=start)
        if not isinstance(made, Posterior):
            raise ValueError(
                f"{fit.name} returned a {type(made).__name__}, but must return a Posterior, such "
                "as posteriors.from_weights(network, params)."
            )
        made._prepare(self.task.dataset.test.images[:128])
        return made

    def train(self, jobs: Sequence[Job]) -> list[Posterior]:
        """Return the posteriors of some jobs of one fit."""
        folders = [self.folder / layout.CHECKPOINTS / job.name for job in jobs]
        return self.fit(jobs[0].fit, jobs, folders)

    def predict(self, job: Job, made: Posterior, sets: list[EvaluationSet], into: Path) -> None:
        """Save a job's predictions of these sets."""
        path = layout.predictions_path(into, job.name)
        if not isinstance(job.fit.method, Method):  # called anew, so its samples may be others
            path.with_suffix(".sums.npz").unlink(missing_ok=True)
        label = f"{job.fit.name.upper()} (seed {job.seed})"
        save_predictions(made, sets, path, label, self.progress)

    def _take(self, ready: Sequence[Job], locks: ExitStack) -> list[Job]:
        """Lock the first job that is free; and, on an accelerator, its method's other seeds."""
        taken: list[Job] = []
        for job in ready:
            if not taken or (is_accelerated() and job.fit == taken[0].fit):
                with suppress(BlockingIOError):
                    lock = locked(self.folder / layout.PREDICTIONS, f".{job.name}.lock")
                    locks.enter_context(lock)
                    if not job.is_finished(self.folder):  # its last holder may just have ended
                        taken.append(job)
        return taken

    def do_all(self, jobs: Sequence[Job], sets: list[EvaluationSet]) -> None:
        """Do the free jobs. Wait for the others, so as to take over from a process that dies."""
        announced = None
        while left := [job for job in jobs if not job.is_finished(self.folder)]:
            ready = [job for job in left if job.parent not in left]
            with ExitStack() as locks:
                if taken := self._take(ready, locks):
                    for job, posterior in zip(taken, self.train(taken), strict=True):
                        self.check_learnt(job, posterior)
                        seconds = sum(row["seconds"] for row in posterior.history)
                        with turn(self.folder, progress=False):
                            _note_seconds(self.folder, f"train {job.name}", seconds)
                        self.predict(job, posterior, sets, self.folder)
                    continue
            if self.progress and ready != announced:
                names = ", ".join(job.name for job in ready)
                print(f"Waiting for another process to finish {names}.", file=sys.stderr)
            announced = ready
            time.sleep(1)


def _paths(folder: Path, plan: Plan) -> dict[str, Path]:
    names = [layout.job_name(**model) for model in plan._models()]
    return {name: layout.predictions_path(folder, name) for name in names}


def _tables(plan: Plan, saved: results.Run, progress: bool) -> Iterator[pd.DataFrame]:
    """Yield the coverage table a method at a time, since its predictions may fill the memory."""
    methods = dict.fromkeys(model["method"] for model in saved.manifest["jobs"])
    options = {"n_cal": plan.n_cal, "alphas": plan.alphas, **plan._table_options()}
    with progress_bar("Prediction sets", len(plan.splits) * len(methods), show=progress) as bar:
        for splits, method in product(plan.splits, methods):
            is_headline = splits == plan.splits[0]
            own = [
                p for p in saved.predictions(method) if is_headline or p.variant == layout.DEFAULT
            ]
            if own:
                table = results.coverage_table(
                    own, splits=splits.count, rule=splits.rule, **options
                )
                yield table if is_headline else table.assign(variant=splits.name)
            bar.update()


def _choose_temperatures(plan: Plan, folder: Path, data_dir: Folder, worker: Worker | None) -> None:
    """Add the control to the manifest: SGD, with SGHMC's credible set size on validation images.

    A run that already has its table, or has lost its weights, stays as it is.
    """
    (sgd, chains), manifest = plan._control(), layout.read_manifest(folder)
    is_settled = "temperatures" in manifest or (folder / layout.COVERAGE).exists()
    if is_settled or not (sgd and all(job.is_trained(folder) for job in sgd + chains)):
        return
    worker = worker or Worker(plan, folder, plan._task(manifest, data_dir), progress=False)
    images, alpha = worker.task.dataset.validation.images, plan.alphas[0]
    probs = {job: worker.train([job])[0].predict(images) for job in sgd + chains}
    size = float(np.mean([control.mean_size(probs[job], alpha) for job in chains]))
    found = {str(job.seed): control.matching_temperature(probs[job], size, alpha) for job in sgd}
    manifest["jobs"] += [
        {"method": control.TEMPERED, "variant": layout.DEFAULT, "seed": job.seed} for job in sgd
    ]
    files.write_manifest(folder, manifest | {"temperatures": found})


def _finish(plan: Plan, folder: Path, progress: bool) -> None:
    """With every job done, average the ensemble, write the table and clear up."""
    save_ensemble(plan, folder)
    saved, began = results.load(folder), time.perf_counter()
    save_tempered(saved.manifest, folder)
    for name, path in _paths(folder, plan).items():
        if f"predict {name}" not in saved.manifest["seconds"]:
            _note_seconds(folder, f"predict {name}", float(files.read_arrays(path)["seconds"]))
    if not (folder / layout.COVERAGE).exists():
        table = pd.concat(_tables(plan, saved, progress))
        layout.keep_calibration(saved, plan._table_options().get("scores"))
        _note_seconds(folder, "evaluate", time.perf_counter() - began)
        files.write_text(folder / layout.COVERAGE, files.to_csv(table))
    shutil.rmtree(folder / layout.CACHE, ignore_errors=True)
