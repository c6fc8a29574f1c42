"""`bayes-conformal audit`, and what it writes."""

import csv
import json
import os
import re
import subprocess
import sys
import time
import tracemalloc
from html.parser import HTMLParser
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from simulate import classifier

from helpers import audit, cli

P, Y = classifier(300, classes=4)
NAMES = ["<script>alert(1)</script>", "=1+1", 'a "b" & \x1b[2Jc', "猫"]
MANUAL = Path(__file__).parents[2] / "book" / "formats.md"


@pytest.fixture
def call(monkeypatch, tmp_path, capsys):
    """Run the command in a folder that has cal.npz, and return its output or its error."""
    monkeypatch.chdir(tmp_path)
    np.savez("cal.npz", probs=P, labels=Y)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["bayes-conformal", "audit", *arguments])
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        out = capsys.readouterr().out
        return stopped.value.code or (json.loads(out) if "--json" in arguments else out)

    return call


def test_the_json(call):
    found = call("cal.npz", "--json", "--alpha", "0.1")
    expected = vars(audit.from_arrays(P, Y, alpha=0.1)) | {"source": "cal.npz"}
    for step in *found["recommendation"]["steps"], *expected["recommendation"]["steps"]:
        del step["code"]  # a command for files, and Python for arrays
    assert found == {"format_version": 1} | expected
    assert (found["n"], found["classes"]) == (300, 4)
    assert call("cal.npz", "--json", "--alpha", "0.001")["sets"]["thr"]["threshold"] is None


def keys(value):
    if isinstance(value, dict):
        return set(value).union(*map(keys, value.values()))
    return set().union(*map(keys, value)) if isinstance(value, list) else set()


def test_the_manual_lists_every_key(call):
    manual = MANUAL.read_text("utf-8")
    found = call("cal.npz", "--shifted", "cal.npz", "--json")
    assert keys(found) <= set(re.findall(r"`(\w+)`", manual))


def test_pairs_of_npy_files(call):
    for name, array in {"p": P, "y": Y[:, None], "a_probs": P, "a_labels": 1.0 * Y}.items():
        np.save(name, array)
    expected = call("cal.npz", "--json")["sets"]
    for files in ["p.npy", "y.npy"], ["a_probs.npy"], ["p.npy", "a_labels.npy"]:
        assert call(*files, "--json")["sets"] == expected
    found = call("cal.npz", "--shifted", "p.npy", "y.npy", "p.npy", "a_probs.npy", "--json")
    assert [each["accuracy"] is None for each in found["shifted"]] == [False, True, False]


@pytest.mark.parametrize(
    "line",
    [
        "cal.npz --shifted a.npz b.npz c.npz",
        "cal.npz --shifted a.npz --shifted b.npz --shifted c.npz",
        "--alpha 0.1 cal.npz --shifted=a.npz b.npz --alpha 0.1 c.npz",
        "--shifted a.npz --shifted b.npz --shifted c.npz cal.npz",
    ],
)
def test_several_shifted_files(call, line):
    for name in "abc":
        np.savez(name, probs=P)
    found = call(*line.split(), "--json")
    assert [each["source"] for each in (found, *found["shifted"])] == [
        f"{name}.npz" for name in ("cal", "a", "b", "c")
    ]


def test_files_that_could_belong_to_either_side_of_the_flag_are_refused(call):
    for name, array in {"probs": P, "labels": Y, "night": P, "y": Y}.items():
        np.save(name, array)
    for line in (
        "probs.npy --shifted night.npy y.npy",
        "cal.npz --shifted night.npy y.npy --shifted probs.npy",
        "--shifted night.npy cal.npz cal.npz",
    ):
        assert "write --shifted before each other file" in call(*line.split())
    for line in (
        "probs.npy --shifted night.npy --shifted y.npy",
        "probs.npy labels.npy --shifted night.npy y.npy",
    ):
        found = call(*line.split(), "--json")
        assert found["shifted"][0]["accuracy"] == found["accuracy"]


def test_mistakes_end_in_one_message_and_touch_nothing(call):
    np.save("probs.npy", P)
    np.save("labels.npy", Y)
    Path("link").symlink_to("cal.npz")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "one of the inputs" in call("cal.npz", "--html", "link")
    assert "one of the inputs" in call("probs.npy", "--csv", "labels.npy")
    assert "one of the inputs" in call("probs.npy", "--shifted", "cal.npz", "--html", "./cal.npz")
    assert call("cal.npz", "--html", ".") == 2
    assert "the same file" in call("cal.npz", "--html", "a", "--csv", "a")
    assert "go after --shifted" in call("cal.npz", "cal.npz")
    assert "alpha is 95" in call("cal.npz", "--alpha", "95", "--html", "a.html")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_outputs_go_through_links_and_into_pipes(call):
    Path("old.html").write_text("old")
    Path("page").symlink_to("old.html")
    Path("new").mkdir()
    Path("table").symlink_to("new/table.csv")
    call("cal.npz", "--html", "page", "--csv", "table")
    assert Path("page").is_symlink()
    assert Path("table").is_symlink()
    assert Path("old.html").read_text("utf-8").startswith("<!doctype")

    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        call("cal.npz", "--csv", "pipe")
        assert reader.read() == Path("new/table.csv").read_bytes()
    assert Path("pipe").is_fifo()
    call("cal.npz", "--csv", "x" * 250)
    assert Path("x" * 250).is_file()


