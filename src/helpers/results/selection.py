"""Choose and name the rows of a coverage table. A place is a data set at one severity."""

import numpy as np
import pandas as pd

from .tables import FIGURES, KEYS


def check_columns(table: pd.DataFrame, names: list[str]) -> None:
    """Require a table to have these columns."""
    for name in names:
        if name not in table:
            raise ValueError(f"table has no column {name!r}, which coverage_table makes")


def chosen_rows(table: pd.DataFrame, alpha: float | None, variant: str) -> pd.DataFrame:
    """Return one variant's rows, at one alpha or at all of them."""
    check_columns(table, KEYS + FIGURES)
    rows = table[table["variant"] == variant]
    if alpha is not None:
        rows = rows[np.isclose(rows["alpha"], alpha, atol=0)]
    if rows.empty:
        raise ValueError(
            f"table has no row with alpha={alpha} and variant={variant!r}. It has alphas "
            f"{table['alpha'].unique().tolist()} and variants {table['variant'].unique().tolist()}."
        )
    return rows


def strongest(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the clean rows, and those of each shift at its highest severity."""
    highest = rows.groupby(["method", "dataset"])["severity"].transform("max")
    return rows[rows["severity"] == highest]


def is_graded(rows: pd.DataFrame) -> pd.Series:
    """Return a mask of the rows whose shift has several severities."""
    return rows.groupby("dataset")["severity"].transform("max") > 1


def is_grid(rows: pd.DataFrame) -> bool:
    """Say whether all methods have all shifts at the same severities, so that averages compare."""
    shifted = rows.loc[rows["severity"] > 0, ["method", "dataset", "severity"]].drop_duplicates()
    places = shifted["dataset"].nunique() * shifted["severity"].nunique()
    return 0 < len(shifted) == rows["method"].nunique() * places


def with_places(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows sorted by shift, clean first, and with the name of each one's `place`."""
    shift_order, _ = pd.factorize(rows["dataset"])
    rows = rows.iloc[np.lexsort([rows["severity"], shift_order, rows["severity"] > 0])]
    long_names = rows["dataset"] + ", severity " + rows["severity"].astype(str)
    return rows.assign(place=long_names.where(is_graded(rows), rows["dataset"]))
