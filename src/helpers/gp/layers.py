"""Haiku layers: sparse GPs on points, patches and Gaussians, and the linear maps between them.

`init` places inducing points among the inputs that it sees. So give it a real batch of a few
hundred examples, and not zeros.
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp

from .._core.checks import check_count, check_positive
from ..networks.layers import times
from .kernels import Gaussians, stacked
from .sparse import SparseGP, starting_points, whitened_kl


@dataclass(eq=False)
class GPLayer(hk.Module):
    """A sparse GP from points (..., D) to `Gaussians` (..., outputs), with zero prior mean.

    Args:
        outputs: The number of functions. They share the kernel and the inducing points.
        inducing: The number of inducing points, M.
        diagonal: Whether the whitened covariances are diagonal, which is far cheaper.
        name: Haiku's name for the module.

    >>> import haiku as hk
    >>> import jax
    >>> from helpers import gp
    >>> layer = hk.transform(lambda x: gp.GPLayer(3, inducing=4)(x))
    >>> key = jax.random.key(0)
    >>> x = jax.numpy.ones((5, 2))
    >>> jax.eval_shape(lambda: layer.apply(layer.init(key, x), None, x)).variance.shape
    (5, 3)
    """

    outputs: int
    _: KW_ONLY
    inducing: int = 32
    diagonal: bool = False
    name: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("outputs", self.outputs)
        check_count("inducing", self.inducing)

    def __call__(self, x: jax.Array) -> Gaussians:
        """Return each point's marginals."""
        x = as_inputs(x)
        return self._marginals(self._gp(x, x.shape[-1]), x)

    @hk.transparent
    def _gp(self, x: jax.Array, lengthscales: int) -> SparseGP:
        """Fetch the parameters, or make them from the points x (..., D)."""
        size = self.inducing
        outputs = self.outputs
        z = ell = m = jnp.ones(())  # read only by `init`
        if hk.running_init():
            z, ell = starting_points(hk.next_rng_key(), x.reshape(-1, x.shape[-1]), size)
            # A draw from the prior. From 0, all channels would be alike when the next layer starts.
            m = jax.random.normal(hk.next_rng_key(), (size * outputs,)).reshape(size, outputs)
        r = jnp.ones(size) if self.diagonal else jnp.eye(size)

        def parameter(name: str, shape: tuple[int, ...], start: Any) -> jax.Array:
            return hk.get_parameter(name, shape, x.dtype, hk.initializers.Constant(start))

        return SparseGP(
            z=parameter("z", (size, x.shape[-1]), z),
            m=parameter("q_mean", (size, outputs), m),
            r=parameter("q_factor", (outputs, *r.shape), 0.1 * r),
            variance=jnp.exp(parameter("log_variance", (), 0.0)),
            lengthscale=jnp.exp(parameter("log_lengthscale", (lengthscales,), jnp.log(ell))),
        )

    @hk.transparent
    def _marginals(self, gp: SparseGP, x: jax.Array, *earlier: jax.Array) -> Gaussians:
        """Apply the GP to points (..., D). `earlier` holds the earlier layers' maps."""
        f = gp.predict(x.reshape(-1, x.shape[-1]))
        shape = x.shape[:-1]
        share = (f.distributional / gp.variance).reshape(shape)
        return Gaussians(
            f.mean.reshape(*shape, -1), f.variance.reshape(*shape, -1), (*earlier, share)
        )


@dataclass(eq=False, kw_only=True)
class DeepGPLayer(GPLayer):
    """A `GPLayer` of the doubly stochastic deep GP (Salimbeni and Deisenroth, 2017).

    It reads one random draw from the Gaussians before it. So `apply` needs a key, and a stack's
    output is Gaussian only given those draws. Its `gaussian_elbo` or `elbo` estimates the deep GP's
    ELBO without bias. To predict, mix the outputs of many keys. Each point's draw is independent,
    so they trace no smooth function. It takes a `GPLayer`'s arguments, and one more.

    Args:
        identity_mean: Whether the prior mean is the input, and not 0. It guards a hidden layer
            against collapse. The layer then needs as many outputs as inputs.

    >>> import haiku as hk
    >>> import jax
    >>> from helpers import gp
    >>> def network(x):
    ...     hidden = gp.DeepGPLayer(2, identity_mean=True, inducing=8)(x)
    ...     return gp.DeepGPLayer(1, inducing=8)(hidden)
    >>> x = jax.numpy.ones((9, 2))
    >>> list(jax.eval_shape(hk.transform(network).init, jax.random.key(0), x))
    ['deep_gp_layer', 'deep_gp_layer_1']
    """

    identity_mean: bool = False

    def __call__(self, x: jax.Array | Gaussians) -> Gaussians:
        """Map points, or a draw from Gaussians, (..., D) to Gaussians (..., outputs)."""
        earlier: tuple[jax.Array, ...] = ()
        if isinstance(x, Gaussians):
            eps = jax.random.normal(hk.next_rng_key(), x.mean.shape, x.mean.dtype)
            earlier = x.distributional
            x = x.mean + x.std * eps
        x = as_inputs(x)
        if self.identity_mean and x.shape[-1] != self.outputs:
            raise ValueError(
                f"outputs is {self.outputs}, but an identity mean needs as many as the inputs "
                f"have dimensions, {x.shape[-1]}. To change the width, drop identity_mean."
            )
        # Made here first, the means start at 0. GPLayer's random start would fold distant inputs
        # together, which training seldom undoes; and here the draws tell the channels apart.
        hk.get_parameter("q_mean", (self.inducing, self.outputs), x.dtype, jnp.zeros)
        f = self._marginals(self._gp(x, x.shape[-1]), x, *earlier)
        return f._replace(mean=f.mean + x) if self.identity_mean else f


