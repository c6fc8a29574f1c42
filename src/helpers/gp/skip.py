"""A last DistGP layer that also reads the network's input. It is ours, and not the paper's.

A Lipschitz bound stops a layer from stretching distances, but nothing stops it from shrinking them.
So hidden layers can put a strange input right beside familiar ones, where the last layer's
variance is small. A skip connection takes the input's distance past them.
"""

from dataclasses import dataclass

import haiku as hk
import jax
import jax.numpy as jnp

from .._core.checks import check_positive
from .kernels import Gaussians, squared_distances, stacked
from .layers import GPLayer, as_inputs, check_gaussians, on_gaussians
from .sparse import starting_points


@dataclass(eq=False, kw_only=True)
class SkipGP(GPLayer):
    """A sparse GP on pairs of a Gaussian P and a point s, with zero prior mean.

        k((P, s), (P', s')) = k_W2(P, P') exp(-|s - s'|^2 / (2 l^2))

    Far from the inducing points' s the kernel is 0, and so the variance is the prior's, whatever P
    is. Training would undo this where s does not help it to classify, by making l long or by moving
    the points. So both stay as `init` sets them: the points at k-means centres of the data, and l
    at `reach` times the median distance from a centre to the nearest other one.
    `inducing`, `diagonal` and `name` are as for `GPLayer`.

    Args:
        outputs: The number of outputs.
        reach: The lengthscale l, in gaps between inducing points.

    >>> import haiku as hk
    >>> import jax
    >>> import jax.numpy as jnp
    >>> from helpers import gp
    >>> def network(s):
    ...     collapsed = gp.Gaussians(jnp.zeros_like(s), jnp.ones_like(s))
    ...     return gp.SkipGP(2, inducing=8)(collapsed, s)
    >>> layer = hk.without_apply_rng(hk.transform(network))
    >>> params = layer.init(jax.random.key(0), jnp.linspace(0, 1, 50)[:, None])
    >>> layer.apply(params, jnp.array([[0.5], [3.0]])).distributional[-1].round().tolist()
    [0.0, 1.0]
    """

    reach: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("reach", self.reach)

    def __call__(self, x: Gaussians, skip: jax.Array) -> Gaussians:  # type: ignore[override]
        """Map Gaussians (..., C) and points (..., S) to Gaussians (..., outputs)."""
        check_gaussians(x, "SkipGP")
        skip = as_inputs(skip)
        if skip.shape[:-1] != x.mean.shape[:-1]:
            raise ValueError(
                f"skip has shape {skip.shape} and the Gaussians {x.mean.shape}, but only their "
                "last axes may differ. Pass one point for each Gaussian."
            )
        features = stacked(x)
        channels = x.mean.shape[-1]
        centres, lengthscale = self._fixed_parameters(features, skip)
        gp = on_gaussians(self._gp(features, channels))
        gp = gp._replace(
            z=jnp.concatenate([gp.z, centres], axis=1),
            lengthscale=jnp.concatenate([gp.lengthscale, lengthscale]),
        )
        return self._marginals(gp, jnp.concatenate([features, skip], axis=-1), *x.distributional)

    @hk.transparent
    def _fixed_parameters(self, features: jax.Array, skip: jax.Array) -> tuple[jax.Array, ...]:
        """Fetch or make the inducing points' s (M, S) and their lengthscale, repeated (S,)."""
        size = self.inducing
        width = skip.shape[-1]
        centres = lengthscale = jnp.ones(())  # read only by `init`
        if hk.running_init():
            points = skip.reshape(-1, width)
            centres, _ = starting_points(hk.next_rng_key(), points, size)
            lengthscale = self.reach * _usual_gap(centres)
            # Made here first, each inducing Gaussian starts as that of the input nearest its s.
            nearest = squared_distances(centres, points).argmin(axis=1)
            z = features.reshape(len(points), -1)[nearest]
            hk.get_parameter("z", z.shape, z.dtype, hk.initializers.Constant(z))

        def fixed(name: str, shape: tuple[int, ...], start: jax.Array) -> jax.Array:
            parameter = hk.get_parameter(name, shape, skip.dtype, hk.initializers.Constant(start))
            return jax.lax.stop_gradient(parameter)

        return (
            fixed("skip_z", (size, width), centres),
            fixed("skip_lengthscale", (width,), lengthscale),
        )


def _usual_gap(points: jax.Array) -> jax.Array:
    """Return the median distance from a point (M, D) to the nearest other one, or 1 if M is 1.

    >>> _usual_gap(jnp.array([[0.0], [2.0], [4.0], [100.0]])).item()
    2.0
    """
    if len(points) == 1:
        return jnp.ones(())
    is_other = ~jnp.eye(len(points), dtype=bool)
    squared = squared_distances(points, points)
    return jnp.median(jnp.sqrt(squared.min(axis=1, where=is_other, initial=jnp.inf)))
