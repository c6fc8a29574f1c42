"""Set LAPLACE's two links side by side, on the same Gaussians and the same images.

The run's default LAPLACE predicts with the probit approximation, and its variant "mc" by sampling.
"""

from collections.abc import Iterator

import pandas as pd

from helpers import results
from helpers.results.estimates import average
from helpers.results.folder import DEFAULT, evaluation_of
from helpers.results.tables import estimate_table, write_intervals

LINKS_FILE = "links.csv"
FIGURES = ["coverage", "size"]
_LINK_OF_VARIANT = {DEFAULT: "probit", "mc": "mc"}


def predictions_at_the_ends(run: results.Run) -> Iterator[results.Predictions]:
    """Yield both links' predictions, on the clean images and at the highest severity."""
    severities = 0, run.coverage["severity"].max()
    for each in run.predictions("laplace"):
        if each.variant in _LINK_OF_VARIANT and each.severity in severities:
            yield each


def links_table(run: results.Run) -> pd.DataFrame:
    """Return the coverage and the set size by `link`, as means over the shifts.

    The link is "probit", "mc" or "probit - mc". The last has paired 95% intervals.
    """
    rows = estimate_table(predictions_at_the_ends(run), evaluation_of(run))
    rows["link"] = rows["variant"].map(_LINK_OF_VARIANT)
    means = rows.groupby(["link", "set", "alpha", "severity"])[FIGURES].agg(average)
    probit = means.loc["probit"]
    monte_carlo = means.loc["mc"]
    by_link = {"probit": probit, "mc": monte_carlo, "probit - mc": probit - monte_carlo}
    table = pd.concat(by_link, names=["link"]).reset_index()
    classes = run.manifest["data"]["classes"]
    write_intervals(table, ["coverage"], -1, 1)
    write_intervals(table, ["size"], -classes, classes)
    return table
