"""What a release's own defaults store. As a script, it saves them, if the format has no sample.

It uses only names that every release has, so `PYTHONPATH` may point at an earlier one.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from formats.sample_run import network
from formats.sample_saved import margin
from simulate import classifier, logistic

from helpers import conformal, experiments, networks, posteriors
from helpers._core.files import FORMAT_VERSION
from helpers.posteriors import MFV, SGD, SGHMC, Laplace

X, Y = logistic(300)
FLAGS = np.uint8(X > 0)
IMAGES = np.random.RandomState(0).randint(0, 256, (300, 4, 4, 1)).astype(np.uint8)
ALEXNET = networks.alexnet(3, width=1 / 64)
PROBS, LABELS = classifier(300, temperature=0.1)
# This row's aps score is the threshold itself, and CPUs differ in the last digit of exp.
PROBS[59, 3] = 2.2499021501354807e-14
# For each saved posterior, its network and its inputs.
POSTERIORS = dict.fromkeys(["sgd", "mfv", "sghmc", "laplace"], (network, X))
POSTERIORS |= {"flags": (network, FLAGS), "alexnet": (ALEXNET, IMAGES)}


def fit_sgd(folder, name="sgd"):
    net, x = POSTERIORS[name]
    return posteriors.fit(SGD(epochs=3), net, (x, Y), folder=folder / name, progress=False)


def compare(out):
    fits = [experiments.Fit(SGD(epochs=9, batch_size=20))]
    options = {"fits": fits, "n_cal": 50, "alphas": [0.2], "scores": [margin], "progress": False}
    shifted = {"far": (3 * X[200:], Y[200:])}
    return experiments.compare(
        network, (X[:200], Y[:200]), (X[200:], Y[200:]), shifted, out, **options
    )


def save_each(folder):
    fitted = {name: fit_sgd(folder, name) for name in ("sgd", "flags", "alexnet")}
    for method in MFV(epochs=3, draws=2), SGHMC(epochs=3), Laplace():
        made = posteriors.fit(method, network, (X, Y), start=fitted["sgd"], progress=False)
        fitted[made.method] = made
    expected = {}
    for name, posterior in fitted.items():
        posterior.save(folder / f"{name}.npz")
        expected[name] = posterior.predict(POSTERIORS[name][1])
    for score in "thr", "aps":
        plain = conformal.calibrate(PROBS, LABELS, 0.1, score, randomise=False)
        for kind in plain, conformal.by_class(plain), conformal.online(plain):
            name = f"{score}-{type(kind).__name__}"
            kind.save(folder / f"{name}.npz")
            expected[name] = kind.predict(PROBS)
    np.savez_compressed(folder / "expected.npz", **expected)
    compare(folder / "compared")


if __name__ == "__main__":
    name = Path(__file__).with_name(f"version-{FORMAT_VERSION}-defaults")
    assert not name.with_suffix(".zip").exists(), "A released format's sample must never change."
    with tempfile.TemporaryDirectory() as folder:
        save_each(Path(folder))
        shutil.make_archive(str(name), "zip", folder)
