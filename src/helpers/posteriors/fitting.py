"""`fit`: check the arguments, claim the folder, and hand the problem to the method."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

import jax
from numpy.typing import ArrayLike

from .._core.files import (
    FORMAT_VERSION,
    check_same,
    digest,
    locked,
    read_versioned,
    to_json,
    write_text,
)
from .method import Method
from .network import Network
from .posterior import Posterior
from .problem import Problem, make_problems

Pair = tuple[Any, ArrayLike]  # inputs and labels


def fit(
    method: Method,
    network: Any,
    train: Pair,
    *,
    likelihood: str = "categorical",
    validation: Pair | None = None,
    start: Posterior | None = None,
    seed: int = 0,
    folder: str | PathLike | None = None,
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

    Returns:
        A `Posterior`, whose `predict` gives the model average.

    Raises:
        ValueError: If the inputs are far from order 1: where they reach a layer's weights, a
            feature's root mean square is over 25, or the examples' distance from their mean is
            under 0.15. One tiny column among others is not noticed. Likewise if a regression's
            labels have a root mean square over 10, or a standard deviation under 0.05.
        FloatingPointError: If training diverges, or a chain collapses: three samples in a row
            have lost most of the best `skill` so far, which its `history` records. Skill is 1 for a
            perfect model, and 0 for a guess that ignores the inputs.

    >>> from helpers import networks, posteriors
    >>> network = networks.mlp(2, hidden=())
    >>> train = [[-2.0], [-1.0], [1.0], [2.0]], [0, 0, 1, 1]
    >>> sgd = posteriors.fit(posteriors.SGD(epochs=100), network, train, progress=False)
    >>> sgd.predict([[-3.0], [3.0]]).argmax(axis=1)
    array([0, 1])
    """
    (posterior,) = fit_many(
        method,
        network,
        train,
        seeds=[seed],
        likelihood=likelihood,
        validation=validation,
        starts=[start],
        folders=[folder],
        precision=precision,
        progress=progress,
    )
    return posterior


def fit_many(
    method: Method,
    network: Any,
    train: Pair,
    *,
    seeds: Sequence[int],
    likelihood: str = "categorical",
    validation: Pair | None = None,
    starts: Sequence | None = None,
    folders: Sequence | None = None,
    precision: str = "float32",
    progress: bool = True,
) -> list[Posterior]:
    """Return a list of what `fit` returns for each seed: an ensemble's members, or several chains.

    On a CPU they take turns. On an accelerator they train together, spread over all its devices.
    Only rounding differs, and a folder that either began can be resumed by `fit` alone. `starts`
    and `folders` have an entry for each of `seeds`, and the other arguments are `fit`'s.

    >>> from helpers import networks, posteriors
    >>> network = networks.mlp(2, hidden=())
    >>> train = [[-2.0], [-1.0], [1.0], [2.0]], [0, 0, 1, 1]
    >>> method = posteriors.SGD(epochs=100)
    >>> members = posteriors.fit_many(method, network, train, seeds=[1, 2, 3], progress=False)
    >>> len(posteriors.ensemble(members))
    3
    """
    if not isinstance(method, Method):
        raise ValueError(f"method is {method!r}, but must be settings, such as SGD(epochs=10).")
    seed_list = _as_list(seeds)
    if not seed_list:
        raise ValueError(f"seeds is {seeds!r:.80}, but must be a list, such as [1, 2].")
    starts = _one_for_each_seed("starts", starts, len(seed_list))
    folders = _one_for_each_seed("folders", folders, len(seed_list))
    if method._from_sgd and any(start is None for start in starts):
        name = type(method).__name__
        raise ValueError(f"{name} needs a trained network. Pass start=fit(SGD(...), ...).")
    paths = [None if folder is None else Path(folder).expanduser() for folder in folders]
    places = [path.resolve() for path in paths if path]
    if len(set(places)) < len(places):
        raise ValueError(f"folders is {folders!r:.80}. Give each seed a folder of its own.")
    members = list(zip(seed_list, starts, paths, strict=True))
    network = Network(network, precision, likelihood=likelihood)
    problems = make_problems(method, network, train, validation, members, progress)
    return fit_problems(method, problems)


def _as_list(values: Any) -> list:
    """Return the items of a collection. Text, or a single thing, has none."""
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else []


def _one_for_each_seed(name: str, values: Any, count: int) -> list:
    items = [None] * count if values is None else _as_list(values)
    if len(items) != count:
        raise ValueError(
            f"{name} is {values!r:.80}, but must be a list, with one for each of the {count} seeds."
        )
    return items


def fit_problems(method: Method, problems: Sequence[Problem]) -> list[Posterior]:
    """Claim each problem's folder, if it has one, and return the posteriors."""
    with ExitStack() as locks:
        for problem in problems:
            if problem.folder:
                if not problem.is_finished:  # any number of processes may read a result
                    locks.enter_context(locked(problem.folder))
                _claim(problem.folder, method, problem)
        return method._fit(problems)


def _claim(folder: Path, method: Method, problem: Problem) -> None:
    """Write down what the folder is for; or, if that is done, check that nothing has changed."""
    network = problem.network
    description = {
        "format_version": FORMAT_VERSION,
        "method": problem.method,
        "settings": method._settings(),
        "seed": problem.seed,
        "precision": network.precision,
        "likelihood": network.likelihood,
        "shapes": problem.start.shapes(),
        "data": digest(*jax.tree.leaves((problem.train, problem.validation))),
        "start": digest(*jax.tree.leaves(problem.start)) if problem.has_start else None,
    }
    path = folder / "fit.json"
    if path.exists():
        stored = read_versioned(path, f"Delete {folder}, and only this fit will be made again.")
        stored.setdefault("likelihood", "categorical")
        record = stored.pop("network", {})
        check_same(folder, "settings or data", stored, description)
        network.check_is_that_of(folder, record)
    elif any(folder.glob("[!.]*")):
        raise ValueError(f"{folder} holds other files. Choose a new or empty folder.")
    else:
        write_text(path, to_json(description | {"network": network.record()}))
