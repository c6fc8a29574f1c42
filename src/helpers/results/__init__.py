"""From saved probabilities to tables, and the run folders that hold both. No JAX."""

from .evaluation import coverage_table
from .folder import Run, load, shipped
from .predictions import Predictions

__all__ = ["Predictions", "Run", "coverage_table", "load", "shipped"]
