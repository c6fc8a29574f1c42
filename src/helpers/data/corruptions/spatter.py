"""Drops of water or mud on the lens.

CIFAR-10-C shades its water with OpenCV's edge detector, distance transform and histogram
equalisation. They are written out here for batches of shape (n, H, W), with OpenCV's conventions.
"""

import itertools
import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

from .pixels import ROUND_OFF, Bytes, Floats, match_channels, smooth

WATER = np.array([175, 238, 238]) / 255  # pale turquoise
MUD = np.array([63, 42, 20]) / 255  # dark brown

SOBEL = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
EMBOSS = np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]])
# The lengths of a straight, a diagonal and a knight's step, keyed by dr² + dc². They differ a
# little from 1, √2 and √5, which lowers the worst error over long paths.
STEP_LENGTHS = {1: 1.0, 2: 1.4, 5: 2.1969}


def spatter(
    x: Floats,
    mean: float,
    sd: float,
    sigma: float,
    threshold: float,
    c: float,
    liquid: str,
    *,
    rng: Generator,
) -> Floats:
    """Put drops wherever a field of N(mean, sd²) noise, smoothed by σ, exceeds `threshold`.

    Water adds light, x + m WATER, where m peaks at c. Mud hides the scene, (1 − m) x + m MUD,
    where m is the outline of the drops smoothed by c, and 0 wherever that falls below 0.8.
    """
    field = smooth(rng.normal(mean, sd, x.shape[:3]), sigma)
    wet = field > threshold
    if liquid == "water":
        # The rare values above 1 wrap round instead of being clipped, as in CIFAR-10-C.
        drops = (255 * wet * field % 256).astype(np.uint8)
        m = c * glints(drops)[..., None]
        return x + m * match_channels(WATER, x)
    m = smooth(wet.astype(float), c)[..., None]
    m = np.where(m < 0.8, 0, m)
    return (1 - m) * x + m * match_channels(MUD, x)


def glints(drops: Bytes) -> Floats:
    """Light the drops from one side, taking distance from a rim as height. The peak is 1."""
    distance = distance_to(canny(drops, low=50, high=150), cap=20)
    height = equalise((_box_blur(distance) + ROUND_OFF).astype(np.uint8))
    relief = np.clip(ndimage.correlate(height, EMBOSS[None], mode="mirror"), 0, 255)
    light = drops * np.round(_box_blur(relief))
    return light / np.maximum(light.max(axis=(1, 2), keepdims=True), 1)  # a dry image stays 0


def canny(images: Bytes, low: float, high: float) -> NDArray[np.bool_]:
    """Find edges: ridges of |∇| above `low` that are connected to a point above `high`."""
    gx = ndimage.correlate(images, SOBEL[None], output=np.int16, mode="nearest")
    gy = ndimage.correlate(images, SOBEL.T[None], output=np.int16, mode="nearest")
    size = np.abs(gx) + np.abs(gy)
    padded = np.pad(size, [(0, 0), (1, 1), (1, 1)])

    def at(dr: int, dc: int) -> NDArray[np.int16]:
        return np.roll(padded, (-dr, -dc), axis=(1, 2))[:, 1:-1, 1:-1]

    # A ridge beats its two neighbours along the gradient, whose direction is rounded to 45°.
    # A sharp step ties two pixels, and ≥ gives the edge to the upper or left one.
    tan = math.tan(math.pi / 8)
    ridge = np.select(
        [np.abs(gy) < tan * np.abs(gx), np.abs(gx) < tan * np.abs(gy), (gx > 0) == (gy > 0)],
        [
            (size > at(0, -1)) & (size >= at(0, 1)),
            (size > at(-1, 0)) & (size >= at(1, 0)),
            (size > at(-1, -1)) & (size > at(1, 1)),
        ],
        default=(size > at(-1, 1)) & (size > at(1, -1)),
    )
    within_image = np.zeros((3, 3, 3), dtype=bool)
    within_image[1] = True
    curves, _ = ndimage.label(ridge & (size > low), structure=within_image)
    return np.isin(curves, curves[ridge & (size > high)])


def distance_to(edges: NDArray[np.bool_], cap: int) -> Floats:
    """Return the length, up to `cap`, of the shortest path of king's and knight's steps to an edge.

    This "chamfer" distance is within 2% of the Euclidean one. Steps can be taken in any order, so
    it is enough to try each direction once, in jumps of 1, 2, 4, ... steps.
    """
    # The batch goes last, so that every slice below is made of long contiguous runs.
    distance = np.where(np.moveaxis(edges, 0, -1).copy(), 0.0, cap)
    for dr, dc in itertools.product(range(-2, 3), repeat=2):
        length = STEP_LENGTHS.get(dr**2 + dc**2, math.inf)
        steps = 1
        while steps * length < cap:
            here = distance[_overlap(steps * dr), _overlap(steps * dc)]
            there = distance[_overlap(-steps * dr), _overlap(-steps * dc)]
            np.minimum(here, there + steps * length, out=here)
            steps *= 2
    return np.moveaxis(distance, -1, 0)


def equalise(images: Bytes) -> Floats:
    """Map each image's levels through its own cumulative histogram, onto 0, ..., 255."""
    n = len(images)
    bins = 256 * np.arange(n)[:, None, None] + images  # 256 bins for each image
    counts = np.bincount(bins.ravel(), minlength=256 * n).reshape(n, 256)
    rank = counts.cumsum(axis=1).take(bins)
    rank -= rank.min(axis=(1, 2), keepdims=True)
    top = rank.max(axis=(1, 2), keepdims=True)
    return np.where(top > 0, np.round(255 * rank / np.maximum(top, 1)), images)  # flat: unchanged


def _overlap(shift: int) -> slice:
    """Return the part of an axis that is still covered after moving it by `shift`."""
    return slice(shift, None) if shift >= 0 else slice(None, shift)


def _box_blur(images: Floats) -> Floats:
    return ndimage.uniform_filter(images, 3, mode="mirror", axes=(1, 2))
