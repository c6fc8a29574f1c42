"""The book's five experiments. Each has a section: its data, their sizes, and its scales.

The book's replication report says how the settings were chosen.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import data
from .._core.checks import Integers
from ..data.datasets import C_FILES, SIZES, fixed_order, three_parts
from ..data.download import Folder
from ..posteriors import MFV, SGD, SGHMC, DistGP, Laplace
from .plan import EvaluationSet, Fit, Splits, Task

Scales = dict[str, dict[str, Any]]  # for each scale, fields of `Settings`

SEVERITIES = range(1, 6)
CORONAL, SAGITTAL, AXIAL = "organcmnist", "organsmnist", "organamnist"


@dataclass(frozen=True, kw_only=True)
class Choice:
    """The part of `Settings` that says which data to load."""

    n_shifted: int | None = None
    corruptions: str | None = None
    medmnist_version: str | None = None
    dataset: str | None = None
    axial: bool = False
    source: str | None = None


class Sizes(NamedTuple):
    """For a dry run, which downloads nothing: an image's shape, K, and numbers of images."""

    image: tuple[int, int, int]
    classes: int
    train: int
    validation: int
    test: int
    shifted: int  # in each shifted set, on average, before `n_shifted` cuts it
    shifted_sets: int
    generators: tuple[Callable[[Any], Any], ...]  # typical makers of shifted sets, if any are made
    natural: int = 0  # in a further shifted set, which is never cut


class Experiment(NamedTuple):
    """All that the package knows of one experiment."""

    load: Callable[[Choice, Folder], Task]
    sizes: Callable[[Choice, Folder], Sizes]
    scales: Scales
    outliers: str | None = None  # the experiment whose test images `score_outliers` shows it


# What they share


def _subset(examples: data.Examples, size: int | None) -> Integers:
    """Choose rows at random. Every shift gets the same, so that only the shift differs."""
    return np.sort(fixed_order(len(examples.labels))[:size])


def _rotated(dataset: data.Dataset, choice: Choice) -> Task:
    index = _subset(dataset.test, choice.n_shifted)
    images, labels = dataset.test.take(index)
    rotated = {s: partial(data.rotate, images, 15 * s) for s in SEVERITIES}
    shifted = [EvaluationSet("rotation", s, rotated[s], labels, index, True) for s in SEVERITIES]
    return Task(
        dataset, shifted, f"rotation by 15° per severity, {len(index):,} images", "generated"
    )


def _corrupted(dataset: data.Dataset, index: Integers) -> list[EvaluationSet]:
    """Apply each of CIFAR-10-C's corruptions, at each severity, to these test images."""
    images, labels = dataset.test.take(index)
    return [
        EvaluationSet(name, s, partial(data.corrupt, images, name, s), labels, index, True)
        for name, s in product(data.CORRUPTIONS, SEVERITIES)
    ]


_ROTATION = (partial(data.rotate, degrees=45),)
_CORRUPTIONS = tuple(partial(data.corrupt, name=name, severity=3) for name in data.CORRUPTIONS)
_FIVE = (1, 2, 3, 4, 5)

# The reproductions keep the paper's own choices, which are not the package's defaults.
_SGD = partial(SGD, batch_size=80)
_MFV = partial(MFV, batch_size=80, scale_step_size=None, validate_every=10)
_SGHMC = partial(SGHMC, batch_size=80, keep_adapting=True)
_Laplace = partial(Laplace, prior_precision=1.0, link="probit")
_LAPLACE = Fit(_Laplace(), from_sgd=True)


def _short_chain(papers_step: float, burn_in: int, cycle: int, sample_every: int = 1) -> Fit:
    """Start from SGD, burn in with steps that add up to the paper's, and sample five cycles."""
    chain = _SGHMC(
        epochs=burn_in + 5 * cycle,
        step_size=papers_step * 1000 / burn_in,
        burn_in_epochs=burn_in,
        cycle_epochs=cycle,
        sample_every=sample_every,
    )
    return Fit(chain, from_sgd=True)


