"""The whole experiment: train each model, score it, and keep the results in a run folder.

book/formats.md describes the folder.
"""

import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .. import conformal, metrics
from .._core import files
from .._core.backend import named_leaves, note_environment
from .._core.checks import Booleans, check_choice, check_count
from . import models, slices
from .models import Maps, Params
from .slices import LESIONS, TISSUES, Images, Slices, simulate, template

Row = dict[str, Any]

SHIPPED = Path(__file__).parents[1] / "shipped" / "brain"
RATES, WINDOWS = (0.001, 0.005, 0.01, 0.05), (1, 5)
_TRAINING_REPEATS = 4
_DATA = "MNI152 2009a template, with simulated noise, bias fields and synthetic lesions"
_CHECKPOINTS, _WEIGHTS = "checkpoints", "weights.npz"
_TABLES = {name: f"{name}.csv" for name in ("tissue", "detection", "history")}


@dataclass(frozen=True, eq=False)
class Run:
    """The results of `run`.

    Attributes:
        manifest: The settings, the libraries' versions, the device, and each stage's CPU seconds.
        tissue: Dice for each seed, part, method and tissue.
        detection: How each score finds each kind of synthetic lesion on the test slabs, for each
            seed, window and target false-positive rate.
        history: The training loss at each step.
        weights: The first seed's parameters, by model. Those of "distgp" fit `gp.segmenter()`.
    """

    manifest: dict[str, Any] = field(repr=False)
    tissue: pd.DataFrame = field(repr=False)
    detection: pd.DataFrame = field(repr=False)
    history: pd.DataFrame = field(repr=False)
    weights: dict[str, Params] = field(repr=False)

    def predict(self, images: ArrayLike) -> Maps:
        """Apply the first seed's models to slices (n, H, W), from `simulate` or `read_scan`."""
        return models.predict(self.weights, images)

    def threshold(self, score: str, rate: float, *, window: int = 1) -> float:
        """Return what a score from `predict` exceeds on this share of healthy calibration pixels.

        The rate is 0.001, 0.005, 0.01 or 0.05. For `Maps.smoothed(5)`, pass `window=5`.
        """
        rows = self.detection[self.detection["seed"] == 0]
        for name, value in ("score", score), ("rate", rate), ("window", window):
            column = rows["target_rate" if name == "rate" else name]
            check_choice(name, value, column.unique().tolist())
            rows = rows[column == value]
        return float(rows["threshold"].iloc[0])


def load(folder: str | os.PathLike[str] | None = None) -> Run:
    """Read a folder that `run` has finished, or by default the run that comes with the book."""
    path = SHIPPED if folder is None else Path(folder).expanduser()
    for name in files.MANIFEST, _WEIGHTS, *_TABLES.values():
        if not (path / name).is_file():
            raise ValueError(
                f"{path} has no {name}, so it is not a finished brain MRI run. "
                f"To make one: bayes-conformal brain --out {path}. To resume, repeat your command."
            )
    manifest = files.read_versioned(path / files.MANIFEST)
    _check_experiment(path, manifest)
    weights: dict[str, Params] = {}
    for place, array in files.read_arrays(path / _WEIGHTS).items():
        model, module, name = place.split("/")
        weights.setdefault(model, {}).setdefault(module, {})[name] = array
    for file in _TABLES.values():
        files.check_ends_whole(path / file)
    tables = {name: pd.read_csv(path / file) for name, file in _TABLES.items()}
    return Run(manifest, **tables, weights=weights)


def run(
    out: str | os.PathLike[str],
    *,
    steps: int = 600,
    seeds: int = 1,
    repeats: int = 2,
    progress: bool = True,
) -> Run:
    """Train DistGP-Seg, a U-Net and an autoencoder on healthy slices, and score them.

    The run that comes with the book has `seeds=3`. If it is stopped, call it again to resume.

    Args:
        out: The folder for checkpoints and results. One begun with other settings is refused.
        steps: Each network's training steps.
        seeds: How many times to train each network.
        repeats: How many scans to simulate of each held-out slice, for each kind of lesion.
        progress: Whether to show progress, on stderr.
    """
    for name, value in ("steps", steps), ("seeds", seeds), ("repeats", repeats):
        check_count(name, value)
    path, settings = Path(out).expanduser(), _describe(steps, seeds, repeats)
    new = {"experiment": "brain", "data": _DATA, "settings": settings, "cpu_seconds": {}}
    with files.locked(path):
        manifest = files.find_manifest(path, [_CHECKPOINTS, _WEIGHTS, *_TABLES.values()]) or new
        _check_experiment(path, manifest)
        if manifest is not new:
            files.check_same(path, "settings", manifest["settings"], settings)
        note_environment(manifest, "nilearn")
        files.write_manifest(path, manifest)
        results = [_one_seed(path, manifest, seed, progress) for seed in range(seeds)]
        for name, file in _TABLES.items():
            rows = [{"seed": s, **row} for s, tables in enumerate(results) for row in tables[name]]
            # Nine digits keep a float32 threshold exact, which matters where scores tie.
            files.write_text(path / file, files.to_csv(pd.DataFrame(rows), digits=9))
    return load(path)


def _check_experiment(folder: Path, manifest: files.Manifest) -> None:
    if (found := manifest.get("experiment")) != "brain":
        raise ValueError(
            f"{folder} holds a run of {found!r}, and not of brain MRI. Choose another folder."
        )


