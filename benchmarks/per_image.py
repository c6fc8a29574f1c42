"""The baseline for `helpers.data.corrupt`: CIFAR-10-C's corruptions, one image at a time.

This is what a reader of Hendrycks and Dietterich (2019) would write with scikit-image, SciPy and
Pillow, and with OpenCV for the water drops, which are defined by its conventions. It shares no
code with the package, so the tests also use it as an independent answer. Each formula takes one
RGB image `x` of shape (H, W, 3) with values in [0, 1].

Two choices make it faster than the published generator. Glass blur moves all pixels in one
indexing step, where the generator has a Python loop over the pixels. The frost photographs are
read once, where the generator reads one for every image.
"""

import functools
import importlib.metadata
import io
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.random import Generator
from PIL import Image
from scipy import ndimage
from skimage import color, filters, transform, util

# Noise


def gaussian_noise(x: ndarray, sigma: float, rng: Generator) -> ndarray:
    """Add normal noise."""
    return x + rng.normal(0, sigma, x.shape)


def shot_noise(x: ndarray, photons: float, rng: Generator) -> ndarray:
    """Count photons."""
    return rng.poisson(photons * x) / photons


def impulse_noise(x: ndarray, amount: float, rng: Generator) -> ndarray:
    """Add salt and pepper."""
    return util.random_noise(x, "s&p", amount=amount, rng=rng)


def speckle_noise(x: ndarray, sigma: float, rng: Generator) -> ndarray:
    """Multiply by normal noise."""
    return x * rng.normal(1, sigma, x.shape)


# Blur


def gaussian_blur(x: ndarray, sigma: float) -> ndarray:
    """Filter each channel with a Gaussian."""
    return filters.gaussian(x, sigma, channel_axis=-1)


def defocus_blur(x: ndarray, radius: float, sigma: float) -> ndarray:
    """Filter each channel with a softened disc."""
    return ndimage.correlate(x, _soft_disc(radius, sigma)[..., None], mode="mirror")


@functools.cache
def _soft_disc(radius: float, sigma: float) -> ndarray:
    reach = int(radius) + 1
    disc = np.sum(np.mgrid[-reach : reach + 1, -reach : reach + 1] ** 2, axis=0) <= radius**2
    bell = np.exp(-0.5 * (np.arange(-1, 2) / sigma) ** 2)
    return ndimage.correlate(disc / disc.sum(), np.outer(bell, bell) / bell.sum() ** 2)


def glass_blur(x: ndarray, sigma: float, passes: int, rng: Generator) -> ndarray:
    """Blur, copy pixels from above and from the left, and blur again."""
    x = _to_bytes(gaussian_blur(x, sigma))
    rows, columns = np.indices(x.shape[:2])
    for _ in range(passes):
        up, left = rng.integers(2, size=(2, *rows.shape), dtype=bool)
        x[2:, 2:] = x[rows - up, columns - left][2:, 2:]
    return gaussian_blur(x / 255, sigma)


def motion_blur(x: ndarray, radius: int, sigma: float, rng: Generator) -> ndarray:
    """Streak roughly horizontally."""
    return _streak(x, radius, sigma, rng.uniform(-45, 45))


def _streak(x: ndarray, radius: int, sigma: float, degrees: float) -> ndarray:
    height, width, _ = x.shape
    reach = 2 * radius
    padded = np.pad(x, [(reach, reach), (reach, reach), (0, 0)], mode="edge")
    weights = np.exp(-0.5 * (np.arange(reach + 1) / sigma) ** 2)
    total = np.zeros_like(x)
    for i, weight in enumerate(weights / weights.sum()):
        top = reach + math.ceil(i * math.sin(math.radians(degrees)) - 0.5)
        left = reach + math.ceil(i * math.cos(math.radians(degrees)) - 0.5)
        total += weight * padded[top : top + height, left : left + width]
    return np.round(255 * total) / 255


def zoom_blur(x: ndarray, count: int) -> ndarray:
    """Average the image with `count` enlargements, by 1.00, 1.01, and so on."""
    return (x + sum(_zoom(x, z) for z in np.arange(1, 2, 0.01)[:count])) / (1 + count)


