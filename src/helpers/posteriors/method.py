"""What the methods have in common, and how one that takes steps is joined to the training loop.

A method that takes steps writes three functions, as in BlackJAX.

    state = method.init(problem)
    state, loss = method.step(network, state, batch, key)    # for each minibatch
    components = method.sample(problem, kept)                # the networks to average

A step is a pure function, and the state holds the place in the stream of minibatches. So a step is
compiled once for all seeds, and a resumed fit repeats an unbroken one. On the same CPU it does so
bit for bit. A GPU may add numbers in another order each time, so there the rounding differs.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import optax
from jax import Array

from .._core.backend import RUNS_OFTEN, History, load_tree, save_tree
from .components import Component
from .devices import map_together
from .health import check_label_scale, check_scale
from .minibatches import Data
from .network import Network
from .posterior import Posterior
from .problem import RESULT, Problem
from .settings import Checked
from .training import Training, train

BATCH_SIZE = 80  # the paper's
_STEPS_PER_LOOK = 16  # reading a loss makes Python wait for the device, so we read few of them


class Method(Checked):
    """A frozen dataclass of settings, which can turn problems into posteriors."""

    _component = Component  # how its networks predict
    _from_sgd: bool | None = None  # True if it must start from SGD, and False if it can't
    _init_rows = 2  # the training examples that the network's `init` sees

    @property
    def _name(self) -> str:
        return type(self).__name__.lower()

    def _settings(self) -> dict:
        """Return the settings as a folder records them."""
        return dict(vars(self))

    def _check(self, network: Network, validation: Any) -> None:
        """Refuse a problem that the method can't fit, before any folder is claimed for it."""

    def _network_for(self, network: Any, x: Any, classes: int) -> Any:
        """Return the network to fit in an experiment whose other methods fit this one."""
        return network

    def _fit(self, problems: Sequence[Problem]) -> list[Posterior]:
        raise NotImplementedError


