"""The book's figures, in one style. A method has one colour, and a kind of set one line."""

import colorsys
import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from ._core.checks import check_choice
from ._core.files import atomic_write
from .results.places import averaged, chosen_rows, is_graded, is_grid, strongest, with_places

__all__ = [
    "COLOURS",
    "accuracy_under_shift",
    "coverage_under_shift",
    "each_shift",
    "in_and_out",
    "spread_over_shifts",
    "use_book_style",
]

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = {
    "sgd": "#D55E00",
    "ens": "#E69F00",
    "mfv": "#0072B2",
    "sghmc": "#009E73",
    "laplace": "#CC79A7",
    "distgp": "#56B4E9",
    "tempered": "#7A3B00",  # SGD's, darker
}
_OTHER_COLOURS = "#332288", "#882255", "#999933", "#9933FF", "#664400", "#EE2277", "#115522"
_GREY = "0.55"  # for cred, the baseline, in every panel; conformal sets wear their method's colour
_SHADE = 0.4  # and aps wears it at this brightness, to differ from thr even in a small print
_LINES: dict[str, dict[str, Any]] = {
    "cred": {"linestyle": "-", "marker": "o"},
    "thr": {"linestyle": (0, (4, 1)), "marker": "s", "linewidth": 2.4},
    "aps": {"linestyle": ":", "marker": "^", "markerfacecolor": "white", "linewidth": 1.3},
}
_TARGET: Any = {"color": "black", "linewidth": 0.7, "zorder": 1}
_STYLE: Any = {
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 11,
    "grid.color": "0.92",
    "lines.linewidth": 1.6,
    "lines.markersize": 5,
    "text.parse_math": False,  # a name may hold $
}
_LABELS = {
    "coverage": "Coverage",
    "difference": "Coverage minus\nthat of cred",
    "size": "Mean set size\n(labels)",
}


def use_book_style() -> None:
    """Give the figures that follow the look of the book's. Each chapter calls this once."""
    plt.rcParams.update(
        {
            "axes.spines.right": False,
            "axes.spines.top": False,
            "axes.titlesize": 11,
            "figure.constrained_layout.use": True,
            "figure.dpi": 140,
            "figure.titlesize": 11,
            "font.size": 11,
            "legend.edgecolor": "0.85",  # without a frame, a legend's markers look like data
        }
    )


class _Chart:
    """The rows that one figure shows, and the colour and line that the whole table gives each."""

    def __init__(self, table: pd.DataFrame, alpha: float | None, variant: str) -> None:
        self.rows = chosen_rows(table, alpha, variant)
        self.methods = list(self.rows["method"].unique())
        self.name_width = 0.125 * max(map(len, self.methods))  # in inches
        self.shifts = list(self.rows.loc[self.rows["severity"] > 0, "dataset"].unique())
        self.colours: dict[str, Any] = dict(COLOURS)
        for i, method in enumerate(sorted(set(table["method"]) - set(COLOURS))):
            hue = colorsys.hsv_to_rgb(0.381966 * i % 1, 0.8, 0.7)  # golden turns never repeat
            self.colours[method] = _OTHER_COLOURS[i] if i < len(_OTHER_COLOURS) else hue
        lines = dict(_LINES)
        for i, kind in enumerate(sorted(set(table["set"]) - set(_LINES))):
            marker = "DvX*P<>"[i] if i < 7 else (i - 3, 1, 0)  # then stars with ever more points
            lines[kind] = {"linestyle": (0, (5, 1, *[1, 1] * (i + 1))), "marker": marker}
        self.lines = {kind: line for kind, line in lines.items() if kind in set(self.rows["set"])}
        # Side by side, the kinds of set share 0.8 of each unit along x.
        self.step = 0.8 / len(self.lines)
        self.offsets = {kind: self.step * (i + 0.5) - 0.4 for i, kind in enumerate(self.lines)}

    def colour(self, method: str, kind: str | None = None) -> Any:
        if kind == "aps":
            return tuple(_SHADE * channel for channel in to_rgb(self.colours[method]))
        return _GREY if kind == "cred" else self.colours[method]

    def draw(
        self, ax: Axes, x: Any, curve: pd.DataFrame, name: str, method: str, kind: str
    ) -> None:
        """Draw a column against x, with any interval: a band, or for a lone point a bar."""
        colour = self.colour(method, kind)
        if f"{name}_low" in curve:
            ends = curve[f"{name}_low"], curve[f"{name}_high"]
            if len(curve) > 1:
                ax.fill_between(x, *ends, color=colour, alpha=0.12, linewidth=0)
            else:
                ax.vlines(x, *ends, color=colour, linewidth=1)
        ax.plot(x, curve[name], color=colour, label=kind, **self.lines[kind])

    def head(self, axes: Any, xlabel: str) -> None:
        """Put each method's name over its column of panels."""
        for method, column in zip(self.methods, axes.T, strict=True):
            column[0].set_title(method.upper(), color=self.colour(method), weight="bold")
            column[-1].set_xlabel(xlabel)

    def keys(self, alpha: float | None, **style: Any) -> dict[str, Any]:
        """Explain the first method's lines and, if coverage is shown at this alpha, the target."""
        keys = {
            kind: plt.Line2D([], [], color=self.colour(self.methods[0], kind), **line | style)
            for kind, line in self.lines.items()
        }
        return keys | ({f"target, {1 - alpha:g}": plt.Line2D([], [], **_TARGET)} if alpha else {})


