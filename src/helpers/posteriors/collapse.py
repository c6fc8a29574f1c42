"""Noticing that a chain has been thrown off the data, though its numbers are all finite."""

from jax import Array

from .._core.backend import History
from .health import LEAST_SKILL, CollapseError, is_at_chance
from .problem import Problem
from .weights import Flat, as_vector


def check_not_collapsed(problem: Problem, history: History, samples: int, prior_rms: float) -> None:
    """Raise a `CollapseError` if the latest samples have lost the chain's skill.

    Args:
        problem: What the chain samples.
        history: Its rows so far. Those of sampled epochs have a `skill`.
        samples: The number of samples that the whole chain will have.
        prior_rms: The weights' root mean square under the prior, at the chain's temperature.
    """
    skills = [row["skill"] for row in history if "skill" in row]
    # One poor sample can be a true draw from a wide posterior, so three in a row are judged.
    count = min(3, samples)
    if len(skills) < count:
        return
    latest = max(skills[-count:])
    best = max(problem.start_skill, *skills)  # so a collapse during the burn-in is seen too
    n = len(problem.trial_rows[0])
    # A chain from random weights may never have had any skill to lose.
    is_thrown_off = False
    if is_at_chance(latest, n):
        usual_rms = max(prior_rms, float(root_mean_square(problem.start.params)))
        is_thrown_off = history[-1]["weight_rms"] > 2 * usual_rms
    if is_thrown_off or has_collapsed(latest, best, n, is_held_out=bool(problem.validation)):
        raise CollapseError(
            f"{problem.label} collapsed: by epoch {len(history)} its skill was "
            f"{max(latest, 0):.2f}, and {max(best, 0):.2f} at its best, where 1 is perfect and "
            "0 is a guess. Make step_size smaller, or leave out cycle_epochs, so that the "
            f"step never jumps up.{problem.advice}"
        )


def has_collapsed(skill: float, best: float, n: int, *, is_held_out: bool) -> bool:
    """Return whether a sample has lost most of the best skill so far, beyond the noise of n rows.

    On training rows a sample may rightly be far worse than the mode, which can memorise them. So
    there it must be at chance.

    >>> from helpers.posteriors.collapse import has_collapsed
    >>> [has_collapsed(skill, 0.7, n=2500, is_held_out=True) for skill in (0.5, 0.1)]
    [False, True]
    >>> has_collapsed(0.1, 0.7, n=2500, is_held_out=False)
    False
    >>> has_collapsed(0.0, 0.7, n=10, is_held_out=True)
    False
    """
    least = best / 2 if is_held_out else LEAST_SKILL
    return skill < least and best - max(skill, 0) > 0.2 + 3 / n**0.5


def root_mean_square(params: Flat) -> Array:
    """Return the typical size of a parameter."""
    return (as_vector(params) ** 2).mean() ** 0.5
