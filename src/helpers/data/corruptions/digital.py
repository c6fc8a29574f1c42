"""Changes that software makes: to colour, to resolution and to geometry."""

import io
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from .pixels import CIFAR_SIDE, Floats, pick, to_bytes


def brightness(x: Floats, c: float) -> Floats:
    """Add c to HSV's value V = max(R, G, B), up to 1.

    With hue and saturation fixed, all channels are proportional to V. Black turns grey.
    """
    v = x.max(axis=-1, keepdims=True)
    proportions = np.divide(x, v, out=np.ones_like(x), where=v > 0)
    return proportions * np.minimum(v + c, 1)


def contrast(x: Floats, c: float) -> Floats:
    """Return m + c (x − m), where m is the mean of each channel of each image."""
    m = x.mean(axis=(1, 2), keepdims=True)
    return m + c * (x - m)


def saturate(x: Floats, a: float, b: float) -> Floats:
    """Replace HSV's saturation S = (max − min) / max by a S + b, up to 1.

    Each channel is V (1 − S h), where V = max and h in [0, 1] depends on the hue alone. HSV gives
    grey pixels the hue of red, so b > 0 tints them. Images with one channel are left as they are.
    """
    if x.shape[-1] == 1:
        return x
    v = x.max(axis=-1, keepdims=True)
    chroma = v - x.min(axis=-1, keepdims=True)
    s = np.divide(chroma, v, out=np.zeros_like(v), where=v > 0)
    h = np.divide(v - x, chroma, out=np.full_like(x, (0, 1, 1)), where=chroma > 0)
    return v * (1 - np.minimum(a * s + b, 1) * h)


def jpeg_compression(x: Floats, quality: int) -> Floats:
    """Save each image as a JPEG of the given quality, and read it back."""

    def round_trip(image: Image.Image) -> Image.Image:
        file = io.BytesIO()
        image.save(file, "JPEG", quality=quality)
        return Image.open(file)

    return _with_pillow(round_trip, x)


def pixelate(x: Floats, kept: int) -> Floats:
    """Shrink to `kept` pixels in every 32, by averaging, and enlarge back in blocks."""
    _, height, width, _ = x.shape
    small = (width * kept // CIFAR_SIDE, height * kept // CIFAR_SIDE)
    box = Image.Resampling.BOX
    return _with_pillow(lambda image: image.resize(small, box).resize((width, height), box), x)


def _with_pillow(change: Callable[[Image.Image], Image.Image], x: Floats) -> Floats:
    """Apply a Pillow operation to each image in turn, since Pillow has no batches."""
    images = to_bytes(x[..., 0] if x.shape[-1] == 1 else x)
    changed = [np.asarray(change(Image.fromarray(image))) for image in images]
    return np.reshape(changed, x.shape) / 255


def elastic_transform(
    x: Floats, amplitude: float, sigma: float, jitter: float, *, rng: Generator
) -> Floats:
    """Warp by a random affine map, then ripple by a smooth random displacement.

    The affine map moves three control points by up to `jitter` 32nds of the shorter side in each
    coordinate. The displacement is `amplitude` times U(−1, 1) noise smoothed over σ pixels.
    """
    n, height, width, _ = x.shape
    unit = min(height, width) / CIFAR_SIDE
    points = np.array([height, width]) / 2 + unit * np.array([(10, 10), (-10, 10), (-10, -10)])
    x = warp_affine(x, points, points + unit * rng.uniform(-jitter, jitter, (n, 3, 2)))
    if amplitude == 0:
        return x

    noise = rng.uniform(-1, 1, (2, n, height, width))
    dr, dc = amplitude * ndimage.gaussian_filter(noise, sigma, truncate=3, axes=(2, 3))
    rows, columns = np.indices((height, width))
    return bilinear(x, rows + dr, columns + dc, repeat_edge=True)


def warp_affine(x: Floats, old: Floats, new: Floats) -> Floats:
    """Move three (row, column) points from `old`, (3, 2), to their places in `new`, (n, 3, 2)."""
    _, height, width, _ = x.shape
    # Each output pixel asks where it came from, so fit the inverse map: [new, 1] A = old.
    inverse = np.linalg.solve(np.insert(new, 2, 1, axis=-1), old)
    grid = np.insert(np.indices((height, width), dtype=float), 2, 1, axis=0)
    rows, columns = np.tensordot(inverse.T, grid, axes=(1, 0))
    return bilinear(x, rows, columns, repeat_edge=False)


def bilinear(x: Floats, rows: Floats, columns: Floats, *, repeat_edge: bool) -> Floats:
    """Read the images at fractional positions, each of shape (n, H, W).

    Past its border, a line a b c continues as c b a if `repeat_edge`, and otherwise as b a.
    """

    def neighbours(position: Floats, side: int) -> tuple[np.ndarray, np.ndarray, Floats]:
        line = np.arange(side)
        period = np.concatenate([line, line[::-1] if repeat_edge else line[-2:0:-1]])
        below = np.floor(position).astype(int)
        fraction = (position - below)[..., None]
        return period.take(below, mode="wrap"), period.take(below + 1, mode="wrap"), fraction

    top, bottom, s = neighbours(rows, x.shape[1])
    left, right, t = neighbours(columns, x.shape[2])
    upper = (1 - t) * pick(x, top, left) + t * pick(x, top, right)
    lower = (1 - t) * pick(x, bottom, left) + t * pick(x, bottom, right)
    return (1 - s) * upper + s * lower