def _scales(
    shared: dict[str, Any],
    steps: tuple[float | None, float, float],
    prior: float,
    chain_epochs: int,
    quick: tuple[SGD, MFV, SGHMC],
) -> Scales:
    """Derive the scales from the paper's steps for SGD, MFV and SGHMC (its Tables 1 to 4).

    At `paper` scale, batch norm and RMSprop are as in the paper's library. At `laptop` scale, MFV
    starts from SGD, and its steps add up to the paper's. `colab` shortens only the chain.
    """
    sgd = _SGD(epochs=100, step_size=steps[0], prior_precision=prior, validate_every=10)
    mfv = _MFV(epochs=100, step_size=steps[1], prior_precision=prior)
    chain = _SGHMC(epochs=chain_epochs, step_size=steps[2], burn_in_epochs=1000, cycle_epochs=75)
    chain = replace(chain, sample_every=10, prefill=False, statistics_batches=0)
    short_sgd = replace(sgd, epochs=14, validate_every=1)
    short_mfv = Fit(
        replace(mfv, epochs=12, step_size=steps[1] * 100 / 12), seeds=(1, 2), from_sgd=True
    )
    table = {
        "quick": (0.125, quick[0], Fit(quick[1], from_sgd=True), Fit(quick[2], from_sgd=True)),
        "laptop": (0.25, short_sgd, short_mfv, _short_chain(steps[2], burn_in=10, cycle=6)),
        "colab": (1.0, sgd, Fit(mfv, seeds=(1, 2)), _short_chain(steps[2], 60, 60, 10)),
        "paper": (1.0, sgd, Fit(replace(mfv, statistics_batches=0), seeds=_FIVE), Fit(chain)),
    }
    scales = {
        scale: shared | {"width": width, "fits": (Fit(first, seeds=_FIVE), *others, _LAPLACE)}
        for scale, (width, first, *others) in table.items()
    }
    scales["paper"] |= {"splits": (Splits(3, "midpoint"), Splits(100)), "n_shifted": None}
    return scales


def _with_seeds(scale: dict[str, Any], seeds: tuple[int, ...]) -> dict[str, Any]:
    """Train every method with at least these seeds."""
    fits = [replace(fit, seeds=max(fit.seeds, seeds, key=len)) for fit in scale["fits"]]
    return scale | {"fits": tuple(fits)}


def _without_restarts(scale: dict[str, Any]) -> dict[str, Any]:
    """Sample in one long cycle. At these long steps, a restart can throw a chain off the data."""

    def steady(fit: Fit) -> Fit:
        if not isinstance(chain := fit.method, SGHMC):
            return fit
        return replace(fit, method=replace(chain, cycle_epochs=chain.epochs - chain._burn_in))

    return scale | {"fits": tuple(map(steady, scale["fits"]))}


def _with_gp(scales: Scales, **epochs: int) -> Scales:
    """Add the sixth method, with these epochs for each scale: with our remedy, and without."""
    for scale, each in scales.items():
        seeds = {"quick": (1,), "laptop": (1, 2)}.get(scale, _FIVE)
        each["fits"] += (Fit(DistGP(epochs=epochs[scale], contrast=0.5), seeds=seeds),)
        if scale != "quick":
            each["fits"] += (Fit(DistGP(epochs=epochs[scale]), seeds=seeds, variant="elbo-only"),)
    return scales


# CIFAR-10, under the corruptions of CIFAR-10-C


def _is_official(choice: Choice, data_dir: Folder) -> bool:
    if choice.corruptions:
        return choice.corruptions == "official"
    return bool(choice.source) or data.is_present("cifar10c", data_dir=data_dir)


def _load_cifar10(choice: Choice, data_dir: Folder) -> Task:
    cifar = data.load_cifar10(data_dir=data_dir, source=choice.source)
    origin = "official" if _is_official(choice, data_dir) else "regenerated"
    shifted = _corrupted(cifar, index := _subset(cifar.test, choice.n_shifted))
    shift = f"{origin} CIFAR-10-C, {len(data.CORRUPTIONS)} corruptions of {len(index):,} images"
    if origin == "regenerated":
        return Task(cifar, shifted, shift, origin)

    def read(name: str, severity: int) -> NDArray[np.uint8]:
        found = data.load_cifar10c(name, severity, data_dir=data_dir, source=choice.source)
        if not np.array_equal(found.labels, cifar.test.labels):
            raise ValueError("CIFAR-10-C's labels are not CIFAR-10's. Download both again.")
        return found.images[index]

    is_slow = bool(choice.source)
    shifted = [
        replace(each, images=partial(read, each.dataset, each.severity), is_slow=is_slow)
        for each in shifted
    ]
    if not is_slow:  # slow sets are all read before training anyway
        for each in shifted[:: len(SEVERITIES)]:
            each.images()  # so that a bad file stops the run now, and not hours later
    return Task(cifar, shifted, shift, origin, C_FILES)


def _cifar10_sizes(choice: Choice, data_dir: Folder) -> Sizes:
    made = () if _is_official(choice, data_dir) else _CORRUPTIONS
    return Sizes((32, 32, 3), 10, 47_500, 2500, 10_000, 10_000, 95, made)


