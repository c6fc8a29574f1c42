"""Simulated scans: slices of the MNI152 template, with a bias field, noise, and perhaps a lesion.

nilearn carries the template; see shipped/NOTICE. It is its own mirror image, so a split into left
and right would test on the training data. Neighbouring slices are nearly alike too, so it is split
into slabs, with four slices left out between any two.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt

from .._core.checks import Booleans, Floats, check_choice, check_count, check_positive, import_extra

Images = NDArray[np.float32]
Labels = NDArray[np.int8]

TISSUES = ("CSF", "grey matter", "white matter")
"""The classes, in order. CSF (cerebrospinal fluid) takes in all that is neither of the others."""

# Axial slices, 1 mm apart, from the neck up. Each part has a low, a middle and a high slab.
SLABS = {
    "train": (range(12, 26), range(52, 66), range(92, 106), range(132, 149)),
    "validation": (range(30, 33), range(70, 73), range(110, 113)),
    "test": (range(37, 41), range(77, 81), range(117, 121)),
    "calibration": (range(45, 48), range(85, 88), range(125, 128)),
}
LESIONS = "bright", "dark", "striped", "speckled"  # of our own design: none imitates a disease
NOISE = 0.05  # the standard deviation of the noise
BIAS = 0.1  # the most by which the gain differs from 1
_AROUND_BRAIN = np.s_[26:171, 27:208]
_DARKEST_TISSUE = 0.2  # intensities in the template
_GREY = 0.65
_WHITE = 0.84
_RADII = 10.0, 18.0  # of a lesion, in mm


class Slices(NamedTuple):
    """Axial slices (n, H, W), in pixels of 1 mm. Rows run forward, and columns to the right.

    Attributes:
        images: Intensities. They are 0 outside the brain, and above 0 in it.
        labels: Indices into `TISSUES`, or -1 outside the brain and in a lesion.
        lesions: Where there is a synthetic lesion.
    """

    images: Images
    labels: Labels
    lesions: Booleans


def simulate(
    part: str, *, lesion: str | None = None, repeats: int = 1, noise: float = NOISE, seed: int = 0
) -> Slices:
    """Simulate scans of one part of the MNI152 template, each with its own bias field and noise.

        image = |gain * template + noise * (eps_1 + i eps_2)|,   gain between 0.9 and 1.1

    Args:
        part: "train", "validation", "calibration" or "test". They come from separate slabs.
        lesion: The kind of synthetic lesion to put in every slice: "bright"; or "dark", "striped"
            or "speckled", whose intensities are normal.
        repeats: How many times to scan the part. Further repeats follow the first.
        noise: The noise's standard deviation. White matter's intensity is about 0.84.
        seed: With an equal seed, the lesions of all kinds are in the same places, and the slices
            are the same outside them.

    Returns:
        The `Slices`, with their labels and lesions.

    >>> from helpers import brain
    >>> brain.simulate("test", lesion="striped").images.shape
    (12, 181, 145)
    """
    check_choice("part", part, SLABS)
    check_choice("lesion", lesion, [None, *LESIONS])
    check_count("repeats", repeats)
    check_positive("noise", noise, or_zero=True)
    check_count("seed", seed, least=0)
    t1, labels = template()

    def scan(z: int, repeat: int) -> tuple:
        for_lesion, for_scanner = np.random.default_rng([seed, z, repeat]).spawn(2)
        image = t1[z]
        mask = np.zeros(image.shape, bool)
        if lesion is not None:
            mask = _ellipse(for_lesion, image > 0)
            image = np.where(mask, _filling(for_lesion, image, lesion), image).astype(np.float32)
        return _add_gain_and_noise(for_scanner, image, noise), np.where(mask, -1, labels[z]), mask

    scans = [scan(z, repeat) for repeat in range(repeats) for z in heights(part)]
    return Slices(*map(np.stack, zip(*scans, strict=True)))


@cache
def template() -> tuple[Images, Labels]:
    """Return T1 intensities from 0 to 1, and the likeliest tissues, as (up, forward, right).

    Outside the brain the intensity is 0 and the label is -1.
    """
    datasets = import_extra("nilearn.datasets", "mri")
    t1, grey, white = (
        np.asarray(load().dataobj, np.float32)[_AROUND_BRAIN].T
        for load in (
            datasets.load_mni152_template,
            datasets.load_mni152_gm_template,
            datasets.load_mni152_wm_template,
        )
    )
    is_brain = t1 > _DARKEST_TISSUE
    labels = np.stack([1 - grey - white, grey, white]).argmax(axis=0)
    return np.where(is_brain, t1, 0), np.where(is_brain, labels, -1).astype(np.int8)


def heights(part: str) -> list[int]:
    """List a part's slices.

    >>> heights("validation")[:4]
    [30, 31, 32, 70]
    """
    return [z for slab in SLABS[part] for z in slab]


def _add_gain_and_noise(rng: np.random.Generator, image: Images, noise: float) -> Images:
    """Apply a smooth gain, a random quadratic, and the Rician noise of a complex signal's size."""
    real, imaginary = noise * rng.normal(size=(2, *image.shape))
    u, v = np.meshgrid(*(np.linspace(-1, 1, side) for side in image.shape), indexing="ij")
    field = np.stack([u, v, u * v, u**2, v**2], axis=-1) @ rng.normal(size=5)
    gain = 1 + BIAS * (2 * (field - field.min()) / np.ptp(field) - 1)
    return np.where(image > 0, np.hypot(gain * image + real, imaginary), 0).astype(np.float32)


def _random_axes(rng: np.random.Generator, shape: tuple[int, ...]) -> tuple[Floats, Floats]:
    """Return each pixel's coordinates on two perpendicular axes, turned by a random angle."""
    i, j = np.indices(shape)
    angle = rng.uniform(0, np.pi)
    return i * np.cos(angle) + j * np.sin(angle), j * np.cos(angle) - i * np.sin(angle)


def _ellipse(rng: np.random.Generator, is_brain: Booleans) -> Booleans:
    """Draw an ellipse about a point well inside the brain, and keep the part that is in it."""
    depth = distance_transform_edt(np.pad(is_brain, 1))[1:-1, 1:-1]
    centre = tuple(rng.choice(np.argwhere(depth >= min(_RADII[0], depth.max()))))
    u, v = (
        (axis - axis[centre]) / rng.uniform(*_RADII) for axis in _random_axes(rng, is_brain.shape)
    )
    return is_brain & (u**2 + v**2 <= 1)


def _filling(rng: np.random.Generator, image: Images, kind: str) -> Floats | float:
    """Return the intensities that a lesion of this kind puts in a slice (H, W)."""
    if kind == "bright":  # brighter than any healthy tissue
        return rng.uniform(1.05, 1.25)
    if kind == "dark":  # between CSF and grey matter: normal, but flat over too large an area
        return rng.uniform(0.45, 0.55)
    if kind == "striped":  # waves from grey matter's intensity to white matter's, 3 to 6 mm long
        wave = np.sin(2 * np.pi * _random_axes(rng, image.shape)[0] / rng.uniform(3, 6))
        return _GREY + (_WHITE - _GREY) * (1 + wave) / 2
    # Speckled: the slice's own pixels, drawn at random, so that no one intensity gives it away.
    return rng.choice(image[image > 0], image.shape).astype(np.float64)
