"""Each row of the table: the work, the contenders, the target, and how close answers must be."""

from typing import NamedTuple

from .harness import Contender as C


class Case(NamedTuple):
    """A comparison. Its targets are met if all of `ratio`, `seconds` and `memory` are."""

    work: str
    peer_name: str
    ours: C
    peer: C
    ratio: float | None  # the least that the peer's time over ours should be
    tolerance: float | tuple[float, ...]  # for differences between the answers, or each column
    is_relative: bool = False  # to the answer's largest entry
    turns: int = 7
    seconds: float | None = None  # the most that ours should take
    memory: float | None = None  # the most bytes that ours should need


LEVEL = 0.95  # "level", to within the noise of a median
_WIDTHS = {"AlexNet 1/4": 0.25, "AlexNet": 1.0}
_GRADIENT = {"tolerance": 2e-3, "is_relative": True}
# bfloat16 has 8 bits of precision, and a rounded pixel can change which one wins its pooling.
_ROUNDED_GRADIENT = {"tolerance": 0.1, "is_relative": True}


def _training() -> list[Case]:
    cases = []
    for name, width in _WIDTHS.items():
        ours, work = C("ours.sgd_steps", width), f"SGD step, {name}"
        plain, torch = C("jax_peers.sgd_steps", width), C("torch_peers.sgd_steps", width)
        reshaping = C("jax_peers.sgd_steps", width, True)
        rounded = C("ours.sgd_steps", width, "bfloat16")
        cases += [
            Case(work, "Haiku and Optax", ours, plain, 1.5 if width < 1 else None, **_GRADIENT),
            Case(work, "Haiku and Optax, pooling by reshape", ours, reshaping, None, **_GRADIENT),
            Case(work, "PyTorch", ours, torch, 1, **_GRADIENT),
            Case(f"{work}, bfloat16", "ours in float32", rounded, ours, None, **_ROUNDED_GRADIENT),
        ]
    for name, width in _WIDTHS.items():
        for method in "mfv", "sghmc":
            ours, sgd = C("ours.steps", method, width), C("ours.steps", "sgd", width, True)
            work = f"{method.upper()} step, {name}"
            cases.append(Case(work, "our SGD step, and the noise", ours, sgd, 0.8, **_GRADIENT))
    work, ours = "SGHMC step, AlexNet 1/4", C("ours.steps", "sghmc", 0.25)
    for peer_name, is_ours in ("BlackJAX", False), ("BlackJAX, given our gradient", True):
        peer = C("jax_peers.blackjax_sghmc", 0.25, is_ours)
        cases.append(
            Case(work, peer_name, ours, peer, LEVEL, turns=7 if is_ours else 3, **_GRADIENT)
        )
    for method in "sgd", "sghmc":
        both = C("ours.steps", method, "our"), C("ours.steps", method, "haiku")
        work = f"{method.upper()} step, ResNet18"
        cases.append(Case(work, "`hk.nets.ResNet18`", *both, 2, turns=3, **_GRADIENT))
    return cases


def _prediction() -> list[Case]:
    both = C("ours.predictions", "our", 512), C("ours.predictions", "haiku", 512)
    cases = [Case("Predict 512, ResNet18", "`hk.nets.ResNet18`", *both, 2, 1e-4, turns=3)]
    for name, width in _WIDTHS.items():
        n = 8000 if width < 1 else 1024
        both = C("ours.predictions", width, n), C("torch_peers.predictions", width, n)
        cases.append(Case(f"Predict {n:,}, {name}", "PyTorch", *both, LEVEL, 1e-4))
    for name, width in _WIDTHS.items():
        n = 5000 if width < 1 else 1024
        both = C("ours.laplace", width, n), C("torch_peers.laplace", width, n)
        work = f"Laplace, fit and predict {n:,}, {name}"
        cases.append(Case(work, "laplace-torch", *both, 2, 1e-4, turns=3))
    return cases


def _sets() -> list[Case]:
    # For coverage and log size. thr must match, but for the odd label within MAPIE's slack of 1e-8.
    # For aps each library draws its own u: allow four standard deviations between our own seeds.
    close = {"thr": (1e-9, 1e-4), "aps": (0.02, 0.17)}
    cases, peers = [], {"MAPIE": "mapie", "TorchCP": "torchcp"}
    for name, peer in peers.items():
        both, tolerance = (C("sets.our_grid"), C("sets.peers_grid", peer)), sum(close.values(), ())
        cases.append(
            Case("The whole grid", f"{name}, scaled", *both, 50, tolerance, turns=3, seconds=60)
        )
    for score, tolerance in close.items():
        work, ours = f"{score} sets, 50,000 × 1,000", C("sets.many_classes", "ours", score, 50_000)
        for name, peer in peers.items():
            theirs = C("sets.many_classes", peer, score, 50_000)
            cases.append(Case(work, name, ours, theirs, 1, tolerance, turns=3, memory=3 * 400e6))
        if score == "aps":  # a tenth of the rows calibrate differently, so the sets are only alike
            tenth = C("sets.many_classes", "ours", score, 5000, 10)
            cases.append(Case(work, "ours on 5,000, times 10", ours, tenth, 10 / 12, (0.02, 0.3)))
    return cases


def _other() -> list[Case]:
    cases = []
    for note, without, target, turns in (
        ("", None, 10, 3),
        (", less zoom blur", "zoom_blur", None, 1),
    ):
        both = C("other.corruptions", True, without), C("other.corruptions", False, without)
        work = f"All corruptions of 10,000{note}"
        cases.append(Case(work, "a per-image loop, scaled", *both, target, 1, turns=turns))
    for work, what in ("`import helpers.conformal`", "helpers.conformal"), ("`--help`", "help"):
        both = C("other.start", what), C("other.start", "numpy")
        cases.append(Case(work, "`import numpy`", *both, None, 0, seconds=0.5))
    return cases


CASES = _training() + _prediction() + _sets() + _other()