@contextmanager
def _figure(size: Any, title: str, caption: str, layout: Any = "constrained") -> Iterator[Figure]:
    """Begin a figure in our style, under a title and a caption that fit its width."""
    size = max(7.5, size[0]), size[1]
    # Made outside rc_context, which would undo the set-up of a notebook's first figure.
    figure = plt.figure(figsize=size, layout=layout or "none")
    lines = [textwrap.fill(text, int(12.5 * size[0])) for text in (title, caption) if text]
    with plt.rc_context(_STYLE):
        figure.suptitle("\n".join(lines), fontsize=11, **{} if layout else {"y": 1 - 0.1 / size[1]})
        yield figure


def _legend(figure: Figure, keys: dict[str, Any]) -> None:
    columns = max(1, int(figure.get_figwidth() / (0.7 + 0.07 * max(map(len, keys)))))
    where: Any = "outside lower center" if figure.get_constrained_layout() else "lower center"
    options: Any = {"loc": where, "ncols": columns, "frameon": False, "handlelength": 3}
    # The names go in afterwards, since Matplotlib may drop one that starts with an underscore.
    legend = figure.legend(keys.values(), [""] * len(keys), **options)
    for text, name in zip(legend.get_texts(), keys, strict=True):
        text.set_text(name)


_BAND = {"95% interval": plt.Rectangle((0, 0), 1, 1, color=_GREY, alpha=0.2, linewidth=0)}


def _name_ticks(ax: Axes, names: list[str], room: int) -> None:
    """Put names at 0, 1, ..., slanted if they need more than this many letters of room."""
    slant: Any = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    is_crowded = len(names) * max(map(len, names)) > room
    ax.set_xticks(range(len(names)), names, fontsize=9, **slant if is_crowded else {})


def _mean_of(shifts: list[str]) -> str:
    if len(shifts) == 1:  # which a summary table may have pooled already
        return f" ({shifts[0]})" if shifts[0].startswith("mean of ") else ""
    return f" (mean of {len(shifts)} shifts)" if shifts else ""