def _describe(steps: int, seeds: int, repeats: int) -> dict[str, Any]:
    return {
        "steps": steps,
        "seeds": seeds,
        "repeats": repeats,
        "training_repeats": _TRAINING_REPEATS,
        "batch": models.BATCH,
        "tile": models.TILE,
        "sizes": models.SIZES,
        "step_sizes": models.STEP_SIZES,
        "noise": slices.NOISE,
        "bias": slices.BIAS,
        "rates": RATES,
        "windows": WINDOWS,
        "slices": {part: slices.heights(part) for part in slices.SLABS},
        "labels_sha256": hashlib.sha256(template()[1].tobytes()).hexdigest(),
    }


@contextmanager
def _timed(out: Path, manifest: files.Manifest, stage: str) -> Iterator[None]:
    start, seconds = time.process_time(), manifest["cpu_seconds"]
    try:
        yield
    finally:
        seconds[stage] = round(seconds.get(stage, 0) + time.process_time() - start, 1)
        files.write_manifest(out, manifest)


def _one_seed(out: Path, manifest: files.Manifest, seed: int, progress: bool) -> dict[str, Any]:
    """Return one seed's rows of each table, after doing whatever is not yet done."""
    done, settings = out / _CHECKPOINTS / f"rows-{seed}.json", manifest["settings"]
    if done.exists() and (out / _WEIGHTS).exists():
        return files.read_versioned(done)
    healthy = simulate("train", repeats=_TRAINING_REPEATS, seed=seed)
    n = int((healthy.labels >= 0).sum()) // _TRAINING_REPEATS  # a repeat brings no new label
    tiles = models.Tiles(healthy)
    fit = partial(models.train, n=n, steps=settings["steps"], seed=seed, progress=progress)
    weights, history = {"intensity": {"histogram": {"joint": models.histogram(healthy)}}}, []
    for name in models.NETWORKS:
        with _timed(out, manifest, f"{name}-{seed}"):
            checkpoint = out / _CHECKPOINTS / f"{name}-{seed}.npz"
            weights[name], losses = fit(name, tiles, checkpoint)
        history += [{"model": name, "step": t, **loss} for t, loss in enumerate(losses, 1)]
    if seed == 0:
        files.write_arrays(out / _WEIGHTS, named_leaves(weights))
    with _timed(out, manifest, f"scoring-{seed}"):
        rows = _score(partial(models.predict, weights), settings["repeats"]) | {"history": history}
    files.write_text(done, files.to_json({"format_version": files.FORMAT_VERSION, **rows}))
    return rows


def _score(predict: Callable[[Images], Maps], repeats: int) -> dict[str, list[Row]]:
    """Return the rows of both tables for one training seed. Every seed meets the same slices."""
    parts = {p: simulate(p, repeats=repeats) for p in ("validation", "calibration", "test")}
    maps = {part: predict(scans.images) for part, scans in parts.items()}
    tissue = [row for p in ("validation", "test") for row in tissue_rows(p, parts[p], maps[p])]
    alarms, detection = {}, []
    for window in WINDOWS:
        known, healthy = (maps[part].smoothed(window).scores for part in ("calibration", "test"))
        alarms[window] = {name: list(false_alarms(known[name], healthy[name])) for name in known}
    for kind in LESIONS:
        scans = simulate("test", lesion=kind, repeats=repeats)
        lesioned = predict(scans.images)
        for window in WINDOWS:
            for name, score in lesioned.smoothed(window).scores.items():
                key = {"score": name, "window": window, "synthetic_lesion": kind}
                rows = detection_rows(alarms[window][name], score, scans.lesions)
                detection += [key | row for row in rows]
    return {"tissue": tissue, "detection": detection}


def tissue_rows(part: str, scans: Slices, maps: Maps) -> Iterator[Row]:
    """Yield each method's Dice for each tissue, over all the slices' labelled pixels together."""
    is_labelled = scans.labels >= 0
    for method, probs in maps.probs.items():
        predicted, labels = probs[is_labelled].argmax(axis=1), scans.labels[is_labelled]
        for k, tissue in enumerate(TISSUES):
            dice = metrics.dice(predicted == k, labels == k)
            yield {"part": part, "method": method, "tissue": tissue, "dice": dice}


def false_alarms(calibration: Images, healthy: Images) -> Iterator[Row]:
    """Yield a score's threshold at each rate, and the rate that it gives on other healthy maps."""
    known, others = calibration[~np.isnan(calibration)], healthy[~np.isnan(healthy)]
    for rate in RATES:
        tau = conformal.threshold(known, rate)
        yield {"target_rate": rate, "threshold": tau, "false_positive_rate": (others > tau).mean()}


def detection_rows(alarms: list[Row], lesioned: Images, lesions: Booleans) -> Iterator[Row]:
    """Add to each row of a score's `false_alarms` how well its maps (n, H, W) find the lesions."""
    is_brain = ~np.isnan(lesioned)
    scores, is_lesion = lesioned[is_brain], lesions[is_brain]
    auroc = metrics.auroc(scores[~is_lesion], scores[is_lesion])
    for row in alarms:
        flagged = scores > row["threshold"]
        dice, sensitivity = metrics.dice(flagged, is_lesion), flagged[is_lesion].mean()
        yield row | {"dice": dice, "sensitivity": sensitivity, "auroc": auroc}
