"""How a label arises from a network's outputs f: all that tells regression from classification.

    categorical:  y ~ Categorical(softmax f_w(x))
    gaussian:     y ~ N(f_w(x), sigma^2), where log sigma is one more weight, with the same prior

Networks are averaged through their *expectations*, which are linear in p(y | x, w): each class's
probability, or the first two moments of y.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.typing import ArrayLike
from scipy.special import softmax

from .. import metrics
from .._core.checks import Floats, as_columns, as_labels
from .._core.columns import Names
from .._core.progress import in_blocks

LOG_NOISE = "likelihood/log_noise"


class Normal(NamedTuple):
    """The mean and the standard deviation of a new y, with the noise included."""

    mean: Floats
    spread: Floats


class Categorical:
    """f (n, K) holds the logits."""

    def as_targets(
        self, labels: ArrayLike, n: int, classes: int, name: str, names: Names = ()
    ) -> jax.Array:
        """Check them: JAX would clamp a label that is out of range, and broadcast shape (n, 1)."""
        return jnp.asarray(as_labels(labels, n, classes, name, names), jnp.int32)

    def check_scale(self, y: ArrayLike) -> None:
        """Classes have no scale."""

    def log_p(self, f: jax.Array, y: jax.Array) -> jax.Array:
        """Return sum_i log p(y_i | f_i)."""
        return -optax.softmax_cross_entropy_with_integer_labels(f, y).sum()

    def expectations(self, f: Floats) -> Floats:
        """Return the probabilities (n, K)."""
        return in_blocks(partial(softmax, axis=1), f, f)

    def prediction(self, probs: Floats) -> Floats:
        """Return them as they are."""
        return probs

    def measure(self, probs: Floats, y: ArrayLike) -> dict[str, float]:
        """Say how good a prediction is."""
        return {"accuracy": metrics.accuracy(probs, y), "nll": metrics.nll(probs, y)}

    def skill(self, measured: dict[str, float], y: ArrayLike) -> float:
        """Return 1 for a perfect model, and 0 or less for one that does no better than a guess.

        A guess gives every row the classes' shares. An overconfident model may beat it only in
        accuracy, and a model of rare classes only in NLL, so the better of the two counts.

        >>> Categorical().skill({"accuracy": 0.5, "nll": np.log(2)}, [0, 1] * 50)
        0.0
        """
        shares = np.bincount(np.asarray(y)) / np.size(y)
        commonest = shares.max()
        if commonest == 1:
            return measured["accuracy"]
        luck = 2 * np.sqrt(commonest * (1 - commonest) / np.size(y))
        by_accuracy = (measured["accuracy"] - commonest - luck) / (1 - commonest)
        by_nll = 1 - measured["nll"] / metrics.entropy([shares])[0]
        return float(max(by_accuracy, by_nll))


class Gaussian:
    """f (n, 2) holds the mean and log sigma."""

    def as_targets(
        self, labels: ArrayLike, n: int, classes: int, name: str, names: Names = ()
    ) -> jax.Array:
        """Require a finite number for each row."""
        (y,) = as_columns({name: labels})
        if len(y) != n:
            raise ValueError(f"{name} has {len(y)} numbers, but there are {n} rows. Pass one each.")
        return jnp.asarray(y, jnp.float32)

    def check_scale(self, y: ArrayLike) -> None:
        """Refuse training labels that are far from order 1, which the prior and steps assume."""
        y = np.asarray(y, np.float64)
        if np.sqrt(np.mean(y**2)) > 10 or 0 < y.std() < 0.05:
            raise ValueError(
                f"The training labels have mean {y.mean():.3g} and standard deviation "
                f"{y.std():.3g}, but the prior and the step sizes suit 0 and 1. Standardise them: "
                "subtract that mean, and divide by that standard deviation."
            )

    def log_p(self, f: jax.Array, y: jax.Array) -> jax.Array:
        """Return sum_i log N(y_i; mean_i, sigma^2)."""
        z = (y - f[:, 0]) * jnp.exp(-f[:, 1])
        return -(z**2 / 2 + f[:, 1] + np.log(2 * np.pi) / 2).sum()

    def expectations(self, f: Floats, variance: Floats | float = 0.0) -> Floats:
        """Return E y and E y^2, (n, 2), given any variance (n,) that the mean itself has."""
        with np.errstate(over="ignore"):
            return np.stack([f[:, 0], f[:, 0] ** 2 + variance + np.exp(2 * f[:, 1])], axis=1)

    def prediction(self, moments: Floats) -> Normal:
        """Turn moments (..., 2) into a mean and a standard deviation."""
        mean, square = np.moveaxis(moments, -1, 0)
        return Normal(mean, np.sqrt(np.maximum(square - mean**2, 0)))

    def measure(self, prediction: Normal, y: ArrayLike) -> dict[str, float]:
        """Return the root mean squared error, and the NLL of a Gaussian with these moments."""
        squares, variance = (np.asarray(y) - prediction.mean) ** 2, prediction.spread**2
        nll = np.mean(squares / variance + np.log(2 * np.pi * variance)) / 2
        return {"rmse": float(squares.mean() ** 0.5), "nll": float(nll)}

    def skill(self, measured: dict[str, float], y: ArrayLike) -> float:
        """Return R^2: 1 for a perfect model, and 0 for one that always predicts the mean."""
        variance = float(np.var(np.asarray(y)))
        return 1 - measured["rmse"] ** 2 / variance if variance else 0.0


LIKELIHOODS: dict[str, Any] = {"categorical": Categorical(), "gaussian": Gaussian()}


def with_noise(mean: Any, log_noise: jax.Array, n: int) -> jax.Array:
    """Join a network's means, (n,) or (n, 1), and log sigma, to make f (n, 2)."""
    if (shape := getattr(mean, "shape", type(mean).__name__)) not in ((n,), (n, 1)):
        raise ValueError(
            f'network maps {n} inputs to {shape}, but with likelihood="gaussian" must return one '
            "mean for each, (n,) or (n, 1). End it with hk.Linear(1): the noise is added for you."
        )
    return jnp.stack([mean.reshape(n), jnp.broadcast_to(log_noise, n)], axis=1)
