"""What the figures share: panels under a title, curves with their intervals, and a legend."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from ..results.selection import chosen_rows, is_grid, with_places
from .style import FIGURE_SETTINGS, method_colours, set_lines

_GREY = "0.55"  # for cred, the baseline, in every panel; conformal sets have their method's colour
_SHADE = 0.4  # aps has it at this brightness, to differ from thr even in a small print
_SLANTED: Any = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}


class Chart:
    """One figure, and the rows of a table that it shows.

    Attributes:
        rows: One variant's rows, at one alpha or at all, each with its `place`.
        is_grid: Whether all shifts have the same severities, so that they can be averaged.
        by: The column along x. It is "severity" unless a figure changes it to one of names.
        legend: The legend's entries so far, by name.
    """

    def __init__(
        self, table: pd.DataFrame, alpha: float | None, caption: str, variant: str
    ) -> None:
        self.caption = caption
        self.rows = with_places(chosen_rows(table, alpha, variant))
        self.is_grid = is_grid(self.rows)
        self.methods = self.rows["method"].unique().tolist()
        self.kinds = self.rows["set"].unique().tolist()
        self.shifts = self.rows.query("severity > 0")["dataset"].unique().tolist()
        # These come from the whole table, so that all its figures agree.
        self.colours = method_colours(table["method"])
        self.lines = set_lines(table["set"])
        self.by = "severity"
        self.legend: dict[str, Any] = {}

    def mean_of_shifts(self) -> str:
        """Return the words for the title of a figure that averages the shifts."""
        if len(self.shifts) > 1:
            return f" (mean of {len(self.shifts)} shifts)"
        return f" ({self.shifts[0]})"  # which a summary table may have pooled already

    def colour(self, method: str, kind: str) -> Any:
        """Return the colour of one method's sets of one kind."""
        if kind == "aps":
            return tuple(_SHADE * channel for channel in to_rgb(self.colours[method]))
        return _GREY if kind == "cred" else self.colours[method]

    @contextmanager
    def panels(
        self, title: str, shape: tuple[int, int], width: float, height: float, **options: Any
    ) -> Iterator[Any]:
        """Begin `figure`, and yield its grid of axes to draw in. Afterwards add the legend.

        `width` and `height` are one panel's, in inches. The options go to `Figure.subplots`.
        """
        letters = 11 * width  # so many fit under a panel
        width = max(7.5, 1 + shape[1] * width)
        height = 1.8 + shape[0] * height
        # The figure is made outside rc_context, which would undo a notebook's set-up of plotting.
        self.figure = plt.figure(figsize=(width, height), layout="constrained")
        with plt.rc_context(FIGURE_SETTINGS):
            caption = textwrap.fill(self.caption, int(12.5 * width))
            self.figure.suptitle(f"{title}\n{caption}".strip())
            axes = self.figure.subplots(*shape, squeeze=False, **options)
            yield axes
            self._label_x(axes, letters)
            legend = self.figure.legend(
                self.legend.values(),
                [""] * len(self.legend),
                loc="outside lower center",
                ncols=max(1, int(width / (0.7 + 0.07 * max(map(len, self.legend))))),
                frameon=False,
                handlelength=3,
            )
            # The names go in afterwards, since Matplotlib may drop one that starts with "_".
            for text, name in zip(legend.get_texts(), self.legend, strict=True):
                text.set_text(name)

    def _label_x(self, axes: Any, letters: float) -> None:
        """Number the severities, or else write the names: slanted, if they have more letters."""
        if self.by == "severity":
            for ax in axes.flat:
                ax.locator_params("x", nbins=6, integer=True)
            for ax in axes[-1]:
                ax.set_xlabel("Severity (0 = clean)")
            return
        names = self.rows[self.by].unique()
        labels = list(map(heading, names)) if self.by == "method" else names
        slant = _SLANTED if len(names) * max(map(len, names)) > letters else {}
        for ax in axes[-1]:
            ax.set_xticks(range(len(names)), labels, fontsize=9, **slant)

    def draw_means(
        self, ax: Axes, rows: pd.DataFrame, name: str, offset: float, **style: Any
    ) -> None:
        """Draw a column's mean at each value of `by`, with any interval that the rows have.

        Severities are joined by a line and a band. Names have no order, so they get points and
        bars, moved sideways by the offset. The shifts share their images, and so their errors may
        not cancel: the intervals are averaged too, and not narrowed.
        """
        means = rows.groupby(self.by).mean(numeric_only=True)
        x = means.index
        low = means.get(f"{name}_low", np.nan)
        high = means.get(f"{name}_high", np.nan)
        if self.by != "severity":
            x = pd.Index(self.rows[self.by].unique()).get_indexer(x) + offset
            style["linestyle"] = ""
        if self.by == "severity" and len(x) > 1:
            ax.fill_between(x, low, high, color=style["color"], alpha=0.12, linewidth=0)
        else:
            ax.vlines(x, low, high, color=style["color"], linewidth=1)
        (line,) = ax.plot(x, means[name], **style)
        self.legend.setdefault(style["label"], line)

    def draw_sets(self, ax: Axes, rows: pd.DataFrame, name: str) -> None:
        """Call `draw_means` for each method and kind of set in the rows."""
        for (method, kind), own in rows.groupby(["method", "set"], sort=False):
            style = self.lines[kind] | {"color": self.colour(method, kind), "label": kind}
            self.draw_means(ax, own, name, offset(kind, self.kinds), **style)
        self.draw_target(ax, name)

    def draw_target(self, ax: Axes, name: str) -> None:
        """Mark 1 - alpha, if the panel shows coverage."""
        if name == "coverage":
            target = 1 - self.rows["alpha"].iloc[0]
            line = ax.axhline(target, color="black", linewidth=0.7, zorder=1)
            self.legend[f"target, {target:g}"] = line

    def draw_row(self, axes: Any, rows: pd.DataFrame, name: str, label: str) -> None:
        """Fill a row of panels, one for each method. The top row also gets the methods' names."""
        for method, ax in zip(self.methods, axes, strict=True):
            self.draw_sets(ax, rows[rows["method"] == method], name)
            ax.set_ylabel(label)
            ax.label_outer()
            if ax.get_subplotspec().is_first_row():
                ax.set_title(heading(method), color=self.colours[method], weight="bold")
        self.legend["95% interval"] = plt.Rectangle((0, 0), 1, 1, color=_GREY, alpha=0.2, lw=0)


def heading(method: str) -> str:
    """Return a method's name as it is written beside a panel, on as many lines as it needs."""
    return textwrap.fill(method.upper(), 12)


def offset(name: str, names: list[str]) -> float:
    """Return how far to move one of several marks sideways, so that they share 0.8 of a unit."""
    return 0.8 * (names.index(name) + 0.5) / len(names) - 0.4
