"""`compare`: the paper's experiment on anyone's arrays and network, and its choice of steps."""

import json
import math
import os
import shutil
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from .. import data, metrics, posteriors, results
from .._core import files
from .._core.checks import as_labels, check_count
from .._core.inputs import as_inputs, as_pair
from ..conformal.scores import named_scores
from ..data.datasets import fixed_order
from ..posteriors import MFV, SGD, SGHMC, Laplace, Posterior
from ..posteriors.fitting import Method, Pair
from ..posteriors.network import Network, initial_weights, is_same_network, nest
from ..posteriors.sghmc import CollapseWarning
from ..posteriors.training import Trained
from ..results import folder as layout
from .plan import EvaluationSet, Fit, Job, Plan, Splits, Task, options_of
from .runner import OUTPUTS, Worker, begin, check_settings_match, run, turn

_RUNG = 3  # the ratio of one step size on trial to the next
_LOWEST_RUNG, _HIGHEST_RUNG = -16, 4
_ACCURACY_TO_SPARE = 0.05


def compare(
    network: Any,
    train: Pair,
    test: Pair,
    shifted: Mapping[Any, Pair],
    out: str | os.PathLike[str],
    *,
    validation: Pair | None = None,
    epochs: int = 20,
    n_cal: int = 500,
    fits: Sequence[Fit] | None = None,
    scores: Sequence[Any] | None = None,
    alphas: Sequence[float] = (0.05, 0.01),
    allow_empty: bool = True,
    name: str = "Your data",
    progress: bool = True,
) -> results.Run:
    """Fit each method, and measure its prediction sets on the test set and under each shift.

    If it is stopped, call it again to resume. A `step_size` that is None is chosen on the
    validation set, and written with every trial to the manifest; book/python.md gives the rule.

    Args:
        network: Any Haiku network, as for `posteriors.fit`.
        train: Inputs and labels.
        test: Likewise. The calibration rows are drawn from it.
        shifted: Inputs and labels under each (name, severity), such as ("noise", 1); a name alone
            has severity 1. A set with exactly the test labels is taken for a copy of the test
            set, row for row, and copies of calibration rows are left out of its figures.
        out: The run folder. One begun with other settings, data or network is refused.
        validation: For choosing step sizes and checkpoints. By default a tenth of `train`, at
            most 5,000 rows, is held out.
        epochs: Of SGD and MFV, when there are no `fits`. SGHMC takes about twice as many.
        n_cal: The number of calibration rows.
        fits: The methods. By default five seeds of SGD, which are also ENS; and MFV, SGHMC and
            Laplace, from the first of them.
        scores: The conformal sets beside cred, as for `results.coverage_table`.
        alphas: The error tolerances.
        allow_empty: As for `results.coverage_table`.
        name: What figures call the data.
        progress: Whether to show progress bars.
    """
    net, folder = Network(network), Path(out).expanduser()
    task = _as_task(net, name, train, validation, test, shifted)
    fits = _five_methods(epochs, len(task.dataset.train.labels)) if fits is None else fits
    table = {"scores": list(named_scores(scores).values()), "allow_empty": allow_empty}
    plan = _Comparison(network, task, table, fits=fits, n_cal=n_cal, alphas=alphas)
    _rehearse(plan, net)
    with turn(folder, progress):
        chosen = _with_steps(Worker(plan, folder, task, progress), net)
    return run(chosen, folder, progress=progress)


