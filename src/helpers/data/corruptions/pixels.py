"""The layout of a batch, and the conversions that several families of corruptions share."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Bytes = NDArray[np.uint8]
Levels = NDArray[np.number]  # grey levels of any type, which may lie outside 0 to 255

CIFAR_SIDE = 32  # the side, in pixels, for which the severities were chosen
WHITE = 255
ROUND_OFF = 1e-9  # far above float64's error on a grey level, far below anything visible


def to_planes(images: NDArray[np.integer]) -> Bytes:
    """Copy (n, H, W, C) to (n, C, H, W). NumPy is several times slower on a last axis of 3."""
    return np.moveaxis(images, -1, 1).astype(np.uint8, order="C")


def from_planes(x: Bytes) -> Bytes:
    """Copy (n, C, H, W) to (n, H, W, C), a plane at a time, which is faster than a transpose."""
    return np.stack(list(x.swapaxes(0, 1)), axis=-1)


def to_bytes(x: Levels) -> Bytes:
    """Truncate grey levels and clip them to 0, ..., 255: CIFAR-10-C does not round."""
    if x.dtype.kind == "f":
        # Without the nudge, blurring a flat 128 could give 127.999..., which truncates to 127.
        x = np.add(x, ROUND_OFF, out=np.empty(x.shape, np.int16), casting="unsafe")
    return x.clip(0, WHITE).astype(np.uint8, copy=False)


def luma(x: Levels) -> Levels:
    """Return the grey level Y = 0.299 R + 0.587 G + 0.114 B, as (n, C, H, W) -> (n, 1, H, W)."""
    if x.shape[1] == 1:
        return x
    return np.einsum("c,nchw->nhw", [0.299, 0.587, 0.114], x)[:, None]


def match_channels(rgb: Levels, x: Bytes) -> Levels:
    """Return the colours `rgb`, of shape (n, 3, H, W), turned grey if the images `x` are grey."""
    return luma(rgb) if x.shape[1] == 1 else rgb
