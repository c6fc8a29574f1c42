"""Running the book's own experiments: their `Settings`, and the outlier tables of two of them."""

import os
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from .. import networks, results
from .._core.checks import check_choice, check_count, check_positive
from .._core.files import Manifest, read_arrays, to_csv, write_text
from ..data.datasets import SIZES
from ..data.download import Folder
from ..posteriors import SGHMC
from ..results import folder as layout
from ..results.control import TEMPERED
from .catalogue import CORONAL, EXPERIMENTS, Choice, for_medmnist_set
from .plan import EvaluationSet, Job, Plan, Task, check_settings
from .predicting import save_ensemble, save_tempered
from .runner import Worker, run, turn

_SOURCES = {"tfds": "cifar10", "medmnist": "medmnist"}  # the experiment that each library serves


@dataclass(frozen=True, kw_only=True)
class Settings(Plan, Choice):
    """All that decides a run's results. `settings` gives the book's.

    Attributes:
        experiment: "digits", "fashion", "cifar10", "medmnist" or "organamnist".
        scale: The name of the table that these settings come from.
        network: "mlp", "alexnet" or "resnet18". A method that can't use it brings its own.
        width: Multiplies the network's channels, or the MLP's 128 units.
        fits: The methods to train, in order. ENS is not listed: it averages the default SGD's
            networks, if there are several. Nor is the control, "tempered": each of those networks
            at the temperature that gives it the default SGHMC's credible set size, on the
            validation images and at the first alpha.
        n_cal: The number of calibration images.
        n_shifted: The number of images in each shifted set; by default all.
        alphas: The error tolerances.
        splits: The first gives the headline figures. Each further one adds a variant, such as
            "3-splits-midpoint", of every default method.
        corruptions: For "cifar10": "official", "regenerated", or None for the official CIFAR-10-C
            if the data folder has it.
        medmnist_version: For "medmnist"; see `data.load_medmnist`.
        precision: "float32", "bfloat16" or "float16"; see `posteriors.fit`.
        dataset: For "medmnist": a set to use in place of OrganCMNIST, with corruptions as its
            shift. Pass it to `settings`, which fits the other settings to its size.
        axial: For the organ experiment: whether OrganAMNIST is a second shift.
        source: "tfds" for "cifar10", or "medmnist" for "medmnist", reads the data through that
            library. With "tfds", the corruptions are by default the official ones.
    """

    experiment: str
    scale: str
    network: str
    width: float

    def __post_init__(self) -> None:
        check_choice("experiment", self.experiment, EXPERIMENTS)
        check_choice("network", self.network, ("alexnet", "resnet18", "mlp"))
        check_positive("width", self.width)
        if self.n_shifted is not None:
            check_count("n_shifted", self.n_shifted)
        check_choice("corruptions", self.corruptions, (None, "official", "regenerated"))
        check_choice("dataset", self.dataset, (None, *(name for name in SIZES if name != CORONAL)))
        check_choice("axial", self.axial, (False, True))
        check_choice("source", self.source, (None, *_SOURCES))
        owners = {"corruptions": "cifar10", "dataset": "medmnist", "axial": "medmnist"}
        for name, owner in (owners | {"source": _SOURCES.get(self.source or "")}).items():
            if (value := getattr(self, name)) and self.experiment != owner:  # it would be ignored
                raise ValueError(
                    f"{name} is {value!r}, which applies to {owner}, not {self.experiment}. "
                    "Leave it out."
                )
        if self.axial and self.dataset:
            raise ValueError(f"axial applies to the organs, not {self.dataset}. Leave it out.")
        super().__post_init__()

    def _task(self, found: Manifest | None, data_dir: Folder) -> Task:
        choice = self
        if found and self.experiment == "cifar10":  # whatever the data folder has gained since
            choice = replace(self, corruptions=found["data"]["shift_origin"])
        return EXPERIMENTS[self.experiment].load(choice, data_dir)

    def _network(self, classes: int) -> Any:
        return _build(self.network, classes, self.width)

    def _control(self) -> tuple[list[Job], list[Job]]:
        jobs = [job for job in self._jobs() if job.fit.variant == layout.DEFAULT]
        sgd = [job for job in jobs if job.fit._is_default_sgd]
        chains = [job for job in jobs if isinstance(job.fit.method, SGHMC)]
        is_taken = any(fit.name.lower() == TEMPERED for fit in self.fits)
        return (sgd, chains) if sgd and chains and not is_taken else ([], [])

    def _scale(self) -> str:
        """Name the scale, so that changed settings can't pass for the book's or the paper's."""
        if self.scale not in EXPERIMENTS[self.experiment].scales:
            return self.scale
        books = settings(self.experiment, self.scale, dataset=self.dataset)
        # The manifest's account of the data already tells these.
        same_data = replace(self, corruptions=books.corruptions, axial=False, source=None)
        return self.scale if same_data == books else f"modified {self.scale}"


