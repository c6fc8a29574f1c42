"""From a master to what is handed out."""

import importlib.util
import json
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile

import pytest
import yaml
from check_site import contents
from nbformat.v4 import new_code_cell

from course.kit import __main__ as kit
from course.kit import bundles, handouts, masters, notebooks, scoring
from tools import colab

URL = "https://github.com/owner/name"


def test_the_published_notebooks_are_up_to_date_and_in_the_book():
    assert list(notebooks.stale(colab.ROOT)) == []
    pages = contents((colab.ROOT / "_toc.yml").read_text("utf-8"))
    index = (colab.ROOT / "book" / "assignments.md").read_text("utf-8")
    for master in masters.read_folder():
        assert f"notebooks/assignments/{master.name}" in pages
        assert f"{master.name}.ipynb" in index


def test_a_changed_master_or_address_makes_them_stale(small, tmp_path):
    master = shutil.copytree(small.parent, tmp_path / "course") / small.name
    shutil.copy(colab.ROOT / "_config.yml", tmp_path)
    folder = tmp_path / notebooks.PUBLISHED
    folder.mkdir(parents=True)
    for change in (
        lambda: None,
        lambda: master.write_text(small.read_text().replace("## Add", "## Sum")),
        lambda: colab.write_address(tmp_path, colab.Address(URL, "term")),
        (folder / "09_gone.ipynb").touch,
    ):
        change()
        with pytest.raises(ValueError, match="is out of date"):
            kit.publish(False, tmp_path)
        kit.publish(True, tmp_path)
        kit.publish(False, tmp_path)
    (published,) = folder.iterdir()
    assert "owner/name/blob/term/notebooks/assignments/01_small.ipynb" in published.read_text()


def test_a_private_folder_and_a_cohort(small, tmp_path):
    kit.main(["build", f"--masters={small.parent}", "--cohort=7", f"--out={tmp_path}"])
    folder = tmp_path / "cohort-7" / "01_small"
    student, solution = (scoring.notebook(folder, k).cells for k in ("student", "solution"))
    for secret in "x + COHORT", "Says why":
        assert secret in masters.joined(solution)
        assert secret not in masters.joined(student)
    assert "the_seed_is_added" not in masters.joined(student + solution)
    assert "COHORT = 7" in masters.joined(student)
    assert "## Question 2: Why?\n\n*Derivation, 4 points.*" in masters.joined(student)

    tests, names = scoring.bundled(folder)["q1"], scoring.run(solution)
    assert scoring.score(tests, names).score == 3
    assert scoring.score(tests, names, "COHORT = 0\nadd = lambda x: x + COHORT").score == 1

    with zipfile.ZipFile(folder / "autograder.zip") as bundle:
        assert {"setup.sh", "run_autograder", "files/helpers/__init__.py"} < {*bundle.namelist()}
        needs = yaml.safe_load(bundle.read("environment.yml"))["dependencies"][-1]["pip"]
    assert any(line.startswith("numpyro==") for line in needs)
    assert not any("bayes" in line for line in needs)  # it is on no index


def test_a_cohorts_notebook_has_no_button_to_the_public_one(small):
    notebook = notebooks.derive(masters.read(small, 7), colab.Address(URL, "main"))
    assert "colab.research" not in json.dumps(notebook)
    assert f'ADDRESS = "{URL}"' in masters.joined(notebook.cells)


@pytest.fixture
def start_checks(small, tmp_path, monkeypatch):
    """Run the notebook's checks cell, alone in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.delenv("COLAB_RELEASE_TAG", raising=False)

    def start():
        cells = notebooks.derive(masters.read(small), colab.Address("", "main")).cells
        names = {}
        exec(masters.tagged(cells, notebooks.IGNORE)[0].source, names)
        return names["grader"]

    return start


def test_students_check_their_work_with_the_public_tests(start_checks):
    grader = start_checks()
    assert grader.check("q1", {"add": lambda x: x + 99}).passed_all
    assert "Start from x." in grader.check("q1", {"add": lambda x: 0}).summary()
    assert "add has no value yet" in grader.check("q1", {}).summary()


def test_only_on_colab_does_it_install_otter(start_checks, monkeypatch):
    calls = []

    def pip(command, **_):
        calls.append(command)
        return subprocess.CompletedProcess(command, 0)

    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: None if n == "otter" else find(n))
    monkeypatch.setattr(subprocess, "run", pip)
    with pytest.raises(ImportError, match="%pip install"):
        start_checks()
    assert calls == []
    monkeypatch.setitem(sys.modules, "google.colab", sys)
    monkeypatch.setattr("otter.check.utils.get_ipython", lambda: "google.colab._shell.Shell")
    grader = start_checks()
    assert grader.interpreter.name == "COLAB"
    assert grader.check("q1", {"add": lambda x: x}).passed_all
    assert calls[0][-1] == "otter-grader>=7,<8"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"hidden-tests"', '"hiden-tests"', "has the tag"),
        (' tags=["hidden-tests"]', "", "a test in a cell with no tag"),
        (' tags=["solution"]', "", "a rubric or a test"),
        ("    # END SOLUTION\n", "", "without its partner"),
        ("# BEGIN SOLUTION", "# Begin solution", "without its partner"),
        ('"derive"', '"essay"', "is of the kind"),
        ("- (4)", "- 4:", "q2 has no points"),
        ('"public-tests"', '"hidden-tests"', "needs a solution and public tests"),
        ("COHORT = 0", "SEED = 0", "COHORT = 0"),
        ("## Why?", "Why?", "## heading"),
        ("# A small", "A small", "# title"),
    ],
)
def test_a_malformed_master_is_refused(small, old, new, message):
    small.write_text(small.read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        masters.read(small)


def test_bad_options_get_one_message(tmp_path):
    with pytest.raises(SystemExit, match="holds no master"):
        kit.main(["build", f"--masters={tmp_path}"])
    with pytest.raises(SystemExit, match="The cohort is -1"):
        kit.main(["build", "--cohort=-1", f"--out={tmp_path}"])
    with zipfile.ZipFile(tmp_path / "later.zip", "w") as bundle:
        bundle.writestr(bundles.SCHEME, json.dumps({"format_version": bundles.FORMAT_VERSION + 1}))
    with pytest.raises(ValueError, match="later version"):
        bundles.read_scheme(tmp_path / "later.zip")


def test_what_an_assignment_imports_reaches_its_set_up_cell_and_its_bundle(small, tmp_path):
    master = masters.read(small)
    master.opening.append(new_code_cell("import arviz as az"))
    handouts.write(master, colab.Address("", "main"), tmp_path)
    student = notebooks.derive(master, colab.Address("", "main")).cells
    assert 'ALSO = {"arviz": "arviz>=0.22"}' in masters.joined(student)
    with zipfile.ZipFile(tmp_path / "autograder.zip") as bundle:
        needs = yaml.safe_load(bundle.read("environment.yml"))["dependencies"][-1]["pip"]
    assert any(line.startswith("arviz==") for line in needs)


def test_a_bundle_carries_only_the_shipped_runs_that_its_assignment_names(handout):
    for name, wanted in ("02_split_conformal", {"cifar10"}), ("04_sghmc", set()):
        with zipfile.ZipFile(handout(name) / "autograder.zip") as bundle:
            assert set(re.findall(r"shipped/runs/([\w-]+)/", " ".join(bundle.namelist()))) == wanted
