"""The description of a run: its `Settings`, which list `Fit`s, each with a `Job` for each seed."""

import inspect
import re
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from .._core.checks import as_alpha, check_choice, check_count, check_positive
from .._core.files import digest
from ..conformal.scores import Score, named_scores
from ..conformal.thresholds import RULES
from ..data.datasets import SIZES
from ..posteriors import SGD
from ..posteriors.method import Method
from ..posteriors.network import PRECISIONS
from ..posteriors.problem import RESULT
from ..results.folder import CHECKPOINTS, DEFAULT, job_name, predictions_path

CUSTOM = "custom"  # the name of the experiment that `compare` runs
ENSEMBLE: dict[str, Any] = {"method": "ens", "variant": DEFAULT, "seed": 0}


@dataclass(frozen=True)
class Fit:
    """One method, to be trained once for each seed.

    Attributes:
        method: The settings of one of `helpers.posteriors`' methods. Or a function of your own,
            `f(network, train, *, seed, start)`, that returns a `Posterior` and lends its name.
        seeds: The training seeds.
        from_sgd: Whether each seed starts from the SGD network of the same seed. If not, a
            function's `start` is None.
        variant: A name, of letters, digits and "._=-", that tells apart other settings of the
            same method.

    >>> from helpers import experiments, posteriors
    >>> experiments.Fit(posteriors.MFV(epochs=10), seeds=[1, 2], from_sgd=True).name
    'mfv'
    """

    method: Any
    _: KW_ONLY
    seeds: Sequence[int] = (1,)
    from_sgd: bool = False
    variant: str = DEFAULT

    def __post_init__(self) -> None:
        _store_as_tuple(self, "seeds", Integral, example="1, 2")
        check_count("Each of seeds", min(self.seeds), least=0)
        if not re.fullmatch(r"[\w.=-]+", self.variant):
            raise ValueError(f"variant is {self.variant!r}; use only letters, digits and ._=-")
        if not isinstance(self.method, Method):
            _check_function(self.method, self.name)
        elif self.method._from_sgd and not self.from_sgd:
            raise ValueError(f"{self.name} needs a trained network. Pass from_sgd=True.")
        elif self.method._from_sgd is False and self.from_sgd:
            raise ValueError(f"{self.name} has a network of its own. Leave out from_sgd.")

    @property
    def name(self) -> str:
        """The method's name in tables."""
        if isinstance(self.method, Method):
            return self.method._name
        return _name_of(getattr(self.method, "func", self.method))  # inside a functools.partial

    @property
    def _full_name(self) -> str:
        """The name with the variant, which no other fit of the run has."""
        return f"{self.name}-{self.variant}"

    @property
    def _is_default_sgd(self) -> bool:
        """Whether these are the networks that ENS averages and other methods start from."""
        return isinstance(self.method, SGD) and self.variant == DEFAULT

    def _with(self, **changes: Any) -> "Fit":
        """Return the same fit, with some of its method's settings changed."""
        return replace(self, method=replace(self.method, **changes))


@dataclass(frozen=True)
class Splits:
    """A number of calibration splits, and the rule for their thresholds ("exact" or "midpoint").

    >>> from helpers import experiments
    >>> experiments.Splits(3, "midpoint").name
    '3-splits-midpoint'
    """

    count: int
    rule: str = "exact"

    def __post_init__(self) -> None:
        check_count("count", self.count)
        check_choice("rule", self.rule, RULES)

    @property
    def name(self) -> str:
        """The name of its rows in the column `variant`."""
        return f"{self.count}-splits-{self.rule}"


class Job(NamedTuple):
    """The work of training one seed of one method, and predicting every data set with it."""

    fit: Fit
    seed: int
    parent: "Job | None"  # the SGD job that it starts from

    @property
    def name(self) -> str:
        """Its name in files and on the command line, such as "sgd-default-1"."""
        return job_name(self.fit.name, self.fit.variant, self.seed)

    @property
    def label(self) -> str:
        """Its name in messages, such as "SGD (seed 1)"."""
        return f"{self.fit.name.upper()} (seed {self.seed})"

    def is_trained(self, folder: Path) -> bool:
        """Say whether this run folder holds its trained weights."""
        return (folder / CHECKPOINTS / self.name / RESULT).exists()

    def is_finished(self, folder: Path) -> bool:
        """Say whether this run folder holds its predictions."""
        return predictions_path(folder, self.name).exists()


