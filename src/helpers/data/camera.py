"""Corruptions that a camera or its software makes: of colour, resolution, noise, focus and shape.

Every formula, here and in `weather`, takes a uint8 batch x (n, C, H, W), and lengths in pixels. It
returns grey levels, and leaves clipping and the return to 8 bits to `corrupt`. Fractions are
float64, because truncation would turn float32's round-off into whole grey levels.
"""

import functools
import io
import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage, sparse, special

Floats = NDArray[np.floating]
Bytes = NDArray[np.uint8]
Levels = NDArray[np.number]  # grey levels of any type, which may lie outside 0 to 255

CIFAR_SIDE = 32  # the side, in pixels, for which the severities were chosen
WHITE = 255
ROUND_OFF = 1e-9  # far above float64's error on a grey level, far below anything visible

TICKETS = 2**16
NORMAL_QUANTILES = special.ndtri((np.arange(TICKETS) + 0.5) / TICKETS)


def to_planes(images: NDArray[np.integer]) -> Bytes:
    """Copy (n, H, W, C) to (n, C, H, W). NumPy is several times slower on a last axis of 3."""
    return np.moveaxis(images, -1, 1).astype(np.uint8, order="C")


def from_planes(x: Bytes) -> Bytes:
    """Copy (n, C, H, W) to (n, H, W, C), a plane at a time, which is faster than a transpose."""
    return np.stack(list(x.swapaxes(0, 1)), axis=-1)


def to_bytes(x: Levels) -> Bytes:
    """Truncate grey levels and clip them to 0, ..., 255: CIFAR-10-C does not round."""
    if x.dtype.kind == "f":
        # Without the nudge, blurring a flat 128 could give 127.999..., which truncates to 127.
        x = np.add(x, ROUND_OFF, out=np.empty(x.shape, np.int16), casting="unsafe")
    return x.clip(0, WHITE).astype(np.uint8, copy=False)


def brightness(x: Bytes, c: float) -> Floats:
    """Add 255 c to HSV's value V = max(R, G, B), up to 255.

    With hue and saturation fixed, all channels are proportional to V. Black turns grey.
    """
    v = x.max(axis=1, keepdims=True)
    black = v == 0  # is given the proportions 1 : 1 : 1
    return (x + black) * (np.minimum(v + WHITE * c, WHITE) / (v + black))


def contrast(x: Bytes, c: float) -> Floats:
    """Return c x + (1 − c) m, where m is the mean of each channel of each image."""
    return c * x + (1 - c) * x.mean(axis=(2, 3), keepdims=True)


def saturate(x: Bytes, a: float, b: float) -> Floats | Bytes:
    """Replace HSV's saturation S = (max − min) / max by a S + b, up to 1.

    Each channel falls short of V = max in proportion to the chroma V S. HSV gives grey pixels the
    hue of red, so b > 0 tints them. Images with one channel are left as they are.
    """
    if x.shape[1] == 1:
        return x
    v = x.max(axis=1, keepdims=True)
    chroma = v - x.min(axis=1, keepdims=True)
    new_chroma = np.minimum(float(a) * chroma + float(b) * v, v)
    grey = chroma == 0
    shortfall = v - x
    shortfall[:, 1:] += grey  # red lacks green and blue
    return v - shortfall * (new_chroma / (chroma + grey))


def jpeg_compression(x: Bytes, quality: int) -> Bytes:
    """Save each image as a JPEG of the given quality, and read it back. Pillow has no batches."""
    _, channels, height, width = x.shape
    mode = "L" if channels == 1 else "RGB"
    images = from_planes(x)
    canvas = Image.new(mode, (width, height))
    decoded = []
    for image in images:
        canvas.frombytes(image.tobytes())
        file = io.BytesIO()
        canvas.save(file, "JPEG", quality=quality)
        # `Image.open` would take longer to read the header than the decoder takes for the pixels.
        canvas.frombytes(file.getvalue(), "jpeg", mode, "")
        decoded.append(canvas.tobytes())
    return to_planes(np.frombuffer(b"".join(decoded), np.uint8).reshape(images.shape))


def pixelate(x: Bytes, kept: int) -> Bytes:
    """Shrink to `kept` pixels in every 32, by averaging, and enlarge back in blocks.

    Like Pillow's box filter on a square image, it treats the width first, and rounds halves up
    after each axis.
    """
    a, b = (_block_matrix(side, kept) for side in x.shape[2:])
    half = np.float32(0.5)  # the weights are 0, ½ and 1, for which float32 is exact
    return (a @ np.floor(x.astype(np.float32) @ b.T + half) + half).astype(np.uint8)


