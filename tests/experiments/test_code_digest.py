"""An edit to a user's function is noticed, and an unchanged function is known again."""

import os
import subprocess
import sys

import jax
import pytest

from helpers._core.code import code_digest

CELL = """
import dataclasses, functools, numpy as np
@dataclasses.dataclass(slots=True)
class Options:
    floor: float
    @property
    def cap(self):
        return 9
OPTIONS = Options(0.25)
RATE, SHIFT, LINK = 0.1, np.zeros(3), np.tanh
class Scale:
    def __call__(self, p):
        return 2 * p
def helper(p, power=1, then=np.sqrt):
    return then(LINK(p)) ** power + SHIFT
def score(p):
    return Scale()(functools.partial(helper, power=2)(p)) - RATE * np.sin(p) + OPTIONS.floor
"""


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("import data", "# a remark\n\nUNUSED = 1\nimport data", True),
        ("0.25", "0.5", False),
        ("return 9", "return 8", False),
        ("0.1", "0.2", False),
        ("zeros", "ones", False),
        ("2 * p", "3 * p", False),
        ("power + SHIFT", "power - SHIFT", False),
        ("power=2", "power=3", False),
        ("sin", "cos", False),
        ("np.tanh", "np.exp", False),
        ("np.sqrt", "np.log", False),
    ],
)
def test_a_function_is_known_by_its_code_and_all_that_it_reads(old, new, is_same):
    def checksum(cell):
        exec(cell, names := {"__name__": "__main__"})
        return code_digest(names["score"])

    assert (checksum(CELL) == checksum(CELL.replace(old, new))) == is_same


@pytest.mark.parametrize(
    "cell",
    [
        "import mine.tools\ndef f(): return mine.tools.sign()",
        "def f():\n from mine.tools import sign\n return sign()",
        "def f():\n from mine import tools\n return tools.sign()",
    ],
)
def test_a_function_is_known_by_the_users_modules_that_it_calls(cell, tmp_path, monkeypatch):
    def checksum(sign):
        (tmp_path / "mine/tools.py").write_text(f"def sign(): return {sign}")
        exec(cell, names := {"__name__": "__main__"})
        found = code_digest(names["f"])
        for name in "mine", "mine.tools":
            sys.modules.pop(name, None)
        return found

    (tmp_path / "mine").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    assert checksum("1") == checksum("1") != checksum("-1")


def test_random_keys_and_compiled_functions_are_looked_into():
    def reading(value):
        return code_digest(lambda: value)

    assert reading(jax.random.key(0)) == reading(jax.random.key(0)) != reading(jax.random.key(1))
    assert reading(jax.jit(lambda x: x + 1)) != reading(jax.jit(lambda x: x + 2))


PROGRAM = """
import logging, pathlib, sys, threading
import haiku as hk, jax.numpy as jnp, numpy as np, pandas as pd
from helpers import networks, posteriors
from helpers._core.code import code_digest
network = lambda x: hk.Linear(2)(x)
teacher = posteriors.from_weights(network, {"linear": {"w": np.eye(2), "b": np.zeros(2)}})
teacher.predict(np.eye(2))
table = pd.DataFrame({"name": ["a", "b"], "weight": [1.0, 2.0]})
others = [{"a", "b", "c"}, jnp.ones(2), np.random.default_rng(0), pathlib.Path("a"), sys.stderr,
          threading.Lock(), logging.getLogger("mine"), hk.transform(lambda x: hk.Linear(2)(x))]
print(code_digest(lambda: (teacher, table, others, networks.mlp(2), np.sin, jnp.sin)))
"""


def test_an_unchanged_function_has_the_same_checksum_in_a_new_process():
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", PROGRAM], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second