def coverage_under_shift(
    table: pd.DataFrame, alpha: float = 0.05, *, caption: str = "", variant: str = "default"
) -> Figure:
    """Draw coverage, its difference from cred, and set size against severity, for each method.

    Each point averages the shifts at its severity; but shifts that differ in their severities are
    set side by side. The bands are the table's 95% intervals. Averaging does not narrow them, so
    for many shifts pass a summary table.

    Args:
        table: From `results.coverage_table` or `results.summary_table`, or a run's `coverage`.
        alpha: Which of the table's error tolerances to draw.
        caption: The data and the scale, printed under the title.
        variant: Which of the table's variants to draw.
    """
    chart = _Chart(table, alpha, variant)
    rows, is_mean = with_places(chart.rows), is_grid(chart.rows)
    places = list(rows["place"].unique())
    rows["x"] = rows["severity"] if is_mean else rows["place"].map(places.index)
    width = max(1.9, chart.name_width, 0 if is_mean else 0.11 * len(places) * len(chart.lines))
    title = f"Prediction sets under shift, α = {alpha:g}" + is_mean * _mean_of(chart.shifts)
    with _figure((1 + width * len(chart.methods), 7.2 if is_mean else 8), title, caption) as figure:
        axes = figure.subplots(3, len(chart.methods), sharex=True, sharey="row", squeeze=False)
        curves = ["method", "set"] if is_mean else ["method", "set", "x"]
        for (method, kind, *_), curve in averaged(rows, "x").groupby(curves, sort=False):
            curve = curve.droplevel(["method", "set"]).sort_index()
            x = curve.index + (0 if is_mean else chart.offsets[kind])
            for ax, name in zip(axes[:, chart.methods.index(method)], _LABELS, strict=True):
                chart.draw(ax, x, curve, name, method, kind)
        chart.head(axes, "Severity (0 = clean)" if is_mean else "")
        for top, bottom in zip(axes[0], axes[-1], strict=True):
            top.axhline(1 - alpha, **_TARGET)
            bottom.xaxis.set_major_locator(plt.MaxNLocator(6, integer=True))
            if not is_mean:
                _name_ticks(bottom, places, room=20)
        for ax, label in zip(axes[:, 0], _LABELS.values(), strict=True):
            ax.set_ylabel(label)
        figure.align_ylabels()
        _legend(figure, chart.keys(alpha) | _BAND)
    return figure


