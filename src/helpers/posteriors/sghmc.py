"""SGHMC: stochastic-gradient Hamiltonian Monte Carlo (Chen et al., 2014).

The chain has a position w, which is the weights, and a momentum m. Each step estimates the gradient
g of the log posterior on a minibatch, and draws a standard normal xi. Then

    m <- (1 - gamma) m + sqrt(epsilon) g + sqrt(2 gamma T M) xi
    w <- w + sqrt(epsilon) m / M

Here epsilon is the step size, gamma the friction, T the temperature, and M each weight's mass. The
noise puts back exactly the energy that the friction takes out.

`Dynamics.update` is that step. `SGHMC` applies it to a network, and `SGHMCKernel`, which has a file
of its own, applies it to any NumPyro model.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.handlers import seed
from numpyro.infer.util import log_density

from .._core.backend import History
from .batch_norm import with_own_statistics
from .collapse import check_not_collapsed, root_mean_square
from .components import Component
from .method import NetworkCounts, Trained
from .minibatches import Data, Minibatches
from .model import network_model
from .network import Network
from .problem import Problem
from .settings import Checked, Count, CountOrZero, Fraction, Positive, PositiveOrZero
from .weights import Flat, Weights, as_vector, normal_like

_MEMORY = 100  # the number of steps that v remembers, since each g^2 gets the weight 0.01
_MOST_HEAT = 0.2  # the share by which minibatch noise may raise a weight's temperature


class SGHMCState(NamedTuple):
    """The chain after a step.

    Attributes:
        z: The position w, under the name that NumPyro gives it.
        momentum: The momentum m.
        mean_square: The running mean v of g^2, from which the masses come.
        statistics: A network's batch-norm statistics.
        potential_energy: -log p(w, data) before the step, estimated on a minibatch.
        burn_in: The number of steps in the burn-in.
        batches: The place in the stream of minibatches. `batches.t` counts the steps.
    """

    z: Flat
    momentum: Flat
    mean_square: Flat
    statistics: Flat
    potential_energy: Array
    burn_in: Array
    batches: Minibatches


def cyclical_factor(t: Any, burn_in: Any, cycle: int | None) -> Any:
    """Return the share of the largest step size that step t takes.

    It is 1 during the burn-in, and then (1 + cos(pi phase)) / 2, where the phase of each cycle goes
    from 0 to 1.

    >>> from helpers.posteriors.sghmc import cyclical_factor
    >>> [round(float(cyclical_factor(t, burn_in=2, cycle=4)), 2) for t in range(8)]
    [1.0, 1.0, 1.0, 1.0, 0.85, 0.5, 0.15, 1.0]
    """
    if cycle is None:
        return 1.0
    phase = jnp.maximum(t - burn_in - 1, 0) % cycle / cycle  # Step burn_in + 1 begins a cycle.
    return (1 + jnp.cos(jnp.pi * phase)) / 2


@dataclass(kw_only=True, eq=False)
class Dynamics(Checked):
    """The constants of a chain, and its update.

    Attributes:
        step_size: The largest step size, epsilon.
        friction: The fraction of momentum that is lost at each step, gamma.
        temperature: T. The chain targets the posterior to the power 1 / T.
        cycle_steps: The length of a cosine cycle of step sizes, or None for a constant step size.
        precondition: Whether the masses are learnt. If not, every mass is 1.
        keep_adapting: Whether the masses go on changing after the first half of the burn-in.
        initial_v: Where the running mean of g^2 starts.

    >>> import jax
    >>> from helpers.posteriors.minibatches import Data, Minibatches
    >>> from helpers.posteriors.sghmc import Dynamics
    >>> dynamics = Dynamics(step_size=0.25, temperature=0)  # so there is no noise
    >>> key = jax.random.key(0)
    >>> state = dynamics.at_rest({"w": jax.numpy.ones(())}, 0, Minibatches.start(key, 1))
    >>> state = dynamics.update(state, {"w": -state.z["w"]}, key)  # on a standard normal, g = -w
    >>> float(state.momentum["w"]), float(state.z["w"])
    (-0.5, 0.75)
    """

    step_size: Positive
    friction: Fraction = 0.1
    temperature: PositiveOrZero = 1.0
    cycle_steps: Count | None = None
    precondition: bool = False
    keep_adapting: bool = False
    initial_v: PositiveOrZero = 1.0

    def at_rest(self, position: Flat, burn_in: int, batches: Minibatches) -> SGHMCState:
        """Return a chain at this position, with no momentum."""
        return SGHMCState(
            z=position,
            momentum=jax.tree.map(jnp.zeros_like, position),
            mean_square=jax.tree.map(lambda w: jnp.full_like(w, self.initial_v), position),
            statistics={},
            potential_energy=jnp.zeros(()),
            burn_in=jnp.int32(burn_in),
            batches=batches,
        )

    def update(self, state: SGHMCState, gradient: Flat, key: Array) -> SGHMCState:
        """Return the chain after one step, given the gradient of the log posterior."""
        epsilon = self.step_size * cyclical_factor(state.batches.t, state.burn_in, self.cycle_steps)
        xi = normal_like(key, state.z)
        position = {}
        momentum = {}
        mean_square = {}
        for name, g in gradient.items():
            v = state.mean_square[name]
            v = jnp.where(self._is_adapting(state), 0.99 * v + 0.01 * g**2, v)
            mass = self._mass(v, state)

            noise = (2 * self.friction * self.temperature * mass) ** 0.5 * xi[name]
            m = (1 - self.friction) * state.momentum[name] + epsilon**0.5 * g + noise
            w = state.z[name] + epsilon**0.5 * m / mass

            position[name] = w.astype(g.dtype)
            momentum[name] = m.astype(g.dtype)
            mean_square[name] = v
        return state._replace(z=position, momentum=momentum, mean_square=mean_square)

    def _is_adapting(self, state: SGHMCState) -> Any:
        """Return whether v is still being learnt.

        A mass that depends on the position makes the chain linger where gradients are large,
        however small the step. So v is frozen halfway through the burn-in, but not before it
        has seen `_MEMORY` steps.
        """
        return self.keep_adapting or state.batches.t < jnp.maximum(state.burn_in // 2, _MEMORY)

    def _mass(self, v: Array, state: SGHMCState) -> Any:
        """Return the masses M of the RMSprop preconditioner, which are sqrt(v) while v adapts."""
        if not self.precondition:
            return 1.0
        mass = 1e-7 + jnp.sqrt(v)
        # Minibatch noise of variance v raises the temperature by up to epsilon v / (2 gamma M).
        allowed_heat = _MOST_HEAT * (self.temperature or 1.0)
        cool_enough = self.step_size * v / (2 * self.friction * allowed_heat)
        # A frozen mass is doubled, because it can no longer grow to meet a steeper region.
        frozen = jnp.maximum(2 * mass, cool_enough)
        return jnp.where(self._is_adapting(state), mass, frozen)

    def kinetic_temperature(self, state: SGHMCState) -> Array:
        """Return (1 - gamma / 2) mean(m^2 / M), which should be near `temperature`.

        A larger value means that minibatch noise, or too long a step, is heating the chain.
        """
        mass = self._mass(as_vector(state.mean_square), state)
        return (1 - self.friction / 2) * jnp.mean(as_vector(state.momentum) ** 2 / mass)


@dataclass(frozen=True, kw_only=True)
class SGHMC(Trained):
    """Settings for sampling a network's weights by stochastic-gradient Hamiltonian Monte Carlo.

    A short chain with small steps stays near its start. The history shows whether it has moved
    (`weight_rms` levels off) and whether it is too hot (`kinetic_temperature` is well above 1).
    Too long a step can also throw it off the data for good. Then `fit` stops, with an error.
    Samples are kept on disk: in `fit`'s folder, or else in a temporary one.

    Attributes:
        epochs: Passes over the training set, burn-in included.
        step_size: The largest step size. By default 0.06 / sqrt(steps), so that a longer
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

    >>> from helpers import networks, posteriors
    >>> network = networks.mlp(2, hidden=())
    >>> train = [[-2.0], [-1.0], [1.0], [2.0]], [0, 0, 1, 1]
    >>> method = posteriors.SGHMC(epochs=20, burn_in_epochs=10, sample_every=2)
    >>> len(posteriors.fit(method, network, train, progress=False))
    5
    """

    epochs: Count
    step_size: Positive | None = None
    burn_in_epochs: CountOrZero | None = None
    cycle_epochs: Count | None = None
    sample_every: Count = 1
    prior_precision: Positive = 5.0
    batch_size: Count | None = None
    friction: Fraction = 0.1
    temperature: Positive = 1.0
    precondition: bool = True
    keep_adapting: bool = False
    prefill: bool = True
    statistics_batches: CountOrZero = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self._sampled_epochs:
            raise ValueError(
                f"epochs is {self.epochs}, which ends before the first sample. Make it at least "
                f"burn_in_epochs + sample_every = {self._sampled_epochs.start}."
            )

    @property
    def _burn_in(self) -> int:
        return self.epochs // 4 if self.burn_in_epochs is None else self.burn_in_epochs

    @property
    def _sampled_epochs(self) -> range:
        """The epochs, counted from 1, after which a sample is kept."""
        return range(self._burn_in + self.sample_every, self.epochs + 1, self.sample_every)

    def _default_step(self, n: int) -> float:
        return min(3e-3, 0.06 / math.sqrt(self._steps(n)))

    def _dynamics(self, n: int) -> Dynamics:
        steps = self._steps_per_epoch(n)
        return Dynamics(
            step_size=self.step_size or self._default_step(n),
            friction=self.friction,
            temperature=self.temperature,
            cycle_steps=None if self.cycle_epochs is None else self.cycle_epochs * steps,
            precondition=self.precondition,
            keep_adapting=self.keep_adapting,
            initial_v=self.prior_precision if self.prefill else 0.0,
        )

    def init(self, problem: Problem) -> SGHMCState:
        """Return the first state, which is at rest at the first weights."""
        position, statistics = problem.start
        burn_in = self._burn_in * self._steps_per_epoch(problem.n)
        batches = Minibatches.start(jax.random.split(problem.key)[0], problem.n)
        state = self._dynamics(problem.n).at_rest(position, burn_in, batches)
        return state._replace(statistics=statistics)

    def step(
        self, network: Network, state: SGHMCState, batch: Data, key: Array
    ) -> tuple[SGHMCState, Array]:
        """Estimate the gradient, and update the chain. Return the next state, and the energy."""
        n = state.batches.n
        model_key, noise_key = jax.random.split(key)
        model = network_model(network, Weights(state.z, state.statistics), self.prior_precision, n)

        def log_posterior(position: Flat) -> tuple:
            log_p, sites = log_density(seed(model, model_key), batch, {}, position)
            # The model leaves batch norm's new statistics at its site called "network".
            statistics = sites["network"]["value"]["state"] if state.statistics else {}
            return log_p, statistics

        (log_p, statistics), gradient = jax.value_and_grad(log_posterior, has_aux=True)(state.z)
        state = self._dynamics(n).update(state, gradient, noise_key)
        return state._replace(statistics=statistics, potential_energy=-log_p), -log_p

    def sample(self, problem: Problem, kept: Any) -> list[Component]:
        """Return a network for each sample that `_review` has written to disk."""
        files = problem.samples
        if problem.folder and not problem.borrows_files:
            files.detach()  # Copy them, so that the posterior outlives its folder.
        return [
            Component(problem.network, partial(files.load, epoch)) for epoch in self._sampled_epochs
        ]

    # The rest keeps the samples, and watches the chain's health.

    def _review(self, problem: Problem, state: SGHMCState, history: History) -> dict:
        """Measure the chain after an epoch, and keep a sample if one is due."""
        row = {name: float(value) for name, value in self._diagnostics(state).items()}
        epoch = len(history) + 1
        if epoch in self._sampled_epochs:
            inputs = problem.sample_batches(self.statistics_batches, self._batch_size)
            sample = with_own_statistics(
                problem.network, Weights(state.z, state.statistics), inputs
            )
            problem.samples.save(epoch, sample)
            row |= problem.trial(sample)  # how well this sample predicts
            prior_rms = math.sqrt(self.temperature / self.prior_precision)
            check_not_collapsed(problem, [*history, row], len(self._sampled_epochs), prior_rms)
        return row

    @partial(jax.jit, static_argnums=0)
    def _diagnostics(self, state: SGHMCState) -> dict:
        temperature = self._dynamics(state.batches.n).kinetic_temperature(state)
        return {"weight_rms": root_mean_square(state.z), "kinetic_temperature": temperature}

    def _kept(self, state: SGHMCState) -> dict:
        return {}  # the samples are on disk already

    def _settings(self) -> dict:
        return super()._settings() | {"burn_in_epochs": self._burn_in}

    def _networks(self) -> NetworkCounts:
        """Count the networks that it runs and stores, for a dry run."""
        count = len(self._sampled_epochs)
        return NetworkCounts(count, count, count)