def _zoom(x: ndarray, z: float) -> ndarray:
    (h, w), (a, b) = x.shape[:2], (math.ceil(side / z) for side in x.shape[:2])
    crop = x[(h - a) // 2 :, (w - b) // 2 :][:a, :b]
    # Channel by channel, because a zoom in three dimensions reads twice as many neighbours.
    big = np.dstack([ndimage.zoom(c, z, order=1, mode="nearest") for c in crop.transpose(2, 0, 1)])
    return big[(big.shape[0] - h) // 2 :, (big.shape[1] - w) // 2 :][:h, :w]


# Weather


def fog(x: ndarray, strength: float, decay: float, rng: Generator) -> ndarray:
    """Add a diamond-square fractal."""
    height, width, _ = x.shape
    step = 2 ** math.ceil(math.log2(max(height, width)))
    cloud, w = np.zeros((step, step)), 100.0
    while step > 1:
        half = step // 2
        corners = cloud[::step, ::step]
        noise = rng.uniform(-(w**2), w**2, (3, *corners.shape))
        right, below = np.roll(corners, -1, 1), np.roll(corners, -1, 0)
        centres = (corners + right + below + np.roll(right, -1, 0)) / 4 + noise[0]
        cloud[half::step, half::step] = centres
        top = (corners + right + centres + np.roll(centres, 1, 0)) / 4
        cloud[::step, half::step] = top + noise[1]
        left = (corners + below + centres + np.roll(centres, 1, 1)) / 4
        cloud[half::step, ::step] = left + noise[2]
        step, w = half, w / decay
    cloud = cloud[:height, :width, None]
    cloud = (cloud - cloud.min()) / np.ptp(cloud)
    return (x + strength * cloud) * x.max() / (x.max() + strength)


def frost(x: ndarray, a: float, b: float, rng: Generator) -> ndarray:
    """Blend in a patch of a photograph, which must be larger than the image."""
    height, width, _ = x.shape
    photograph = _frost_photograph(int(rng.integers(5)))
    top = rng.integers(photograph.shape[0] - height)
    left = rng.integers(photograph.shape[1] - width)
    return a * x + b * photograph[top : top + height, left : left + width]


@functools.cache
def _frost_photograph(i: int) -> ndarray:
    name = f"imagecorruptions/frost/frost{i + 1}.{'png' if i < 3 else 'jpg'}"
    path = importlib.metadata.distribution("imagecorruptions").locate_file(name)
    with Image.open(str(path)) as file:
        return np.asarray(file.convert("RGB"))[2::5, 2::5] / 255  # as OpenCV shrinks by 5


def snow(
    x: ndarray,
    mean: float,
    sd: float,
    z: float,
    threshold: float,
    radius: int,
    sigma: float,
    mix: float,
    rng: Generator,
) -> ndarray:
    """Whiten the scene and add streaked flakes."""
    flakes = _zoom(rng.normal(mean, sd, (*x.shape[:2], 1)), z)
    flakes[flakes < threshold] = 0
    flakes = _streak(_to_bytes(flakes) / 255, radius, sigma, rng.uniform(-135, -45))
    grey = (x @ [0.299, 0.587, 0.114])[..., None]
    return mix * x + (1 - mix) * np.maximum(x, 1.5 * grey + 0.5) + flakes + np.rot90(flakes, 2)


def spatter(
    x: ndarray, mean: float, sd: float, sigma: float, threshold: float, mud: bool, rng: Generator
) -> ndarray:
    """Add drops of water, or cover with drops of mud."""
    liquid = gaussian_blur(rng.normal(mean, sd, (*x.shape[:2], 1)), sigma)
    liquid[liquid < threshold] = 0
    if mud:
        m = gaussian_blur(1.0 * (liquid > 0), 0.6)
        m[m < 0.8] = 0
        return (1 - m) * x + m * [63, 42, 20] / 255
    m = 0.5 * glints((255 * liquid[..., 0]).astype(int).astype(np.uint8))[..., None]
    return x + m * [175, 238, 238] / 255


def glints(drops: ndarray) -> ndarray:
    """Shade the drops in an 8-bit image of shape (H, W), with a peak of 1."""
    import cv2  # here, so that the other formulas work on a machine without libGL

    distance = cv2.distanceTransform(255 - cv2.Canny(drops, 50, 150), cv2.DIST_L2, 5)
    height = cv2.equalizeHist(cv2.blur(np.minimum(distance, 20), (3, 3)).astype(np.uint8))
    relief = cv2.filter2D(height, cv2.CV_8U, np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]]))
    light = drops * cv2.blur(relief, (3, 3)).astype(float)
    return light / max(light.max(), 1)


