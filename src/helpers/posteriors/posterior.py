"""What every method returns: networks, or components, whose predictions are averaged.

p(y | x) = (1/S) sum_s p(y | x, w_s)
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.backend import History
from .._core.checks import Floats
from .._core.columns import Names
from .._core.files import read_object, write_object
from .._core.inputs import InputKind, as_inputs, check_pixel_range, check_uint8_is_plain
from .components import Component, Prediction, model_average, predict_each
from .likelihoods import LOG_NOISE
from .network import Nested, Network, Weights, flatten, nest


@dataclass(frozen=True, kw_only=True, eq=False)
class Posterior:
    """An approximate posterior, made by `fit`, `ensemble`, `from_weights` or `load`.

    `len(posterior)` is the number of networks that a prediction runs.

    Attributes:
        method: The name of what made it, such as "sgd", "ens" or "weights".
        history: A dictionary of measurements for each epoch; `pandas.DataFrame` takes the list.
            A method without epochs may have one, which holds the settings that it chose.
        classes: If the training labels were text, the class of each column of a prediction.
    """

    method: str
    history: History = field(repr=False)
    classes: Names = field(default=(), repr=False)
    _components: tuple[Component, ...] = field(repr=False)
    _inputs: InputKind | None = field(repr=False)  # None for weights trained elsewhere
    _seen: list[InputKind] = field(default_factory=list, repr=False)  # what those have predicted
    _prior_precision: float | None = field(default=None, repr=False)  # that it was trained with

    def __len__(self) -> int:
        return len(self._components)

    @property
    def _network(self) -> Network:
        return self._components[0].network

    @property
    def _known_inputs(self) -> InputKind | None:
        """The training inputs' kind; or else that of the first table, or array, predicted."""
        return self._inputs or next(reversed(self._seen), None)

    @property
    def _fixed_inputs(self) -> InputKind | None:
        """The kind that other inputs must agree with. Bare weights have none until a table."""
        known = self._known_inputs
        return known if self._inputs or (known and known.columns) else None

    def _components_for(self, inputs: InputKind) -> list[Component]:
        """Return the components, with each network checked against its code as it now stands."""
        current = {}
        for network in dict.fromkeys(part.network for part in self._components):
            if network.graphs:
                network.check_unchanged()
            current[network] = network if network.graphs else network.traced(inputs, ["test"])
        return [replace(part, network=current[part.network]) for part in self._components]

    def _prepare(self, inputs: Any) -> tuple[list[Component], Any]:
        """Check the inputs and the network, and return what is ready to run."""
        if self._inputs:
            x = self._inputs.check(inputs, "inputs")
            return self._components_for(self._inputs), x
        known = self._known_inputs
        x, kind = as_inputs(inputs, "inputs", columns=known.columns if known else {})
        check_uint8_is_plain(inputs, "inputs")
        components = self._components_for(kind)
        first = components[0]
        first.load().check_like(first.network.like(x), "This set of weights")
        first.check(first.network, x)
        if largest := getattr(first.network.haiku, "largest_input", 0):
            check_pixel_range(x, largest, "inputs")
        if known is None or kind.columns.keys() > known.columns.keys():
            self._seen.append(kind)
        return components, x

    def predict(self, inputs: Any) -> Any:
        """Return the Bayesian model average, p(y | x) = E_w p(y | x, w), as float64 (n, K).

        It is a running mean, so memory does not grow with the number of samples.

        With a Gaussian likelihood it is a `Normal`: that average's mean and standard deviation,
        each (n,). The average itself is a mixture of Gaussians, which `predict_samples` gives.

            spread^2 = E_w sigma^2 + Var_w f_w(x)
        """
        return model_average(*self._prepare(inputs))

    def predict_samples(self, inputs: Any) -> Any:
        """Return p(y | x, w) for each sample w, as float64 (S, n, K); or a `Normal` of (S, n).

        Every call uses the same samples. Their mean is `predict`, unless the method replaces that
        mean by a formula, as the probit link does.
        """

        def samples_of(p: Prediction) -> list[Floats]:
            return list(p.samples()) if p.samples else [p.probs]

        parts = predict_each(*self._prepare(inputs), samples_of)
        samples = [sample for part in parts for sample in part]
        return self._network.observed.prediction(np.array(samples))

    def distributional_variance(self, inputs: Any) -> Floats:
        """Return how far each input is from what GP layers have seen, from 0 to 1, as float64 (n,).

        It is the last layer's v_dist / sigma^2: the share of the logits' prior variance that the
        inducing points leave unexplained.
        """
        scores = predict_each(*self._prepare(inputs), lambda prediction: dict(prediction.scores))
        parts = [each.get("distributional_variance") for each in scores]
        if any(part is None for part in parts):
            raise ValueError(
                f"{self.method} has no distributional variance: only DistGP does. "
                "Try metrics.uncertainty(posterior.predict_samples(inputs))."
            )
        return np.array(parts).mean(axis=0)

    def weights(self, index: int = 0) -> tuple[Nested, Nested]:
        """Return one network's Haiku parameters and state. For a last-layer Gaussian, its mode."""
        params, state = self._components[index].load()
        return nest(params), nest(state)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every sample to one .npz file, which `load` opens with no training data."""
        known = self._known_inputs
        networks = {part.network for part in self._components_for(known)} if known else ()
        header = {
            "method": self.method,
            "history": self.history,
            "classes": self.classes,
            "prior_precision": self._prior_precision,
            "inputs": self._inputs,
            "seen": None if self._inputs else known,
            "networks": [network.record() for network in networks],
            "kinds": [part.kind for part in self._components],
            **self._network.stored,
        }

        def arrays() -> Iterator[tuple[str, Any]]:  # one sample in memory at a time
            for s, part in enumerate(self._components):
                fields = {k: v for k, v in vars(part).items() if k not in ("network", "load")}
                for tree, named in (part.load()._asdict() | {"fields": fields}).items():
                    for name, array in named.items():  # NumPy can't store bfloat16
                        is_short = np.asarray(array).dtype == jnp.bfloat16
                        yield f"{s}/{tree}/{name}", np.float32(array) if is_short else array

        write_object(Path(path).expanduser(), "posterior", header, arrays())


def _holding(weights: Weights) -> Callable[[], Weights]:
    on_device = jax.tree.map(jnp.array, weights)  # a copy, which its giver can't change
    return lambda: on_device


def _family(base: type[Component]) -> list[type[Component]]:
    return [base, *(each for child in base.__subclasses__() for each in _family(child))]


def load(path: str | os.PathLike[str], network: Any) -> Posterior:
    """Read into memory what `Posterior.save` wrote.

    Args:
        path: The file. It holds numbers, and no code.
        network: The Haiku network that it was fitted with. One that predicts anything else is
            refused. Weights that `from_weights` wrapped, and that had seen no inputs when they were
            saved, can only be checked for their shapes.
    """
    header, arrays = read_object(Path(path).expanduser(), "posterior")
    net = Network(network, likelihood=header.get("likelihood", "categorical"))
    inputs, seen = (
        InputKind.from_json(header[key]) if header.get(key) else None for key in ("inputs", "seen")
    )
    known = inputs or seen
    traced = net.traced(known, ["test"]) if known else net
    net = traced if inputs else net  # other weights may yet meet inputs of other shapes
    trees: list[dict[str, Any]] = [
        {"params": {}, "state": {}, "fields": {}} for _ in header["kinds"]
    ]
    for place, array in arrays.items():
        s, tree, name = place.split("/", 2)
        trees[int(s)][tree][name] = array[()]
    kinds = {each.kind: each for each in _family(Component)}
    parts = tuple(
        kinds[kind](net, _holding(Weights(tree["params"], tree["state"])), **tree["fields"])
        for kind, tree in zip(header["kinds"], trees, strict=True)
    )
    if known:
        parts[0].load().check_like(traced.like(known.made_up()), str(path))
    if any(map(traced.difference_from, header["networks"])):
        raise ValueError(f"{path} is for another network, though its weights have these shapes.")
    return Posterior(
        method=header["method"],
        history=header["history"],
        classes=tuple(header.get("classes", ())),
        _components=parts,
        _inputs=inputs,
        _seen=[seen] if seen else [],
        _prior_precision=header.get("prior_precision"),
    )


def _as_flat(tree: Any, name: str) -> dict[str, Any]:
    if not (isinstance(tree, Mapping) and all(isinstance(x, Mapping) for x in tree.values())):
        raise ValueError(
            f"{name} is {tree!r:.60}, but must be Haiku's {{module: {{name: array}}}}."
        )
    flat = {key: jnp.asarray(array) for key, array in flatten(tree).items()}
    if bad := [key for key, array in flat.items() if not np.isfinite(array).all()]:
        raise ValueError(f"{name} has NaN or infinity in {bad[0]!r}. Did its training diverge?")
    return flat


def from_weights(
    network: Any,
    params: Any,
    state: Any = None,
    *,
    likelihood: str = "categorical",
    inputs: Any = None,
) -> Posterior:
    """Wrap weights that were trained elsewhere. One set also serves as `fit`'s `start`.

    Args:
        network: As for `fit`. So uint8 images will reach it divided by 255.
        params: Haiku's parameters, or a list of them, whose probabilities are then averaged.
        state: Haiku's state, such as batch norm's statistics: one for all, or a list as long.
        likelihood: As for `fit`. For "gaussian", each set of parameters needs the further entry
            {"likelihood": {"log_noise": log(sigma)}}, as `Posterior.weights` returns it.
        inputs: Some of the training inputs. Later ones are then checked against them, as after
            `fit`. Without them, the first table predicted sets the order of the columns.

    >>> import haiku as hk
    >>> sets = [{"linear": {"w": [[0, w]], "b": [0, 0]}} for w in np.log([1, 3])]
    >>> from_weights(lambda x: hk.Linear(2)(x), sets).predict([[1.0]]).round(3)
    array([[0.375, 0.625]])
    """
    net = Network(network, likelihood=likelihood)
    sets = params if isinstance(params, list | tuple) else [params]
    states = state if isinstance(state, list | tuple) else [state] * len(sets)
    if not sets or len(states) != len(sets):
        raise ValueError(f"params has {len(sets)} sets and state {len(states)}. Pass one of each.")
    weights = [
        Weights(_as_flat(each, "params"), _as_flat(its or {}, "state"))
        for each, its in zip(sets, states, strict=True)
    ]
    for s, each in enumerate(weights):
        each.check_like(weights[0], f"params[{s}]")
    if net.has_noise and LOG_NOISE not in weights[0].params:
        raise ValueError('params has no noise. Add {"likelihood": {"log_noise": log(sigma)}}.')
    if LOG_NOISE in weights[0].params and not net.has_noise:
        raise ValueError('params has a noise, so it is a regression. Pass likelihood="gaussian".')
    kind = None
    if inputs is not None:
        x, kind = as_inputs(inputs, "inputs")
        net = net.traced(kind, ["test"])
        weights[0].check_like(net.like(x), "params")
        Component.check(net, x)
    parts = tuple(Component(net, _holding(each)) for each in weights)
    return Posterior(method="weights", history=[], _components=parts, _inputs=kind)


def ensemble(members: Iterable[Posterior]) -> Posterior:
    """Average fitted posteriors' probabilities: p(y | x) = (1/J) sum_j p(y | x, w_j).

    This is a deep ensemble (Lakshminarayanan et al., 2017). Nothing is trained again, and each
    member keeps its own batch-norm state.

    Args:
        members: Usually `SGD` fits of one network from different seeds. Others will do, such as
            several chains, if they all hold the same number of samples.
    """
    members = list(members)
    if not members or not all(isinstance(member, Posterior) for member in members):
        raise ValueError(f"members is {members!r:.80}, but must be a list of results of fit.")
    if len({member._network.likelihood for member in members}) > 1:
        raise ValueError("members mix classifiers and regressions. Fit all with one likelihood.")
    sizes, kinds = {len(m) for m in members}, [m._fixed_inputs for m in members if m._fixed_inputs]
    inputs = max(kinds, default=None)  # if some have names for their columns, one of those
    classes = {member.classes for member in members} - {()}
    if len(classes) > 1:
        raise ValueError(f"members differ in their classes: {sorted(classes)!r:.80}.")
    if len(sizes) > 1 or not all(kind.agrees(max(kinds)) for kind in kinds):
        raise ValueError(
            f"members differ in their number of samples, {sizes}, or their inputs' kind. "
            "Fit them all with the same settings and data."
        )
    return Posterior(
        method="ens",
        history=[{"member": j, **row} for j, each in enumerate(members) for row in each.history],
        classes=max(classes, default=()),
        _components=tuple(part for member in members for part in member._components),
        _inputs=inputs,
    )
