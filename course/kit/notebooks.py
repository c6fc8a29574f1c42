"""Derive the student's notebook, and the solution, from a master."""

import json
import re
from pathlib import Path

import jupytext
import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from tools import colab

from . import otter_tests
from .marking.launch import IGNORE, KERNEL
from .masters import ANSWER, EDITION, KINDS, Master, Question, read_folder, tagged

PUBLISHED = Path("notebooks", "assignments")
CHECKS_CELL = Path(__file__).with_name("checks_cell.py").read_text("utf-8")
# The id of each of a question's cells names it, so that editing a heading loses no answer.
QUESTION_ID = re.compile(r"(?P<question>q\d+)-cell-\d+")
PROMPT = "*Replace this line with your answer.*"
RULES = """\
**How to work.** There are {points} points, of which {written} are for written answers.

- Write your functions yourself. One that calls the book's package, `helpers`, earns nothing.
  Anywhere else you may use it, for example to check your work.
- `grader.check` runs a question's public tests. Most of its points are for hidden tests, of cases
  that the question describes.
- Type written answers under their questions, and keep the questions' headings as they are.
- Before you hand in, restart and run every cell. Then hand in the `.ipynb` file: on Colab, it is
  under *File*, *Download*."""


def _gap(answer: re.Match[str]) -> str:
    if answer["names"]:
        return "\n".join(f"{answer['indent']}{name} = ..." for name in answer["names"].split(", "))
    return f'{answer["indent"]}raise NotImplementedError("Your code goes here.")'


def _shown(cells: list[NotebookNode], solved: bool) -> list[NotebookNode]:
    """Copy the cells that a reader sees, with none of their metadata."""
    left_out = ["public-tests", "hidden-tests"] + ([] if solved else ["solution"])
    return [
        new_code_cell(ANSWER.sub(r"\g<code>" if solved else _gap, cell.source))
        if cell.cell_type == "code"
        else new_markdown_cell(cell.source)
        for cell in cells
        if not tagged([cell], *left_out)
    ]


def _question(question: Question, solved: bool) -> list[NotebookNode]:
    """Number it, and put a check where its public tests were, or a prompt where its rubric was."""
    cells = []
    for cell in question.cells:
        cells += _shown([cell], solved)
        if tagged([cell], "public-tests"):
            cells += [
                new_code_cell(f'grader.check("{question.name}")', metadata={"tags": [IGNORE]})
            ]
        elif tagged([cell], "solution") and cell.cell_type == "markdown" and not solved:
            cells += [new_markdown_cell(PROMPT)]
    title, _, text = cells[0].source.removeprefix("## ").partition("\n")
    worth = f"*{KINDS[question.kind]}, {question.points} points.*"
    cells[0].source = f"## Question {question.number}: {title}\n\n{worth}\n{text}"
    for number, cell in enumerate(cells):
        cell.id = f"{question.name}-cell-{number}"
    return cells


def _literal(text: str) -> str:
    """Quote code so that it stays readable."""
    return repr(text) if "'''" in text else f"r'''{text}'''"


def _checks(master: Master) -> NotebookNode:
    coded = [question for question in master.questions if not question.written]
    tests = "".join(f'"{q.name}": {_literal(otter_tests.public(q))},\n' for q in coded)
    start = f"grader = start_grader({_literal(otter_tests.CHECKS)}, {{\n{tests}}})"
    folded = {"cellView": "form", "jupyter": {"source_hidden": True}}
    return new_code_cell(
        f"{CHECKS_CELL}\n\n{start}", metadata={**folded, "tags": [IGNORE, "remove-cell"]}
    )


def _set_up(
    name: str, address: colab.Address, needs: dict[str, str], button: bool
) -> list[NotebookNode]:
    """Return the cells that hold the address: the Colab button, if any, and the set-up cell."""
    link = address.on_colab(f"{PUBLISHED.name}/{name}") if button else None
    text = f"{colab.button_cell(link)}{colab.SET_UP}\n{colab.set_up_cell(address, needs)}"
    return jupytext.reads(text, "py:percent").cells


def _notebook(cells: list[NotebookNode]) -> NotebookNode:
    for number, cell in enumerate(cells):
        if not QUESTION_ID.fullmatch(cell.id):
            cell.id = f"cell-{number}"  # fixed, so that diffs stay small
    return new_notebook(cells=cells, metadata={"kernelspec": KERNEL})


def derive(
    master: Master, address: colab.Address, *, solved: bool = False, button: bool = False
) -> NotebookNode:
    """Return the student's notebook or the solution. Only a published one should have a button."""
    title, *opening = _shown(master.opening, solved)
    written = sum(question.points for question in master.questions if question.written)
    rules = new_markdown_cell(RULES.format(points=master.points, written=written))
    *badge, install = _set_up(master.name, address, master.needs, button)
    cells = [*badge, title, rules, install, _checks(master), *opening]
    cells += [cell for question in master.questions for cell in _question(question, solved)]
    return _notebook(cells)


def readdress(path: Path, address: colab.Address) -> NotebookNode:
    """Give a published notebook another address, without its master."""
    cells = nbformat.read(path, as_version=4).cells
    (old,) = tagged(cells, "set-up")
    needs = json.loads(re.search(r"(?m)^ALSO = (\{.*\})", old.source)[1])
    *badge, install = _set_up(path.stem, address, needs, button=True)
    kept = [
        install if cell is old else cell for cell in cells if not tagged([cell], "colab-button")
    ]
    return _notebook([*badge, *kept])


def as_text(notebook: NotebookNode) -> str:
    """Return what an .ipynb file holds."""
    return nbformat.writes(notebook) + "\n"


def stale(root: Path) -> dict[Path, str | None]:
    """Return each published notebook that is out of date, with its text, or None if it must go."""
    address, folder = colab.read_address(root), root / PUBLISHED
    wanted: dict[Path, str | None] = dict.fromkeys(folder.glob("*.ipynb"))
    if (root / "course" / EDITION).exists():
        wanted = {path: as_text(readdress(path, address)) for path in wanted}
    else:
        for master in read_folder(root / "course"):
            wanted[folder / f"{master.name}.ipynb"] = as_text(derive(master, address, button=True))
    return {
        path: text
        for path, text in wanted.items()
        if not path.exists() or path.read_text("utf-8") != text
    }
