"""The shifts that we apply to small images: the 19 corruptions of CIFAR-10-C, and rotation.

The algorithms and their five severities are those of Hendrycks and Dietterich (2019),
"Benchmarking Neural Network Robustness to Common Corruptions and Perturbations", ICLR.
The table of severities is here, and the formulas are in `camera` and `weather`.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import PCG64, Generator, SeedSequence
from numpy.typing import ArrayLike
from scipy import ndimage

from .._core.checks import check_choice, check_count
from .._core.progress import thread_map
from . import camera, weather
from .camera import Bytes, Levels, from_planes, to_bytes, to_planes

SMALLEST_SIDE = 8
VALUES_PER_CHUNK = 2**17  # 1 MB of floats fits the cache. Changing it changes the random draws.

# A formula, and its arguments at severities 1 to 5: a tuple, or a number if there is only one.
Recipe = tuple[Callable[..., Levels], list[Any]]

DETERMINISTIC: dict[str, Recipe] = {
    "brightness": (camera.brightness, [0.05, 0.1, 0.15, 0.2, 0.3]),
    "contrast": (camera.contrast, [0.75, 0.5, 0.4, 0.3, 0.15]),
    "defocus_blur": (camera.defocus, [(0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)]),
    "gaussian_blur": (camera.gaussian_blur, [0.4, 0.6, 0.7, 0.8, 1.0]),
    "jpeg_compression": (camera.jpeg_compression, [80, 65, 58, 50, 40]),
    "pixelate": (camera.pixelate, [30, 28, 27, 24, 20]),
    "saturate": (camera.saturate, [(0.3, 0), (0.1, 0), (1.5, 0), (2, 0.1), (2.5, 0.2)]),
    "zoom_blur": (camera.zoom_blur, [1.06, 1.11, 1.15, 1.2, 1.25]),
}
_SNOW = [  # mean, sd, z, threshold, radius, sigma, mix
    (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
    (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
    (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
    (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
    (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
]
_SPATTER = [  # mean, sd, sigma, threshold, c, liquid
    (0.62, 0.1, 0.7, 0.7, 0.5, "water"),
    (0.65, 0.1, 0.8, 0.7, 0.5, "water"),
    (0.65, 0.3, 1, 0.69, 0.5, "water"),
    (0.65, 0.1, 0.7, 0.69, 0.6, "mud"),
    (0.65, 0.1, 0.5, 0.68, 0.6, "mud"),
]
RANDOM: dict[str, Recipe] = {  # these formulas also take `rng`
    "elastic_transform": (
        camera.elastic,
        [(0, 0, 2.56), (1.6, 6.4, 2.24), (2.56, 1.92, 1.92), (3.2, 1.28, 1.6), (3.2, 0.96, 0.96)],
    ),
    "fog": (weather.fog, [(0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)]),
    "frost": (weather.frost, [(1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45)]),
    "gaussian_noise": (camera.gaussian_noise, [0.04, 0.06, 0.08, 0.09, 0.1]),
    "glass_blur": (camera.glass_blur, [(0.05, 1), (0.25, 1), (0.4, 1), (0.25, 2), (0.4, 2)]),
    "impulse_noise": (camera.impulse_noise, [0.01, 0.02, 0.03, 0.05, 0.07]),
    "motion_blur": (camera.motion_blur, [(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)]),
    "shot_noise": (camera.shot_noise, [500, 250, 100, 75, 50]),
    "snow": (weather.snow, _SNOW),
    "spatter": (weather.spatter, _SPATTER),
    "speckle_noise": (camera.speckle_noise, [0.06, 0.1, 0.12, 0.16, 0.2]),
}
RECIPES = DETERMINISTIC | RANDOM

CORRUPTIONS: tuple[str, ...] = tuple(sorted(RECIPES))
"""The names of the 19 files of CIFAR-10-C, in alphabetical order."""

# TensorFlow Datasets renames two corruptions, and Scemama and Kapusta (2024) follow it.
ALIASES = {"elastic": "elastic_transform", "frosted_glass_blur": "glass_blur"}


def corrupt(images: ArrayLike, name: str, severity: int, seed: int = 0) -> Bytes:
    """Return a corrupted copy of a stack of images.

    At 32 × 32 these are the algorithms of CIFAR-10-C (Hendrycks and Dietterich, 2019). Its authors
    set no seed, so the 11 random corruptions match it in distribution, not pixel by pixel. On the
    one official image that we test against, the others agree within 2 grey levels, except for
    `jpeg_compression`, whose root mean square error is 2 to 4. Noise comes from tables of 65,536
    quantiles, so the normal's tails end at 4.3 standard deviations.

    At other sizes, blurs, flakes, drops, frost and ripples keep their size in pixels, while fog,
    zoom, pixelation and the affine part of `elastic_transform` scale with the image. Grey images
    get grey frost, water and mud, and `saturate` returns them unchanged.

    Chunks of the stack are shared among threads. The result is the same with one.

    Args:
        images: Integers from 0 to 255, of shape (n, H, W, 3), (n, H, W, 1) or (n, H, W), with
            H and W at least 8.
        name: One of `CORRUPTIONS`, or such a name with capitals or spaces.
        severity: From 1 to 5. Higher is usually stronger, but `saturate` removes colour at 1 and
            2 and adds it from 3, and `elastic_transform` trades one kind of warp for another.
        seed: The same seed and stack give the same result. Every image, corruption and severity
            gets independent draws, so corrupting a slice differs from slicing the result.

    Returns:
        A new uint8 array of the same shape.

    Raises:
        ValueError: If an argument is not as described above.
        FileNotFoundError: For frost, if the package with its photographs is not installed.

    Examples:
        Severity 2 halves the contrast of stripes about their mean of 100:

        >>> import numpy as np
        >>> from helpers import data
        >>> stripes = np.tile(np.uint8([0, 200]), (1, 8, 4))
        >>> stripes.shape
        (1, 8, 8)
        >>> data.corrupt(stripes, "contrast", severity=2)[0, 0]
        array([ 50, 150,  50, 150,  50, 150,  50, 150], dtype=uint8)
    """
    name = canonical_name(name)
    check_severity(severity)
    images = _check_images(images)
    check_count("seed", seed, least=0)
    # The stream depends on the letters of the name, so adding a corruption changes no other.
    stream = SeedSequence(int(seed), spawn_key=(int(severity), *name.encode()))

    formula, settings = RECIPES[name]
    setting = settings[severity - 1]
    arguments = setting if isinstance(setting, tuple) else (setting,)

    stack = images if images.ndim == 4 else images[..., None]
    result = np.empty(stack.shape, dtype=np.uint8)
    per_chunk = max(1, VALUES_PER_CHUNK // math.prod(stack.shape[1:]))

    def fill(i: int) -> None:
        # Each chunk has its own stretch of the stream, so the order of the work does not matter.
        keywords = {"rng": Generator(PCG64(stream).jumped(i))} if name in RANDOM else {}
        chunk = slice(i * per_chunk, (i + 1) * per_chunk)
        levels = formula(to_planes(stack[chunk]), *arguments, **keywords)
        result[chunk] = from_planes(to_bytes(levels))

    thread_map(fill, range(math.ceil(len(stack) / per_chunk)))
    return result.reshape(images.shape)


def canonical_name(name: str) -> str:
    """Return the entry of `CORRUPTIONS` that `name` spells, or raise a ValueError.

    >>> canonical_name("Gaussian noise"), canonical_name("frosted glass blur")
    ('gaussian_noise', 'glass_blur')
    """
    spelling = "_".join(str(name).lower().split())
    name = ALIASES.get(spelling, spelling)
    check_choice("name", name, CORRUPTIONS)
    return name


def check_severity(severity: int) -> None:
    """Require a severity of 1, 2, 3, 4 or 5."""
    check_choice("severity", severity, range(1, 6))
    check_count("severity", severity)  # 2.0 and True are equal to severities, but are not integers


def _check_images(images: ArrayLike) -> np.ndarray:
    """Return `images` as an array, without copying one that already is: it may be a large file."""
    try:
        array = np.asarray(images)
    except ValueError as error:
        raise ValueError("images has entries of different shapes. Resize them to one.") from error

    is_stack = array.ndim == 3 or (array.ndim == 4 and array.shape[3] in (1, 3))
    if not is_stack or min(array.shape[1:3]) < SMALLEST_SIDE:
        raise ValueError(
            f"images has shape {array.shape}. Use (n, H, W, 3), (n, H, W, 1) or (n, H, W), with H "
            f"and W at least {SMALLEST_SIDE}. For a single image, pass image[None]."
        )
    if not np.issubdtype(array.dtype, np.integer):
        raise ValueError(
            f"images has dtype {array.dtype}. Use uint8, and corrupt before normalising. "
            "For values in [0, 1], pass np.round(255 * images).astype(np.uint8)."
        )
    if array.dtype != np.uint8 and array.size and not 0 <= array.min() <= array.max() <= 255:
        raise ValueError(
            f"images has values from {array.min()} to {array.max()}. Rescale them to 0 to 255."
        )
    return array


def rotate(images: ArrayLike, degrees: float) -> Bytes:
    """Return uint8 images (n, H, W, C), turned anticlockwise. The corners fill with black.

    >>> import numpy as np
    >>> from helpers import data
    >>> data.rotate(np.array([[[0, 9], [0, 0]]], dtype=np.uint8), 90)
    array([[[9, 0],
            [0, 0]]], dtype=uint8)
    """
    x = np.asarray(images)
    if x.dtype != np.uint8 or x.ndim not in (3, 4):
        raise ValueError(
            f"images must be uint8 of shape (n, H, W, C), but are {x.dtype} of shape {x.shape}. "
            "Scale them to 0..255 and use astype('uint8'); for one image pass images[None]."
        )
    if not np.isfinite(degrees):
        raise ValueError(f"degrees is {degrees}, but must be a finite number.")
    return ndimage.rotate(x, degrees, axes=(1, 2), reshape=False, order=1, mode="grid-constant")
