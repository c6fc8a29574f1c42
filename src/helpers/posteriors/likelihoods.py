"""How a label arises from a network's outputs f: all that tells regression from classification.

    categorical:  y ~ Categorical(softmax f_w(x))
    gaussian:     y ~ N(f_w(x), sigma^2), where log sigma is one more weight, with the same prior

Networks are averaged through their *expectations*, which are linear in p(y | x, w): each class's
probability, or the first two moments of y.
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from numpy.typing import ArrayLike
from scipy.special import softmax
from scipy.stats import norm

from .. import metrics
from .._core.checks import Floats
from .._core.progress import in_blocks

LOG_NOISE = "likelihood/log_noise"


class Normal(NamedTuple):
    """The mean and the standard deviation of a new y, with the noise included."""

    mean: Floats
    spread: Floats


class Categorical:
    """The likelihood of a class. The outputs f (n, K) are the logits."""

    def log_p(self, f: Array, y: Array) -> Array:
        """Return sum_i log p(y_i | f_i)."""
        return -optax.softmax_cross_entropy_with_integer_labels(f, y).sum()

    def expectations(self, f: Floats) -> Floats:
        """Return the probabilities (n, K). They overwrite f, to save memory."""
        return in_blocks(partial(softmax, axis=1), f, f)

    def prediction(self, probs: Floats) -> Floats:
        """Return the probabilities as they are."""
        return probs

    def measure(self, probs: Floats, y: ArrayLike) -> dict:
        """Return the accuracy and the negative log likelihood (NLL)."""
        return {"accuracy": metrics.accuracy(probs, y), "nll": metrics.nll(probs, y)}

    def skill(self, measured: dict, y: Any) -> float:
        """Return 1 for a perfect model, and 0 or less for one that does no better than a guess.

        A guess gives every row the classes' shares. An overconfident model may beat it only in
        accuracy, and a model of rare classes only in NLL, so the better of the two counts.

        >>> import math
        >>> from helpers.posteriors.likelihoods import Categorical
        >>> Categorical().skill({"accuracy": 0.5, "nll": math.log(2)}, [0, 1] * 50)
        0.0
        """
        shares = np.bincount(y) / len(y)
        commonest = shares.max()
        if commonest == 1:
            return measured["accuracy"]
        luck = 2 * np.sqrt(commonest * (1 - commonest) / len(y))
        by_accuracy = (measured["accuracy"] - commonest - luck) / (1 - commonest)
        by_nll = 1 - measured["nll"] / metrics.entropy([shares])[0]
        return float(max(by_accuracy, by_nll))


class Gaussian:
    """The likelihood of a number. The outputs f (n, 2) are the mean and log sigma."""

    def log_p(self, f: Array, y: Array) -> Array:
        """Return sum_i log N(y_i; mean_i, sigma^2)."""
        mean, log_sigma = f.T
        z = (y - mean) * jnp.exp(-log_sigma)
        return -(z**2 / 2 + log_sigma + np.log(2 * np.pi) / 2).sum()

    @np.errstate(over="ignore")
    def expectations(self, f: Floats, variance: Any = 0.0) -> Floats:
        """Return E y and E y^2, (n, 2), given any variance (n,) that the mean itself has."""
        mean, log_sigma = f.T
        return np.column_stack([mean, mean**2 + variance + np.exp(2 * log_sigma)])

    def prediction(self, moments: Floats) -> Normal:
        """Return the mean and the standard deviation that go with moments (..., 2)."""
        mean, square = np.moveaxis(moments, -1, 0)
        return Normal(mean, np.sqrt(np.maximum(square - mean**2, 0)))

    def measure(self, prediction: Normal, y: ArrayLike) -> dict:
        """Return the root mean squared error, and the NLL of a Gaussian with these moments."""
        errors = np.subtract(y, prediction.mean)
        nll = -norm.logpdf(errors, scale=prediction.spread).mean()
        return {"rmse": float(np.mean(errors**2) ** 0.5), "nll": float(nll)}

    def skill(self, measured: dict, y: Any) -> float:
        """Return R^2: 1 for a perfect model, and 0 for one that always predicts the mean."""
        variance = float(np.var(y))
        return 1 - measured["rmse"] ** 2 / variance if variance else 0.0


LIKELIHOODS = {"categorical": Categorical(), "gaussian": Gaussian()}


def with_noise(mean: Any, log_noise: Array, n: int) -> Array:
    """Return f (n, 2), which joins a network's means, (n,) or (n, 1), and log sigma."""
    shape = getattr(mean, "shape", type(mean).__name__)
    if shape not in ((n,), (n, 1)):
        raise ValueError(
            f'network maps {n} inputs to {shape}, but with likelihood="gaussian" must return one '
            "mean for each, (n,) or (n, 1). End it with hk.Linear(1): the noise is added for you."
        )
    return jnp.stack([mean.reshape(n), jnp.broadcast_to(log_noise, n)], axis=1)
