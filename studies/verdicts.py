"""Judge each of the paper's claims on a run.

Usage: python -m studies.verdicts RUN_FOLDER
       python -m studies.verdicts --shipped

The first prints the verdicts, and writes them to RUN_FOLDER/figures/verdicts.csv. The second writes
each shipped run's verdicts.csv again, for the replication report to read.
"""

import math
import sys
from pathlib import Path
from typing import Any

import pandas as pd

from helpers import results
from helpers._core.files import to_csv, write_text
from helpers.results.folder import FIGURES_FOLDER, check_run
from studies import claims, evidence
from studies.judging import NOT_RUN, Share, judge

VERDICTS = "verdicts.csv"


def verdicts(run: results.Run) -> pd.DataFrame:
    """Test each claim of the paper's sections 3, 6.1 and 6.2 on a run's default variant.

    A claim says that a figure lies in some region. The `verdict` is "agrees" if our whole interval
    does, "disagrees" if none of it does, "undecided" in between, and "not run" if the run has
    other data or no such case. A `quick` run trains too briefly to test any claim, and a figure
    from a single training decides nothing. "Under shift" means the mean over the summary table's
    shifts, each at its highest severity. Section 3 is tested on every kind of conformal set that
    the run has.

    Returns:
        A row for each claim: its `section`, `topic`, and `claim` in our words; the figure's `unit`;
        the `paper`'s figure, or NaN where it printed none; `ours`, from `low` to `high`; the
        `verdict`; and `one_seed`, true if that rests on a model that was trained only once. A claim
        about many comparisons has the unit "share", and `cases` counts them. Last come the columns
        of `in_words`.
    """
    check_run(run)
    experiment = evidence.papers_experiment(run)
    is_quick = run.manifest["settings"].get("scale") == "quick"
    sections = [
        ("3", claims.section_3, experiment),
        ("6.1", claims.section_6_1, "cifar10"),
        ("6.2", claims.section_6_2, "medmnist"),
    ]
    found = evidence.Evidence() if is_quick else evidence.from_run(run)
    rows = []
    for section, claims_of, data in sections:
        ours = claims_of(found if data == experiment else evidence.Evidence())
        papers = claims_of(evidence.from_paper(data))
        for claim, papers_claim in zip(ours, papers, strict=True):
            figure = claim.figure
            paper = papers_claim.figure.value
            verdict = judge(figure, claim.region)
            row = {
                "section": section,
                "topic": claim.topic,
                "claim": claim.text,
                "unit": claim.unit,
                "paper": claim.printed if math.isnan(paper) else paper,
                "ours": figure.value,
                "low": figure.low,
                "high": figure.high,
                "cases": figure.cases if isinstance(figure, Share) else 0,
                "verdict": verdict,
                "one_seed": figure.one_seed and verdict != NOT_RUN,
            }
            rows.append(row | in_words(row))
    return pd.DataFrame(rows)


def number_in_words(x: float, unit: str) -> str:
    """Format a figure as suits its unit."""
    if unit == "coverage difference":
        return f"{100 * x:+.1f}"
    return format(x, {"share": ".0%", "coverage": ".1%", "size difference": "+.2f"}[unit])


def in_words(row: dict[str, Any]) -> dict[str, str]:
    """Return a row's figures and its verdict as text, for people to read."""
    paper, ours, low, high = (
        number_in_words(row[name], row["unit"]) for name in ("paper", "ours", "low", "high")
    )
    unit = {"coverage difference": " points", "size difference": " labels"}.get(row["unit"], "")
    after = f" of {row['cases']}" if row["cases"] else unit
    return {
        "The paper's": "none printed" if math.isnan(row["paper"]) else paper + unit,
        "Ours": "" if row["verdict"] == NOT_RUN else f"{ours}{after} ({low} to {high})",
        "Verdict": row["verdict"] + (" (one seed)" if row["one_seed"] else ""),
    }


def write_verdicts(run: results.Run, folder: Path) -> pd.DataFrame:
    """Write a run's verdicts in the folder, and return them."""
    table = verdicts(run)
    write_text(folder / VERDICTS, to_csv(table))
    return table


def main(argument: str) -> None:
    """Do as the usage says."""
    if argument == "--shipped":
        for run in map(results.shipped, results.SHIPPED_RUNS):
            write_verdicts(run, run.folder)
        return
    run = results.load(argument)
    table = write_verdicts(run, run.folder / FIGURES_FOLDER)
    judged = table[table["verdict"] != NOT_RUN]
    for row in judged.itertuples():
        print(f"Section {row.section}. {row.claim}: {row.Verdict}, {row.Ours}.")
    print(f"This run can test {len(judged)} of the {len(table)} claims.")
    print(f"The full table: {run.folder / FIGURES_FOLDER / VERDICTS}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        main(sys.argv[1])
    except (ValueError, OSError) as error:
        sys.exit(str(error))
