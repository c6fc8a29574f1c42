"""Showing a finished run's models another data set, to see whether they notice."""

import os

import pandas as pd

from .._core.files import to_csv, write_text
from ..data.download import Folder
from ..results import Run, auroc_table, flagged_table
from ..results.folder import AUROCS, FLAGGED, OUTLIERS
from . import scales
from .catalogue import load_task, natural_shift
from .description import Settings, check_settings
from .folders import list_sets, lock_folder, save_labels
from .predicting import save_ensemble, save_predictions
from .runner import run
from .tempering import save_tempered
from .trainer import Trainer

_OUTLIERS_FOR = {"digits": "fashion", "fashion": "digits"}


def score_outliers(
    settings: Settings,
    out: str | os.PathLike[str],
    *,
    data_dir: Folder = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Finish a run of "digits" or "fashion", and then predict the other's test images.

    It resumes as `run` does, and needs the run's checkpoints. It writes two tables: `outliers.csv`
    is `results.auroc_table` for the rotations and the other data set, and `flagged.csv` is
    `results.flagged_table` for the rotations.

    Args:
        settings: As for `run`.
        out: As for `run`.
        data_dir: As for `run`. Fashion-MNIST, 31 MB, is downloaded if it is not there.
        progress: As for `run`.

    Returns:
        The table in `outliers.csv`.

    >>> from helpers import experiments
    >>> settings = experiments.settings("digits")
    >>> table = experiments.score_outliers(settings, "runs/digits")  # doctest: +SKIP
    """
    check_settings(settings)
    if settings.experiment not in _OUTLIERS_FOR:
        raise ValueError(
            "Outliers are scored for digits and fashion, which are each other's, but not for "
            f"{settings.experiment}. Pass its predictions to results.auroc_table."
        )
    name = _OUTLIERS_FOR[settings.experiment]
    # Their labels mean other things, and are never used.
    outliers = [natural_shift(name, load_task(scales.settings(name), data_dir).dataset.test)]
    finished = run(settings, out, data_dir=data_dir, progress=progress)
    folder = finished.folder
    trainer = Trainer(settings, folder, load_task(settings, data_dir), progress)
    subfolder = folder / OUTLIERS  # It is laid out as a run folder is.
    with lock_folder(folder, progress):
        for job in settings._jobs():
            if job.is_finished(subfolder):
                continue
            if not (callable(job.fit.method) or job.is_trained(folder)):
                raise ValueError(
                    f"{folder} no longer holds the checkpoint of {job.name}, and training it again "
                    "could give another model. Restore it, or repeat the run in a new folder."
                )
            save_predictions(subfolder, job, trainer.posterior_of(job), outliers, progress)
        save_ensemble(subfolder, settings)
        save_tempered(subfolder, finished.manifest)
        save_labels(subfolder, outliers)

        familiar = list(finished.predictions())
        strange = Run(
            subfolder, finished.manifest | {"datasets": list_sets(outliers)}
        ).predictions()
        aurocs = auroc_table([*familiar, *strange])
        flagged = flagged_table(familiar, n_cal=settings.n_cal, alphas=settings.alphas)
        write_text(folder / AUROCS, to_csv(aurocs))
        write_text(folder / FLAGGED, to_csv(flagged))
    return aurocs
