"""Install as a reader would, in new environments outside the checkout: `make test-install`.

This takes half an hour or more, and needs a package index, so `make test` leaves it out. To run a
part, pass pytest's -k expression: `make test-install ONLY="02_split or 2025.07"`.
"""

import functools
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import chapters
import colab
import nbformat
import pytest
from check_site import NOISE
from uv import find_uv_bin

from course.kit import edition

CHAPTERS = sorted(path.stem for path in chapters.NOTEBOOKS.glob("*.ipynb"))
RUNTIMES = tomllib.loads(Path(__file__).with_name("colab_runtimes.toml").read_text("utf-8"))
JUPYTER = ["ipykernel", "nbclient", "pip"]  # the least that runs a notebook
ON_COLAB = {"COLAB_RELEASE_TAG": "rehearsal"}
GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
UV = [find_uv_bin(), "--no-python-downloads"]
ENVIRON = dict(os.environ)  # taken before conftest.py drops the proxies, which pip may need

# A network with a convolution and batch norm: on a CPU, and then two seeds at once, as on a GPU.
SMALL_FITS = """
import os
import haiku as hk
import jax
import numpy as np
from helpers import data, posteriors

@hk.transform_with_state
def network(x, is_training=False):
    x = hk.BatchNorm(True, True, 0.9)(hk.Conv2D(4, 5, stride=3)(x), is_training)
    return hk.Linear(10)(hk.Flatten()(jax.nn.relu(x)))

digits = data.load_digits()
train = digits.train.images[::5], digits.train.labels[::5]

def check(fitted):
    for posterior in fitted:
        probs = posterior.predict(digits.test.images[::5])
        assert np.mean(probs.argmax(axis=1) == digits.test.labels[::5]) > 0.5

sgd = posteriors.SGD(epochs=5)
check([posteriors.fit(sgd, network, train, folder="fit", progress=False)])
os.environ["BAYES_CONFORMAL_PATH"] = "accelerator"
starts = posteriors.fit_many(sgd, network, train, seeds=[1, 2], progress=False)
check(starts)
for method in (
    posteriors.MFV(epochs=1, step_size=1e-4, draws=2),
    posteriors.SGHMC(epochs=2, step_size=1e-5),
    posteriors.Laplace(),
):
    check(posteriors.fit_many(method, network, train, seeds=[1, 2], starts=starts, progress=False))
"""
# Each version of filelock has its own idea of a file system without locks.
WITHOUT_LOCKS = """
import errno, pathlib, warnings
from unittest import mock
from helpers._core import files

pathlib.Path(".lock").write_text("1\\nanother-host\\n")
for code in errno.ENOSYS, errno.ENOLCK:
    refusal = mock.patch("fcntl.flock", side_effect=OSError(code, "no locks"))
    with refusal, warnings.catch_warnings(record=True) as caught, files.locked(pathlib.Path()):
        assert "cannot be locked" in str(caught[0].message)
"""


