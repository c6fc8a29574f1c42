"""The book's colours, lines and Matplotlib settings."""

import colorsys
from collections.abc import Iterable
from itertools import chain, count, cycle
from typing import Any

import matplotlib.pyplot as plt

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
_LINES: dict[str, dict[str, Any]] = {
    "cred": {"linestyle": "-", "marker": "o"},
    "thr": {"linestyle": (0, (4, 1)), "marker": "s", "linewidth": 2.4},
    "aps": {"linestyle": ":", "marker": "^", "markerfacecolor": "white", "linewidth": 1.3},
}
_SHARED_SETTINGS = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "figure.titlesize": 11,
    "font.size": 11,
}
FIGURE_SETTINGS: Any = _SHARED_SETTINGS | {
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": "0.92",
    "lines.linewidth": 1.6,
    "lines.markersize": 4.5,
    "text.parse_math": False,  # a user's name may hold $
}
_BOOK_SETTINGS: Any = _SHARED_SETTINGS | {
    "axes.titlesize": 11,
    "figure.constrained_layout.use": True,
    "figure.dpi": 140,
    "legend.edgecolor": "0.85",  # without a frame, a legend's markers look like data
}


def use_book_style() -> None:
    """Give the figures that follow the look of the book's. Each chapter calls this once."""
    plt.rcParams.update(_BOOK_SETTINGS)


def method_colours(methods: Iterable[str]) -> dict[str, Any]:
    """Return a colour for each method, which for the book's own is always the same."""
    others = sorted(set(methods) - set(COLOURS))
    # Hues that are a golden angle apart never repeat.
    hues = (colorsys.hsv_to_rgb(0.381966 * i % 1, 0.8, 0.7) for i in count(7))
    return COLOURS | dict(zip(others, chain(_OTHER_COLOURS, hues), strict=False))


def set_lines(kinds: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Return a line's style for each kind of set. Each kind of a user's has one more dot."""
    lines = dict(_LINES)
    dashes = [5, 1]
    for kind, marker in zip(sorted(set(kinds) - set(_LINES)), cycle("DvX*P<>hdp")):
        dashes = [*dashes, 1, 1]
        lines[kind] = {"linestyle": (0, dashes), "marker": marker}
    return lines
