"""Boxes and arrows, for the book's concept diagrams.

A diagram is five inches wide and its text is 11 points high. Shrunk to the screen of a phone, that
text can still be read.

>>> ax = canvas(height=1)
>>> data = box(ax, 1, 0.5, "Data")
>>> model = box(ax, 4, 0.5, "Model", ORANGE)
>>> arrow(ax, data, model)
>>> plt.close(ax.figure)
"""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.text import Text

__all__ = ["BLUE", "GREEN", "GREY", "ORANGE", "WIDTH", "arrow", "box", "canvas"]

Point = tuple[float, float]

WIDTH = 5.0
"""The width of a diagram, in inches."""

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE = "#0072B2"
ORANGE = "#D55E00"
GREEN = "#009E73"
GREY = "#666666"


def canvas(height: float) -> Axes:
    """Return blank axes that are measured in inches: x from 0 to 5, and y from 0 to `height`."""
    figure = plt.figure(figsize=(WIDTH, height), layout="none")
    ax = figure.add_axes((0, 0, 1, 1))
    ax.set_xlim(0, WIDTH)
    ax.set_ylim(0, height)
    ax.set_axis_off()
    return ax


def box(ax: Axes, x: float, y: float, text: str, colour: str = BLUE) -> Text:
    """Draw text in a rounded box whose centre is (x, y). Return it, for `arrow` to point at."""
    frame = {"boxstyle": "round,pad=0.45", "edgecolor": colour, "facecolor": to_rgba(colour, 0.12)}
    return ax.text(x, y, text, ha="center", va="center", fontsize=11, bbox=frame)


def arrow(ax: Axes, start: Text | Point, end: Text | Point, colour: str = GREY) -> None:
    """Draw an arrow between two boxes or points. It stops at the edge of a box."""
    style: dict[str, Any] = {"arrowstyle": "-|>", "color": colour, "linewidth": 1.4}
    if isinstance(start, Text):
        style["patchA"] = start.get_bbox_patch()
        start = start.get_position()
    if isinstance(end, Text):
        style["patchB"] = end.get_bbox_patch()
        end = end.get_position()
    # A box learns its size when it is drawn, so the arrow must be drawn after it.
    ax.annotate("", xy=end, xytext=start, arrowprops=style, zorder=4)
