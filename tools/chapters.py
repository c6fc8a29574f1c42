"""Read a chapter's parts, and check the rules that every chapter keeps."""

import ast
import re
import sys
import textwrap
from pathlib import Path

import jupytext
import numbering
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
CHECKS = Path(__file__).parents[1] / "tests" / "chapter_checks"
REPORT = "replication_report"
CLOSING = ["What to remember", "Check yourself", "Exercises", "References"]
PLOTS = re.compile(r"\bplt\.(subplots|figure)\(|\bax\.")
CODE = re.compile(r"(?ms)^ *```.*?^ *```|`[^`\n]+`")


def prose(notebook: NotebookNode) -> str:
    """Join the Markdown cells, without the Colab button."""
    return "\n\n".join(
        cell.source
        for cell in notebook.cells
        if cell.cell_type == "markdown" and "colab-button" not in cell.metadata.get("tags", [])
    )


def section(notebook: NotebookNode, heading: str) -> str:
    """Return the text under a second-level heading, or nothing."""
    found = re.search(rf"(?ms)^## {heading}\n(.*?)(?=^## |\Z)", prose(notebook))
    return found[1] if found else ""


def references(notebook: NotebookNode) -> list[str]:
    """Return each bullet of the references, on one line."""
    bullets = re.findall(r"(?m)^- (.*(?:\n +\S.*)*)", section(notebook, "References"))
    return [" ".join(bullet.split()) for bullet in bullets]


def solutions(notebook: NotebookNode) -> list[str]:
    """Return the Python blocks of the folded solutions, in order."""
    texts = re.findall(r"(?s)<summary>Solution</summary>(.*?)</details>", prose(notebook))
    blocks = re.findall(r"(?ms)^ *```python\n(.*?)^ *```", "\n".join(texts))
    return [textwrap.dedent(block) for block in blocks]


def questions(notebook: NotebookNode) -> list[list[str]]:
    """Return each self-check question as the verdicts, Right or No, that its options unfold."""
    asked = re.split(r"(?m)^\*\*Q\d\.\*\*", section(notebook, "Check yourself"))[1:]
    option = r"<details><summary>[A-D]\. [^$`<]+</summary>\n\n\*\*(Right|No)\.\*\* \S"
    return [re.findall(option, text) for text in asked]


def with_checks(path: Path, checks: Path = CHECKS) -> NotebookNode:
    """Read a chapter, and put in, as hidden cells, what its readers need not run.

    Its file in `checks` asserts what the prose claims. Each cell there runs after the one cell
    of the chapter whose code holds its `after` text. The solutions' code runs last.
    """
    notebook, file = jupytext.read(path), checks / f"{path.stem}.py"
    hidden = {"tags": ["remove-cell"]}
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    is_checked = file.exists() and path.parent.name != "assignments"  # some share a chapter's name
    written = jupytext.read(file, fmt="py:percent").cells if is_checked else []
    for number, check in reversed(list(enumerate(written))):
        after = check.metadata.get("after")
        found = [cell for cell in code if after and after in cell.source]
        if len(found) != 1:
            raise ValueError(f"{file}: {after!r} is in {len(found)} cells of the chapter, not 1.")
        # In a function, so that the chapter can't come to depend on a name that a check sets.
        source = f"def _check():\n{textwrap.indent(check.source, '    ')}\n_check()"
        cell = new_code_cell(source, id=f"check-{number}", metadata=hidden)
        notebook.cells.insert(notebook.cells.index(found[0]) + 1, cell)
    for number, source in enumerate(solutions(notebook)):
        notebook.cells.append(new_code_cell(source, id=f"solution-{number}", metadata=hidden))
    return notebook


def folded(cell: NotebookNode) -> bool:
    """Say whether a cell's code is folded, or left off the page."""
    return bool({"hide-input", "remove-cell"} & set(cell.metadata.get("tags", [])))


def alt_text(cell: NotebookNode) -> str:
    """Return the description of a cell's figure, or nothing."""
    return cell.metadata.get("mystnb", {}).get("image", {}).get("alt", "")