_CIFAR10 = _scales(
    {"network": "alexnet", "n_cal": 1000, "n_shifted": 2000},
    steps=(8e-7, 4e-4, 3e-6),
    prior=5.0,
    chain_epochs=10_000,
    quick=(
        _SGD(epochs=3, step_size=8.4e-7),
        _MFV(epochs=4, step_size=3e-3, draws=8),
        _SGHMC(epochs=8, step_size=3e-4, burn_in_epochs=2, cycle_epochs=2),
    ),
)
_CIFAR10["quick"]["n_shifted"] = 250
_CIFAR10["paper"]["corruptions"] = "official"
_CIFAR10["laptop"]["fits"] = (
    Fit(_SGD(epochs=14, step_size=1.13e-6), seeds=_FIVE),
    *_CIFAR10["laptop"]["fits"][1:],
    Fit(_Laplace(prior_precision=5.0), from_sgd=True, variant="precision=5"),
    Fit(_Laplace(prior_precision="validation"), from_sgd=True, variant="tuned"),
)


# MedMNIST: the organs, seen from another side; or another of its sets, under corruptions


def _load_medmnist(choice: Choice, data_dir: Folder) -> Task:
    version, source = choice.medmnist_version, choice.source
    load = partial(data.load_medmnist, version=version, data_dir=data_dir, source=source)
    dataset = load(choice.dataset or CORONAL)
    if choice.dataset:
        index = _subset(dataset.test, choice.n_shifted)
        shift = f"CIFAR-10-C's {len(data.CORRUPTIONS)} corruptions of {len(index):,} images"
        return Task(dataset, _corrupted(dataset, index), shift, "generated")
    shifted, words, checksums = [], [], dict[str, str]()
    for view in map(load, [SAGITTAL, AXIAL] if choice.axial else [SAGITTAL]):
        images, labels = view.test.take(_subset(view.test, choice.n_shifted))
        shifted.append(EvaluationSet(view.name, 1, images.view, labels, np.full(len(labels), -1)))
        words.append(f"{view.name} ({view.origin}), {len(labels):,} images")
        checksums |= view.checksums
    return Task(dataset, shifted, "; ".join(words), "official", checksums)


