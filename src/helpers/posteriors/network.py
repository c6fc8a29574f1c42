"""One way to call any Haiku network: its weights, its outputs, and the checks that it must pass."""

import hashlib
import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from .._core.backend import RUNS_ONCE, is_accelerated, plain_layers
from .._core.checks import FOR_NUMBERS, check_choice
from .._core.inputs import InputKind, as_given
from .._core.progress import thread_map
from ..networks.architectures import Separable
from .graphs import Graph, graph_of, tracer
from .likelihoods import LIKELIHOODS, LOG_NOISE, with_noise

Flat = dict[str, jax.Array]
Nested = dict[str, dict[str, jax.Array]]

PRECISIONS = ("float32", "bfloat16", "float16")
TRAINING_FLAGS = ("is_training", "is_train", "training", "train")
MODES = {"init": "initial weights", "train": "outputs in training", "test": "predictions"}


class Weights(NamedTuple):
    """Parameters, with the state (batch norm's running statistics) that belongs to them."""

    params: Flat
    state: Flat

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape of each parameter and of each array of state."""
        return {name: array.shape for name, array in (self.params | self.state).items()}

    def check_like(self, other: "Weights", what: str) -> None:
        """Require the names and shapes that `other` has."""
        found, wanted = self.shapes(), other.shapes()
        for name in wanted | found:
            if found.get(name) != wanted.get(name):
                raise ValueError(
                    f"{what} is for another network or kind of input: the shape of {name!r} is "
                    f"{found.get(name, 'missing')}, where {wanted.get(name, 'none')} is needed."
                )


def flatten(nested: Mapping[str, Mapping[str, jax.Array]]) -> Flat:
    """Turn Haiku's {"linear": {"w": w}} into {"linear/w": w}: one name for each sample site."""
    # Escaping keeps the last slash as the divider, whatever an array is called.
    return {
        f"{module}/{name.replace('/', '%2F')}": array
        for module, arrays in nested.items()
        for name, array in arrays.items()
    }


def nest(flat: Flat) -> Nested:
    """Undo `flatten`."""
    nested: Nested = {}
    for key, array in flat.items():
        module, name = key.rsplit("/", 1)
        nested.setdefault(module, {})[name.replace("%2F", "/")] = array
    return nested


