"""LAPLACE: a Gaussian on the last layer, f = phi W + b, around a trained network.

phi (n, D) are the layer's inputs, f (n, K) the logits, p = softmax(f), and delta the prior
precision. The posterior precision is B (x) A + delta I for W, and B + delta I for b, where

    A = (1/N) sum phi phi^T,   B = sum diag(p) - p p^T.

There are no terms between W and b. This is the layout of the library that the paper used
(Daxberger et al., 2021). All the algebra is in float64.

With a Gaussian likelihood B = N / sigma^2, and b is the weight of one more feature, which is always
1. Nothing is then approximated: it is Bayesian linear regression on phi, at the network's sigma.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from .._core.checks import Floats, check_choice, check_count, check_positive
from .._core.files import read_arrays, write_arrays
from .._core.progress import in_blocks, progress_bar
from .components import Component, Prediction
from .fitting import RESULT, Job, Method
from .network import Network, Weights
from .posterior import Posterior

_CANDIDATES = np.logspace(-4, 4, 100)  # the prior precisions that validation chooses from
_ROWS_PER_SUM = 2048


def factor_sums(phi: Floats, f: Floats) -> tuple[Floats, Floats]:
    """Return these examples' N A = sum phi phi^T (D, D) and B = sum diag(p) - p p^T (K, K)."""
    p = softmax(f, axis=1)
    return phi.T @ phi, np.diag(p.sum(axis=0)) - p.T @ p


def _gaussian_sums(phi: Floats, f: Floats) -> tuple[Floats, Floats]:
    """Return the same for a Gaussian likelihood, whose B (1, 1) is sum 1 / sigma^2."""
    return phi.T @ phi, np.exp(-2 * f[:, 1:]).sum(axis=0, keepdims=True)


def probit(f: Floats, variances: Floats) -> Floats:
    """Approximate the mean of softmax over Gaussian logits by softmax(f / sqrt(1 + pi v / 8)).

    >>> probit(np.array([[4.0, 0.0]]), np.full((1, 2), 24 / np.pi)).round(3)
    array([[0.881, 0.119]])
    """
    return softmax(f / np.sqrt(1 + np.pi / 8 * variances), axis=1)


@dataclass(frozen=True, kw_only=True)
class Laplace(Method):
    """Settings for a last-layer Laplace approximation with Kronecker-factored curvature.

    `fit` needs `start`, a trained network that ends in `hk.Linear`. The logits are linear in that
    layer, so linearising them (the GLM predictive) is exact.

    Attributes:
        prior_precision: A number, "evidence" to maximise the marginal likelihood, or "validation"
            to minimise the validation NLL. The history holds the value used. By default it is the
            one that `start` was trained with, since `start` is a mode only under that prior; if
            that is not known, "evidence". The library that the paper used has 1.
        link: "mc" to average the softmax over `draws` samples, or the paper's "probit". The
            probit ignores the logits' covariances, so it counts noise that moves all the logits
            together, which the softmax would cancel; it is usually the less confident.
            A Gaussian likelihood needs no link, and ignores this.
        draws: The number of samples, for "mc" and for `predict_samples`.
    """

    prior_precision: float | str | None = None
    link: str = "mc"
    draws: int = 100

    _from_sgd = True

    def __post_init__(self) -> None:
        if isinstance(self.prior_precision, str):
            check_choice("prior_precision", self.prior_precision, ("evidence", "validation"))
        elif self.prior_precision is not None:
            check_positive("prior_precision", self.prior_precision)
        check_choice("link", self.link, ("probit", "mc"))
        check_count("draws", self.draws)

    def _fit(self, jobs: Sequence[Job]) -> list[Posterior]:
        return [self._fit_one(job) for job in jobs]

    def _fit_one(self, job: Job) -> Posterior:
        """Measure the curvature on the training set, and choose the prior precision."""
        (squared_norm, has_bias), factors, mode = _last_layer(job), _factors(job), job.start
        (a, V), (beta, U) = np.linalg.eigh(factors["A"]), np.linalg.eigh(factors["B"])
        # Both factors may be singular, and rounding can make an eigenvalue negative.
        curvature = np.maximum(a, 0), V, np.maximum(beta, 0), U
        options = has_bias, self.link, self.draws, job.seed
        kind, observed = LinearMean if job.network.has_noise else LastLayer, job.network.observed
        gaussian = partial(kind, job.network, lambda: mode, *curvature, *options)
        precision = self.prior_precision or job.start_prior or "evidence"
        if precision == "evidence":  # which is concave in log delta
            best = minimize_scalar(
                lambda log_delta: -gaussian(np.exp(log_delta)).log_evidence(squared_norm),
                bounds=(-20, 20),
            )
            delta = np.exp(best.x)
        elif precision != "validation":
            delta = precision
        elif job.validation is None:
            raise ValueError(
                'prior_precision is "validation", so pass validation=(inputs, labels).'
            )
        else:
            (phi, f), y = _features(job.network, mode, job.validation[0]), job.validation[1]
            each = (observed.prediction(gaussian(d).average(phi, f).probs) for d in _CANDIDATES)
            delta = _CANDIDATES[np.argmin([observed.measure(p, y)["nll"] for p in each])]
        parts = [gaussian(float(delta))]
        row = {"prior_precision": float(delta), "seconds": float(factors["seconds"])}
        return job.posterior(parts, [row | job.validate(parts)], job.start_prior)


