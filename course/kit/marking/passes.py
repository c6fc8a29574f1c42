"""The two passes over a submission, which run in its kernel.

The first runs it as it is. If a test fails, the second runs it again, and swaps each answer for
the model one as soon as it has been tested. Only "passed" or "failed" leaves the second pass, so
no message can quote a model answer or its results.
"""

import ast
import copy
import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from otter.execute import Checker
from otter.test_files.abstract_test import TestCase, TestCaseResult
from otter.test_files.exception_test import ExceptionTestFile

from .limits import Limit, OutOfTime

Names = dict[str, Any]
RESCUED = "✅ Test case passed, with the model answers to the earlier questions"
NO_ECHO = "It also fails with the model answers to the earlier questions."
HURRIED = "Time ran short, so these marks may be too low. Ask your instructor to check them."
# Seconds before a deadline at which the second pass stops. If it ends Python, the first pass has
# to run again.
RESERVE = 180


def _set_in(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            yield name
        case (
            ast.Name(id=name, ctx=ast.Store())
            | ast.Subscript(value=ast.Name(id=name), ctx=ast.Store())
            | ast.Attribute(value=ast.Name(id=name), attr="append" | "extend" | "update")
        ):
            yield name
        case ast.comprehension():
            pass
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _set_in(child)


def names_set(code: str) -> set[str]:
    """Return the global names that some code defines, assigns or fills in."""
    try:
        return set(_set_in(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError):
        return set()


def _execute(code: str, label: str, names: Names) -> None:
    exec(compile(code, label, "exec"), names)


def _test(
    tests: ExceptionTestFile, case: TestCase, names: Names, run: Callable[..., Any]
) -> tuple[TestCaseResult, BaseException | None]:
    """Run one test, and return its result, with whatever cut it short."""
    alone = copy.copy(tests)
    alone.test_cases = [case]
    number = [c is case for c in tests.test_cases].index(True) + 1
    error = run(f"test {number} of {tests.name}", partial(alone.run, names))
    if error is None:
        return alone.test_case_results[0], None
    message = f"❌ Test case failed\n{type(error).__name__}: {error}"
    return TestCaseResult(case, message, passed=False), error


def _second_pass(
    cells: dict[str, str],
    tests: dict[str, ExceptionTestFile],
    models: dict[str, Any],
    names: Names,
    limit: Limit,
) -> None:
    """Give each failed test another try, and record the outcome in `tests`."""

    def run(step: str, action: Callable[[], object]) -> BaseException | None:
        return limit.run(f"{step}, again", action)

    order = list(models)
    failed = [i for i, question in enumerate(order) if i and not tests[question].passed_all]
    if not failed:
        return
    # An answer is complete after the last cell that sets it, wherever the student put that.
    sets = [names_set(code) for code in cells.values()]
    last = [
        max((i for i, found in enumerate(sets, 1) if found & {*models[q]["names"]}), default=0)
        for q in order
    ]
    done, steps = 0, list(cells.items())
    for i, end in enumerate(accumulate(last[: failed[-1] + 1], max)):
        for label, code in steps[done:end]:
            run(label, partial(_execute, code, label, names))
        done, file, model = end, tests[order[i]], models[order[i]]
        for j, result in enumerate(file.test_case_results):
            if i in failed and not result.passed:
                again, error = _test(file, result.test_case, names, run)
                if isinstance(error, OutOfTime):
                    continue
                passed = again.passed
                message = RESCUED if passed else f"{result.message}\n{NO_ECHO}"
                file.test_case_results[j] = replace(result, passed=passed, message=message)
        solved = dict(names)  # so that the model's working overwrites nothing of the student's
        if run(order[i], partial(_execute, model["code"], "<model>", solved)) is None:
            # A name that a later question asks for again must stay the student's.
            asked_again = {name for q in order[i + 1 :] for name in models[q]["names"]}
            names |= {n: solved[n] for n in model["names"] if n in solved and n not in asked_again}


def mark(
    cells: dict[str, str],
    tests: dict[str, ExceptionTestFile],
    models: dict[str, Any],
    names: Names,
    limit: Limit,
) -> dict[str, list[str]]:
    """Run the cells, fill in the tests' results, and return what was stopped and what failed."""
    ends = [(at, limit.run(at, partial(_execute, code, at, names))) for at, code in cells.items()]
    errors = [
        f"{type(error).__name__} in {label}: {error}"
        for label, error in ends
        if not isinstance(error, OutOfTime | None)
    ]
    for file in tests.values():
        outcomes = [_test(file, case, names, limit.run) for case in file.test_cases]
        file.test_case_results = [result for result, _ in outcomes]
        ends += outcomes
    _second_pass(cells, tests, models, names, replace(limit, deadline=limit.deadline - RESERVE))
    stopped = [str(error) for _, error in ends if isinstance(error, OutOfTime)]
    if limit.hurried:
        stopped.insert(0, HURRIED)
    return {"stopped": list(dict.fromkeys(stopped)), "errors": errors}


def in_kernel(folder: str, shell: Any) -> None:
    """Carry out the plan that `launch` left in a folder, and hand the results to otter."""
    plan = json.loads(Path(folder, "plan.json").read_text("utf-8"))
    paths = sorted(Path("tests").glob("q*.py"), key=lambda path: int(path.stem[1:]))
    tests = {path.stem: ExceptionTestFile.from_file(str(path)) for path in paths}
    cells = {}
    for label, source in plan["cells"].items():
        try:
            cells[label] = shell.transform_cell(source)  # turns %magics into Python
        except Exception:  # compiling it will report the error
            cells[label] = source
    limit = Limit(plan["seconds"], Path(folder, "progress"), plan["fatal"], plan["deadline"])
    before = dict(shell.user_ns)
    shell.user_ns.update(exit=sys.exit, quit=sys.exit)  # IPython's own would end the kernel
    notes = mark(cells, tests, plan["models"], shell.user_ns, limit)
    shell.user_ns.clear()  # otter's last cell needs `open`, which a student may have reused
    shell.user_ns.update(before)
    Checker.get_results()[:] = tests.values()
    Path(folder, "notes.json").write_text(json.dumps(notes), "utf-8")
