"""SGHMC: stochastic-gradient Hamiltonian Monte Carlo (Chen et al., 2014).

`sghmc_update` is the whole method, and `SGHMCKernel` applies it to any NumPyro model.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from numpyro import handlers
from numpyro.infer.mcmc import MCMCKernel
from numpyro.infer.util import constrain_fn
from numpyro.util import is_prng_key

from .._core.checks import check_count, check_positive
from .method import Minibatches
from .model import Data, find_sites, log_joint, normal_like
from .network import Flat

_MEMORY = 100  # the number of steps that the running mean of g^2 remembers
_MOST_HEAT = 0.2  # that minibatch noise may add to a weight's temperature, as a share
_MARGIN = 2  # for frozen masses: adapting ones can settle where the steps are only just stable


def sghmc_update(
    w: Any, m: Any, g: Any, xi: Any, mass: Any, epsilon: Any, friction: float, temperature: float
) -> tuple[Any, Any]:
    """Return the next position w and momentum m, from g = grad log p(w) and standard normals xi.

        m <- (1 - friction) m + sqrt(epsilon) g + sqrt(2 friction temperature mass) xi
        w <- w + sqrt(epsilon) m / mass

    The noise puts back exactly the energy that friction takes out.

    >>> sghmc_update(1.0, 0.0, g=-1.0, xi=0.0, mass=1.0, epsilon=0.25, friction=0.1, temperature=1)
    (0.75, -0.5)
    """
    m = (1 - friction) * m + epsilon**0.5 * g + (2 * friction * temperature * mass) ** 0.5 * xi
    return w + epsilon**0.5 * m / mass, m


def cyclical_factor(t: Any, burn_in: Any, cycle: int | None) -> Any:
    """Return epsilon_t / epsilon_0: 1 during burn-in, then (1 + cos pi u) / 2 at phase u.

    >>> [round(float(cyclical_factor(t, burn_in=2, cycle=4)), 2) for t in range(8)]
    [1.0, 1.0, 1.0, 1.0, 0.85, 0.5, 0.15, 1.0]
    """
    if cycle is None:
        return 1.0
    u = jnp.maximum(t - burn_in - 1, 0) % cycle / cycle
    return (1 + jnp.cos(jnp.pi * u)) / 2


class SGHMCState(NamedTuple):
    """The chain after a step. `MCMC` can collect any field, through `extra_fields`."""

    z: Flat  # the position, by sample site, unconstrained
    m: Flat  # the momentum
    v: Flat  # the running mean of g^2
    mutable: dict[str, Any]  # the model's mutable sites
    potential_energy: jax.Array  # -log p(z, data) before the move, estimated on a minibatch
    burn_in: jax.Array
    batches: Minibatches


@dataclass(eq=False)
class SGHMCKernel(MCMCKernel):
    """SGHMC with minibatches, cyclical steps and an RMSprop preconditioner, for NumPyro's `MCMC`.

    The positional arguments of `MCMC.run` are the data, arrays with one row per example. The
    kernel passes `batch_size` rows of each to the model, and scales the observed sites and factors
    by N / b. Keyword arguments reach the model whole. Warm-up is burn-in: the step is not tuned.

    There is no Metropolis test, so samples are biased by an amount that shrinks with the step. On
    a Gaussian of precision a, with exact gradients and no preconditioner, the variance is
    1 / (a (1 - step_size a / (4 - 2 friction))). Minibatch noise heats the chain further,
    and too long a step makes the samples NaN: `MCMC` does not check for that.

    The preconditioner gives each weight the mass sqrt(v), where v <- 0.99 v + 0.01 g^2. A mass that
    depends on the position makes the chain linger where gradients are large, however small the
    step. So v is learnt in the first half of the warm-up (at least 100 steps). Then it is frozen,
    and the masses are doubled, since they can no longer grow to meet a steeper region.
    Minibatch noise of variance v raises the temperature by up to step_size v / (2 friction mass),
    so a frozen mass is also made large enough to keep that below a fifth.

    Attributes:
        model: A NumPyro model whose latent variables are continuous and shared by all examples.
        step_size: The largest step, epsilon_0; see `sghmc_update`.
        batch_size: Examples per step; by default all.
        friction: The fraction of momentum lost at each step. With 1 this is SGLD.
        cycle_steps: The length of a cosine cycle of step sizes; by default the step is constant.
        precondition: Whether to use the preconditioner. If not, every mass is 1.
        keep_adapting: Whether v is never frozen, as in the paper's library. With exact gradients,
            that can double a Gaussian's variance.
        initial_v: Where v starts. At 0, a coordinate whose first gradient is 0 has no mass, and
            its noise throws it far away.
        temperature: The chain targets the posterior to the power 1 / temperature.

    >>> import numpyro
    >>> def model(y):
    ...     mean = numpyro.sample("mean", numpyro.distributions.Normal(0, 1))
    ...     numpyro.sample("y", numpyro.distributions.Normal(mean, 1), obs=y)
    >>> kernel = SGHMCKernel(model, step_size=1e-4, batch_size=10)
    >>> mcmc = numpyro.infer.MCMC(kernel, num_warmup=500, num_samples=5000, progress_bar=False)
    >>> mcmc.run(jax.random.key(0), jnp.full(99, 2.0))
    >>> round(float(mcmc.get_samples()["mean"].mean()), 1)
    2.0
    """

    model: Callable[..., Any]
    _: KW_ONLY
    step_size: float
    batch_size: int | None = None
    friction: float = 0.1
    cycle_steps: int | None = None
    precondition: bool = False
    keep_adapting: bool = False
    initial_v: float = 1.0
    temperature: float = 1.0

    def __post_init__(self) -> None:
        check_positive("step_size", self.step_size)
        check_friction(self.friction)
        for name in "initial_v", "temperature":
            check_positive(name, getattr(self, name), or_zero=True)
        for name in "batch_size", "cycle_steps":
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))

    def _move(self, state: SGHMCState, batch: Data, key: jax.Array, kwargs: Any) -> SGHMCState:
        """Estimate the gradient on this batch, and apply `sghmc_update` to each site."""
        n, (model_key, noise_key) = len(state.batches.order), jax.random.split(key)
        model = partial(handlers.seed(self.model, model_key), *batch, **kwargs)
        (log_p, mutable), g = jax.value_and_grad(log_joint, has_aux=True)(
            state.z, state.mutable, model, n / min(self.batch_size or n, n)
        )
        epsilon = self.step_size * cyclical_factor(state.batches.t, state.burn_in, self.cycle_steps)
        is_adapting = self._is_adapting(state)
        xi, z, m, v = normal_like(noise_key, state.z), {}, {}, {}
        for k, w in state.z.items():
            v[k] = jnp.where(is_adapting, 0.99 * state.v[k] + 0.01 * g[k] ** 2, state.v[k])
            mass = self._mass(v[k], is_adapting)
            z[k], m[k] = sghmc_update(
                w, state.m[k], g[k], xi[k], mass, epsilon, self.friction, self.temperature
            )
        z, m = jax.tree.map(lambda new, old: new.astype(old.dtype), (z, m), (state.z, state.m))
        return state._replace(z=z, m=m, v=v, mutable=mutable, potential_energy=-log_p)

    def _is_adapting(self, state: SGHMCState) -> Any:
        return self.keep_adapting or state.batches.t < jnp.maximum(state.burn_in // 2, _MEMORY)

    def _mass(self, v: jax.Array, is_adapting: Any) -> Any:
        if not self.precondition:
            return 1.0
        mass = 1e-7 + jnp.sqrt(v)
        allowed_heat = _MOST_HEAT * (self.temperature or 1.0)
        least = self.step_size * v / (2 * self.friction * allowed_heat)
        return jnp.where(is_adapting, mass, jnp.maximum(_MARGIN * mass, least))

    def sample(
        self, state: SGHMCState, model_args: Data, model_kwargs: dict[str, Any]
    ) -> SGHMCState:
        """Take one step, on the next minibatch."""
        if state.burn_in.ndim:  # several vectorised chains
            return jax.vmap(lambda one: self.sample(one, model_args, model_kwargs))(state)
        batches, n = state.batches, len(state.batches.order)
        if (b := self.batch_size or n) < n:  # shuffle as each epoch begins
            is_first = batches.t % (n // b) == 0
            batches = jax.lax.cond(is_first, lambda old: old.shuffled(b), lambda old: old, batches)
        batches, batch, key = batches.take(model_args, b)
        return self._move(state, batch, key, model_kwargs)._replace(batches=batches)

    def init(
        self,
        rng_key: jax.Array,
        num_warmup: int,
        init_params: Flat | None,
        model_args: Data,
        model_kwargs: dict[str, Any],
    ) -> SGHMCState:
        """Start at rest: at `init_params` (unconstrained), or uniformly on [-2, 2] as NUTS does."""
        if not is_prng_key(rng_key):  # one key for each of several vectorised chains
            return jax.vmap(lambda key, z: self.init(key, num_warmup, z, model_args, model_kwargs))(
                rng_key, init_params
            )
        shapes = [jnp.shape(array) for array in jax.tree.leaves(model_args)]
        if self.batch_size and (not shapes or () in shapes or len({s[0] for s in shapes}) > 1):
            raise ValueError(
                f"To draw minibatches, each positional argument of the model needs one row per "
                f"example, but their shapes are {shapes}. Pass anything else by keyword."
            )
        n = shapes[0][0] if self.batch_size else 1
        batch = tuple(a[: self.batch_size] for a in model_args) if self.batch_size else model_args
        model = partial(self.model, *batch, **model_kwargs)
        shape_of, mutable = find_sites(model, is_batch=bool(self.batch_size))
        given = {name: jnp.asarray(value) * 1.0 for name, value in (init_params or {}).items()}
        if unknown := given.keys() - shape_of.keys():
            raise ValueError(f"init_params has {unknown}, but the sites are {list(shape_of)}.")
        batch_key, *keys = jax.random.split(rng_key, 1 + len(shape_of))
        z = {
            name: given[name] if name in given else jax.random.uniform(key, shape, float, -2, 2)
            for key, (name, shape) in zip(keys, shape_of.items(), strict=True)
        }
        return SGHMCState(
            z=z,
            m=jax.tree.map(jnp.zeros_like, z),
            v=jax.tree.map(lambda w: jnp.full_like(w, self.initial_v), z),
            mutable=mutable,
            potential_energy=jnp.zeros(()),
            burn_in=jnp.asarray(num_warmup, jnp.int32),
            batches=Minibatches.start(batch_key, n),
        )

    def kinetic_temperature(self, state: SGHMCState) -> jax.Array:
        """Return (1 - friction / 2) mean(m^2 / mass), which should be near `temperature`.

        A larger value means that minibatch noise, or too long a step, is heating the chain.
        """
        is_adapting = self._is_adapting(state)
        masses = {k: self._mass(v, is_adapting) for k, v in state.v.items()}
        energies = [jnp.ravel(m**2 / masses[k]) for k, m in state.m.items()]
        return (1 - self.friction / 2) * jnp.concatenate(energies).mean()

    @property
    def sample_field(self) -> str:
        """The field of the state that holds a draw."""
        return "z"

    def postprocess_fn(self, model_args: Data, model_kwargs: dict[str, Any]) -> Callable[..., Any]:
        """Return the function that maps a draw back to its sites' supports."""
        return partial(constrain_fn, handlers.seed(self.model, 0), model_args, model_kwargs)

    def get_diagnostics_str(self, state: SGHMCState) -> str:
        """Show the energy in the progress bar, where a chain that diverges reads "nan"."""
        return f"potential energy {float(jnp.mean(state.potential_energy)):.4g}"


def check_friction(friction: float) -> None:
    """Refuse a friction outside (0, 1]."""
    check_positive("friction", friction)
    if friction > 1:
        raise ValueError(f"friction is {friction}, but must be at most 1, such as 0.1.")
