"""What the marker gets: the table of marks, the written answers, and each student's hints."""

import csv
import tempfile
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

import nbformat
from nbformat.v4 import new_markdown_cell, new_notebook

from . import feedback
from .grading import Row
from .marking.launch import KERNEL
from .students import Student, as_text, file_name, identify

TO_MARK, NO_ANSWER = "to mark", "no answer found"
HEADING = ": written answers"
FIRST = ["row", "student", "id", "submission", "status", "reason"]


def _students(rows: list[Row]) -> list[Student]:
    return identify([row.name for row in rows])


def _letters(column: int) -> str:
    """Name a spreadsheet's column, counting from 0."""
    return _letters(column // 26 - 1) + chr(ord("A") + column % 26) if column >= 0 else ""


def _mark(row: Row, name: str, question: dict[str, Any]) -> str | float:
    if question["written"]:
        return NO_ANSWER if name in row.written.blank else TO_MARK
    return (row.marks or {}).get(name, "")


def _status(row: Row, reasons: list[str]) -> str:
    if row.marks is None:
        return "not graded"
    return "check" if reasons else "graded"


def table(rows: list[Row], questions: dict[str, Any]) -> list[list[str | float]]:
    """Return a header and the rows. A mark that is unknown is left empty, and never made 0."""
    coded = sum(q["points"] for q in questions.values() if not q["written"])
    points = sum(q["points"] for q in questions.values())
    columns = [f"{name} (of {q['points']})" for name, q in questions.items()]
    lines = [[*FIRST, *columns, f"autograded (of {coded})", f"total (of {points})"]]
    left, right = _letters(len(FIRST)), _letters(len(FIRST) + len(columns) - 1)
    pairs = list(zip(rows, _students(rows), strict=True))
    graded = Counter(who.key for row, who in pairs if row.marks is not None)
    for number, (row, who) in enumerate(pairs, 1):
        reasons = list(row.reasons)
        if row.marks is not None and graded[who.key] > 1:
            reasons.append("this student has several notebooks")
        if feedback.suffix(who, row.name) is None:
            reasons.append("Canvas would misname its feedback, so that is not in feedback.zip")
        status = _status(row, reasons)
        marks = [_mark(row, name, question) for name, question in questions.items()]
        # The total is a formula, so that it follows the marks that are typed in.
        total = f"=SUM({left}{number + 1}:{right}{number + 1})"
        totals = ["", ""] if row.marks is None else [sum(row.marks.values()), total]
        about = [as_text(who.name), who.id, as_text(row.name), status, as_text("; ".join(reasons))]
        lines.append([number, *about, *marks, *totals])
    return lines


def save(lines: list[list[str | float]], path: Path) -> None:
    """Write a table. Its byte-order mark tells Excel that names are in UTF-8."""
    # Canvas may choke on a quote that follows the mark, and no person opens its file.
    encoding = "utf-8" if path.name == "canvas.csv" else "utf-8-sig"
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(lines)


def title(folder: Path) -> str:
    """Return the title of the assignment whose marks are in a folder."""
    heading = nbformat.read(folder / "to_mark.ipynb", as_version=4).cells[0].source
    return heading.removeprefix("# ").partition(HEADING)[0]


def to_mark(rows: list[Row], scheme: dict[str, Any]) -> nbformat.NotebookNode:
    """Gather each written question's rubric and then its answers, by row number and not by name."""
    cells = [new_markdown_cell(f"# {scheme['title']}{HEADING}")]
    for name, question in scheme["questions"].items():
        if question["written"]:
            heading = f"## {name}, out of {question['points']}"
            cells += [new_markdown_cell(f"{heading}\n\n{question['rubric']}")]
            for number, row in enumerate(rows, 1):
                if name in row.written.cells:
                    cells += [new_markdown_cell(f"---\n### {name}, row {number}")]
                    cells += [_inert(cell) for cell in row.written.cells[name]]
    return new_notebook(cells=cells, metadata={"kernelspec": KERNEL})


def _inert(cell: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """Show a student's code as text, so that the marker can't run it by accident."""
    if cell.cell_type == "code":
        return new_markdown_cell(feedback.fenced(cell.source, "python"))
    # A new cell, since one may be shown for several questions and each needs an id of its own.
    return new_markdown_cell(cell.source, attachments=cell.get("attachments", {}))


def _write_feedback(rows: list[Row], folder: Path) -> None:
    """Write a file for each row, and a zip file of those that can be uploaded."""
    taken: set[str] = set()
    with zipfile.ZipFile(folder.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        for row, student in zip(rows, _students(rows), strict=True):
            suffix = feedback.suffix(student, row.name)
            name = file_name(student, suffix or ".txt", taken)
            taken.add(name.casefold())
            text = "\n\n".join([row.name, *row.reasons, row.feedback])
            feedback.write(text.strip(), folder / name)
            if suffix:
                archive.write(folder / name, name)


def write(rows: list[Row], scheme: dict[str, Any], out: Path) -> None:
    """Write a new folder, which appears whole or not at all."""
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".marks-") as parent:
        folder = Path(parent, "marks")
        (folder / "feedback").mkdir(parents=True)
        save(table(rows, scheme["questions"]), folder / "marks.csv")
        nbformat.write(to_mark(rows, scheme), folder / "to_mark.ipynb")
        _write_feedback(rows, folder / "feedback")
        folder.rename(out)
