"""The loop of every method that takes steps: minibatches, epochs, checkpoints, a watch for NaN.

A step is a pure function of a state that holds its key and its number, which is why a resumed fit
repeats an unbroken one bit for bit.
"""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
import optax

from .._core.backend import History, load_tree, save_tree
from .._core.checks import Floats, check_count, check_positive
from .._core.progress import Autosave, progress_bar
from ._devices import Members
from .components import Component
from .fitting import RESULT, Job, Method
from .health import check_scale
from .model import Data
from .network import Network
from .posterior import Posterior

CHECKPOINT = "checkpoint.npz"
BATCH_SIZE = 80  # the paper's
_STEPS_PER_LOOK = 16  # reading a loss makes Python wait for the device, so we read a few at a time


class Minibatches(NamedTuple):
    """The key, the number of steps taken, and this epoch's order of the N examples."""

    key: jax.Array
    t: jax.Array
    order: jax.Array

    @classmethod
    def start(cls, key: jax.Array, n: int) -> "Minibatches":
        """Begin at step 0, with n examples."""
        return cls(key, jnp.zeros((), jnp.int32), jnp.arange(n, dtype=jnp.int32))

    def _keys(self) -> jax.Array:
        return jax.random.split(jax.random.fold_in(self.key, self.t))

    @partial(jax.jit, static_argnums=1)
    def shuffled(self, b: int) -> "Minibatches":
        """Begin an epoch with a new order, unless one batch holds every example."""
        if b >= len(self.order):
            return self
        return self._replace(order=jax.random.permutation(self._keys()[0], self.order))

    def take(self, data: Data, b: int) -> tuple["Minibatches", Data, jax.Array]:
        """Return the next position, the next b rows of each array, and a key for their noise."""
        if b < (n := len(self.order)):
            rows = jax.lax.dynamic_slice_in_dim(self.order, self.t % (n // b) * b, b)
            data = jax.tree.map(lambda array: jnp.asarray(array)[rows], tuple(data))
        return self._replace(t=self.t + 1), data, self._keys()[1]


class Trained(Method):
    """A method that takes steps on minibatches. It writes `_start` and `_step`, at the least.

    Its state is a named tuple of arrays, with the field `batches`. A checkpoint keeps those names,
    which are our own, so that it outlives changes inside Optax and NumPyro.
    """

    epochs: int
    step_size: float | None
    batch_size: int | None
    validate_every: int | None

    def __post_init__(self) -> None:
        check_count("epochs", self.epochs)
        for name in "batch_size", "validate_every":
            if getattr(self, name, None) is not None:
                check_count(name, getattr(self, name))
        if self.step_size is not None:
            check_positive("step_size", self.step_size)

    @property
    def _batch_size(self) -> int:
        return self.batch_size or BATCH_SIZE

    @property
    def _validate_every(self) -> int:
        return self.validate_every or self.epochs

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"batch_size": self._batch_size}

    def _start(self, job: Job) -> Any:
        """Return the first state."""
        raise NotImplementedError

    def _step(self, network: Network, state: Any, batch: Data, key: jax.Array) -> tuple[Any, Any]:
        """Return the next state, and the loss. It is compiled once, for every seed."""
        raise NotImplementedError

    def _default_step(self, n: int) -> float:
        """Return a step size that usually suits n training examples."""
        raise NotImplementedError

    def _kept(self, state: Any) -> Any:
        """Pick from a state the part that prediction needs."""
        return state.weights

    def _components(self, job: Job, kept: Any) -> list[Component]:
        """Return the networks to average."""
        return [self._component(job.network, lambda: kept)]

    def _review(self, job: Job, state: Any, epoch: int) -> dict[str, float]:
        """Return measurements after an epoch, counted from 1."""
        is_due = epoch % self._validate_every == 0 or epoch == self.epochs
        return job.validate(self._components(job, self._kept(state))) if is_due else {}

    def _check_history(self, job: Job, history: History) -> None:
        """Raise a `CollapseError` if the latest epoch shows that the fit has failed."""

    def _networks(self) -> tuple[int, int, int]:
        """Count, for a dry run, the networks in a prediction, in all validation, and on disk."""
        return 1, math.ceil(self.epochs / self._validate_every), 0

    def _steps_per_epoch(self, n: int) -> int:
        """Return floor(N / b): after each shuffle the last, incomplete batch is dropped."""
        return max(1, n // self._batch_size)

    def _schedule(self, n: int) -> optax.Schedule:
        """Return t -> step_size (1 + cos(pi t / T)) / 2, for the fit's T steps."""
        steps = self.epochs * self._steps_per_epoch(n)
        return optax.cosine_decay_schedule(self.step_size or self._default_step(n), steps)

    def _fit(self, jobs: Sequence[Job]) -> list[Posterior]:
        """Run the epochs that each job's folder still lacks: on an accelerator, all together."""
        members = [_Member(self, job) for job in jobs]
        left = [member for member in members if member.state is not None]
        size = len(jobs) if jobs[0].network.accelerated else 1
        for first in range(0, len(left), size):
            _train(self, left[first : first + size])
        prior = getattr(self, "prior_precision", None)
        return [m.job.posterior(self._components(m.job, m.kept), m.history, prior) for m in members]


@partial(jax.jit, static_argnums=(0, 1))
def step(method: Trained, network: Network, state: Any, data: Data) -> tuple[Any, jax.Array]:
    """Take the method's step on the next minibatch."""
    batches, batch, key = state.batches.take(data, method._batch_size)
    state, loss = method._step(network, state, batch, key)
    return state._replace(batches=batches), loss


def _scanned(method: Trained, network: Network, steps: int, state: Any, data: Data) -> Any:
    def body(old: Any, _: None) -> tuple[Any, jax.Array]:
        new, loss = step(method, network, old, data)
        return jax.tree.map(lambda a, b: a.astype(b.dtype), new, old), loss

    return jax.lax.scan(body, state, length=steps)


def take_steps(
    method: Trained, job: Job, states: Sequence[Any], steps: int, report: Callable[[int], Any]
) -> tuple[list[Any], list[Floats]]:
    """Return each member's state after that many steps, and its losses.

    A GPU finishes a step before Python can ask for the next, so there all the steps of all the
    members are one call. On a CPU, a convolution's gradient is far slower inside `lax.scan`, so
    Python steps one member, and stops early if the loss is not finite.
    """
    if job.network.accelerated:
        members, fixed = Members(len(states)), (method, job.network, steps)
        stacked, all_losses = members.map(
            _scanned, fixed, members.stack(states), members.share(job.train)
        )
        each = np.asarray(all_losses, np.float64)[: len(states)]
        report(each.size)
        return members.unstack(stacked), list(each)
    (state,), losses = states, np.zeros(0)
    while len(losses) < steps and np.isfinite(losses).all():
        pending = []
        for _ in range(min(_STEPS_PER_LOOK, steps - len(losses))):
            state, loss = step(method, job.network, state, job.train)
            pending.append(loss)
        losses = np.append(losses, [float(loss) for loss in pending])
        report(len(pending))
    return [state], [losses]


@jax.jit
def _is_finite(tree: Any) -> jax.Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


class _Member:
    """One seed's training so far: its state, or None once it has finished, and its history.

    `kept` is from the epoch with the best validation accuracy, and on a tie the lowest NLL; or
    from the last, if none was measured. Regression has no accuracy, so the NLL decides.
    """

    def __init__(self, method: Trained, job: Job) -> None:
        self.method, self.job, self.state = method, job, method._start(job)
        self.kept = method._kept(self.state)
        self.history: History = []
        if job.folder and (job.folder / RESULT).exists():
            self.state, (self.kept, self.history) = None, load_tree(job.folder / RESULT, self.kept)
        elif job.folder and (job.folder / CHECKPOINT).exists():
            like = {"state": self.state, "kept": self.kept}
            saved, self.history = load_tree(job.folder / CHECKPOINT, like)
            self.state, self.kept = saved["state"], saved["kept"]
        elif not job.has_start:  # trained weights have found their own scale
            job.network.observed.check_scale(job.train[1])
            check_scale(job.network, job.start, job.train[0])
        self.best = max(map(self._merit, self.history), default=())

    def save(self, path: Path) -> None:
        save_tree(path, {"state": self.state, "kept": self.kept}, self.history)

    def end(self) -> None:
        if folder := self.job.folder:
            save_tree(folder / RESULT, self.kept, self.history)
            (folder / CHECKPOINT).unlink(missing_ok=True)
        self.state = None

    def _merit(self, row: dict[str, float]) -> tuple[float, ...]:
        if "validation_accuracy" not in row:
            return (-row["validation_nll"],) if "validation_nll" in row else ()
        return row["validation_accuracy"], -row["validation_nll"]

    def advance(self, state: Any, losses: Floats, steps: int, seconds: float) -> None:
        """Check and record one more epoch."""
        began, job, epoch = time.perf_counter(), self.job, len(self.history) + 1

        def stop(what: object, step: int) -> NoReturn:
            raise FloatingPointError(
                f"{job.label} diverged: {what} became NaN or infinite at step "
                f"{(epoch - 1) * steps + step}, in epoch {epoch}. Make step_size ten times "
                "smaller."
                + (" Or go back to float32." if job.network.precision == "float16" else "")
                + (" New settings need a new folder." if job.folder else "")
            ) from None

        if not np.isfinite(losses).all():
            stop("the loss", int(np.isfinite(losses).argmin()) + 1)
        if not _is_finite(state):
            stop("the weights or their gradient", steps)
        try:
            row = self.method._review(job, state, epoch)
        except FloatingPointError as what:
            stop(what, steps)
        if not self.best or self._merit(row) > self.best:
            self.kept, self.best = self.method._kept(state), self._merit(row)
        self.state, loss = state, math.fsum(losses) / steps
        seconds += time.perf_counter() - began
        self.history.append({"epoch": epoch, "loss": loss, **row, "seconds": seconds})
        self.method._check_history(job, self.history)


def _train(method: Trained, members: Sequence[_Member]) -> None:
    """Advance the members in step. After a kill they may be at different epochs: no matter."""
    job, seeds = members[0].job, ", ".join(str(member.job.seed) for member in members)
    label = job.label if len(members) == 1 else f"{job.method.upper()} (seeds {seeds})"
    steps, b = method._steps_per_epoch(job.n), method._batch_size
    done, total = steps * sum(len(m.history) for m in members), steps * len(members) * method.epochs
    autosave = Autosave({m.job.folder / CHECKPOINT: m.save for m in members if m.job.folder})
    with progress_bar(label, total, show=job.progress, initial=done, unit="step") as bar:
        while active := [m for m in members if len(m.history) < method.epochs]:
            began = time.perf_counter()
            states = [m.state._replace(batches=m.state.batches.shuffled(b)) for m in active]
            states, losses = take_steps(method, job, states, steps, bar.update)
            seconds = (time.perf_counter() - began) / len(active)
            for member, state, its_losses in zip(active, states, losses, strict=True):
                member.advance(state, its_losses, steps, seconds)
            if accuracy := active[0].history[-1].get("validation_accuracy"):
                bar.set_postfix_str(f"validation {accuracy:.1%}", refresh=False)
            autosave.offer()
    for member in members:
        member.end()
