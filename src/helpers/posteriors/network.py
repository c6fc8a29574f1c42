"""One way to call any Haiku network, and to know it again after its code may have been edited."""

import inspect
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.random import PRNGKey

from .._core.backend import RUNS_ONCE, is_accelerated, plain_layers
from .._core.checks import FOR_NUMBERS, check_choice
from .._core.inputs import InputKind, as_given
from .._core.progress import thread_map
from ..networks.architectures import Separable
from ..networks.layers import Conv
from .graphs import Graph, graph_of, tracer
from .likelihoods import LIKELIHOODS, LOG_NOISE, with_noise
from .weights import Weights, flatten, nest

PRECISIONS = ("float32", "bfloat16", "float16")
TRAINING_FLAGS = ("is_training", "is_train", "training", "train")
# The ways in which a network is run, and what an error calls the result of each.
MODES = {"test": "predictions", "train": "outputs in training", "init": "initial weights"}
PRODUCTS = hk.Linear | hk.ConvND | Conv  # the layers that multiply their input by weights


def intercept_layers(kinds: Any, replacement: Callable) -> Any:
    """Return a context in which a layer of these kinds computes replacement(name, layer, x)."""

    def interceptor(call: Callable, args: tuple, kwargs: dict, context: Any) -> Any:
        if not isinstance(context.module, kinds) or context.method_name != "__call__":
            return call(*args, **kwargs)
        x, *others = args or [kwargs.pop("inputs")]
        return replacement(context.module.module_name, lambda x: call(x, *others, **kwargs), x)

    return hk.intercept_methods(interceptor)


def _with_floats(name: str, layer: Callable, x: Array) -> Array:
    """Give a layer floats. Whole numbers reach the network as they are, for `hk.Embed`."""
    return layer(x.astype("float32") if x.dtype.kind == "i" else x)


def _scale_pixels(x: Array) -> Array:
    """Map uint8 to [0, 1]. Doing so batch by batch keeps the data set four times smaller."""
    return x.astype("float32") / 255 if x.dtype == "uint8" else x


