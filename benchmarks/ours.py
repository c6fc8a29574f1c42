"""The package's networks and posteriors, through the functions that `fit` itself calls."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from helpers import networks
from helpers.posteriors import MFV, SGD, SGHMC, Laplace, fit
from helpers.posteriors.batch_norm import with_own_statistics
from helpers.posteriors.components import Component
from helpers.posteriors.method import step as take_step
from helpers.posteriors.network import Network
from helpers.posteriors.problem import Problem, make_problems
from helpers.posteriors.weights import Weights, flatten, normal_like

from . import inputs
from .harness import Work
from .plain import from_haikus_resnet, plain_resnet18

# So long that the schedules are flat, and with so little noise that all see the same gradient.
METHODS = {
    "sgd": SGD(epochs=10_000, step_size=inputs.STEP_SIZE, prior_precision=inputs.PRIOR),
    "mfv": MFV(epochs=10_000, step_size=1e-5, scale_step_size=None, initial_sigma=1e-7),
    "sghmc": SGHMC(epochs=10_000, step_size=1e-9, prefill=False, keep_adapting=True),
}


def _job(network: Any, train: Any, precision: str = "float32") -> Problem:
    return make_problems(METHODS["sgd"], Network(network, precision), train)[0]


def alexnet_job(width: float, precision: str = "float32") -> Problem:
    """Return a job that starts from the weights that the peers get too."""
    job = _job(networks.alexnet(width=width), inputs.examples(inputs.N), precision)
    params = jax.tree.map(jnp.asarray, flatten(inputs.alexnet_weights(width)))
    return replace(job, start=Weights(params, {}))


def _resnet_job(is_haikus: bool) -> Problem:
    """Return a job for either ResNet18. Ours starts from Haiku's weights, mapped."""
    train = inputs.examples(inputs.N, 28, 1)
    haikus, key, x = plain_resnet18(), jax.random.key(0), np.float32(train[0][:2])
    rng = np.random.default_rng(0)
    params = jax.tree.map(
        lambda a: np.float32(rng.normal(0, 0.05, a.shape)),
        jax.eval_shape(lambda: haikus.init(key, x, True)[0]),
    )
    for arrays in params.values():
        if "scale" in arrays:
            arrays["scale"] += 1
    job = _job(haikus if is_haikus else networks.resnet18(), train)
    if not is_haikus:
        like = jax.eval_shape(lambda: networks.resnet18().init(key, x, True)[0])
        params = from_haikus_resnet(params, like)
    start = Weights(jax.tree.map(jnp.asarray, flatten(params)), job.start.state)
    return replace(job, start=start)


def _job_for(network: float | str) -> Problem:
    return _resnet_job(network == "haiku") if isinstance(network, str) else alexnet_job(network)


def _stepper(method: str, job: Problem) -> Callable[[], Any]:
    """Return a function that takes one more step. The first epoch's batches come in order."""
    settings = METHODS[method]
    state = settings.init(job)
    state = state._replace(batches=state.batches._replace(t=jnp.int32(1)))

    def step() -> Any:
        nonlocal state
        state, _ = jax.block_until_ready(take_step(settings, job.network, state, job.train))
        return state

    return step


def sgd_steps(width: float, precision: str = "float32") -> Work:
    """Take SGD steps. The answer is how far three of them move the first kernel."""
    job = alexnet_job(width, precision)
    step = _stepper("sgd", job)
    moved = [step() for _ in range(3)][-1].weights.params["conv2_d/w"]
    return Work(step, np.asarray(moved - job.start.params["conv2_d/w"]))


def steps(method: str, network: float | str, with_noise: bool = False) -> Work:
    """Take a method's steps, on the AlexNet of this width, or on "our" or "haiku"'s ResNet18.

    The answer is the size of the first gradient of one layer, read from the method's state. For
    ResNet18 it is the last layer: earlier gradients jump whenever rounding flips a ReLU.
    """
    job = _job_for(network)
    step, draw = _stepper(method, job), jax.jit(normal_like)
    state = step()
    name = next(k for k in job.start.params if k.endswith(("conv2_d/w", "logits/w")))
    gradient = {
        "sgd": lambda: state.momentum[name],
        "mfv": lambda: optax.tree_utils.tree_get(state.svi.optim_state, "mu")["loc"][name] / 0.1,
        "sghmc": lambda: (state.mean_square[name] / 0.01) ** 0.5,
    }[method]()

    def step_and_draw() -> Any:
        return step(), jax.block_until_ready(draw(job.key, job.start.params))

    run = step_and_draw if with_noise else step
    run()
    return Work(run, np.abs(gradient))


def _posterior(job: Problem) -> Any:
    weights = with_own_statistics(job.network, job.start, job.sample_batches(1, inputs.BATCH))
    return job.posterior([Component(job.network, lambda: weights)], [], None)


def predictions(network: float | str, n: int) -> Work:
    """Predict n images."""
    job = _job_for(network)
    posterior, x = _posterior(job), np.asarray(job.train[0][:n])
    return Work(lambda: posterior.predict(x), posterior.predict(x))


def laplace(width: float, n: int) -> Work:
    """Fit the last-layer Laplace on n images, and predict as many."""
    job = alexnet_job(width)
    start, (x, y) = _posterior(job), inputs.examples(2 * n)

    def run() -> np.ndarray:
        train = x[:n], y[:n]
        method = Laplace(prior_precision=1.0, link="probit")  # as in laplace-torch
        return fit(method, job.network.haiku, train, start=start, progress=False).predict(x[n:])

    return Work(run, run())
