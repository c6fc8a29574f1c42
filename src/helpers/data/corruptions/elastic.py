"""Changes of geometry: each output pixel is read from a nearby point of the input."""

import numpy as np
from numpy.random import Generator

from .filters import smooth
from .pixels import CIFAR_SIDE, Bytes, Floats, Levels


def elastic_transform(
    x: Bytes, amplitude: float, sigma: float, jitter: float, *, rng: Generator
) -> Floats:
    """Warp by a random affine map, then ripple by a smooth random displacement.

    The affine map moves three control points by up to `jitter` 32nds of the shorter side in each
    coordinate. The displacement is `amplitude` times U(−1, 1) noise smoothed over σ pixels.
    """
    n, _, height, width = x.shape
    unit = min(height, width) / CIFAR_SIDE
    points = np.array([height, width]) / 2 + unit * np.array([(10, 10), (-10, 10), (-10, -10)])
    warped = warp_affine(x, points, points + unit * rng.uniform(-jitter, jitter, (n, 3, 2)))
    if amplitude == 0:
        return warped

    noise = rng.uniform(-amplitude, amplitude, (2, n, height, width))
    dr, dc = smooth(noise, sigma, mode="reflect", truncate=3)
    rows, columns = np.indices((height, width), dtype=float)
    return bilinear(warped, reflect(rows + dr, height), reflect(columns + dc, width))


def warp_affine(x: Levels, old: Floats, new: Floats) -> Floats:
    """Move three (row, column) points from `old`, (3, 2), to their places in `new`, (n, 3, 2)."""
    n, _, height, width = x.shape
    # Each output pixel asks where it came from, so fit the inverse map: [new, 1] A = old.
    inverse = np.linalg.solve(np.insert(new, 2, 1, axis=-1), old)
    grid = np.insert(np.indices((height, width), dtype=float), 2, 1, axis=0).reshape(3, -1)
    rows, columns = (inverse.mT @ grid).swapaxes(0, 1).reshape(2, n, height, width)
    return bilinear(x, mirror(rows, height), mirror(columns, width))


def mirror(position: Floats, side: int) -> Floats:
    """Fold positions into [0, side − 1], as if a line a b c went on as b a."""
    period = 2 * (side - 1)
    return np.abs(position - period * np.rint(position / period))


def reflect(position: Floats, side: int) -> Floats:
    """Fold positions into [0, side − 1], as if a line a b c went on as c b a."""
    return np.clip(mirror(position + 0.5, side + 1) - 0.5, 0, side - 1)


def bilinear(x: Levels, rows: Floats, columns: Floats) -> Floats:
    """Read the images at fractional positions inside them, each of shape (n, H, W)."""
    n, channels, height, width = x.shape
    top, left = np.floor(rows), np.floor(columns)
    s, t = rows - top, columns - left
    # One flat index is several times faster than three separate ones.
    corner = (top * width + left).astype(np.intp) + height * width * np.arange(n)[:, None, None]
    result = np.empty(x.shape)
    for channel in range(channels):
        plane = x[:, channel].astype(float).ravel()
        # A neighbour beyond the border has no weight, so it does not matter which pixel is read.
        a, b, c, d = (plane[i:].take(corner, mode="clip") for i in (0, 1, width, width + 1))
        result[:, channel] = _mix(_mix(a, b, t), _mix(c, d, t), s)
    return result


def _mix(a: Floats, b: Floats, t: Floats) -> Floats:
    """Return a + t (b − a), overwriting b to spare three temporary arrays."""
    b -= a
    b *= t
    b += a
    return b