def _broken(rules: dict[str, object]) -> list[str]:
    return [f"must {rule}." for rule, kept in rules.items() if not kept]


def page_problems(notebook: NotebookNode) -> list[str]:
    """List the rules that a notebook breaks, of those that the replication report keeps too."""
    text = prose(notebook)
    plain = CODE.sub("", text)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    shows = [(cell, cell.source.count("plt.show()")) for cell in code]
    imports = [cell for cell in code if "set-up" not in cell.metadata.get("tags", [])][:1]
    parsed = ast.parse("\n".join([*(cell.source for cell in code), *solutions(notebook)]))
    asserts = [node for node in ast.walk(parsed) if isinstance(node, ast.Assert)]
    rules = {
        "open with its one title": text.startswith("# ") and "\n# " not in plain,
        "close each <details>": plain.count("<details>") == plain.count("</details>"),
        "list its references as bullets": references(notebook),
        "give each figure alt text": all(alt_text(cell) for cell, count in shows if count),
        "show one figure in a cell": all(count <= 1 for _, count in shows),
        "fold its imports and its plotting code, with the tag hide-input": all(
            folded(cell) for cell in code if cell in imports or PLOTS.search(cell.source)
        ),
        "show at most three asserts; the rest belong in tests/chapter_checks": len(asserts) <= 3,
        "use no MyST directive or role": not re.search(
            r"(?m)^ *(```+|:::+) *\{|\{[a-z:-]+\}`\w", text
        ),
        "link to no file, for it may be opened alone": not re.search(
            r"\]\((?!https?:)[^)\s]*\.(ipynb|md|py|html|png|svg)\b", plain
        ),
    }
    return _broken(rules)


def lesson_problems(notebook: NotebookNode) -> list[str]:
    """List the rules that a chapter breaks in its opening, its questions and its exercises."""
    plain = CODE.sub("", prose(notebook))
    opening = " ".join(plain.split("\n## ")[0].split())
    exercises = re.split(r"(?m)^\*\*\d+\.", section(notebook, "Exercises"))[1:]
    folds = [re.findall(r"<details><summary>(\w+)</summary>\n\n", part) for part in exercises]
    asked = questions(notebook)
    rules = {
        "ask its question, in bold": re.search(r"\*\*[^*]+\?\*\*", opening),
        "list what *You will be able to* do": "*You will be able to* - " in opening,
        "say what *You need* and how long *The notebook runs*": re.search(
            r"\*You need\*.*\*The notebook runs\*", opening
        ),
        f"end with {', '.join(CLOSING)}": re.findall(r"(?m)^## (.*)", plain)[-4:] == CLOSING,
        "ask three to five questions, numbered as **Q1.**": 3 <= len(asked) <= 5,
        "fold a **Right.** under one option of each question, and a **No.** under the others": all(
            verdicts.count("Right") == 1 and "No" in verdicts for verdicts in asked
        )
        and sum(map(len, asked)) == section(notebook, "Check yourself").count("<details>"),
        "have two or three exercises, numbered as **1.**": len(exercises) in (2, 3),
        "fold a Hint and then a Solution under each exercise, with a blank line after </summary>": (
            all(fold == ["Hint", "Solution"] for fold in folds)
        ),
    }
    return _broken(rules)


def problems(notebook: NotebookNode, name: str) -> list[str]:
    """List the rules that the notebook of this name breaks."""
    found = [] if name == REPORT else lesson_problems(notebook)
    return found + page_problems(notebook) + numbering.problems(notebook, name)


if __name__ == "__main__":
    listed = [
        f"{path.name} {problem}"
        for path in sorted(NOTEBOOKS.glob("*.py"))
        for problem in problems(jupytext.read(path), path.stem)
    ]
    for path in sorted(CHECKS.glob("*.py")):
        with_checks(NOTEBOOKS / path.name)  # raises if a check has lost its place
    sys.exit("\n".join(listed) or None)