class Trained(Method):
    """A method that takes steps on minibatches. Its state is a named tuple with `batches`."""

    epochs: int
    step_size: float | None
    prior_precision: Any = None
    batch_size: int | None
    validate_every: int | None = None

    def init(self, problem: Problem) -> Any:
        """Return the first state."""
        raise NotImplementedError

    def step(self, network: Network, state: Any, batch: Data, key: Array) -> tuple:
        """Return the next state, and the loss."""
        raise NotImplementedError

    def sample(self, problem: Problem, kept: Any) -> list:
        """Return the networks to average. Here there is one, whose weights were kept."""
        return [self._component(problem.network, lambda: kept)]

    def _kept(self, state: Any) -> Any:
        """Return the part of a state that `sample` needs."""
        return state.weights

    def _review(self, problem: Problem, state: Any, history: History) -> dict:
        """Return measurements for the epoch that has just ended, which follows the history."""
        epoch = len(history) + 1
        if epoch == self.epochs or (self.validate_every and epoch % self.validate_every == 0):
            return problem.validate(self.sample(problem, self._kept(state)))
        return {}

    def _networks(self) -> "NetworkCounts":
        """Return what a dry run needs to know of the work besides the steps."""
        return NetworkCounts(1, math.ceil(self.epochs / (self.validate_every or self.epochs)), 0)

    @property
    def _batch_size(self) -> int:
        return self.batch_size or BATCH_SIZE

    def _settings(self) -> dict:
        return vars(self) | {"batch_size": self._batch_size}

    def _steps_per_epoch(self, n: int) -> int:
        """Return floor(N / b). After each shuffle, the last and incomplete batch is dropped."""
        return max(1, n // self._batch_size)

    def _steps(self, n: int) -> int:
        """Return the number of steps in the whole fit, T."""
        return self.epochs * self._steps_per_epoch(n)

    def _default_step(self, n: int) -> float:
        """Return a step size that usually suits n training examples."""
        raise NotImplementedError

    def _schedule(self, n: int) -> Callable:
        """Return the function t -> step_size (1 + cos(pi t / T)) / 2."""
        return optax.cosine_decay_schedule(self.step_size or self._default_step(n), self._steps(n))

    def _fit(self, problems: Sequence[Problem]) -> list[Posterior]:
        """Train the seeds one after another; or on an accelerator, all together."""
        problem = problems[0]  # they share their network and their data
        steps = self._steps_per_epoch(problem.n)

        def run_epoch(fittings: list, report: Callable) -> list:
            states = [fitting.state.latest for fitting in fittings]
            states = [
                state._replace(batches=state.batches.shuffled(self._batch_size)) for state in states
            ]
            results = take_steps(self, problem, states, steps, report)
            for fitting, result in zip(fittings, results, strict=True):
                fitting.state = fitting.state._replace(latest=result.state)
            return [result.losses for result in results]

        fittings = [_Fitting(self, each) for each in problems]
        unfinished = [fitting for fitting in fittings if not fitting.is_finished]
        size = len(problems) if problem.network.accelerated else 1
        for first in range(0, len(unfinished), size):
            group = unfinished[first : first + size]
            train(
                group,
                run_epoch,
                epochs=self.epochs,
                steps_per_epoch=steps,
                progress=problem.progress,
            )
            for fitting in group:
                fitting.save_result()
        return [fitting.posterior() for fitting in fittings]


class NetworkCounts(NamedTuple):
    """The number of networks in a prediction, in all validation, and on disk."""

    predicted: int
    validated: int
    stored: int


class Steps(NamedTuple):
    """The state after some steps, and the loss at each of them."""

    state: Any
    losses: Any


def _step(method: Trained, network: Network, state: Any, data: Data) -> tuple:
    """Take the method's step on the next minibatch, and return the next state and the loss."""
    batches, batch, key = state.batches.take(data, method._batch_size)
    state, loss = method.step(network, state, batch, key)
    return state._replace(batches=batches), loss


step = jax.jit(_step, static_argnums=(0, 1), compiler_options=RUNS_OFTEN)


def take_steps(
    method: Trained, problem: Problem, states: Sequence, count: int, report: Callable
) -> list[Steps]:
    """Take `count` steps from each state, and return where they end. `report` is told of them.

    A GPU finishes a step before Python can ask for the next, so there all the steps of all the
    states are one call. On a CPU, a convolution's gradient is far slower inside `lax.scan`. So
    Python steps one state, and stops early if the loss is not finite.
    """
    if problem.network.accelerated:
        results = map_together(_scan, (method, problem.network, count), states, problem.train)
        results = [Steps(state, losses.tolist()) for state, losses in results]
        report(count * len(states))
        return results
    (state,) = states
    losses = []
    for t in range(1, count + 1):
        state, loss = step(method, problem.network, state, problem.train)
        losses.append(loss)
        report(1)
        if t % _STEPS_PER_LOOK == 0 and not math.isfinite(loss):
            break
    return [Steps(state, list(map(float, losses)))]


def _scan(method: Trained, network: Network, count: int, state: Any, data: Data) -> tuple:
    def body(old: Any, _: None) -> tuple:
        new, loss = _step(method, network, old, data)
        # A scan must keep its state's types, even where JAX has 64 bits switched on.
        return jax.tree.map(lambda leaf, like: leaf.astype(like.dtype), new, old), loss

    return jax.lax.scan(body, state, length=count)


class _Checkpoint(NamedTuple):
    latest: Any  # the method's state
    kept: Any  # what `sample` needs, from the best epoch so far


def _merit(row: dict) -> tuple:
    """Rank an epoch by its validation accuracy, and then by its NLL. Unmeasured ones come last."""
    return row.get("validation_accuracy", 0), -row.get("validation_nll", math.inf)


class _Fitting(Training):
    """One seed's training. It keeps the best epoch, or the last if none was measured."""

    def __init__(self, method: Trained, problem: Problem) -> None:
        self.method = method
        self.problem = problem
        self.advice = problem.advice
        self.is_finished = problem.is_finished
        state = method.init(problem)
        kept = method._kept(state)
        if self.is_finished:
            kept, self.history = load_tree(problem.folder / RESULT, kept)
            self.state = _Checkpoint(None, kept)
            return
        checkpoint = problem.folder and problem.folder / "checkpoint.npz"
        super().__init__(problem.label, _Checkpoint(state, kept), checkpoint)
        self.best = max(map(_merit, [{}, *self.history]))
        # Weights that were trained before have found their own scale.
        if not self.history and not problem.has_start:
            x, y = problem.train
            if problem.network.has_noise:
                check_label_scale(y)
            check_scale(problem.network, problem.start, x)

    def review(self) -> dict:
        latest = self.state.latest
        row = self.method._review(self.problem, latest, self.history)
        if _merit(row) >= self.best:
            self.best = _merit(row)
            self.state = _Checkpoint(latest, self.method._kept(latest))
        return row

    def save_result(self) -> None:
        if self.checkpoint:
            save_tree(self.problem.folder / RESULT, self.state.kept, self.history)
            self.checkpoint.unlink(missing_ok=True)

    def posterior(self) -> Posterior:
        components = self.method.sample(self.problem, self.state.kept)
        return self.problem.posterior(components, self.history, self.method.prior_precision)
