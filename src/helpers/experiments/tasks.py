"""Each experiment's data: what to train on, and the clean and shifted sets to predict."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .. import data
from .._checks import Integers
from ..data.cifar10 import C_FILES, cifar10c_at_hand
from ..data.dataset import fixed_order
from ..data.download import Folder
from ..results.folder import set_name
from ..results.predictions import CLEAN

if TYPE_CHECKING:
    from .plan import Settings

SEVERITIES = range(1, 6)
DEGREES_PER_SEVERITY = 15


@dataclass(frozen=True)
class EvaluationSet:
    """Images to predict, which are made or read only when they are asked for."""

    dataset: str
    severity: int
    images: Callable[[], NDArray[Any]]
    labels: Integers
    index: Integers  # the clean row that each row is a copy of, or -1
    is_generated: bool = False  # and so worth keeping on disk while the run lasts

    @property
    def name(self) -> str:
        """Its name in files."""
        return set_name(self.dataset, self.severity)


@dataclass(frozen=True)
class Task:
    """A data set with its shifts, and where they came from."""

    dataset: data.Dataset
    shifted: list[EvaluationSet]
    shift: str  # in words, for figures
    shift_origin: str  # "official" or "regenerated" for a published shift, else "generated"
    shift_checksums: dict[str, str]

    @property
    def sets(self) -> list[EvaluationSet]:
        """The clean test set, then the shifted sets."""
        images, labels = self.dataset.test
        clean = EvaluationSet(CLEAN, 0, lambda: images, labels, np.arange(len(labels)))
        return [clean, *self.shifted]


def _subset(examples: data.Examples, size: int | None) -> Integers:
    """Choose rows at random. Every shift gets the same, so that only the shift differs."""
    return np.sort(fixed_order(len(examples.labels))[:size])


def _digits(settings: "Settings", data_dir: Folder) -> Task:
    digits = data.load_digits()
    index = _subset(digits.test, settings.n_shifted)
    images, labels = digits.test.take(index)
    rotated = {s: partial(data.rotate, images, DEGREES_PER_SEVERITY * s) for s in SEVERITIES}
    shifted = [EvaluationSet("rotation", s, rotated[s], labels, index, True) for s in SEVERITIES]
    shift = f"rotation by {DEGREES_PER_SEVERITY}° per severity, {len(index):,} images"
    return Task(digits, shifted, shift, "generated", {})


def corruptions_origin(settings: "Settings", data_dir: Folder) -> str:
    """Say whether a new CIFAR-10 run would take "official" or "regenerated" corruptions."""
    return settings.corruptions or ("official" if cifar10c_at_hand(data_dir) else "regenerated")


def _cifar10(settings: "Settings", data_dir: Folder) -> Task:
    cifar = data.load_cifar10(data_dir=data_dir)
    origin = corruptions_origin(settings, data_dir)
    index = _subset(cifar.test, settings.n_shifted)
    images, labels = cifar.test.take(index)

    def corrupted(name: str, severity: int) -> EvaluationSet:
        if origin == "regenerated":
            make = partial(data.corrupt, images, name, severity)
            return EvaluationSet(name, severity, make, labels, index, is_generated=True)
        official = data.load_cifar10c(name, severity, data_dir=data_dir)
        if not np.array_equal(official.labels, cifar.test.labels):
            raise ValueError("CIFAR-10-C's labels are not CIFAR-10's. Download both again.")
        return EvaluationSet(name, severity, lambda: official.images[index], labels, index)

    shifted = [corrupted(name, severity) for name in data.CORRUPTIONS for severity in SEVERITIES]
    shift = f"{origin} CIFAR-10-C, {len(data.CORRUPTIONS)} corruptions of {len(index):,} images"
    return Task(cifar, shifted, shift, origin, C_FILES if origin == "official" else {})


def _medmnist(settings: "Settings", data_dir: Folder) -> Task:
    coronal, sagittal = (
        data.load_medmnist(name, version=settings.medmnist_version, data_dir=data_dir)
        for name in ("organcmnist", "organsmnist")
    )
    images, labels = sagittal.test.take(_subset(sagittal.test, settings.n_shifted))
    shifted = EvaluationSet(sagittal.name, 1, lambda: images, labels, np.full(len(labels), -1))
    shift = f"{sagittal.name} ({sagittal.origin}), {len(labels):,} images"
    return Task(coronal, [shifted], shift, "official", sagittal.checksums)


TASKS = {"digits": _digits, "cifar10": _cifar10, "medmnist": _medmnist}
