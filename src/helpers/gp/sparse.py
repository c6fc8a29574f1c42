"""The whitened sparse variational GP, and where its inducing points start.

Every GP layer in the book is this one, on other inputs.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike

from .kernels import cholesky, product, rbf, squared_distances

_MOST_POINTS = 2048  # that k-means looks at
_ROUNDS = 5  # of k-means


class Marginals(NamedTuple):
    """A sparse GP's Gaussian for each of n inputs and C outputs.

    Attributes:
        mean: The means (n, C).
        distributional: The variance that the inducing points can't explain (n,). All outputs
            share it. Far from the inducing points it is the prior's.
        within: The variance that comes from that of the values at the inducing points (n, C).
            Far from them it is 0.
    """

    mean: jax.Array
    distributional: jax.Array
    within: jax.Array

    @property
    def variance(self) -> jax.Array:
        """The sum of the two parts (n, C)."""
        return self.distributional[:, None] + self.within


class SparseGP(NamedTuple):
    """C functions with one RBF kernel and zero prior mean, summarised at M inducing points z.

    With L L^T = k(z, z), the values there are u = L w. The prior of w is then N(0, I), whatever
    the kernel, and its approximate posterior for output c is N(m_c, R_c R_c^T).

    Attributes:
        z: The inducing points (M, D).
        m: The whitened means (M, C).
        r: The whitened covariances' factors R (C, M, M), of which only the lower triangles are
            read; or just their diagonals (C, M), which is M times cheaper.
        variance: The kernel's variance, sigma^2.
        lengthscale: The kernel's lengthscale: one, or one for each dimension (D,).

    >>> import numpy as np
    >>> from helpers import gp
    >>> model = gp.SparseGP(z=np.zeros((1, 1)), m=np.array([[2.0]]), r=np.array([[0.5]]))
    >>> far = model.predict([[10.0]])
    >>> far.distributional.item(), round(far.within.item(), 6), round(model.kl().item(), 4)
    (1.0, 0.0, 2.3181)
    """

    z: jax.Array
    m: jax.Array
    r: jax.Array
    variance: ArrayLike = 1.0
    lengthscale: ArrayLike = 1.0

    def features(self, x: ArrayLike) -> jax.Array:
        """Return phi(x) = L^-1 k(z, x) for each input (n, D), as rows (n, M).

        A jitter is added to the diagonal of k(z, z): 1e-4 sigma^2, or in float64 1e-10 sigma^2.
        """
        kernel = {"variance": self.variance, "lengthscale": self.lengthscale}
        factor = cholesky(rbf(self.z, self.z, **kernel))
        # A layer has far more pixels than inducing points, and multiplying beats solving.
        inverse = solve_triangular(factor, jnp.eye(len(factor), dtype=factor.dtype), lower=True)
        return product(rbf(x, self.z, **kernel), inverse.T)

    def predict(self, x: ArrayLike) -> Marginals:
        """Return the marginals at inputs (n, D).

        With phi = `features(x)`:

            mean_c = phi . m_c,   distributional = sigma^2 - |phi|^2,   within_c = |R_c^T phi|^2
        """
        size = len(self.z)
        outputs = self.m.shape[-1]
        shapes = (outputs, size), (outputs, size, size)
        if self.m.shape != (size, outputs) or self.r.shape not in shapes:
            raise ValueError(
                f"m has shape {self.m.shape} and r {self.r.shape}, but with M = {size} inducing "
                "points they must have (M, C), and (C, M, M) or (C, M)."
            )
        phi = self.features(x)
        m = _written_out(self.m, phi)
        r = _written_out(self.r, phi)
        if r.ndim == 2:
            within = phi**2 @ (r**2).T
        else:
            within = (jnp.einsum("nm,cmk->nck", phi, jnp.tril(r)) ** 2).sum(axis=2)
        mean = phi @ m
        distributional = jnp.maximum(self.variance - (phi**2).sum(axis=1), 0)
        return Marginals(mean, distributional, within)

    def kl(self) -> jax.Array:
        """Return KL(q || prior) = sum_c (|R_c|^2 + |m_c|^2 - M - sum_i log (R_c)_ii^2) / 2."""
        return whitened_kl(self.m, self.r)


def whitened_kl(m: jax.Array, r: jax.Array) -> jax.Array:
    """Return KL(N(m, R R^T) || N(0, I)), summed over outputs. It is the same for any kernel."""
    diagonal = r
    if r.ndim == 3:
        r = jnp.tril(r)
        diagonal = jnp.diagonal(r, axis1=1, axis2=2)
    return ((r**2).sum() + (m**2).sum() - m.size - jnp.log(diagonal**2).sum()) / 2


def _written_out(w: jax.Array, phi: jax.Array) -> jax.Array:
    """Return w, plus zeros that the compiler can't foresee, since it does not know the features.

    On a CPU, JAX 0.10 and 0.11 can read stray memory when a compiled matrix product's operand is a
    single number repeated, as m and R often are at first. JAX 0.12 does not.
    """
    return w + (jnp.resize(phi[: w.size], w.shape) > 1e30)


def starting_points(key: jax.Array, x: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """Return k-means centres (count, D) of points x (n, D), and a lengthscale.

    Many lengthscales from the data, inducing points would get no gradient. The lengthscale is the
    points' root mean square distance from their mean, or 1 if that is 0.

    >>> x = jnp.array([[1.0], [5.0]] * 9)
    >>> z, lengthscale = jax.jit(lambda: starting_points(jax.random.key(0), x, 2))()
    >>> sorted(z.ravel().round().tolist()), lengthscale.item()
    ([1.0, 5.0], 2.0)
    """
    rows_key, picks_key, nudge_key = jax.random.split(key, 3)
    if len(x) > _MOST_POINTS:
        x = x[jax.random.randint(rows_key, (_MOST_POINTS,), 0, len(x))]

    def pick(nearest: jax.Array, u: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Pick a row in proportion to its squared distance from those before, as k-means++ does."""
        mass = jnp.cumsum(nearest)
        z = x[(mass >= u * mass[-1]).argmax()]
        return jnp.minimum(nearest, ((x - z) ** 2).sum(axis=1)), z

    def move(_: int, z: jax.Array) -> jax.Array:
        """Move each z to the mean of itself and the points that are nearest to it."""
        is_nearest = jax.nn.one_hot(squared_distances(x, z).argmin(axis=1), count, dtype=x.dtype)
        return (z + is_nearest.T @ x) / (1 + is_nearest.sum(axis=0))[:, None]

    far = jnp.full(len(x), 4 * (x**2).sum(axis=1).max())
    _, z = jax.lax.scan(pick, far, jax.random.uniform(picks_key, (count,)))
    z = jax.lax.fori_loop(0, _ROUNDS, move, z)
    spread = jnp.sqrt(x.var(axis=0).sum())
    lengthscale = jnp.where(spread > 1e-6, spread, 1)
    # With fewer distinct points than centres some coincide, and would then stay together for ever.
    nudge = jax.random.uniform(nudge_key, (z.size,), x.dtype, -0.01, 0.01).reshape(z.shape)
    return z + nudge * lengthscale / x.shape[1] ** 0.5, lengthscale
