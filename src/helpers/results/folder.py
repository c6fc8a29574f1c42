"""The run folder: where each thing is kept, and how to read it back.

book/formats.md describes the files.
"""

import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from .._core import files
from .._core.checks import check_choice
from .._core.files import MANIFEST, Manifest, read_arrays
from ..conformal.scores import SCORES, Score, named_scores
from .counting import Evaluation, calibrate_splits, count_sets
from .grouping import units_of
from .predictions import CLEAN, DEFAULT, Predictions
from .selection import check_columns
from .tables import FIGURES, KEYS, LEAST_SPLITS, PAIRED

COVERAGE = "coverage.csv"
CALIBRATION = "calibration.csv"
CHECKPOINTS = "checkpoints"
PREDICTIONS = "predictions"
LABELS = "predictions/labels.npz"
CACHE = "cache"
EXCERPT = "excerpt.npz"
SUMMARY = "summary.json"
OUTLIERS = "outliers"
AUROCS = "outliers.csv"
FLAGGED = "flagged.csv"
FIGURES_FOLDER = "figures"
REPORT_FILES = "accuracy*.png", "*-alpha-*.png", "calibration.csv", "summary.csv", "verdicts.csv"
SHIPPED = Path(__file__).parents[1] / "shipped" / "runs"
SHIPPED_RUNS = tuple(sorted(path.parent.name for path in SHIPPED.glob("*/manifest.json")))
# What a predictions file may hold for each data set, and as what type.
ARRAYS = {
    "probs": "float64",
    "mutual_information": "float64",
    "distributional_variance": "float64",
    "widen": "float64",
    "labels": "int64",
    "index": "int64",
    "shift": "str",
    "groups": None,  # whole numbers or text
}
# The least and the greatest value of each column of numbers in the coverage table.
_LARGEST = sys.float_info.max
_RANGES = {
    **dict.fromkeys(["alpha", *FIGURES, "empty_rate"], (0, 1)),
    **dict.fromkeys(["severity", "size"], (0, _LARGEST)),
    **dict.fromkeys(["train_seeds", "n_cal", "n_test", "n_groups", "splits"], (1, _LARGEST)),
    **dict.fromkeys(PAIRED, (-_LARGEST, _LARGEST)),
}


def job_name(method: str, variant: str, seed: int) -> str:
    """Return the name of one trained model's checkpoint folder and predictions file."""
    return f"{method}-{variant}-{seed}"


def set_name(dataset: str, severity: int) -> str:
    """Return the name of one data set's arrays."""
    return f"{dataset}-{severity}"


def predictions_path(folder: Path, job: str) -> Path:
    """Return where one trained model's predictions are kept."""
    return folder / PREDICTIONS / f"{job}.npz"


class _PredictionsFile(NamedTuple):
    """One trained model's file, as the manifest describes it."""

    job: dict[str, Any]  # its method, variant and seed
    path: Path
    data_sets: list[tuple[str, int]]  # each one's name and severity


