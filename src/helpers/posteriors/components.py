"""The networks that a posterior averages, and how they are run: in groups, on blocks of rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from .._core.checks import Floats
from ._devices import Members
from .network import Network, Weights

_SAMPLES_PER_DEVICE = 4
_ROWS_AT_ONCE = 2**14  # so that a method's features or samples are never held for every row


class Prediction(NamedTuple):
    """Probabilities (n, K), a function that yields any samples behind them, and any scores (n,).

    With a Gaussian likelihood, the moments (n, 2) take the place of probabilities.
    """

    probs: Floats
    samples: Callable[[], Iterable[Floats]] | None = None
    scores: Mapping[str, Floats] = {}


@dataclass(frozen=True, eq=False)
class Component:
    """One network of the average. Its weights are read or drawn only when needed.

    A method that predicts in another way makes a subclass, whose further fields are saved too.

    Attributes:
        kind: Its name in a saved posterior.
        reads: What the network must return.
    """

    kind: ClassVar[str] = "softmax"
    reads: ClassVar[type] = jax.ShapeDtypeStruct
    network: Network
    load: Callable[[], Weights]

    def predict(self, weights: Weights, x: NDArray[Any]) -> Prediction:
        """Return the likelihood's expectations, such as softmax f_w(x)."""
        return Prediction(self.network.observed.expectations(self.network.run(weights, x)))

    @classmethod
    def check(cls, network: Network, x: Any) -> int:
        """Require a network that it can predict with, and return the number of classes."""
        if not isinstance(outputs := network.outputs_like(x), cls.reads):
            able = [each.kind for each in cls.__subclasses__() if isinstance(outputs, each.reads)]
            mend = f"Use {able[0]}." if able else "Make it return only the logits (n, K)."
            raise ValueError(f"network returns {type(outputs).__name__}, not an array. {mend}")
        return network.check(x)


def groups(components: Sequence[Component]) -> list[list[Component]]:
    """Split the components, in order, into those that run together. On a CPU each runs alone."""
    made: list[list[Component]] = []
    for part in components:
        last = made[-1] if made else []
        are_alike = last and type(last[0]) is type(part) is Component
        has_room = len(last) < _SAMPLES_PER_DEVICE * jax.local_device_count()
        if are_alike and has_room and last[0].network == part.network and part.network.accelerated:
            last.append(part)
        else:
            made.append([part])
    return made


def load_group(group: Sequence[Component]) -> Callable[[NDArray[Any]], list[Prediction]]:
    """Load a group's weights, and return the function that gives each one's prediction."""
    network, weights = group[0].network, [part.load() for part in group]
    if len(group) == 1:
        return lambda x: [group[0].predict(weights[0], x)]
    members = Members(len(group))
    logits = partial(members.map, Network.outputs, (network,), members.stack(weights))

    def predict(x: NDArray[Any]) -> list[Prediction]:
        f = network.in_batches(lambda batch: logits(batch).swapaxes(0, 1), x)  # (n, members, K)
        return [Prediction(network.observed.expectations(f[:, j])) for j in range(len(group))]

    return predict


def for_all_rows(
    predict: Callable[[Any], list[Prediction]], x: Any, keep: Callable[[Prediction], Any]
) -> list[Any]:
    """Predict a block of rows at a time. Return, for each member of a group, what `keep` takes.

    Args:
        predict: From `load_group`.
        x: The inputs.
        keep: Takes an array (rows, ...), or a dictionary of them, from a prediction.
    """
    starts = range(0, len(x), _ROWS_AT_ONCE)
    blocks = [[keep(each) for each in predict(x[i : i + _ROWS_AT_ONCE])] for i in starts]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *blocks)


def predict_each(
    components: Sequence[Component], x: Any, keep: Callable[..., Any]
) -> Iterator[Any]:
    """Yield what `keep` takes from each component's prediction of x."""
    for group in groups(components):
        yield from for_all_rows(load_group(group), x, keep)


def model_average(components: Sequence[Component], x: Any) -> Any:
    """Return the components' mean prediction for inputs that have been checked."""
    each = predict_each(components, x, lambda prediction: prediction.probs)
    total = next(each)
    for probs in each:
        total += probs
    total /= len(components)
    return components[0].network.observed.prediction(total)


def measure(components: Sequence[Component], x: Any, y: Any) -> dict[str, float]:
    """Return how well the components' average predicts these labels, such as its NLL."""
    prediction = model_average(components, jax.device_get(x))
    if not np.isfinite(prediction).all():
        raise FloatingPointError("the predictions")
    return components[0].network.observed.measure(prediction, y)