@cache
def _build(name: str, classes: int, width: float) -> Any:
    if name == "mlp":
        return networks.mlp(classes, hidden=[max(1, round(128 * width))] * 2)
    return getattr(networks, name)(classes, width=width)


def settings(experiment: str, scale: str = "quick", *, dataset: str | None = None) -> Settings:
    """Return the book's settings.

    Args:
        experiment: "digits", "fashion", "cifar10", "medmnist" or "organamnist".
        scale: "quick", "laptop", "overnight" (five seeds of every method), "colab" or "paper".
        dataset: For "medmnist", any single-label 2-D set, such as "retinamnist". By default it is
            "organcmnist", whose shift is another view. The others' shift is corruption.

    >>> settings("cifar10", "paper").fits[0].method.step_size
    8e-07
    >>> settings("medmnist", dataset="retinamnist").n_cal
    200
    """
    check_choice("experiment", experiment, EXPERIMENTS)
    check_choice("scale", scale, EXPERIMENTS[experiment].scales)
    fields = EXPERIMENTS[experiment].scales[scale]
    if dataset is not None:
        if experiment != "medmnist":
            raise ValueError(f"dataset applies to medmnist, not {experiment}. Leave it out.")
        check_choice("dataset", dataset, SIZES)
        fields = fields if dataset == CORONAL else for_medmnist_set(scale, dataset)
    return Settings(experiment=experiment, scale=scale, **fields)


def score_outliers(
    settings: Settings,
    out: str | os.PathLike[str],
    *,
    data_dir: Folder = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Finish a run of "digits" or "fashion", then predict the other's test images.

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
    """
    check_settings(settings)
    if not (name := EXPERIMENTS[settings.experiment].outliers):
        raise ValueError(
            f"Outliers are scored for digits and fashion, which are each other's, but not for "
            f"{settings.experiment}. Pass its predictions to results.auroc_table."
        )
    # Its labels mean other things, and are never used.
    images, labels = EXPERIMENTS[name].load(Choice(), data_dir).dataset.test
    other = EvaluationSet(name, 1, images.view, labels, np.full(len(labels), -1))
    finished = run(settings, out, data_dir=data_dir, progress=progress)
    folder, into = finished.folder, finished.folder / layout.OUTLIERS
    worker = Worker(settings, folder, settings._task(finished.manifest, data_dir), progress)
    with turn(folder, progress):
        for job in (job for job in settings._jobs() if not job.is_finished(into)):
            if not (callable(job.fit.method) or job.is_trained(folder)):
                raise ValueError(
                    f"{folder} no longer holds the checkpoint of {job.name}, and training it again "
                    "could give another model. Restore it, or repeat the run in a new folder."
                )
            worker.predict(job, worker.train([job])[0], [other], into)
        save_ensemble(settings, into)
        save_tempered(finished.manifest, into)
        own, others = list(finished.predictions()), []
        for model in finished.manifest["jobs"]:
            arrays = read_arrays(layout.predictions_path(into, layout.job_name(**model)))
            others.append(layout.as_predictions(arrays, model, name, 1, labels, None))
        aurocs = results.auroc_table(own + others)
        flagged = results.flagged_table(own, n_cal=settings.n_cal, alphas=settings.alphas)
        write_text(folder / layout.AUROCS, to_csv(aurocs))
        write_text(folder / layout.FLAGGED, to_csv(flagged))
    return aurocs
