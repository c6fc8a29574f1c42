"""The run folder: where each thing is kept, how to read it back, and how to make one of your own.

book/formats.md describes the files.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from .._core import files
from .._core.checks import check_choice, check_count
from .._core.files import MANIFEST, Manifest, read_arrays
from ..conformal.scores import SCORES, Score, named_scores
from . import tables
from .predictions import CLEAN, DEFAULT, Model, Predictions, by_model, groups_of
from .tables import FIGURES, KEYS, PAIRED

COVERAGE, CALIBRATION = "coverage.csv", "calibration.csv"
CHECKPOINTS, PREDICTIONS, CACHE = "checkpoints", "predictions", "cache"
LABELS, EXCERPT, SUMMARY = f"{PREDICTIONS}/labels.npz", "excerpt.npz", "summary.json"
OUTLIERS, AUROCS, FLAGGED = "outliers", "outliers.csv", "flagged.csv"
FIGURES_FOLDER = "figures"
REPORT_FILES = "accuracy*.png", "*-alpha-*.png", "calibration.csv", "summary.csv", "verdicts.csv"
SHIPPED = Path(__file__).parents[1] / "shipped" / "runs"
SHIPPED_RUNS = tuple(sorted(path.parent.name for path in SHIPPED.glob(f"*/{MANIFEST}")))
_NAMES, _COUNTS = ["method", "variant", "set", "dataset"], ["train_seeds", "n_test"]
# What a job's file may hold for each data set, and as what type.
_ARRAYS = dict.fromkeys(["probs", "mutual_information", "distributional_variance"], "float64")
_ARRAYS |= {"labels": "int64", "index": "int64", "shift": "str"}


def job_name(method: str, variant: str, seed: int) -> str:
    """Name one trained model's checkpoint folder and predictions file."""
    return f"{method}-{variant}-{seed}"


def set_name(dataset: str, severity: int) -> str:
    """Name one data set's arrays."""
    return f"{dataset}-{severity}"


def predictions_path(folder: Path, job: str) -> Path:
    """Return where one trained model's predictions are kept."""
    return folder / PREDICTIONS / f"{job}.npz"


def as_predictions(
    arrays: dict[str, Any], job: Any, dataset: str, severity: int, labels: Any, index: Any
) -> Predictions:
    """Pick one data set out of one job's predictions file, which may have its own labels."""
    name = set_name(dataset, severity)
    given = {"labels": labels, "index": index}
    found: Any = {key: arrays.get(f"{key}/{name}", given.get(key)) for key in _ARRAYS}
    return Predictions(**job, dataset=dataset, severity=severity, **found)


