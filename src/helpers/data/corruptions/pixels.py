"""Operations on pixels that several families of corruptions share."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

Floats = NDArray[np.floating]
Bytes = NDArray[np.uint8]

CIFAR_SIDE = 32  # the side, in pixels, for which the severities were chosen
ROUND_OFF = 1e-9  # far above float64's error on a grey level, far below anything visible


def to_bytes(x: Floats) -> Bytes:
    """Clip to [0, 1], scale to [0, 255] and truncate: CIFAR-10-C does not round."""
    # Without the nudge, blurring a flat 128 could give 127.999..., which truncates to 127.
    return (255 * np.clip(x, 0, 1) + ROUND_OFF).astype(np.uint8)


def luma(x: Floats) -> Floats:
    """Return the grey level Y = 0.299 R + 0.587 G + 0.114 B, as (..., C) -> (..., 1)."""
    if x.shape[-1] == 1:
        return x
    return (x @ np.array([0.299, 0.587, 0.114]))[..., None]


def match_channels(rgb: Floats, x: Floats) -> Floats:
    """Return the colours `rgb`, of shape (..., 3), turned grey if the images `x` are grey."""
    return luma(rgb) if x.shape[-1] == 1 else rgb


def smooth(x: Floats, sigma: float) -> Floats:
    """Apply a Gaussian filter to axes 1 and 2, the rows and columns, repeating the edge pixels."""
    return ndimage.gaussian_filter(x, sigma, mode="nearest", axes=(1, 2))


def pick(x: Floats, rows: NDArray[np.integer], columns: NDArray[np.integer]) -> Floats:
    """Return out[i, r, c] = x[i, rows[i, r, c], columns[i, r, c]], for x of shape (n, H, W, C)."""
    n, height, width, channels = x.shape
    image = np.arange(n)[:, None, None]
    # One flat index is several times faster than three separate ones.
    return x.reshape(-1, channels).take((image * height + rows) * width + columns, axis=0)