@dataclass(eq=False)
class ConvGP(GPLayer):
    """A network's first layer: one sparse GP, applied to every patch of images (n, H, W, C).

    Its inducing points are patches. Its prior mean is the patch's centre pixel, summed over
    channels. There is no padding, and the covariances between pixels are dropped.
    `inducing`, `diagonal` and `name` are as for `GPLayer`.

    Args:
        outputs: The number of output channels.
        side: The patches' height and width.
        stride: The step between patches.
    """

    side: int
    _: KW_ONLY
    stride: int = 1

    def __call__(self, x: jax.Array) -> Gaussians:
        """Map images to Gaussians (n, H', W', outputs), with H' = (H - side) // stride + 1."""
        rows = patches(jnp.asarray(x), self.side, self.stride)
        middle = self.side // 2
        centre = rows.reshape(*rows.shape[:3], self.side, self.side, -1)[..., middle, middle, :]
        f = super().__call__(rows)
        return f._replace(mean=f.mean + centre.sum(axis=-1, keepdims=True))


def on_gaussians(gp: SparseGP) -> SparseGP:
    """Return the GP whose kernel is Wasserstein-2, given points that are `stacked` Gaussians.

    The second half of each inducing point holds standard deviations, which can't be negative. A
    channel's mean and standard deviation share a lengthscale.
    """
    means, deviations = jnp.split(gp.z, 2, axis=1)
    z = jnp.concatenate([means, jnp.abs(deviations)], axis=1)
    return gp._replace(z=z, lengthscale=jnp.tile(gp.lengthscale, 2))


@dataclass(eq=False, kw_only=True)
class DistGPActivation(GPLayer):
    """A sparse GP whose inputs and inducing points are Gaussians, under the Wasserstein-2 kernel.

    It takes the place of a ReLU. At each pixel the C channels make one diagonal Gaussian, and all
    pixels share the GP. Nothing is sampled: the input's variance acts only through the kernel.
    `inducing`, `diagonal` and `name` are as for `GPLayer`.

    Args:
        outputs: The number of output channels.
        hidden: Whether the prior mean is the average of the input's means, as in a hidden layer,
            or zero, as in the last.
    """

    hidden: bool = True

    def __call__(self, x: Gaussians) -> Gaussians:  # type: ignore[override]
        """Map Gaussians (..., C) to Gaussians (..., outputs)."""
        check_gaussians(x, "DistGPActivation")
        points = stacked(x)
        gp = on_gaussians(self._gp(points, x.mean.shape[-1]))
        f = self._marginals(gp, points, *x.distributional)
        return f._replace(mean=f.mean + x.mean.mean(axis=-1, keepdims=True)) if self.hidden else f


def total_kl(params: Mapping[str, Mapping[str, jax.Array]]) -> jax.Array:
    """Return the sum of KL(q || prior) over the GP layers among a network's Haiku parameters.

    >>> import numpy as np
    >>> from helpers import gp
    >>> params = {"layer": {"q_mean": np.full((1, 1), 2.0), "q_factor": np.ones((1, 1))}}
    >>> gp.total_kl(params).item()
    2.0
    """
    layers = [p for p in params.values() if "q_factor" in p]
    if not layers:
        raise ValueError("params holds no GP layer. Pass what a GP network's `init` returns.")
    return jnp.stack([whitened_kl(p["q_mean"], p["q_factor"]) for p in layers]).sum()


