"""A run's headline figures, with many like shifts pooled, and paired differences between them.

Pairing needs each figure's errors. They are measured from the run's predictions, or for a shipped
run read from a file. Where neither is at hand, the coverage table's intervals serve, unpaired.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._core import files
from .._core.checks import check_choice
from ..conformal.scores import SCORES, named_scores
from . import control, tables
from .estimates import MISSING, Estimate, Z, average, exactly, wilson, with_errors
from .folder import EXCERPT, SUMMARY, Run, check_run
from .places import chosen_rows, is_graded, is_grid
from .predictions import CLEAN, DEFAULT, Model, Predictions, by_model, groups_of

_MOST_SHIFTS = 6  # to show one by one, if they could be averaged
_SHARES = "accuracy", "coverage"


class Cell(NamedTuple):
    """One method's sets of one kind and alpha, on one data set."""

    method: str
    set: str
    alpha: float
    dataset: str
    severity: int


Summary = dict[Cell, dict[str, Estimate]]  # each cell's figures, by their columns' names


def _pool_names(rows: pd.DataFrame) -> dict[str, str]:
    """Give each data set the name that it is averaged under, which is usually its own."""
    graded = rows[is_graded(rows)]
    shifts = graded["dataset"].unique()
    is_pooled = len(shifts) > _MOST_SHIFTS and is_grid(graded)
    pooled = dict.fromkeys(shifts, f"mean of {len(shifts)} shifts") if is_pooled else {}
    return {name: pooled.get(name, name) for name in rows["dataset"].unique()}


def _pooled(cells: Summary, names: dict[str, str]) -> Summary:
    alike = defaultdict(list)
    for cell, figures in cells.items():
        alike[cell._replace(dataset=names[cell.dataset])].append(figures)
    return {
        cell: {name: average([figures[name] for figures in same]) for name in same[0]}
        for cell, same in alike.items()
    }


def _from_table(rows: pd.DataFrame, K: int) -> Summary:
    """Read the table's figures. An older table has no interval for a size or a difference."""
    cells: Summary = {}
    for row in rows.to_dict("records"):
        size, n = row["size"], row["n_test"]
        margin = Z * math.sqrt(max(size * (K - size), 0) / n)  # the most, for a size in [0, K]
        row = {"size_low": size - margin, "size_high": size + margin} | row
        row["accuracy_low"], row["accuracy_high"] = wilson(row["accuracy"], n)
        once = row["train_seeds"] == 1
        cells[Cell(*map(row.get, Cell._fields))] = {
            name: Estimate(x, row.get(f"{name}_low", x), row.get(f"{name}_high", x), once)
            for name in (*_SHARES, "size", "difference", "empty_rate", "n_test", "train_seeds")
            if (x := row.get(name)) is not None
        }
    return cells


def _without_each(members: dict[int, Model]) -> Iterator[Predictions]:
    """Yield the ensemble with each member left out in turn, under that member's seed."""
    for seed, model in members.items():
        for where, p in model.items():
            others = [other[where].probs for s, other in members.items() if s != seed]
            yield replace(p, method="ens", probs=np.mean(others, axis=0))


def _jackknifed(whole: Estimate, parts: Estimate, S: int) -> Estimate:
    """Give a lone ensemble an error of training, from how much leaving out a member moves it.

    Leaving out one of S members moves a mean by -1 / (S - 1) of that member's deviation.
    """
    seeds = {s: -(S - 1) * e for s, e in parts.errors.items() if s.startswith("seeds")}
    return with_errors(whole.value, {**whole.errors, **seeds}, whole.unshared())