# Digital


def brightness(x: ndarray, c: float) -> ndarray:
    """Raise HSV's value."""
    hsv = color.rgb2hsv(x)
    hsv[..., 2] = np.clip(hsv[..., 2] + c, 0, 1)
    return color.hsv2rgb(hsv)


def saturate(x: ndarray, a: float, b: float) -> ndarray:
    """Scale and shift HSV's saturation."""
    hsv = color.rgb2hsv(x)
    hsv[..., 1] = np.clip(a * hsv[..., 1] + b, 0, 1)
    return color.hsv2rgb(hsv)


def contrast(x: ndarray, c: float) -> ndarray:
    """Shrink each channel towards its mean."""
    return c * x + (1 - c) * x.mean(axis=(0, 1))


def jpeg_compression(x: ndarray, quality: int) -> ndarray:
    """Save as a JPEG and read it back."""
    file = io.BytesIO()
    Image.fromarray(_to_bytes(x)).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file)) / 255


def pixelate(x: ndarray, kept: int) -> ndarray:
    """Shrink to `kept` pixels in every 32, and enlarge again."""
    image, box = Image.fromarray(_to_bytes(x)), Image.Resampling.BOX
    small = image.resize((image.width * kept // 32, image.height * kept // 32), box)
    return np.asarray(small.resize(image.size, box)) / 255


def elastic_transform(
    x: ndarray, amplitude: float, sigma: float, jitter: float, rng: Generator
) -> ndarray:
    """Warp by a random affine map, then by a smooth random displacement."""
    shape = x.shape[:2]
    unit = min(shape) / 32
    old = np.array(shape) / 2 + unit * np.array([(10, 10), (-10, 10), (-10, -10)])
    new = old + unit * rng.uniform(-jitter, jitter, (3, 2))
    # scikit-image puts the column first, and its "reflect" is SciPy's "mirror".
    inverse = np.linalg.solve(np.c_[new[:, ::-1], np.ones(3)], old[:, ::-1])
    x = transform.warp(x, np.vstack([inverse.T, (0, 0, 1)]), order=1, mode="reflect")
    if amplitude == 0:
        return x
    noise = rng.uniform(-1, 1, (2, *shape))
    ripple = np.array([ndimage.gaussian_filter(u, sigma, truncate=3) for u in noise])
    at = np.indices(shape) + amplitude * ripple
    planes = x.transpose(2, 0, 1)
    return np.dstack([ndimage.map_coordinates(p, at, order=1, mode="reflect") for p in planes])


# The loop

DETERMINISTIC: dict[Callable[..., ndarray], list[Any]] = {
    brightness: [0.05, 0.1, 0.15, 0.2, 0.3],
    contrast: [0.75, 0.5, 0.4, 0.3, 0.15],
    defocus_blur: [(0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)],
    gaussian_blur: [0.4, 0.6, 0.7, 0.8, 1],
    jpeg_compression: [80, 65, 58, 50, 40],
    pixelate: [30, 28, 27, 24, 20],
    saturate: [(0.3, 0), (0.1, 0), (1.5, 0), (2, 0.1), (2.5, 0.2)],
    zoom_blur: [7, 12, 16, 21, 26],
}
RANDOM: dict[Callable[..., ndarray], list[Any]] = {
    elastic_transform: [
        (0, 0, 2.56),
        (1.6, 6.4, 2.24),
        (2.56, 1.92, 1.92),
        (3.2, 1.28, 1.6),
        (3.2, 0.96, 0.96),
    ],
    fog: [(0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)],
    frost: [(1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45)],
    gaussian_noise: [0.04, 0.06, 0.08, 0.09, 0.1],
    glass_blur: [(0.05, 1), (0.25, 1), (0.4, 1), (0.25, 2), (0.4, 2)],
    impulse_noise: [0.01, 0.02, 0.03, 0.05, 0.07],
    motion_blur: [(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)],
    shot_noise: [500, 250, 100, 75, 50],
    snow: [
        (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
        (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
        (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
        (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
        (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
    ],
    spatter: [
        (0.62, 0.1, 0.7, 0.7, False),
        (0.65, 0.1, 0.8, 0.7, False),
        (0.65, 0.3, 1, 0.69, False),
        (0.65, 0.1, 0.7, 0.69, True),
        (0.65, 0.1, 0.5, 0.68, True),
    ],
    speckle_noise: [0.06, 0.1, 0.12, 0.16, 0.2],
}
FORMULAS = {formula.__name__: formula for formula in DETERMINISTIC | RANDOM}


def corrupt_one(x: ndarray, name: str, severity: int, rng: Generator) -> ndarray:
    """Apply a formula to one image, without clipping or truncating the result."""
    formula = FORMULAS[name]
    random = formula in RANDOM
    setting = (RANDOM if random else DETERMINISTIC)[formula][severity - 1]
    arguments = setting if isinstance(setting, tuple) else (setting,)
    return formula(x, *arguments, rng) if random else formula(x, *arguments)


def corrupt(images: ndarray, name: str, severity: int, seed: int = 0) -> ndarray:
    """Corrupt uint8 images of shape (n, H, W, 3), one after another."""
    rng = np.random.default_rng(seed)
    return np.stack([_to_bytes(corrupt_one(image / 255, name, severity, rng)) for image in images])


def _to_bytes(x: ndarray) -> ndarray:
    return (255 * np.clip(x, 0, 1) + 1e-9).astype(np.uint8)  # so that 127.999... counts as 128


# The check

TOLERANCE = 5.0
"""The largest `disagreement` that counts as agreement."""


def disagreement(ours: ndarray, theirs: ndarray, clean: ndarray, name: str) -> float:
    """Measure how far two corruptions of the stack `clean` differ, on the scale of `TOLERANCE`.

    A deterministic corruption scores `TOLERANCE` for each grey level at the worst pixel, so only
    a value truncated the other way passes. It must also be rare: each 0.1% of values that differ
    scores 1.

    A random corruption scores the largest paired t statistic among eight summaries of what it did
    to each image. With 100 images or more, two correct versions exceed 5 about once in 50,000
    comparisons or less. On 300 CIFAR-10 images a neighbouring severity fails, except for some of
    elastic_transform's and frost's, and motion_blur's 3 and 4, which are all but equal.
    """
    if ours.shape != theirs.shape:
        return math.inf
    if FORMULAS[name] in DETERMINISTIC:
        error = np.abs(ours.astype(np.int16) - theirs)
        return float(max(TOLERANCE * error.max(), 1000 * np.mean(error > 0)))
    gaps = _summaries(ours, clean) - _summaries(theirs, clean)
    standard_error = gaps.std(axis=1, ddof=1) / math.sqrt(len(clean))
    return float(np.max(np.abs(gaps.mean(axis=1)) / np.maximum(standard_error, 1e-12)))


def _summaries(images: ndarray, clean: ndarray) -> ndarray:
    """Return the bias, size, colour and roughness of what each image became, as (8, n)."""
    change = images.astype(np.float32) - clean
    maps = [
        lambda: change,
        lambda: np.abs(change),
        lambda: change**2,
        lambda: np.abs(change) * clean,  # tells noise that grows with the light from other noise
        lambda: np.abs(np.diff(change, axis=1)),
        lambda: np.abs(np.diff(change, axis=2)),
        lambda: np.abs(np.diff(change, axis=3)),
        lambda: np.abs(np.diff(images.astype(np.float32), 2, axis=1)),
    ]
    return np.array([one_map().mean(axis=(1, 2, 3), dtype=float) for one_map in maps])
