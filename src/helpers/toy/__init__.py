"""A problem so small that its true posterior is known, to hold each approximation against.

It has 90 points in the plane, 3 classes, and a network of 33 weights. NUTS's draws come with it.

    problem = toy.load()
    samples = toy.predict(weights)   # (S, M, K): each of S networks, on a grid of M points
    toy.compare({"MFV": samples})    # beside NUTS, as a figure
    toy.distances({"MFV": samples})  # and as a table
"""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from matplotlib.colors import to_rgba_array
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax

from .._core.checks import Floats, Integers, as_floats, as_probs
from .._core.files import read_arrays
from ..metrics import uncertainty

__all__ = ["compare", "distances", "draw", "load", "logits", "model", "predict"]

DRAWS = Path(__file__).parents[1] / "shipped" / "toy_nuts.npz"  # from studies/sample_toy.py
CLASSES = 3
HIDDEN = 5
WEIGHTS = 3 * HIDDEN + (HIDDEN + 1) * CLASSES
PRIOR_PRECISION = 0.25
AXIS = np.linspace(-5, 5, 51, dtype=np.float32)
GRID = np.stack(np.meshgrid(AXIS, AXIS), axis=-1).reshape(-1, 2)
_SQUARE = len(AXIS), len(AXIS)
_NEAR = 0.5  # a distance from the training points
_SURE = 0.9  # a top probability
_COLOURS = to_rgba_array(["#56B4E9", "#E69F00", "#009E73"])[:, :3]  # Okabe and Ito's


class Problem(NamedTuple):
    """The toy problem; `load` describes its fields."""

    x: NDArray[np.float32]
    y: Integers
    grid: NDArray[np.float32]
    network: Callable[[jax.Array], jax.Array]
    prior_precision: float
    nuts: NDArray[np.float32]


def spirals(n: int = 90) -> tuple[NDArray[np.float32], Integers]:
    """Return points (n, 2) on three noisy spiral arms, and each one's arm (n,)."""
    rng = np.random.RandomState(0)  # NumPy has frozen this stream, and the stored draws rely on it
    y = np.arange(n, dtype=np.int64) % CLASSES
    radius = rng.uniform(0.4, 2.6, n)
    angle = 2 * np.pi * y / CLASSES + 1.3 * radius
    x = radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return (x + 0.22 * rng.randn(n, 2)).astype(np.float32), y


def _network(x: jax.Array) -> jax.Array:
    """The Haiku form of `logits`."""
    last = hk.Linear(CLASSES, name="last")
    first = hk.Linear(HIDDEN, name="first")
    return last(jnp.tanh(first(x)))


def load() -> Problem:
    """Return the toy problem, as a named tuple.

    Returns:
        `x` (90, 2) and `y` (90,), the training set; `grid` (2601, 2), the points on which methods
        are compared; `network`, the Haiku form of `logits`, for `posteriors.fit`;
        `prior_precision`; and `nuts` (1000, 33), draws of the weights from the true posterior.

    >>> from helpers import toy
    >>> toy.load().nuts.shape
    (1000, 33)
    """
    x, y = spirals()
    draws = read_arrays(DRAWS)["w"].reshape(-1, WEIGHTS)
    return Problem(x, y, GRID.copy(), _network, PRIOR_PRECISION, draws)


def _dense(x: jax.Array, w: jax.Array, units: int) -> jax.Array:
    """Apply a layer whose biases, and then weights, lie along the last axis of w."""
    b = w[..., None, :units]
    W = w[..., units:].reshape(*w.shape[:-1], 1, -1, units)
    # For matrices this small, a sum of products is three times quicker than x @ W.
    return (x[..., None] * W).sum(axis=-2) + b


@jax.jit
def _logits(w: jax.Array, x: jax.Array) -> jax.Array:
    features = jnp.tanh(_dense(x, w[..., : 3 * HIDDEN], HIDDEN))
    return _dense(features, w[..., 3 * HIDDEN :], CLASSES)


