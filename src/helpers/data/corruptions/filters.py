"""Linear filters as matrices.

A filter that treats rows and columns separately maps a plane X to A X Bᵀ. On small images these
two products are several times faster than sliding a window, and the matrices are made only once.
"""

import functools
import math

import numpy as np
from scipy import ndimage

from .pixels import Floats, Levels


def separable(a: Floats, x: Levels, b: Floats) -> Floats:
    """Return A X Bᵀ for each plane X of an array (..., H, W)."""
    return a @ x.astype(float, copy=False) @ b.T


def smooth(x: Levels, sigma: float, mode: str = "nearest", truncate: float = 4) -> Floats:
    """Apply a Gaussian filter to the last two axes. The options are those of `scipy.ndimage`."""
    a, b = (_gaussian_matrix(side, sigma, mode, truncate) for side in x.shape[-2:])
    return separable(a, x, b)


@functools.lru_cache(maxsize=8)
def _gaussian_matrix(side: int, sigma: float, mode: str, truncate: float) -> Floats:
    # A linear filter, applied to the identity, returns its own matrix.
    return ndimage.gaussian_filter1d(np.eye(side), sigma, axis=0, mode=mode, truncate=truncate)


def zoom_matrix(side: int, z: float) -> Floats:
    """Return the (side, side) matrix that crops a line, stretches it by z and trims the excess."""
    cropped = math.ceil(side / z)
    stretched = round(cropped * z)
    kept = (stretched - side) // 2 + np.arange(side)
    source = (side - cropped) // 2 + kept * (cropped - 1) / (stretched - 1)
    # Linear interpolation weights each pixel by a tent centred on the point that is read.
    return np.maximum(0, 1 - np.abs(source[:, None] - np.arange(side)))
