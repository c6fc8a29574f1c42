"""Set models side by side, with their paired differences, when they share images and splits."""

from collections.abc import Iterable

import pandas as pd

from helpers.results.estimates import average
from helpers.results.tables import write_intervals


def paired_table(
    rows: pd.DataFrame,
    *,
    by: str,
    names: Iterable[str],
    comparisons: Iterable[tuple[str, str]],
    figures: list[str],
    classes: int,
) -> pd.DataFrame:
    """Return each model's figures and then their differences, as means over the shifts.

    Args:
        rows: What `estimate_table` returns.
        by: The column that names the model.
        names: The models, in the table's order.
        comparisons: Pairs of names. The pair ("a", "b") gives the rows named "a - b".
        figures: The columns to keep. Each gets a 95% interval, which is paired for a difference.
        classes: The number of classes, which bounds "size". The other figures are proportions.
    """
    means = rows.groupby([by, "set", "alpha", "severity"])[figures].agg(average)
    by_name = {name: means.loc[name] for name in names}
    for changed, control in comparisons:
        by_name[f"{changed} - {control}"] = by_name[changed] - by_name[control]
    table = pd.concat(by_name, names=[by]).reset_index()
    proportions = [figure for figure in figures if figure != "size"]
    write_intervals(table, proportions, -1, 1)
    write_intervals(table, ["size"], -classes, classes)
    return table
