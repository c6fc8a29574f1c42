"""The loop that SGD, MFV and SGHMC share: epochs, progress, checkpoints, and a watch for NaN."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from .. import metrics
from .._checks import Floats
from .._progress import Autosave, progress_bar
from .minibatches import Data, steps_per_epoch
from .network import Network, Weights
from .posterior import Component, History, InputKind, Posterior
from .storage import load_tree, save_tree

# Reading a loss makes Python wait for the device, so we read them a few at a time.
_STEPS_PER_LOOK = 16


@dataclass(frozen=True, kw_only=True)
class Job:
    """The checked arguments of `fit`, as each method receives them."""

    method: str
    seed: int
    network: Network
    train: Data
    validation: Data | None
    start: Weights
    key: jax.Array
    folder: Path | None
    progress: bool

    @property
    def n(self) -> int:
        """The number of training examples, N."""
        return len(self.train[0])

    @property
    def label(self) -> str:
        """What to call it in progress bars and errors."""
        return f"{self.method.upper()} (seed {self.seed})"

    def posterior(self, components: Sequence[Component], history: History) -> Posterior:
        """Wrap up the result."""
        return Posterior(
            method=self.method,
            history=history,
            _components=tuple(components),
            _inputs=InputKind.of(self.train[0]),
        )

    def validate(self, components: Sequence[Component]) -> dict[str, float]:
        """Measure the components' average on the validation set, if there is one."""
        if self.validation is None:
            return {}
        x, y = self.validation
        return validation_scores(self.posterior(components, []).predict(x), y)

    def sample_batches(self, count: int, batch_size: int) -> jax.Array:
        """Return up to `count` batches of training inputs, (B, b, ...), always the same ones."""
        b = min(batch_size, self.n)
        rows = np.random.RandomState(0).permutation(self.n)[: min(count, self.n // b) * b]
        return self.train[0][rows.reshape(-1, b)]


def validation_scores(probs: Floats, labels: Any) -> dict[str, float]:
    """Return the accuracy and the negative log likelihood, under their names in a history."""
    if not np.isfinite(probs).all():
        raise FloatingPointError("the predictions")
    return {
        "validation_accuracy": metrics.accuracy(probs, labels),
        "validation_nll": metrics.nll(probs, labels),
    }


def is_due(epoch: int, every: int, epochs: int) -> bool:
    """Say whether to validate after this epoch, counted from 1. The last is always due."""
    return epoch % every == 0 or epoch == epochs


@jax.jit
def _is_finite(tree: Any) -> jax.Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def train(
    job: Job,
    settings: Any,
    state: Any,
    step: Callable[[Any, Data], tuple[Any, jax.Array]],
    review: Callable[[Any, int], dict[str, float]],
    result: Callable[[Any], Any],
) -> tuple[Any, History]:
    """Run all the epochs, or those that the job's folder still lacks.

    Args:
        job: The data, and where to keep checkpoints.
        settings: The method's settings, for their `epochs` and `batch_size`.
        state: All that changes from step to step, as a tree of arrays.
        step: Maps the state and the whole training set to the next state and a loss. It is called
            from Python: on a CPU, a convolution's gradient is many times slower in `lax.scan`.
        review: Takes the state after an epoch, counted from 1, and returns measurements.
        result: Picks from a state the part that prediction needs.

    Returns:
        The result of the epoch with the best validation accuracy (the earliest, on a tie; the
        last, if none was measured), and the history.
    """
    steps = steps_per_epoch(job.n, settings.batch_size)
    kept = result(state)
    history: History = []
    if job.folder and (job.folder / "result.npz").exists():
        return load_tree(job.folder / "result.npz", kept)
    if job.folder and (job.folder / "checkpoint.npz").exists():
        saved, history = load_tree(job.folder / "checkpoint.npz", {"state": state, "kept": kept})
        state, kept = saved["state"], saved["kept"]

    def save() -> None:
        if job.folder:
            save_tree(job.folder / "checkpoint.npz", {"state": state, "kept": kept}, history)

    def stop(what: object, steps_taken: int) -> NoReturn:
        raise FloatingPointError(
            f"{job.label} diverged: {what} became NaN or infinite at step {steps_taken}, in epoch "
            f"{math.ceil(steps_taken / steps)}. Make step_size ten times smaller, and check that "
            f"the inputs are of order 1.{' New settings need a new folder.' if job.folder else ''}"
        ) from None

    autosave = Autosave(save)
    done, total = len(history) * steps, settings.epochs * steps
    with progress_bar(job.label, total, initial=done, show=job.progress, unit="step") as bar:
        for epoch in range(len(history) + 1, settings.epochs + 1):
            began = time.perf_counter()
            losses: list[float] = []
            while len(losses) < steps:
                pending = []
                for _ in range(min(_STEPS_PER_LOOK, steps - len(losses))):
                    state, loss = step(state, job.train)
                    pending.append(loss)
                for loss in pending:
                    losses.append(float(loss))
                    if not math.isfinite(losses[-1]):
                        stop("the loss", (epoch - 1) * steps + len(losses))
                bar.update(len(pending))
            if not _is_finite(state):
                stop("the weights or their gradient", epoch * steps)
            try:
                row = review(state, epoch)
            except FloatingPointError as what:
                stop(what, epoch * steps)

            best = max((old.get("validation_accuracy", -1) for old in history), default=-1)
            if best < 0 or row.get("validation_accuracy", -1) > best:
                kept = result(state)
            seconds = time.perf_counter() - began
            history.append({"epoch": epoch, "loss": sum(losses) / steps, **row, "seconds": seconds})
            if "validation_accuracy" in row:
                bar.set_postfix_str(f"validation {row['validation_accuracy']:.1%}", refresh=False)
            autosave.offer()

    if job.folder:
        save_tree(job.folder / "result.npz", kept, history)
        (job.folder / "checkpoint.npz").unlink(missing_ok=True)
    return kept, history
