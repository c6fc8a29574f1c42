"""Convolution and pooling that are quick on a CPU. On an accelerator they are JAX's own.

On a CPU, JAX's gradient of max pooling is very slow. So is that of a convolution inside a compiled
loop, such as the loop over a batch's parts. So here pooling compares slices, and a convolution is a
matrix product. Images are (n, H, W, C), and padding is "SAME".
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import swish

from .._core.backend import is_accelerated

Grid = Sequence[Sequence[Array]]  # a small matrix whose entries are arrays (n, H/2, W/2, C)
_LAYOUT = "NHWC", "HWIO", "NHWC"
# Winograd's minimal filtering, F(2 x 2, 3 x 3), as in Lavin and Gray (2016).
_BT = (1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1)
_G = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], np.float32)
_AT = (1, 1, 1, 0), (0, 1, -1, -1)


@dataclass(eq=False)
class Conv(hk.Module):
    """`hk.Conv2D` with "SAME" padding, less any weights that only ever multiply that padding.

    Such weights do not enter the likelihood. So their posterior is their prior, they are
    independent of the rest, and leaving them out changes no prediction.
    """

    channels: int
    side: int
    stride: int = 1
    bias: bool = True
    name: str = "conv2_d"

    @hk.transparent
    def _weights(self, x: Array) -> tuple[Array, Any]:
        """Return the kernel's live taps, and the bias or None."""
        taps = [live_window(size, self.side, self.stride).taps for size in x.shape[1:3]]
        # Haiku's default for the whole kernel, so that the live weights start as they would there.
        init = hk.initializers.TruncatedNormal((self.side**2 * x.shape[3]) ** -0.5)
        w = hk.get_parameter("w", (*taps, x.shape[3], self.channels), x.dtype, init)
        b = hk.get_parameter("b", (self.channels,), x.dtype, jnp.zeros) if self.bias else None
        return w, b

    def __call__(self, x: Array) -> Array:
        """Map images (n, H, W, C) to (n, H / stride, W / stride, channels)."""
        w, b = self._weights(x)
        y = convolve(x, w, self.side, self.stride)
        return y if b is None else y + b


class ConvPool(Conv):
    """A convolution of side 3, swish, and each 2 x 2 block's largest: one function, three ways."""

    def __call__(self, x: Array, is_training: bool = False) -> Array:
        """Map images (n, H, W, C) to (n, H // 2, W // 2, channels)."""
        w, b = self._weights(x)
        if is_accelerated():
            return max_pool(_even_sides(swish(convolve(x, w, 3) + b)), 2, 2)
        if is_training:
            return swish_and_pool(convolve(x, w, 3), b)
        low, high = extremes(convolve_tiles(x, w))
        return jnp.maximum(swish(low + b), swish(high + b))

    def before_activation(self, x: Array) -> Array:
        """Return the convolution alone, from which to measure the channels' statistics.

        Neighbouring pixels say much the same, so of large images it takes one pixel in nine.
        """
        w, b = self._weights(x)
        stride = 3 if min(x.shape[1:3]) >= 12 else 1
        return convolve(x, w, 3, stride) + b


class Window(NamedTuple):
    """Along one axis: the kernel's taps, the zeros before and after the image, and the outputs."""

    taps: int
    before: int
    after: int
    outputs: int


