"""Corruptions, and the time that the package takes to start."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from helpers import data

from . import per_image
from .harness import Work

_CHECKED, _ALL = 200, 10_000


def corruptions(is_batched: bool, without: str | None = None) -> Work:
    """Corrupt CIFAR-10's test set in every way. The loop does 200 images, scaled up.

    The loop's answer is its worst disagreement with ours, as a fraction of what is allowed.
    """
    clean = data.load_cifar10().test.images
    cases = [(name, s) for name in data.CORRUPTIONS if name != without for s in range(1, 6)]
    corrupt, x = (data.corrupt, clean) if is_batched else (per_image.corrupt, clean[:_CHECKED])

    def run() -> None:
        for case in cases:
            corrupt(x, *case)

    def disagreement(name: str, severity: int) -> float:
        both = data.corrupt(x, name, severity), per_image.corrupt(x, name, severity)
        return per_image.disagreement(*both, x, name) / per_image.TOLERANCE

    worst = 0.0 if is_batched else max(disagreement(*case) for case in cases)
    return Work(run, np.array(worst), _ALL / len(x))


def start(what: str) -> Work:
    """Start a new Python that imports a module, or prints the help. The answer: did JAX load?"""
    script = str(Path(sys.executable).with_name("bayes-conformal"))
    arguments = [script, "--help"] if what == "help" else ["-c", f"import {what}"]

    def run(*flags: str) -> str:
        command = [sys.executable, *flags, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stderr

    return Work(run, np.array(float("jax" in run("-X", "importtime"))))
