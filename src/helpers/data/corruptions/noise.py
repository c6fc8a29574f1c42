"""Noise, drawn independently for every channel of every pixel."""

import numpy as np
from numpy.random import Generator

from .pixels import Floats


def gaussian_noise(x: Floats, sigma: float, *, rng: Generator) -> Floats:
    """Return x + ε with ε ~ N(0, σ²)."""
    return x + rng.normal(0, sigma, x.shape)


def shot_noise(x: Floats, photons: float, *, rng: Generator) -> Floats:
    """Return k / λ with k ~ Poisson(λ x), for a sensor that counts λ `photons` at full white."""
    return rng.poisson(photons * x) / photons


def impulse_noise(x: Floats, p: float, *, rng: Generator) -> Floats:
    """Replace each value, with probability p, by 0 or 1 at even odds."""
    u = rng.random(x.shape)
    # Given u < p, the event u < p / 2 is a fair coin, so one draw makes both choices.
    return np.where(u < p, u < p / 2, x)


def speckle_noise(x: Floats, sigma: float, *, rng: Generator) -> Floats:
    """Return x (1 + ε) with ε ~ N(0, σ²), so that bright pixels suffer most."""
    return x * rng.normal(1, sigma, x.shape)
