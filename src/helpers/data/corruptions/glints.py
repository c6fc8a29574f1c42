"""The light on drops of water.

CIFAR-10-C shades its water with OpenCV's edge detector, distance transform and histogram
equalisation. They are written out here in integers, with OpenCV's conventions. All but `glints`
take batches of shape (H, W, n): with the batch last, a shifted image is made of long contiguous
runs, which NumPy handles many times faster than rows of 32.
"""

import itertools
import math
from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from .pixels import Bytes, Floats

Integers = NDArray[np.integer]
Mask = NDArray[np.bool_]
Border = Literal["constant", "edge", "reflect"]

PIXEL = 10_000  # distances are whole numbers of ten-thousandths of a pixel
# The lengths of a straight, a diagonal and a knight's step, keyed by dr² + dc². They differ a
# little from 1, √2 and √5, which lowers the worst error over long paths.
STEP_LENGTHS = {1: 10_000, 2: 14_000, 5: 21_969}


def glints(drops: Bytes) -> Floats:
    """Light drops, (n, H, W), from one side, taking distance from a rim as height. Peak at 1."""
    edges = canny(np.moveaxis(drops, 0, -1).copy(), low=50, high=150)
    height = equalise(_box_sum(distance_to(edges, cap=20 * PIXEL)) // (9 * PIXEL))
    at = _shifts(height, "reflect")
    relief = height + 2 * (at(1, 1) - at(-1, -1)) + at(0, 1) - at(0, -1) + at(1, 0) - at(-1, 0)
    shade = (_box_sum(relief.clip(0, 255)) + 4) // 9  # the mean, rounded
    light = drops * np.moveaxis(shade, -1, 0).astype(float, order="C")
    return light / np.maximum(light.max(axis=(1, 2), keepdims=True), 1)  # a dry image stays 0


def canny(images: Bytes, low: int, high: int) -> Mask:
    """Find edges: ridges of |∇| above `low` that are connected to a point above `high`."""
    at = _shifts(images.astype(np.int16), "edge")
    falling, rising = at(1, 1) - at(-1, -1), at(-1, 1) - at(1, -1)
    gx = 2 * (at(0, 1) - at(0, -1)) + falling + rising  # Sobel's derivatives
    gy = 2 * (at(1, 0) - at(-1, 0)) + falling - rising
    size = np.abs(gx) + np.abs(gy)

    # A ridge beats its two neighbours along the gradient, whose direction is rounded to 45°.
    # A sharp step ties two pixels, and ≥ gives the edge to the upper or left one.
    tan = np.float32(math.tan(math.pi / 8))
    across, down = np.abs(gy) < tan * np.abs(gx), np.abs(gx) < tan * np.abs(gy)
    diagonal, same_sign = ~(across | down), (gx > 0) == (gy > 0)
    at = _shifts(size, "constant")
    ridge = (
        across & (size > at(0, -1)) & (size >= at(0, 1))
        | down & (size > at(-1, 0)) & (size >= at(1, 0))
        | diagonal & same_sign & (size > at(-1, -1)) & (size > at(1, 1))
        | diagonal & ~same_sign & (size > at(-1, 1)) & (size > at(1, -1))
    )
    return _spread(ridge & (size > high), within=ridge & (size > low))


def _spread(seeds: Mask, within: Mask) -> Mask:
    """Grow `seeds` to their eight neighbours inside the mask `within`, until nothing changes."""
    while True:
        grown = seeds.copy()
        for lines in grown, grown.swapaxes(0, 1):
            lines[1:] |= lines[:-1]
            lines[:-1] |= lines[1:]
        grown &= within
        if np.array_equal(grown, seeds):
            return seeds
        seeds = grown


def distance_to(edges: Mask, cap: int) -> Integers:
    """Return the length, up to `cap`, of the shortest path of king's and knight's steps to an edge.

    This "chamfer" distance is within 2% of the Euclidean one. Steps can be taken in any order, so
    it is enough to try each direction once, in jumps of 1, 2, 4, ... steps.
    """
    distance = np.int32(cap) * ~edges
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
    n, levels = images.shape[-1], int(images.max()) + 1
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


def _shifts(images: Integers, mode: Border) -> Callable[[int, int], Integers]:
    """Return at(dr, dc), which reads each pixel's neighbour. `mode` is that of `np.pad`."""
    height, width, _ = images.shape
    padded = np.pad(images, [(1, 1), (1, 1), (0, 0)], mode)
    return lambda dr, dc: padded[1 + dr : 1 + dr + height, 1 + dc : 1 + dc + width]


def _box_sum(images: Integers) -> Integers:
    """Sum each pixel's 3 × 3 neighbourhood."""
    padded = np.pad(images, [(1, 1), (1, 1), (0, 0)], "reflect")
    rows = padded[:-2] + padded[1:-1] + padded[2:]
    return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]
