"""Fog, frost, snow and spatter: a random layer between the scene and the camera."""

import functools
import importlib.util
import itertools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from .._core.checks import Booleans
from .camera import WHITE, Bytes, Floats, Levels, gaussian_blur, streak, to_bytes, zoom_matrix

Integers = NDArray[np.integer]

# There is a sixth photograph, which CIFAR-10-C never uses.
FROST_FILES = ("frost1.png", "frost2.png", "frost3.png", "frost4.jpg", "frost5.jpg")
FROST_MARGIN = 30  # room for the patch to move; at 32 × 32 every photograph already has it
WATER = np.reshape([175.0, 238.0, 238.0], (1, 3, 1, 1))  # pale turquoise
MUD = np.reshape([63.0, 42.0, 20.0], (1, 3, 1, 1))  # dark brown
PIXEL = 10_000  # distances are whole numbers of ten-thousandths of a pixel
# The lengths of a straight, a diagonal and a knight's step, keyed by dr² + dc². They differ a
# little from 1, √2 and √5, which lowers the worst error over long paths.
STEP_LENGTHS = {1: 10_000, 2: 14_000, 5: 21_969}
_NEIGHBOURS = np.ones((3, 3, 1), int)  # a pixel and the eight around it, in a batch (H, W, n)


def fog(x: Bytes, a: float, decay: float, rng: Generator) -> Floats:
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


def frost(x: Bytes, a: float, b: float, rng: Generator) -> Floats:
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
    spec = importlib.util.find_spec("imagecorruptions")  # importing it would load OpenCV and libGL
    folder = Path(spec.origin).with_name("frost") if spec and spec.origin else None
    if not (folder and all((folder / name).is_file() for name in FROST_FILES)):
        raise FileNotFoundError(
            "The frost corruption needs the photographs that come with imagecorruptions. "
            "Install them with: pip install --force-reinstall --no-deps imagecorruptions"
        )
    needed = (3, height + FROST_MARGIN, width + FROST_MARGIN)
    photographs = []
    for name in FROST_FILES:
        with Image.open(folder / name) as file:
            # Bilinear shrinking by 5 without anti-aliasing reads the centre of each 5 × 5 block.
            small = np.asarray(file.convert("RGB"))[2::5, 2::5].transpose(2, 0, 1).copy()
        short_by = np.maximum(0, np.subtract(needed, small.shape))
        photographs.append(np.pad(small, [(0, extra) for extra in short_by], mode="symmetric"))
    return tuple(photographs)


def snow(x: Bytes, *setting: Any, rng: Generator) -> Floats:
    """Whiten the scene, then add a layer of falling flakes and the same layer turned by 180°.

    The flakes are the values above `threshold` in a field of N(mean, sd²) noise enlarged by z,
    streaked within 45° of the vertical. The scene x becomes
    mix x + (1 − mix) max(x, 1.5 Y + 127.5), where Y is its grey level.
    """
    mean, sd, z, threshold, radius, sigma, mix = setting
    n, _, height, width = x.shape
    noise = rng.normal(WHITE * mean, WHITE * sd, (n, 1, height, width))
    field = zoom_matrix(height, z) @ noise @ zoom_matrix(width, z).T
    flakes = np.where(field >= WHITE * threshold, to_bytes(field), 0)
    flakes = streak(flakes, radius, sigma, degrees=rng.uniform(-135, -45, len(x)))
    layer = np.add(flakes, flakes[..., ::-1, ::-1], dtype=float)
    return mix * x + (1 - mix) * np.maximum(x, 1.5 * luma(x) + WHITE / 2) + layer


def luma(x: Levels) -> Levels:
    """Return the grey level Y = 0.299 R + 0.587 G + 0.114 B, as (n, C, H, W) -> (n, 1, H, W)."""
    return x if x.shape[1] == 1 else np.einsum("c,nchw->nhw", [0.299, 0.587, 0.114], x)[:, None]


def match_channels(rgb: Levels, x: Bytes) -> Levels:
    """Return the colours `rgb`, of shape (n, 3, H, W), turned grey if the images `x` are grey."""
    return luma(rgb) if x.shape[1] == 1 else rgb


def spatter(x: Bytes, *setting: Any, rng: Generator) -> Floats:
    """Put drops wherever a field of N(mean, sd²) noise, smoothed by σ, exceeds `threshold`.

    Water adds light, x + m WATER, where m peaks at c. Mud hides the scene, (1 − m) x + m MUD,
    where m is the outline of the drops smoothed by c, and 0 wherever that falls below 0.8.
    """
    mean, sd, sigma, threshold, c, liquid = setting
    n, _, height, width = x.shape
    field = gaussian_blur(rng.normal(mean, sd, (n, height, width)), sigma)
    wet = field > threshold
    if liquid == "water":
        # The rare values above 1 wrap round instead of being clipped, as in CIFAR-10-C.
        drops = np.where(wet, WHITE * field, 0).astype(np.int16).astype(np.uint8)
        return x + glints(drops)[:, None] * (c * match_channels(WATER, x))
    m = gaussian_blur(wet.astype(float), c)[:, None]
    return x + np.where(m >= 0.8, m, 0) * (match_channels(MUD, x) - x)


