"""DistGP-Seg and its baselines: the networks, their training, and the maps that they predict."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jax.nn import swish
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy.ndimage import uniform_filter
from scipy.special import softmax

from .. import gp, metrics
from .._core.backend import RUNS_ONCE, History, load_tree, save_tree
from .._core.checks import Floats, Integers, as_floats, check_count
from .._core.progress import Autosave, progress_bar
from ..gp.kernels import plain_errors
from ..networks.layers import Conv, max_pool
from .slices import TISSUES, Images, Labels, Slices

Params = Any

SIZES = {"channels": 2, "inducing": 32, "width": 8, "code": 4}
STEP_SIZES = {"distgp": 0.02, "unet": 0.005, "autoencoder": 0.005}
TILE, BATCH = 32, 8  # the labelled pixels along a tile's side, and the tiles in a step
_FIRST_BATCH = 32  # the tiles among which inducing points start
_MARGIN = 8  # the pixels that DistGP-Seg loses on each side
_MULTIPLE = 8  # what the baselines need an image's sides to be a multiple of
_BINS, _BIN_WIDTH = 150, 0.01  # of the histogram of intensities
_BRIGHTEST = 100  # white matter is about 0.84, so beyond this the scale must be wrong
_MOMENTS = "moments/1/count", "moments/1/mu", "moments/1/nu"  # Adam's state, in a checkpoint


def _doubled(x: jax.Array) -> jax.Array:
    return x.repeat(2, axis=1).repeat(2, axis=2)


def _block(x: jax.Array, channels: int) -> jax.Array:
    return swish(Conv(channels, 3)(swish(Conv(channels, 3)(x))))


def _unet(images: jax.Array) -> jax.Array:
    """Apply a U-Net (Ronneberger et al., 2015) of three levels: (n, H, W, 1) to (n, H, W, K)."""
    fine = _block(images, SIZES["width"])
    middle = _block(max_pool(fine, 2, 2), 2 * SIZES["width"])
    x = _block(max_pool(middle, 2, 2), 4 * SIZES["width"])
    for skipped in middle, fine:
        channels = skipped.shape[-1]
        x = _block(jnp.concatenate([skipped, _doubled(Conv(channels, 1)(x))], -1), channels)
    return Conv(len(TISSUES), 1)(x)


def _autoencoder(x: jax.Array) -> jax.Array:
    """Redraw images (n, H, W, 1) from a code of a few numbers for each 8 x 8 block."""
    for channels in 8, 16, 32:
        x = swish(Conv(channels, 3, stride=2)(x))
    x = Conv(SIZES["code"], 1)(x)
    for channels in 32, 16, 8:
        x = _doubled(swish(Conv(channels, 3)(x)))
    return Conv(1, 3)(x)


NETWORKS = {
    "distgp": gp.segmenter(len(TISSUES)),
    "unet": hk.without_apply_rng(hk.transform(_unet)),
    "autoencoder": hk.without_apply_rng(hk.transform(_autoencoder)),
}


def as_inputs(images: Images) -> Images:
    """Standardise slices (n, H, W), and surround them with background: (n, H + 16, W + 16, 1)."""
    padded = np.pad(images, ((0, 0), (_MARGIN, _MARGIN), (_MARGIN, _MARGIN)))
    return (padded[..., None] - np.float32(0.7)) / np.float32(0.25)


def _trimmed(x: Any, margin: int = _MARGIN) -> Any:
    """Cut a margin from each side of maps (n, H, W, ...)."""
    return x[:, margin : x.shape[1] - margin, margin : x.shape[2] - margin]


class Tiles:
    """Every tile of some slices whose centre is in the brain."""

    def __init__(self, slices: Slices) -> None:
        half = TILE // 2
        around = (0, 0), (half, half - 1), (half, half - 1)
        inputs = as_inputs(np.pad(slices.images, around))[..., 0]
        labels = np.pad(slices.labels, around, constant_values=-1)
        self._inputs = sliding_window_view(inputs, (TILE + 2 * _MARGIN,) * 2, (1, 2))
        self._labels = sliding_window_view(labels, (TILE, TILE), (1, 2))
        self._centres = np.flatnonzero(slices.labels >= 0)

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Images, Labels]:
        """Return inputs (count, 48, 48, 1), and the labels of their middles (count, 32, 32)."""
        at = np.unravel_index(rng.choice(self._centres, count), self._labels.shape[:3])
        return self._inputs[at][..., None], self._labels[at]


def _loss(params: Params, name: str, seed: int, x: Images, labels: Any, n: int) -> jax.Array:
    """Return a network's loss for each pixel, on tiles from a training set of n labelled pixels."""
    f = NETWORKS[name].apply(params, x)
    if name == "distgp":
        return -gp.elbo(jax.random.key(seed), params, f, labels, n) / n
    if name == "unet":
        losses = optax.softmax_cross_entropy_with_integer_labels(_trimmed(f), labels.clip(0))
    else:
        losses = _trimmed(f - x)[..., 0] ** 2
    return losses.mean(where=labels >= 0)


