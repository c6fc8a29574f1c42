"""The recommendation: which sets to use, and a list of steps with the lines that carry them out."""

from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

from ..conformal.thresholds import least_points
from .findings import DOWN, OVER, UNDER, Findings, clopper_pearson

COMMAND = "bayes-conformal sets"


class Step(NamedTuple):
    """What to do and why, and the line of code that does it."""

    text: str
    code: str | None = None


def per_cent(rate: float | None) -> str:
    """Return a rate to a tenth of a per cent, but never rounded to 0% or to 100%.

    >>> from helpers.audit.advice import per_cent
    >>> per_cent(0.9512), per_cent(0.9998), per_cent(0.0001), per_cent(None)
    ('95.1%', '>99.9%', '<0.1%', '-')
    """
    if rate is None:
        return "-"
    if 0 < rate < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= rate < 1 else f"{rate:.1%}"


def target(found: Findings) -> str:
    """Return 1 - alpha in per cent, with all its digits."""
    return f"{100 * (1 - found['alpha']):.10g}%"


def _code(start: str, union: bool = False, by_class: bool = False) -> str:
    """Complete a line that makes sets, from its start: the command, or the call of `calibrate`."""
    if start.startswith(COMMAND):
        if union:
            start += " --include-credible"
        return f"{start} --by-class" if by_class else start
    if by_class:
        start = f"conformal.by_class({start})"
    return start + (
        ".predict(new_probs, include_credible=True)" if union else ".predict(new_probs)"
    )


def _sizes(found: Findings, kind: str, other: str = "cred") -> str:
    size = found["sets"][kind]["size"]
    base = found["sets"][other]["size"]
    return f"{size:.2f} labels per set, against {base:.2f} for {other} ({size - base:+.2f})"


def _choose_set(found: Findings) -> tuple[str, str]:
    """Return the kind of set to use, and the reason."""
    thr = found["sets"]["thr"]
    goal = target(found)
    if thr["threshold"] in (None, 1):
        action = (
            "Save unrounded probabilities, raise alpha, or improve the model before you "
            "conformalise. Too many rows give their true class a probability of 0, or next to it"
        )
        if thr["threshold"] is None:
            action = (
                f"Label more rows before you conformalise. A guarantee of {goal} needs at least "
                f"{least_points(found['alpha']):,}, and there are {found['n']:,}"
            )
        return "cred", (
            f"{action}, so conformal sets hold every class: {_sizes(found, 'thr')}. Until then "
            "there are only credible sets, with no guarantee."
        )
    if found["verdict"] == OVER:
        return "thr", (
            f"Conformalise, with thr. Credible sets cover less than {goal} even with no shift. "
            f"With no shift, thr is guaranteed to cover {goal} on average. It should cover more "
            f"than cred under shift too. Its mean size is {_sizes(found, 'thr')}."
        )

    reason = f"These rows do not show whether credible sets reach {goal}."
    if found["verdict"] == UNDER:
        reason = (
            f"Credible sets cover more than {goal}. Conformal sets aim at just {goal}, so under "
            "shift they may cover less than credible sets do."
        )
    size = f"Its mean size is {_sizes(found, 'union')}."
    if thr["certain"] and thr["direction"] == DOWN:
        size = (
            f"Here it is simply the credible set. Its mean size is {_sizes(found, 'union', 'thr')}."
        )
    return "union", (
        f"Use the union of the thr and credible sets, if your data may shift. {reason} With no "
        f"shift, the union is guaranteed to cover {goal} on average. It never covers less than "
        f"cred. {size}"
    )


def _neglected_classes(found: Findings, kind: str) -> str:
    """Name the classes for which this set misses the target, with Bonferroni's correction."""
    rows = [row for row in found["sets"][kind]["by_class"] if row["count"]]
    short = []
    for row in sorted(rows, key=itemgetter("coverage")):
        _, high = clopper_pearson(row["coverage"], row["count"], 0.05 / len(rows))
        if high < 1 - found["alpha"]:
            short.append(f"{per_cent(row['coverage'])} of {row['class']!r}")
    if len(short) > 3:
        short[3:] = [f"and too little of {len(short) - 3:,} more classes"]
    return f" {kind} covers only {', '.join(short)}." if short else ""


def _further_steps(found: Findings, kind: str, start: str) -> Iterator[Step]:
    """Offer thr alone in place of the union, and a threshold for each class if one is neglected."""
    thr = found["sets"]["thr"]
    neglected = _neglected_classes(found, kind)
    if kind == "union":
        by_thr = _neglected_classes(found, "thr")
        neglected += by_thr
        text = "Use thr alone, if your data will not shift."
        text += f" It gives {thr['size']:.2f} labels per set."
        if thr["empty"]:
            text += f" {per_cent(thr['empty'])} of its sets are empty."
        text += " It reaches the target on average"
        text += ", but not for every class." if by_thr else "."
        yield Step(text, _code(start))

    if neglected and kind == "cred":
        yield Step(f"Don't rely on cred for every class:{neglected}")
    elif neglected:
        text = f"Give each class its own threshold, if each must reach the target:{neglected}"
        needed = least_points(found["alpha"])
        rare = sum(row["count"] < needed for row in thr["by_class"])
        if rare:
            text += f" {rare:,} class(es) with under {needed:,} rows will be in every set."
        yield Step(text, _code(start, union=kind == "union", by_class=True))


def _steps_for_shift(found: Findings, shifted: Findings, kind: str, start: str) -> Iterator[Step]:
    """Say what to do about a shifted file, if this set misses the target there or may do so."""
    name = shifted["source"]
    figures = shifted["sets"][kind]
    if shifted["accuracy"] is None:
        if shifted["warning"]:
            yield Step(f"Label some rows of {name}. It seems shifted, so its coverage is unknown.")
        return
    if figures["coverage_high"] >= 1 - found["alpha"]:
        return

    where = f"{name}, where {kind} covers only {per_cent(figures['coverage'])}"
    if figures["empty"]:
        where += f", and {per_cent(figures['empty'])} of its sets are empty"
    n = shifted["n"]
    needed = least_points(found["alpha"])
    if n < needed:
        yield Step(
            f"Label more rows like those of {where}. Its {n:,} are too few to recalibrate on: "
            f"that needs at least {needed:,}."
        )
        return
    size = shifted["recalibrated_size"]
    text = (
        f"Recalibrate on {where}. On such rows thr then reaches the target on average, at "
        f"{size:.2f} labels per set, against {figures['size']:.2f} for {kind} now."
    )
    if size == found["classes"]:
        text += " Those sets hold every class."
    if n < 5 * needed:
        text += f" {n:,} rows give a rough threshold, so label more if you can."
    yield Step(text, _code(start))


def recommend(found: Findings, start: str, *shifted_starts: str) -> Findings:
    """Return the recommendation, as the JSON has it.

    Args:
        found: What `examine` returned.
        start: The command, or the call of `calibrate`, that calibrates thr on the clean data.
        shifted_starts: The same for each shifted sample.
    """
    kind, reason = _choose_set(found)
    code = None if kind == "cred" else _code(start, union=kind == "union")
    steps = [Step(reason, code), *_further_steps(found, kind, start)]
    for shifted, shifted_start in zip(found["shifted"], shifted_starts, strict=True):
        steps += _steps_for_shift(found, shifted, kind, shifted_start)
    size = found["sets"][kind]["size"]
    return {
        "set": kind,
        "size": size,
        "price": size - found["sets"]["cred"]["size"],
        "text": " ".join(step.text for step in steps),
        "steps": [step._asdict() for step in steps],
    }
