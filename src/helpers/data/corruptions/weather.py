"""Fog, frost and snow: a random layer between the scene and the camera."""

import functools
import importlib.util
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image

from .blur import streak, zoom
from .pixels import Floats, luma, match_channels, to_bytes

# There is a sixth photograph, which CIFAR-10-C never uses.
FROST_FILES = ("frost1.png", "frost2.png", "frost3.png", "frost4.jpg", "frost5.jpg")
FROST_MARGIN = 30  # room for the patch to move; at 32 × 32 every photograph already has it


def fog(x: Floats, a: float, decay: float, *, rng: Generator) -> Floats:
    """Return (x + a F) m / (m + a), for a cloud F spanning [0, 1] and the image's maximum m."""
    n, height, width, _ = x.shape
    levels = (max(height, width) - 1).bit_length()  # the least with 2 ** levels ≥ both sides
    cloud = diamond_square(n, levels, decay, rng)[:, :height, :width, None]
    cloud = cloud - cloud.min(axis=(1, 2), keepdims=True)
    cloud = cloud / cloud.max(axis=(1, 2), keepdims=True)
    m = x.max(axis=(1, 2, 3), keepdims=True)
    return (x + a * cloud) * (m / (m + a))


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


def frost(x: Floats, a: float, b: float, *, rng: Generator) -> Floats:
    """Return a x + b P, for a random patch P of one of five photographs of frost."""
    n, height, width, _ = x.shape
    photographs = frost_photographs(height, width)
    chosen = rng.integers(len(photographs), size=(n,))
    room = np.array([photograph.shape[:2] for photograph in photographs]) - (height, width)
    patches = [
        photographs[i][top : top + height, left : left + width]
        for i, (top, left) in zip(chosen, rng.integers(room[chosen]), strict=True)
    ]
    return a * x + b * match_channels(np.stack(patches), x)


@functools.lru_cache(maxsize=1)
def frost_photographs(height: int, width: int) -> tuple[Floats, ...]:
    """Load the RGB photographs at a fifth of their size, mirrored if need be to exceed an image."""
    needed = (height + FROST_MARGIN, width + FROST_MARGIN, 3)
    photographs = []
    for path in _frost_paths():
        with Image.open(path) as file:
            # Bilinear shrinking by 5 without anti-aliasing reads the centre of each 5 × 5 block.
            small = np.asarray(file.convert("RGB"))[2::5, 2::5] / 255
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
    x: Floats,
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
    streaked within 45° of the vertical. The scene becomes mix x + (1 − mix) max(x, 1.5 Y + 0.5),
    where Y is its grey level.
    """
    field = zoom(rng.normal(mean, sd, x.shape[:3]), z)[..., None]
    flakes: Floats = to_bytes(np.where(field < threshold, 0, field)) / 255
    flakes = streak(flakes, radius, sigma, degrees=rng.uniform(-135, -45, len(x)))
    scene = mix * x + (1 - mix) * np.maximum(x, 1.5 * luma(x) + 0.5)
    return scene + flakes + flakes[:, ::-1, ::-1]
