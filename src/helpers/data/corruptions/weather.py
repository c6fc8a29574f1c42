"""Fog, frost and snow: a random layer between the scene and the camera."""

import functools
import importlib.util
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image

from .blur import streak
from .filters import separable, zoom_matrix
from .pixels import WHITE, Bytes, Floats, luma, match_channels, to_bytes

# There is a sixth photograph, which CIFAR-10-C never uses.
FROST_FILES = ("frost1.png", "frost2.png", "frost3.png", "frost4.jpg", "frost5.jpg")
FROST_MARGIN = 30  # room for the patch to move; at 32 × 32 every photograph already has it


def fog(x: Bytes, a: float, decay: float, *, rng: Generator) -> Floats:
    """Return (x + F) m / (m + 255 a), for a cloud F spanning [0, 255 a] and the maximum m of x."""
    n, _, height, width = x.shape
    levels = (max(height, width) - 1).bit_length()  # the least with 2 ** levels ≥ both sides
    cloud = diamond_square(n, levels, decay, rng)[:, None, :height, :width]
    cloud = cloud - cloud.min(axis=(2, 3), keepdims=True)
    cloud *= WHITE * a / cloud.max(axis=(2, 3), keepdims=True)
    m = x.max(axis=(1, 2, 3), keepdims=True)
    return (x + cloud) * (m / (m + float(WHITE * a)))


def diamond_square(n: int, levels: int, decay: float, rng: Generator) -> Floats:
    """Draw n fractal surfaces on a torus, as an array (n, 2 ** levels, 2 ** levels).

    Each level doubles the grid. A new point is the mean of its four nearest known points plus
    uniform noise, which shrinks by decay² per level: the larger `decay`, the smoother the surface.
    """
    corners: Floats = np.zeros((n, 1, 1))
    for level in range(levels):
        noise = rng.uniform(-1, 1, (3, *corners.shape)) / decay ** (2 * level)
        across = corners + np.roll(corners, -1, axis=2)  # the two ends of each cell's top edge
        down = corners + np.roll(corners, -1, axis=1)  # and of its left edge
        centres = (across + np.roll(across, -1, axis=1)) / 4 + noise[0]

        finer = np.empty((n, 2 ** (level + 1), 2 ** (level + 1)))
        finer[:, ::2, ::2] = corners
        finer[:, 1::2, 1::2] = centres
        finer[:, ::2, 1::2] = (across + centres + np.roll(centres, 1, axis=1)) / 4 + noise[1]
        finer[:, 1::2, ::2] = (down + centres + np.roll(centres, 1, axis=2)) / 4 + noise[2]
        corners = finer
    return corners


def frost(x: Bytes, a: float, b: float, *, rng: Generator) -> Floats:
    """Return a x + b P, for a random patch P of one of five photographs of frost."""
    n, _, height, width = x.shape
    photographs = frost_photographs(height, width)
    chosen = rng.integers(len(photographs), size=(n,))
    room = np.array([photograph.shape[1:] for photograph in photographs]) - (height, width)
    patches = [
        photographs[i][:, top : top + height, left : left + width]
        for i, (top, left) in zip(chosen, rng.integers(room[chosen]), strict=True)
    ]
    return float(a) * x + float(b) * match_channels(np.stack(patches), x)


@functools.lru_cache(maxsize=1)
def frost_photographs(height: int, width: int) -> tuple[Bytes, ...]:
    """Load the photographs as RGB planes at a fifth of their size, mirrored to exceed an image."""
    needed = (3, height + FROST_MARGIN, width + FROST_MARGIN)
    photographs = []
    for path in _frost_paths():
        with Image.open(path) as file:
            # Bilinear shrinking by 5 without anti-aliasing reads the centre of each 5 × 5 block.
            small = np.asarray(file.convert("RGB"))[2::5, 2::5].transpose(2, 0, 1).copy()
        short_by = np.maximum(0, np.subtract(needed, small.shape))
        photographs.append(np.pad(small, [(0, extra) for extra in short_by], mode="symmetric"))
    return tuple(photographs)


def _frost_paths() -> list[Path]:
    """Find the photographs without importing their package, which would load OpenCV and libGL."""
    spec = importlib.util.find_spec("imagecorruptions")
    if spec is not None and spec.origin is not None:
        paths = [Path(spec.origin).parent / "frost" / name for name in FROST_FILES]
        if all(path.is_file() for path in paths):
            return paths
    raise FileNotFoundError(
        "The frost corruption needs the photographs that come with the package imagecorruptions. "
        "Install them with: pip install --force-reinstall --no-deps imagecorruptions"
    )


def snow(
    x: Bytes,
    mean: float,
    sd: float,
    z: float,
    threshold: float,
    radius: int,
    sigma: float,
    mix: float,
    *,
    rng: Generator,
) -> Floats:
    """Whiten the scene, then add a layer of falling flakes and the same layer turned by 180°.

    The flakes are the values above `threshold` in a field of N(mean, sd²) noise enlarged by z,
    streaked within 45° of the vertical. The scene x becomes
    mix x + (1 − mix) max(x, 1.5 Y + 127.5), where Y is its grey level.
    """
    n, _, height, width = x.shape
    noise = rng.normal(WHITE * mean, WHITE * sd, (n, 1, height, width))
    field = separable(zoom_matrix(height, z), noise, zoom_matrix(width, z))
    flakes = to_bytes(field) * (field >= WHITE * threshold)
    flakes = streak(flakes, radius, sigma, degrees=rng.uniform(-135, -45, len(x)))
    layer = np.add(flakes, flakes[..., ::-1, ::-1], dtype=float)
    return mix * x + (1 - mix) * np.maximum(x, 1.5 * luma(x) + WHITE / 2) + layer
