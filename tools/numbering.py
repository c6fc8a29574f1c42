r"""The numbers of a notebook's figures and equations.

They are written in the notebook, so that they also show on Colab. The cell after a figure begins
with its caption, as in `**Figure 7.2.** Its message.`, and an equation ends with `\tag{7.3}`.
"""

import re
from itertools import pairwise
from typing import NamedTuple

from nbformat import NotebookNode

UNNUMBERED = {"03a_jax_primer": "P", "replication_report": "A"}
NUMBER = r"(?:\d+|[A-Z])\.\d+"
CAPTION = re.compile(rf"\*\*Figure ({NUMBER})\.\*\* (.+?)(?:\n\n|\Z)", re.S)
TAG = re.compile(r"\\tag\{(.*?)\}")


class Figure(NamedTuple):
    """A figure's cell, and the number and caption under it. Both are empty if it has none."""

    cell: NotebookNode
    number: str
    caption: str

    @property
    def label(self) -> str:
        """The name by which a lecture asks for it. Renumbering does not change it."""
        return self.cell.metadata.get("label", "")


def prefix(name: str) -> str:
    """Return what the numbers begin with in the notebook of this name, such as 07_sghmc."""
    return UNNUMBERED.get(name) or name.partition("_")[0].lstrip("0")


def _is_figure(cell: NotebookNode) -> bool:
    if cell.cell_type == "markdown":
        return cell.source.startswith("<!-- interactive:")
    # An indented call draws only when the reader turns on a switch, so it has no number.
    return "plt.show()" in cell.source.splitlines()


def figures(notebook: NotebookNode) -> list[Figure]:
    """List a notebook's figures, in order."""
    shown = [cell for cell in notebook.cells if "remove-cell" not in cell.metadata.get("tags", [])]
    found = []
    for cell, after in pairwise([*shown, None]):
        if _is_figure(cell):
            caption = CAPTION.match(after.source) if after else None
            number, text = caption.groups() if caption else ("", "")
            found.append(Figure(cell, number, " ".join(text.split())))
    return found


def problems(notebook: NotebookNode, name: str) -> list[str]:
    """List what is wrong with the numbers of the notebook of this name."""
    found, labels = [], set()
    for place, figure in enumerate(figures(notebook), 1):
        wanted = f"{prefix(name)}.{place}"
        if figure.number != wanted:
            found.append(f"must begin the cell after figure {wanted} with **Figure {wanted}.**")
        if figure.cell.cell_type == "code" and (not figure.label or figure.label in labels):
            found.append(f'must give the cell of figure {wanted} a label="..." of its own.')
        labels.add(figure.label)

    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    for place, tag in enumerate(TAG.findall(prose), 1):
        wanted = f"{prefix(name)}.{place}"
        if tag != wanted:
            found.append(f"must number equation {tag} as {wanted}.")
    return found
