"""The time limits and the two passes, in this process."""

import json
import math
import time

import pytest
from otter.test_files.exception_test import ExceptionTestFile

from course.kit import bundles, masters, otter_tests
from course.kit.marking import launch, limits, passes

MORE = """

# %% [markdown] question="code"
# ## Twice


# %%
def twice(x):
    # BEGIN SOLUTION
    return add(add(x))
    # END SOLUTION


# %% tags=["public-tests"]
@check(points=2)
def from_zero(twice):
    expect(twice(0), 2 * COHORT, "Add twice.")


# %% [markdown] question="number"
# ## A number

# %%
# BEGIN SOLUTION: found
found = [twice(100)]
# END SOLUTION


# %% tags=["public-tests"]
@check(points=4)
def its_value(found):
    require(found == [100 + 2 * COHORT], f"You gave {found}.")
"""
RIGHT = {
    "add": "def add(x):\n    return x + 7",
    "twice": "def twice(x):\n    return add(add(x))",
    "start": "found = []",
    "fill": "found.append(twice(100))",
}
WRONG_ADD = "def add(x):\n    return x"


@pytest.fixture
def mark(small, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "GRACE", 600)  # or a busy machine would end pytest
    small.write_text(small.read_text() + MORE)

    def with_cells(seconds=60, deadline=math.inf, **changed):
        master = masters.read(small, 7)
        coded = [q for q in master.questions if not q.written]
        tests = {q.name: ExceptionTestFile.from_string(otter_tests.whole(master, q)) for q in coded}
        sources = ["COHORT = 7", *(RIGHT | changed).values()]
        cells = launch.labelled([{"cell_type": "code", "source": text} for text in sources])
        limit = limits.Limit(seconds, tmp_path / "progress", [], deadline)
        notes = passes.mark(cells, tests, {q.name: bundles.model(q) for q in coded}, {}, limit)
        feedback = "\n".join(file.summary() for file in tests.values())
        return [file.score for file in tests.values()], notes, feedback

    return with_cells


@pytest.mark.parametrize(
    ("changed", "marks"),
    [
        ({}, [3, 2, 4]),
        ({"add": WRONG_ADD}, [1, 2, 4]),
        ({"add": "def add(x:"}, [0, 2, 4]),
        ({"twice": "twice = add"}, [3, 0, 4]),
        ({"add": WRONG_ADD, "twice": "twice = lambda x: add(x)"}, [1, 0, 4]),
        ({"add": WRONG_ADD, "fill": "found.append(twice(99))"}, [1, 2, 0]),
        ({"add": "", "twice": "", "start": "found = ...", "fill": ""}, [0, 0, 0]),
        # Right answers that the model ones would not fit.
        (
            {"add": "add = lambda x, n=1: x + 7 * n", "twice": "twice = lambda x: add(x, 2)"},
            [3, 2, 4],
        ),
    ],
)
def test_a_slip_costs_only_its_own_question(mark, changed, marks):
    assert mark(**changed)[0] == marks


def test_a_function_that_is_asked_for_again_is_not_given_away(mark, small):
    small.write_text(small.read_text().replace("twice", "add").replace("2 * COHORT,", "COHORT,"))
    assert mark(add=WRONG_ADD, twice="", fill="")[0] == [1, 0, 0]


def test_feedback_holds_nothing_that_a_model_answer_computed(mark):
    marks, notes, feedback = mark(add=WRONG_ADD, fill="found.append(twice(5000))")
    assert marks == [1, 2, 0]
    assert "You gave [5000]" in feedback
    assert passes.NO_ECHO in feedback
    assert "5014" not in f"{feedback}{notes}"


def test_an_endless_loop_is_named_and_the_rest_is_marked(mark):
    loop = "def add(x):\n  while True:\n    try: help_out()\n    except Exception: pass"
    marks, notes, feedback = mark(1.5, add=loop, twice=f"{RIGHT['twice']}\nhelp_out = lambda: 0")
    stopped = "cell 2 ('def add(x):') was stopped at the limit of 1.5 seconds"
    assert (marks, notes) == ([0, 2, 4], {"stopped": [stopped], "errors": []})
    assert stopped in feedback


def test_slow_cells_leave_time_for_the_tests_before_a_deadline(mark):
    deadline = time.time() + 6
    marks, notes, _ = mark(deadline=deadline, one="while True: pass", two="while 1: pass")
    assert time.time() < deadline
    assert marks == [3, 2, 4]
    assert notes["stopped"][0] == passes.HURRIED


def test_a_second_pass_that_had_no_time_is_reported(mark):
    marks, notes, feedback = mark(deadline=time.time() + passes.RESERVE, add=WRONG_ADD)
    assert marks == [1, 0, 0]
    assert notes["stopped"] == [passes.HURRIED]
    assert passes.NO_ECHO not in feedback


@pytest.mark.parametrize(("cell_timeout", "allowed"), [(15, 540), (60, 540), (120, 1140)])
def test_gradescope_gets_plain_text_within_its_limit(tmp_path, monkeypatch, cell_timeout, allowed):
    def run(cells, scheme, notebook, otter, deadline):
        assert started <= deadline - allowed <= time.time()
        return None, {"stopped": ["cell 1 ('while a <b: pass')"]}

    files = {
        "submission/work.ipynb": {"cells": []},
        f"source/{launch.SCHEME}": {"cell_timeout": cell_timeout},
        "results/results.json": {"tests": []},
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(json.dumps(content))
    monkeypatch.setattr(launch, "run", run)
    started = time.time()
    launch.in_container(tmp_path)
    shown = json.loads((tmp_path / "results" / "results.json").read_text())
    assert shown["output"] == "cell 1 ('while a <b: pass')"
    assert shown["output_format"] == shown["test_output_format"] == "text"


def test_every_coded_question_has_a_model_answer_to_swap_in():
    for master in masters.read_folder():
        for question in master.questions:
            assert question.written or bundles.model(question)["names"], master.name