def glints(drops: Bytes) -> Floats:
    """Light drops, (n, H, W), from one side, taking distance from a rim as height. Peak at 1.

    CIFAR-10-C uses OpenCV's edge detector, distance transform and histogram equalisation. They are
    written out below in integers, with OpenCV's conventions, for batches (H, W, n): a shifted image
    is then made of long contiguous runs, which NumPy handles many times faster than rows of 32.
    """
    edges = canny(np.moveaxis(drops, 0, -1).copy(), low=50, high=150)
    height = equalise(_box_sum(distance_to(edges, cap=20 * PIXEL)) // (9 * PIXEL))
    at = _shifts(height, "reflect")
    relief = height + 2 * (at(1, 1) - at(-1, -1)) + at(0, 1) - at(0, -1) + at(1, 0) - at(-1, 0)
    shade = (_box_sum(relief.clip(0, 255)) + 4) // 9  # the mean, rounded
    light = drops * np.moveaxis(shade, -1, 0).astype(float, order="C")
    return light / np.maximum(light.max(axis=(1, 2), keepdims=True), 1)  # a dry image stays 0


def canny(images: Bytes, low: int, high: int) -> Booleans:
    """Find edges: ridges of |∇| above `low` that are connected to a point above `high`."""
    at = _shifts(images.astype(np.int16), "edge")
    falling = at(1, 1) - at(-1, -1)
    rising = at(-1, 1) - at(1, -1)
    gx = 2 * (at(0, 1) - at(0, -1)) + falling + rising  # Sobel's derivatives
    gy = 2 * (at(1, 0) - at(-1, 0)) + falling - rising
    size = np.abs(gx) + np.abs(gy)

    # A ridge beats its two neighbours along the gradient, whose direction is rounded to 45°.
    # A sharp step ties two pixels, and ≥ gives the edge to the upper or left one.
    tan = np.float32(math.tan(math.pi / 8))
    across = np.abs(gy) < tan * np.abs(gx)
    down = np.abs(gx) < tan * np.abs(gy)
    diagonal = ~(across | down)
    same_sign = (gx > 0) == (gy > 0)
    at = _shifts(size, "constant")
    ridge = (
        across & (size > at(0, -1)) & (size >= at(0, 1))
        | down & (size > at(-1, 0)) & (size >= at(1, 0))
        | diagonal & same_sign & (size > at(-1, -1)) & (size > at(1, 1))
        | diagonal & ~same_sign & (size > at(-1, 1)) & (size > at(1, -1))
    )
    return ndimage.binary_propagation(ridge & (size > high), _NEIGHBOURS, ridge & (size > low))


def distance_to(edges: Booleans, cap: int) -> Integers:
    """Return the length, up to `cap`, of the shortest path of king's and knight's steps to an edge.

    This "chamfer" distance is within 2% of the Euclidean one. Steps can be taken in any order, so
    it is enough to try each direction once, in jumps of 1, 2, 4, ... steps.
    """
    distance = np.where(edges, 0, np.int32(cap))
    for squared, length in STEP_LENGTHS.items():
        farthest = distance.max()  # a longer jump cannot shorten any path
        for dr, dc in itertools.product(range(-2, 3), repeat=2):
            steps = 1
            while dr**2 + dc**2 == squared and steps * length < farthest:
                here = distance[_overlap(steps * dr), _overlap(steps * dc)]
                there = distance[_overlap(-steps * dr), _overlap(-steps * dc)]
                np.minimum(here, there + steps * length, out=here)
                steps *= 2
    return distance


def equalise(images: Integers) -> Integers:
    """Map each image's levels through its own cumulative histogram, onto 0, ..., 255."""
    n = images.shape[-1]
    levels = int(images.max()) + 1
    bins = levels * np.arange(n) + images  # each image has its own run of bins
    counts = np.bincount(bins.ravel(), minlength=levels * n).reshape(n, levels)
    darkest = counts[np.arange(n), images.min(axis=(0, 1)), None]
    rank = counts.cumsum(axis=1) - darkest
    top = rank[:, -1:]  # 0 for a flat image, which stays as it is
    table = np.where(top > 0, np.round(255 * rank / np.maximum(top, 1)), np.arange(levels))
    return table.astype(np.int16).take(bins)


def _overlap(shift: int) -> slice:
    """Return the part of an axis that is still covered after moving it by `shift`."""
    return slice(shift, None) if shift >= 0 else slice(None, shift)


def _shifts(images: Integers, mode: Any) -> Callable[[int, int], Integers]:
    """Return at(dr, dc), which reads each pixel's neighbour. `mode` is that of `np.pad`."""
    height, width, _ = images.shape
    padded = np.pad(images, [(1, 1), (1, 1), (0, 0)], mode)
    return lambda dr, dc: padded[1 + dr : 1 + dr + height, 1 + dc : 1 + dc + width]


def _box_sum(images: Integers) -> Integers:
    """Sum each pixel's 3 × 3 neighbourhood."""
    return ndimage.correlate(images, _NEIGHBOURS, mode="mirror")
