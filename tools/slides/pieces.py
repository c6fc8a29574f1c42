"""Read from a chapter what the slides and the quiz banks show: its figures and its questions."""

import re
from dataclasses import dataclass

import chapters
import numbering
from nbformat import NotebookNode

OPTION = re.compile(r"(?s)<details><summary>[A-D]\. (.*?)</summary>(.*?)</details>")


@dataclass(frozen=True)
class Option:
    """An answer, in plain text, and the Markdown that is folded under it."""

    text: str
    feedback: str

    @property
    def right(self) -> bool:
        """Whether this is the right answer."""
        return self.feedback.startswith("**Right.**")


@dataclass(frozen=True)
class Question:
    """A self-check question."""

    text: str
    options: list[Option]


def one_line(text: str) -> str:
    """Undo a text's wrapping."""
    return " ".join(text.split())


def literal(text: str) -> str:
    """Return Markdown that shows a plain text as it is."""
    return re.sub(r"([\\`*_\[\]])", r"\\\1", text).replace("<", "&lt;")


def title(notebook: NotebookNode) -> str:
    """Return a chapter's title."""
    return chapters.prose(notebook).partition("\n")[0].removeprefix("# ")


def label(name: str) -> str:
    """Return what readers call the chapter in a file such as 02_split_conformal."""
    number = name.partition("_")[0]
    return f"Chapter {int(number)}" if number.isdigit() else "Primer"


def questions(notebook: NotebookNode) -> list[Question]:
    """Return a chapter's self-check questions."""
    asked = re.split(r"(?m)^\*\*Q\d\.\*\*", chapters.section(notebook, "Check yourself"))[1:]
    return [
        Question(
            one_line(text.partition("<details>")[0]),
            [Option(*map(one_line, parts)) for parts in OPTION.findall(text)],
        )
        for text in asked
    ]


def figure(notebook: NotebookNode, wanted: str) -> numbering.Figure:
    """Return the figure whose cell has this label."""
    labelled = {each.label: each for each in numbering.figures(notebook) if each.label}
    if wanted not in labelled:
        raise ValueError(f"the chapter has no figure {wanted!r}, only {', '.join(labelled)}")
    return labelled[wanted]
