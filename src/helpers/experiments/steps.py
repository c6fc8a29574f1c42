"""How `compare` chooses a step size that was left as None. No test or shifted row is read."""

import math
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .. import metrics
from ..posteriors import MFV, Posterior
from ..posteriors.components import model_average
from ..posteriors.health import CollapseError
from ..results import folder as layout
from .plan import Job
from .runner import Worker

_RUNG = 3  # the ratio of one step size on trial to the next
_LOWEST_RUNG, _HIGHEST_RUNG = -16, 4
_ACCURACY_TO_SPARE = 0.05


def choose_step(worker: Worker, job: Job) -> dict[str, Any]:
    """Try step sizes on one seed, on a ladder around the method's default. Return the record."""
    x, y = worker.task.dataset.validation
    method: Any = job.fit.method
    default = method._default_step(len(worker.task.dataset.train.labels))
    tried: dict[int, dict[str, Any]] = {}

    def measure(posterior: Posterior) -> dict[str, float]:
        p = model_average(posterior._components, x)
        if not np.isfinite(p).all():
            raise FloatingPointError
        return {"accuracy": metrics.accuracy(p, y), "nll": metrics.nll(p, y)}

    def trial(rung: int) -> dict[str, Any]:
        if rung not in tried:
            step = float(f"{default * _RUNG**rung:.2g}")
            fit = replace(job.fit, method=replace(method, step_size=step))
            tried[rung] = {"step_size": step, "accuracy": None, "nll": None}
            try:
                (posterior,) = worker.fit(fit, [job], [place(rung)])
                if job.parent:  # it began well, so only a collapse can leave it at chance
                    worker.check_learnt(job, posterior)
                tried[rung] |= measure(posterior)
            except FloatingPointError as error:
                is_collapse = isinstance(error, CollapseError)
                tried[rung]["failure"] = "collapsed" if is_collapse else "diverged"
        return tried[rung]

    def place(rung: int) -> Path:
        return worker.folder / layout.CACHE / f"{job.name}-rung{rung}"

    if job.parent:
        (start,) = worker.train([job.parent])
        worker.check_learnt(job.parent, start)
        # At its optimum, MFV may rightly be far less accurate than SGD.
        is_judged = not isinstance(method, MFV)
        least = measure(start)["accuracy"] - _ACCURACY_TO_SPARE if is_judged else 0
        rung = _largest_that_works(lambda k: trial(k)["accuracy"], least)
    else:
        guessing = float(metrics.entropy(np.bincount(y)[None] / len(y))[0])
        rung = _lowest_loss(lambda k: trial(k)["nll"], guessing)
    if failure := trial(rung).get("failure"):
        raise FloatingPointError(
            f"{job.fit.name.upper()} {failure} even at the smallest step size. Try a smaller "
            "network, or leave that method out of fits."
        )
    shutil.copytree(place(rung), worker.folder / layout.CHECKPOINTS / job.name, dirs_exist_ok=True)
    return {"chosen": trial(rung)["step_size"], "tried": list(tried.values())}


def _largest_that_works(accuracy: Callable[[int], float | None], least: float) -> int:
    """Go down from rung 0 until the accuracy is at least `least`. None means that it diverged.

    A fit that starts from SGD could get a good loss by not moving, so it is not judged by its loss.

    >>> _largest_that_works({0: None, -1: 0.6, -2: 0.9}.get, least=0.85)
    -2
    """
    for k in range(0, _LOWEST_RUNG, -1):
        found = accuracy(k)
        if found is not None and found >= least:
            return k
    return _LOWEST_RUNG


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