def accuracy_under_shift(
    table: pd.DataFrame, *, by: str = "severity", caption: str = "", variant: str = "default"
) -> Figure:
    """Draw each method's accuracy by "severity", averaging the shifts, or by "dataset".

    Shifts that differ in their severities are not averaged. The bands are a summary table's 95%
    intervals. A coverage table has none for accuracy, so it gets no bands. The other arguments are
    `coverage_under_shift`'s.
    """
    check_choice("by", by, ("severity", "dataset"))
    chart = _Chart(table, None, variant)
    rows = with_places(chart.rows.drop_duplicates(["method", "dataset", "severity"]))
    by = by if is_grid(rows) else "place"
    places = list(rows[by].unique())
    has_band = "accuracy_low" in rows
    title = "Accuracy under shift" + (by == "severity") * _mean_of(chart.shifts)
    if by == "dataset" and rows["severity"].nunique() > 2:
        title += " (mean over the severities)"
    with _figure((7.5, 4.3 + len(chart.methods) // 6 / 2), title, caption) as figure:
        ax = figure.subplots()
        for i, (method, own) in enumerate(rows.groupby("method", sort=False)):
            means = own.groupby(by, sort=False).mean(numeric_only=True)
            colour, offset = chart.colour(method), 0.6 * (i + 0.5) / len(chart.methods) - 0.3
            x, y, style = means.index.tolist(), means["accuracy"], "-"
            if by == "place":  # no line joins sets that have no order
                x, style = [places.index(place) + offset for place in x], ""
            ax.plot(x, y, "osD^vPX"[i % 7] + style, color=colour, label=method.upper())
            if has_band:
                low, high = means["accuracy_low"], means["accuracy_high"]
                band = ax.fill_between if style else ax.vlines
                band(x, low, high, color=colour, alpha=0.12, linewidth=0 if style else 6)
        ax.set(xlabel="Test set", ylabel="Accuracy, with 95% band" if has_band else "Accuracy")
        if by == "severity":
            ax.set_xlabel("Severity (0 = clean)")
            ax.xaxis.set_major_locator(plt.MaxNLocator(6, integer=True))
        else:
            _name_ticks(ax, places, room=90)
        _legend(figure, {str(line.get_label()): line for line in ax.lines})
    return figure


def in_and_out(
    table: pd.DataFrame, alpha: float = 0.05, *, caption: str = "", variant: str = "default"
) -> Figure:
    """Draw coverage and set size in distribution, and beside them under each shift.

    A shift with several severities is shown at its highest; shifts that all have the same several
    are averaged. The arguments are those of `coverage_under_shift`.
    """
    chart = _Chart(table, alpha, variant)
    is_mean = is_grid(chart.rows) and bool(chart.rows["severity"].max() > 1)
    means = averaged(strongest(with_places(chart.rows, "" if is_mean else None)), "place")
    places = list(means.index.unique("place"))
    width = max(3.7, 0.15 * len(chart.methods) * len(chart.lines), 0.1 * max(map(len, places)) + 1)
    title = f"In and out of distribution, α = {alpha:g}" + is_mean * _mean_of(chart.shifts)
    size = 1 + width * len(places), 5.8 + max(0, chart.name_width - 1) / 2
    with _figure(size, title, caption) as figure:
        axes = figure.subplots(2, len(places), sharex=True, sharey="row", squeeze=False)
        for (method, kind, place), point in means.groupby(level=[0, 1, 2], sort=False):
            x = [chart.methods.index(method) + chart.offsets[kind]]
            for ax, name in zip(axes[:, places.index(place)], ("coverage", "size"), strict=True):
                chart.draw(ax, x, point, name, method, kind)
                ax.grid(visible=False, axis="x")
        for place, (upper, lower) in zip(places, axes.T, strict=True):
            upper.axhline(1 - alpha, **_TARGET)
            upper.set_title("In: clean" if place == "clean" else f"Out: {place}")
            lower.set_xlabel("Method")
            _name_ticks(lower, [method.upper() for method in chart.methods], room=int(11 * width))
        has_interval = (means["coverage_low"] < means["coverage_high"]).any()
        axes[0, 0].set_ylabel("Coverage, with 95% interval" if has_interval else "Coverage")
        axes[1, 0].set_ylabel(_LABELS["size"])
        _legend(figure, chart.keys(alpha, linestyle=""))
    return figure


def spread_over_shifts(
    table: pd.DataFrame, alpha: float = 0.05, *, caption: str = "", variant: str = "default"
) -> Figure:
    """Draw box plots of coverage and set size over the shifts, at each severity.

    A box holds the middle half of the shifts that have its severity, and its whiskers reach the
    most extreme. The arguments are those of `coverage_under_shift`.
    """
    chart = _Chart(table, alpha, variant)
    rows, names = _shifted(chart), ("coverage", "size")
    fills: Any = {"cred": (0.35, None), "thr": (0.9, None), "aps": (0.0, None)}
    for i, kind in enumerate(kind for kind in chart.lines if kind not in _LINES):
        fills[kind] = 0.0, "/x.\\+o-"[i % 7] * (4 + i // 7)

    def box(colour: Any, kind: str) -> dict[str, Any]:
        return {"facecolor": (colour, fills[kind][0]), "edgecolor": colour, "hatch": fills[kind][1]}

    size = max(9, 2.5 * len(chart.lines)), 1.4 + max(1.7, chart.name_width) * len(chart.methods)
    with _figure(size, f"Spread over the shifts, α = {alpha:g}", caption) as figure:
        axes = figure.subplots(len(chart.methods), 2, sharex=True, sharey="col", squeeze=False)
        for (method, kind), own in rows.groupby(["method", "set"], sort=False):
            for ax, name in zip(axes[chart.methods.index(method)], names, strict=True):
                values, colour = own.groupby("severity")[name].agg(list), chart.colour(method, kind)
                ax.boxplot(
                    values.tolist(),
                    positions=values.index + chart.offsets[kind],
                    widths=0.82 * chart.step,
                    whis=(0, 100),
                    patch_artist=True,
                    manage_ticks=False,
                    showcaps=False,
                    boxprops=box(colour, kind),
                    whiskerprops={"color": colour},
                    medianprops={"color": "black"},
                )
        for method, ax in zip(chart.methods, axes[:, 0], strict=True):
            ax.axhline(1 - alpha, **_TARGET)
            ax.set_ylabel(method.upper(), color=chart.colour(method), weight="bold")
        for top, bottom, name in zip(axes[0], axes[-1], names, strict=True):
            top.set_title(_LABELS[name].replace("\n", " "))
            bottom.set(xlabel="Severity", xticks=sorted(rows["severity"].unique()))
        keys = {kind: box(chart.colour(chart.methods[0], kind), kind) for kind in chart.lines}
        _legend(figure, {kind: plt.Rectangle((0, 0), 1, 1, **key) for kind, key in keys.items()})
    return figure


def _shifted(chart: _Chart) -> pd.DataFrame:
    if not chart.shifts:
        raise ValueError("table holds only the clean set. Add predictions on a shifted one.")
    return chart.rows[chart.rows["severity"] > 0]


def each_shift(
    table: pd.DataFrame,
    alpha: float = 0.05,
    *,
    show: str = "coverage",
    caption: str = "",
    variant: str = "default",
) -> Figure:
    """Draw "coverage" or "size" against severity, with a row of panels for each shift.

    The other arguments are those of `coverage_under_shift`.
    """
    check_choice("show", show, ("coverage", "size"))
    chart = _Chart(table, alpha, variant)
    rows, shifts, methods = chart.rows, _shifted(chart)["dataset"].unique(), chart.methods
    width = max(7.5, 1 + max(1.7, 1.2 * chart.name_width) * len(methods))
    foot = 1 + len(chart.lines) // 4 / 4  # for the legend
    height = 1 + foot + 1.05 * len(shifts)
    # Margins in inches, by hand: a layout engine takes many seconds over a hundred panels.
    margins = {"left": 1.1 / width, "right": 0.99, "top": 1 - 1 / height, "bottom": foot / height}
    title = f"{_LABELS[show]} under each shift, α = {alpha:g}"
    with _figure((width, height), title, caption, layout=None) as figure:
        plt.rcParams.update({"font.size": 9, "lines.markersize": 3.5})  # until this block ends
        axes = figure.subplots(len(shifts), len(methods), squeeze=False, gridspec_kw=margins)
        low, high = rows[show].min(), rows[show].max()
        limits = low - 0.05 * (high - low) - 0.001, high + 0.05 * (high - low) + 0.001
        for (i, j), ax in np.ndenumerate(axes):
            is_shown = (rows["method"] == methods[j]) & rows["dataset"].isin([shifts[i], "clean"])
            for kind, curve in rows[is_shown].sort_values("severity").groupby("set", sort=False):
                chart.draw(ax, curve["severity"], curve, show, methods[j], kind)
            if show == "coverage":
                ax.axhline(1 - alpha, **_TARGET)
            top = rows["severity"].max()
            ax.set(xlim=(-0.05 * top, 1.05 * top), ylim=limits, xticks=rows["severity"].unique())
            ax.tick_params(labelleft=j == 0, labelbottom=i == len(shifts) - 1)
        for ax, shift in zip(axes[:, 0], shifts, strict=True):
            ax.set_ylabel(textwrap.fill(re.sub(r"(?<=.)_", " ", shift), 11))
        chart.head(axes, "Severity (0 = clean)")
        keys = chart.keys(alpha if show == "coverage" else None)
        _legend(figure, keys | _BAND if f"{show}_low" in rows else keys)
    return figure


def write_figures(
    table: pd.DataFrame, summary: pd.DataFrame, caption: str, variant: str, folder: Path
) -> Iterator[Path]:
    """Write every figure that suits a run, for `bayes-conformal report`, and yield its path."""

    def write(name: str, plot: Any, drawn: pd.DataFrame, *alpha: float, **options: str) -> Path:
        figure = plot(drawn, *alpha, caption=caption, variant=variant, **options)
        name += "".join(f"-alpha-{a:g}" for a in alpha) + (variant != "default") * f"-{variant}"
        with atomic_write(path := folder / (re.sub(r"[^\w.=-]", "_", name) + ".png")) as file:
            figure.savefig(file, format="png", dpi=150)
        plt.close(figure)
        return path

    rows = chosen_rows(table, None, variant)
    has_levels, has_several = rows["severity"].max() > 1, rows["dataset"].nunique() > 2
    graded = rows[is_graded(rows) | (rows["severity"] == 0)]
    yield write(
        "accuracy", accuracy_under_shift, summary, by="severity" if has_levels else "dataset"
    )
    for alpha in rows["alpha"].unique():
        yield write("coverage", coverage_under_shift, summary, alpha)
        yield write("in-and-out", in_and_out, summary, alpha)
        if has_levels and has_several:
            if is_grid(graded) and graded["dataset"].nunique() > 2:
                yield write("spread", spread_over_shifts, graded, alpha)
            for show in "coverage", "size":
                yield write(f"each-shift-{show}", each_shift, table, alpha, show=show)