@dataclass(frozen=True, kw_only=True)
class Settings:
    """All that decides a run's results. `settings` returns the book's.

    Attributes:
        experiment: "digits", "fashion", "cifar10", "medmnist" or "organamnist". In the settings
            that `compare` makes for itself, it is "custom".
        scale: The name of the table that these settings come from.
        network: "mlp", "alexnet" or "resnet18". A method that can't use it brings its own. For
            your own network, `compare` puts the shapes of its weights here.
        width: Multiplies the network's channels, or the MLP's 128 units.
        fits: The methods to train, in order. ENS is not listed: it averages the default SGD's
            networks, if there are several. Nor is the control, "tempered": each of those networks
            at the temperature that gives it the default SGHMC's credible set size, on the
            validation images and at the first alpha.
        precision: "float32", "bfloat16" or "float16"; see `posteriors.fit`.
        n_cal: The number of calibration images.
        alphas: The error tolerances.
        splits: The first gives the headline figures. Each further one adds a variant, such as
            "3-splits-midpoint", of every default method.
        scores: The conformal sets beside cred, as for `results.coverage_table`.
        allow_empty: As for `results.coverage_table`.
        n_shifted: The number of images in each shifted set; by default all.
        corruptions: For "cifar10": "official", "regenerated", or None for the official CIFAR-10-C
            if the data folder has it.
        medmnist_version: For "medmnist"; see `data.load_medmnist`.
        dataset: For "medmnist": a set to use in place of OrganCMNIST, with corruptions as its
            shift. Pass it to `settings`, which fits the other settings to its size.
        axial: For the organ experiment: whether OrganAMNIST is a second shift.
        source: "tfds" for "cifar10", or "medmnist" for "medmnist", reads the data through that
            library. With "tfds", the corruptions are by default the official ones.

    >>> from dataclasses import replace
    >>> from helpers import experiments
    >>> replace(experiments.settings("digits"), alphas=[0.1]).alphas
    (0.1,)
    """

    experiment: str
    scale: str | None = None
    network: Any
    width: float = 1.0
    fits: Sequence[Fit]
    precision: str = "float32"
    n_cal: int
    alphas: Sequence[float] = (0.05, 0.01)
    splits: Sequence[Splits] = (Splits(100), Splits(3, "midpoint"))
    scores: Sequence[Score] | None = None
    allow_empty: bool = True
    n_shifted: int | None = None
    corruptions: str | None = None
    medmnist_version: str | None = None
    dataset: str | None = None
    axial: bool = False
    source: str | None = None

    def __post_init__(self) -> None:
        if self.experiment != CUSTOM:
            check_choice("network", self.network, ("alexnet", "resnet18", "mlp"))
        check_positive("width", self.width)
        check_choice("precision", self.precision, PRECISIONS)
        check_count("n_cal", self.n_cal)
        _store_as_tuple(self, "alphas", Real, example="0.05")
        _store_as_tuple(self, "splits", Splits, example="Splits(100)")
        _store_as_tuple(self, "fits", Fit, example="Fit(SGD(epochs=10))")
        for alpha in self.alphas:
            as_alpha(alpha)
        _check_choice_of_data(self)
        _check_names(self)
        self._jobs()  # This checks that each fit has an SGD network to start from.

    def _jobs(self, names: Sequence[str] | None = None) -> list[Job]:
        """Return the jobs in order: all of them, or those named and the ones that they start from.

        A name may stop at a hyphen, so "mfv" means every seed of MFV.

        >>> from helpers import experiments
        >>> [job.name for job in experiments.settings("digits")._jobs(["laplace"])]
        ['sgd-default-1', 'laplace-default-1']
        """
        jobs: list[Job] = []
        for fit in self.fits:
            sgd_jobs = {job.seed: job for job in jobs if job.fit._is_default_sgd}
            for seed in fit.seeds:
                if fit.from_sgd and seed not in sgd_jobs:
                    raise ValueError(
                        f"{fit.name} is to start from SGD's seeds {fit.seeds}. "
                        "List a default SGD with those seeds before it in fits."
                    )
                jobs.append(Job(fit, seed, parent=sgd_jobs[seed] if fit.from_sgd else None))
        return jobs if names is None else _choose_jobs(jobs, names)


def list_models(settings: Settings) -> list[dict[str, Any]]:
    """Return the method, variant and seed of each job, and of ENS if there is one."""
    models = []
    for fit in settings.fits:
        models += [{"method": fit.name, "variant": fit.variant, "seed": seed} for seed in fit.seeds]
        if fit._is_default_sgd and len(fit.seeds) > 1:
            models.append(ENSEMBLE)
    return models


