"""Very small runs on made-up images. As a script, it saves the samples that the format lacks.

A sample is a zip of two run folders: a finished one, and one with work of each kind half done.
"""

import shutil
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import haiku as hk
import numpy as np

from helpers import data, experiments
from helpers._core import files as _files
from helpers._core import progress as _progress
from helpers.experiments import Fit, Settings, Splits
from helpers.posteriors import MFV, SGD, SGHMC, DistGP, Laplace

SETTINGS = Settings(
    experiment="digits",
    scale="sample",
    network="mlp",
    width=1.0,
    fits=(
        Fit(SGD(epochs=3, batch_size=20), seeds=(1, 2)),
        Fit(MFV(epochs=3, step_size=0.01, batch_size=20, draws=2), from_sgd=True),
        Fit(SGHMC(epochs=3, step_size=1e-4, batch_size=20), from_sgd=True),
        Fit(Laplace(draws=2), from_sgd=True),
    ),
    n_cal=10,
    alphas=(0.2,),
    splits=(Splits(3),),
)
# The same call, after the upgrade steps that the changelog gives for version 1's defaults.
OLD_DEFAULTS = (
    {},
    {"scale_step_size": None, "validate_every": 10},
    {"keep_adapting": True, "burn_in_epochs": 0},
    {"prior_precision": 1.0, "link": "probit"},
)
DISTGP = replace(SETTINGS, fits=(Fit(DistGP(epochs=3, batch_size=20, contrast=0.5)),))
HALFWAY = [
    "manifest.json",
    "checkpoints/*/fit.json",
    "checkpoints/sgd-default-1/result.npz",
    "checkpoints/*/checkpoint.npz",
    "samples/epoch-0000[12].npz",
    "predictions/sgd-default-1.sums.npz",
    "cache/*",
]


def network(x, is_training):
    h = hk.Linear(4, with_bias=False)(hk.Flatten()(x))
    return hk.Linear(3)(hk.BatchNorm(True, True, 0.9)(h, is_training))


@contextmanager
def made_up_images(side):
    images = np.random.RandomState(0).randint(0, 256, (100, side, side, 1)).astype(np.uint8)
    examples = data.Examples(images, images[:, 1, 1, 0].astype(np.int64) // 86)
    dataset = data.Dataset(
        name="made-up images",
        train=examples.take(slice(60)),
        validation=examples.take(slice(60, 80)),
        test=examples.take(slice(80, 100)),
        classes=3,
        origin="noise",
        checksums={},
    )
    with patch.object(data, "load_digits", lambda: dataset):
        yield


def five_methods(out, settings=SETTINGS):
    with (
        made_up_images(4),
        patch.object(experiments.catalogue, "build_network", lambda *_: network),
    ):
        return experiments.run(settings, out)


def five_methods_of_version_1(out):
    pairs = zip(SETTINGS.fits, OLD_DEFAULTS, strict=True)
    fits = [replace(fit, method=replace(fit.method, **old)) for fit, old in pairs]
    return five_methods(out, replace(SETTINGS, fits=fits))


def distgp(out):
    with made_up_images(12):
        return experiments.run(DISTGP, out)


def save_sample(suffix, run, halfway):
    """Run, and keep beside the result the second version of each file that matches `halfway`."""
    name = Path(__file__).with_name(f"version-{_files.FORMAT_VERSION}{suffix}")
    if name.with_suffix(".zip").exists():  # a released format's sample must never change
        return
    rename, written = Path.replace, {}

    def remember(source, target):
        written.setdefault(target.relative_to(root / "finished"), []).append(source.read_bytes())
        return rename(source, target)

    with tempfile.TemporaryDirectory() as folder, patch.object(_progress, "_LONGEST_GAP", 0):
        root = Path(folder)
        with patch.object(Path, "replace", remember):
            run(root / "finished")
        for path, versions in written.items():
            if any(path.match(pattern) for pattern in halfway):
                (root / "unfinished" / path).parent.mkdir(parents=True, exist_ok=True)
                (root / "unfinished" / path).write_bytes(versions[:2][-1])
        shutil.make_archive(str(name), "zip", folder)


if __name__ == "__main__":
    save_sample("", five_methods, HALFWAY)
