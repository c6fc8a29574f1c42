"""A Haiku network as a NumPyro model: the joint density that MFV and SGHMC both target."""

from collections.abc import Callable
from typing import Any

import jax
import numpyro
import numpyro.distributions as dist

from .likelihood import log_likelihood
from .network import Flat, Network, Weights


def mutable_sites(state: Flat) -> dict[str, Any] | None:
    """Wrap the network's state as the model's mutable sites. SVI expects None for none."""
    return {"network": {"state": state}} if state else None


def network_state(sites: dict[str, Any] | None) -> Flat:
    """Undo `mutable_sites`."""
    return sites["network"]["state"] if sites else {}


def network_model(
    network: Network, like: Weights, prior_precision: float, n: int | None = None
) -> Callable[[jax.Array, jax.Array], None]:
    """Return the model w ~ N(0, 1 / prior_precision), y ~ Categorical(softmax f_w(x)).

    NumPyro does not wrap Haiku, so we declare a sample site for each parameter array. Batch norm's
    statistics have no prior: they ride along in a mutable site.

    Args:
        network: The network f.
        like: Gives the parameters' names and shapes, and the first state.
        prior_precision: The prior's 1 / variance.
        n: If given, a batch's log likelihood is scaled up to stand for n examples.
    """

    def model(x: jax.Array, y: jax.Array) -> None:
        prior = dist.Normal(0.0, prior_precision**-0.5)
        params = {
            name: numpyro.sample(name, prior.expand(w.shape).to_event()).astype(w.dtype)
            for name, w in like.params.items()
        }
        holder = {"state": like.state}
        if like.state:
            holder = numpyro.primitives.mutable("network", holder)
        weights = Weights(params, holder["state"])
        log_p, holder["state"] = log_likelihood(network, weights, numpyro.prng_key(), x, y)
        # The same as observing y from Categorical(logits), but with a quicker gradient.
        numpyro.factor("y", (n or len(y)) / len(y) * log_p)

    return model