def _five_methods(epochs: int, n: int) -> tuple[Fit, ...]:
    """Follow the book's `laptop` scale, with batches small enough for 25 steps an epoch."""
    check_count("epochs", epochs)
    b, burn_in, cycle = min(80, max(8, n // 25)), math.ceil(epochs / 2), max(2, epochs // 3)
    chain = SGHMC(
        epochs=burn_in + 5 * cycle,
        burn_in_epochs=burn_in,
        cycle_epochs=cycle,
        sample_every=math.ceil(cycle / 6),  # at most 30 samples
        batch_size=b,
    )
    others = MFV(epochs=epochs, batch_size=b, validate_every=epochs), chain, Laplace()
    sgd = Fit(SGD(epochs=epochs, batch_size=b), seeds=(1, 2, 3, 4, 5))
    return sgd, *(Fit(method, from_sgd=True) for method in others)


def _as_task(net: Network, name: str, train: Any, held: Any, test: Any, shifted: Any) -> Task:
    """Check all the data and the network now, and not after hours of training."""
    x, _, kind = as_pair(train, "train")
    classes, checksums = net.check(x), {}

    def examples(pair: Any, what: str) -> data.Examples:
        inputs, labels, _ = as_pair(pair, what, kind)
        labels = as_labels(labels, len(inputs), classes, f"{what} labels")
        checksums[what] = files.digest(*jax.tree.leaves(inputs), labels)
        return data.Examples(inputs, labels)

    train, test = examples(train, "train"), examples(test, "test")
    if held is None:
        held, train = map(train.take, np.split(fixed_order(len(x)), [min(5000, len(x) // 10 or 1)]))
    held = examples(held, "validation")
    if not isinstance(shifted, Mapping):
        raise ValueError('shifted must be a dictionary, such as {("noise", 1): (inputs, labels)}.')
    sets = []
    for key, pair in shifted.items():
        shift, severity = key if isinstance(key, tuple) and len(key) == 2 else (key, 1)
        if not (isinstance(shift, str) and shift.isprintable()) or shift in ("", layout.CLEAN):
            raise ValueError(f'shifted has the key {key!r}. Use a pair such as ("noise", 1).')
        check_count(f"The severity of {shift!r}", severity)
        if (what := f"shifted {shift!r} at severity {severity}") in checksums:
            raise ValueError(f"There are two sets {what}. Rename one.")
        inputs, labels = examples(pair, what)
        index = np.where(np.array_equal(labels, test.labels), np.arange(len(labels)), -1)
        sets.append(
            EvaluationSet(shift, int(severity), partial(jax.device_get, inputs), labels, index)
        )
    parts = {"train": train, "validation": held, "test": test}
    dataset = data.Dataset(name=name, classes=classes, origin="own", checksums=checksums, **parts)
    words = ", ".join(dict.fromkeys(each.dataset for each in sets)) or "none"
    return Task(dataset, sets, words, "own")


@dataclass(frozen=True)
class _Comparison(Plan):
    network: Any
    task: Task
    table: dict[str, Any]
    splits: Sequence[Splits] = field(default=(Splits(100),), kw_only=True)

    def _task(self, found: files.Manifest | None, data_dir: Any) -> Task:
        return self.task

    def _network(self, classes: int) -> Any:
        return self.network

    def _table_options(self) -> dict[str, Any]:
        return self.table

    def _describe(self) -> dict[str, Any]:
        plain = {k: v for k, v in super()._describe().items() if k not in ("task", "table")}
        shapes = Network(self.network).like(self.task.dataset.train.images).shapes()
        named = named_scores(self.table["scores"])
        options = {name: own for name, score in named.items() if (own := options_of(score))}
        sets = self.table | {"scores": list(named), "score_options": options or None}
        return plain | sets | {"experiment": "custom", "network": shapes}


def _rehearse(plan: _Comparison, net: Network) -> None:
    """Try the scores, and the methods that take no steps, so that their mistakes show at once."""
    dataset = plan.task.dataset
    few = dataset.train.take(slice(128))
    params, state = map(nest, initial_weights(net, jax.random.PRNGKey(0), few.images[:2]))
    start = posteriors.from_weights(plan.network, params, state)
    for fit in plan.fits:
        if isinstance(fit.method, Method) and not isinstance(fit.method, Trained):
            posteriors.fit(
                fit.method, plan.network, few, validation=few, start=start, progress=False
            )
    probs = np.random.default_rng(0).dirichlet(np.ones(dataset.classes), 4)
    made_up = results.Predictions(method="trial", probs=probs, labels=np.zeros(4, int))
    results.coverage_table([made_up], n_cal=2, alphas=[0.5], **plan.table)


def _with_steps(worker: Worker, net: Network) -> Plan:
    """Claim the folder, and return the plan with each missing step size chosen, or recalled."""
    folder, task = worker.folder, worker.task
    stored = files.find_manifest(folder, OUTPUTS) and layout.read_manifest(folder)

    def filled(steps: dict[str, Any]) -> Plan:
        def fill(fit: Any) -> Fit:
            if not (_lacks_step(fit) and (known := steps.get(f"{fit.name}-{fit.variant}"))):
                return fit
            return replace(fit, method=replace(fit.method, step_size=known["chosen"]))

        return replace(worker.plan, fits=tuple(map(fill, worker.plan.fits)))

    plan = filled(stored.get("step_sizes", {}) if stored else {})
    if stored:
        wanted = json.loads(files.to_json(plan._describe()))
        if _may_change_fits(folder, stored["settings"].get("fits", []), wanted["fits"]):
            stored["settings"]["fits"], stored["jobs"] = wanted["fits"], plan._models()
        check_settings_match(folder, stored, plan)
    manifest = begin(folder, plan, task, stored)
    fingerprint = net.fingerprint(as_inputs(task.dataset.train.images[:2], "train")[1])
    if not is_same_network(manifest.setdefault("fingerprint", fingerprint), fingerprint):
        raise ValueError(f"{folder} holds work begun with another network. Choose another folder.")
    steps = manifest.setdefault("step_sizes", {})
    files.write_manifest(folder, manifest)
    while job := next((job for job in plan._jobs() if _lacks_step(job.fit)), None):
        steps[f"{job.fit.name}-{job.fit.variant}"] = _choose_step(replace(worker, plan=plan), job)
        plan = filled(steps)
        files.write_manifest(folder, manifest | {"settings": plan._describe()})
    return plan


def _may_change_fits(folder: Path, stored: list[Any], wanted: list[Any]) -> bool:
    """In an unfinished run, a fit that has left no file may be mended without losing the others."""
    begun = [fit for fit in stored if any(folder.glob(f"*/{fit['method']}-{fit['variant']}-*"))]
    return not (folder / layout.COVERAGE).exists() and all(fit in wanted for fit in begun)


def _lacks_step(fit: Fit) -> bool:
    return isinstance(fit.method, Trained) and fit.method.step_size is None


def _choose_step(worker: Worker, job: Job) -> dict[str, Any]:
    """Try step sizes on one seed, on a ladder around the method's default. Return the record."""
    (x, y), tried, collapsed = worker.task.dataset.validation, {}, set()
    method: Any = job.fit.method
    default = method._default_step(len(worker.task.dataset.train.labels))

    def measure(posterior: Posterior) -> dict[str, float]:
        p = posterior.predict(x)
        return {"accuracy": metrics.accuracy(p, y), "nll": metrics.nll(p, y)}

    def trial(rung: int) -> dict[str, Any]:
        if rung not in tried:
            step = float(f"{default * _RUNG**rung:.2g}")
            fit = replace(job.fit, method=replace(method, step_size=step))
            tried[rung] = {"step_size": step, "accuracy": None, "nll": None}
            strictly = warnings.catch_warnings(action="error", category=CollapseWarning)
            try:
                with suppress(FloatingPointError), strictly:
                    tried[rung] |= measure(worker.fit(fit, [job], [place(rung)])[0])
            except CollapseWarning:
                collapsed.add(rung)
        return tried[rung]

    def place(rung: int) -> Path:
        return worker.folder / layout.CACHE / f"{job.name}-rung{rung}"

    if job.parent:
        least = measure(worker.train([job.parent])[0])["accuracy"] - _ACCURACY_TO_SPARE
        rung = _largest_that_works(lambda k: trial(k)["accuracy"], least)
    else:
        guessing = float(metrics.entropy(np.bincount(y)[None] / len(y))[0])
        rung = _lowest_loss(lambda k: trial(k)["nll"], guessing)
    if trial(rung)["nll"] is None:
        cause = (
            "collapsed even at the smallest step size. Try a lower temperature, or no cycles."
            if rung in collapsed
            else "diverged at every step size. Are the inputs of order 1?"
        )
        raise FloatingPointError(f"{job.fit.name.upper()} {cause}")
    shutil.copytree(place(rung), worker.folder / layout.CHECKPOINTS / job.name, dirs_exist_ok=True)
    return {"chosen": trial(rung)["step_size"], "tried": list(tried.values())}


def _largest_that_works(accuracy: Callable[[int], float | None], least: float) -> int:
    """Go down from rung 0 until the accuracy is at least `least`. None means that it diverged.

    A fit that starts from SGD could get a good loss by not moving, so it is not judged by its loss.

    >>> _largest_that_works({0: None, -1: 0.6, -2: 0.9}.get, least=0.85)
    -2
    """
    return next(
        (k for k in range(0, _LOWEST_RUNG, -1) if (accuracy(k) or 0) >= least), _LOWEST_RUNG
    )


def _lowest_loss(loss: Callable[[int], float | None], guessing: float) -> int:
    """Find a rung whose loss beats its neighbours'. None means that it diverged.

    A rung just below one that diverges does not count, since another seed could diverge on it.

    >>> _lowest_loss({-2: 0.9, -1: 0.6, 0: 0.5, 1: 0.4, 2: None}.get, guessing=1.0)
    0
    """

    def safe(k: int) -> float:
        return math.inf if (own := loss(k)) is None or loss(k + 1) is None else own

    rungs = range(0, _LOWEST_RUNG, -1)  # too long a step can also kill every unit, with no NaN
    k = next((k for k in rungs if safe(k) < guessing), None)
    if k is None:
        return min(rungs, key=safe)
    for way in 1, -1:
        while _LOWEST_RUNG < k + way < _HIGHEST_RUNG and (loss(k + way) or math.inf) < safe(k):
            if safe(k + way) == math.inf:
                break
            k += way
    return k