class Reader:
    """A new environment with these packages, an empty working folder, and no data."""

    def __init__(self, home, packages=JUPYTER, python=sys.executable):
        self.folder = home / "work"
        self.folder.mkdir()
        ours = ("PYTHON", "BAYES", "JAX", "XLA", "TQDM")
        self.environ = {k: v for k, v in ENVIRON.items() if not k.startswith(ours)}
        self.environ["PATH"] = f"{home / 'venv' / 'bin'}{os.pathsep}{ENVIRON['PATH']}"
        self.environ["BAYES_CONFORMAL_DATA"] = str(home / "data")
        self.environ["PIP_COMPILE"] = "0"  # most of an installation's time
        self.run(*UV, "venv", "--python", python, home / "venv")
        self.run(*UV, "pip", "install", "--python", home / "venv", *packages)

    def run(self, *command, **variables):
        environ = self.environ | variables
        done = subprocess.run(command, cwd=self.folder, env=environ, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def packages(self):
        return set(self.run("pip", "list", "--format=freeze").split())

    def runs(self, notebook, **variables):
        """Run a notebook alone, fail on any warning, and return its outputs."""
        path = self.folder / "notebook.ipynb"
        nbformat.write(notebook, path)
        self.run("jupyter-execute", "--inplace", "--timeout=1800", path, **variables)
        cells = nbformat.read(path, as_version=4).cells
        outputs = [output for cell in cells for output in cell.get("outputs", [])]
        noise = [
            output.text
            for output in outputs
            if output.get("name") == "stderr" or NOISE.search(output.get("text", ""))
        ]
        # Matplotlib says so once on a slow machine, whatever the notebook.
        noise = [text for text in noise if not re.fullmatch(r".*font cache.*\n", text)]
        assert not noise, f"The notebook warns: {''.join(noise)}"
        where = self.run("python", "-c", "import helpers; print(helpers.__file__)")
        assert where.startswith(str(self.folder.parent / "venv"))
        return outputs

    def runs_chapter(self, name, notebooks=chapters.NOTEBOOKS, **variables):
        notebook = nbformat.read(notebooks / f"{name}.ipynb", as_version=4)
        notebook.cells += map(nbformat.v4.new_code_cell, chapters.solutions(notebook))
        outputs = self.runs(notebook, **variables)
        assert any("image/png" in output.get("data", {}) for output in outputs)


def of_cells(*sources):
    return nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"]
    subprocess.run(build, cwd=colab.ROOT, check=True)
    return folder / colab.wheel_name()


@pytest.fixture(scope="module")
def reader_for(wheel, tmp_path_factory):
    """Chapters whose set-up cells install the same things share an environment."""

    @functools.cache
    def reader(needs):
        new = Reader(tmp_path_factory.mktemp("reader"))
        shutil.copy(wheel, new.folder)
        return new

    return reader


@pytest.mark.parametrize("name", CHAPTERS)
def test_a_chapter_runs_with_only_jupyter_and_the_wheel(reader_for, name):
    source = (chapters.NOTEBOOKS / f"{name}.py").read_text("utf-8")
    reader_for(tuple(colab.also_needed(source, name))).runs_chapter(name)


def test_a_warning_fails_a_notebook(reader_for):
    with pytest.raises(AssertionError, match=r"The notebook warns: .*IProgress not found"):
        reader_for(()).runs(of_cells("import warnings; warnings.warn('IProgress not found')"))


def test_the_command_runs_from_the_wheel(wheel, tmp_path):
    reader = Reader(tmp_path, [wheel])
    reader.run("bayes-conformal", "run", "digits", "--out", "digits")
    assert "sghmc" in reader.run("bayes-conformal", "report", "digits").lower()


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_on_colab_nothing_is_upgraded_and_each_method_trains(runtime, wheel, tmp_path):
    versions = dict(RUNTIMES[runtime])
    python = versions.pop("python")
    if subprocess.run([*UV, "python", "find", python], capture_output=True).returncode:
        pytest.skip(f"this runtime has Python {python}, which is not on the PATH")
    reader = Reader(tmp_path, [f"{name}=={version}" for name, version in versions.items()], python)
    shutil.copy(wheel, reader.folder)
    before = reader.packages()

    every_extra = {}
    for name in colab.EXTRAS:
        every_extra |= colab.also_needed("", name)
    set_up = colab.set_up_cell(colab.Address("", "main"), every_extra)
    reader.runs(of_cells(set_up, WITHOUT_LOCKS, SMALL_FITS), **ON_COLAB)
    assert before < reader.packages()
    reader.runs_chapter("02_split_conformal", **ON_COLAB)

    # A package that would need an upgrade is refused, and the message says which.
    too_new = colab.set_up_cell(colab.Address("", "main"), {"absent": "filelock>=4.5"})
    with pytest.raises(AssertionError, match=rf"\(constraint\) filelock=={versions['filelock']}"):
        reader.runs(of_cells(too_new), **ON_COLAB)


def test_on_colab_an_address_installs_its_revision(tmp_path):
    shutil.unpack_archive(edition.write_archive(colab.ROOT, tmp_path), tmp_path)
    project = tmp_path / colab.release()
    address = [f"--url={project.as_uri()}", "--revision=term"]
    for command in (
        [sys.executable, "tools/colab.py", "--write", *address],
        [sys.executable, "tools/check_notebooks.py", "--write"],
        [*GIT, "init", "--quiet"],
        [*GIT, "add", "."],
        [*GIT, "commit", "--quiet", "--message=Begin"],
        [*GIT, "tag", "term"],
    ):
        subprocess.run(command, cwd=project, check=True)
    (project / "src" / "helpers" / "__init__.py").write_text("raise SystemExit('not the tag')")
    subprocess.run([*GIT, "commit", "--quiet", "-am", "Move on"], cwd=project, check=True)
    Reader(tmp_path).runs_chapter("02_split_conformal", project / "notebooks", **ON_COLAB)
