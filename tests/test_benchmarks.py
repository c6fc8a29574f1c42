"""The benchmarks' own machinery. Nothing here asserts a speed."""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks import __main__ as table
from benchmarks import harness, jax_peers, operations, ours
from benchmarks.cases import Case
from benchmarks.gpu import __main__ as gpu_check
from benchmarks.gpu import parts, report
from benchmarks.harness import Contender, Measured


def test_a_row_takes_the_median_ratio_and_says_what_was_missed():
    case = Case("Work", "peer", Contender("a.b"), Contender("a.c"), 4, 0, seconds=5, memory=1e9)
    row = table.row(case, Measured([1, 2, 4], 0, 2e9), Measured([3, 20, 4], 0, 1e9))
    assert "| 2 s | 4 s | **3.00×** (1.00–10.00) | 4×: **missed**, 5 s, 1 GB: **missed** |" in row


def test_the_profile_tells_products_from_other_work():
    x = jnp.ones((200, 200))

    def share(function):
        compiled = jax.jit(function)
        totals = operations.nanoseconds(lambda: compiled(x).block_until_ready())
        return operations.share_of_products(totals)

    assert share(lambda x: x @ x) == 1
    assert share(jnp.flip) == 0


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


def script(name, code, seconds=60):
    return parts.Part(name, ("-c", code), seconds)


def test_the_gpu_check_refuses_a_cpu(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setattr(sys, "argv", ["gpu", "--out", str(tmp_path / "report.md")])
    with pytest.raises(SystemExit, match=r"(?s)JAX sees no GPU.*--rehearse"):
        gpu_check.main()
    assert not (tmp_path / "report.md").exists()


def test_the_gpu_check_goes_on_after_a_failure_and_a_hang(tmp_path, monkeypatch):
    def timing(seconds):
        results = {"step, 1": seconds, "first call, 1": 7}
        return f"from benchmarks.gpu.parts import publish; publish({results})"

    def run_without_jax(part, *others):
        if part.name == "Machine":
            return parts.Outcome(parts.PASSED)
        return parts.run(part, *others)

    timings = [script("SGD step", f"{timing(0.002)}; 1 / 0"), script(report.PEER, timing(0.003))]
    hang = script("Tests", "import time; time.sleep(600)", seconds=0.5)
    monkeypatch.setattr(gpu_check, "run", run_without_jax)
    monkeypatch.setattr(gpu_check, "timing_parts", lambda *_: timings)
    monkeypatch.setattr(gpu_check, "tests_part", lambda *_: hang)
    monkeypatch.setattr(gpu_check, "chapter_parts", lambda *_: [script("Chapter", "pass")])
    monkeypatch.setattr(sys, "argv", ["gpu", "--rehearse", "--out", str(tmp_path / "report.md")])
    with pytest.raises(SystemExit, match="Some parts failed"):
        gpu_check.main()
    text = (tmp_path / "report.md").read_text("utf-8")
    assert "It says nothing about a GPU" in text
    assert "| SGD step | failed |" in text
    assert "ZeroDivisionError" in text
    assert "| SGD step | 1 | 2.00 | 1.50× | 7.0 |" in text
    assert "| Tests | ran out of time |" in text
    assert "| Chapter | passed |" in text


def test_the_deadline_stops_one_part_and_begins_no_other():
    slow = script("Slow", "import time; time.sleep(600)", seconds=600)
    deadline = time.monotonic() + 0.5
    assert parts.run(slow, deadline, {}).status == parts.OUT_OF_TIME
    assert parts.run(slow, deadline, {}).status == parts.NOT_BEGUN


def test_the_gpu_check_finds_its_tests_and_the_chapters_that_train():
    assert all((parts.ROOT / name).exists() for name in gpu_check.TEST_FILES)
    names = " ".join(part.name for part in gpu_check.chapter_parts(False, 600))
    assert all(word in names for word in ("primer", "ensembles", "sghmc", "deep_gps", "distgp"))
    assert not any(word in names for word in ("calibration", "cifar10", "replication"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f'File "{parts.ROOT}/tests/a.py", line 3', 'File "tests/a.py", line 3'),
        ('File "/mnt/Ada L/env/lib/site-packages/jax/api.py"', 'File "jax/api.py"'),
        ("../../ada/env/lib/site-packages/jax/api.py:9: in f", "jax/api.py:9: in f"),
        ("No file '/Users/Ada Lovelace/thesis/x.npz'", "No file '<path>'"),
        ("/tmp/pytest-of-ada/run: full", "<path>: full"),
        ("ada on node7.uni.example, or node7", "<name> on <name>, or <name>"),
        ("with abc12 and a-long-value", "with <variable> and <variable>"),
        ("from https://me:word@proxy.example/x by a@b.example", "from <address> by <address>"),
        ("adam: loss = n / b * f(x)/2 at step 1", "adam: loss = n / b * f(x)/2 at step 1"),
    ],
)
def test_the_report_holds_nothing_private(text, expected, monkeypatch):
    monkeypatch.setenv("HOME", "/Users/Ada Lovelace")
    monkeypatch.setenv("LOGNAME", "ada")
    monkeypatch.setenv("HUB_TOKEN", "abc12")
    monkeypatch.setenv("ANYTHING", "a-long-value")
    monkeypatch.setattr(report.platform, "node", lambda: "node7.uni.example")
    assert report.excerpt(text) == expected
