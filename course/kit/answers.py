"""Find a student's written answers, and say what the marker must look at."""

from dataclasses import dataclass, field
from typing import Any

from nbformat import NotebookNode

from .marking.launch import HEADING, IGNORE


@dataclass(frozen=True)
class Answers:
    """The cells to mark for each written question, and the questions that were left blank."""

    cells: dict[str, list[NotebookNode]] = field(default_factory=dict)
    blank: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)


def _owners(cells: list[NotebookNode], questions: list[str]) -> list[list[str]]:
    """List the questions that each cell belongs to. A merged cell can belong to several.

    A cell's id decides. A cell with no id of ours goes by its heading, or with the cell above it.
    """
    owners = []
    above: list[str] = []
    for cell in cells:
        text = cell.source.strip() if cell.cell_type == "markdown" else ""
        headings = [f"q{number}" for number in HEADING.findall(text)]
        headings = [name for name in headings if name in questions]
        if cell.metadata.get("question") in questions:
            names = [cell.metadata["question"], *headings]
        elif headings and HEADING.match(text):
            names = headings
        else:
            names = [*above, *headings]
        owners.append(list(dict.fromkeys(names)))
        above = names[-1:]
    return owners


def find(notebook: NotebookNode, scheme: dict[str, Any]) -> Answers:
    """Return the cells that the student wrote or changed, by written question."""
    questions = list(scheme["questions"])
    written = [name for name in questions if scheme["questions"][name]["written"]]
    given = {"", *(text.strip() for text in scheme["handed_out"])}
    owners = _owners(notebook.cells, questions)
    changed = [
        (cell, names)
        for cell, names in zip(notebook.cells, owners, strict=True)
        if cell.source.strip() not in given
    ]
    prose = [cell for cell, _ in changed if cell.cell_type == "markdown"]
    has_stray_prose = any(
        cell.cell_type == "markdown" and set(names).isdisjoint(written) for cell, names in changed
    )
    located = [name for names in owners for name in names]

    found = Answers()
    for name in written:
        own = [cell for cell, names in changed if name in names]
        if own:
            found.cells[name] = own
        elif name not in located or has_stray_prose:
            found.cells[name] = prose
            found.reasons.append(f"no answer to {name} was found, so all its own text is shown")
        else:
            found.blank.append(name)
            found.reasons.append(f"no answer to {name} was found")
    if located != sorted(located, key=questions.index):
        found.reasons.append("its questions are out of order, so an answer may be misplaced")
    for cell, names in changed:
        if names and IGNORE in cell.metadata.get("tags", []):
            found.reasons.append(f"the check cell of {names[0]} was edited, and is not run")
    return found
