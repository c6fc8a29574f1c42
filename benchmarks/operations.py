"""Say where the time of AlexNet's SGD step goes on a CPU, by JAX's own profiler.

Usage: python -m benchmarks.operations
"""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import jax

from .ours import sgd_steps

STEPS = 50
# The compiler's names for the work that it hands to a library: the products, and a few sums.
_PRODUCTS = "dot", "ynn_fusion"
# These operations only hold others, whose time would be counted twice.
_CONTAINERS = "while", "call", "conditional"


def nanoseconds(step: Callable[[], object]) -> Counter[str]:
    """Return the time of each of the compiler's operations, summed over `STEPS` calls."""
    with TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            for _ in range(STEPS):
                step()
        (path,) = Path(folder).rglob("*.xplane.pb")
        profile = jax.profiler.ProfileData.from_file(str(path))
    events = (event for plane in profile.planes for line in plane.lines for event in line.events)
    totals: Counter[str] = Counter()
    for event in events:
        if "hlo_op" in dict(event.stats) and not event.name.startswith(_CONTAINERS):
            totals[event.name] += event.duration_ns
    return totals


def share_of_products(totals: Counter[str]) -> float:
    """Return the share of the operations' time that went to matrix products."""
    in_products = sum(time for name, time in totals.items() if name.startswith(_PRODUCTS))
    return in_products / totals.total()


if __name__ == "__main__":
    for width in 0.25, 1.0:
        totals = nanoseconds(sgd_steps(width).run)
        print(f"Width {width}: matrix products take {share_of_products(totals):.0%} of the time.")
        for name, time in totals.most_common(10):
            print(f"  {time / totals.total():5.1%}  {name}")
