"""Time our code and its peers on the same work, check that they agree, and print a table."""

import argparse
import os
import platform
import re
import statistics
import sys
from importlib import metadata
from pathlib import Path

import numpy as np

from .cases import CASES, Case
from .harness import Measured, measure, ratios

TABLE = Path(__file__).parents[1] / "book" / "_static" / "benchmarks.txt"
_HEAD = """\
| Work | Beside | Ours | Theirs | Ratio (range) | Target | Peak GB: ours, theirs |
|---|---|--:|--:|--:|---|--:|"""
_LIBRARIES = "jax dm-haiku numpy torch blackjax laplace-torch MAPIE torchcp scikit-image"


def difference(case: Case, ours: Measured, peer: Measured) -> np.ndarray:
    """Return the largest difference between the answers, or in each of their columns."""
    if np.shape(ours.answer) != np.shape(peer.answer):
        return np.array(np.inf)
    largest = np.abs(ours.answer - peer.answer).reshape(-1, np.size(case.tolerance)).max(axis=0)
    return largest / np.max(np.abs(peer.answer)) if case.is_relative else largest


def _duration(seconds: float) -> str:
    number, unit = (1000 * seconds, "ms") if seconds < 1 else (seconds, "s")
    return f"{number:,.0f} {unit}" if number >= 100 else f"{number:.3g} {unit}"


def row(case: Case, ours: Measured, peer: Measured) -> str:
    """Return a line of the table."""
    (ratio, low, high), seconds = ratios(ours, peer), statistics.median(ours.seconds)
    targets = {}
    if case.ratio:
        targets[f"{case.ratio:.2g}×"] = ratio >= case.ratio
    if case.seconds:
        targets[f"{case.seconds:g} s"] = seconds < case.seconds
    if case.memory:
        targets[f"{case.memory / 1e9:g} GB"] = ours.memory < case.memory
    digits = 2 if ratio < 10 else 0
    spread = f" ({low:.{digits}f}–{high:.{digits}f})" if case.turns > 1 else ""
    cells = [
        case.work,
        case.peer_name,
        _duration(seconds),
        _duration(statistics.median(peer.seconds)),
        f"**{ratio:.{digits}f}×**{spread}",
        ", ".join(name if met else f"{name}: **missed**" for name, met in targets.items()),
        ""
        if case.ours.function == "other.start"
        else f"{ours.memory / 1e9:.1f}, {peer.memory / 1e9:.1f}",
    ]
    return f"| {' | '.join(cells)} |"


def _machine() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    cpu = name[1] if name else platform.machine()
    versions = ", ".join(f"{each} {metadata.version(each)}" for each in _LIBRARIES.split())
    return (
        f"{os.cpu_count()} cores of {cpu}, {platform.system()}, "
        f"no GPU in use. Python {platform.python_version()}, {versions}."
    )


def main() -> None:
    """Run the chosen cases. Answers that disagree are an error; a missed target is not."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the rows that have one of these")
    parser.add_argument("--write", action="store_true", help="replace the table in the book")
    arguments = parser.parse_args()
    words = [word.lower() for word in arguments.words or [""]]
    cases = [c for c in CASES if any(word in f"{c.work} {c.peer_name}".lower() for word in words)]
    if not cases or (arguments.write and cases != CASES):
        parser.error("No row has those words." if not cases else "--write needs every row.")
    os.environ.update(JAX_PLATFORMS="cpu", BAYES_CONFORMAL_PATH="cpu")

    lines, wrong = [_HEAD], []
    print(_HEAD, flush=True)
    for case in cases:
        ours, peer = measure(case.ours, case.peer, case.turns)
        lines.append(row(case, ours, peer))
        print(lines[-1], flush=True)
        apart = difference(case, ours, peer)
        print(f"  answers differ by {apart}; allowed {case.tolerance}", file=sys.stderr)
        if not (apart <= case.tolerance).all():  # so NaN fails too
            wrong.append(f"{case.work}, beside {case.peer_name}")
    print(f"\n{_machine()}")
    if wrong:
        sys.exit(f"The answers disagree: {'; '.join(wrong)}.")
    if arguments.write:
        TABLE.write_text("\n".join([*lines, "", _machine(), ""]), encoding="utf-8")


if __name__ == "__main__":
    main()
