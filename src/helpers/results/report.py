"""What `bayes-conformal report` prints: a run's tables, its verdicts, and last its findings."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import pandas as pd

from .._core.files import to_csv, write_text
from .._core.quoting import printable
from .claims import in_words, verdicts
from .evidence import NOT_RUN
from .findings import findings
from .folder import Run, calibration_table
from .places import averaged, strongest, with_places
from .predictions import DEFAULT
from .summary import summarise, summary_table


def _table(rows: pd.DataFrame) -> Iterator[str]:
    """Tabulate accuracy, coverage and size at one alpha, in columns as wide as their text."""
    cells = [["method", "data", "accuracy", *rows["set"].unique()]]
    for method, own in averaged(rows, "place").groupby("method", sort=False):
        for place, sets in own.groupby("place", sort=False):
            figures = [f"{row.coverage:.3f} ({row.size:.2f})" for row in sets.itertuples()]
            cells.append([method, place, f"{sets['accuracy'].iloc[0]:.3f}", *figures])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ("   ".join(map(str.ljust, line, widths)).rstrip() for line in cells)


def _verdicts(run: Run) -> Iterator[str]:
    """Judge the paper's claims, and write the tables behind that."""
    tables = {"calibration": calibration_table(run)} if run.has_predictions else {}
    tables["summary"] = summary_table(run)
    table = tables["verdicts"] = verdicts(run)
    tested = table[table["verdict"] != NOT_RUN]
    yield f"The paper's claims: this run tests {len(tested)} of {len(table)}."
    yield '"Under shift" is the mean over the shifts, each at its highest severity.'
    yield "A method that was trained only once decides no claim."
    for section, rows in tested.groupby("section"):
        yield f"\nSection {section}"
        for claim, papers, ours, verdict in in_words(rows).to_numpy():
            yield f"  {claim}\n      {verdict}: ours {ours}; the paper's: {papers}"
    yield ""
    for name, each in tables.items():
        write_text(path := run.folder / "figures" / f"{name}.csv", to_csv(each))
        yield printable(f"Table: {path}")


def report(run: Run, variant: str, draw: Callable[..., Iterable[Path]]) -> Iterator[str]:
    """Yield the lines of `bayes-conformal report`, while `draw` writes the figures."""
    table, summary = run.coverage, summary_table(run, variant=variant)
    is_pooled = summary["dataset"].nunique() < table["dataset"].nunique()
    rows = with_places(strongest(summary) if is_pooled else summary)
    caption = run.caption + ("" if variant == DEFAULT else f" Variant: {variant}.")
    yield caption
    for alpha, own in rows.groupby("alpha", sort=False):
        yield f"\nalpha = {alpha:g}: coverage (mean set size)"
        yield from _table(own)
    yield ""
    yield from _verdicts(run) if variant == DEFAULT else ()
    for path in draw(table, summary, caption, variant, run.folder / "figures"):
        yield printable(f"Figure: {path}")
    if others := [name for name in table["variant"].unique() if name != variant]:
        yield f"\nAlso in this run, for --variant: {', '.join(others)}"
    yield from findings(summarise(run, variant))
