"""The branches of the reproduction chapters that building the book never takes."""

import shutil
import sys
from dataclasses import replace
from types import SimpleNamespace

import chapters
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import ship_pretrained
import ship_run
from published import publish_cifar10, publish_organs
from tiny import ONE_EPOCH

from helpers import data, experiments, networks, plots, results
from helpers.experiments import Splits

# The stand-in data sets are too small to calibrate at alpha = 0.01.
pytestmark = pytest.mark.filterwarnings("ignore:.*calibration:UserWarning")
SMALL = {"network": "mlp", "width": 0.05, "fits": ONE_EPOCH, "n_cal": 20, "splits": (Splits(3),)}


def use_as_the_books(settings, monkeypatch):
    fields = {k: v for k, v in vars(settings).items() if k not in ("experiment", "scale")}
    scales = experiments.catalogue.EXPERIMENTS[settings.experiment].scales
    monkeypatch.setitem(scales, settings.scale, fields)


@pytest.fixture
def execute(monkeypatch, tmp_path):
    """Run a chapter as on Colab, with switches turned on. Return its names and figures' titles."""
    drive = SimpleNamespace(mount=lambda path: (tmp_path / "drive").mkdir(exist_ok=True))
    monkeypatch.setitem(sys.modules, "google.colab", SimpleNamespace(drive=drive))
    monkeypatch.chdir(tmp_path)

    def execute(chapter, *switches, edits=()):
        names, titles = {}, []
        monkeypatch.setattr(
            plt, "show", lambda: (titles.append(plt.gcf().get_suptitle()), plt.close())
        )
        notebook = chapters.with_checks(chapters.NOTEBOOKS / f"{chapter}.ipynb")
        cells = [cell for cell in notebook.cells if not cell.id.startswith("solution")]
        code = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
        for switch in switches:
            code = code.replace(f"{switch} = False", f"{switch} = True")
        for old, new in edits:
            assert old in code
            code = code.replace(old, new)
        with plt.rc_context(), pd.option_context("display.float_format", None):
            exec(code.replace("/content", str(tmp_path)), names)
        return names, titles

    return execute


def test_the_organs_are_downloaded_on_request_and_shown_once_shipped(
    execute, server, monkeypatch, tmp_path
):
    publish_organs(server, monkeypatch)
    settings = replace(experiments.settings("medmnist"), **SMALL)
    use_as_the_books(settings, monkeypatch)
    # Figures of a hundred panels each are slow.
    monkeypatch.setattr(plots, "each_shift", lambda *_, **__: None)
    others = tuple(name for name in results.SHIPPED_RUNS if name != "medmnist")
    monkeypatch.setattr(results, "SHIPPED_RUNS", others)
    names, titles = execute("replication_report", "DOWNLOAD")
    organs = names["sagittal"]
    assert organs.folder.is_relative_to(tmp_path / "drive")
    assert sum(organs.caption in title for title in titles) == 1
    assert names["organ_claims"].caption == "We have not run this experiment."
    assert list(names["organ_claims"].columns) == ["Claim", "The paper's"]

    shipped = tmp_path / "shipped"
    for name in others:
        shutil.copytree(results.folder.SHIPPED / name, shipped / name)
    settings = replace(settings, scale="laptop")  # a quick run gets no verdicts
    use_as_the_books(settings, monkeypatch)
    organs = experiments.run(settings, tmp_path / "laptop", progress=False)
    ship_run.ship(organs, settings, shipped / "medmnist")
    assert not (tmp_path / "data").exists()
    shutil.rmtree(tmp_path / "drive/MyDrive/bayes-conformal/data")
    monkeypatch.setattr(results.folder, "SHIPPED", shipped)
    for module in results, results.folder:
        monkeypatch.setattr(module, "SHIPPED_RUNS", (*others, "medmnist"))
    names, titles = execute("replication_report")
    assert names["sagittal"].folder == shipped / "medmnist"
    assert sum(organs.caption in title for title in titles) == 1
    assert organs.caption in names["organ_claims"].caption
    assert "not run" not in names["organ_claims"].to_html()


@pytest.mark.usefixtures("at_chance")
def test_cifar10_is_launched_on_drive_and_redrawn(execute, server, monkeypatch, tmp_path):
    publish_cifar10(server, monkeypatch)
    settings = replace(experiments.settings("cifar10", "colab"), **SMALL)
    use_as_the_books(settings, monkeypatch)
    # Figures of a hundred panels each are slow.
    monkeypatch.setattr(plots, "each_shift", lambda *_, caption, **__: plt.suptitle(caption))
    names, titles = execute("12_cifar10_c", "LAUNCH_ON_COLAB")
    assert names["run"].folder.is_relative_to(tmp_path / "drive")
    assert data.is_present("cifar10", data_dir=tmp_path / "drive/MyDrive/bayes-conformal/data")
    assert names["source"] == "a CIFAR-10 image"
    assert server.requests == ["cifar"]
    assert sum("colab scale" in title for title in titles) == 7


def test_the_last_layers_are_fitted_on_drive_and_shipped(execute, monkeypatch, tmp_path):
    def examples(seed):
        rng, y = np.random.default_rng(seed), np.arange(200) % 3
        pixels = rng.integers(150, size=(200, 1, 1, 3)) + 60 * np.eye(3)[y, None, None]
        return data.Examples(np.tile(np.uint8(pixels), (1, 8, 8, 1)), y)

    def apply(params, state, key, x, *, features):
        assert features
        return x[:, 0, 0] / 255, state

    whole = SimpleNamespace(train=examples(0), validation=examples(1), test=examples(2))
    for loader in "load_cifar10", "load_medmnist":
        monkeypatch.setattr(data, loader, lambda *_: whole)
    stand_in = SimpleNamespace(apply=apply), {}, {}
    monkeypatch.setattr(networks, "pretrained", lambda *_, side: stand_in)
    edits = [
        ("4000, 1000, 3000, 2000, 1000", "100, 100, 100, 100, 50"),
        ("4, 100, 300, 200", "2, 20, 10, 4"),
        ("draws=100", "draws=2"),
    ]
    names, titles = execute("21_pretrained", "LAUNCH_ON_COLAB", edits=edits)
    assert "100 training images" in titles[0]
    assert (names["closeness"]["accuracy", "clean"] > 0.45).all()
    run = names["runs"]["OrganAMNIST"]
    assert run.folder.is_relative_to(tmp_path / "drive")

    ship_pretrained.ship(run, tmp_path / "shipped")
    kept = results.load(tmp_path / "shipped")
    assert kept.coverage.equals(run.coverage)
    others = {p.method: p for p in kept.predictions() if p.dataset == "other_scans"}
    assert sorted(others) == sorted(names["METHODS"])
    for method, p in others.items():
        full = names["shifted"]["OrganAMNIST", method]
        np.testing.assert_allclose(p.probs, full.probs, rtol=0.01)
        np.testing.assert_array_equal(p.labels, full.labels)