@dataclass(frozen=True, eq=False)
class LastLayer(Component):
    """The Gaussian, through A = V diag(a) V^T and B = U diag(beta) U^T."""

    kind = "Laplace"
    a: Floats
    V: Floats
    beta: Floats
    U: Floats
    has_bias: bool
    link: str
    draws: int
    seed: int
    delta: float

    def _precisions(self) -> tuple[Floats, Floats]:
        """Return the eigenvalues of the posterior precision, for W (D, K) and for b (K,)."""
        return np.outer(self.a, self.beta) + self.delta, self.beta + self.delta

    def logit_variances(self, phi: Floats) -> Floats:
        """Return each logit's variance (n, K), without forming a Jacobian. With z = V^T phi:

        v_k = sum_i U_ki^2 [sum_j z_j^2 / (a_j beta_i + delta) + 1 / (beta_i + delta)]
        """  # noqa: D415
        of_w, of_b = self._precisions()
        return ((phi @ self.V) ** 2 @ (1 / of_w) + self.has_bias / of_b) @ (self.U**2).T

    def draw(self, phi: Floats, f: Floats, s: int) -> Floats:
        """Return the logits (n, K) under the s-th draw of W and b."""
        (of_w, of_b), V, U = self._precisions(), self.V, self.U
        normal = np.random.default_rng([self.seed, s]).standard_normal
        # Symmetric square roots, so that a draw does not depend on the eigenvectors' signs.
        dW = V @ (V.T @ normal(of_w.shape) @ U / np.sqrt(of_w)) @ U.T
        db = (normal(len(of_b)) @ U / np.sqrt(of_b)) @ U.T
        return f + phi @ dW + self.has_bias * db

    def sample(self, phi: Floats, f: Floats, s: int) -> Floats:
        """Return that draw's probabilities (n, K)."""
        return softmax(self.draw(phi, f, s), axis=1)

    def average(self, phi: Floats, f: Floats) -> Prediction:
        """Average the softmax over the Gaussian, by the probit formula or by sampling."""

        def mean(f: Floats, phi: Floats) -> Floats:
            if self.link == "probit":
                return probit(f, self.logit_variances(phi))
            return np.divide(sum(self.sample(phi, f, s) for s in range(self.draws)), self.draws)

        probs = in_blocks(mean, np.empty(f.shape), f, phi, entries=2**20)
        return Prediction(probs, lambda: (self.sample(phi, f, s) for s in range(self.draws)))

    def predict(self, weights: Weights, x: NDArray[Any]) -> Prediction:
        """Run the network once, and average over its last layer."""
        return self.average(*_features(self.network, weights, x))

    def log_evidence(self, squared_norm: float) -> float:
        """Return log p(data | delta), less the log likelihood at the mode, which delta leaves be.

        -(1/2) [sum_i log(precision_i / delta) + delta |theta|^2], where theta is W and b together.
        """
        of_w, of_b = (np.log(each / self.delta).sum() for each in self._precisions())
        return float(-(of_w + self.has_bias * of_b + self.delta * squared_norm) / 2)


