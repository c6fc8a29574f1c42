"""How `compare` chooses a step size that was left as None. No test or shifted row is read.

The step sizes on trial form a ladder: rung k has 3^k times the method's default.
"""

import math
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ..metrics import entropy
from ..posteriors import MFV
from ..posteriors.components import measure
from ..posteriors.health import CollapseError
from ..results.folder import CACHE, CHECKPOINTS
from .description import Job
from .trainer import Trainer

_LOWEST_RUNG = -16
_HIGHEST_RUNG = 4
_ACCURACY_TO_SPARE = 0.05


def choose_step(trainer: Trainer, job: Job) -> dict[str, Any]:
    """Try step sizes on one job. Return the `chosen` one, and a record of those `tried`."""
    inputs, labels = trainer.task.dataset.validation
    trials = {}

    def trial(rung: int) -> dict[str, Any]:
        if rung not in trials:
            trials[rung] = _try_rung(trainer, job, rung)
        return trials[rung]

    if job.parent:
        start = trainer.posterior_of(job.parent)
        trainer.check_learnt(job.parent, start)
        least = measure(start._components, inputs, labels)["accuracy"] - _ACCURACY_TO_SPARE
        if isinstance(job.fit.method, MFV):  # At its optimum, it may be far less accurate than SGD.
            least = 0
        best = _largest_that_works(lambda rung: trial(rung)["accuracy"], least)
    else:
        nll_of_guessing = entropy([np.bincount(labels) / len(labels)])[0]
        best = _lowest_loss(lambda rung: trial(rung)["nll"], nll_of_guessing)
    chosen = trial(best)
    if "failure" in chosen:
        raise FloatingPointError(
            f"{job.fit.name.upper()} {chosen['failure']} even at the smallest step size. Try a "
            "smaller network, or leave that method out of fits."
        )
    # The winning trial is this job's fit, so the job need not be trained again.
    checkpoints = trainer.folder / CHECKPOINTS / job.name
    shutil.copytree(_trial_folder(trainer, job, best), checkpoints, dirs_exist_ok=True)
    return {"chosen": chosen["step_size"], "tried": list(trials.values())}


def _trial_folder(trainer: Trainer, job: Job, rung: int) -> Path:
    return trainer.folder / CACHE / f"{job.name}-rung{rung}"


def _try_rung(trainer: Trainer, job: Job, rung: int) -> dict[str, Any]:
    """Train a job at one step size. Return its validation accuracy and NLL, or its failure."""
    dataset = trainer.task.dataset
    default = job.fit.method._default_step(len(dataset.train.labels))
    step_size = float(f"{default * 3**rung:.2g}")
    job = job._replace(fit=job.fit._with(step_size=step_size))
    record = {"step_size": step_size, "accuracy": None, "nll": None}
    try:
        (posterior,) = trainer.train([job], [_trial_folder(trainer, job, rung)])
        if job.parent:  # It began well, so only a collapse can leave it at chance.
            trainer.check_learnt(job, posterior)
        return record | measure(posterior._components, *dataset.validation)
    except CollapseError:
        return record | {"failure": "collapsed"}
    except FloatingPointError:
        return record | {"failure": "diverged"}


def _largest_that_works(accuracy_at: Callable[[int], Any], least: float) -> int:
    """Go down from rung 0 until the accuracy is at least `least`. None means that a fit failed.

    A fit that starts from SGD could get a good loss by not moving, so it is not judged by its loss.

    >>> from helpers.experiments.steps import _largest_that_works
    >>> _largest_that_works({0: None, -1: 0.6, -2: 0.9}.get, least=0.85)
    -2
    """
    for rung in range(0, _LOWEST_RUNG, -1):
        accuracy = accuracy_at(rung)
        if accuracy is not None and accuracy >= least:
            return rung
    return _LOWEST_RUNG


def _lowest_loss(loss_at: Callable[[int], Any], guessing: float) -> int:
    """Find a rung whose loss beats its neighbours'. None means that a fit diverged.

    A rung just below one that diverges does not count, since another seed could diverge on it.

    >>> from helpers.experiments.steps import _lowest_loss
    >>> _lowest_loss({-2: 0.9, -1: 0.6, 0: 0.5, 1: 0.4, 2: None}.get, guessing=1.0)
    0
    """

    def safe_loss(rung: int) -> float:
        return math.inf if loss_at(rung) is None or loss_at(rung + 1) is None else loss_at(rung)

    def is_better(rung: int, than: int) -> bool:
        # The rung's own loss is read first, since its safe loss costs one more trial.
        return (
            _LOWEST_RUNG < rung < _HIGHEST_RUNG
            and (loss_at(rung) or math.inf) < safe_loss(than)
            and safe_loss(rung) < math.inf
        )

    # Too long a step can kill every unit with no NaN, so first go down until the fit beats a guess.
    rungs = range(0, _LOWEST_RUNG, -1)
    for best in rungs:
        if safe_loss(best) < guessing:
            break
    else:
        return min(rungs, key=safe_loss)
    for direction in 1, -1:
        while is_better(best + direction, than=best):
            best += direction
    return best
