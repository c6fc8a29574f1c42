"""The data and the network of each of the book's experiments. `scales.py` has their settings."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from .. import data, networks
from .._core.checks import Integers, check_choice
from .._core.files import Manifest
from ..data import CORRUPTIONS, Examples
from ..data.datasets import C_FILES, fixed_order, three_parts
from ..data.download import Folder
from .description import Settings
from .task import EvaluationSet, Task


def load_task(
    settings: Settings, data_dir: Folder = None, manifest: Manifest | None = None
) -> Task:
    """Load an experiment's data, and build its network.

    Given the manifest of a run that has begun, it loads the corruptions that the run began with,
    whatever the data folder has gained since.
    """
    check_choice("experiment", settings.experiment, EXPERIMENTS)
    if manifest and settings.experiment == "cifar10":
        settings = replace(settings, corruptions=manifest["data"]["shift_origin"])
    task = EXPERIMENTS[settings.experiment](settings, data_dir)
    network = build_network(settings.network, settings.width, task.dataset.classes)
    return replace(task, network=network)


@cache  # Jobs share their compiled code only if they have the very same network.
def build_network(name: str, width: float, classes: int) -> Any:
    """Return one of the book's Haiku networks."""
    if name == "mlp":
        return networks.mlp(classes, hidden=[max(1, round(128 * width))] * 2)
    return getattr(networks, name)(classes, width=width)


def natural_shift(name: str, examples: Examples) -> EvaluationSet:
    """Return a shifted set whose images are no copies of the clean ones."""
    images, labels = examples
    return EvaluationSet(name, 1, lambda: images, labels, np.full(len(labels), -1))


def has_official_corruptions(settings: Settings, data_dir: Folder) -> bool:
    """Say whether a new run would read the official CIFAR-10-C."""
    if settings.corruptions or settings.experiment != "cifar10":
        return settings.corruptions == "official"
    return bool(settings.source) or data.is_present("cifar10c", data_dir=data_dir)


def _rows_to_shift(settings: Settings, test: Examples) -> Integers:
    """Choose test rows at random. Every shift gets the same, so that only the shift differs."""
    return np.sort(fixed_order(len(test.labels))[: settings.n_shifted])


def _graded_sets(
    test: Examples,
    rows: Integers,
    names: Iterable[str],
    shift: Callable[..., Any],
    is_slow: bool = True,
) -> list[EvaluationSet]:
    """Return `shift(images, name, severity)` of these test rows, for each name and severity."""
    images, labels = test.take(rows)
    return [
        EvaluationSet(name, severity, partial(shift, images, name, severity), labels, rows, is_slow)
        for name in names
        for severity in range(1, 6)
    ]


def _rotated(settings: Settings, data_dir: Folder) -> Task:
    """Load the digits or Fashion-MNIST, whose shift is a rotation."""
    if settings.experiment == "digits":
        dataset = data.load_digits()
    else:
        dataset = data.load_fashion_mnist(data_dir=data_dir)
    rows = _rows_to_shift(settings, dataset.test)
    shifted = _graded_sets(
        dataset.test,
        rows,
        ["rotation"],
        lambda images, _, severity: data.rotate(images, 15 * severity),
    )
    words = f"rotation by 15° per severity, {len(rows):,} images"
    return Task(dataset, shifted, words, "generated")


def _cifar10(settings: Settings, data_dir: Folder) -> Task:
    """Load CIFAR-10, with the corruptions of CIFAR-10-C: the official files, or our own."""
    cifar = data.load_cifar10(data_dir=data_dir, source=settings.source)
    rows = _rows_to_shift(settings, cifar.test)
    words = f"CIFAR-10-C, 19 corruptions of {len(rows):,} images"
    if not has_official_corruptions(settings, data_dir):
        shifted = _graded_sets(cifar.test, rows, CORRUPTIONS, data.corrupt)
        return Task(cifar, shifted, f"regenerated {words}", "regenerated")

    def read(clean_images: Any, name: str, severity: int) -> Any:
        official = data.load_cifar10c(name, severity, data_dir=data_dir, source=settings.source)
        if not np.array_equal(official.labels, cifar.test.labels):
            raise ValueError("CIFAR-10-C's labels are not CIFAR-10's. Download both again.")
        return official.images[rows]

    shifted = _graded_sets(cifar.test, rows, CORRUPTIONS, read, is_slow=bool(settings.source))
    if not settings.source:  # A bad file must stop the run now, and not hours later.
        for each in shifted[::5]:
            each.images()
    cifar = replace(cifar, checksums=cifar.checksums | C_FILES)
    return Task(cifar, shifted, f"official {words}", "official")


def _medmnist(settings: Settings, data_dir: Folder) -> Task:
    """Load the organs, seen from other sides; or another of MedMNIST's sets, with corruptions."""
    load = partial(
        data.load_medmnist,
        version=settings.medmnist_version,
        data_dir=data_dir,
        source=settings.source,
    )
    dataset = load(settings.dataset or "organcmnist")
    if settings.dataset:
        rows = _rows_to_shift(settings, dataset.test)
        shifted = _graded_sets(dataset.test, rows, CORRUPTIONS, data.corrupt)
        words = f"CIFAR-10-C's 19 corruptions of {len(rows):,} images"
        return Task(dataset, shifted, words, "generated")

    shifted = []
    phrases = []
    for name in ["organsmnist", "organamnist"] if settings.axial else ["organsmnist"]:
        view = load(name)
        rows = _rows_to_shift(settings, view.test)
        shifted.append(natural_shift(view.name, view.test.take(rows)))
        phrases.append(f"{view.name} ({view.origin}), {len(rows):,} images")
        dataset = replace(dataset, checksums=dataset.checksums | view.checksums)
    return Task(dataset, shifted, "; ".join(phrases), "official")


def _organamnist(settings: Settings, data_dir: Folder) -> Task:
    """Load OrganAMNIST, whose official test images come from other CT scans than the rest.

    The official validation images are our clean test set, so we hold out training images on which
    to choose checkpoints.
    """
    official = data.load_medmnist("organamnist", data_dir=data_dir)
    n_validation = min(2500, len(official.train.labels) // 10)
    parts = three_parts(official.train, official.validation, n_validation)
    dataset = replace(official, name="OrganAMNIST", **parts)
    rows = _rows_to_shift(settings, dataset.test)
    shifted = [
        natural_shift("other_scans", official.test),
        *_graded_sets(dataset.test, rows, CORRUPTIONS, data.corrupt),
    ]
    words = (
        f"{len(official.test.labels):,} images of other scans, and 19 corruptions of "
        f"{len(rows):,} images"
    )
    return Task(dataset, shifted, words, "generated")


EXPERIMENTS = {
    "digits": _rotated,
    "fashion": _rotated,
    "cifar10": _cifar10,
    "medmnist": _medmnist,
    "organamnist": _organamnist,
}
