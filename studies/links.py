"""Set LAPLACE's two links side by side, on the same Gaussians and the same images.

The run's default LAPLACE predicts with the probit approximation, and its variant "mc" by sampling.
"""

from collections.abc import Iterator

import pandas as pd

from helpers import results
from helpers.results.folder import DEFAULT, evaluation_of
from helpers.results.tables import estimate_table
from studies.paired import paired_table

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
    return paired_table(
        rows,
        by="link",
        names=["probit", "mc"],
        comparisons=[("probit", "mc")],
        figures=FIGURES,
        classes=run.manifest["data"]["classes"],
    )
