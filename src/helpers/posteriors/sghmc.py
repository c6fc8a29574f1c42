"""Sampling a network's weights by SGHMC: the settings, the kept samples and the chain's health.

The method itself, `sghmc_update`, is in sghmc_kernel.py.
"""

import shutil
import tempfile
import warnings
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from .._core.backend import History, load_tree, save_tree
from .._core.checks import check_count, check_positive
from .fitting import Job
from .model import Data, network_model, network_state
from .network import Network, Weights, with_own_statistics
from .posterior import Component, Posterior
from .sghmc_kernel import SGHMCKernel, SGHMCState, check_friction
from .training import Trained


class CollapseWarning(UserWarning):
    """A chain has stopped fitting the data, though its numbers are all finite."""


def collapse(history: History, n: int) -> str | None:
    """Describe the first sample whose accuracy on n validation examples is far below an earlier's.

    Far is 30 points, and 2 / sqrt(n) more for the noise in both accuracies.

    >>> history = [{"epoch": t, "validation_accuracy": a} for t, a in [(1, 0.7), (2, 0.1)]]
    >>> collapse(history, n=2500), collapse(history, n=10)
    ('its validation accuracy fell from 70% to 10% by epoch 2', None)
    """
    best = 0.0
    for row in history:
        accuracy = row.get("validation_accuracy", best)
        if best - accuracy > 0.3 + 2 / n**0.5:
            fall = f"from {best:.0%} to {accuracy:.0%}"
            return f"its validation accuracy fell {fall} by epoch {row['epoch']}"
        best = max(best, accuracy)
    return None