@partial(jax.jit, static_argnums=1)
def _step(state: dict[str, Any], name: str, size: float, *batch: Any) -> tuple[Any, jax.Array]:
    """Take a step of Adam, with a clipped gradient. On one flat vector it compiles sooner."""
    loss, gradient = jax.value_and_grad(_loss)(state["params"], name, *batch)
    flat, unravel = ravel_pytree(gradient)
    clipped, _ = optax.clip_by_global_norm(1.0).update(flat, optax.EmptyState())
    moments = optax.ScaleByAdamState(*(state[key] for key in _MOMENTS))
    direction, moments = optax.scale_by_adam(b2=0.99).update(clipped, moments)
    params = jax.tree.map(lambda p, d: p - size * d, state["params"], unravel(direction))
    return dict(zip(_MOMENTS, moments, strict=True), params=params), loss


def _start(name: str, seed: int, x: Images) -> dict[str, Any]:
    params = NETWORKS[name].init(jax.random.key(seed), x)
    moments = optax.scale_by_adam().init(ravel_pytree(params)[0])
    return dict(zip(_MOMENTS, moments, strict=True), params=params)


def train(
    name: str, tiles: Tiles, checkpoint: Path, *, n: int, steps: int, seed: int, progress: bool
) -> tuple[Params, History]:
    """Fit a network to `n` labelled pixels, or go on from its checkpoint. Return each loss too.

    A step depends only on the seed and its own number, so a resumed fit repeats an unbroken one.
    The step size rises over the first twentieth of the steps, and falls as half a cosine.
    """
    x, _ = tiles.draw(np.random.default_rng(seed), _FIRST_BATCH)
    start = partial(_start, name)
    with plain_errors():
        if checkpoint.exists():
            state, history = load_tree(checkpoint, jax.eval_shape(start, seed, x))
        else:
            state, history = jax.jit(start, compiler_options=RUNS_ONCE)(seed, x), []
        autosave = Autosave({checkpoint: lambda path: save_tree(path, state, history)})
        with progress_bar(checkpoint.stem, steps, show=progress, initial=len(history)) as bar:
            for t in range(len(history), steps):
                rng = np.random.default_rng([seed, t + 1])
                x, labels = tiles.draw(rng, BATCH)
                peak = STEP_SIZES[name] * min(1, 20 * (t + 1) / steps)
                size = float(peak * (1 + np.cos(np.pi * t / steps)) / 2)
                state, loss = _step(state, name, size, int(rng.integers(2**31)), x, labels, n)
                if not np.isfinite(loss):
                    raise FloatingPointError(f"{checkpoint.stem} has a loss of {loss} at step {t}.")
                history.append({"loss": float(loss)})
                autosave.offer()
                bar.update()
    save_tree(checkpoint, state, history)
    return state["params"], history


def _bin(images: Images) -> Integers:
    return np.clip(images / _BIN_WIDTH, 0, _BINS - 1).astype(np.int64)


def histogram(slices: Slices) -> Floats:
    """Estimate p(intensity's bin, tissue), as (bins, K). One is added to every count."""
    bins = [_bin(slices.images[slices.labels == k]) for k in range(len(TISSUES))]
    counts = 1 + np.stack([np.bincount(b, minlength=_BINS) for b in bins], axis=1)
    return counts / counts.sum()


