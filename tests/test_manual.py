import ast
import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

ROOT = Path(__file__).parents[1]


def blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def test_the_readmes_example_is_the_manuals_first_and_is_short():
    assert blocks("README.md") == blocks("book/python.md")[:1]
    assert len(blocks("README.md")[0].splitlines()) <= 20
    methods = ast.parse(blocks("book/python.md")[1]).body[-2:]
    assert [f.name for f in methods if f.end_lineno - f.lineno < 30] == ["swag", "mc_dropout"]


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks("book/python.md"):
        exec(block, names)
    plt.close(names["figure"])
    assert (tmp_path / "coverage.png").exists()
    for run, methods in (names["run"], 5), (names["own"], 3):
        clean = run.coverage.query("severity == 0 and set == 'thr'")
        assert clean["method"].nunique() == methods
        assert clean["accuracy"].min() > 0.8
        np.testing.assert_allclose(clean["coverage"], 1 - clean["alpha"], atol=0.01)
    for method in "swag", "mc_dropout":  # their samples differ
        assert next(names["own"].predictions(method)).mutual_information.mean() > 1e-4
    assert names["samples"].shape == (100, *names["average"].shape)
    np.testing.assert_array_equal(names["loaded"].predict(names["test"].images), names["average"])
    assert "precision=1" in set(names["priors"].coverage["variant"])
    assert set(names["at_another_alpha"]["alpha"]) == {0.1}
    assert set(names["theirs"].coverage["set"]) == {"cred", "aps", "margin"}
