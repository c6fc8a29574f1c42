"""The log density of a NumPyro model on a minibatch, as a function of unconstrained values.

NumPyro's own `potential_energy` neither rescales a minibatch nor returns mutable sites. The models
here take no arguments: the batch is already bound.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer.util import compute_log_probs

from .network import Flat

Sites = dict[str, Any]


def _is_latent(site: Sites) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def _copy(tree: Any) -> Any:
    """Copy the containers, because a model updates a mutable site by writing into it."""
    return jax.tree.map(lambda leaf: leaf, tree)


def find_sites(
    model: Callable[[], Any], is_batch: bool
) -> tuple[dict[str, tuple[int, ...]], Sites]:
    """Return each latent site's unconstrained shape, and each mutable site's first value."""
    shapes, mutable = {}, {}

    def visit(site: Sites) -> Any:
        name = site["name"]
        if site["type"] == "mutable":
            mutable[name] = _copy(site["value"])
        if is_batch and site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
            raise ValueError(
                f"Plate {name!r} subsamples, and so does batch_size: the likelihood would be "
                "scaled up twice. Remove subsample_size, and make the plate as long as the batch."
            )
        if not _is_latent(site):
            return None
        if site["fn"].support.is_discrete:
            raise ValueError(f"Site {name!r} is discrete, and has no gradient. Sum it out.")
        onto_support = biject_to(site["fn"].support)
        shapes[name] = onto_support.inverse_shape(site["fn"].shape(site["kwargs"]["sample_shape"]))
        return onto_support(jnp.zeros(shapes[name]))  # not a draw: the prior may be improper

    handlers.substitute(handlers.seed(model, 0), substitute_fn=visit)()
    return shapes, mutable


def log_joint(
    z: Flat, mutable: Sites, model: Callable[[], Any], scale: float
) -> tuple[jax.Array, Sites]:
    """Return log p(z) + scale log p(batch | z), and the updated mutable sites.

    A constrained site's value is T(z), so log p(z) includes the Jacobian term log |T'(z)|.
    """
    log_jacobians = []

    def value_at(site: Sites) -> Any:
        if not _is_latent(site):
            return _copy(mutable.get(site["name"]))
        onto_support, free = biject_to(site["fn"].support), z[site["name"]]
        value = onto_support(free)
        log_jacobians.append(jnp.sum(onto_support.log_abs_det_jacobian(free, value)))
        return value

    log_probs, trace = compute_log_probs(
        handlers.substitute(model, substitute_fn=value_at), (), {}, {}
    )
    terms = [p if _is_latent(trace[name]) else scale * p for name, p in log_probs.items()]
    return jnp.asarray(sum(terms + log_jacobians)), {name: trace[name]["value"] for name in mutable}
