"""SGHMC for any NumPyro model. The update itself is `Dynamics.update`, in sghmc.py.

This file gives NumPyro's `MCMC` the two functions that it asks of a kernel, `init` and `sample`.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions.transforms import biject_to
from numpyro.handlers import seed, substitute
from numpyro.infer.mcmc import MCMCKernel
from numpyro.infer.util import compute_log_probs, constrain_fn
from numpyro.util import is_prng_key

from .minibatches import Minibatches
from .settings import Count
from .sghmc import Dynamics, SGHMCState
from .weights import Flat


@dataclass(eq=False)
class SGHMCKernel(Dynamics, MCMCKernel):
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
        step_size: The largest step size, epsilon.
        batch_size: Examples per step; by default all.
        friction: The fraction of momentum lost at each step. With 1 this is SGLD.
        cycle_steps: The length of a cosine cycle of step sizes; by default the step is constant.
        precondition: Whether to use the preconditioner. If not, every mass is 1.
        keep_adapting: Whether v is never frozen, as in the paper's library. With exact gradients,
            that can double a Gaussian's variance.
        initial_v: Where v starts. At 0, a coordinate whose first gradient is 0 has no mass, and
            its noise throws it far away.
        temperature: The chain targets the posterior to the power 1 / temperature.

    >>> import jax
    >>> import numpyro
    >>> from helpers import posteriors
    >>> def model(y):
    ...     mean = numpyro.sample("mean", numpyro.distributions.Normal(0, 1))
    ...     numpyro.sample("y", numpyro.distributions.Normal(mean, 1), obs=y)
    >>> kernel = posteriors.SGHMCKernel(model, step_size=1e-4, batch_size=10)
    >>> mcmc = numpyro.infer.MCMC(kernel, num_warmup=500, num_samples=5000, progress_bar=False)
    >>> mcmc.run(jax.random.key(0), jax.numpy.full(99, 2.0))
    >>> round(float(mcmc.get_samples()["mean"].mean()), 1)
    2.0
    """

    model: Callable
    _: KW_ONLY
    batch_size: Count | None = None

    sample_field = "z"  # the field of the state that holds a draw

    def init(
        self,
        rng_key: Array,
        num_warmup: int,
        init_params: Flat | None,
        model_args: tuple,
        model_kwargs: dict,
    ) -> SGHMCState:
        """Return a chain at rest: at `init_params`, or uniformly on [-2, 2], as NUTS starts.

        Positions are unconstrained. For a positive variable, say, the chain holds its logarithm.
        """
        if not is_prng_key(rng_key):  # there is a key for each of several vectorised chains
            init_one = partial(self.init, model_args=model_args, model_kwargs=model_kwargs)
            return jax.vmap(init_one, (0, None, 0))(rng_key, num_warmup, init_params)
        n = 1
        if self.batch_size:
            n = _count_rows(model_args)
            model_args = tuple(array[: self.batch_size] for array in model_args)
        model = partial(self.model, *model_args, **model_kwargs)
        shapes = _latent_shapes(model, is_batch=bool(self.batch_size))
        batch_key, *keys = jax.random.split(rng_key, 1 + len(shapes))
        position = {
            name: jax.random.uniform(key, shapes[name], float, -2, 2)
            for key, name in zip(keys, shapes, strict=True)
        }
        for name, value in (init_params or {}).items():
            if name not in shapes:
                raise ValueError(f"init_params has {name!r}, but the sites are {list(shapes)}.")
            position[name] = jnp.asarray(value) * 1.0  # a whole number would have no gradient
        return self.at_rest(position, num_warmup, Minibatches.start(batch_key, n))

    def sample(self, state: SGHMCState, model_args: tuple, model_kwargs: dict) -> SGHMCState:
        """Return the chain after one step, on the next minibatch."""
        if state.burn_in.ndim:  # there are several vectorised chains
            return jax.vmap(lambda chain: self.sample(chain, model_args, model_kwargs))(state)
        batches = state.batches
        size = min(self.batch_size or batches.n, batches.n)
        if size < batches.n:
            is_new_epoch = batches.t % (batches.n // size) == 0
            batches = jax.lax.cond(is_new_epoch, lambda: batches.shuffled(size), lambda: batches)
        batches, batch, key = batches.take(model_args, size)
        model_key, noise_key = jax.random.split(key)
        model = partial(seed(self.model, model_key), *batch, **model_kwargs)
        log_p, gradient = jax.value_and_grad(_log_joint)(state.z, model, batches.n / size)
        state = self.update(state, gradient, noise_key)
        return state._replace(potential_energy=-log_p, batches=batches)

    def postprocess_fn(self, model_args: tuple, model_kwargs: dict) -> Callable:
        """Return the function that maps a draw back to its sites' supports."""
        return partial(constrain_fn, seed(self.model, 0), model_args, model_kwargs)

    def get_diagnostics_str(self, state: SGHMCState) -> str:
        """Return the energy for the progress bar, where a chain that diverges reads "nan"."""
        return f"potential energy {float(state.potential_energy.mean()):.4g}"


def _count_rows(data: tuple) -> int:
    shapes = [jnp.shape(array) for array in jax.tree.leaves(data)]
    if () in shapes or len({shape[0] for shape in shapes}) != 1:
        raise ValueError(
            "To draw minibatches, each positional argument of the model needs one row per "
            f"example, but their shapes are {shapes}. Pass anything else by keyword."
        )
    return shapes[0][0]


def _latent_shapes(model: Callable, is_batch: bool) -> dict:
    """Return each latent site's unconstrained shape."""
    shapes = {}

    def visit(site: dict) -> Any:
        name = site["name"]
        if is_batch and site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
            raise ValueError(
                f"Plate {name!r} subsamples, and so does batch_size: the likelihood would be "
                "scaled up twice. Remove subsample_size, and make the plate as long as the batch."
            )
        if site["type"] != "sample" or site["is_observed"]:
            return None
        prior = site["fn"]
        if prior.support.is_discrete:
            raise ValueError(f"Site {name!r} is discrete, and has no gradient. Sum it out.")
        transform = biject_to(prior.support)
        shapes[name] = transform.inverse_shape(prior.shape(site["kwargs"]["sample_shape"]))
        return transform(jnp.zeros(shapes[name]))  # not a draw, since the prior may be improper

    substitute(seed(model, 0), substitute_fn=visit)()
    return shapes


def _log_joint(position: Flat, model: Callable, scale: float) -> Any:
    """Return log p(z) + scale log p(batch | z), at the unconstrained position z.

    A constrained site's value is T(z), so log p(z) includes the Jacobian term log |T'(z)|.
    NumPyro's own `potential_energy` can't scale the likelihood alone.
    """
    log_jacobians = []

    def constrain(site: dict) -> Any:
        if site["name"] not in position:
            return None
        z = position[site["name"]]
        transform = biject_to(site["fn"].support)
        value = transform(z)
        log_jacobians.append(jnp.sum(transform.log_abs_det_jacobian(z, value)))
        return value

    log_probs, _ = compute_log_probs(substitute(model, substitute_fn=constrain), (), {}, {})
    terms = [log_p if name in position else scale * log_p for name, log_p in log_probs.items()]
    return sum(terms + log_jacobians)