def _add_leads(
    cells: Summary, sgd: dict[int, Model], seeds: dict[str, set[int]], names: dict[str, str]
) -> None:
    """Set each other method's credible sets against those of tempered SGD networks.

    A method whose seeds SGD has too is set against just those, which it may have started from.
    """
    first, rivals = next(iter(sgd.values())), defaultdict(list)
    for cell, figures in cells.items():
        if cell.set == "cred" and cell.method not in ("sgd", control.TEMPERED):
            is_paired = cell.method != "ens" and seeds[cell.method] <= sgd.keys()
            rivals[frozenset(seeds[cell.method] if is_paired else sgd), *cell[2:]].append(figures)
    for (chosen, alpha, dataset, severity), same_control in rivals.items():
        sets = [(d, s) for d, s in first if (names[d], s) == (dataset, severity)]
        groups = np.concatenate([groups_of(first[at], first[CLEAN, 0]) for at in sets])
        rung = control.ladder({s: [sgd[s][at] for at in sets] for s in chosen}, groups, alpha)
        for figures in same_control:
            figures["lead"] = control.lead(figures["size"], figures["coverage"], rung)


def _from_predictions(run: Run, names: dict[str, str]) -> Summary:
    """Measure the default variants again, keeping their errors. No folder holds a user's score."""
    settings = run.manifest["settings"]
    splits, kinds = settings["splits"][0], settings.get("scores", named_scores(None))
    measure = partial(
        tables.measure_all,
        n_cal=settings["n_cal"],
        alphas=settings["alphas"],
        splits=splits["count"],
        rule=splits["rule"],
        scores=[kind for kind in kinds if kind in SCORES],
        allow_empty=settings.get("allow_empty", True),
    )

    def pooled(predictions: Any) -> Summary:
        found = measure(predictions).items()  # with alpha rounded, as it is in coverage.csv
        each = {Cell(m, k, float(f"{a:.6g}"), *at): x.figures() for (m, _, k, a, *at), x in found}
        return _pooled(each, names)

    cells: Summary = {}
    sgd: dict[int, Model] = {}
    seeds = defaultdict(set)
    for job in (job for job in run.manifest["jobs"] if job["variant"] == DEFAULT):
        seeds[job["method"]].add(job["seed"])
    for method in seeds:  # one at a time, since their predictions may fill the memory
        own = [p for p in run.predictions(method) if p.variant == DEFAULT]
        cells |= pooled(own)
        if method == "sgd" and "files" not in run.manifest:  # saved models may be anything
            sgd = {seed: model for (*_, seed), model in by_model(own).items()}
    if len(sgd) > 1 and any(cell.method == "ens" for cell in cells):
        for cell, parts in pooled(_without_each(sgd)).items():
            cells[cell] = {k: _jackknifed(cells[cell][k], x, len(sgd)) for k, x in parts.items()}
    if sgd:
        _add_leads(cells, sgd, seeds, names)
    return cells


def write_summary(run: Run, path: Path) -> None:
    """Keep what `_from_predictions` measures, for a copy of the run that has no predictions."""

    def plain(x: Estimate) -> list[Any]:
        return [x.ends, x.one_seed, {s: e.round(7).tolist() for s, e in x.errors.items()}]

    found = _from_predictions(run, _pool_names(chosen_rows(run.coverage, None, DEFAULT)))
    cells = [[cell, {k: plain(x) for k, x in figures.items()}] for cell, figures in found.items()]
    content = {"format_version": files.FORMAT_VERSION, "cells": cells}
    files.write_text(path, json.dumps(content, separators=(",", ":")))


def _read_summary(path: Path) -> Summary:
    def estimate(ends: Any, one_seed: bool, errors: dict[str, Any]) -> Estimate:
        arrays = {source: np.array(e) for source, e in errors.items()}
        return replace(Estimate(*ends), one_seed=one_seed, errors=arrays)

    cells = files.read_versioned(path)["cells"]
    return {Cell(*cell): {k: estimate(*x) for k, x in each.items()} for cell, each in cells}


def summarise(run: Run, variant: str = DEFAULT) -> Summary:
    """Return the figures of `summary_table`. Measuring them can take a minute, so they are kept."""
    check_run(run)
    if variant not in run._summaries:
        rows, paired = chosen_rows(run.coverage, None, variant), Summary()
        names = _pool_names(rows)
        if variant == DEFAULT and (run.folder / SUMMARY).exists():
            paired = _read_summary(run.folder / SUMMARY)
        elif variant == DEFAULT and run.has_predictions and not (run.folder / EXCERPT).exists():
            paired = _from_predictions(run, names)
        cells = _pooled(_from_table(rows, run.manifest["data"]["classes"]), names)
        cells = {cell: figures | paired.get(cell, {}) for cell, figures in cells.items()}
        for cell, figures in cells.items():
            if cell in paired or "difference" not in figures:
                gap = figures["coverage"] - cells[cell._replace(set="cred")]["coverage"]
                figures["difference"] = exactly(0) if cell.set == "cred" else gap
        run._summaries[variant] = cells
    return run._summaries[variant]


