"""Changes that software makes: to colour and to resolution."""

import functools
import io

import numpy as np
from PIL import Image

from .pixels import CIFAR_SIDE, WHITE, Bytes, Floats, from_planes, to_planes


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
