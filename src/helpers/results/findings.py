"""What a run found, in sentences that say no more than their intervals allow."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

_DIAGNOSES = {-1: "under-covering", 1: "over-covering", 0: "too close to call"}
_EFFECTS = {1: "raises coverage", -1: "lowers coverage", 0: "does not clearly change coverage"}
_LEADS = {1: "more", -1: "less", 0: "neither clearly more nor less"}


def _sign(low: float, high: float) -> int:
    """Return 1 for an interval that is above 0, -1 for one below 0, and 0 for one that holds 0."""
    return int(low > 0) - int(high < 0)


def _name(row: Any) -> str:
    return row.method + "*" * row.one_seed


def _listed(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def _diagnosis(clean: Any) -> str:
    target = 1 - clean.alpha
    sign = _sign(clean.coverage_low - target, clean.coverage_high - target)
    return (
        f"{_name(clean)}: {_DIAGNOSES[sign]}. On clean data cred covers {clean.coverage:.1%} "
        f"({clean.coverage_low:.1%} to {clean.coverage_high:.1%})."
    )


def _effect(row: Any) -> str:
    low, high = 100 * row.difference_low, 100 * row.difference_high
    empty = f"; {row.empty_rate:.1%} are empty" if row.empty_rate >= 0.0005 else ""
    return (
        f"  {row.place}: {row.set} {_EFFECTS[_sign(low, high)]}, "
        f"{100 * row.difference:+.1f} points ({low:+.1f} to {high:+.1f}){empty}."
    )


def _against_the_control(rows: pd.DataFrame) -> Iterator[str]:
    """Say whose credible sets cover more than those of SGD, tempered to the same size."""
    for place, own in rows.dropna(subset="lead").groupby("place", sort=False):
        methods = defaultdict(list)
        for row in own.itertuples():
            sign = _sign(row.lead_low, row.lead_high)
            methods[sign].append(f"{_name(row)} ({100 * row.lead:+.1f})")
        yield f"{place}: against SGD, tempered to the same set size, cred covers"
        yield from (f"  {_LEADS[sign]} for {_listed(methods[sign])}." for sign in sorted(methods))


def findings(rows: pd.DataFrame) -> Iterator[str]:
    """Yield each method's diagnosis, and what the first kind of conformal set does under shift.

    Args:
        rows: One alpha's rows of the summary table, each with its `place`.
    """
    is_cred, is_shifted = rows["set"] == "cred", rows["severity"] > 0
    first_kind = rows.loc[~is_cred, "set"].head(1)
    effects = rows[is_shifted & rows["set"].isin(first_kind)]
    yield "Findings, with 95% intervals"
    for clean in rows[is_cred & ~is_shifted].itertuples():
        yield _diagnosis(clean)
        yield from map(_effect, effects[effects["method"] == clean.method].itertuples())
    if not is_shifted.any():
        yield "The run has no shifted data, so nothing is known of the sets under shift."
    yield from _against_the_control(rows[is_cred & is_shifted])
    if rows["one_seed"].any():
        yield "* Trained once: this holds of that one model, and may not hold of its method."
