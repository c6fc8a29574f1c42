"""Copy a finished run into the package, with what is needed to judge it.

Usage: python -m studies.ship_run RUN_FOLDER

The run must have the settings of one of the book's scales, and still hold its checkpoints.
book/formats.md describes the files.
"""

import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from helpers import experiments, posteriors, results
from helpers._core.files import to_csv, write_arrays, write_text
from helpers.experiments.catalogue import load_task
from helpers.experiments.description import Job
from helpers.experiments.folders import list_sets, read_manifest
from helpers.experiments.predicting import save_ensemble, save_predictions
from helpers.experiments.task import EvaluationSet, Task
from helpers.experiments.tempering import save_tempered
from helpers.experiments.trainer import Trainer
from helpers.results import folder as layout
from helpers.results.summary import write_summary
from studies.excerpts import MIXED, dealt, write_excerpt
from studies.links import LINKS_FILE, links_table
from studies.verdicts import write_verdicts

SAMPLES = (1, 2, 3, 5, 10, 15, 20, 25, 30)
# The chapters and assignments take this many shifted CIFAR-10 images: more than the run has.
CIFAR10_IMAGES = 2000


def mixed_set(task: Task, severity: int) -> tuple[EvaluationSet, np.ndarray]:
    """Return the images of an excerpt's mixed set, and the name of each one's shift."""
    shifted = [each for each in task.shifted if each.severity == severity]
    first, names = shifted[0], np.array([each.dataset for each in shifted])
    chosen, rows = dealt(len(first.labels), severity, len(shifted))
    images = np.stack([each.images() for each in shifted])[chosen, rows]
    mixed = EvaluationSet(MIXED, severity, images.view, first.labels[rows], first.index[rows])
    return mixed, names[chosen]


def predicted_again(
    run: results.Run, trainer: Trainer, fitted: dict[Job, posteriors.Posterior]
) -> Iterator[results.Predictions]:
    """Run the first seeds, and the ensemble's members, over the trainer's clean and mixed sets."""
    task = trainer.task
    mixed = [mixed_set(task, s) for s in sorted({each.severity for each in task.shifted})]
    sets = [task.sets[0], *(each for each, _ in mixed)]
    truth = {f"{k}/{each.name}": getattr(each, k) for each in sets for k in ("labels", "index")}
    truth |= {f"shift/{each.name}": names for each, names in mixed}
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_arrays(folder / layout.LABELS, truth)
        for job, posterior in fitted.items():
            if job.fit._is_default_sgd or job.seed == job.fit.seeds[0]:
                save_predictions(folder, job, posterior, sets, progress=False)
        save_ensemble(folder, trainer.settings)
        save_tempered(folder, run.manifest)
        paths = ((job, layout.job_name(**job)) for job in run.manifest["jobs"])
        jobs = [job for job, name in paths if layout.predictions_path(folder, name).exists()]
        manifest = run.manifest | {"jobs": jobs, "datasets": list_sets(sets)}
        yield from results.Run(folder, manifest).predictions()


def by_samples(
    posterior: posteriors.Posterior, task: Task, mixed: results.Predictions, images: np.ndarray
) -> Iterator[results.Predictions]:
    """Yield the averages of a posterior's first few samples, each number as a variant."""
    clean, labels = task.dataset.test
    on_clean, on_mixed = posterior.predict_samples(clean), posterior.predict_samples(images)
    for count in (count for count in SAMPLES if count <= len(posterior)):
        names = {"method": posterior.method, "variant": str(count)}
        yield results.Predictions(**names, probs=on_clean[:count].mean(axis=0), labels=labels)
        yield replace(mixed, **names, seed=0, probs=on_mixed[:count].mean(axis=0))


def write_pictures(task: Task, path: Path) -> None:
    """Keep the first three images of each organ, clean and from other scans, for Chapter 13."""
    pictures = {}
    for each in task.sets[:2]:
        rows = [np.flatnonzero(each.labels == k)[:3] for k in range(task.dataset.classes)]
        pictures[each.dataset] = each.images()[np.concatenate(rows)]
    write_arrays(path, pictures)


def ship(run: results.Run, settings: experiments.Settings, target: Path) -> None:
    """Write the manifest, tables, summary and histories; then the excerpt and the sample counts.

    To save room, two kinds of run go without the last two. One that has scored outliers brings
    those tables instead, and one at `full` scale brings its `calibration_table` and `links_table`.
    """
    read_manifest(run.folder, settings)
    task = load_task(settings, manifest=run.manifest)
    trainer = Trainer(settings, run.folder, task)
    fitted = {job: trainer.posterior_of(job) for job in settings._jobs()}
    history = [
        {"method": job.fit.name, "variant": job.fit.variant, "seed": job.seed, **row}
        for job, posterior in fitted.items()
        for row in posterior.history
    ]
    write_text(target / "history.csv", to_csv(pd.DataFrame(history).drop(columns="seconds")))
    outliers = [name for name in (layout.AUROCS, layout.FLAGGED) if (run.folder / name).exists()]
    for name in layout.MANIFEST, layout.COVERAGE, *outliers:
        shutil.copyfile(run.folder / name, target / name)
    write_summary(run, target / layout.SUMMARY)
    write_verdicts(results.load(target), target)
    if settings.scale == "full":
        write_text(target / layout.CALIBRATION, to_csv(results.calibration_table(run)))
        write_text(target / LINKS_FILE, to_csv(links_table(run)))
        return
    if outliers:
        return

    saved = run.predictions()
    if settings.experiment == "cifar10":
        task = load_task(replace(settings, n_shifted=CIFAR10_IMAGES), manifest=run.manifest)
        saved = predicted_again(run, trainer._replace(task=task), fitted)
    write_excerpt(saved, target / layout.EXCERPT)
    if settings.experiment == "organamnist":
        write_pictures(task, target / "pictures.npz")
    averages = [posteriors.ensemble(p for job, p in fitted.items() if job.fit._is_default_sgd)]
    averages += [p for job, p in fitted.items() if len(p) > 1 and job.seed == job.fit.seeds[0]]
    mixed = max(results.load(target).predictions(), key=lambda p: p.severity)
    images = mixed_set(task, mixed.severity)[0].images()
    predictions = [each for p in averages for each in by_samples(p, task, mixed, images)]
    table = results.coverage_table(predictions, n_cal=settings.n_cal, alphas=settings.alphas)
    write_text(target / "samples.csv", to_csv(table.rename(columns={"variant": "samples"})))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    finished = results.load(sys.argv[1])
    experiment, scale = finished.manifest["experiment"], finished.manifest["scale"]
    dataset = finished.manifest["settings"].get("dataset")
    books = experiments.settings(experiment, scale, dataset=dataset)
    name = f"{experiment}-full" if scale == "full" else dataset or experiment
    ship(finished, books, layout.SHIPPED / name)