def live_window(size: int, side: int, stride: int) -> Window:
    """Lay out "SAME" padding, then drop the taps that never fall on the image.

    On a single pixel, only the middle of three taps is live:

    >>> live_window(size=7, side=3, stride=1), live_window(size=1, side=3, stride=1)
    (Window(taps=3, before=1, after=1, outputs=7), Window(taps=1, before=0, after=0, outputs=1))
    """
    outputs = math.ceil(size / stride)
    travel = (outputs - 1) * stride
    zeros = max(travel + side - size, 0)
    # A tap is dead if it is still in the padding when the kernel has travelled all the way.
    before = min(zeros // 2, travel)
    after = min(zeros - zeros // 2, travel)
    dead_taps = zeros - before - after
    return Window(side - dead_taps, before, after, outputs)


def shifts(x: Array, down: Window, across: Window, stride: int, fill: float) -> list[Array]:
    """Return what each tap sees as the kernel slides over x: arrays (n, H', W', C), row by row."""
    padding = (0, 0), (down.before, down.after), (across.before, across.after), (0, 0)
    x = jnp.pad(x, padding, constant_values=fill)
    h = (down.outputs - 1) * stride + 1
    w = (across.outputs - 1) * stride + 1
    return [
        jax.lax.slice(x, (0, i, j, 0), (len(x), i + h, j + w, x.shape[3]), (1, stride, stride, 1))
        for i in range(down.taps)
        for j in range(across.taps)
    ]


def times(x: Array, w: Array) -> Array:
    """Multiply x (..., D) by w (..., C'), whose leading axes hold D values, as two matrices."""
    return (x.reshape(-1, x.shape[-1]) @ w.reshape(x.shape[-1], -1)).reshape(*x.shape[:-1], -1)


def _by_pixels(x: Array, w: Array, down: Window, across: Window, stride: int) -> Array:
    """Give each output its own product, of just the taps that fall on the image."""

    def overlap(window: Window, output: int, size: int) -> tuple[slice, slice]:
        corner = output * stride - window.before
        first = max(corner, 0)
        end = min(corner + window.taps, size)
        return slice(first, end), slice(first - corner, end - corner)

    rows = [overlap(down, i, x.shape[1]) for i in range(down.outputs)]
    columns = [overlap(across, j, x.shape[2]) for j in range(across.outputs)]
    y = [
        times(x[:, pixel_rows, pixel_columns].reshape(len(x), -1), w[tap_rows, tap_columns])
        for pixel_rows, tap_rows in rows
        for pixel_columns, tap_columns in columns
    ]
    return jnp.stack(y, axis=1).reshape(len(x), down.outputs, across.outputs, -1)


def _by_taps(x: Array, w: Array, down: Window, across: Window) -> Array:
    """Multiply the whole image by every tap, and then shift the products into place and add them.

    Shifting the products, not the image, copies less if there are fewer channels after than before.
    """
    products = times(x, jnp.moveaxis(w, 2, 0))  # (n, H, W, taps * C')
    channels = w.shape[3]
    shifted = shifts(products, down, across, stride=1, fill=0)
    terms = [each[..., tap * channels : (tap + 1) * channels] for tap, each in enumerate(shifted)]
    return reduce(jnp.add, terms)


def convolve(x: Array, w: Array, side: int, stride: int = 1) -> Array:
    """Slide a kernel over images x (n, H, W, C), with "SAME" padding, to give (n, H', W', C').

    Of the kernel's side x side taps, w (taps, taps, C, C') holds just the live ones.

    >>> convolve(jnp.ones((1, 1, 3, 1)), jnp.ones((1, 3, 1, 1)), side=3).ravel().tolist()
    [2.0, 3.0, 2.0]
    """
    down, across = (live_window(size, side, stride) for size in x.shape[1:3])
    if is_accelerated() or side > 3:  # patches of a large kernel cost more than they save
        padding = [(window.before, window.after) for window in (down, across)]
        return jax.lax.conv_general_dilated(
            x, w, (stride, stride), padding, dimension_numbers=_LAYOUT
        )
    if down.outputs * across.outputs <= 4:  # the patches would be mostly padding
        return _by_pixels(x, w, down, across, stride)
    if stride == 1 and w.shape[3] < w.shape[2]:
        return _by_taps(x, w, down, across)
    patches = jnp.concatenate(shifts(x, down, across, stride, 0), axis=-1)  # a row for each output
    return times(patches, w)


def max_pool(x: Array, side: int, stride: int) -> Array:
    """Return the largest value in each window of images (n, H, W, C), with "SAME" padding."""
    if is_accelerated():
        return hk.max_pool(x, (1, side, side, 1), (1, stride, stride, 1), "SAME")
    down, across = (live_window(size, side, stride) for size in x.shape[1:3])
    return reduce(jnp.maximum, shifts(x, down, across, stride, -jnp.inf))


def extremes(values: Sequence[Array]) -> tuple[Array, Array]:
    """Return the lowest and the highest: swish falls and then rises, so it is largest at one."""
    return reduce(jnp.minimum, values), reduce(jnp.maximum, values)


def _even_sides(x: Array) -> Array:
    """Cut an odd last row or column from images (n, H, W, C)."""
    _, h, w, _ = x.shape
    return x[:, : h // 2 * 2, : w // 2 * 2]


def _corners(blocks: Array) -> list[Array]:
    """Return the four pixels of each block (n, H/2, 2, W/2, 2, C)."""
    return [blocks[:, :, i, :, j] for i in (0, 1) for j in (0, 1)]


@jax.custom_jvp
def _winner(blocks: Array, b: Array) -> Array:
    """Return the y of each block (n, H/2, 2, W/2, 2, C) that has the largest swish(y + b)."""
    low, high = extremes(_corners(blocks))
    return jnp.where(swish(high + b) >= swish(low + b), high, low)


@_winner.defjvp
def _winner_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    """The winner moves as its own pixel does. Equal winners share, as they do in `jnp.max`."""
    blocks, b = primals
    d_blocks, _ = tangents
    y = _winner(blocks, b)
    ties = sum((corner == y).astype(y.dtype) for corner in _corners(blocks))
    return y, jnp.where(blocks == y[:, :, None, :, None], d_blocks, 0).sum(axis=(2, 4)) / ties


def swish_and_pool(y: Array, b: Array) -> Array:
    """Return the largest swish(y + b) in each 2 x 2 block of y (n, H, W, C). Odd ends are cut.

    Finding each winner first spares three quarters of the swishes' gradients.

    >>> y = jnp.array([[-9.0, -1.0], [-2.0, -3.0]]).reshape(1, 2, 2, 1)
    >>> bool(swish_and_pool(y, jnp.zeros(1)).item() == swish(y).max())
    True
    """
    n, h, w, c = y.shape
    blocks = _even_sides(y).reshape(n, h // 2, 2, w // 2, 2, c)
    return swish(_winner(blocks, b) + b)


def _sandwich(M: Sequence[Sequence[int]], X: Grid) -> Grid:
    """Return M X M^T, for a matrix M of 0, 1 and -1."""

    def times_transpose(X: Grid) -> Grid:  # M X^T
        terms = [[[m * x for m, x in zip(a, b, strict=True) if m] for b in X] for a in M]
        return [[reduce(jnp.add, entry) for entry in row] for row in terms]

    return times_transpose(times_transpose(X))


def _by_winograd(x: Array, w: Array) -> list[Array]:
    """Return A^T [(G w G^T) * (B^T d B)] A for each tile d: 16 multiplications, in place of 36."""
    h = x.shape[1] // 2 - 1
    v = x.shape[2] // 2 - 1
    pairs = x.reshape(len(x), h + 1, 2, v + 1, 2, -1)
    taps = [divmod(tap, 2) for tap in range(4)]  # which pair, and which pixel of it
    d = [[pairs[:, i : i + h, a, j : j + v, b] for j, b in taps] for i, a in taps]
    U = jnp.einsum("ai,bj,ijcd->abcd", _G, _G, w)
    V = _sandwich(_BT, d)
    products = [[times(V[i][j], U[i, j]) for j in range(4)] for i in range(4)]
    return [y for row in _sandwich(_AT, products) for y in row]


def convolve_tiles(x: Array, w: Array) -> list[Array]:
    """Convolve x (n, H, W, C) with w (3, 3, C, C'), and return the 2 x 2 blocks' four corners.

    Each is (n, H/2, W/2, C'). The padding is "SAME", and an odd last row or column is left out.
    A block needs one 4 x 4 tile of x. This is the quickest way to predict; its gradient is slow.

    >>> [y.item() for y in convolve_tiles(jnp.ones((1, 3, 3, 1)), jnp.ones((3, 3, 1, 1)))]
    [4.0, 6.0, 6.0, 9.0]
    """
    x = jnp.pad(x, ((0, 0), (1, 1 - x.shape[1] % 2), (1, 1 - x.shape[2] % 2), (0, 0)))
    if x.shape[3] >= 8:  # with fewer channels, Winograd's additions cost more than they save
        return _by_winograd(x, w)
    # Put the kernel in each corner of a 4 x 4 one, and slide all four from tile to tile.
    corners = [jnp.pad(w, ((i, 1 - i), (j, 1 - j), (0, 0), (0, 0))) for i in (0, 1) for j in (0, 1)]
    wide = jnp.concatenate(corners, axis=-1)
    y = jax.lax.conv_general_dilated(x, wide, (2, 2), "VALID", dimension_numbers=_LAYOUT)
    return jnp.split(y, 4, axis=-1)