class LinearMean(LastLayer):
    """The same, for a Gaussian likelihood. The layer makes the mean, and the noise is fixed."""

    kind = "Laplace for a mean"

    def sample(self, phi: Floats, f: Floats, s: int) -> Floats:
        """Return the s-th draw's moments (n, 2)."""
        return self.network.observed.expectations(np.c_[self.draw(phi, f[:, :1], s), f[:, 1]])

    def average(self, phi: Floats, f: Floats) -> Prediction:
        """Add the mean's variance to the noise's."""
        moments = self.network.observed.expectations(f, self.logit_variances(phi)[:, 0])
        return Prediction(moments, lambda: (self.sample(phi, f, s) for s in range(self.draws)))


def _watch_last_layer(network: Network, weights: Weights, x: Any) -> tuple[str, Any, jax.Array]:
    """Run the network, and return its last dense layer's name and input, and the logits."""
    seen = [("", None)]

    def watch(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        if isinstance(context.module, hk.Linear) and context.method_name == "__call__":
            seen.append((context.module.module_name, args[0] if args else kwargs["inputs"]))
        return call(*args, **kwargs)

    with hk.intercept_methods(watch):
        logits = network.outputs(weights, x)
    return *seen[-1], logits


@partial(jax.jit, static_argnums=0)
def _batch_features(network: Network, weights: Weights, x: jax.Array) -> Any:
    name, phi, f = _watch_last_layer(network, weights, x)
    if network.has_noise and f"{name}/b" in weights.params:
        phi = jnp.concatenate([phi, jnp.ones_like(phi[..., :1])], axis=-1)
    return phi, f


def _features(network: Network, weights: Weights, x: Any) -> tuple[Floats, Floats]:
    """Return phi and f."""
    return network.in_batches(partial(_batch_features, network, weights), x)


def _last_layer(job: Job) -> tuple[float, bool]:
    """Check that W and b alone make the logits. Return |W|^2 + |b|^2, and whether b is apart."""
    names, x = [], job.train[0][:128]
    jax.eval_shape(lambda: names.append(_watch_last_layer(job.network, job.start, x)[0]))
    if f"{names[0]}/w" in (params := job.start.params):
        W, b = (np.asarray(params.get(f"{names[0]}/{part}", 0), np.float64) for part in "wb")
        phi, f = _features(job.network, job.start, x)
        rebuilt, f = phi[..., : len(W)] @ W + b, f[:, :1] if job.network.has_noise else f
        # Loose, because a GPU may multiply float32 with a 10-bit mantissa.
        if rebuilt.shape == f.shape and np.abs(rebuilt - f).max() <= 0.01 * np.abs(f).max():
            return float((W**2).sum() + (b**2).sum()), b.ndim > 0 and not job.network.has_noise
    raise ValueError(
        "Last-layer Laplace needs a network whose logits are the output of an hk.Linear. "
        "End the network with one, and remove any softmax or scaling after it."
    )


def _factors(job: Job) -> dict[str, NDArray[Any]]:
    """Return A, B and the seconds that they took: from one pass over the data, or from disk."""
    if job.folder and (job.folder / RESULT).exists():
        return read_arrays(job.folder / RESULT)
    began = time.perf_counter()
    A = B = np.zeros(())
    sums = _gaussian_sums if job.network.has_noise else factor_sums
    with progress_bar(job.label, job.n, show=job.progress, unit="example") as bar:
        for first in range(0, job.n, _ROWS_PER_SUM):
            x = job.train[0][first : first + _ROWS_PER_SUM]
            dA, dB = sums(*_features(job.network, job.start, x))
            A, B = A + dA / job.n, B + dB
            bar.update(len(x))
    factors = {"A": A, "B": B, "seconds": np.array(time.perf_counter() - began)}
    if job.folder:
        write_arrays(job.folder / RESULT, factors)
    return factors