@functools.lru_cache(maxsize=2)
def _block_matrix(side: int, kept: int) -> Floats:
    """Return the matrix that pixelates a line, by pixelating the columns of the identity."""
    box = Image.Resampling.BOX
    identity = Image.fromarray(np.eye(side, dtype=np.float32))
    small = identity.resize((side, side * kept // CIFAR_SIDE), box)
    return np.asarray(small.resize((side, side), box))


def tickets(shape: tuple[int, ...], rng: Generator) -> NDArray[np.uint16]:
    """Draw a uniform 16-bit integer for each value, four from each of the generator's words.

    Noise is then a table of quantiles, looked up by ticket. This is inverse-transform sampling,
    several times cheaper than a normal or Poisson draw. The distribution function is off by at
    most 2⁻¹⁷, and the normal's tails end at 4.3 σ.
    """
    size = math.prod(shape)
    return rng.bit_generator.random_raw(math.ceil(size / 4)).view(np.uint16)[:size].reshape(shape)


def gaussian_noise(x: Bytes, sigma: float, rng: Generator) -> Levels:
    """Return x + 255 ε with ε ~ N(0, σ²)."""
    # x is whole, so truncating the noise truncates the sum, and everything stays in integers.
    # Not `take`, which would first copy the tickets as 64-bit integers, in every thread.
    return x + _gaussian_steps(sigma)[tickets(x.shape, rng)]


@functools.lru_cache(maxsize=1)
def _gaussian_steps(sigma: float) -> NDArray[np.int16]:
    """Return the noise for each ticket, in whole grey levels."""
    return np.floor(WHITE * sigma * NORMAL_QUANTILES).astype(np.int16)


def shot_noise(x: Bytes, photons: int, rng: Generator) -> Bytes:
    """Return 255 k / λ with k ~ Poisson(λ x / 255), for a sensor that counts λ `photons` at 255."""
    return _shot_quantiles(photons).take(TICKETS * x.astype(np.int32) + tickets(x.shape, rng))


@functools.lru_cache(maxsize=1)
def _shot_quantiles(photons: int) -> Bytes:
    """Return the noisy level for each clean level and ticket, as a (256, TICKETS) table."""
    counts = np.arange(photons + 1)  # the last stands for all the counts that give white
    cdf = special.pdtr(counts[:-1], photons * np.arange(256)[:, None] / WHITE)
    shares = np.diff(np.round(TICKETS * cdf), prepend=0, append=TICKETS).astype(int)
    levels = np.tile(to_bytes(WHITE * counts // photons), 256)
    return levels.repeat(shares.ravel()).reshape(256, TICKETS)


def impulse_noise(x: Bytes, p: float, rng: Generator) -> Bytes:
    """Replace each value, with probability p, by 0 or 255 at even odds."""
    ticket = tickets(x.shape, rng)
    share = round(TICKETS * p / 2)
    noisy = x.copy()
    noisy[ticket < share] = 0
    noisy[ticket >= TICKETS - share] = WHITE
    return noisy


def speckle_noise(x: Bytes, sigma: float, rng: Generator) -> Floats:
    """Return x (1 + ε) with ε ~ N(0, σ²), so that bright pixels suffer most."""
    return x * (1 + sigma * NORMAL_QUANTILES).take(tickets(x.shape, rng))


def gaussian_blur(x: Levels, sigma: float, mode: str = "nearest", truncate: float = 4) -> Floats:
    """Apply a Gaussian filter to the last two axes. The options are those of `scipy.ndimage`.

    A filter that treats rows and columns separately maps a plane X to A X Bᵀ. On small images these
    two products are several times faster than sliding a window, and A and B are made only once.
    """
    a, b = (_gaussian_matrix(side, sigma, mode, truncate) for side in x.shape[-2:])
    return a @ x.astype(float, copy=False) @ b.T


@functools.lru_cache(maxsize=8)
def _gaussian_matrix(side: int, sigma: float, mode: str, truncate: float) -> Floats:
    # A linear filter, applied to the identity, returns its own matrix.
    return ndimage.gaussian_filter1d(np.eye(side), sigma, axis=0, mode=mode, truncate=truncate)


def defocus(x: Bytes, radius: float, sigma: float) -> Floats:
    """Average over a disc, whose rim a 3 × 3 Gaussian softens. Below radius 1 it is one pixel."""
    terms = (a @ x.astype(float) @ b.T for a, b in _disc_matrices(*x.shape[2:], radius, sigma))
    return functools.reduce(np.add, terms)


@functools.lru_cache(maxsize=1)
def _disc_matrices(height: int, width: int, radius: float, sigma: float) -> list[Sequence[Floats]]:
    """Split the soft disc into separable filters (A, B), one for each length of row in it."""

    def matrix(side: int, weights: Floats) -> Floats:
        averaged = ndimage.correlate1d(np.eye(side), weights, axis=0, mode="mirror")
        return ndimage.gaussian_filter1d(averaged, sigma, axis=0, mode="mirror", radius=1)

    offsets = np.arange(-int(radius), int(radius) + 1)
    disc = np.hypot(offsets[:, None], offsets) <= radius
    return [
        (matrix(height, np.all(disc == row, axis=1) / disc.sum()), matrix(width, 1.0 * row))
        for row in np.unique(disc, axis=0)
    ]


def glass_blur(x: Bytes, sigma: float, passes: int, rng: Generator) -> Floats:
    """Smooth, let pixels copy random neighbours, and smooth again.

    A pass sets out[r, c] = in[r − a, c − b] with fair coins a, b in {0, 1}, except in the first
    two rows and columns. The authors describe a swap, but CIFAR-10-C was made with this copy.
    """
    n, _, height, width = x.shape
    moves = np.all(np.indices((height, width)) >= 2, axis=0)
    x = to_bytes(gaussian_blur(x, sigma))
    for _ in range(passes):
        a, b = moves & rng.integers(2, size=(2, n, 1, height, width), dtype=bool)
        above = np.roll(x, 1, axis=2)
        from_above = _choose(b, np.roll(above, 1, axis=3), above)
        from_this_row = _choose(b, np.roll(x, 1, axis=3), x)
        x = _choose(a, from_above, from_this_row)
    return gaussian_blur(x, sigma)


def _choose(coin: np.ndarray, heads: Bytes, tails: Bytes) -> Bytes:
    """Return `np.where(coin, heads, tails)` without a branch, which random coins make slow."""
    return coin * heads + ~coin * tails


def motion_blur(x: Bytes, radius: int, sigma: float, rng: Generator) -> Bytes:
    """Streak each image in its own direction, within 45° of the horizontal."""
    return streak(x, radius, sigma, degrees=rng.uniform(-45, 45, len(x)))


def streak(x: Bytes, radius: int, sigma: float, degrees: Floats) -> Bytes:
    """Blur one-sidedly along the angles θ in `degrees`, of shape (n,), and round to 8 bits.

    out[r, c] = Σ w_i in[r + i sin θ, c + i cos θ] over i = 0, ..., 2 radius, with weights
    w_i ∝ exp(−i² / 2σ²). Offsets are rounded to whole pixels and the edge pixels repeat.
    """
    steps = np.arange(2 * radius + 1)
    weights = np.exp(-0.5 * (steps / sigma) ** 2)
    theta = np.deg2rad(degrees)[:, None]
    offsets = np.ceil(steps * np.stack([np.sin(theta), np.cos(theta)]) - 0.5).astype(int)
    before = -offsets.min(axis=(1, 2))
    after = offsets.max(axis=(1, 2))

    padded = np.pad(x, [(0, 0), (0, 0), *zip(before, after, strict=True)], mode="edge")
    windows = sliding_window_view(padded, x.shape[2:], axis=(2, 3))  # every shift, as a view
    tops, lefts = offsets + before[:, None, None]
    shifted = windows[np.arange(len(x))[:, None], :, tops, lefts]  # (n, steps, C, H, W)
    total = np.einsum("i,nichw->nchw", weights / weights.sum(), shifted)
    return np.rint(total).astype(np.uint8)


def zoom_blur(x: Bytes, largest: float) -> Floats:
    """Average the image with its enlargements by z = 1.00, 1.01, ..., `largest`.

    Sides are rounded to whole pixels, so a zoom that adds less than half a pixel does nothing.
    """
    height, width = x.shape[2:]
    columns = x.reshape(-1, height * width).T.astype(float, order="C")  # one for each plane
    return (_mean_zoom(height, width, largest) @ columns).T.reshape(x.shape)


@functools.lru_cache(maxsize=1)
def _mean_zoom(height: int, width: int, largest: float) -> sparse.csr_array:
    """Return the whole of `zoom_blur` as one sparse matrix that acts on a flattened plane.

    One zoom is A X Bᵀ, or A ⊗ B after flattening. The zooms read nearly the same pixels, so
    their mean costs little more than one of them.
    """
    # Keep `arange`: its 1.25 is a hair too large, so that 26 pixels enlarge to 33 and not to 32,
    # as they do in CIFAR-10-C.
    factors = [1, *np.arange(1, largest + 0.005, 0.01)]
    pairs = ([sparse.coo_array(zoom_matrix(side, z)) for side in (height, width)] for z in factors)
    return sum(sparse.kron(a, b, format="csr") for a, b in pairs) / len(factors)


def zoom_matrix(side: int, z: float) -> Floats:
    """Return the (side, side) matrix that crops a line, stretches it by z and trims the excess."""
    cropped = math.ceil(side / z)
    stretched = round(cropped * z)
    kept = (stretched - side) // 2 + np.arange(side)
    source = (side - cropped) // 2 + kept * (cropped - 1) / (stretched - 1)
    # Linear interpolation weights each pixel by a tent centred on the point that is read.
    return np.maximum(0, 1 - np.abs(source[:, None] - np.arange(side)))


def elastic(x: Bytes, amplitude: float, sigma: float, jitter: float, rng: Generator) -> Floats:
    """Warp by a random affine map, then ripple by a smooth random displacement.

    The affine map moves three control points by up to `jitter` 32nds of the shorter side in each
    coordinate. The displacement is `amplitude` times U(−1, 1) noise smoothed over σ pixels.
    """
    n, _, height, width = x.shape
    unit = min(height, width) / CIFAR_SIDE
    points = np.array([height, width]) / 2 + unit * np.array([(10, 10), (-10, 10), (-10, -10)])
    warped = warp_affine(x, points, points + unit * rng.uniform(-jitter, jitter, (n, 3, 2)))
    if amplitude == 0:
        return warped

    noise = rng.uniform(-amplitude, amplitude, (2, n, height, width))
    dr, dc = gaussian_blur(noise, sigma, mode="reflect", truncate=3)
    rows, columns = np.indices((height, width), dtype=float)
    return bilinear(warped, reflect(rows + dr, height), reflect(columns + dc, width))


def warp_affine(x: Levels, old: Floats, new: Floats) -> Floats:
    """Move three (row, column) points from `old`, (3, 2), to their places in `new`, (n, 3, 2)."""
    n, _, height, width = x.shape
    # Each output pixel asks where it came from, so fit the inverse map: [new, 1] A = old.
    inverse = np.linalg.solve(np.insert(new, 2, 1, axis=-1), old)
    grid = np.insert(np.indices((height, width), dtype=float), 2, 1, axis=0).reshape(3, -1)
    rows, columns = (inverse.mT @ grid).swapaxes(0, 1).reshape(2, n, height, width)
    return bilinear(x, mirror(rows, height), mirror(columns, width))


def mirror(position: Floats, side: int) -> Floats:
    """Fold positions into [0, side − 1], as if a line a b c went on as b a."""
    period = 2 * (side - 1)
    return np.abs(position - period * np.rint(position / period))


def reflect(position: Floats, side: int) -> Floats:
    """Fold positions into [0, side − 1], as if a line a b c went on as c b a."""
    return np.clip(mirror(position + 0.5, side + 1) - 0.5, 0, side - 1)


def bilinear(x: Levels, rows: Floats, columns: Floats) -> Floats:
    """Read the images at fractional positions inside them, each of shape (n, H, W)."""
    n, channels, height, width = x.shape
    top = np.floor(rows)
    left = np.floor(columns)
    down = rows - top
    across = columns - left
    # One flat index is several times faster than three separate ones.
    corner = (top * width + left).astype(np.intp) + height * width * np.arange(n)[:, None, None]
    result = np.empty(x.shape)
    for channel in range(channels):
        plane = x[:, channel].astype(float).ravel()
        # A neighbour beyond the border has no weight, so it does not matter which pixel is read.
        a, b, c, d = (plane[i:].take(corner, mode="clip") for i in (0, 1, width, width + 1))
        result[:, channel] = _mix(_mix(a, b, across), _mix(c, d, across), down)
    return result


def _mix(a: Floats, b: Floats, t: Floats) -> Floats:
    """Return a + t (b − a), overwriting b to spare three temporary arrays."""
    b -= a
    b *= t
    b += a
    return b
