"""The control of the book's experiments: SGD, tempered until its sets are as large as SGHMC's.

Any model covers more with larger sets. So a posterior has gained something only if it covers more
than this control does.
"""

from pathlib import Path
from statistics import fmean

from .._core.files import Manifest, read_arrays, write_arrays, write_manifest
from ..posteriors import SGD, SGHMC
from ..results.control import TEMPERED, matching_temperature, mean_size, temper
from ..results.folder import COVERAGE, DEFAULT, job_name, load, predictions_path
from .description import CUSTOM, Job, Settings
from .trainer import Trainer


def _default_jobs(settings: Settings, kind: type) -> list[Job]:
    """Return the jobs of one method's default variant."""
    return [
        job
        for job in settings._jobs()
        if isinstance(job.fit.method, kind) and job.fit.variant == DEFAULT
    ]


def lacks_control(folder: Path, settings: Settings, manifest: Manifest) -> bool:
    """Say whether the control is still to be added.

    A run that already has its table, or has lost its weights, stays as it is.
    """
    if settings.experiment == CUSTOM or "temperatures" in manifest or (folder / COVERAGE).exists():
        return False
    if any(fit.name.lower() == TEMPERED for fit in settings.fits):  # A user has taken its name.
        return False
    networks = _default_jobs(settings, SGD)
    chains = _default_jobs(settings, SGHMC)
    return bool(networks and chains) and all(job.is_trained(folder) for job in networks + chains)


def add_control(trainer: Trainer) -> None:
    """Choose each SGD network's temperature on validation images, and put it in the manifest."""
    settings, folder, task, _ = trainer
    manifest = load(folder).manifest
    if not lacks_control(folder, settings, manifest):
        return
    images = task.dataset.validation.images
    alpha = settings.alphas[0]
    sizes = [
        mean_size(trainer.posterior_of(job).predict(images), alpha)
        for job in _default_jobs(settings, SGHMC)
    ]
    manifest["temperatures"] = {}
    for job in _default_jobs(settings, SGD):
        probs = trainer.posterior_of(job).predict(images)
        manifest["temperatures"][str(job.seed)] = matching_temperature(probs, fmean(sizes), alpha)
        manifest["jobs"].append({"method": TEMPERED, "variant": DEFAULT, "seed": job.seed})
    write_manifest(folder, manifest)


def save_tempered(folder: Path, manifest: Manifest) -> None:
    """Temper the saved predictions of each SGD network that has a temperature in the manifest."""
    for seed, temperature in manifest.get("temperatures", {}).items():
        path = predictions_path(folder, job_name(TEMPERED, DEFAULT, seed))
        if not path.exists():
            # One network has no mutual information at any temperature, so that stays as it is.
            arrays = read_arrays(predictions_path(folder, job_name("sgd", DEFAULT, seed)))
            for key in arrays:
                if key.startswith("probs/"):
                    arrays[key] = temper(arrays[key], temperature)
            write_arrays(path, arrays | {"seconds": 0.0})
