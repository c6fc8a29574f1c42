"""Run each of a posterior's networks once over every data set, into a running average."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core.checks import Floats
from .._core.files import Manifest, read_arrays, write_arrays
from .._core.progress import Autosave, progress_bar
from ..metrics import entropy
from ..posteriors.components import Prediction, for_all_rows, groups, load_group
from ..posteriors.posterior import Posterior
from ..results.control import TEMPERED, temper
from ..results.folder import DEFAULT, job_name, predictions_path
from .plan import ENSEMBLE, EvaluationSet, Plan

Arrays = dict[str, NDArray[Any]]


def aleatoric(prediction: Prediction) -> Floats:
    """Return a component's entropy, less the part that its own samples' disagreement explains."""
    if prediction.samples is None:
        return entropy(prediction.probs)
    count, total, entropies = 0, np.zeros(()), np.zeros(())
    for p in prediction.samples():  # one at a time, since there may be a hundred
        count, total, entropies = count + 1, total + p, entropies + entropy(p)
    information = np.maximum(entropy(total / count) - entropies / count, 0)
    return entropy(prediction.probs) - information


def _measures(p: Prediction) -> dict[str, Floats]:
    """Return what is averaged over a posterior's components."""
    if not np.isfinite(p.probs).all():
        raise FloatingPointError
    return {"probs": p.probs, "aleatoric": aleatoric(p), **p.scores}


def _add(sums: Arrays, name: str, **parts: Floats) -> None:
    """Add one component's prediction of one data set to the running sums."""
    for part, value in parts.items():
        sums[f"{part}/{name}"] = sums.get(f"{part}/{name}", 0) + value


def _save_average(path: Path, sums: Arrays, count: int, began: float) -> None:
    """Write the means, with the mutual information H(p) - E_w H(p_w) in place of E_w H(p_w)."""
    means = {key: total / count for key, total in sums.items()}
    for name in [key.removeprefix("probs/") for key in means if key.startswith("probs/")]:
        information = entropy(means[f"probs/{name}"]) - means.pop(f"aleatoric/{name}")
        means[f"mutual_information/{name}"] = np.maximum(information, 0)
    write_arrays(path, {**means, "seconds": time.perf_counter() - began})


def save_predictions(
    posterior: Posterior, sets: Sequence[EvaluationSet], path: Path, label: str, progress: bool
) -> None:
    """Write the posterior's predictions to `path`, going on from saved sums if there are any.

    The outer loop is over samples, so that each is read from disk only once.
    """
    unfinished = path.with_suffix(".sums.npz")
    sums = read_arrays(unfinished) if unfinished.exists() else {}
    done, began = int(sums.pop("done", 0)), time.perf_counter() - float(sums.pop("seconds", 0))

    def save(path: Path) -> None:
        write_arrays(path, {**sums, "done": done, "seconds": time.perf_counter() - began})

    autosave, sizes = Autosave({unfinished: save}), [len(s.labels) for s in sets] * len(posterior)
    options: dict[str, Any] = {"initial": sum(sizes[:done]), "unit": "image", "unit_scale": True}
    left = posterior._components[done // len(sets) :]
    begun = left[:1] if done % len(sets) else []  # one that is part of the way through the sets
    with progress_bar(f"{label}, predicting", sum(sizes), show=progress, **options) as bar:
        for group in groups(begun) + groups(left[len(begun) :]):
            predict = load_group(group)
            for each in sets[done % len(sets) :]:
                try:
                    for measures in for_all_rows(predict, each.images(), _measures):
                        _add(sums, each.name, **measures)
                except FloatingPointError:
                    raise FloatingPointError(
                        f"{label} predicts NaN on {each.name}: its weights have grown too "
                        "large. Make step_size ten times smaller, in a new folder."
                    ) from None
                done += len(group)
                bar.update(len(group) * len(each.labels))
                # `done` counts sample by sample, which describes a group only at its end.
                if len(group) == 1 or each is sets[-1]:
                    autosave.offer()
    _save_average(path, sums, len(posterior), began)
    unfinished.unlink(missing_ok=True)


def save_ensemble(plan: Plan, folder: Path) -> None:
    """Average the default SGD's saved predictions, so that ENS runs no network again."""
    began, path = time.perf_counter(), predictions_path(folder, job_name(**ENSEMBLE))
    members = [job.name for job in plan._jobs() if job.fit._is_default_sgd]
    if len(members) > 1 and not path.exists():
        sums: Arrays = {}
        for member in members:
            for key, probs in read_arrays(predictions_path(folder, member)).items():
                if key.startswith("probs/"):
                    _add(sums, key.removeprefix("probs/"), probs=probs, aleatoric=entropy(probs))
        _save_average(path, sums, len(members), began)


def save_tempered(manifest: Manifest, folder: Path) -> None:
    """Temper each SGD seed's saved predictions, if the manifest has a temperature for it."""
    for seed, T in manifest.get("temperatures", {}).items():
        source, path = (
            predictions_path(folder, job_name(m, DEFAULT, seed)) for m in ("sgd", TEMPERED)
        )
        if not path.exists():
            arrays = read_arrays(source)  # one network has no mutual information, at any T
            tempered = {k: temper(p, T) for k, p in arrays.items() if k.startswith("probs/")}
            write_arrays(path, arrays | tempered | {"seconds": 0.0})