def _medmnist_sizes(choice: Choice, data_dir: Folder) -> Sizes:
    if choice.dataset:
        channels, classes, train, validation, test = SIZES[choice.dataset]
        return Sizes((28, 28, channels), classes, train, validation, test, test, 95, _CORRUPTIONS)
    # The paper's version. The current one is smaller by less than 1%.
    views = [8829, SIZES[AXIAL].test] if choice.axial else [8829]
    return Sizes((28, 28, 1), 11, 13_000, 2392, 8268, sum(views) // len(views), len(views), ())


_MEDMNIST = _scales(
    {"network": "resnet18", "n_cal": 500},
    steps=(6e-6, 1e-4, 1e-5),
    prior=10.0,
    chain_epochs=11_000,
    quick=(
        _SGD(epochs=4, step_size=1.5e-6, prior_precision=10.0),
        _MFV(epochs=4, step_size=3e-3, prior_precision=10.0, draws=8),
        _SGHMC(epochs=8, step_size=3e-4, burn_in_epochs=2, cycle_epochs=2),
    ),
)
_MEDMNIST["paper"]["medmnist_version"] = "2.2.3"


def _for_size(scale: str, N: int) -> tuple[Fit, ...]:
    """Fit the organ experiment's steps to N training images.

    SGD's loss is a sum over the training set, so its step goes as 1 / N. So does the step of MFV's
    sigmas, which then has the same sum. SGHMC's preconditioner already divides by a gradient that
    grows with N. The epochs stay, but SGD gets more on a set so small that it would end at chance.
    """

    def scaled(step: float) -> float:
        return float(f"{step * 13_000 / N:.3g}")

    sgd, mfv, *others = _MEDMNIST[scale]["fits"]
    sgd = replace(sgd, method=replace(sgd.method, step_size=scaled(sgd.method.step_size)))
    if N < 1000:
        sgd = replace(sgd, method=replace(sgd.method, epochs=max(sgd.method.epochs, 25)))
    mfv = replace(mfv, method=replace(mfv.method, scale_step_size=scaled(mfv.method.step_size)))
    return sgd, mfv, *others


def for_medmnist_set(scale: str, dataset: str) -> dict[str, Any]:
    """Fit the organ experiment's settings to another set."""
    size = SIZES[dataset]  # at most half of its test set calibrates
    counts = {"n_cal": min(500, size.test // 2), "n_shifted": _CIFAR10[scale]["n_shifted"]}
    return _MEDMNIST[scale] | counts | {"dataset": dataset, "fits": _for_size(scale, size.train)}


# OrganAMNIST, whose official test images come from other CT scans than its validation images.
# Those validation images are our clean set, so checkpoints are chosen on held-out training images.

_HELD_OUT = 2500
_AXIAL_TRAIN = SIZES[AXIAL].train - _HELD_OUT


def _load_organamnist(choice: Choice, data_dir: Folder) -> Task:
    official = data.load_medmnist(AXIAL, data_dir=data_dir)
    held_out = min(_HELD_OUT, len(official.train.labels) // 10)
    parts = three_parts(official.train, official.validation, held_out)
    dataset, (images, labels) = replace(official, name="OrganAMNIST", **parts), official.test
    natural = EvaluationSet("other_scans", 1, images.view, labels, np.full(len(labels), -1))
    index = _subset(dataset.test, choice.n_shifted)
    shift = (
        f"{len(labels):,} images of other scans, and {len(data.CORRUPTIONS)} corruptions of "
        f"{len(index):,} images"
    )
    return Task(dataset, [natural, *_corrupted(dataset, index)], shift, "generated")


def _organamnist_sizes(choice: Choice, data_dir: Folder) -> Sizes:
    _, classes, _, clean, other = SIZES[AXIAL]
    counts = _AXIAL_TRAIN, _HELD_OUT, clean, clean, 95
    return Sizes((28, 28, 1), classes, *counts, _CORRUPTIONS, other)


_ORGANAMNIST = {
    scale: each
    | {"fits": _for_size(scale, _AXIAL_TRAIN), "medmnist_version": None}
    | {"n_shifted": {"quick": 100, "paper": None}.get(scale, 500)}
    for scale, each in _MEDMNIST.items()
}
_ORGANAMNIST["laptop"] = _with_seeds(_ORGANAMNIST["laptop"], (1, 2, 3))


# Digits, rotated. The paper has none: they borrow CIFAR-10's steps, with SGD's scaled to their N.

_DIGITS = _scales(
    {"network": "alexnet", "n_cal": 500},
    steps=(None, 4e-4, 3e-6),
    prior=5.0,
    chain_epochs=10_000,
    quick=(
        _SGD(epochs=30, step_size=6.4e-5),
        _MFV(epochs=40, step_size=3e-3, validate_every=40),
        _SGHMC(epochs=80, step_size=1e-3, burn_in_epochs=20, cycle_epochs=10, sample_every=2),
    ),
)
_DIGITS["quick"] |= {"network": "mlp", "width": 1.0}

# Fashion-MNIST, rotated. It is about as large as CIFAR-10, and borrows its settings. But it is
# easier, so the run that the book ships is narrower and shorter, by the same rules.

_FASHION = {k: each | {"corruptions": None, "n_shifted": 2000} for k, each in _CIFAR10.items()}
_FASHION["laptop"]["width"] = 0.125
_FASHION["laptop"]["fits"] = (
    Fit(_SGD(epochs=8), seeds=_FIVE),
    Fit(_MFV(epochs=8, step_size=5e-3, validate_every=8), from_sgd=True),
    _short_chain(3e-6, burn_in=10, cycle=2),
    _LAPLACE,
)

EXPERIMENTS = {
    "digits": Experiment(
        lambda choice, data_dir: _rotated(data.load_digits(), choice),
        lambda *_: Sizes((28, 28, 1), 10, 2500, 500, 2000, 2000, 5, _ROTATION),
        _with_gp(_DIGITS, quick=5, laptop=20, colab=50, paper=50),
        outliers="fashion",
    ),
    "fashion": Experiment(
        lambda choice, data_dir: _rotated(data.load_fashion_mnist(data_dir=data_dir), choice),
        lambda *_: Sizes((28, 28, 1), 10, 57_000, 3000, 10_000, 10_000, 5, _ROTATION),
        _with_gp(_FASHION, quick=1, laptop=3, colab=20, paper=20),
        outliers="digits",
    ),
    "cifar10": Experiment(_load_cifar10, _cifar10_sizes, _CIFAR10),
    "medmnist": Experiment(_load_medmnist, _medmnist_sizes, _MEDMNIST),
    "organamnist": Experiment(_load_organamnist, _organamnist_sizes, _ORGANAMNIST),
}
for _experiment in EXPERIMENTS.values():
    _laptop = _experiment.scales["laptop"]
    _experiment.scales["overnight"] = _without_restarts(_with_seeds(_laptop, _FIVE))
_CIFAR10["laptop"] = _without_restarts(_CIFAR10["laptop"])  # they collapsed two chains of three
_CIFAR10["overnight"]["n_shifted"] = 500  # each is predicted 95 times, by each of 300 samples