@dataclass(frozen=True, eq=False)
class Run:
    """A run folder, opened by `load` or `shipped`.

    Attributes:
        folder: Where it is.
        manifest: Its settings, data, library versions, device and timings.

    >>> from helpers import results
    >>> run = results.shipped("cifar10")
    >>> next(run.predictions("sgd")).probs.shape
    (10000, 10)
    """

    folder: Path
    manifest: dict[str, Any] = field(repr=False)

    def _files(self) -> Iterator[_PredictionsFile]:
        """Yield each job's file. Only in a folder from `save` do their data sets differ."""
        for i, job in enumerate(self.manifest["jobs"]):
            entry = self.manifest["files"][i] if "files" in self.manifest else self.manifest
            path = predictions_path(self.folder, entry.get("file") or job_name(**job))
            data_sets = [(each["dataset"], each["severity"]) for each in entry["datasets"]]
            yield _PredictionsFile(job, path, data_sets)

    @cached_property
    def coverage(self) -> pd.DataFrame:
        """The table in `coverage.csv`."""
        path = self.folder / COVERAGE
        remedy = "repeat the command or call that began the run"
        if "files" in self.manifest:
            remedy = "pass run.predictions() to results.save, with a new folder"
        if not path.exists():
            raise ValueError(f"{self.folder} has no coverage.csv, so it is not finished: {remedy}.")
        try:
            table = _read_coverage(path)
            _check_rows(table, self)
        except ValueError as error:
            raise ValueError(
                f"{path} is not as the run wrote it: {str(error).strip()}. Move it away and "
                f"{remedy}, which rebuilds it from the saved predictions."
            ) from None
        return table

    @property
    def caption(self) -> str:
        """The scale and the data, as every figure of this run should state them."""
        data = self.manifest["data"]
        scale = f", {self.manifest['scale']} scale" if self.manifest["scale"] else ""
        return f"{data['name']}{scale}. Shift: {data['shift']}."

    @property
    def has_predictions(self) -> bool:
        """Whether the folder holds every model's probabilities, or an excerpt of them."""
        paths = [self.folder / LABELS, *(file.path for file in self._files())]
        return all(map(Path.exists, paths)) or (self.folder / EXCERPT).exists()

    def predictions(self, method: str | None = None) -> Iterator[Predictions]:
        """Yield the saved probabilities of every model, or of one method's, on every data set.

        A `shipped` run has an excerpt: each method's first seed, on the clean set and on a "mixed"
        set for each severity, whose `shift` names each row's corruption; and on part of any
        natural shift.
        """
        methods = sorted({job["method"] for job in self.manifest["jobs"]})
        if method is not None:
            check_choice("method", method, methods)
            methods = [method]
        if (self.folder / EXCERPT).exists():
            yield from (p for p in read_excerpt(self.folder / EXCERPT) if p.method in methods)
            return
        if not (self.folder / LABELS).exists():
            remedy = "repeat the call that made it"
            if self.manifest["scale"]:
                command = "bayes-conformal run {experiment} --scale {scale} --out DIR"
                remedy = command.format_map(self.manifest)
            raise ValueError(f"{self.folder} holds no predictions. To make them: {remedy}")
        labels = read_arrays(self.folder / LABELS)
        for file in self._files():
            if file.job["method"] in methods:
                arrays = labels | read_arrays(file.path)
                for dataset, severity in file.data_sets:
                    name = set_name(dataset, severity)
                    found: Any = {key: arrays.get(f"{key}/{name}") for key in ARRAYS}
                    yield Predictions(**file.job, dataset=dataset, severity=severity, **found)


def _read_coverage(path: Path) -> pd.DataFrame:
    """Read the table, and refuse one that an editor has changed so that a figure would be wrong."""
    files.check_ends_whole(path)
    # Blank lines are dropped only after reading, so that the index counts the file's lines.
    table = pd.read_csv(path, dtype=str, keep_default_na=False, skip_blank_lines=False).fillna("")
    table = table[table.ne("").any(axis=1)].replace(regex=files.UNQUOTED)
    check_columns(table, [*KEYS, *FIGURES, "train_seeds", "n_test"])
    if table.empty:
        raise ValueError("it has no rows")
    for name in table.columns.intersection(_RANGES):
        numbers = pd.to_numeric(table[name], errors="coerce")
        wrong = table[name][~numbers.between(*_RANGES[name])]
        if len(wrong):
            raise ValueError(f"line {wrong.index[0] + 2} has {wrong.iloc[0]!r} as its {name}")
        table[name] = numbers
    return table.reset_index(drop=True)


