"""A run's headline figures, with many like shifts pooled, and paired differences between them.

Pairing needs each figure's variance components, which `coverage.csv` has no room for. They are
measured from the run's predictions, or for a shipped run they are read from a file. Where neither
is at hand, the coverage table's intervals serve, unpaired.
"""

import json
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._core import files
from .._core.checks import check_choice
from .control import TEMPERED
from .estimates import MISSING, Estimate, Z, average, from_interval, jackknife
from .folder import (
    EXCERPT,
    SUMMARY,
    Run,
    check_run,
    default_predictions,
    default_seeds,
    evaluation_of,
)
from .leads import GAIN, GROWTH, against_control
from .predictions import DEFAULT, Models, Predictions, by_model
from .selection import chosen_rows, is_graded, is_grid
from .tables import (
    KEYS,
    estimate_table,
    less_baseline,
    read_intervals,
    with_difference,
    write_intervals,
)

_MOST_SHIFTS = 6  # to show one by one, if they could be averaged
_CELL = ["method", "set", "alpha", "dataset", "severity"]  # the keys of a row, within a variant
_MEASURES = ["accuracy", "coverage", "size"]
BASELINE = "sgd"  # the method that is tempered into the control, unless another is named


def summary_table(run: Run, *, against: str = BASELINE, variant: str = DEFAULT) -> pd.DataFrame:
    """Return a run's coverage table, with many like shifts averaged, and with the control.

    More than six shifts that have the same severities become one `dataset`, such as "mean of 19
    shifts". The 95% intervals allow for the test images, the calibration split and the training
    seed, which for ENS is done by leaving out each member in turn. `plots` can draw the table.

    Args:
        run: From `load` or `shipped`.
        against: The baseline method, whose tempered version is the control. A method whose seeds
            it has too is compared with just those seeds, and any other, or "ens", with them all.
        variant: Which of the table's variants to take. Only the default has a control.

    Returns:
        The coverage table's keys and figures. `one_seed` is true where the intervals leave out the
        training, since there was only one. `lead` is the coverage of a method's credible sets,
        less that of the baseline's when tempered to the same mean size on the same images.
        `gain_at_clean_size` matches the sizes on the clean set instead, so it gives credit to sets
        that grow under shift. thr has it too: there the baseline's threshold is moved. Both are NaN
        for the baseline itself, and where the control's sets can't reach that size.

    >>> from helpers import results
    >>> results.summary_table(results.shipped("retinamnist"))["dataset"].unique().tolist()
    ['clean', 'mean of 19 shifts']
    """
    check_run(run)
    methods = list(default_seeds(run))
    if against != BASELINE:
        _check_baseline(run, "against", against)
    elif against not in methods and len(methods) > 1 and variant == DEFAULT:
        warnings.warn(
            f"This run has no {against!r} to temper, so it has no control, and lead is NaN. Name "
            f"the baseline, as in summary_table(run, against={methods[0]!r}).",
            stacklevel=2,
        )
    return with_intervals(run, summarise(run, variant, against))


def with_intervals(run: Run, table: pd.DataFrame) -> pd.DataFrame:
    """Turn what `summarise` returns into what `summary_table` does."""
    table.insert(8, "one_seed", [x.one_seed for x in table["coverage"]])
    write_intervals(table, ["accuracy", "coverage"], 0, 1)
    write_intervals(table, ["size"], 0, run.manifest["data"]["classes"])
    write_intervals(table, ["difference", "lead", GAIN], -1, 1)
    return table.drop(columns=GROWTH)


def _has_all_predictions(run: Run) -> bool:
    return run.has_predictions and not (run.folder / EXCERPT).exists()


def _check_baseline(run: Run, name: str, baseline: str) -> None:
    """Require a method whose predictions can be tempered."""
    check_choice(name, baseline, list(default_seeds(run)))
    if not _has_all_predictions(run):
        raise ValueError(
            f"{run.folder} does not hold all of {baseline}'s predictions, so they can't be "
            "tempered. For a shipped run, pass its excerpt, run.predictions(), to results.save."
        )


def difference_table(run: Run, against: str, *, baseline: str = BASELINE) -> pd.DataFrame:
    """Return each method's `accuracy`, `coverage` and `size`, less those of the method `against`.

    The rows are `summary_table`'s. The 95% intervals are paired by test image and calibration
    split, and by training seed where two methods have the same seeds.

    Args:
        run: From `load` or `shipped`.
        against: A method of the run, or "tempered" for the control. The book's runs have a method
            of that name. In any other run, each method gets its own control: the baseline, with
            sets that are as large on the clean set. Then only cred and thr have rows, and their
            `coverage` is the summary's `gain_at_clean_size`.
        baseline: The method that is tempered, if `against` is "tempered".

    >>> from helpers import results
    >>> table = results.difference_table(results.shipped("cifar10"), against="sgd")
    >>> bool((table.query("method == 'ens'")["accuracy_low"] > 0).all())
    True
    """
    check_run(run)
    methods = list(default_seeds(run))
    check_choice("against", against, list(dict.fromkeys([*methods, TEMPERED])))
    if against == TEMPERED and (against not in methods or baseline != BASELINE):
        _check_baseline(run, "baseline", baseline)
        summary = summarise(run, baseline=baseline)
        # A temperature changes no label's rank, so the control has the baseline's accuracy.
        accuracy = less_baseline(summary, "accuracy", "method", baseline)
        gaps = {"accuracy": accuracy, "coverage": summary[GAIN], "size": summary[GROWTH]}
    elif baseline != BASELINE:
        raise ValueError(
            f"baseline applies to against={TEMPERED!r}, not {against!r}. Leave it out."
        )
    else:
        summary = summarise(run)
        gaps = {name: less_baseline(summary, name, "method", against) for name in _MEASURES}
    table = summary[_CELL].assign(one_seed=[x.one_seed for x in gaps["coverage"]], **gaps)
    K = run.manifest["data"]["classes"]
    write_intervals(table, ["accuracy", "coverage"], -1, 1)
    write_intervals(table, ["size"], -K, K)
    return table[table["method"] != against].dropna(subset="coverage", ignore_index=True)