def _floats_for_layers(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    """Whole numbers reach the network as they are, for `hk.Embed`. These layers need floats."""
    needs = isinstance(context.module, hk.Linear | hk.ConvND | hk.BatchNorm | hk.LayerNorm)
    if needs and context.method_name == "__call__" and args and args[0].dtype.kind == "i":
        args = args[0].astype(jnp.float32), *args[1:]
    return call(*args, **kwargs)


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
        graphs: What it computed when it was traced, in each mode.
    """

    haiku: Any
    precision: str = "float32"
    accelerated: bool = field(default_factory=is_accelerated)
    likelihood: str = "categorical"
    graphs: Mapping[str, Graph] = field(default_factory=dict, compare=False, repr=False)
    _inputs: InputKind | None = field(default=None, compare=False, repr=False)  # in that tracing
    _identity: object = field(default_factory=object, repr=False)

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
        """The likelihood itself."""
        return LIKELIHOODS[self.likelihood]

    @property
    def has_noise(self) -> bool:
        """Whether its weights include log sigma, which then follows the mean in its outputs."""
        return self.likelihood == "gaussian"

    @property
    def stored(self) -> dict[str, str]:
        """What a file says of its likelihood. One that says nothing is a classifier's."""
        return {"likelihood": self.likelihood} if self.has_noise else {}

    @property
    def cached_rows(self) -> int | None:
        """The examples in each part of a training batch, or None to take the batch whole."""
        in_parts = isinstance(self.haiku, Separable) and not self.accelerated
        return self.haiku.rows if in_parts else None

    @property
    def _pure(self) -> Any:
        return hk.transform_with_state(self.haiku) if callable(self.haiku) else self.haiku

    def _call(self, f: Callable[..., Any], arguments: list[Any], x: Any, is_training: bool) -> Any:
        accepted = inspect.signature(self._pure.init).parameters
        # Scaling pixels to [0, 1] batch by batch keeps the data set four times smaller.
        x = jax.tree.map(lambda a: a.astype(jnp.float32) / 255 if a.dtype == jnp.uint8 else a, x)
        with hk.intercept_methods(_floats_for_layers):
            mode = {flag: is_training for flag in TRAINING_FLAGS if flag in accepted}
            return f(*arguments, as_given(x), **mode)

    def init(self, key: jax.Array, x: jax.Array) -> Weights:
        """Draw initial weights for inputs like x."""
        made = self._call(self._pure.init, [key], x, is_training=True)
        params, state = made if isinstance(made, tuple) else (made, {})
        noise = {LOG_NOISE: jnp.zeros(())} if self.has_noise else {}
        return Weights(flatten(params) | noise, flatten(state))

    def like(self, x: Any) -> Weights:
        """Return the weights' shapes and types for inputs like x, with no numbers."""
        return initial_weights.eval_shape(self, jax.random.PRNGKey(0), x[:2])

    def apply(
        self, weights: Weights, key: jax.Array, x: jax.Array, *, is_training: bool
    ) -> tuple[Any, Flat]:
        """Return the outputs, which for most methods are logits (n, K), and the new state."""
        pure = self._pure
        has_state = isinstance(pure, hk.TransformedWithState)
        arguments: list[Any] = [nest(weights.params)]
        if has_state:
            arguments.append(nest(weights.state))
        if "rng" in inspect.signature(pure.apply).parameters:
            arguments.append(key)
        out = self._call(pure.apply, arguments, x, is_training)
        f, state = (out[0], flatten(out[1])) if has_state else (out, {})
        return with_noise(f, weights.params[LOG_NOISE], len(x)) if self.has_noise else f, state

    def outputs(self, weights: Weights, x: Any, seed: int = 0) -> Any:
        """Return what the network returns at test time."""
        return self.apply(weights, jax.random.PRNGKey(seed), x, is_training=False)[0]

    def _graph(self, mode: str, x: Any) -> Graph:
        key = jax.ShapeDtypeStruct((2,), jnp.uint32)
        weights = self.like(x)
        with plain_layers():
            if mode == "init":
                return graph_of(self.init, key, x)
            return graph_of(partial(self.apply, is_training=mode == "train"), weights, key, x)

    def traced(self, inputs: InputKind, modes: Iterable[str] = MODES) -> "Network":
        """Return the network as its code, and the variables that it reads, now stand."""
        fresh = replace(self, _identity=object())
        graphs = {mode: fresh._graph(mode, inputs.made_up()) for mode in modes}
        identity = hashlib.sha256(repr(graphs).encode()).hexdigest()
        return replace(self, graphs=graphs, _inputs=inputs, _identity=identity)

    def check_unchanged(self) -> None:
        """Require that it still predicts as it did when it was traced."""
        assert self._inputs is not None
        try:
            is_same = self._graph("test", self._inputs.made_up()) == self.graphs["test"]
        except ValueError:  # Haiku's, for weights of other shapes
            is_same = False
        if not is_same:
            raise ValueError(
                "The network has changed since this posterior was made: it reads a variable, or "
                "calls a function, that is now different. Change that back, or fit again. To keep "
                "several networks, give each its own values with functools.partial."
            )

    def outputs_like(self, x: Any) -> Any:
        """Return the outputs' shapes and types for two rows like x's, with no numbers."""
        return _outputs.eval_shape(self, self.like(x), x[:2], 0)

    def in_batches(self, f: Callable[[Any], Any], x: Any) -> Any:
        """Apply f, which runs the network, to x a batch at a time. Join its outputs, as float64."""
        x, most = jax.device_get(x), 512 if self.accelerated else self.cached_rows or 128
        size = 1 << (min(most, len(x)) - 1).bit_length()

        def run(first: int) -> Any:  # the last batch is padded: a new shape would recompile
            return f(x[np.minimum(np.arange(first, first + size), len(x) - 1)])

        starts = range(0, len(x), size)
        if self.accelerated:  # every batch is queued before any is read, so the GPU never waits
            parts = [run(first) for first in starts]
        else:  # a batch for each core, once the first has compiled f
            parts = [run(0), *thread_map(lambda first: jax.device_get(run(first)), starts[1:])]
        return jax.tree.map(lambda *each: np.concatenate(each, dtype=np.float64)[: len(x)], *parts)

    def run(self, weights: Weights, x: Any, seed: int = 0) -> Any:
        """Return the test-time outputs for any number of inputs, as float64."""
        return self.in_batches(lambda batch: _outputs(self, weights, batch, seed), x)

    def _probe(self, x: Any) -> Callable[..., NDArray[Any]]:
        """Return x -> logits under made-up weights, since a last layer of zeros hides all."""
        uniform, (params, state) = np.random.RandomState(0).uniform, self.like(x)

        def draw(w: Any) -> NDArray[Any]:
            return (uniform(-2, 2, w.shape) / math.prod(w.shape[:-1]) ** 0.5).astype(w.dtype)

        ones = jax.tree.map(lambda a: np.ones(a.shape, a.dtype), state)
        weights = jax.device_put(Weights(jax.tree.map(draw, params), ones))
        return lambda x, seed=0: jax.tree.leaves(self.run(weights, x, seed))[0]

    def check(self, x: Any) -> int:
        """Try the network for mistakes that would otherwise pass unseen, and return its K."""
        shape = jax.tree.leaves(self.outputs_like(x))[0].shape
        if len(shape) != 2 or shape[0] != len(x[:2]) or shape[1] < 2:
            raise ValueError(
                f"network maps {len(x[:2])} inputs to an output of shape {shape}, but must return "
                f"logits (n, K): one for each class, even when there are only two. {FOR_NUMBERS}"
            )
        logits, x = self._probe(x), x[:128]
        if ((f := logits(x)) >= 0).all() and np.allclose(f.sum(axis=1), 1, atol=1e-2):
            raise ValueError(
                "network returns probabilities, but must return logits. Remove its softmax: "
                "a second one would make it look underconfident."
            )
        # The first half again, among copies of the first example and with other random numbers.
        is_kept = (rows := np.arange(len(x))) < len(x) / 2
        if np.abs(f - logits(x[rows * is_kept], 1))[is_kept].max() > 1e-3 * np.ptp(f):
            is_random = not np.array_equal(f, logits(x, 1))
            cause = "is random" if is_random else "depends on the others in its batch"
            raise ValueError(
                f"At test time, network's output for one example {cause}. Give it an argument "
                f"named {' or '.join(TRAINING_FLAGS)}, and let that switch batch norm, dropout "
                "and any noise."
            )
        return int(shape[1])

    def _fingerprint(self) -> list[float]:
        """Return a few outputs for made-up weights and inputs, which any version of JAX repeats."""
        assert self._inputs is not None
        x = self._inputs.made_up()
        return np.nan_to_num(self._probe(x)(x)[:, :8]).ravel().tolist()

    def record(self) -> dict[str, Any]:
        """Return what a file keeps of a traced network, to know it again by. It holds no code."""
        return {"tracer": tracer(), "graphs": self.graphs, "fingerprint": self._fingerprint()}

    def difference_from(self, record: Mapping[str, Any]) -> str | None:
        """Say what this traced network computes differently from a recorded one, if anything.

        Another version of JAX may spell the same graph differently. Then the fingerprints decide.
        """
        if record.get("tracer") == tracer():
            for mode in reversed(list(self.graphs)):
                if not self.graphs[mode].is_close(Graph(*record["graphs"][mode])):
                    return MODES[mode]
        elif "fingerprint" in record:
            old, new = record["fingerprint"], self._fingerprint()
            tolerance = 0.02 * np.abs(old).max()  # a GPU may multiply with a 10-bit mantissa
            if len(old) != len(new) or not np.allclose(old, new, atol=tolerance):
                return MODES["test"]
        return None

    def check_is_that_of(self, folder: object, record: Mapping[str, Any]) -> None:
        """Refuse to go on in a folder whose work was begun with another network."""
        if difference := self.difference_from(record):
            raise ValueError(
                f"{folder} holds work begun with another network: this one's {difference} differ. "
                "Choose another folder, or delete that one."
            )


initial_weights = jax.jit(Network.init, static_argnums=0, compiler_options=RUNS_ONCE)
_outputs = jax.jit(Network.outputs, static_argnums=0)


def _statistics(state: Flat) -> Flat:
    """Pick batch norm's moving averages out of a state, which may hold other things."""
    return {k: v for k, v in state.items() if "/mean_ema/" in k or "/var_ema/" in k}


@partial(jax.jit, static_argnums=0)
def _gather_statistics(network: Network, weights: Weights, batches: jax.Array) -> Flat:
    def update(statistics: Flat, batch: tuple[jax.Array, jax.Array]) -> tuple[Flat, None]:
        current = Weights(weights.params, weights.state | statistics)
        return _statistics(network.apply(current, *batch, is_training=True)[1]), None

    keys = jax.random.split(jax.random.PRNGKey(0), len(batches))
    # Haiku debiases its averages, so one that starts from zero is right after a single batch.
    blank = jax.tree.map(jnp.zeros_like, _statistics(weights.state))
    return jax.lax.scan(update, blank, (keys, batches))[0]


def with_own_statistics(network: Network, weights: Weights, batches: jax.Array) -> Weights:
    """Estimate batch norm's statistics afresh for these parameters, on inputs (B, b, ...).

    Statistics gathered under other parameters normalise the wrong activations.
    """
    if not (_statistics(weights.state) and len(batches)):
        return weights
    return Weights(weights.params, weights.state | _gather_statistics(network, weights, batches))
