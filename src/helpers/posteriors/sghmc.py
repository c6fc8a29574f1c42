"""Sampling a network's weights by SGHMC: the settings, the kept samples and the chain's health.

The method itself, `sghmc_update`, is in sghmc_kernel.py.
"""

import math
import weakref
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from .._core.backend import History
from .._core.checks import check_count, check_positive
from .components import Component
from .fitting import Job
from .health import CollapseError, has_collapsed, is_at_chance, spread_rows
from .method import Trained
from .model import Data, network_model, network_state
from .network import Flat, Network, Weights, with_own_statistics
from .samples import SampleFiles
from .sghmc_kernel import SGHMCKernel, SGHMCState, check_friction


@dataclass(frozen=True, kw_only=True)
class SGHMC(Trained):
    """Settings for sampling a network's weights with `SGHMCKernel`.

    A short chain with small steps stays near its start. The history shows whether it has moved
    (`weight_rms` levels off) and whether it is too hot (`kinetic_temperature` is well above 1).
    Too long a step can also throw it off the data for good. Then `fit` stops, with an error.
    Samples are kept on disk: in `fit`'s folder, or else in a temporary one.

    Attributes:
        epochs: Passes over the training set, burn-in included.
        step_size: The largest step size. By default 0.06 / sqrt(T) for T steps, so that a longer
            chain is both more exact and better mixed; but at most 0.003.
        burn_in_epochs: Epochs at the largest step, before cycles and sampling begin. By default a
            quarter of `epochs`.
        cycle_epochs: The length of a cosine cycle of step sizes; by default the step is constant.
        sample_every: Epochs between samples.
        prior_precision: The prior's 1 / variance.
        batch_size: Examples per step, as for `SGD`.
        friction: The fraction of momentum lost at each step: 1 minus the paper's momentum decay.
        temperature: 1 for the Bayesian posterior, less for a cold one.
        precondition: Whether to use the RMSprop preconditioner, which is frozen during the burn-in.
        keep_adapting: Whether it is never frozen, as in the paper. That inflates the variance.
        prefill: Whether its mean squared gradient starts at `prior_precision`, its value under
            the prior, or at 0. From 0, a fresh ResNet's first step throws weights far away.
        statistics_batches: Training batches on which each sample estimates its own batch-norm
            statistics. With 0, it keeps the chain's running ones.
    """

    epochs: int
    step_size: float | None = None
    burn_in_epochs: int | None = None
    cycle_epochs: int | None = None
    sample_every: int = 1
    prior_precision: float = 5.0
    batch_size: int | None = None
    friction: float = 0.1
    temperature: float = 1.0
    precondition: bool = True
    keep_adapting: bool = False
    prefill: bool = True
    statistics_batches: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("sample_every", self.sample_every)
        check_count("burn_in_epochs", self._burn_in, least=0)
        check_count("statistics_batches", self.statistics_batches, least=0)
        for name in "prior_precision", "temperature":
            check_positive(name, getattr(self, name))
        check_friction(self.friction)
        if self.cycle_epochs is not None:
            check_count("cycle_epochs", self.cycle_epochs)
        if not self._sampled_epochs():
            raise ValueError(
                f"epochs is {self.epochs}, which ends before the first sample. Make it at least "
                f"burn_in_epochs + sample_every = {self._burn_in + self.sample_every}."
            )

    @property
    def _burn_in(self) -> int:
        return self.epochs // 4 if self.burn_in_epochs is None else self.burn_in_epochs

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"burn_in_epochs": self._burn_in}

    def _sampled_epochs(self) -> range:
        """Return the epochs, counted from 1, after which a sample is kept."""
        return range(self._burn_in + self.sample_every, self.epochs + 1, self.sample_every)

    def _kernel(self, network: Network, like: Weights, n: int) -> SGHMCKernel:
        """We step the kernel ourselves, because `MCMC` would hold every sample in memory."""
        return SGHMCKernel(
            network_model(network, like, self.prior_precision),
            step_size=self.step_size or self._default_step(n),
            batch_size=self._batch_size,
            friction=self.friction,
            cycle_steps=self.cycle_epochs and self.cycle_epochs * self._steps_per_epoch(n),
            precondition=self.precondition,
            keep_adapting=self.keep_adapting,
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
        burn_in = self._burn_in * self._steps_per_epoch(n := len(data[0]))
        return self._kernel(network, start, n).init(key, burn_in, start.params, data, {})

    def _default_step(self, n: int) -> float:
        return min(3e-3, 0.06 / math.sqrt(self.epochs * self._steps_per_epoch(n)))

    @partial(jax.jit, static_argnums=(0, 1))
    def _diagnostics(self, network: Network, state: SGHMCState) -> dict[str, jax.Array]:
        kernel = self._kernel(network, _position(state), len(state.batches.order))
        temperature = kernel.kinetic_temperature(state)
        return {"weight_rms": _rms(state.z), "kinetic_temperature": temperature}

    def _review(self, job: Job, state: SGHMCState, epoch: int) -> dict[str, float]:
        row = {name: float(x) for name, x in self._diagnostics(job.network, state).items()}
        if epoch not in self._sampled_epochs():
            return row
        inputs = job.sample_batches(self.statistics_batches, self._batch_size)
        sample = with_own_statistics(job.network, _position(state), inputs)
        chain = _chain_of(job)
        chain.files.save(epoch, sample)
        measured, row["skill"] = chain.measure(job, sample)
        if job.validation:
            row |= {f"validation_{name}": value for name, value in measured.items()}
        return row

    def _check_history(self, job: Job, history: History) -> None:
        skills = [row["skill"] for row in history if "skill" in row]
        # One poor sample can be a true draw from a wide posterior. Three in a row are judged.
        count = min(3, len(self._sampled_epochs()))
        if len(skills) < count:
            return
        chain = _chain_of(job)
        latest = max(skills[-count:])
        best = max(chain.first_skill, *skills)
        n = len(chain.rows[1])
        # A chain from random weights may never have had any skill to lose.
        usual_rms = max(math.sqrt(self.temperature / self.prior_precision), chain.first_rms)
        is_thrown_off = is_at_chance(latest, n) and history[-1]["weight_rms"] > 2 * usual_rms
        if is_thrown_off or has_collapsed(latest, best, n, is_held_out=job.validation is not None):
            raise CollapseError(
                f"{job.label} collapsed: by epoch {len(history)} its skill was "
                f"{max(latest, 0):.2f}, and {max(best, 0):.2f} at its best, where 1 is perfect and "
                "0 is a guess. Make step_size smaller, or leave out cycle_epochs, so that the "
                "step never jumps up." + (" New settings need a new folder." if job.folder else "")
            )

    def _kept(self, state: SGHMCState) -> dict[str, Any]:
        return {}  # the samples are on disk already

    def _components(self, job: Job, kept: Any) -> list[Component]:
        files, epochs = _chain_of(job).files, self._sampled_epochs()
        if not job.borrows_files:
            files = files.private(epochs)
        return [Component(job.network, partial(files.load, epoch)) for epoch in epochs]

    def _networks(self) -> tuple[int, int, int]:
        return (len(self._sampled_epochs()),) * 3


@jax.jit
def _rms(params: Flat) -> jax.Array:
    w = jnp.concatenate([array.ravel() for array in params.values()])
    return jnp.sqrt(jnp.mean(w**2))


def _position(state: SGHMCState) -> Weights:
    return Weights(state.z, network_state(state.mutable))


class _Chain:
    """What one chain keeps beside its state: its samples, and the rows that they are tried on."""

    def __init__(self, job: Job) -> None:
        self.files = SampleFiles(job.folder, job.start)
        some = spread_rows(job.n, 500)
        self.rows = job.validation or tuple(array[some] for array in job.train)
        # The start counts, so that a collapse during the burn-in is seen too.
        self.first_skill = self.measure(job, job.start)[1] if job.has_start else 0.0
        self.first_rms = float(_rms(job.start.params))

    def measure(self, job: Job, weights: Weights) -> tuple[dict[str, float], float]:
        """Return one network's accuracy and NLL, or a regression's like figures, and its skill."""
        measured = job.measure([Component(job.network, lambda: weights)], self.rows)
        return measured, job.network.observed.skill(measured, self.rows[1])


_CHAINS: weakref.WeakKeyDictionary[Job, _Chain] = weakref.WeakKeyDictionary()


def _chain_of(job: Job) -> _Chain:
    if job not in _CHAINS:
        _CHAINS[job] = _Chain(job)
    return _CHAINS[job]
