"""Make a run folder of any models' predictions."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._core import files
from .._core.checks import check_count
from ..conformal.scores import Score, named_scores
from .folder import (
    ARRAYS,
    CALIBRATION,
    COVERAGE,
    EXCERPT,
    FIGURES_FOLDER,
    LABELS,
    PREDICTIONS,
    Run,
    job_name,
    keep_calibration,
    load,
    predictions_path,
    set_name,
)
from .predictions import Model, Models, Predictions, by_model
from .tables import coverage_table


def save(
    predictions: Iterable[Predictions],
    out: str | os.PathLike[str],
    *,
    n_cal: int,
    alphas: Sequence[float] = (0.05, 0.01),
    splits: int = 100,
    rule: str = "exact",
    scores: Iterable[Score] | None = None,
    allow_empty: bool = True,
) -> Run:
    """Make a run folder of any models' predictions, for `load` and `bayes-conformal report`.

    `out` is the folder, and is refused if it holds a run. If the call is stopped, repeat it. The
    other arguments are those of `coverage_table`.

    Returns:
        The run, as `load` would open it.

    >>> import tempfile
    >>> from helpers import results
    >>> clean = results.Predictions(method="mine", probs=[[0.9, 0.1]] * 40, labels=[0] * 40)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     results.save([clean], folder, n_cal=20, alphas=[0.05]).caption
    'Saved predictions. Shift: none.'
    """
    folder = Path(out).expanduser()
    marker = folder / ".saving"  # while this is there, the files are those of a stopped call
    outputs = [COVERAGE, CALIBRATION, PREDICTIONS, EXCERPT, FIGURES_FOLDER]
    if files.find_manifest(folder, [] if marker.exists() else outputs):
        raise ValueError(f"{folder} already holds a run. Choose a new or empty folder.")

    # All that can fail on a user's mistake comes before anything is written.
    named = named_scores(scores)
    models = by_model(predictions)
    every = [p for model in models.values() for p in model.values()]
    for p in every:
        check_count("seed", p.seed, least=0)
        for name in p.method, p.variant, p.dataset, *named:
            if not (isinstance(name, str) and name.isprintable() and name):
                raise ValueError(f"{name!r} can't be a name in a table. Use one line of text.")
    contents = [dict(_arrays(model)) for model in models.values()]
    table = coverage_table(
        every,
        n_cal=n_cal,
        alphas=alphas,
        splits=splits,
        rule=rule,
        scores=named.values(),
        allow_empty=allow_empty,
    )
    settings = {
        "experiment": "custom",
        "n_cal": n_cal,
        "alphas": table["alpha"].unique(),
        "allow_empty": allow_empty,
        "splits": [{"count": splits, "rule": rule}],
        "scores": list(named),
    }
    manifest = _manifest(models, settings)

    files.write_text(marker, "")
    for path in [folder / CALIBRATION, *folder.glob("predictions/[0-9]*.npz")]:
        path.unlink(missing_ok=True)  # left by a call that was stopped
    files.write_arrays(folder / LABELS, {})  # each model's file has its own
    for entry, arrays in zip(manifest["files"], contents, strict=True):
        files.write_arrays(predictions_path(folder, entry["file"]), arrays)
    files.write_text(folder / COVERAGE, files.to_csv(table))
    keep_calibration(Run(folder, manifest), named.values())
    files.write_manifest(folder, manifest)
    marker.unlink()
    return load(folder)


def _arrays(model: Model) -> Iterator[tuple[str, Any]]:
    """Yield each array of a model's file, with its name."""
    for data_set, p in model.items():
        for key, dtype in ARRAYS.items():
            array = getattr(p, key)
            if array is not None:
                yield f"{key}/{set_name(*data_set)}", np.asarray(array, dtype)


def _listed(model: Model) -> list[dict[str, Any]]:
    """Return a model's data sets, as a manifest lists them."""
    return [
        {"dataset": p.dataset, "severity": p.severity, "n": len(p.labels)} for p in model.values()
    ]


def _manifest(models: Models, settings: Any) -> files.Manifest:
    """Return the manifest of saved predictions."""
    jobs = []
    entries = []
    data_sets: Model = {}
    for i, ((method, variant, seed), model) in enumerate(models.items()):
        jobs.append({"method": method, "variant": variant, "seed": seed})
        # The number keeps apart names that differ only in what a file's name can't hold.
        file = re.sub(r"\W", "-", f"{i}-{job_name(method, variant, seed)}")[:50]
        entries.append({"file": file, "datasets": _listed(model)})
        data_sets |= model
    shifts = ", ".join(dict.fromkeys(name for name, severity in data_sets if severity))
    classes = max(model["clean", 0].probs.shape[1] for model in models.values())
    return {
        "experiment": "custom",
        "scale": None,
        "settings": settings,
        "data": {"name": "Saved predictions", "shift": shifts or "none", "classes": classes},
        "seconds": {},
        "jobs": jobs,
        "datasets": _listed(data_sets),
        "files": entries,
    }