@dataclass(frozen=True)
class Run:
    """A run folder, opened by `load` or `shipped`.

    Attributes:
        folder: Where it is.
        manifest: Its settings, data, library versions, device and timings.
    """

    folder: Path
    manifest: dict[str, Any] = field(repr=False)
    _summaries: dict[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def _jobs(self) -> Iterator[tuple[dict[str, Any], Path, list[tuple[str, int]]]]:
        """Yield each job, its file and its data sets. Only `save` has to list the last two."""
        for i, job in enumerate(self.manifest["jobs"]):
            own = self.manifest["files"][i] if "files" in self.manifest else self.manifest
            path = predictions_path(self.folder, own.get("file") or job_name(**job))
            yield job, path, [(each["dataset"], each["severity"]) for each in own["datasets"]]

    @cached_property
    def coverage(self) -> pd.DataFrame:
        """The table in `coverage.csv`."""
        path, mend = self.folder / COVERAGE, "repeat the command or call that began the run"
        if "files" in self.manifest:
            mend = "pass run.predictions() to results.save, with a new folder"
        if not path.exists():
            raise ValueError(f"{self.folder} has no {COVERAGE}, so it is not finished: {mend}.")
        try:
            table = _read_coverage(path)
            self._check_whole(table)
        except ValueError as error:
            raise ValueError(
                f"{path} is not as the run wrote it: {str(error).strip()}. Move it away and "
                f"{mend}, which rebuilds it from the saved predictions."
            ) from None
        return table

    def _check_whole(self, table: pd.DataFrame) -> None:
        """Require a row for each model, data set, alpha and kind of set, and only one."""
        kinds = {"cred", *self.manifest["settings"].get("scores", named_scores(None))}
        if unknown := set(table["set"]) - kinds:
            raise ValueError(f"it has {unknown.pop()!r} as a set, which the manifest lacks")
        wanted = {
            (job["method"], job["variant"], *s) for job, _, sets in self._jobs() for s in sets
        }
        protocols = set(table["variant"]) - {key[1] for key in wanted}  # the default's other splits
        wanted |= {(m, other, d, s) for m, v, d, s in wanted if v == DEFAULT for other in protocols}
        found = table.drop_duplicates(KEYS, keep=False).value_counts([*KEYS[:2], *KEYS[-2:]])
        cells, counts = len(kinds) * table["alpha"].nunique(), found.to_dict()
        if wrong := [key[0] for key in wanted | counts.keys() if counts.get(key) != cells]:
            raise ValueError(f"rows of {min(wrong)!r} are missing or repeated")

    @property
    def caption(self) -> str:
        """The scale and the data, as every figure of this run should state them."""
        data, scale = self.manifest["data"], self.manifest["scale"]
        return data["name"] + (f", {scale} scale" if scale else "") + f". Shift: {data['shift']}."

    @property
    def has_predictions(self) -> bool:
        """Whether the folder holds every model's probabilities, or an excerpt of them."""
        whole = all(path.exists() for _, path, _ in self._jobs())
        return (whole and (self.folder / LABELS).exists()) or (self.folder / EXCERPT).exists()

    def predictions(self, method: str | None = None) -> Iterator[Predictions]:
        """Yield the saved probabilities of every model, or of one method's, on every data set.

        A `shipped` run has an excerpt: each method's first seed, on the clean set and on a "mixed"
        set for each severity, whose `shift` names each row's corruption; and on part of any
        natural shift.
        """
        if method not in (None, *(known := {job["method"] for job in self.manifest["jobs"]})):
            raise ValueError(f"method is {method!r}, but this run has {', '.join(sorted(known))}.")
        if (excerpt := self.folder / EXCERPT).exists():
            yield from (p for p in read_excerpt(excerpt) if method in (None, p.method))
            return
        if not (self.folder / LABELS).exists():
            mend, scale = "repeat the call that made it", self.manifest["scale"]
            if scale:
                mend = (
                    f"bayes-conformal run {self.manifest['experiment']} --scale {scale} --out DIR"
                )
            raise ValueError(f"{self.folder} holds no predictions. To make them: {mend}")
        truth = read_arrays(self.folder / LABELS)
        for job, path, sets in self._jobs():
            if method in (None, job["method"]):
                arrays = truth | read_arrays(path)
                yield from (as_predictions(arrays, job, *where, None, None) for where in sets)


def _read_coverage(path: Path) -> pd.DataFrame:
    """Read the table, and refuse one that an editor has changed so that a figure would be wrong."""
    files.check_ends_whole(path)
    table = pd.read_csv(path, dtype=str, keep_default_na=False, skip_blank_lines=False)
    table = table[table.fillna("").ne("").any(axis=1)].replace(regex=files.UNQUOTED)
    if missing := [name for name in KEYS + FIGURES + _COUNTS if name not in table]:
        raise ValueError(f"its first line names no column {missing[0]!r}, between commas")
    if table.empty:
        raise ValueError("it has no rows")
    most = np.finfo(float).max
    ranges: dict[str, Any] = dict.fromkeys(["alpha", *FIGURES], (0, 1))
    ranges |= dict.fromkeys(_COUNTS, (1, most))
    ranges |= {"severity": (0, most), "size": (0, most)} | dict.fromkeys(PAIRED, (-most, most))
    for name in table.columns:
        numbers = pd.to_numeric(table[name], errors="coerce")
        bad = ~numbers.between(*ranges[name]) if name in ranges else table[name].fillna("").eq("")
        if bad.any() and name in (*KEYS, *ranges):
            raise ValueError(
                f"line {bad.idxmax() + 2} has {table[name][bad].iloc[0]!r} as its {name}"
            )
        if name not in _NAMES and numbers.notna().all():
            table[name] = numbers
    return table.reset_index(drop=True)


def read_excerpt(path: Path) -> Iterator[Predictions]:
    """Yield the predictions that studies/excerpts.py cut down, to be small enough to ship."""
    arrays = read_arrays(path)
    for name in (name.removeprefix("log_probs/") for name in arrays if "log_probs/" in name):
        method, variant, seed, s = name.split("/")
        is_mixed = s != "0" and f"shift/{s}" in arrays
        yield Predictions(
            method=method,
            variant=variant,
            seed=int(seed),
            dataset=CLEAN if s == "0" else str(arrays.get(f"dataset/{s}", "mixed")),
            severity=int(s.partition("-")[0]),
            probs=softmax(arrays[f"log_probs/{name}"].astype(np.float64), axis=1),
            labels=arrays[f"labels/{s}"],
            index=arrays[f"index/{s}"].astype(np.int64),
            mutual_information=arrays[f"mutual_information/{name}"].astype(np.float64),
            shift=arrays[f"shifts/{s}"][arrays[f"shift/{s}"]] if is_mixed else None,
        )


def check_run(run: Run) -> None:
    """Require a `Run`, and not, say, its folder or its table."""
    if not isinstance(run, Run):
        raise ValueError(f"run is a {type(run).__name__}. Pass what `load` or `shipped` returns.")


def read_manifest(folder: Path) -> Manifest:
    """Read a run's manifest, and check that it is one."""
    manifest = files.read_versioned(folder / MANIFEST)
    if manifest.get("experiment") == "brain":
        raise ValueError(f"{folder} holds the brain MRI experiment. Open it with brain.load.")
    for key in "scale", "settings", "data", "datasets", "jobs", "seconds":
        if key not in manifest:
            raise ValueError(f"{folder / MANIFEST} has no {key!r}. Restore it from a copy.")
    return manifest


def load(folder: str | os.PathLike[str]) -> Run:
    """Open a folder that `save`, `experiments.compare` or `bayes-conformal run` wrote."""
    path = Path(folder).expanduser()
    if not (path / MANIFEST).is_file():
        raise ValueError(f"{path} is not a run folder: it has no {MANIFEST}. Pass the run's `out`.")
    return Run(path, read_manifest(path))


def shipped(experiment: str) -> Run:
    """Open one of the book's own runs, which come with the package.

    `SHIPPED_RUNS` names them: "cifar10", "organamnist", "retinamnist" and, once the paper's organ
    experiment has run, "medmnist"; "digits" and "fashion", which have tables but no predictions;
    and Chapter 21's last layers, "pretrained-cifar10" and "pretrained-organamnist".

    >>> shipped("cifar10").manifest["scale"]
    'overnight'
    """
    check_choice("experiment", experiment, SHIPPED_RUNS)
    return load(SHIPPED / experiment)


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
    rest is as in `coverage_table`.
    """
    folder, named = Path(out).expanduser(), named_scores(scores)
    outputs = [COVERAGE, CALIBRATION, PREDICTIONS, EXCERPT, FIGURES_FOLDER]
    if files.find_manifest(folder, [] if _is_begun_by_save(folder) else outputs):
        raise ValueError(f"{folder} already holds a run. Choose a new or empty folder.")
    models = by_model(predictions)
    every = [p for model in models.values() for p in model.values()]
    arrays: dict[Any, dict[str, Any]] = defaultdict(dict)
    for p in every:
        check_count("seed", p.seed, least=0)
        for name in p.method, p.variant, p.dataset, *named:
            if not (isinstance(name, str) and name.isprintable() and name):
                raise ValueError(f"{name!r} can't be a name in a table. Use one line of text.")
        for key in (key for key in _ARRAYS if getattr(p, key) is not None):
            name = f"{key}/{set_name(p.dataset, p.severity)}"
            arrays[p.method, p.variant, p.seed][name] = np.asarray(getattr(p, key), _ARRAYS[key])
    options: Any = {"n_cal": n_cal, "alphas": alphas, "allow_empty": allow_empty}
    table = tables.coverage_table(every, splits=splits, rule=rule, scores=named.values(), **options)

    options |= {"alphas": table["alpha"].unique(), "splits": [{"count": splits, "rule": rule}]}
    manifest = _describe(models, {"experiment": "custom", **options, "scores": list(named)})
    for path in [folder / CALIBRATION, *folder.glob(f"{PREDICTIONS}/[0-9]*.npz")]:
        path.unlink(missing_ok=True)  # left by a call that was stopped
    files.write_arrays(folder / LABELS, {})  # each model's file has its own
    for job, file in zip(models, manifest["files"], strict=True):
        files.write_arrays(predictions_path(folder, file["file"]), arrays[job])
    files.write_text(folder / COVERAGE, files.to_csv(table))
    keep_calibration(Run(folder, manifest), named.values())
    files.write_manifest(folder, manifest)
    return load(folder)


def _is_begun_by_save(folder: Path) -> bool:
    """Say whether `save` has worked in this folder. It first writes a file of no labels."""
    if (folder / LABELS).is_file():
        return not read_arrays(folder / LABELS)
    is_empty = (folder / PREDICTIONS).is_dir() and not any(folder.glob(f"{PREDICTIONS}/[!.]*"))
    return is_empty and [path.name for path in folder.iterdir()] == [PREDICTIONS]


def _describe(models: dict[tuple[str, str, int], Model], settings: Any) -> Manifest:
    """Return the manifest of saved predictions. A file's number keeps like names apart."""

    def listed(model: Model) -> list[dict[str, Any]]:
        return [{"dataset": d, "severity": s, "n": len(p.labels)} for (d, s), p in model.items()]

    sets = {where: p for model in models.values() for where, p in model.items()}
    shifts = ", ".join(dict.fromkeys(name for name, severity in sets if severity)) or "none"
    classes = max(model[CLEAN, 0].probs.shape[1] for model in models.values())
    return {
        "experiment": "custom",
        "scale": None,
        "settings": settings,
        "data": {"name": "Saved predictions", "shift": shifts, "classes": classes},
        "seconds": {},
        "jobs": [dict(zip(("method", "variant", "seed"), job, strict=True)) for job in models],
        "datasets": listed(sets),
        "files": [
            {"file": re.sub(r"\W", "-", f"{i}-{job_name(*job)}")[:50], "datasets": listed(model)}
            for i, (job, model) in enumerate(models.items())
        ],
    }


def calibration_table(run: Run) -> pd.DataFrame:
    """Measure each kind of set on the calibration images, as in the paper's Figures 2 and 5.

    It takes each method's first training seed, and 100 calibration sets. A row has the `method`,
    `set` and `alpha`, and means of `coverage`, `size`, and `growth`: the size less that of cred.
    Columns such as `size_low` and `size_high` enclose the middle 95% of the calibration sets.

    Args:
        run: From `load` or `shipped`.
    """
    check_run(run)
    if (path := run.folder / CALIBRATION).exists():
        table = pd.read_csv(path, dtype={"method": str, "set": str}, keep_default_na=False)
        return table.replace(regex=files.UNQUOTED)
    names = run.manifest["settings"].get("scores", named_scores(None))
    return _on_calibration_images(run, {name: name for name in names if name in SCORES})


def keep_calibration(run: Run, scores: Iterable[Score] | None) -> None:
    """Write down `calibration_table` if it needs a user's function, which no folder can hold."""
    if any(map(callable, (named := named_scores(scores)).values())):
        files.write_text(run.folder / CALIBRATION, files.to_csv(_on_calibration_images(run, named)))


def _on_calibration_images(run: Run, scores: dict[str, Score]) -> pd.DataFrame:
    def with_range(by_split: Any) -> tuple[float, float, float]:
        mean, (low, high) = by_split.mean(), np.quantile(by_split, [0.025, 0.975])
        return mean, min(low, mean), max(high, mean)

    settings, rows = run.manifest["settings"], []
    protocol = settings["alphas"], settings["n_cal"], 100, settings["splits"][0]["rule"]
    jobs = [job for job in run.manifest["jobs"] if job["variant"] == DEFAULT]
    for method in dict.fromkeys(job["method"] for job in jobs):
        clean = next(p for p in run.predictions(method) if (p.variant, p.severity) == (DEFAULT, 0))
        is_calibration, tau = tables.calibrate_splits(clean, scores, *protocol)
        options = {"tau": tau, "scores": scores, "allow_empty": settings.get("allow_empty", True)}
        cells = tables.measure(clean, is_calibration, groups_of(clean, clean), **options)
        for (kind, alpha), ((_, _, coverage, size, _), _) in cells.items():
            ranges = map(with_range, (coverage, size, size - cells["cred", alpha][0][3]))
            rows.append([method, kind, alpha, *np.ravel(list(ranges))])
    ends = [name + end for name in ("coverage", "size", "growth") for end in ("", "_low", "_high")]
    return pd.DataFrame(rows, columns=["method", "set", "alpha", *ends])
