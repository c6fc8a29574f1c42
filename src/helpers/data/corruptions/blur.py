"""Blurs: each output pixel is a weighted mean of input pixels. Lengths are in pixels."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator
from scipy import ndimage

from .pixels import Floats, pick, smooth, to_bytes


def gaussian_blur(x: Floats, sigma: float) -> Floats:
    """Filter each channel with a Gaussian of standard deviation σ."""
    return smooth(x, sigma)


def defocus_blur(x: Floats, radius: float, sigma: float) -> Floats:
    """Average over a disc, whose rim a 3 × 3 Gaussian softens. Below radius 1 it is one pixel."""
    offsets = np.arange(-int(radius), int(radius) + 1)
    disc = np.hypot(offsets[:, None], offsets) <= radius
    averaged = ndimage.correlate(x, disc[None, :, :, None] / disc.sum(), mode="mirror")
    return ndimage.gaussian_filter(averaged, sigma, radius=1, mode="mirror", axes=(1, 2))


def glass_blur(x: Floats, sigma: float, passes: int, *, rng: Generator) -> Floats:
    """Smooth, let pixels copy random neighbours, and smooth again.

    A pass sets out[r, c] = in[r − a, c − b] with fair coins a, b in {0, 1}, except in the first
    two rows and columns. The authors describe a swap, but CIFAR-10-C was made with this copy.
    """
    n, height, width, _ = x.shape
    rows, columns = np.indices((height, width))
    moves = (rows >= 2) & (columns >= 2)
    x = to_bytes(smooth(x, sigma)) / 255
    for _ in range(passes):
        a, b = moves & rng.integers(2, size=(2, n, height, width), dtype=bool)
        x = pick(x, rows - a, columns - b)
    return smooth(x, sigma)


def motion_blur(x: Floats, radius: int, sigma: float, *, rng: Generator) -> Floats:
    """Streak each image in its own direction, within 45° of the horizontal."""
    return streak(x, radius, sigma, degrees=rng.uniform(-45, 45, len(x)))


def streak(x: Floats, radius: int, sigma: float, degrees: Floats) -> Floats:
    """Blur one-sidedly along the angles θ in `degrees`, of shape (n,), and round to 8 bits.

    out[r, c] = Σ w_i in[r + i sin θ, c + i cos θ] over i = 0, ..., 2 radius, with weights
    w_i ∝ exp(−i² / 2σ²). Offsets are rounded to whole pixels and the edge pixels repeat.
    """
    n, height, width, _ = x.shape
    reach = 2 * radius
    weights = np.exp(-0.5 * (np.arange(reach + 1) / sigma) ** 2)
    theta = np.deg2rad(degrees)
    direction = np.stack([np.sin(theta), np.cos(theta)])

    padded = np.pad(x, [(0, 0), (reach, reach), (reach, reach), (0, 0)], mode="edge")
    # A view, not a copy: shifted[i, reach + dr, reach + dc] is image i read at an offset (dr, dc).
    shifted = np.moveaxis(sliding_window_view(padded, (height, width), axis=(1, 2)), 3, -1)
    total = np.zeros_like(x)
    for i, weight in enumerate(weights / weights.sum()):
        dr, dc = np.ceil(i * direction - 0.5).astype(int)
        total += weight * shifted[np.arange(n), reach + dr, reach + dc]
    return np.round(255 * total) / 255


def zoom_blur(x: Floats, largest: float) -> Floats:
    """Average the image with its enlargements by z = 1.00, 1.01, ..., `largest`.

    Sides are rounded to whole pixels, so a zoom that adds less than half a pixel does nothing.
    """
    # Keep `arange`: its 1.25 is a hair too large, so that 26 pixels enlarge to 33 and not to 32,
    # as they do in CIFAR-10-C.
    factors = np.arange(1, largest + 0.005, 0.01)
    planes = np.moveaxis(x, -1, 1).copy()  # (n, C, H, W), contiguous for fast matrix products
    total = planes + sum(zoom(planes, z) for z in factors)
    return np.moveaxis(total, 1, -1) / (1 + len(factors))


def zoom(planes: Floats, z: float) -> Floats:
    """Enlarge the centre of (..., H, W) arrays bilinearly by z ≥ 1, keeping their shape.

    Rows and columns are interpolated separately, so this is the product Z_H X Z_Wᵀ.
    """
    height, width = planes.shape[-2:]
    return _zoom_matrix(height, z) @ planes @ _zoom_matrix(width, z).T


def _zoom_matrix(side: int, z: float) -> Floats:
    """Return the (side, side) matrix that crops a line, stretches it by z and trims the excess."""
    cropped = math.ceil(side / z)
    stretched = round(cropped * z)
    kept = (stretched - side) // 2 + np.arange(side)
    source = (side - cropped) // 2 + kept * (cropped - 1) / (stretched - 1)
    # Linear interpolation weights each pixel by a tent centred on the point that is read.
    return np.maximum(0, 1 - np.abs(source[:, None] - np.arange(side)))
