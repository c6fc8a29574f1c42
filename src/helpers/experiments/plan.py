"""What a run is to do: its fits, as one job for each (method, seed), and its data."""

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from .. import data
from .._core.checks import Integers, as_alpha, check_choice, check_count
from .._core.columns import Names
from .._core.files import Manifest, digest
from ..conformal.scores import Score, named_scores
from ..conformal.thresholds import RULES
from ..data.download import Folder
from ..posteriors import SGD, Posterior
from ..posteriors.fitting import RESULT, Method
from ..posteriors.network import PRECISIONS
from ..results.folder import CHECKPOINTS, CLEAN, DEFAULT, job_name, predictions_path, set_name

ENSEMBLE: dict[str, Any] = {"method": "ens", "variant": DEFAULT, "seed": 0}


def _freeze(settings: object, name: str, kind: type, example: str) -> None:
    """Store a field as a tuple, after checking that it holds one or more distinct `kind`s."""
    value = getattr(settings, name)
    items = tuple(value) if isinstance(value, Iterable) else ()
    if not (items and all(isinstance(x, kind) for x in items) and len(set(items)) == len(items)):
        raise ValueError(
            f"{name} is {value!r:.80}, but must be a list such as [{example}], none repeated."
        )
    object.__setattr__(settings, name, items)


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
    """

    method: Method | Callable[..., Posterior]
    _: KW_ONLY
    seeds: tuple[int, ...] = (1,)
    from_sgd: bool = False
    variant: str = DEFAULT

    def __post_init__(self) -> None:
        _freeze(self, "seeds", Integral, "1, 2")
        for seed in self.seeds:
            check_count("Each of seeds", seed, least=0)
        if not re.fullmatch(r"[\w.=-]+", self.variant):
            raise ValueError(f"variant is {self.variant!r}; use only letters, digits and ._=-")
        if not isinstance(self.method, Method):
            self._check_function(self.method)
        elif self.method._from_sgd not in (None, bool(self.from_sgd)):
            needs = "needs a trained network. Pass from_sgd=True."
            cannot = "has a network of its own, not SGD's. Leave out from_sgd."
            raise ValueError(f"{type(self.method).__name__} {cannot if self.from_sgd else needs}")

    def _check_function(self, method: Any) -> None:
        try:
            inspect.signature(method).bind("network", "train", seed=0, start=None)
        except TypeError:
            raise ValueError(
                f"method is {method!r:.80}, but must be settings, such as SGD(epochs=10), or a "
                "function f(network, train, *, seed, start)."
            ) from None
        if not self.name.isidentifier() or self.name.lower() == ENSEMBLE["method"]:
            raise ValueError(f"A method can't be called {self.name!r}. Give it a name, with def.")

    @property
    def name(self) -> str:
        """The method's name in tables."""
        if isinstance(self.method, Method):
            return self.method._name
        function = getattr(self.method, "func", self.method)  # inside a functools.partial
        return getattr(function, "__name__", type(function).__name__)

    @property
    def _is_default_sgd(self) -> bool:
        """Whether these are the networks that ENS averages and other methods start from."""
        return isinstance(self.method, SGD) and self.variant == DEFAULT

    def _describe(self) -> dict[str, Any]:
        return vars(self) | {"method": self.name, "settings": options_of(self.method)}


def options_of(given: Any) -> dict[str, Any]:
    """Return a method's settings, or a partial function's keywords, as plain data."""

    def plain(leaf: Any) -> Any:
        if isinstance(leaf, Method):
            return leaf._settings()
        if hasattr(leaf, "shape") and not np.isscalar(leaf):
            return digest(leaf)
        return leaf if np.isscalar(leaf) else getattr(leaf, "__name__", type(leaf).__name__)

    return jax.tree.map(
        plain, given if isinstance(given, Method) else getattr(given, "keywords", {})
    )


@dataclass(frozen=True)
class Splits:
    """A number of calibration splits, and the rule for their thresholds ("exact" or "midpoint")."""

    count: int
    rule: str = "exact"

    def __post_init__(self) -> None:
        check_count("count", self.count)
        check_choice("rule", self.rule, RULES)

    @property
    def name(self) -> str:
        """Its name as a variant."""
        return f"{self.count}-splits-{self.rule}"


class Job(NamedTuple):
    """Train one seed of one method, and predict every data set with it."""

    fit: Fit
    seed: int
    parent: "Job | None"  # the SGD job that it starts from

    @property
    def name(self) -> str:
        """Its name in files and on the command line, such as "sgd-default-1"."""
        return job_name(self.fit.name, self.fit.variant, self.seed)

    def is_trained(self, folder: Path) -> bool:
        """Say whether this run folder holds its trained weights."""
        return (folder / CHECKPOINTS / self.name / RESULT).exists()

    def is_finished(self, folder: Path) -> bool:
        """Say whether this run folder holds its predictions."""
        return predictions_path(folder, self.name).exists()