@pytest.mark.parametrize("path", ["cal.npz/a", "loop", "x" * 300])
def test_an_unwritable_path_is_named(call, path):
    Path("loop").symlink_to("loop")
    error = call("cal.npz", "--csv", path)
    assert error.startswith("Error: ")
    assert path in error


def test_no_message_holds_a_control_character(call, capsys):
    name = "a\x1b]0;title\x07\x9b\n"
    np.savez(f"{name}.npz", probs=P)
    for arguments in [name], [f"{name}.npz"], ["cal.npz", "--csv", f"cal.npz/{name}"]:
        error = call(*arguments)
        assert error.isprintable()
        assert r"a\x1b]0;title\x07\x9b\n" in error
    cli.app(["audit", "cal.npz", "--shifted", f"{name}.npz", "--csv", name], standalone_mode=False)
    assert all(line.isprintable() for line in "".join(capsys.readouterr()).split("\n"))


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        RuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 8 bytes."),
        pd.errors.ParserError("Error tokenizing data. C error: out of memory"),
    ],
)
def test_running_out_of_memory_ends_in_one_message(call, monkeypatch, error):
    monkeypatch.setattr(cli, "app", Mock(side_effect=error))
    assert call().startswith("Error: there is not enough memory.")
    monkeypatch.setattr(cli, "app", Mock(side_effect=RuntimeError("a bug")))
    with pytest.raises(RuntimeError, match="a bug"):
        call()


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.texts.append(data)


def test_names_stay_text(call):
    path = "<img src=x>.csv"
    pd.DataFrame(P, columns=NAMES).assign(label=np.array(NAMES)[Y]).to_csv(path)
    out = call(path, "--shifted", path, "--html", "out/a.html", "--csv", "a.csv")
    assert "\x1b" not in out
    assert set(call(path, "--json")["class_names"]) == set(NAMES)

    text = Path("out/a.html").read_text("utf-8")
    page = Page(text)
    assert "svg" in page.tags
    assert not page.tags & {"script", "img", "link"}
    assert not page.attributes & {"src", "href"}
    assert not re.search(r'(url\(|href=")[^#]', text)  # the plots refer only to their own parts
    assert {NAMES[0], "猫", f"Audit of {path}"} <= set(page.texts)

    with Path("a.csv").open(encoding="utf-8-sig") as file:
        rows = {row["class"]: row for row in csv.DictReader(file)}
    assert int(rows["'=1+1"]["count"]) == (Y == 1).sum()


def test_names_are_drawn_whole_and_never_as_formulas():
    names = [f"Tomato___Early_blight_stage_{k}_of_4" for k in range(3)] + [r"$\frac$ and $x$"]
    plot = audit.from_arrays(P, Y, classes=names).to_html().split("Coverage by true class")[-1]
    assert set(names) <= set(Page(plot).texts)


def test_a_notebook_gets_a_fragment_and_many_classes_stay_brief():
    found = audit.from_arrays(*classifier(2000, classes=300))
    assert not Page(found._repr_html_()).tags & {"html", "body", "h1"}
    assert len(str(found).splitlines()) < 120
    assert len(found.to_csv().splitlines()) == 301


@pytest.mark.parametrize(
    ("line", "slow"),
    [
        ("audit a.csv --shifted a.csv --html b", ()),
        ("audit a.npz --csv b", ("matplotlib", "pandas", "scipy.stats")),
        ("sets a.npz a.csv", ("matplotlib", "scipy.stats")),
    ],
)
def test_it_loads_nothing_needless_and_suits_an_ascii_terminal(tmp_path, line, slow):
    pd.DataFrame(P, columns=NAMES).assign(label=Y).to_csv(tmp_path / "a.csv")
    np.savez(tmp_path / "a.npz", probs=P, labels=Y, classes=NAMES)
    code = f"""
import sys
sys.stdout.reconfigure(encoding="ascii")
from helpers.cli import app
app(standalone_mode=False)
assert not sys.modules.keys() & ["jax", *{slow}]
"""
    command = [sys.executable, "-c", code, *line.split()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, cwd=tmp_path)
    if line.startswith("sets"):
        assert "猫" in done.stdout
    else:
        assert "\\u732b" in done.stdout
        assert done.stderr == "Wrote b\n"


def test_a_share_of_a_million_rows_takes_that_share_of_30_seconds_and_2_gb(tmp_path):
    share, path = 1 / 40, tmp_path / "a.csv"
    p, y = classifier(round(10**6 * share), classes=10)
    pd.DataFrame(p).assign(label=y).to_csv(path, sep=";", decimal=",")
    start = time.process_time()
    assert audit.from_files(path).n == len(y)
    assert time.process_time() - start < 30 * share
    tracemalloc.start()
    audit.from_files(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e9 * share
