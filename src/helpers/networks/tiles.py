"""A 3 x 3 convolution, tile by tile: the four outputs that are pooled need one 4 x 4 input tile.

On a CPU this is the quickest way to predict. Its gradient is slow, so training does not use it.
"""

from collections.abc import Sequence
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np

from .convolution import times

Grid = Sequence[Sequence[jax.Array]]  # a small matrix whose entries are arrays (n, H/2, W/2, C)

# Winograd's minimal filtering, F(2 x 2, 3 x 3), as in Lavin and Gray (2016).
_BT = (1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1)
_G = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], np.float32)
_AT = (1, 1, 1, 0), (0, 1, -1, -1)

_FEW_CHANNELS = 8  # below this, Winograd's additions cost more than the multiplications they save


def _sandwich(M: Sequence[Sequence[int]], X: Grid) -> Grid:
    """Return M X M^T, for a matrix M of 0, 1 and -1."""

    def times_transpose(X: Grid) -> Grid:  # M X^T
        terms = [[[m * x for m, x in zip(a, b, strict=True) if m] for b in X] for a in M]
        return [[reduce(jnp.add, entry) for entry in row] for row in terms]

    return times_transpose(times_transpose(X))


def _by_winograd(x: jax.Array, w: jax.Array) -> list[jax.Array]:
    """Return A^T [(G w G^T) * (B^T d B)] A for each tile d: 16 multiplications, in place of 36."""
    h, v = x.shape[1] // 2 - 1, x.shape[2] // 2 - 1
    pairs = x.reshape(len(x), h + 1, 2, v + 1, 2, -1)
    d = [
        [pairs[:, i // 2 : i // 2 + h, i % 2, j // 2 : j // 2 + v, j % 2] for j in range(4)]
        for i in range(4)
    ]
    U, V = jnp.einsum("ai,bj,ijcd->abcd", _G, _G, w), _sandwich(_BT, d)
    products = [[times(V[i][j], U[i, j]) for j in range(4)] for i in range(4)]
    return [y for row in _sandwich(_AT, products) for y in row]


def _by_wide_kernel(x: jax.Array, w: jax.Array) -> list[jax.Array]:
    """Put the kernel in each corner of a 4 x 4 one, and slide all four from tile to tile."""
    corners = [jnp.pad(w, ((i, 1 - i), (j, 1 - j), (0, 0), (0, 0))) for i in (0, 1) for j in (0, 1)]
    layout = "NHWC", "HWIO", "NHWC"
    wide = jnp.concatenate(corners, axis=-1)
    y = jax.lax.conv_general_dilated(x, wide, (2, 2), "VALID", dimension_numbers=layout)
    return jnp.split(y, 4, axis=-1)


def convolve_tiles(x: jax.Array, w: jax.Array) -> list[jax.Array]:
    """Convolve x (n, H, W, C) with w (3, 3, C, C'), and return the 2 x 2 blocks' four corners.

    Each is (n, H/2, W/2, C'). The padding is "SAME", and an odd last row or column is left out.

    >>> [y.item() for y in convolve_tiles(jnp.ones((1, 3, 3, 1)), jnp.ones((3, 3, 1, 1)))]
    [4.0, 6.0, 6.0, 9.0]
    """
    x = jnp.pad(x, ((0, 0), (1, 1 - x.shape[1] % 2), (1, 1 - x.shape[2] % 2), (0, 0)))
    return _by_wide_kernel(x, w) if x.shape[3] < _FEW_CHANNELS else _by_winograd(x, w)