def summarise(run: Run, variant: str = DEFAULT, baseline: str = BASELINE) -> pd.DataFrame:
    """Return the rows of `summary_table`, with an `Estimate` for each figure with an interval."""
    check_run(run)
    rows = _with_accuracy_interval(with_difference(chosen_rows(run.coverage, None, variant)))
    names = [*_MEASURES, "difference"]
    estimates = {name: read_intervals(rows, name) for name in names}
    cells = _by_cell(rows.assign(**estimates), pooled_names(rows))
    summary = cells[["train_seeds", "n_test"]].mean().round().astype(int)
    summary["empty_rate"] = cells["empty_rate"].mean()
    summary[names] = cells[names].agg(average)
    for name in "lead", GAIN, GROWTH:
        summary[name] = MISSING
    if variant == DEFAULT:
        summary.update(_paired_estimates(run, baseline))
    return summary.reset_index().assign(variant=variant)[[*KEYS, *summary]]


def _with_accuracy_interval(rows: pd.DataFrame) -> pd.DataFrame:
    """Add Wilson's interval for the accuracy, for which the coverage table has none."""
    p = rows["accuracy"]
    c = Z**2 / rows.get("n_groups", rows["n_test"])
    centre = (p + c / 2) / (1 + c)
    margin = np.sqrt(c * p * (1 - p) + c**2 / 4) / (1 + c)
    return rows.assign(accuracy_low=centre - margin, accuracy_high=centre + margin)


def pooled_names(rows: pd.DataFrame) -> dict[str, str]:
    """Return the name that each shift is averaged under, for the shifts that are averaged."""
    graded = rows[is_graded(rows)]
    shifts = graded["dataset"].unique()
    if len(shifts) > _MOST_SHIFTS and is_grid(graded):
        return dict.fromkeys(shifts, f"mean of {len(shifts)} shifts")
    return {}


def _by_cell(table: pd.DataFrame, pooled: dict[str, str]) -> Any:
    """Group the rows that make up each row of the summary."""
    return table.replace({"dataset": pooled}).groupby(_CELL, sort=False)


@lru_cache(maxsize=8)  # since measuring them can take a minute
def _paired_estimates(run: Run, baseline: str) -> pd.DataFrame:
    """Return the default variant's estimates with their components, or else an empty table."""
    if (run.folder / SUMMARY).exists() and baseline == BASELINE:
        table = _read_summary(run.folder / SUMMARY)
    elif _has_all_predictions(run):
        table = _measure_run(run, baseline).reset_index()
    else:
        return pd.DataFrame()
    table["difference"] = less_baseline(table.assign(variant=DEFAULT), "coverage", "set", "cred")
    return table.set_index(_CELL)


def _measure_run(run: Run, baseline: str) -> pd.DataFrame:
    """Return the estimates of the default variant, measured on its predictions, by `_CELL`."""
    pooled = pooled_names(chosen_rows(run.coverage, None, DEFAULT))

    def measure(predictions: Iterator[Predictions]) -> pd.DataFrame:
        rows = estimate_table(predictions, evaluation_of(run))
        rows["alpha"] = [float(f"{alpha:.6g}") for alpha in rows["alpha"]]  # as in coverage.csv
        return _by_cell(rows, pooled)[_MEASURES].agg(average)

    seeds = default_seeds(run)
    # One method at a time, since their predictions may fill the memory.
    table = pd.concat(measure(default_predictions(run, method)) for method in seeds)
    # In a folder from `save`, "ens" may be anything.
    if "ens" in seeds and "files" not in run.manifest:
        left_out = measure(_leave_one_out(by_model(default_predictions(run, "sgd"))))
        whole = table.loc[left_out.index]
        for name in _MEASURES:
            left_out[name] = list(map(jackknife, whole[name], left_out[name]))
        table.update(left_out)
    if baseline in seeds and len(seeds) > 1:
        return table.assign(**against_control(run, table, baseline, pooled))
    return table


def _leave_one_out(members: Models) -> Iterator[Predictions]:
    """Yield the ensemble with each member left out in turn, under that member's seed."""
    for member in members.values():
        for data_set, p in member.items():
            others = [other[data_set].probs for other in members.values() if other is not member]
            yield replace(p, method="ens", probs=np.mean(others, axis=0))


def write_summary(run: Run, path: Path) -> None:
    """Store a run's estimates, for a copy of the run that has no predictions."""

    def as_json(x: Estimate) -> list[Any]:
        components = {source: d.round(7).tolist() for source, d in x.components.items()}
        return [[x.value, x.low, x.high], x.one_seed, components]

    table = _measure_run(run, BASELINE).drop(columns=GROWTH, errors="ignore")
    cells = list(table.map(as_json).to_dict("index").items())
    content = {"format_version": files.FORMAT_VERSION, "cells": cells}
    files.write_text(path, json.dumps(content, separators=(",", ":")))


def _read_summary(path: Path) -> pd.DataFrame:
    rows = []
    for cell, figures in files.read_versioned(path)["cells"]:
        row = dict(zip(_CELL, cell, strict=True))
        for name, ((value, low, high), one_seed, components) in figures.items():
            arrays = {source: np.array(d) for source, d in components.items()}
            row[name] = from_interval(value, low, high, one_seed, arrays)
        rows.append(row)
    return pd.DataFrame(rows)