def _check_rows(table: pd.DataFrame, run: Run) -> None:
    """Require a row for each model, data set, alpha and kind of set, and only one."""
    kinds = ["cred", *_score_names(run)]
    alphas = set(table["alpha"])
    # The default models may be measured again with other splits, under variants of their own.
    other_splits = set(table["variant"]) - {job["variant"] for job in run.manifest["jobs"]}
    expected = set()
    for job, _, data_sets in run._files():
        variants = {DEFAULT, *other_splits} if job["variant"] == DEFAULT else {job["variant"]}
        for variant, kind, alpha, data_set in product(variants, kinds, alphas, data_sets):
            expected.add((job["method"], variant, kind, alpha, *data_set))
    found = table[KEYS].drop_duplicates(keep=False).itertuples(index=False)
    wrong = expected.symmetric_difference(found)
    if wrong:
        raise ValueError(f"rows of {min(wrong)[0]!r} are missing or repeated")


def read_excerpt(path: Path) -> Iterator[Predictions]:
    """Yield the predictions that studies/excerpts.py cut down, to be small enough to ship."""
    arrays = read_arrays(path)
    for key in arrays:
        kind, _, name = key.partition("/")
        if kind != "log_probs":
            continue
        method, variant, seed, place = name.split("/")
        severity = int(place.partition("-")[0])
        shift = None
        if severity and f"shift/{place}" in arrays:
            shift = arrays[f"shifts/{place}"][arrays[f"shift/{place}"]]
        yield Predictions(
            method=method,
            variant=variant,
            seed=int(seed),
            dataset=str(arrays.get(f"dataset/{place}", "mixed")) if severity else CLEAN,
            severity=severity,
            probs=softmax(arrays[key].astype(float), axis=1),
            labels=arrays[f"labels/{place}"],
            index=arrays[f"index/{place}"].astype(int),
            mutual_information=arrays[f"mutual_information/{name}"].astype(float),
            shift=shift,
        )


def read_manifest(folder: Path) -> Manifest:
    """Return a run's manifest, after checking that it is one."""
    manifest = files.read_versioned(folder / MANIFEST)
    if manifest.get("experiment") == "brain":
        raise ValueError(f"{folder} holds the brain MRI experiment. Open it with brain.load.")
    for key in "scale", "settings", "data", "datasets", "jobs", "seconds":
        if key not in manifest:
            raise ValueError(f"{folder / MANIFEST} has no {key!r}. Restore it from a copy.")
    return manifest


def load(folder: str | os.PathLike[str]) -> Run:
    """Return the run in a folder that `save`, `experiments.compare` or `bayes-conformal run` wrote.

    >>> from helpers import results
    >>> folder = results.shipped("digits").folder
    >>> results.load(folder).manifest["experiment"]
    'digits'
    """
    path = Path(folder).expanduser()
    if not (path / MANIFEST).is_file():
        raise ValueError(f"{path} is not a run folder: it has no {MANIFEST}. Pass the run's `out`.")
    return Run(path, read_manifest(path))


def shipped(experiment: str) -> Run:
    """Return one of the book's own runs, which come with the package.

    `SHIPPED_RUNS` names them: "cifar10", "organamnist", "retinamnist" and, once the paper's organ
    experiment has run, "medmnist"; Chapter 22's last layers, "pretrained-cifar10" and
    "pretrained-organamnist"; and "digits", "fashion" and "cifar10-full", which have tables but no
    predictions. The last is the paper's own network, with one seed.

    >>> from helpers import results
    >>> results.shipped("cifar10").manifest["scale"]
    'overnight'
    """
    check_choice("experiment", experiment, SHIPPED_RUNS)
    return load(SHIPPED / experiment)


def papers_table(name: str) -> pd.DataFrame:
    """Return a table that Scemama and Kapusta (2024) printed, with coverage as a fraction.

    Args:
        name: "calibration" is the tables in its Figures 2 and 5: on the calibration images, the
            coverage of credible sets and every kind's mean size, for each `experiment`. "organs"
            is its Tables 6 and 7, where `coverage_spread` and `size_spread` are the figures after
            the ± sign, as printed.

    >>> from helpers import results
    >>> organs = results.papers_table("organs")
    >>> organs.query("method == 'sghmc' and set == 'thr'")["coverage"].tolist()
    [0.9485, 0.647, 0.9888, 0.8684]
    """
    check_choice("name", name, ("calibration", "organs"))
    return pd.read_csv(SHIPPED.parent / "paper" / f"{name}.csv")