def logits(w: ArrayLike, x: ArrayLike) -> jax.Array:
    """Return f_w(x) = tanh(x W1 + b1) W2 + b2, of shape (..., n, 3). JAX can differentiate it.

    Args:
        w: One or more weight vectors (..., 33). Each holds b1 (5), W1 (2, 5), b2 (3) and W2 (5, 3),
            which is how `jax.flatten_util.ravel_pytree` flattens the Haiku network's parameters.
        x: Points (n, 2).

    >>> import numpy as np
    >>> from helpers import toy
    >>> toy.logits(np.zeros((4, 33)), [[0.0, 1.0]]).shape
    (4, 1, 3)
    """
    weights = jnp.asarray(w)
    points = jnp.asarray(x)
    if weights.shape[-1:] != (WEIGHTS,):
        raise ValueError(f"w has shape {weights.shape}, but must have shape (..., {WEIGHTS}).")
    if points.shape[1:] != (2,):
        raise ValueError(f"x has shape {points.shape}, but must be (n, 2). For one point pass [x].")
    return _logits(weights, points)


def predict(w: ArrayLike, x: ArrayLike | None = None) -> Floats:
    """Return softmax f_w(x), as float64 (..., n, 3). By default x is the grid.

    >>> import numpy as np
    >>> from helpers import toy
    >>> toy.predict(np.zeros(33), [[0.0, 1.0]]).round(2)
    array([[0.33, 0.33, 0.33]])
    """
    return softmax(np.asarray(logits(w, GRID if x is None else x), np.float64), axis=-1)


def model(x: ArrayLike, y: ArrayLike) -> None:
    """Declare w ~ N(0, I / prior_precision) and y ~ Categorical(softmax f_w(x)) to NumPyro.

    The two sample sites are "w" and "y".

    >>> from helpers import toy
    >>> from numpyro import handlers
    >>> problem = toy.load()
    >>> list(handlers.trace(handlers.seed(toy.model, 0)).get_trace(problem.x, problem.y))
    ['w', 'y']
    """
    if np.shape(y) != np.shape(x)[:1]:  # labels (n, 1) would silently broadcast to (n, n)
        raise ValueError(f"y has shape {np.shape(y)}, but must hold one label for each row of x.")
    prior = dist.Normal(0.0, PRIOR_PRECISION**-0.5).expand([WEIGHTS]).to_event()
    w = numpyro.sample("w", prior)
    numpyro.sample("y", dist.Categorical(logits=logits(w, x)), obs=y)


def distances(predictions: Mapping[str, ArrayLike]) -> pd.DataFrame:
    """Return a table of each method against NUTS, near the training points (within 0.5) and far.

    The distance is the total variation between the two average predictions, sum_k |p_k - q_k| / 2:
    the share of the probability that is on the wrong label. The disagreement is the mutual
    information between label and weights, in nats. Both are averaged over the grid's points, as is
    the top probability.

    Args:
        predictions: By name, each sample's probabilities on the grid (S, M, K). An average with no
            samples behind it, (M, K), has NaN for its disagreement.

    >>> from helpers import toy
    >>> toy.distances({"the same": toy.predict(toy.load().nuts)})["distance, far"].tolist()
    [0.0, 0.0]
    """
    is_near = np.linalg.norm(GRID[:, None] - spirals()[0], axis=2).min(axis=1) < _NEAR
    rows = {}
    for name, (average, disagreement) in _beside_nuts(predictions).items():
        distance = np.abs(average - _reference().average).sum(axis=1) / 2
        rows[name] = {
            "distance, near": distance[is_near].mean(),
            "distance, far": distance[~is_near].mean(),
            "disagreement, near": disagreement[is_near].mean(),
            "disagreement, far": disagreement[~is_near].mean(),
            "top probability": average.max(axis=1).mean(),
        }
    return pd.DataFrame(rows).T


def draw(panels: Mapping[str, ArrayLike | None]) -> plt.Figure:
    """Return a figure with a row of predictions, each drawn over the training points.

    Args:
        panels: By title, probabilities on the grid (M, K), samples of them (S, M, K) to be
            averaged, or None for the points alone.

    >>> from helpers import toy
    >>> figure = toy.draw({"One network": toy.predict(toy.load().nuts[0])})
    """
    if not (isinstance(panels, Mapping) and panels):
        raise ValueError('panels must be a dictionary such as {"SGD": toy.predict(w)}.')
    averages = {
        title: _summarise(title, probs).average
        for title, probs in panels.items()
        if probs is not None
    }
    figure, axes = _panels(1, len(panels))
    for ax, title in zip(axes[0], panels, strict=True):
        _map_prediction(ax, title, averages.get(title))
    return figure


