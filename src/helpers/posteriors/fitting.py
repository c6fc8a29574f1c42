"""`fit`: check the arguments, claim the folder, and hand the job to a method."""

import hashlib
import os
import zlib
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._checks import as_labels, check_count
from .._files import FORMAT_VERSION, check_same, locked, read_versioned, to_json, write_text
from .laplace import Laplace, fit_laplace
from .mfv import MFV, fit_mfv
from .minibatches import Data
from .network import TRAINING_FLAGS, Network, Weights, compiled_logits, in_batches, initial_weights
from .posterior import InputKind, Posterior, as_inputs
from .sgd import SGD, fit_sgd
from .sghmc import SGHMC, fit_sghmc
from .training import Job

Method = SGD | MFV | SGHMC | Laplace

METHODS: dict[type, tuple[str, Callable[[Any, Job], Posterior]]] = {
    SGD: ("sgd", fit_sgd),
    MFV: ("mfv", fit_mfv),
    SGHMC: ("sghmc", fit_sghmc),
    Laplace: ("laplace", fit_laplace),
}


def _as_pair(pair: Any, name: str) -> tuple[ArrayLike, ArrayLike]:
    if not (isinstance(pair, tuple | list) and len(pair) == 2):
        raise ValueError(f"{name} is a {type(pair).__name__}, but must be (inputs, labels).")
    return pair[0], pair[1]


def _on_device(x: Any, labels: ArrayLike, classes: int, name: str) -> Data:
    # JAX would clamp a label that is out of range, and broadcast labels of shape (n, 1).
    return jnp.asarray(x), jnp.asarray(as_labels(labels, len(x), classes, name), jnp.int32)


def _check_network(network: Network, weights: Weights, x: NDArray[Any]) -> int:
    """Try the network for mistakes that would otherwise pass unseen, and return its K."""
    shape = getattr(jax.eval_shape(network.logits, weights, x), "shape", None)
    if shape is None or len(shape) != 2 or shape[0] != len(x) or shape[1] < 2:
        raise ValueError(
            f"network maps inputs of shape {x.shape} to an output of shape {shape}, but must "
            "return logits (n, K): one for each class, even when there are only two."
        )
    run = partial(in_batches, partial(compiled_logits, network, weights))
    logits, alone = run(x), run(x[[0] * len(x)])
    if (logits >= 0).all() and np.allclose(logits.sum(axis=1), 1, atol=1e-3):
        raise ValueError(
            "network returns probabilities, but must return logits. Remove its softmax: "
            "a second one would make it look underconfident."
        )
    if np.isfinite(logits).all() and np.abs(logits[0] - alone[0]).max() > 1e-3 * np.ptp(logits):
        raise ValueError(
            "At test time, network's output for one example depends on the others in its batch. "
            f"Give it an argument named {' or '.join(TRAINING_FLAGS)}, and pass that to batch norm."
        )
    return int(shape[1])


def _shapes(weights: Weights) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in (weights.params | weights.state).items()}


def _starting_weights(start: Posterior, like: Weights, inputs: InputKind) -> Weights:
    if not isinstance(start, Posterior) or len(start) != 1:
        raise ValueError(f"start is {start!r:.60}, but must be one network: a fit of SGD.")
    weights = start._components[0].load()
    if _shapes(weights) != _shapes(like) or start._inputs != inputs:
        raise ValueError("start was fitted with another network or kind of input. Use the same.")
    return weights


def _digest(tree: Any) -> str:
    digest = hashlib.sha256()
    for array in jax.tree.leaves(tree):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]


def _claim(folder: Path, description: dict[str, Any]) -> None:
    """Write down what the folder is for; or, if that is done, check that nothing has changed."""
    path = folder / "fit.json"
    description = {"format_version": FORMAT_VERSION, **description}
    if path.exists():
        check_same(folder, "settings or data", read_versioned(path), description)
    elif any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise ValueError(f"{folder} holds other files. Choose a new or empty folder.")
    else:
        write_text(path, to_json(description))


def fit(
    method: Method,
    network: Any,
    train: tuple[ArrayLike, ArrayLike],
    *,
    validation: tuple[ArrayLike, ArrayLike] | None = None,
    start: Posterior | None = None,
    seed: int = 0,
    folder: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Posterior:
    """Approximate the posterior over a network's weights.

    Args:
        method: The settings of `SGD`, `MFV`, `SGHMC` or `Laplace`.
        network: Any Haiku network from inputs (n, ...) to logits (n, K): a plain function, or a
            transformed one. If it takes `is_training` (or `is_train`, `training` or `train`),
            that is set.
        train: Inputs and labels. uint8 inputs reach the network divided by 255, other integers
            (such as tokens) as int32, and the rest as float32.
        validation: Inputs and labels on which SGD and MFV choose their checkpoint. Without them
            the last is kept.
        start: A fit of `SGD` to start from, in place of random weights. Laplace needs one.
        seed: Fixes the initial weights, the minibatches and the noise.
        folder: Where to keep checkpoints and the result. The same call then resumes an interrupted
            fit, or loads a finished one. Other settings, data or weight shapes are refused; other
            changes to the network's code can't be seen. Without a folder, SGHMC keeps its samples
            in a temporary one.
        progress: Whether to show a progress bar.

    Raises:
        FloatingPointError: If training diverges.

    >>> from helpers import networks
    >>> x, y = [[-2.0], [-1.0], [1.0], [2.0]], [0, 0, 1, 1]
    >>> sgd = fit(SGD(epochs=100), networks.mlp(2, hidden=()), (x, y), progress=False)
    >>> sgd.predict([[-3.0], [3.0]]).argmax(axis=1)
    array([0, 1])
    """
    if type(method) not in METHODS:
        raise ValueError(
            f"method is {method!r}, but must be the settings of one of "
            f"{', '.join(kind.__name__ for kind in METHODS)}, such as SGD(epochs=10)."
        )
    if isinstance(method, Laplace) and start is None:
        raise ValueError("Laplace needs a trained network. Pass start=fit(SGD(...), ...).")
    check_count("seed", seed, least=0)
    name, fit_method = METHODS[type(method)]
    network = Network(network)
    x, labels = _as_pair(train, "train")
    x = as_inputs(x, "train inputs")

    # The name enters the key, so that methods which share a seed do not share their noise.
    key = jax.random.fold_in(jax.random.PRNGKey(seed), zlib.crc32(name.encode()))
    init_key, key = jax.random.split(key)
    if start is None:
        weights = initial_weights(network, init_key, x[:2])
    else:
        like = jax.eval_shape(network.init, init_key, x[:2])
        weights = _starting_weights(start, like, InputKind.of(x))
    classes = _check_network(network, weights, x[:128])
    held_out = None
    if validation is not None:
        held_x, held_labels = _as_pair(validation, "validation")
        held_x = InputKind.of(x).check(held_x, "validation inputs")
        held_out = _on_device(held_x, held_labels, classes, "validation labels")

    job = Job(
        method=name,
        seed=seed,
        network=network,
        train=_on_device(x, labels, classes, "train labels"),
        validation=held_out,
        start=weights,
        key=key,
        folder=None if folder is None else Path(folder).expanduser(),
        progress=progress,
    )
    if job.folder is None:
        return fit_method(method, job)
    description = {
        "method": name,
        "settings": asdict(method),
        "seed": seed,
        "shapes": _shapes(weights),
        "data": _digest((job.train, held_out)),
        "start": None if start is None else _digest(weights),
    }
    with locked(job.folder):
        _claim(job.folder, description)
        return fit_method(method, job)
