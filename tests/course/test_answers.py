"""Finding the written answers in a notebook that a student has edited."""

import json

import pytest

from course.kit import answers, grading, masters, notebooks, sheets, submissions
from tools import colab

THIRD = """
# %% [markdown] question="read"
# ## How?

# %% [markdown] tags=["solution"]
# - (2) Says how.
"""
HEADING_2, ANSWER_2, HEADING_3, ANSWER_3 = range(-4, 0)


def added(text):
    return {"cell_type": "markdown", "id": "a1b2c3", "metadata": {}, "source": text}


@pytest.fixture
def master(small):
    small.write_text(small.read_text() + THIRD)
    return masters.read(small)


@pytest.fixture
def cells(master):
    """The student's cells, as saved, with both written questions answered."""
    notebook = notebooks.derive(master, colab.Address("", "main"))
    saved = json.loads(json.dumps(notebook))["cells"]
    saved[ANSWER_2]["source"] = "Because."
    saved[ANSWER_3]["source"] = "Like so."
    return saved


@pytest.fixture
def find(master, tmp_path):
    """Return the text shown for each question, and the row of marks.csv."""
    handed_out = notebooks.derive(master, colab.Address("", "main")).cells
    questions = {q.name: {"points": q.points, "written": q.written} for q in master.questions}
    scheme = {"questions": questions, "handed_out": [cell.source for cell in handed_out]}

    def in_cells(saved):
        (tmp_path / "a.ipynb").write_text(json.dumps({"cells": saved}))
        found = answers.find(submissions.read(tmp_path / "a.ipynb"), scheme)
        row = grading.Row("a.ipynb", found.reasons, {"q1": 3}, written=found)
        shown = {name: [cell.source for cell in own] for name, own in found.cells.items()}
        return shown, dict(zip(*sheets.table([row], questions), strict=True))

    return in_cells


def as_jupyter(cells):
    return cells


def as_colab(cells):
    for cell in cells:
        cell["metadata"]["id"] = cell.pop("id")
    return cells


def numbered(cells):
    """Give them the ids of a notebook whose cells do not name their questions."""
    return [cell | {"id": f"cell-{number}"} for number, cell in enumerate(cells)]


@pytest.mark.parametrize("saved", [as_jupyter, as_colab])
def test_no_heading_is_needed(cells, find, saved):
    cells[HEADING_2]["source"] = "My second answer"
    del cells[HEADING_3]
    cells.append(added("And so."))
    shown, row = find(saved(cells))
    assert shown == {"q2": ["My second answer", "Because."], "q3": ["Like so.", "And so."]}
    assert row["status"] == "graded"


@pytest.mark.parametrize("saved", [as_jupyter, as_colab, numbered])
@pytest.mark.parametrize("heading", ["## Question 2 - Why?", "# **question 2**"])
def test_an_edited_heading_and_a_replaced_cell_lose_nothing(cells, find, saved, heading):
    cells[HEADING_2]["source"] = heading
    cells[ANSWER_2] = added("Because.")
    shown, row = find(saved(cells))
    assert shown == {"q2": [heading, "Because."], "q3": ["Like so."]}
    assert (row["status"], row["q2 (of 4)"]) == ("graded", "to mark")


def test_a_question_that_cannot_be_found_waits_for_the_marker(cells, find):
    del cells[HEADING_3]
    shown, row = find(numbered(cells))
    assert shown["q3"] == ["Because.", "Like so."]
    assert (row["status"], row["q3 (of 2)"]) == ("check", "to mark")
    assert "no answer to q3 was found" in row["reason"]


def test_a_blank_answer_is_reported(cells, find):
    cells[ANSWER_2]["source"] = notebooks.PROMPT
    _, row = find(cells)
    assert (row["status"], row["q2 (of 4)"]) == ("check", "no answer found")
    assert row["reason"] == "no answer to q2 was found"


def test_an_answer_that_is_typed_elsewhere_is_shown(cells, find):
    del cells[ANSWER_2]
    shown, row = find([added("Because."), *cells])
    assert "Because." in shown["q2"]
    assert (row["status"], row["q2 (of 4)"]) == ("check", "to mark")


def test_a_pasted_cell_that_kept_its_id_goes_by_its_place(cells, find):
    cells[ANSWER_3]["id"] = cells[ANSWER_2]["id"]
    assert find(cells)[0] == {"q2": ["Because."], "q3": ["Like so."]}


def test_merged_cells_are_shown_for_both_questions(cells, find):
    merged = "\n\n".join(cell["source"] for cell in cells[ANSWER_2:])
    cells[ANSWER_2]["source"] = merged
    assert find(cells[:HEADING_3])[0] == {"q2": [merged], "q3": [merged]}


def test_a_moved_answer_keeps_its_question_and_is_reported(cells, find):
    cells.append(cells.pop(ANSWER_2))
    shown, row = find(cells)
    assert shown == {"q2": ["Because."], "q3": ["Like so."]}
    assert "out of order" in row["reason"]


def test_code_in_a_check_cell_is_reported(cells, find):
    cells[HEADING_2 - 1]["source"] += "\nadd = abs"
    assert find(cells)[1]["reason"] == "the check cell of q1 was edited, and is not run"