class Maps(NamedTuple):
    """What the models make of slices (n, H, W). Every map is NaN outside the brain.

    Attributes:
        probs: Tissue probabilities (n, H, W, K), from "distgp", "unet" and "intensity".
        scores: Maps (n, H, W) that should be high on what was never seen. "layer 1" to "layer 3"
            are DistGP-Seg's distributional variances, as shares of the prior's; the last is the
            paper's score. "distgp entropy" and "unet entropy" are predictive entropies.
            "autoencoder" is the absolute error of reconstruction, and "intensity" is
            -log p(intensity).
    """

    probs: dict[str, Images]
    scores: dict[str, Images]

    def smoothed(self, window: int) -> "Maps":
        """Average each score over the brain's pixels in a square of this odd side."""
        check_count("window", window)
        if window % 2 == 0:
            raise ValueError(f"window is {window}, but must be odd, so as to have a centre.")
        box = partial(uniform_filter, size=(1, window, window), mode="constant")

        def average(score: Images) -> Images:
            is_brain = ~np.isnan(score)
            weight = np.where(is_brain, box(is_brain.astype(score.dtype)), np.nan)
            return box(np.nan_to_num(score)) / weight

        return self._replace(scores={name: average(s) for name, s in self.scores.items()})


def predict(weights: Mapping[str, Params], images: ArrayLike) -> Maps:
    """Apply every model, a slice at a time, so that a whole scan needs little memory."""
    x = as_floats(images, "images")
    if x.ndim != 3 or not x.any():
        raise ValueError(
            f"images has shape {x.shape}, but must be slices (n, H, W) with some brain in them. "
            "For one slice pass image[None]."
        )
    if (wrong := ~((x >= 0) & (x <= _BRIGHTEST))).any():
        raise ValueError(
            f"images holds {x[wrong][0]:g}, but must be 0 outside the brain and about 0.7 in it. "
            "brain.read_scan puts a scan on that scale."
        )
    slices, maps = x.astype(np.float32), Maps({}, {})
    with plain_errors():
        for i in np.flatnonzero(slices.any(axis=(1, 2))):
            for whole, part in zip(maps, _one_slice(weights, slices[i]), strict=True):
                for name, values in part.items():
                    if name not in whole:
                        whole[name] = np.full(slices.shape + values.shape[1:], np.nan, np.float32)
                    whole[name][i, slices[i] > 0] = values
    return maps


@partial(jax.jit, static_argnums=0)
def _apply(name: str, params: Params, x: Images) -> Any:
    return NETWORKS[name].apply(params, x)


def _one_slice(weights: Mapping[str, Params], image: Images) -> tuple[dict[str, Floats], ...]:
    """Return the probabilities (m, K) and scores (m,) of a slice's m brain pixels."""
    image = np.pad(image, [(0, -side % _MULTIPLE) for side in image.shape])
    x, is_brain = as_inputs(image[None]), image > 0

    def in_brain(values: Any) -> Floats:
        margin = (values.shape[1] - len(image)) // 2
        return _trimmed(np.asarray(values, np.float64), margin)[0, is_brain]

    f, logits, redrawn = (_apply(name, weights[name], x) for name in NETWORKS)
    samples = gp.softmax_samples(in_brain(f.mean), in_brain(f.variance), draws=32)
    probs = {"distgp": samples.mean(axis=0), "unet": softmax(in_brain(logits), axis=-1)}
    scores = {f"layer {i}": in_brain(share) for i, share in enumerate(f.distributional, 1)}
    scores |= {f"{name} entropy": metrics.entropy(p) for name, p in probs.items()}
    scores["autoencoder"] = np.abs(in_brain(redrawn) - in_brain(x))[:, 0]
    joint = weights["intensity"]["histogram"]["joint"][_bin(image[is_brain])]
    probs["intensity"] = joint / joint.sum(axis=1, keepdims=True)
    scores["intensity"] = -np.log(joint.sum(axis=1))
    return probs, scores
