"""The explorer: its numbers and its still picture. explorer.js draws the rest."""

import html
import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from sphinx.application import Sphinx

from helpers import plots, results
from helpers.results.selection import chosen_rows

COLUMNS = {"coverage": "coverage", "coverage_low": "low", "coverage_high": "high", "size": "size"}
ALT = (
    "Coverage, its difference from that of credible sets, and set size against severity, for five "
    "posteriors and a tempered network at alpha 0.05, averaged over the corruptions."
)


def curves(table: pd.DataFrame) -> dict[str, Any]:
    """Nest the headline rows as [alpha][shift][method][set][column], a list over severity."""
    found: dict[str, Any] = {}
    shifts = sorted(set(table["dataset"]) - {"clean"})
    for alpha in table["alpha"].unique():
        for shift in ["all", *shifts]:
            rows = table if shift == "all" else table[table["dataset"].isin(["clean", shift])]
            rows = chosen_rows(rows, alpha, "default")
            means = rows.groupby(["method", "set", "severity"], sort=False)[list(COLUMNS)].mean()
            means = means.rename(columns=COLUMNS).round(5)
            methods = found.setdefault(f"{alpha:g}", {}).setdefault(shift, {})
            for (method, kind), curve in means.groupby(["method", "set"], sort=False):
                methods.setdefault(method, {})[kind] = curve.sort_index().to_dict("list")
    return found


def save_still(path: Path) -> None:
    """Draw what stands in for the explorer on paper, and without JavaScript."""
    run = results.shipped("cifar10")
    figure = plots.coverage_under_shift(run.coverage, 0.05, caption=run.caption)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    plt.close(figure)


def page(app: Sphinx) -> str:
    """Return the explorer, as one block of HTML."""
    run = results.shipped("cifar10")
    save_still(Path(app.outdir, "_images", "explorer.svg"))
    numbers = {"colours": plots.COLOURS, "curves": curves(run.coverage)}
    return f"""<div id="explorer">
<img class="still" src="../_images/explorer.svg" alt="{ALT}">
<div class="live"></div>
<p class="source">{html.escape(run.caption)}</p>
<script type="application/json">{json.dumps(numbers, separators=(",", ":"))}</script>
<script src="../_static/explorer.js"></script>
</div>"""
