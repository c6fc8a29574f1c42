"""From saved probabilities to tables, and the run folders that hold both. No JAX."""

from .claims import in_words, verdicts
from .evidence import papers_table
from .folder import SHIPPED_RUNS, Run, calibration_table, load, save, shipped
from .outliers import auroc_table, flagged_table
from .predictions import Predictions
from .summary import difference_table, summary_table
from .tables import coverage_table

__all__ = [
    "SHIPPED_RUNS",
    "Predictions",
    "Run",
    "auroc_table",
    "calibration_table",
    "coverage_table",
    "difference_table",
    "flagged_table",
    "in_words",
    "load",
    "papers_table",
    "save",
    "shipped",
    "summary_table",
    "verdicts",
]
