"""The book's figures, in one style. A method has one colour, and a kind of set one line."""

from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from .results.summary import by_severity

__all__ = ["COLOURS", "coverage_under_shift"]

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = {
    "sgd": "#D55E00",
    "ens": "#E69F00",
    "mfv": "#0072B2",
    "sghmc": "#009E73",
    "laplace": "#CC79A7",
}
_OTHER_COLOUR = "#56B4E9"
_GREY = "0.3"

# cred is the baseline, so it is grey in every panel; conformal sets wear their method's colour.
_LINES: dict[str, dict[str, Any]] = {
    "cred": {"linestyle": "-", "marker": "o"},
    "thr": {"linestyle": "--", "marker": "s"},
    "aps": {"linestyle": ":", "marker": "^", "markerfacecolor": "white"},
}
_STYLE: Any = {
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 11,
    "grid.color": "0.92",
    "lines.linewidth": 1.6,
    "lines.markersize": 5,
}
_ROWS = {
    "coverage": "Coverage",
    "difference": "Coverage minus\nthat of cred",
    "size": "Mean set size\n(labels)",
}


def coverage_under_shift(
    table: pd.DataFrame, alpha: float = 0.05, *, caption: str = "", variant: str = "default"
) -> Figure:
    """Draw coverage, its difference from cred, and set size against severity, for each method.

    Each point averages the shifts at its severity; the bands are the table's 95% intervals.

    Args:
        table: From `results.coverage_table`, or a run's `coverage`.
        alpha: Which of the table's error tolerances to draw.
        caption: The data and the scale, printed under the title.
        variant: Which of the table's variants to draw.
    """
    means = by_severity(table, alpha, variant)
    methods = means.index.unique("method")
    # Made outside rc_context, which would undo the set-up of a notebook's first figure.
    figure = plt.figure(figsize=(max(7.5, 1 + 1.9 * len(methods)), 7.2), layout="constrained")
    with plt.rc_context(_STYLE):
        axes = figure.subplots(len(_ROWS), len(methods), sharex=True, sharey="row", squeeze=False)
        for (method, kind), curve in means.groupby(["method", "set"], sort=False):
            curve = curve.droplevel(["method", "set"]).sort_index()
            colour = _GREY if kind == "cred" else COLOURS.get(method, _OTHER_COLOUR)
            column = axes[:, methods.get_loc(method)]
            band = curve["coverage_low"], curve["coverage_high"]
            column[0].fill_between(curve.index, *band, color=colour, alpha=0.15, linewidth=0)
            for ax, name in zip(column, _ROWS, strict=True):
                ax.plot(curve.index, curve[name], color=colour, label=kind, **_LINES[kind])

        for method, (top, _, bottom) in zip(methods, axes.T, strict=True):
            top.set_title(method.upper(), color=COLOURS.get(method, _OTHER_COLOUR), weight="bold")
            target = top.axhline(1 - alpha, color="black", linewidth=0.7, zorder=1)
            bottom.set_xlabel("Severity (0 = clean)")
            bottom.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        for ax, label in zip(axes[:, 0], _ROWS.values(), strict=True):
            ax.set_ylabel(label)
        figure.align_ylabels()

        keys = [Line2D([], [], color=_GREY, **style) for style in _LINES.values()]
        figure.legend(
            [*keys, target, plt.Rectangle((0, 0), 1, 1, color=_GREY, alpha=0.15, linewidth=0)],
            [*_LINES, f"target, {1 - alpha:g}", "95% interval"],
            loc="outside lower center",
            ncols=5,
            frameon=False,
            handlelength=3,
        )
        title = f"Prediction sets under shift, α = {alpha:g}\n{caption}"
        figure.suptitle(title.strip(), fontsize=11, wrap=True)
    return figure