def compare(predictions: Mapping[str, ArrayLike]) -> plt.Figure:
    """Return a figure of NUTS and each method: the average prediction, and mutual information.

    Args:
        predictions: As for `distances`.

    >>> from helpers import toy
    >>> figure = toy.compare({"Five networks": toy.predict(toy.load().nuts[:5])})
    """
    summaries = _beside_nuts(predictions)
    figure, axes = _panels(2, len(summaries))
    for name, above, below in zip(summaries, *axes, strict=True):
        average, information = summaries[name]
        _map_prediction(above, name, average)
        image = _show(below, information, cmap="magma_r", vmin=0, vmax=0.7)  # in every chapter
        if np.isnan(information).all():
            below.text(0, 0, "no samples", ha="center", va="center")
    figure.colorbar(image, ax=axes[1], label="Mutual information\n(nats)", extend="max")
    return figure


class _Summary(NamedTuple):
    """The average prediction (M, K), and the disagreement about it (M,), which may be NaN."""

    average: Floats
    disagreement: Floats


def _summarise(name: str, probs: ArrayLike) -> _Summary:
    """Summarise samples of probabilities on the grid (S, M, K), or just their average (M, K)."""
    p = as_floats(probs, name)
    if p.ndim not in (2, 3) or p.shape[-2:] != (len(GRID), CLASSES) or not p.size:
        raise ValueError(
            f"{name} has shape {p.shape}, but must hold probabilities on the grid, of shape "
            f"(S, {len(GRID)}, {CLASSES}). Make them with toy.predict."
        )
    if p.ndim == 2:
        return _Summary(as_probs(p, name), np.full(len(GRID), np.nan))
    return _Summary(p.mean(axis=0), uncertainty(p).mutual_information)


@cache
def _reference() -> _Summary:
    return _summarise("NUTS", predict(load().nuts))


def _beside_nuts(predictions: Mapping[str, ArrayLike]) -> dict[str, _Summary]:
    """Summarise NUTS's predictions, and then each of these."""
    if not isinstance(predictions, Mapping) or "NUTS" in predictions:
        raise ValueError(
            'predictions must be a dictionary such as {"SGD": samples}, with no key "NUTS": '
            "that name is the reference's."
        )
    return {"NUTS": _reference()} | {name: _summarise(name, p) for name, p in predictions.items()}


def _panels(rows: int, columns: int) -> tuple[plt.Figure, Any]:
    """Return an empty figure, and its axes (rows, columns)."""
    side = min(3.2, 8.4 / columns)
    size = max(7.0, 1.2 + side * columns), 1.1 + side * rows
    figure = plt.figure(figsize=size, layout="compressed")
    axes = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False)
    figure.suptitle(
        "Toy spirals. Colour: the likeliest class, paler when less likely. "
        f"Line: top probability {_SURE}.",
        fontsize=10,
    )
    for ax in axes.flat:
        ax.set(xlim=(-5, 5), ylim=(-5, 5), aspect="equal")
        ax.set(xticks=[-4, 0, 4], yticks=[-4, 0, 4], xlabel="$x_1$", ylabel="$x_2$")
        ax.label_outer()
    return figure, axes


def _map_prediction(ax: Any, title: str, average: Floats | None) -> None:
    """Draw the training points, over the average prediction (M, K) if there is one."""
    if average is not None:
        top = average.max(axis=1)
        strength = 0.75 * ((CLASSES * top - 1) / (CLASSES - 1))[:, None] ** 2
        colours = 1 - strength * (1 - _COLOURS[average.argmax(axis=1)])
        _show(ax, colours.clip(0, 1))
        if top.min() < _SURE < top.max():
            ax.contour(AXIS, AXIS, top.reshape(_SQUARE), [_SURE], colors="0.25", linewidths=0.6)
    x, y = spirals()
    for k, marker in enumerate("os^"):
        ax.scatter(*x[y == k].T, s=11, color=_COLOURS[k], marker=marker, ec="k", lw=0.4, zorder=3)
    ax.set_title(title, fontsize=10, parse_math=False)


def _show(ax: Any, values: Floats, **style: Any) -> Any:
    """Draw a value, or a colour, for each point of the grid."""
    square = values.reshape(_SQUARE + values.shape[1:])
    edges = (-5.1, 5.1) * 2  # half a step beyond the grid
    return ax.imshow(square, origin="lower", interpolation="bilinear", extent=edges, **style)
