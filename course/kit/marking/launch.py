"""Have otter run the two passes in place of a submission, and try again if Python ends."""

import json
import math
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import nbformat
from nbclient.exceptions import DeadKernelError
from nbformat.v4 import new_code_cell, new_notebook

from .limits import CELL

SCHEME = "marking_scheme.json"
CELL_TIMEOUT = 60
GRADESCOPE_TIMEOUT = 600  # its default, after which it ends the autograder and gives 0
MARGIN = 60  # seconds of that for starting Python, and for writing the results
HEADING = re.compile(r"(?mi)^ *#+[ *_]*Question *(\d+)")
# When grading, these cells are dropped, and each question's tests run at the end.
IGNORE = "otter_ignore"
KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}
START = """\
import sys
sys.path.append({home!r})
from {package}.passes import in_kernel
in_kernel({folder!r}, get_ipython())"""

Results = TypeVar("Results")


def labelled(cells: list[dict[str, Any]]) -> dict[str, str]:
    """Return the code to run, under names by which a person can find each cell."""
    found, question = {}, ""
    for number, cell in enumerate(cells, 1):
        text = "".join(cell["source"])
        if cell["cell_type"] != "code":
            heading = HEADING.search(text)
            if heading:
                question = f"Question {heading[1]}, "
        elif text.strip() and IGNORE not in cell.get("metadata", {}).get("tags", []):
            start = text.strip().splitlines()[0][:40].encode("ascii", "replace").decode()
            found[f"{CELL}{number} ({question}{start!r})"] = text
    return found


def run(
    cells: dict[str, str],
    scheme: dict[str, Any],
    notebook: Path,
    otter: Callable[[], Results],
    deadline: float = math.inf,
) -> tuple[Results, dict[str, list[str]]]:
    """Write `notebook`, have `otter` grade it, and return its results with the passes' notes."""
    plan = {
        "cells": cells,
        "models": scheme["models"],
        "seconds": scheme["cell_timeout"],
        "fatal": [],
        "deadline": deadline,
    }
    home = Path(__file__).resolve().parents[__package__.count(".") + 1]
    with tempfile.TemporaryDirectory() as folder:
        start = new_code_cell(START.format(home=str(home), package=__package__, folder=folder))
        nbformat.write(new_notebook(cells=[start], metadata={"kernelspec": KERNEL}), notebook)
        progress = Path(folder, "progress")
        while True:
            progress.write_text("")
            Path(folder, "plan.json").write_text(json.dumps(plan), "utf-8")
            try:
                return otter(), json.loads(Path(folder, "notes.json").read_text("utf-8"))
            except DeadKernelError:
                step = progress.read_text("utf-8")
                if not step:
                    raise
                plan["fatal"].append(step)


def in_container(root: Path) -> None:
    """Grade in Gradescope's layout, which `otter grade` shares."""
    started = time.time()
    from otter.run.run_autograder import main  # slow to import, and only this needs it

    try:
        (path,) = root.glob("submission/[!.]*.ipynb")
        cells = labelled(json.loads(path.read_bytes())["cells"])
    except (ValueError, KeyError, TypeError):  # otter says what is wrong with it
        return main(str(root))
    scheme = json.loads((root / "source" / SCHEME).read_text("utf-8"))
    # An instructor who gives a cell more time is told to raise Gradescope's limit in proportion.
    allowed = GRADESCOPE_TIMEOUT * max(1, scheme["cell_timeout"] / CELL_TIMEOUT)
    _, notes = run(cells, scheme, path, lambda: main(str(root)), started + allowed - MARGIN)
    results = root / "results" / "results.json"
    shown = json.loads(results.read_text("utf-8"))
    shown["output"] = "\n".join(notes["stopped"])
    # Both quote the student's code, and by default Gradescope renders the first as HTML.
    shown["output_format"] = "text"
    shown["test_output_format"] = "text"
    results.write_text(json.dumps(shown), "utf-8")