def check_run(run: Run) -> None:
    """Require a `Run`, and not, say, its folder or its table."""
    if not isinstance(run, Run):
        raise ValueError(f"run is a {type(run).__name__}. Pass what `load` or `shipped` returns.")


def _score_names(run: Run) -> list[str]:
    return run.manifest["settings"].get("scores", ["thr", "aps"])


def evaluation_of(run: Run) -> Evaluation:
    """Return how the run's default rows were measured, but for a user's scores, which it lacks."""
    settings = run.manifest["settings"]
    return Evaluation(
        n_cal=settings["n_cal"],
        alphas=settings["alphas"],
        splits=settings["splits"][0]["count"],
        rule=settings["splits"][0]["rule"],
        scores={name: name for name in _score_names(run) if name in SCORES},
        allow_empty=settings.get("allow_empty", True),
    )


def default_seeds(run: Run) -> dict[str, set[int]]:
    """Return the training seeds of each method's default variant."""
    seeds = defaultdict(set)
    for job in run.manifest["jobs"]:
        if job["variant"] == DEFAULT:
            seeds[job["method"]].add(job["seed"])
    return seeds


def default_predictions(run: Run, method: str) -> Iterator[Predictions]:
    """Yield the predictions of a method's default variant."""
    return (p for p in run.predictions(method) if p.variant == DEFAULT)


def calibration_table(run: Run) -> pd.DataFrame:
    """Measure each kind of set on the calibration images, as in the paper's Figures 2 and 5.

    It takes each method's first training seed, and 100 calibration sets.

    Args:
        run: From `load` or `shipped`.

    Returns:
        A row for each `method`, `set` and `alpha`, with the means of `coverage`, `size`, and
        `growth`, which is the size less that of cred. Columns such as `size_low` and `size_high`
        enclose the middle 95% of the calibration sets.

    >>> from helpers import results
    >>> table = results.calibration_table(results.shipped("retinamnist"))
    >>> table["set"].unique().tolist()
    ['cred', 'thr', 'aps']
    """
    check_run(run)
    path = run.folder / CALIBRATION
    if path.exists():
        table = pd.read_csv(path, dtype={"method": str, "set": str}, keep_default_na=False)
        return table.replace(regex=files.UNQUOTED)
    return _on_calibration_images(run, evaluation_of(run))


def keep_calibration(run: Run, scores: Iterable[Score] | None) -> None:
    """Write down `calibration_table` if it needs a user's function, which no folder can hold."""
    named = named_scores(scores)
    if any(map(callable, named.values())):
        table = _on_calibration_images(run, evaluation_of(run)._replace(scores=named))
        files.write_text(run.folder / CALIBRATION, files.to_csv(table))


def _on_calibration_images(run: Run, evaluation: Evaluation) -> pd.DataFrame:
    rows = []
    for method in default_seeds(run):
        clean = next(p for p in default_predictions(run, method) if p.severity == 0)
        is_calibration, thresholds = calibrate_splits(clean, evaluation, LEAST_SPLITS)
        weights = units_of(clean, clean).weights[:, None]
        counts = count_sets(clean, is_calibration * weights, thresholds, evaluation)
        for (kind, alpha), of_sets in counts.items():
            growth = of_sets.labels - counts["cred", alpha].labels
            totals = {"coverage": of_sets.covered, "size": of_sets.labels, "growth": growth}
            row = {"method": method, "set": kind, "alpha": alpha}
            for name, total in totals.items():
                by_split = total / of_sets.images
                mean = by_split.mean()
                row[name] = mean
                row[f"{name}_low"] = min(np.quantile(by_split, 0.025), mean)
                row[f"{name}_high"] = max(np.quantile(by_split, 0.975), mean)
            rows.append(row)
    return pd.DataFrame(rows)
