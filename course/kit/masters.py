"""Read a master, and refuse one that is malformed. book/formats.md gives the format."""

import re
from dataclasses import dataclass
from pathlib import Path

import jupytext
from nbformat import NotebookNode
from tools import colab

MASTERS = Path(__file__).parents[1]
EDITION = "STUDENT_EDITION.txt"  # stands in the masters' folder of a copy that has none
KINDS = {"code": "Code", "number": "Computation", "derive": "Derivation", "read": "Reading"}
SECRET = ("hidden-tests", "solution")
TAGS = ("data", "public-tests", *SECRET)
SEED = re.compile(r"(?m)^COHORT = (\d+)")
ANSWER = re.compile(
    r"(?ms)^(?P<indent> *)# BEGIN SOLUTION(?:: (?P<names>[\w, ]+))?\n"
    r"(?P<code>.*?)\n *# END SOLUTION$"
)


def tagged(cells: list[NotebookNode], *tags: str) -> list[NotebookNode]:
    """Return the cells that have any of the tags."""
    return [cell for cell in cells if set(tags) & set(cell.metadata.get("tags", []))]


def joined(cells: list[NotebookNode]) -> str:
    """Return the text of some cells."""
    return "\n\n\n".join(cell.source for cell in cells)


@dataclass(frozen=True)
class Question:
    """A heading cell, and the cells from there to the next question."""

    number: int
    cells: list[NotebookNode]

    @property
    def name(self) -> str:
        """Its name in otter and in the table of marks."""
        return f"q{self.number}"

    @property
    def kind(self) -> str:
        """One of `KINDS`."""
        return self.cells[0].metadata["question"]

    @property
    def variation(self) -> str | None:
        """For a question that the book does not solve, a pattern that any solution would match."""
        return self.cells[0].metadata.get("variation")

    @property
    def written(self) -> bool:
        """Whether a person marks it."""
        return self.kind in ("derive", "read")

    @property
    def answer(self) -> str:
        """The solved text of the cells that a student fills in."""
        return joined([cell for cell in self.cells if ANSWER.search(cell.source)])

    @property
    def rubric(self) -> str:
        """The model answer, and how to mark against it."""
        return joined([c for c in tagged(self.cells, "solution") if c.cell_type == "markdown"])

    @property
    def points(self) -> int:
        """The sum over its rubric's bullets, or over its tests."""
        if self.written:
            return sum(map(int, re.findall(r"(?m)^- \((\d+)\)", self.rubric)))
        tests = joined(tagged(self.cells, "public-tests", "hidden-tests"))
        return sum(map(int, re.findall(r"(?m)^@check\(points=(\d+)\)", tests)))


@dataclass(frozen=True)
class Master:
    """An assignment, for one cohort."""

    name: str
    cohort: int
    opening: list[NotebookNode]
    questions: list[Question]

    @property
    def cells(self) -> list[NotebookNode]:
        """Every cell, in order."""
        return [*self.opening, *(cell for question in self.questions for cell in question.cells)]

    @property
    def needs(self) -> dict[str, str]:
        """What it imports besides the package's dependencies, as requirements by distribution."""
        code = [cell for cell in self.cells if cell.cell_type == "code"]
        return colab.also_needed(joined(code), self.name)

    @property
    def title(self) -> str:
        """The text of its first heading."""
        return self.opening[0].source.partition("\n")[0].removeprefix("# ")

    @property
    def points(self) -> int:
        """What full marks come to."""
        return sum(question.points for question in self.questions)


def _faults_of_cell(cell: NotebookNode) -> dict[str, object]:
    """Each of these would put a secret in the student's notebook."""
    unknown = set(cell.metadata.get("tags", [])) - set(TAGS)
    shown = "" if tagged([cell], *TAGS[1:]) else ANSWER.sub("", cell.source)
    return {
        f"has the tag {unknown}, which is none of {', '.join(TAGS)}": unknown,
        "has a BEGIN SOLUTION or an END SOLUTION without its partner": re.search(
            r"(?i)(begin|end) +solution", shown
        ),
        "has a rubric or a test in a cell with no tag": re.search(
            r"(?m)^(\*\*Rubric|@check)", shown
        ),
    }


def _faults_of_question(question: Question) -> dict[str, object]:
    coded = [tagged(question.cells, "public-tests"), question.answer]
    return {
        f"is of the kind {question.kind!r}, which is none of {', '.join(KINDS)}": (
            question.kind not in KINDS
        ),
        "does not open with a ## heading": not question.cells[0].source.startswith("## "),
        "has no points: give it @check(points=2) tests, or rubric bullets like `- (2) ...`": (
            not question.points
        ),
        "needs a solution and public tests": not question.written and not all(coded),
    }


def _problems(master: Master) -> list[str]:
    found = {
        "it": {
            "has no question": not master.questions,
            "must open with a # title": not joined(master.opening).startswith("# "),
            "needs one line `COHORT = 0`, in an opening cell tagged data": (
                len(SEED.findall(joined(tagged(master.opening, "data")))) != 1
            ),
        },
        **{f"cell {i}": _faults_of_cell(cell) for i, cell in enumerate(master.cells, 1)},
        **{question.name: _faults_of_question(question) for question in master.questions},
    }
    return [f"{part} {fault}" for part in found for fault, there in found[part].items() if there]


def read(path: Path, cohort: int = 0) -> Master:
    """Read a master, with the cohort's seed written into it."""
    if cohort < 0:
        raise ValueError(f"The cohort is {cohort}, but must be a whole number, 0 or more.")
    parts: list[list[NotebookNode]] = [[]]
    for cell in jupytext.read(path, fmt="py:percent").cells:
        cell.source = SEED.sub(f"COHORT = {cohort}", cell.source)
        if "question" in cell.metadata:
            parts.append([])
        parts[-1].append(cell)
    questions = [Question(number, cells) for number, cells in enumerate(parts[1:], 1)]
    master = Master(path.stem, cohort, parts[0], questions)
    if problems := _problems(master):
        raise ValueError("\n".join(f"In {path.name}, {problem}." for problem in problems))
    return master


def read_folder(folder: Path = MASTERS, cohort: int = 0) -> list[Master]:
    """Read every master in a folder."""
    paths = sorted(folder.glob("[0-9]*.py"))
    if (folder / EDITION).exists():
        raise ValueError("This is a student edition, which has no masters.")
    if not paths:
        raise ValueError(f"{folder} holds no master. Their names look like 01_calibration.py.")
    return [read(path, cohort) for path in paths]