@dataclass(frozen=True)
class EvaluationSet:
    """Images to predict, which are made or read only when they are asked for."""

    dataset: str
    severity: int
    images: Callable[[], NDArray[Any]]
    labels: Integers
    index: Integers  # the clean row that each row is a copy of, or -1
    is_slow: bool = False  # to make or read, and so worth keeping on disk while the run lasts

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
    shift_origin: str  # "official" or "regenerated" for a published shift, else who made it
    shift_checksums: dict[str, str] = field(default_factory=dict)
    class_names: Names = ()  # if the labels were text

    @property
    def sets(self) -> list[EvaluationSet]:
        """The clean test set, then the shifted sets."""
        images, labels = self.dataset.test
        clean = EvaluationSet(CLEAN, 0, lambda: images, labels, np.arange(len(labels)))
        return [clean, *self.shifted]


@dataclass(frozen=True, kw_only=True)
class Plan:
    """All that `run` follows. The book's `Settings` are one kind, and `compare` makes another."""

    fits: Sequence[Fit]
    n_cal: int
    alphas: Sequence[float] = (0.05, 0.01)
    splits: Sequence[Splits] = (Splits(100), Splits(3, "midpoint"))
    precision: str = "float32"

    def __post_init__(self) -> None:
        check_choice("precision", self.precision, PRECISIONS)
        check_count("n_cal", self.n_cal)
        _freeze(self, "alphas", Real, "0.05")
        _freeze(self, "splits", Splits, "Splits(100)")
        _freeze(self, "fits", Fit, "Fit(SGD(epochs=10))")
        for alpha in self.alphas:
            as_alpha(alpha)
        names = [(fit.name.lower(), fit.variant) for fit in self.fits]  # as some disks see them
        if len(set(names)) < len(names):
            raise ValueError(f"fits holds {names}. Give methods a variant, so that none repeats.")
        if taken := {variant for _, variant in names} & {each.name for each in self.splits[1:]}:
            raise ValueError(f"The variant {taken.pop()!r} is a name of the splits. Use another.")
        self._jobs()

    def _task(self, found: Manifest | None, data_dir: Folder) -> Task:
        """Load the data; for a run that is `found` begun, the same as it began with."""
        raise NotImplementedError

    def _network(self, classes: int) -> Any:
        """Return the Haiku network: the same each time, so that jobs share their compiled code."""
        raise NotImplementedError

    def _scale(self) -> str | None:
        """Name the scale, for figures."""
        return None

    def _control(self) -> tuple[list[Job], list[Job]]:
        """Return the jobs that the control tempers, and those whose set size it matches."""
        return [], []

    def _table_options(self) -> dict[str, Any]:
        """Return further arguments of `results.coverage_table`."""
        return {}

    def _scores(self) -> dict[str, Score]:
        """Return the table's scores, under their names."""
        return named_scores(self._table_options().get("scores"))

    def _describe(self) -> dict[str, Any]:
        """Return the settings as plain data, for the manifest."""
        fits, splits = [fit._describe() for fit in self.fits], list(map(asdict, self.splits))
        return vars(self) | {"fits": fits, "splits": splits}

    def _jobs(self, names: Sequence[str] | None = None) -> list[Job]:
        """Return the jobs in order: all, or those named and the ones that they start from.

        A name may stop at a hyphen, so "mfv" means every seed of MFV.

        >>> from helpers.experiments import settings
        >>> [job.name for job in settings("digits")._jobs(["laplace"])]
        ['sgd-default-1', 'laplace-default-1']
        """
        jobs: list[Job] = []
        for fit in self.fits:
            sgd = {job.seed: job for job in jobs if job.fit._is_default_sgd}
            if fit.from_sgd and not sgd.keys() >= set(fit.seeds):
                raise ValueError(
                    f"{fit.name} is to start from SGD's seeds {fit.seeds}. "
                    "List a default SGD with those seeds before it in fits."
                )
            jobs += [Job(fit, seed, sgd[seed] if fit.from_sgd else None) for seed in fit.seeds]
        if names is None:
            return jobs
        if isinstance(names, str) or not names:
            raise ValueError(f'jobs is {names!r}, but must be a list of names, such as ["sgd"].')
        chosen = []
        for name in names:
            if not (named := [job for job in jobs if f"{job.name}-".startswith(f"{name}-")]):
                known = ", ".join(job.name for job in jobs)
                raise ValueError(f"No job is called {name!r}. Name a method, or one of {known}.")
            chosen += named + [job.parent for job in named if job.parent]
        return [job for job in jobs if job in chosen]

    def _models(self) -> list[dict[str, Any]]:
        """Return the method, variant and seed of every model that has predictions, ENS included."""
        models = []
        for fit in self.fits:
            models += [{"method": fit.name, "variant": fit.variant, "seed": s} for s in fit.seeds]
            models += [ENSEMBLE] if fit._is_default_sgd and len(fit.seeds) > 1 else []
        return models


def check_settings(settings: Plan) -> None:
    """Require settings, and not, say, an experiment's name."""
    if not isinstance(settings, Plan):
        raise ValueError(f"settings is {settings!r}. Pass, say, experiments.settings('digits').")
