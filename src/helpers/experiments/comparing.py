"""`compare`: the paper's experiment on anyone's arrays and network."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from .. import posteriors, results
from .._core import files
from .._core.checks import check_count
from .._core.inputs import as_pair
from ..conformal.scores import named_scores
from ..posteriors import MFV, SGD, SGHMC, Laplace
from ..posteriors.fitting import Method, Pair
from ..posteriors.health import check_scale
from ..posteriors.method import BATCH_SIZE, Trained
from ..posteriors.network import Network, initial_weights, nest
from ..results import folder as layout
from .arrays import as_task
from .plan import Fit, Plan, Splits, Task, options_of
from .runner import OUTPUTS, Worker, begin, check_settings_match, run, turn
from .steps import choose_step


def compare(
    network: Any,
    train: Pair,
    test: Pair,
    shifted: Mapping[Any, Any],
    out: str | os.PathLike[str],
    *,
    validation: Pair | None = None,
    epochs: int = 20,
    seeds: int | None = None,
    n_cal: int = 500,
    fits: Sequence[Fit] | None = None,
    scores: Sequence[Any] | None = None,
    alphas: Sequence[float] = (0.05, 0.01),
    allow_empty: bool = True,
    name: str = "Your data",
    progress: bool = True,
) -> results.Run:
    """Fit each method, and measure its prediction sets on the test set and under each shift.

    If it is stopped, call it again to resume. If one of our methods ends no better than a guess on
    its own training rows, the run stops and names it.

    A `step_size` that is None is tried on one seed, at factors of 3 around the method's default,
    and every trial is written to the manifest. A fit from random weights takes a step whose
    validation NLL is lower than its neighbours', unless the next larger step diverges. A fit from
    SGD takes the default, or the first step below it that neither diverges nor collapses; a chain's
    validation accuracy must also be within 5 points of SGD's. These steps do not make a short run
    converge. A `batch_size` that is None is 80, or with fewer than 2,000 training rows, small
    enough for 25 steps an epoch (but at least 8).

    Args:
        network: Any Haiku network, as for `posteriors.fit`.
        train: Inputs and labels, as for `posteriors.fit`.
        test: Likewise. The calibration rows are drawn from it, so it is refused if its rows are
            also in `train` or `validation`.
        shifted: Inputs and labels under each (name, severity), such as ("noise", 1); a name alone
            has severity 1. Copies of calibration rows are left out of a set's figures. Rows
            count as copies if they equal test rows, or if their labels are a long, unbroken stretch
            of the test labels. If they were sampled or shuffled from `test` and then changed, add
            a third array: the row of `test` that each was made from, or -1.
        out: The run folder. One begun with other settings, data or network is refused. If a method
            or a score of your own has been edited, its results are made again.
        validation: For choosing step sizes and checkpoints. By default a tenth of `train`, at
            most 5,000 rows, is held out.
        epochs: Of SGD and MFV, when there are no `fits`. SGHMC takes twice as many.
        seeds: How many times to train every method, or every fit that lists no seeds of its own.
        n_cal: The number of calibration rows.
        fits: The methods. By default five seeds of SGD, which are also ENS; and MFV, SGHMC and
            Laplace, from the first of them.
        scores: The conformal sets beside cred, as for `results.coverage_table`.
        alphas: The error tolerances.
        allow_empty: As for `results.coverage_table`.
        name: What figures call the data.
        progress: Whether to show progress bars.
    """
    folder = Path(out).expanduser()
    net = Network(network).traced(as_pair(train, "train")[2])
    task = as_task(net, name, train, validation, test, shifted)
    fits = _five_methods(epochs, seeds) if fits is None else fits
    table = {"scores": list(named_scores(scores).values()), "allow_empty": allow_empty}
    plan = _Comparison(
        network, task, table, fits=_with_seeds(fits, seeds), n_cal=n_cal, alphas=alphas
    )
    n = len(task.dataset.train.labels)
    plan = replace(plan, fits=[_with_batch_size(fit, n) for fit in plan.fits])
    _rehearse(plan, net)
    with turn(folder, progress):
        chosen = _with_steps(Worker(plan, folder, task, progress), net)
    return run(chosen, folder, progress=progress)


def _five_methods(epochs: int, seeds: int | None) -> list[Fit]:
    """Return the default fits. They set only the epochs, so writing one out changes nothing."""
    sgd = Fit(SGD(epochs=epochs), seeds=(1, 2, 3, 4, 5) if seeds is None else (1,))
    others = MFV(epochs=epochs), SGHMC(epochs=2 * epochs), Laplace()
    return [sgd, *(Fit(method, from_sgd=True) for method in others)]


def _with_seeds(fits: Any, seeds: int | None) -> Any:
    """Give the seeds 1, 2, ... to each fit that has not been given others."""
    if seeds is None or not isinstance(fits, Sequence):
        return fits
    check_count("seeds", seeds)
    return [
        replace(fit, seeds=tuple(range(1, seeds + 1)))
        if isinstance(fit, Fit) and fit.seeds == (1,)
        else fit
        for fit in fits
    ]


def _with_batch_size(fit: Fit, n: int) -> Fit:
    """Fill in a missing batch size, small enough for 25 steps an epoch."""
    method: Any = fit.method
    if not isinstance(fit.method, Trained) or method.batch_size is not None:
        return fit
    return replace(fit, method=replace(method, batch_size=min(BATCH_SIZE, max(8, n // 25))))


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
    weights = initial_weights(net, jax.random.PRNGKey(0), few.images[:2])
    if any(isinstance(fit.method, Trained) for fit in plan.fits):
        check_scale(net, weights, dataset.train.images)
    start = posteriors.from_weights(plan.network, *map(nest, weights))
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
    net.check_is_that_of(folder, manifest.get("network", {}))
    manifest["network"] = net.record()
    steps = manifest.setdefault("step_sizes", {})
    files.write_manifest(folder, manifest)
    while job := next((job for job in plan._jobs() if _lacks_step(job.fit)), None):
        steps[f"{job.fit.name}-{job.fit.variant}"] = choose_step(replace(worker, plan=plan), job)
        plan = filled(steps)
        files.write_manifest(folder, manifest | {"settings": plan._describe()})
    return plan


def _may_change_fits(folder: Path, stored: list[Any], wanted: list[Any]) -> bool:
    """In an unfinished run, a fit that has left no file may be mended without losing the others."""
    begun = [fit for fit in stored if any(folder.glob(f"*/{fit['method']}-{fit['variant']}-*"))]
    return not (folder / layout.COVERAGE).exists() and all(fit in wanted for fit in begun)


def _lacks_step(fit: Fit) -> bool:
    return isinstance(fit.method, Trained) and fit.method.step_size is None
