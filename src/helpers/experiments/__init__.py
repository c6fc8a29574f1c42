"""The whole comparison, resumably: data and a network go in, and a run folder comes out.

`compare` takes your own data and network. `run(settings("digits", "quick"), "runs/digits")` takes
the book's, and is what the command line does. To change a setting, use `dataclasses.replace`.
"""

from .cluster import submit
from .comparing import compare
from .description import Fit, Settings, Splits
from .estimating import estimate
from .outliers import score_outliers
from .runner import run
from .scales import settings

__all__ = [
    "Fit",
    "Settings",
    "Splits",
    "compare",
    "estimate",
    "run",
    "score_outliers",
    "settings",
    "submit",
]
