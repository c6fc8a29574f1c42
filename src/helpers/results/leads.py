"""Each method of a run beside its control: a baseline method, whose sets are made as large.

The sizes can be matched in two places. `lead` matches them on each data set, and so asks whether a
method chooses better labels. The other figures match them on the clean set, and leave the control
so under shift. That also gives credit to sets that grow when the data shift.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import pandas as pd

from . import control
from .estimates import MISSING, Estimate
from .folder import Run, default_predictions, default_seeds, evaluation_of
from .predictions import CLEAN, by_model

GAIN = "gain_at_clean_size"  # in coverage
GROWTH = "growth_at_clean_size"  # in the size of the sets


class Control:
    """The baseline's sets at any temperature or threshold. Each is measured only once."""

    def __init__(self, run: Run, baseline: str, pooled_names: dict[str, str]) -> None:
        models = by_model(default_predictions(run, baseline))
        self.networks = {seed: model for (_, _, seed), model in models.items()}
        self.pooled_names = pooled_names
        self.allow_empty = evaluation_of(run).allow_empty
        self.ranked_sets = lru_cache(maxsize=2)(self._ranked_sets)  # the clean set, and one more
        self.measure = cache(self._measure)

    def _ranked_sets(self, seeds: frozenset, dataset: str, severity: int) -> list:
        """Return the data sets that make up a row of the summary, as these seeds predict them."""
        models = [self.networks[seed] for seed in seeds]
        return [
            control.rank(models, (name, level))
            for name, level in models[0]
            if self.pooled_names.get(name, name) == dataset and level == severity
            if all((name, level) in model for model in models)
        ]

    def _measure(
        self, seeds: frozenset, place: tuple[str, int], kind: str, alpha: float, setting: float
    ) -> control.SizeAndCoverage:
        data_sets = self.ranked_sets(seeds, *place)
        if not data_sets:  # The baseline has no predictions there.
            return control.SizeAndCoverage(MISSING, MISSING)
        if kind == "cred":
            return control.tempered_sets(data_sets, alpha, T=setting)
        return control.thresholded_sets(data_sets, setting, self.allow_empty)

    def compare(self, row: Any, clean_size: Estimate, seeds: frozenset) -> dict[str, Estimate]:
        """Return a row's figures, less those of the control that is made of these seeds."""
        here = row.dataset, row.severity

        def curve(place: tuple[str, int], name: str) -> Callable[[float], Estimate]:
            return lambda x: getattr(self.measure(seeds, place, row.set, row.alpha, x), name)

        settings = control.TEMPERATURES if row.set == "cred" else control.LEAST_PROBABILITIES
        on_clean = curve((CLEAN, 0), "size")
        sizes = curve(here, "size")
        coverages = curve(here, "coverage")
        figures = {
            "lead": MISSING,
            GAIN: control.lead(clean_size, row.coverage, on_clean, coverages, settings),
            GROWTH: control.lead(clean_size, row.size, on_clean, sizes, settings),
        }
        if row.set == "cred":
            figures["lead"] = control.lead(row.size, row.coverage, sizes, coverages, settings)
        return figures


def against_control(
    run: Run, table: pd.DataFrame, baseline: str, pooled_names: dict[str, str]
) -> pd.DataFrame:
    """Return `lead`, `GAIN` and `GROWTH` for each row of a table of estimates.

    Args:
        run: The run, which must hold the baseline's predictions.
        table: Its `size` and `coverage`, by method, set, alpha, data set and severity.
        baseline: The method whose sets are the control.
        pooled_names: The name that each shift is averaged under, for those that are.
    """
    seeds = default_seeds(run)
    controls = Control(run, baseline, pooled_names)
    rows = {}
    for cell, row in zip(table.index, table.reset_index().itertuples(), strict=True):
        if row.set not in ("cred", "thr") or (row.method, row.set) == (baseline, "cred"):
            continue
        if row.method == control.TEMPERED and baseline == "sgd":  # It is a control itself.
            continue
        # A method whose seeds the baseline has too may have started from just those networks.
        is_paired = row.method != "ens" and seeds[row.method] <= seeds[baseline]
        chosen = frozenset(seeds[row.method if is_paired else baseline])
        clean_size = table["size"][row.method, row.set, row.alpha, CLEAN, 0]
        rows[cell] = controls.compare(row, clean_size, chosen)

    # A calibrated threshold varies from split to split, and the control's is fixed. That alone
    # costs a little coverage at equal size. The baseline's own thr sets show how much.
    corrected = {}
    for (method, kind, *rest), figures in rows.items():
        if method == baseline:
            continue
        own = rows.get((baseline, kind, *rest), {})
        corrected[method, kind, *rest] = {
            name: replace(x, value=x.value - own[name].value) if own else x
            for name, x in figures.items()
        }
    missing = dict.fromkeys(["lead", GAIN, GROWTH], MISSING)
    return pd.DataFrame([corrected.get(cell, missing) for cell in table.index], table.index)