def describe(settings: Settings) -> dict[str, Any]:
    """Return the settings as plain data, for the manifest."""
    scores = named_scores(settings.scores)
    score_options = {name: _options(score) for name, score in scores.items() if _options(score)}
    return vars(settings) | {
        "fits": [
            vars(fit) | {"method": fit.name, "settings": _options(fit.method)}
            for fit in settings.fits
        ],
        "splits": list(map(vars, settings.splits)),
        "scores": list(scores),
        "score_options": score_options or None,
    }


def check_settings(settings: Settings) -> None:
    """Require settings, and not, say, an experiment's name."""
    if not isinstance(settings, Settings):
        raise ValueError(f"settings is {settings!r}. Pass, say, experiments.settings('digits').")


def _options(value: Any) -> Any:
    """Return a method's settings, or a partial function's keywords, as plain data."""
    if isinstance(value, Method):
        return value._settings()
    return jax.tree.map(_plain, getattr(value, "keywords", {}))


def _plain(value: Any) -> Any:
    """Return one option as plain data. An array becomes a checksum, and a function its name."""
    if np.isscalar(value):
        return value
    if isinstance(value, Method):
        return value._settings()
    return digest(value) if hasattr(value, "shape") else _name_of(value)


def _name_of(value: Any) -> str:
    return getattr(value, "__name__", type(value).__name__)


def _choose_jobs(jobs: list[Job], names: Sequence[str]) -> list[Job]:
    """Return the jobs that have these names, and their parents."""
    if isinstance(names, str) or not names:
        raise ValueError(f'jobs is {names!r}, but must be a list of names, such as ["sgd"].')
    chosen = []
    for name in names:
        matches = [job for job in jobs if f"{job.name}-".startswith(f"{name}-")]
        if not matches:
            known = ", ".join(job.name for job in jobs)
            raise ValueError(f"No job is called {name!r}. Name a method, or one of {known}.")
        chosen += matches + [job.parent for job in matches]
    return [job for job in jobs if job in chosen]


def _store_as_tuple(frozen: object, name: str, kind: type, example: str) -> None:
    """Turn a field into a tuple, after checking that it holds one or more distinct `kind`s."""
    value = getattr(frozen, name)
    items = tuple(value) if isinstance(value, Iterable) else ()
    has_right_kind = all(isinstance(item, kind) for item in items)
    if not (items and has_right_kind and len(set(items)) == len(items)):
        raise ValueError(
            f"{name} is {value!r:.80}, but must be a list such as [{example}], none repeated."
        )
    object.__setattr__(frozen, name, items)


def _check_function(method: Any, name: str) -> None:
    """Require that a user's method takes the right arguments, and has a name that is free."""
    try:
        inspect.signature(method).bind("network", "train", seed=0, start=None)
    except TypeError:
        raise ValueError(
            f"method is {method!r:.80}, but must be settings, such as SGD(epochs=10), or a "
            "function f(network, train, *, seed, start)."
        ) from None
    if not name.isidentifier() or name.lower() == "ens":
        raise ValueError(f"A method can't be called {name!r}. Give it a name, with def.")


def _check_names(settings: Settings) -> None:
    """Require that no two fits would share a file, or rows of the table."""
    names = [(fit.name.lower(), fit.variant) for fit in settings.fits]  # Some disks ignore case.
    if len(set(names)) < len(names):
        raise ValueError(f"fits holds {names}. Give methods a variant, so that none repeats.")
    for splits in settings.splits[1:]:
        if any(fit.variant == splits.name for fit in settings.fits):
            raise ValueError(f"The variant {splits.name!r} is a name of the splits. Use another.")


def _check_choice_of_data(settings: Settings) -> None:
    """Refuse a choice of data that is unknown, or that the experiment would ignore."""
    if settings.n_shifted is not None:
        check_count("n_shifted", settings.n_shifted)
    other_sets = [name for name in SIZES if name != "organcmnist"]
    for name, choices, experiment in [
        ("corruptions", (None, "official", "regenerated"), "cifar10"),
        ("dataset", (None, *other_sets), "medmnist"),
        ("axial", (False, True), "medmnist"),
        (
            "source",
            (None, "tfds", "medmnist"),
            "cifar10" if settings.source == "tfds" else "medmnist",
        ),
    ]:
        value = getattr(settings, name)
        check_choice(name, value, choices)
        if value and settings.experiment != experiment:
            raise ValueError(
                f"{name} is {value!r}, which applies to {experiment}, not {settings.experiment}. "
                "Leave it out."
            )
    if settings.axial and settings.dataset:
        raise ValueError(f"axial applies to the organs, not {settings.dataset}. Leave it out.")
