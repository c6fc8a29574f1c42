"""The benchmarks' own machinery. Nothing here asserts a speed."""

import sys

import numpy as np
import pytest

from benchmarks import __main__ as table
from benchmarks import harness, jax_peers, ours
from benchmarks.cases import Case
from benchmarks.harness import Contender, Measured


def test_a_row_takes_the_median_ratio_and_says_what_was_missed():
    case = Case("Work", "peer", Contender("a.b"), Contender("a.c"), 4, 0, seconds=5, memory=1e9)
    row = table.row(case, Measured([1, 2, 4], 0, 2e9), Measured([3, 20, 4], 0, 1e9))
    assert "| 2 s | 4 s | **3.00×** (1.00–10.00) | 4×: **missed**, 5 s, 1 GB: **missed** |" in row


@pytest.mark.parametrize("answer", [np.ones(3) + 1e-3, np.ones(1), np.full(3, np.nan)])
def test_answers_that_disagree_fail_the_run(answer, monkeypatch):
    case = Case("Work", "peer", Contender("a.b"), Contender("a.c"), 1, 1e-4)
    monkeypatch.setattr(table, "CASES", [case])
    monkeypatch.setattr(table, "_machine", str)
    monkeypatch.setattr(table.os, "environ", {})
    monkeypatch.setattr(sys, "argv", ["bench"])
    both = Measured([1], np.ones(3), 1), Measured([1], answer, 1)
    monkeypatch.setattr(table, "measure", lambda *_: both)
    with pytest.raises(SystemExit, match="disagree: Work, beside peer"):
        table.main()


def test_contenders_answer_from_their_own_processes():
    modules = "helpers.conformal", "jax"
    light, heavy = harness.measure(*(Contender("other.start", m) for m in modules), turns=1)
    assert (light.answer, heavy.answer) == (0, 1)  # whether JAX was loaded


def test_three_steps_move_the_weights_as_haiku_and_optax_do():
    mine, theirs = (module.sgd_steps(1 / 16).answer for module in (ours, jax_peers))
    np.testing.assert_allclose(mine, theirs, atol=2e-3 * np.abs(theirs).max())
