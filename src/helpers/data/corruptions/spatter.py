"""Drops of water or mud on the lens."""

import numpy as np
from numpy.random import Generator

from .filters import smooth
from .glints import glints
from .pixels import WHITE, Bytes, Floats, match_channels

WATER = np.reshape([175.0, 238.0, 238.0], (1, 3, 1, 1))  # pale turquoise
MUD = np.reshape([63.0, 42.0, 20.0], (1, 3, 1, 1))  # dark brown


def spatter(
    x: Bytes,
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
    n, _, height, width = x.shape
    field = smooth(rng.normal(mean, sd, (n, height, width)), sigma)
    wet = field > threshold
    if liquid == "water":
        # The rare values above 1 wrap round instead of being clipped, as in CIFAR-10-C.
        drops = (WHITE * field * wet).astype(np.int16).astype(np.uint8)
        return x + glints(drops)[:, None] * (c * match_channels(WATER, x))
    m = smooth(wet.astype(float), c)[:, None]
    return x + m * (m >= 0.8) * (match_channels(MUD, x) - x)