@dataclass(frozen=True)
class Network:
    """A Haiku function, transformed or not, with or without state, randomness or `is_training`.

    JAX reuses compiled code for networks that are equal. Two are equal only once both have been
    `traced`, and found to compute the same.

    Attributes:
        haiku: The function.
        precision: That of its products in training. Predictions are always made in float32.
        accelerated: Whether it takes the accelerator's path.
        likelihood: The name of what turns its outputs into a distribution of labels.
        graphs: What it computed in each mode, if it has been traced.
        example: The made-up inputs on which it was traced.
        identity: Its graphs as text; or before tracing, an object that equals no other.
    """

    haiku: Any
    precision: str = "float32"
    accelerated: bool = field(default_factory=is_accelerated)
    likelihood: str = "categorical"
    graphs: dict = field(default_factory=dict, compare=False)
    example: Any = field(default=None, compare=False)
    identity: object = field(default_factory=object)

    def __post_init__(self) -> None:
        check_choice("precision", self.precision, PRECISIONS)
        check_choice("likelihood", self.likelihood, LIKELIHOODS)
        if not (callable(self.haiku) or isinstance(self.haiku, tuple)):
            raise ValueError(
                f"network is {self.haiku!r}. Pass one from helpers.networks, a function that "
                "calls Haiku modules, or the result of hk.transform or hk.transform_with_state."
            )

    @property
    def observed(self) -> Any:
        """The distribution of an observed label: a `Categorical` or a `Gaussian`."""
        return LIKELIHOODS[self.likelihood]

    @property
    def has_noise(self) -> bool:
        """Whether its weights include log sigma, which then follows the mean in its outputs."""
        return self.likelihood == "gaussian"

    @property
    def cached_rows(self) -> int | None:
        """The examples that fit in a CPU's cache, if a batch may be taken in parts of that size."""
        if isinstance(self.haiku, Separable) and not self.accelerated:
            return self.haiku.rows
        return None

    # Calling the network.

    @property
    def _transformed(self) -> Any:
        return hk.transform_with_state(self.haiku) if callable(self.haiku) else self.haiku

    def _call(self, function: Callable, arguments: list, x: Any, is_training: bool) -> Any:
        """Call Haiku's `init` or `apply`, and set the training flag if the network has one."""
        accepted = inspect.signature(self._transformed.init).parameters
        flags = {flag: is_training for flag in TRAINING_FLAGS if flag in accepted}
        x = as_given(jax.tree.map(_scale_pixels, x))
        with intercept_layers(hk.Linear | hk.ConvND | hk.BatchNorm | hk.LayerNorm, _with_floats):
            return function(*arguments, x, **flags)

    def init(self, key: Array, x: Any) -> Weights:
        """Return random initial weights for inputs like x."""
        made = self._call(self._transformed.init, [key], x, is_training=True)
        params, state = map(flatten, made if isinstance(made, tuple) else (made, {}))
        if self.has_noise:
            params[LOG_NOISE] = jnp.zeros(())
        return Weights(params, state)

    def apply(self, weights: Weights, key: Array, x: Any, *, is_training: bool) -> tuple:
        """Return the outputs, which for most methods are logits (n, K), and the new state."""
        transformed = self._transformed
        has_state = isinstance(transformed, hk.TransformedWithState)
        arguments: list = [nest(weights.params)]
        if has_state:
            arguments.append(nest(weights.state))
        if "rng" in inspect.signature(transformed.apply).parameters:
            arguments.append(key)
        result = self._call(transformed.apply, arguments, x, is_training)
        outputs, state = result if has_state else (result, {})
        if self.has_noise:
            outputs = with_noise(outputs, weights.params[LOG_NOISE], len(x))
        return outputs, flatten(state)

    def outputs(self, weights: Weights, x: Any, seed: int = 0) -> Any:
        """Return the outputs for one batch, at test time."""
        return self.apply(weights, PRNGKey(seed), x, is_training=False)[0]

    def watch(self, kinds: Any, weights: Weights, x: Any, *, is_training: bool) -> tuple:
        """Return the outputs, and a list of the name and the input of each layer of these kinds."""
        received = []

        def record(name: str, layer: Callable, x: Array) -> Array:
            received.append((name, x))
            return layer(x)

        with intercept_layers(kinds, record):
            outputs, _ = self.apply(weights, PRNGKey(0), x, is_training=is_training)
        return outputs, received

    def in_batches(self, function: Callable, weights: Weights, x: Any) -> Any:
        """Return function(network, weights, x) as float64, computed a batch at a time.

        The batches are shared among the cores, and among the devices if there are several.
        """
        x = jax.device_get(x)
        largest = 512 if self.accelerated else self.cached_rows or 128
        # Each new shape is compiled again, so a batch is padded to a power of two.
        size = 2 ** math.ceil(math.log2(min(largest, len(x))))
        copies = [jax.device_put(weights, device) for device in jax.local_devices()]

        def run_batch(index: int) -> Any:
            rows = np.minimum(index * size + np.arange(size), len(x) - 1)
            return jax.device_get(function(self, copies[index % len(copies)], x[rows]))

        first = run_batch(0)  # alone, so that the function is compiled only once
        others = thread_map(run_batch, range(1, math.ceil(len(x) / size)))
        return jax.tree.map(
            lambda *parts: np.concatenate(parts, dtype=float)[: len(x)], first, *others
        )

    def run(self, weights: Weights, x: Any, seed: int = 0) -> Any:
        """Return the test-time outputs for any number of inputs, as float64."""
        return self.in_batches(partial(_outputs, seed=seed), weights, x)

    def like(self, x: Any) -> Weights:
        """Return the weights' shapes and types for inputs like x, with no numbers."""
        return initial_weights.eval_shape(self, PRNGKey(0), x[:2])

    def outputs_like(self, x: Any) -> Any:
        """Return the outputs' shapes and types for two rows like x's, with no numbers."""
        return _outputs.eval_shape(self, self.like(x), x[:2])

    # Finding mistakes in the network.

    def _probe(self, x: Any, seed: int = 0) -> np.ndarray:
        """Return the logits under made-up weights, since an initial layer of zeros hides all."""
        uniform = np.random.RandomState(0).uniform  # NumPy promises never to change its numbers

        def draw(w: Any) -> np.ndarray:
            return (uniform(-2, 2, w.shape) / math.prod(w.shape[:-1]) ** 0.5).astype(w.dtype)

        params, state = self.like(x)
        weights = Weights(jax.tree.map(draw, params), jax.tree.map(jnp.ones_like, state))
        return jax.tree.leaves(self.run(weights, x, seed))[0]

    def check(self, x: Any) -> int:
        """Try the network for mistakes that would otherwise pass unseen, and return its K."""
        shape = jax.tree.leaves(self.outputs_like(x))[0].shape
        if len(shape) != 2 or shape[0] != len(x[:2]) or shape[1] < 2:
            raise ValueError(
                f"network maps {len(x[:2])} inputs to an output of shape {shape}, but must return "
                f"logits (n, K): one for each class, even when there are only two. {FOR_NUMBERS}"
            )
        x = x[:128]
        logits = self._probe(x)
        if logits.min() >= 0 and np.allclose(logits.sum(axis=1), 1, atol=1e-2):
            raise ValueError(
                "network returns probabilities, but must return logits. Remove its softmax: "
                "a second one would make it look underconfident."
            )
        # Run the first half again, among copies of the first example and with other random numbers.
        half = math.ceil(len(x) / 2)
        rows = np.arange(len(x))
        rows[half:] = 0
        change = logits - self._probe(x[rows], seed=1)
        if abs(change[:half]).max() > 1e-3 * np.ptp(logits):
            is_random = not np.array_equal(logits, self._probe(x, seed=1))
            cause = "is random" if is_random else "depends on the others in its batch"
            raise ValueError(
                f"At test time, network's output for one example {cause}. Give it an argument "
                f"named {' or '.join(TRAINING_FLAGS)}, and let that switch batch norm, dropout "
                "and any noise."
            )
        return shape[1]

    # Knowing the network again.

    def _graph(self, mode: str) -> Graph:
        weights = self.like(self.example)
        with plain_layers():
            if mode == "init":
                return graph_of(self.init, PRNGKey(0), self.example)
            apply = partial(self.apply, is_training=mode == "train")
            return graph_of(apply, weights, PRNGKey(0), self.example)

    def traced(self, inputs: InputKind, modes: Iterable = MODES) -> "Network":
        """Return the network as its code, and the variables that it reads, now stand."""
        fresh = replace(self, example=inputs.made_up(), identity=object())
        graphs = {mode: fresh._graph(mode) for mode in modes}
        return replace(fresh, graphs=graphs, identity=repr(graphs))

    def for_prediction(self, inputs: InputKind) -> "Network":
        """Return the network, traced. One that was traced before must still predict the same."""
        if not self.graphs:
            return self.traced(inputs, ["test"])
        try:
            if self._graph("test") == self.graphs["test"]:
                return self
        except ValueError:  # Haiku's error for weights of other shapes
            pass
        raise ValueError(
            "The network has changed since this posterior was made: it reads a variable, or "
            "calls a function, that is now different. Change that back, or fit again. To keep "
            "several networks, give each its own values with functools.partial."
        )

    def _fingerprint(self) -> np.ndarray:
        """Return a few outputs for made-up weights and inputs, which any version of JAX repeats."""
        return np.nan_to_num(self._probe(self.example)[:, :8]).ravel()

    def record(self) -> dict:
        """Return what a file keeps of a traced network, to know it again by. It holds no code."""
        fingerprint = self._fingerprint().tolist()
        return {"tracer": tracer(), "graphs": self.graphs, "fingerprint": fingerprint}

    def difference_from(self, record: dict) -> str | None:
        """Return what this traced network computes differently from a recorded one, if anything.

        Another version of JAX may spell the same graph differently. Then the fingerprints decide.
        """
        if record.get("tracer") == tracer():
            for mode, graph in self.graphs.items():
                if not graph.is_close(Graph(*record["graphs"][mode])):
                    return MODES[mode]
        elif "fingerprint" in record:
            old = record["fingerprint"]
            new = self._fingerprint()
            tolerance = 0.02 * np.abs(old).max()  # a GPU may multiply with a 10-bit mantissa
            if len(old) != len(new) or not np.allclose(old, new, atol=tolerance):
                return MODES["test"]
        return None

    def check_is_that_of(self, folder: object, record: dict) -> None:
        """Refuse to go on in a folder whose work was begun with another network."""
        difference = self.difference_from(record)
        if difference:
            raise ValueError(
                f"{folder} holds work begun with another network: this one's {difference} differ. "
                "Choose another folder, or delete that one."
            )


initial_weights = jax.jit(Network.init, static_argnums=0, compiler_options=RUNS_ONCE)
_outputs = jax.jit(Network.outputs, static_argnums=0)
