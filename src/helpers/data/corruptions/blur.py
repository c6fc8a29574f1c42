"""Blurs: each output pixel is a weighted mean of input pixels. Lengths are in pixels."""

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator
from scipy import ndimage, sparse

from .filters import separable, smooth, zoom_matrix
from .pixels import Bytes, Floats, to_bytes


def gaussian_blur(x: Bytes, sigma: float) -> Floats:
    """Filter each channel with a Gaussian of standard deviation σ."""
    return smooth(x, sigma)


def defocus_blur(x: Bytes, radius: float, sigma: float) -> Floats:
    """Average over a disc, whose rim a 3 × 3 Gaussian softens. Below radius 1 it is one pixel."""
    terms = (separable(a, x, b) for a, b in _disc_matrices(*x.shape[2:], radius, sigma))
    return functools.reduce(np.add, terms)


@functools.lru_cache(maxsize=1)
def _disc_matrices(
    height: int, width: int, radius: float, sigma: float
) -> list[tuple[Floats, Floats]]:
    """Split the soft disc into separable filters (A, B), one for each length of row in it."""

    def matrix(side: int, weights: Floats) -> Floats:
        averaged = ndimage.correlate1d(np.eye(side), weights, axis=0, mode="mirror")
        return ndimage.gaussian_filter1d(averaged, sigma, axis=0, mode="mirror", radius=1)

    offsets = np.arange(-int(radius), int(radius) + 1)
    disc = np.hypot(offsets[:, None], offsets) <= radius
    return [
        (matrix(height, np.all(disc == row, axis=1) / disc.sum()), matrix(width, 1.0 * row))
        for row in np.unique(disc, axis=0)
    ]


def glass_blur(x: Bytes, sigma: float, passes: int, *, rng: Generator) -> Floats:
    """Smooth, let pixels copy random neighbours, and smooth again.

    A pass sets out[r, c] = in[r − a, c − b] with fair coins a, b in {0, 1}, except in the first
    two rows and columns. The authors describe a swap, but CIFAR-10-C was made with this copy.
    """
    n, _, height, width = x.shape
    moves = np.all(np.indices((height, width)) >= 2, axis=0)
    x = to_bytes(smooth(x, sigma))
    for _ in range(passes):
        a, b = moves & rng.integers(2, size=(2, n, 1, height, width), dtype=bool)
        above = np.roll(x, 1, axis=2)
        x = _choose(a, _choose(b, np.roll(above, 1, 3), above), _choose(b, np.roll(x, 1, 3), x))
    return smooth(x, sigma)


def _choose(coin: np.ndarray, heads: Bytes, tails: Bytes) -> Bytes:
    """Return `np.where(coin, heads, tails)` without a branch, which random coins make slow."""
    return coin * heads + ~coin * tails


def motion_blur(x: Bytes, radius: int, sigma: float, *, rng: Generator) -> Bytes:
    """Streak each image in its own direction, within 45° of the horizontal."""
    return streak(x, radius, sigma, degrees=rng.uniform(-45, 45, len(x)))


def streak(x: Bytes, radius: int, sigma: float, degrees: Floats) -> Bytes:
    """Blur one-sidedly along the angles θ in `degrees`, of shape (n,), and round to 8 bits.

    out[r, c] = Σ w_i in[r + i sin θ, c + i cos θ] over i = 0, ..., 2 radius, with weights
    w_i ∝ exp(−i² / 2σ²). Offsets are rounded to whole pixels and the edge pixels repeat.
    """
    steps = np.arange(2 * radius + 1)
    weights = np.exp(-0.5 * (steps / sigma) ** 2)
    theta = np.deg2rad(degrees)[:, None]
    offsets = np.ceil(steps * np.stack([np.sin(theta), np.cos(theta)]) - 0.5).astype(int)
    before, after = -offsets.min(axis=(1, 2)), offsets.max(axis=(1, 2))

    padded = np.pad(x, [(0, 0), (0, 0), *zip(before, after, strict=True)], mode="edge")
    windows = sliding_window_view(padded, x.shape[2:], axis=(2, 3))  # every shift, as a view
    tops, lefts = offsets + before[:, None, None]
    shifted = windows[np.arange(len(x))[:, None], :, tops, lefts]  # (n, steps, C, H, W)
    total = np.einsum("i,nichw->nchw", weights / weights.sum(), shifted)
    return np.rint(total).astype(np.uint8)


def zoom_blur(x: Bytes, largest: float) -> Floats:
    """Average the image with its enlargements by z = 1.00, 1.01, ..., `largest`.

    Sides are rounded to whole pixels, so a zoom that adds less than half a pixel does nothing.
    """
    height, width = x.shape[2:]
    columns = x.reshape(-1, height * width).T.astype(float, order="C")  # one for each plane
    return (_mean_zoom(height, width, largest) @ columns).T.reshape(x.shape)


@functools.lru_cache(maxsize=1)
def _mean_zoom(height: int, width: int, largest: float) -> sparse.csr_array:
    """Return the whole of `zoom_blur` as one sparse matrix that acts on a flattened plane.

    One zoom is A X Bᵀ, or A ⊗ B after flattening. The zooms read nearly the same pixels, so
    their mean costs little more than one of them.
    """
    # Keep `arange`: its 1.25 is a hair too large, so that 26 pixels enlarge to 33 and not to 32,
    # as they do in CIFAR-10-C.
    factors = [1, *np.arange(1, largest + 0.005, 0.01)]
    pairs = ([sparse.coo_array(zoom_matrix(side, z)) for side in (height, width)] for z in factors)
    return sum(sparse.kron(a, b, format="csr") for a, b in pairs) / len(factors)
