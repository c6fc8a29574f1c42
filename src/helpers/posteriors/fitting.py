"""`fit`: check the arguments, make a job for each seed, and hand the jobs to the method."""

import os
import zlib
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import jax
import numpy as np
from numpy.typing import ArrayLike

from .._core.backend import History
from .._core.checks import check_count, names_among
from .._core.columns import Names
from .._core.files import (
    FORMAT_VERSION,
    check_same,
    digest,
    locked,
    read_versioned,
    to_json,
    write_text,
)
from .._core.inputs import InputKind, as_pair
from .components import Component, measure
from .model import Data
from .network import Network, Weights, initial_weights
from .posterior import Posterior

Folder = str | os.PathLike[str]
Pair = tuple[Any, ArrayLike]

RESULT = "result.npz"


@dataclass(frozen=True, kw_only=True, eq=False)
class Job:
    """The checked arguments of `fit`, as each method receives them."""

    method: str
    seed: int
    network: Network
    train: Data
    validation: Data | None
    inputs: InputKind
    start: Weights
    key: jax.Array
    folder: Path | None
    progress: bool
    classes: Names = ()
    has_start: bool = False
    start_prior: float | None = None  # the prior precision that the start was trained with
    borrows_files: bool = False  # whether the posterior may go on reading the folder

    @property
    def n(self) -> int:
        """The number of training examples, N."""
        return len(self.train[0])

    @property
    def label(self) -> str:
        """What to call it in progress bars and errors."""
        return f"{self.method.upper()} (seed {self.seed})"

    def posterior(
        self, components: Sequence[Component], history: History, prior_precision: float | None
    ) -> Posterior:
        """Wrap up the result."""
        return Posterior(
            method=self.method,
            history=history,
            classes=self.classes,
            _components=tuple(components),
            _inputs=self.inputs,
            _prior_precision=prior_precision,
        )

    def measure(self, components: Sequence[Component], rows: Data) -> dict[str, float]:
        """Say how well the components' average predicts these inputs and labels."""
        return measure(components, *rows)

    def validate(self, components: Sequence[Component]) -> dict[str, float]:
        """Measure the components' average on the validation set, if there is one."""
        if self.validation is None:
            return {}
        measured = self.measure(components, self.validation)
        return {f"validation_{name}": value for name, value in measured.items()}

    def sample_batches(self, count: int, batch_size: int) -> jax.Array:
        """Return up to `count` batches of training inputs, (B, b, ...), always the same ones."""
        b = min(batch_size, self.n)
        rows = np.random.RandomState(0).permutation(self.n)[: min(count, self.n // b) * b]
        return self.train[0][rows.reshape(-1, b)]


class Method:
    """A method is a frozen dataclass of settings that can turn jobs into posteriors.

    All that the rest of the package knows of a method, it asks here or in `training.Trained`.
    """

    _component: ClassVar[type[Component]] = Component  # how its networks predict
    _from_sgd: ClassVar[bool | None] = None  # True if it must start from SGD, False if it can't
    _init_rows: ClassVar[int] = 2  # the training examples that the network's `init` sees

    @property
    def _name(self) -> str:
        return type(self).__name__.lower()

    def _settings(self) -> dict[str, Any]:
        """Return the settings as a folder records them."""
        return dict(vars(self))

    def _check_likelihood(self, network: Network) -> None:
        """Refuse a likelihood that the method can't fit."""

    def _network_for(self, network: Any, x: Any, classes: int) -> Any:
        """Return the network to fit in an experiment whose other methods fit this one."""
        return network

    def _fit(self, jobs: Sequence[Job]) -> list[Posterior]:
        raise NotImplementedError


def fit(
    method: Method,
    network: Any,
    train: Pair,
    *,
    likelihood: str = "categorical",
    validation: Pair | None = None,
    start: Posterior | None = None,
    seed: int = 0,
    folder: Folder | None = None,
    precision: str = "float32",
    progress: bool = True,
) -> Posterior:
    """Approximate the posterior over a network's weights.

    Each sample has its own batch-norm statistics. Batch norm couples the examples in a batch, so
    with it the posterior is a heuristic. Each method's `loss` has other terms and constants, so
    compare methods by their NLL.

    Args:
        method: A method's settings, such as `SGD(epochs=10)`.
        network: Any Haiku network from inputs (n, ...) to logits (n, K): a plain function, or a
            transformed one. If it takes `is_training` (or `is_train`, `training` or `train`),
            that is set.
        train: Inputs and labels. uint8 images reach the network divided by 255, other integers
            (such as tokens) as int32, and the rest as float32. They may be a table, whose columns
            are later matched by name, or a dictionary or tuple of arrays. Labels are numbers from
            0, or text, whose classes are then in alphabetical order.
        likelihood: "categorical" for classes, or "gaussian" for numbers, which must be
            standardised. The network then returns a mean, (n,) or (n, 1), and y ~ N(mean, sigma^2).
            log sigma is learnt as one more weight: it starts at 0, and has the same prior.
        validation: Inputs and labels on which an optimiser chooses its checkpoint. Without them
            the last is kept.
        start: One network to start from, in place of random weights: a fit of `SGD`, or the
            result of `from_weights`.
        seed: Fixes the initial weights, the minibatches and the noise.
        folder: Where to keep checkpoints and the result. The same call then resumes an interrupted
            fit, or loads a finished one. Other settings or data are refused, and so is a network
            that computes anything else.
        precision: "float32", or for mixed precision on a GPU, "bfloat16" or "float16". Training
            then runs each `hk.Linear` and convolution in 16 bits. The stored weights, batch norm,
            the loss and every prediction stay in float32.
        progress: Whether to show a progress bar.

    Raises:
        ValueError: If the inputs are far from order 1: where they reach a layer's weights, a
            feature's root mean square is over 25, or the examples' distance from their mean is
            under 0.15. One tiny column among others is not noticed. Likewise if a regression's
            labels have a root mean square over 10, or a standard deviation under 0.05.
        FloatingPointError: If training diverges, or a chain collapses: three samples in a row
            have lost most of the best `skill` so far, which its `history` records. Skill is 1 for a
            perfect model, and 0 for a guess that ignores the inputs.

    >>> from helpers import networks, posteriors
    >>> x, y = [[-2.0], [-1.0], [1.0], [2.0]], [0, 0, 1, 1]
    >>> sgd = fit(posteriors.SGD(epochs=100), networks.mlp(2, hidden=()), (x, y), progress=False)
    >>> sgd.predict([[-3.0], [3.0]]).argmax(axis=1)
    array([0, 1])
    """
    one: dict[str, Any] = {"seeds": [seed], "starts": [start], "folders": [folder]}
    one |= {"likelihood": likelihood, "precision": precision, "progress": progress}
    return fit_many(method, network, train, validation=validation, **one)[0]


def fit_many(
    method: Method,
    network: Any,
    train: Pair,
    *,
    seeds: Sequence[int],
    likelihood: str = "categorical",
    validation: Pair | None = None,
    starts: Sequence[Posterior | None] | None = None,
    folders: Sequence[Folder | None] | None = None,
    precision: str = "float32",
    progress: bool = True,
) -> list[Posterior]:
    """Do what `fit` does, once for each seed: the members of an ensemble, or several chains.

    On a CPU they take turns. On an accelerator they train together, spread over all its devices.
    Only rounding differs, and a folder that either began can be resumed by `fit` alone. `starts`
    and `folders` have an entry for each of `seeds`, and the other arguments are `fit`'s.

    >>> from helpers import networks
    >>> from helpers.posteriors import SGD, ensemble
    >>> network, train = networks.mlp(2, hidden=()), ([[-1.0], [1.0]], [0, 1])
    >>> len(ensemble(fit_many(SGD(epochs=5), network, train, seeds=[1, 2, 3], progress=False)))
    3
    """
    if not isinstance(method, Method):
        raise ValueError(f"method is {method!r}, but must be settings, such as SGD(epochs=10).")
    seeds = _as_list("seeds", seeds)
    starts, folders = (
        [None] * len(seeds) if values is None else _as_list(name, values, len(seeds))
        for name, values in (("starts", starts), ("folders", folders))
    )
    if method._from_sgd and any(start is None for start in starts):
        name = type(method).__name__
        raise ValueError(f"{name} needs a trained network. Pass start=fit(SGD(...), ...).")
    paths = [None if folder is None else Path(folder).expanduser() for folder in folders]
    if len({path.resolve() for path in paths if path}) < sum(path is not None for path in paths):
        raise ValueError(f"folders is {folders!r:.80}. Give each seed a folder of its own.")
    members = list(zip(seeds, starts, paths, strict=True))
    net = Network(network, precision, likelihood=likelihood)
    jobs = make_jobs(method, net, train, validation, members, progress)
    return fit_jobs(method, jobs)


def fit_jobs(method: Method, jobs: Sequence[Job]) -> list[Posterior]:
    """Claim each job's folder, if it has one, and fit."""
    has_folders = any(job.folder for job in jobs)
    data = digest(*jax.tree.leaves((jobs[0].train, jobs[0].validation))) if has_folders else ""
    claimed = []
    with ExitStack() as locks:
        for job in jobs:
            if job.folder and not (job.folder / RESULT).exists():  # any number may read a result
                locks.enter_context(locked(job.folder))
            claimed.append(_claim(job.folder, method, job, data) if job.folder else job)
        return method._fit(claimed)


def _as_list(name: str, values: Any, count: int | None = None) -> list[Any]:
    is_list = isinstance(values, Iterable) and not isinstance(values, str)
    items = list(values) if is_list else []
    if not items or count not in (None, len(items)):
        wanted = "such as [1, 2]" if count is None else f"with one for each of the {count} seeds"
        raise ValueError(f"{name} is {values!r:.80}, but must be a list, {wanted}.")
    return items


def _weights_of(start: Posterior, method: Method, network: Network, inputs: InputKind) -> Weights:
    if not isinstance(start, Posterior) or len(start) != 1:
        raise ValueError(f"start is {start!r:.60}, but must be one network: a fit of SGD.")
    known = start._fixed_inputs
    if known and not known.agrees(inputs):
        raise ValueError("start was fitted with another network or kind of input. Use the same.")
    weights = start._components[0].load()
    weights.check_like(network.like(inputs.made_up()), "start")
    if method._from_sgd and known and start._network.graphs:  # it takes them for a mode
        now = network.traced(known, ["test"])
        if not now.graphs["test"].is_close(start._network.graphs["test"]):
            raise ValueError("start was fitted with another network. Use the same one.")
    return weights


def class_names_of(labels: ArrayLike, classes: int) -> Names:
    """Return the names of a network's classes, if its training labels are text."""
    names = names_among(labels)
    if names and len(names) != classes:
        raise ValueError(
            f"The training labels name {len(names)} classes, {names!r:.80}, but the network "
            f"returns {classes} logits. Give it one for each class."
        )
    return names


def make_jobs(
    method: Method,
    network: Network,
    train: Any,
    validation: Any = None,
    members: Sequence[tuple[int, Posterior | None, Path | None]] = ((0, None, None),),
    progress: bool = False,
) -> list[Job]:
    """Return a job for each (seed, start, folder). They share one copy of the data."""
    x, labels, inputs = as_pair(train, "train")
    method._check_likelihood(network)
    network = network.traced(inputs)
    classes = method._component.check(network, x)
    names = () if network.has_noise else class_names_of(labels, classes)
    spread = np.linspace(0, len(x) - 1, method._init_rows).astype(int)  # x may be sorted by class
    own: list[dict[str, Any]] = []
    for seed, start, folder in members:
        check_count("seed", seed, least=0)
        # The name enters the key, so that methods which share a seed do not share their noise.
        key = jax.random.fold_in(jax.random.PRNGKey(seed), zlib.crc32(method._name.encode()))
        init_key, key = jax.random.split(key)
        own.append({"seed": seed, "key": key, "folder": folder})
        if start is None:
            own[-1]["start"] = initial_weights(network, init_key, x[spread])
            continue
        own[-1]["start"] = _weights_of(start, method, network, inputs)
        own[-1] |= {"has_start": True, "start_prior": start._prior_precision}
        if names and start.classes and names != start.classes:
            raise ValueError(f"start was fitted to other classes, {start.classes!r:.80}.")
        names = names or start.classes
        if start._fixed_inputs and not inputs.columns:
            inputs = inputs.with_columns(start._fixed_inputs.columns)

    def on_device(name: str, x: Any, labels: ArrayLike) -> Data:
        y = network.observed.as_targets(labels, len(x), classes, f"{name} labels", names)
        return jax.device_put(x), y

    if validation is not None:
        validation = on_device("validation", *as_pair(validation, "validation", inputs)[:2])
    shared: dict[str, Any] = {"train": on_device("train", x, labels), "validation": validation}
    shared |= {"inputs": inputs, "classes": names, "progress": progress}
    return [Job(method=method._name, network=network, **shared, **each) for each in own]


def _claim(folder: Path, method: Method, job: Job, data: str) -> Job:
    """Write down what the folder is for; or, if that is done, check that nothing has changed."""
    description = {
        "format_version": FORMAT_VERSION,
        "method": job.method,
        "settings": method._settings(),
        "seed": job.seed,
        "precision": job.network.precision,
        "shapes": job.start.shapes(),
        "data": data,
        "start": digest(*jax.tree.leaves(job.start)) if job.has_start else None,
        **job.network.stored,
    }
    if (path := folder / "fit.json").exists():
        mend = f"Delete {folder}, and only this fit will be made again."
        stored = read_versioned(path, mend)
        network = stored.pop("network", {})
        check_same(folder, "settings or data", stored, description)
        job.network.check_is_that_of(folder, network)
    elif any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise ValueError(f"{folder} holds other files. Choose a new or empty folder.")
    else:
        more = {"network": job.network.record()}
        write_text(path, to_json(description | more))
    return job
