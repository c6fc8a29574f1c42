"""Write a student's feedback as a file that their course's system can hand back.

Canvas gives a re-uploaded file the name of the student's own upload, whatever we call it. So
there the feedback must be a file of the upload's kind.
"""

import html
import re
import zipfile
from pathlib import Path, PurePosixPath

import nbformat
from nbformat.v4 import new_markdown_cell, new_notebook

from .marking.launch import KERNEL
from .students import Student

SUFFIXES = (".txt", ".ipynb", ".html", ".zip")


def suffix(student: Student, upload: str) -> str | None:
    """Return the kind of file that the student needs, or None if we cannot write it."""
    if not student.on_canvas:
        return ".txt"
    needed = PurePosixPath(upload).suffix.lower()
    return needed if needed in SUFFIXES else None


def fenced(text: str, language: str = "") -> str:
    """Return Markdown that shows the text as it is, even if it has fences of its own."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * (longest + 3)
    return f"{fence}{language}\n{text}\n{fence}"


def write(text: str, path: Path) -> None:
    """Write the text as the kind of file that the path's suffix names."""
    text = text.encode("utf-8", "replace").decode()
    if path.suffix == ".ipynb":
        cell = new_markdown_cell(fenced(text))
        nbformat.write(new_notebook(cells=[cell], metadata={"kernelspec": KERNEL}), path)
    elif path.suffix == ".html":
        head = '<!doctype html><meta charset="utf-8"><title>Feedback</title>'
        path.write_text(f"{head}<pre>{html.escape(text)}</pre>\n", "utf-8")
    elif path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("feedback.txt", f"{text}\n")
    else:
        path.write_text(f"{text}\n", "utf-8")
