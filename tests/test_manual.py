import re
from pathlib import Path

import matplotlib.pyplot as plt

BOOK = Path(__file__).parents[1] / "book"


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (BOOK / "python.md").read_text("utf-8"), re.S):
        exec(block, names)
    assert names["samples"].shape == (100, *names["average"].shape)
    assert "precision=5" in set(names["run"].coverage["variant"])
    assert set(names["at_another_alpha"]["alpha"]) == {0.1}
    plt.close(names["figure"])