@dataclass(frozen=True, kw_only=True)
class SGHMC(Trained):
    """Settings for sampling a network's weights with `SGHMCKernel`.

    A short chain with small steps stays near its start. The history shows whether it has moved
    (`weight_rms` levels off) and whether it is too hot (`kinetic_temperature` is well above 1).
    Too long a step can also throw it off the data for good; given validation data, `fit` warns.
    Samples are kept on disk: in `fit`'s folder, or else in a temporary one.

    Attributes:
        epochs: Passes over the training set, burn-in included.
        step_size: The largest step size. By default 2 / T for T steps, but at most 0.003.
        burn_in_epochs: Epochs at the largest step, before cycles and sampling begin.
        cycle_epochs: The length of a cosine cycle of step sizes; by default the step is constant.
        sample_every: Epochs between samples.
        prior_precision: The prior's 1 / variance.
        batch_size: Examples per step.
        friction: The fraction of momentum lost at each step: 1 minus the paper's momentum decay.
        temperature: 1 for the Bayesian posterior, less for a cold one.
        precondition: Whether to use the RMSprop preconditioner.
        prefill: Whether its mean squared gradient starts at `prior_precision`, its value under
            the prior, or at 0. From 0, a fresh ResNet's first step throws weights far away.
        statistics_batches: Training batches on which each sample estimates its own batch-norm
            statistics. With 0, it keeps the chain's running ones.
    """

    epochs: int
    step_size: float | None = None
    burn_in_epochs: int = 0
    cycle_epochs: int | None = None
    sample_every: int = 1
    prior_precision: float = 5.0
    batch_size: int = 80
    friction: float = 0.1
    temperature: float = 1.0
    precondition: bool = True
    prefill: bool = True
    statistics_batches: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, least in ("sample_every", 1), ("burn_in_epochs", 0), ("statistics_batches", 0):
            check_count(name, getattr(self, name), least=least)
        for name in "prior_precision", "temperature":
            check_positive(name, getattr(self, name))
        check_friction(self.friction)
        if self.cycle_epochs is not None:
            check_count("cycle_epochs", self.cycle_epochs)
        if not self._sampled_epochs():
            raise ValueError(
                f"epochs is {self.epochs}, which ends before the first sample. Make it at least "
                f"burn_in_epochs + sample_every = {self.burn_in_epochs + self.sample_every}."
            )

    def _sampled_epochs(self) -> range:
        """Return the epochs, counted from 1, after which a sample is kept."""
        return range(self.burn_in_epochs + self.sample_every, self.epochs + 1, self.sample_every)

    def _kernel(self, network: Network, like: Weights, n: int) -> SGHMCKernel:
        """We step the kernel ourselves, because `MCMC` would hold every sample in memory."""
        return SGHMCKernel(
            network_model(network, like, self.prior_precision),
            step_size=self.step_size or self._default_step(n),
            batch_size=self.batch_size,
            friction=self.friction,
            cycle_steps=self.cycle_epochs and self.cycle_epochs * self._steps_per_epoch(n),
            precondition=self.precondition,
            initial_v=self.prior_precision if self.prefill else 0.0,
            temperature=self.temperature,
        )

    def _step(self, network: Network, state: SGHMCState, batch: Data, key: jax.Array) -> Any:
        kernel = self._kernel(network, _position(state), len(state.batches.order))
        state = kernel._move(state, batch, key, {})
        return state, state.potential_energy

    def _start(self, job: Job) -> SGHMCState:
        return self._at_rest(job.network, job.start, job.key, job.train)

    @partial(jax.jit, static_argnums=(0, 1))
    def _at_rest(self, network: Network, start: Weights, key: jax.Array, data: Data) -> SGHMCState:
        burn_in = self.burn_in_epochs * self._steps_per_epoch(n := len(data[0]))
        return self._kernel(network, start, n).init(key, burn_in, start.params, data, {})

    def _default_step(self, n: int) -> float:
        return min(3e-3, 2 / (self.epochs * self._steps_per_epoch(n)))

    @partial(jax.jit, static_argnums=(0, 1))
    def _diagnostics(self, network: Network, state: SGHMCState) -> dict[str, jax.Array]:
        w = jnp.concatenate([array.ravel() for array in state.z.values()])
        kernel = self._kernel(network, _position(state), len(state.batches.order))
        rms, temperature = jnp.sqrt(jnp.mean(w**2)), kernel.kinetic_temperature(state)
        return {"weight_rms": rms, "kinetic_temperature": temperature}

    def _review(self, job: Job, state: SGHMCState, epoch: int) -> dict[str, float]:
        row = {name: float(x) for name, x in self._diagnostics(job.network, state).items()}
        if epoch not in self._sampled_epochs():
            return row
        inputs = job.sample_batches(self.statistics_batches, self.batch_size)
        sample = with_own_statistics(job.network, _position(state), inputs)
        _SampleFiles.of(job).save(epoch, sample)
        return row | job.validate([Component(job.network, lambda: sample)])

    def _fit(self, jobs: Sequence[Job]) -> list[Posterior]:
        chains = super()._fit(jobs)
        for job, chain in zip(jobs, chains, strict=True):
            if job.validation and (fall := collapse(chain.history, len(job.validation[1]))):
                warnings.warn(
                    f"{job.label} collapsed: {fall}. Such samples make every prediction less "
                    "confident. Make step_size smaller, or cycle_epochs so long that the step "
                    "never jumps back up.",
                    CollapseWarning,
                    stacklevel=1,
                )
        return chains

    def _kept(self, state: SGHMCState) -> dict[str, Any]:
        return {}  # the samples are on disk already

    def _components(self, job: Job, kept: Any) -> list[Component]:
        load = _SampleFiles.of(job).load
        return [Component(job.network, partial(load, epoch)) for epoch in self._sampled_epochs()]

    def _networks(self) -> tuple[int, int, int]:
        return (len(self._sampled_epochs()),) * 3


def _position(state: SGHMCState) -> Weights:
    return Weights(state.z, network_state(state.mutable))


class _SampleFiles:
    """A file for each sample, so that memory does not grow with their number."""

    def __init__(self, folder: Path | None, like: Weights) -> None:
        if folder is None:
            folder = Path(tempfile.mkdtemp(prefix="sghmc-"))
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self._folder, self._like = folder.absolute() / "samples", like

    @classmethod
    def of(cls, job: Job) -> "_SampleFiles":
        if job not in _FILES:
            _FILES[job] = cls(job.folder, job.start)
        return _FILES[job]

    def save(self, epoch: int, weights: Weights) -> None:
        save_tree(self._folder / f"epoch-{epoch:05}.npz", weights, [])

    def load(self, epoch: int) -> Weights:
        try:
            return load_tree(self._folder / f"epoch-{epoch:05}.npz", self._like)[0]
        except (ValueError, FileNotFoundError):
            raise ValueError(
                f"The sample of epoch {epoch} in {self._folder} is missing or damaged. "
                f"Restore it, or delete {self._folder.parent} to run the chain again."
            ) from None


_FILES: weakref.WeakKeyDictionary[Job, _SampleFiles] = weakref.WeakKeyDictionary()