@dataclass(eq=False)
class GaussianLinear(hk.Module):
    """A linear map of independent Gaussians: mean' = mean W, variance' = variance (W * W).

    Each output's marginal is exact, and their correlations are dropped. The map stretches no
    Wasserstein-2 distance by more than |W|_2, the largest singular value. It is an upper bound
    only: distances may shrink. With D inputs, the parameter "w" holds W sqrt(D).

    Args:
        outputs: The number of outputs.
        bound: The most that |W|_2 may be, or None for no limit. A larger W is scaled down.
        name: Haiku's name for the module.
    """

    outputs: int
    _: KW_ONLY
    bound: float | None = 1.0
    name: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("outputs", self.outputs)
        if self.bound is not None:
            check_positive("bound", self.bound)

    @hk.transparent
    def _map(self, x: Gaussians, mean: jax.Array, variance: jax.Array) -> Gaussians:
        """Multiply the means and variances (..., D) by the weights. Keep the maps of x."""
        fan_in = mean.shape[-1]
        # Stored at unit scale, so that one step size suits it and the GPs. Otherwise a few steps
        # throw the outputs many lengthscales from the next layer's inducing points, for good.
        start = hk.initializers.RandomUniform(-(3**0.5), 3**0.5)
        w = hk.get_parameter("w", (fan_in, self.outputs), mean.dtype, start) / fan_in**0.5
        if self.bound is not None:
            squared_norm = jnp.linalg.eigvalsh(w.T @ w)[-1]
            w = w * self.bound / jnp.sqrt(jnp.maximum(squared_norm, self.bound**2))
        return x._replace(mean=times(mean, w), variance=times(variance, w**2))

    def __call__(self, x: Gaussians) -> Gaussians:
        """Map Gaussians (n, ...), flattened, to Gaussians (n, outputs)."""
        check_gaussians(x, "GaussianLinear")
        n = len(x.mean)
        return self._map(x, x.mean.reshape(n, -1), x.variance.reshape(n, -1))


@dataclass(eq=False)
class GaussianConv(GaussianLinear):
    """`GaussianLinear` on every patch: a convolution, with no padding and no bias.

    The bound holds for each patch. Over a whole map it is `side` times as large, since a pixel
    lies in up to side^2 patches. `bound` and `name` are as for `GaussianLinear`.

    Args:
        outputs: The number of output channels.
        side: The filters' height and width.
        stride: The step between patches.
        dilation: The step between a filter's taps.
    """

    side: int
    _: KW_ONLY
    stride: int = 1
    dilation: int = 1

    def __call__(self, x: Gaussians) -> Gaussians:
        """Map Gaussians (n, H, W, C) to Gaussians (n, H', W', outputs)."""
        check_gaussians(x, "GaussianConv")
        window = self.side, self.stride, self.dilation
        return self._map(x, patches(x.mean, *window), patches(x.variance, *window))


def barycentre_pool(x: Gaussians, side: int = 2) -> Gaussians:
    """Replace each side x side block of Gaussians (n, H, W, C) by its Wasserstein barycentre.

    That is the Gaussian nearest to them all in W2. It averages their means and their *standard
    deviations*. Rows and columns that fill no block are dropped.

    >>> import jax.numpy as jnp
    >>> from helpers import gp
    >>> mean = jnp.array([0.0, 2, 0, 2]).reshape(1, 2, 2, 1)
    >>> variance = jnp.array([1.0, 9, 1, 9]).reshape(1, 2, 2, 1)
    >>> pooled = gp.barycentre_pool(gp.Gaussians(mean, variance))
    >>> pooled.mean.item(), pooled.variance.item()
    (1.0, 4.0)
    """
    check_gaussians(x, "barycentre_pool")
    mean = local_means(x.mean, side, stride=side)
    std = local_means(x.std, side, stride=side)
    return x._replace(mean=mean, variance=std**2)


def local_means(x: jax.Array, side: int, stride: int = 1) -> jax.Array:
    """Average each channel of images (n, H, W, C) over every whole patch: (n, H', W', C)."""
    blocks = patches(jnp.asarray(x), side, stride)
    return blocks.reshape(*blocks.shape[:3], side**2, -1).mean(axis=3)


def patches(x: jax.Array, side: int, stride: int = 1, dilation: int = 1) -> jax.Array:
    """Cut images (n, H, W, C) into every whole patch, with no padding: (n, H', W', side^2 C).

    >>> patches(jnp.arange(6).reshape(1, 2, 3, 1), side=2)[0, 0].tolist()
    [[0, 1, 3, 4], [1, 2, 4, 5]]
    """
    check_count("side", side)
    check_count("stride", stride)
    check_count("dilation", dilation)
    reach = dilation * (side - 1)
    if x.ndim != 4 or min(x.shape[1:3]) <= reach:
        raise ValueError(
            f"This layer reads windows {reach + 1} pixels wide from images (n, H, W, C), but was "
            f"given shape {x.shape}. Use larger images or fewer layers; if grey, x[..., None]."
        )
    for axis in 2, 1:  # across, and then down: 2 x side slices compile far sooner than side^2
        length = x.shape[axis] - reach
        taps = range(0, reach + 1, dilation)
        x = jnp.concatenate([jax.lax.slice_in_dim(x, i, i + length, stride, axis) for i in taps], 3)
    return x


def as_inputs(x: jax.Array) -> jax.Array:
    """Require floats, and not the whole numbers that images are stored as."""
    x = jnp.asarray(x)
    if not jnp.issubdtype(x.dtype, jnp.floating):
        raise ValueError(f"The inputs are {x.dtype}, but must be floats. Divide pixels by 255.")
    return x


def check_gaussians(x: object, layer: str) -> None:
    """Require `Gaussians`, and not, say, the images themselves."""
    if not isinstance(x, Gaussians):
        raise ValueError(
            f"{layer} takes Gaussians, but was given a {type(x).__name__}. Put a ConvGP or a "
            "GPLayer before it, or pass Gaussians(x, jnp.zeros_like(x))."
        )
