"""What `bayes-conformal report` prints: one screen of a run's accuracy, coverage and findings."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from .. import metrics
from .._core.files import to_csv, write_text
from .._core.quoting import printable
from .claims import verdicts
from .evidence import NOT_RUN
from .findings import findings
from .folder import EXCERPT, FIGURES_FOLDER, Run, calibration_table
from .places import chosen_rows, strongest, with_places
from .predictions import DEFAULT
from .summary import summary_table


def _aligned(cells: list[list[str]]) -> Iterator[str]:
    """Lay out rows of text in columns that are as wide as their text."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ("   ".join(map(str.ljust, line, widths)).rstrip() for line in cells)


def _fit_table(run: Run, variant: str) -> Iterator[str]:
    """Tabulate how well each method predicts the clean test set. One bad seed shows here."""
    variants = {job["variant"] for job in run.manifest["jobs"]}
    trained = variant if variant in variants else DEFAULT  # other splits have the default's models
    losses, accuracies = defaultdict(list), defaultdict(list)
    for p in run.predictions():
        if p.severity == 0 and p.variant == trained:
            losses[p.method].append(metrics.nll(p.probs, p.labels))
            accuracies[p.method].append(f"{metrics.accuracy(p.probs, p.labels):.3f}")
    seeds = "the first seed" if (run.folder / EXCERPT).exists() else "each seed"
    cells = [["method", "clean NLL", f"clean accuracy of {seeds}"]]
    for method, each in accuracies.items():
        cells.append([method, f"{np.mean(losses[method]):.3f}", " ".join(each)])
    return _aligned(cells)


def _sets_table(rows: pd.DataFrame) -> Iterator[str]:
    """Tabulate accuracy, coverage and size, at one alpha."""
    cells = [["method", "data", "accuracy", *rows["set"].unique()]]
    for method, own in rows.groupby("method", sort=False):
        for place, sets in own.groupby("place", sort=False):
            figures = [f"{row.coverage:.3f} ({row.size:.2f})" for row in sets.itertuples()]
            cells.append([method, place, f"{sets['accuracy'].iloc[0]:.3f}", *figures])
    return _aligned(cells)


def _write_tables(run: Run, summary: pd.DataFrame) -> None:
    """Write what the screen has no room for: every alpha and severity, and the paper's claims."""
    folder = run.folder / FIGURES_FOLDER
    write_text(folder / "summary.csv", to_csv(summary))
    if run.has_predictions:
        write_text(folder / "calibration.csv", to_csv(calibration_table(run)))
    claims = verdicts(run)
    if (claims["verdict"] == NOT_RUN).all():
        (folder / "verdicts.csv").unlink(missing_ok=True)
    else:
        write_text(folder / "verdicts.csv", to_csv(claims))


def report(
    run: Run, variant: str, alpha: float | None, draw: Callable[..., Iterable[Path]]
) -> Iterator[str]:
    """Yield the lines of `bayes-conformal report`. Last, write tables and `draw` figures."""
    table, summary = run.coverage, summary_table(run, variant=variant)
    alphas = summary["alpha"].unique().tolist()
    alpha = alphas[0] if alpha is None else alpha
    rows = strongest(with_places(chosen_rows(summary, alpha, variant)))
    caption = run.caption + ("" if variant == DEFAULT else f" Variant: {variant}.")

    yield caption
    if run.has_predictions:
        yield ""
        yield from _fit_table(run, variant)
    yield f"\nalpha = {alpha:g}: coverage (mean set size), each shift at its highest severity"
    yield from _sets_table(rows)
    yield ""
    yield from findings(rows)

    if variant == DEFAULT:
        _write_tables(run, summary)
    list(draw(table, summary, caption, variant, run.folder / FIGURES_FOLDER))
    yield ""
    yield printable(f"Figures and full tables: {run.folder / FIGURES_FOLDER}")
    if others := [f"{each:g}" for each in alphas if not np.isclose(each, alpha, atol=0)]:
        yield f"Also in this run, for --alpha: {', '.join(others)}"
    if others := [name for name in table["variant"].unique() if name != variant]:
        yield f"Also in this run, for --variant: {', '.join(others)}"