def strongest_cells(cells: Summary) -> list[Cell]:
    """List the clean cells, and those of each shift at its highest severity."""
    top = {(c.method, c.dataset): c.severity for c in sorted(cells, key=lambda c: c.severity)}
    return [cell for cell in cells if cell.severity == top[cell.method, cell.dataset]]


def _columns(figures: dict[str, Estimate], *names: str) -> dict[str, float]:
    ends = {name: figures.get(name, MISSING).ends for name in names}
    return {k + end: x for k in ends for end, x in zip(("", "_low", "_high"), ends[k], strict=True)}


def _within(table: pd.DataFrame, ranges: dict[str, tuple[int, int]]) -> pd.DataFrame:
    """Cut each interval to the values that its figure can take. Few seeds give long margins."""
    for name, (least, most) in ranges.items():
        ends = table.columns.intersection([f"{name}_low", f"{name}_high"])
        table[ends] = table[ends].clip(least, most)
    return table


def summary_table(run: Run, *, variant: str = DEFAULT) -> pd.DataFrame:
    """Return a run's coverage table, with many like shifts averaged, and with the control.

    More than six shifts that have the same severities become one `dataset`, such as "mean of 19
    shifts". The 95% intervals allow for the test images, the calibration split and the training
    seed, which for ENS is done by leaving out each member in turn. `plots` can draw the table.

    Args:
        run: From `load` or `shipped`.
        variant: Which of the table's variants to take. Only the default has a `lead`.

    Returns:
        The coverage table's keys and figures. `one_seed` is true where the intervals leave out the
        training, since there was only one. `lead` is the coverage of a method's credible sets,
        less that of SGD's when tempered to the same mean size on the same images.

    >>> from helpers import results
    >>> summary_table(results.shipped("retinamnist"))["dataset"].unique().tolist()
    ['clean', 'mean of 19 shifts']
    """
    rows = [
        cell._asdict()
        | {name: round(figures[name].value) for name in ("train_seeds", "n_test")}
        | {"one_seed": figures["coverage"].one_seed, "empty_rate": figures["empty_rate"].value}
        | _columns(figures, *_SHARES, "size", "difference", "lead")
        for cell, figures in summarise(run, variant).items()
    ]
    table = pd.DataFrame(rows)
    table.insert(1, "variant", variant)
    ranges = dict.fromkeys(_SHARES, (0, 1)) | dict.fromkeys(["difference", "lead"], (-1, 1))
    return _within(table, ranges | {"size": (0, run.manifest["data"]["classes"])})


def difference_table(run: Run, against: str) -> pd.DataFrame:
    """Return each method's `accuracy`, `coverage` and `size`, less those of the method `against`.

    The rows are `summary_table`'s. The 95% intervals are paired by test image and calibration
    split, and by training seed where two methods have the same seeds.

    Args:
        run: From `load` or `shipped`.
        against: A method of the run, such as "tempered".
    """
    cells, rows = summarise(run), []
    check_choice("against", against, list(dict.fromkeys(cell.method for cell in cells)))
    for cell, figures in cells.items():
        if cell.method != against and (other := cells.get(cell._replace(method=against))):
            gaps = {name: figures[name] - other[name] for name in (*_SHARES, "size")}
            once = {"one_seed": gaps["coverage"].one_seed}
            rows.append(cell._asdict() | once | _columns(gaps, *gaps))
    K = run.manifest["data"]["classes"]
    return _within(pd.DataFrame(rows), dict.fromkeys(_SHARES, (-1, 1)) | {"size": (-K, K)})
