"""The findings in words: first the advice, with lines that carry it out, then the whole report."""

from collections.abc import Iterator
from operator import itemgetter

import numpy as np

from ..conformal.thresholds import least_points
from . import findings
from .findings import DOWN, FALSE_ALARMS, FALSE_FLAGS, FOLDS, OVER, SCORES, UNDER, UP, Findings
from .rendering import Block, Code, Plot, Section

Step = tuple[str, str | None]  # what to do and why, and the line that does it

COMMAND = "bayes-conformal sets"
_point = itemgetter(*findings.RATES)
_HEADINGS = {OVER: "credible sets under-cover", UNDER: "credible sets over-cover"}
_MOST_CLASSES = 20  # in a table; the JSON and the CSV have them all


def _per_cent(rate: float | None) -> str:
    """Write a rate to a tenth of a per cent, but never round it up to 100%.

    >>> _per_cent(0.9512), _per_cent(0.9998), _per_cent(None)
    ('95.1%', '>99.9%', '-')
    """
    return "-" if rate is None else ">99.9%" if 0.9995 <= rate < 1 else f"{rate:.1%}"


def _target(alpha: float) -> str:
    """Write 1 - alpha in full.

    >>> _target(0.05), _target(0.0001)
    ('95%', '99.99%')
    """
    return f"{100 * (1 - alpha):.10g}%"


def _interval(figures: Findings) -> str:
    return " to ".join(map(_per_cent, _point(figures)[1:]))


def _threshold(tau: float | None) -> str:
    """Write a threshold so that its distance from 1, which is what matters, keeps its figures.

    >>> _threshold(0.87654321), _threshold(1 - 2**-20), _threshold(None)
    ('0.876543', '1 - 9.54e-07', 'infinite')
    """
    if tau is None:
        return "infinite"
    return f"1 - {1 - tau:.3g}" if 0.9999 < tau < 1 else f"{tau:.6g}"


def _code(start: str, union: bool = False, by_class: bool = False) -> str:
    """Complete a line that makes sets, from its start: the command, or the call of `calibrate`."""
    if start.startswith(COMMAND):
        return start + " --include-credible" * union + " --by-class" * by_class
    fitted = f"conformal.by_class({start})" if by_class else start
    return f"{fitted}.predict(new_probs{', include_credible=True' * union})"


def _sizes(found: Findings, kind: str, other: str = "cred") -> str:
    size, base = (found["sets"][each]["size"] for each in (kind, other))
    return f"{size:.2f} labels per set, against {base:.2f} for {other} ({size - base:+.2f})"


def _empty(figures: Findings) -> str:
    """Write the share of empty sets, but never round it down to 0.

    >>> [_empty({"empty": share}) for share in (0, 0.0001, 0.25)]
    ['0.0%', '<0.1%', '25.0%']
    """
    return "<0.1%" if 0 < figures["empty"] < 0.0005 else _per_cent(figures["empty"])


def _choice(found: Findings) -> tuple[str, str]:
    thr, goal, needed = found["sets"]["thr"], _target(found["alpha"]), least_points(found["alpha"])
    if thr["threshold"] in (None, 1):
        action = (
            "Save unrounded probabilities, raise alpha, or improve the model before you "
            "conformalise. Too many rows give their true class a probability of 0, or next to it"
            if thr["threshold"]
            else f"Label more rows before you conformalise. A guarantee of {goal} needs at least "
            f"{needed:,}, and there are {found['n']:,}"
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
    reason = (
        f"Credible sets cover more than {goal}. Conformal sets aim at just {goal}, so under shift "
        "they may cover less than credible sets do."
        if found["verdict"] == UNDER
        else f"These rows do not show whether credible sets reach {goal}."
    )
    is_cred = thr["certain"] and thr["direction"] == DOWN  # the union adds nothing to cred
    return "union", (
        f"Use the union of the thr and credible sets, if your data may shift. {reason} With no "
        f"shift, the union is guaranteed to cover {goal} on average. It never covers less than "
        "cred. "
        + "Here it is simply the credible set. " * is_cred
        + f"Its mean size is {_sizes(found, 'union', 'thr' if is_cred else 'cred')}."
    )


def _neglected(found: Findings, kind: str) -> str:
    """Name the classes that this set fails, allowing for how many are tested."""
    rows = [row for row in found["sets"][kind]["by_class"] if row["count"]]
    coverage, counts = ([row[key] for row in rows] for key in ("coverage", "count"))
    _, high = findings.clopper_pearson(coverage, counts, 0.05 / len(rows))
    short = [rows[i] for i in np.argsort(coverage) if high[i] < 1 - found["alpha"]]
    named = ", ".join(f"{_per_cent(row['coverage'])} of {row['class']!r}" for row in short[:3])
    more = f", and too little of {len(short) - 3:,} more classes" * (len(short) > 3)
    return named and f" {kind} covers only {named}{more}."


def _remedy(found: Findings, each: Findings, kind: str, start: str) -> Iterator[Step]:
    """Say what to do about a shifted file, if this set misses the target there or may do."""
    alpha = found["alpha"]
    name, n, figures, needed = each["source"], each["n"], each["sets"][kind], least_points(alpha)
    empty = f", and {_empty(figures)} of its sets are empty" * (figures["empty"] > 0)
    there = f"where {kind} covers only {_per_cent(figures['coverage'])}{empty}."
    is_short = each["accuracy"] is not None and figures["coverage_high"] < 1 - alpha
    if each["accuracy"] is None and each["warning"]:
        yield f"Label some rows of {name}. It seems shifted, so its coverage is unknown.", None
    elif is_short and n < needed:
        few = f"Its {n:,} are too few to recalibrate on: that needs at least {needed:,}."
        yield f"Label more rows like those of {name}, {there} {few}", None
    elif is_short:
        sizes = f"{each['recalibrated_size']:.2f} labels per set, against {figures['size']:.2f}"
        rough = f" {n:,} rows give a rough threshold, so label more if you can." * (n < 5 * needed)
        gain = f"On such rows thr then reaches the target on average, at {sizes} for {kind} now."
        gain += " Those sets hold every class." * (each["recalibrated_size"] == found["classes"])
        yield f"Recalibrate on {name}, {there} {gain}{rough}", _code(start)


def recommend(found: Findings, start: str, *shifted: str) -> Findings:
    """Choose a kind of set and say what to do, given the start of `_code` for each source."""
    (kind, text), thr, needed = _choice(found), found["sets"]["thr"], least_points(found["alpha"])
    steps: list[Step] = [(text, None if kind == "cred" else _code(start, kind == "union"))]
    alone = _neglected(found, "thr") if (is_union := kind == "union") else ""
    if is_union:
        text = f"Use thr alone, if your data will not shift, at {thr['size']:.2f} labels per set."
        text += f" {_empty(thr)} of its sets are empty." * (thr["empty"] > 0)
        text += " It reaches the target on average"
        steps.append((text + ", but not for every class" * bool(alone) + ".", _code(start)))
    short = _neglected(found, kind) + alone
    if short and kind == "cred":
        steps.append((f"Don't rely on cred for every class:{short}", None))
    elif short:
        few = sum(row["count"] < needed for row in thr["by_class"])
        full = f" {few:,} class(es) with under {needed:,} rows will be in every set." * (few > 0)
        text = "Give each class its own threshold, if each must reach the target:"
        steps.append((text + short + full, _code(start, is_union, by_class=True)))
    for each, other in zip(found["shifted"], shifted, strict=True):
        steps += _remedy(found, each, kind, other)
    size, cred = (found["sets"][each]["size"] for each in (kind, "cred"))
    advice = {"set": kind, "size": size, "price": size - cred, "text": " ".join(dict(steps))}
    return advice | {"steps": [{"text": text, "code": code} for text, code in steps]}


def _advice(advice: Findings) -> Iterator[Block]:
    code = ""
    for step in advice.get("steps", [advice]):
        yield step["text"]
        if step.get("code"):
            yield Code(code := step["code"])
    if code.startswith(COMMAND):
        yield "In place of NEW, name a file of the model's predictions for new rows."
    elif code:
        yield (
            "First, from helpers import conformal. It takes probabilities (n, K), not logits, and "
            "labels that are column numbers. new_probs holds the model's predictions for new rows."
        )


def _verdict(found: Findings) -> str:
    cred, goal, needed = found["sets"]["cred"], _target(found["alpha"]), found["rows_to_decide"]
    relation = {OVER: "lies below", UNDER: "lies above"}.get(found["verdict"], "includes")
    rows = "At this coverage no number of rows would give a verdict."
    if relation != "includes":
        rows = (
            f"At this coverage a verdict takes at least {needed:,} rows. Scemama and Kapusta call "
            f'such a model "{found["verdict"]}", whatever its mean confidence is.'
        )
    elif needed:
        rows = (
            f"At this coverage {needed:,} rows would decide it, but only about half of new samples "
            "of that size would give a verdict, so collect more."
        )
    return (
        f"Credible sets (cred) take the most probable classes until their total exceeds {goal}. "
        f"Their coverage, the share of rows whose set holds the true class, is "
        f"{_per_cent(cred['coverage'])}. Its exact 95% interval, {_interval(cred)}, {relation} the "
        f"target of {goal}. {rows}"
    )


def _sets(found: Findings) -> Iterator[Block]:
    sets, rows = found["sets"], [["Set", "Coverage", "Empty", "Size", "Size - cred's", "Threshold"]]
    for kind, each in sets.items():
        shown = _threshold(each["threshold"]) if kind in SCORES else "-"
        growth = "-" if kind == "cred" else f"{each['size'] - sets['cred']['size']:+.2f}"
        rates = _per_cent(each["coverage"]), _empty(each)
        rows.append([kind, *rates, f"{each['size']:.2f}", growth, shown])
    yield rows
    yield (
        "Empty is the share of sets with no label, which always miss. Size is the mean number of "
        "labels in a set. thr and aps are conformal sets. thr keeps each class whose probability "
        "is at least 1 minus its threshold. aps adds classes, the most probable first, until their "
        "total reaches its threshold, and a random number decides on the last. The union holds "
        "every class of thr or cred. Thresholds and sizes are from all the rows. For coverage and "
        f"empty sets, the rows are split into {FOLDS} parts, and each part is tested with a "
        "threshold from the others."
    )
    coverages = [(kind, {kind: _point(each)}) for kind, each in sets.items()]
    yield Plot("Coverage, with 95% intervals", coverages, 1 - found["alpha"])
    yield Plot("Mean set size (labels)", [(k, {k: [s["size"]] * 3}) for k, s in sets.items()])


def _direction(found: Findings, score: str) -> str:
    direction, goal = found["sets"][score]["direction"], _target(found["alpha"])
    if found["sets"][score]["certain"]:
        why = {
            DOWN: f"at most {1 - found['alpha']:.10g}, so each of its sets lies inside the "
            "credible set. It cannot cover more",
            UP: "so high that each of its sets holds the whole credible set. It cannot cover less",
        }[direction]
        text = f"{score}: {direction}, for certain. Its threshold is {why} than cred, on any data."
        rule = findings.papers_rule(found["sets"]["cred"]["coverage"], found["alpha"])
        return text + (direction == UP and rule == DOWN) * (
            f" That holds although cred covers more than {goal} of these rows, which usually means "
            f"down: a threshold must cover more than {goal} of them too, above all if they are few."
        )
    if direction not in (UP, DOWN):
        return f"{score}: undecided. Credible sets cover exactly {goal} of these rows."
    side, effect = ("less", "raises") if direction == UP else ("more", "lowers")
    is_close = found["verdict"] not in (OVER, UNDER)
    return (
        f"{score}: {direction}, but only as a tendency. Credible sets cover {side} than {goal} of "
        f"these rows, and conformalising then usually {effect} coverage under shift. Some shifts "
        "may go the other way."
    ) + " The verdict is undecided, so other rows could reverse this direction." * is_close


def _by_class(found: Findings) -> Iterator[Block]:
    tables = {kind: each["by_class"] for kind, each in found["sets"].items()}
    thr, shown = tables["thr"], list(range(found["classes"]))
    if len(shown) > _MOST_CLASSES:
        seen = sorted((row["coverage"], k) for k, row in enumerate(thr) if row["count"])
        shown = [k for _, k in seen[:_MOST_CLASSES]]
        yield (
            f"The {len(shown)} of {len(thr):,} classes that thr covers least. Being picked for "
            "that, they look worse than they are. The JSON and the CSV have every class."
        )
    rows, points = [["Class", "Rows", *tables]], []
    for k in shown:
        name, count = thr[k]["class"], thr[k]["count"]
        rows.append([name, f"{count:,}", *(_per_cent(t[k]["coverage"]) for t in tables.values())])
        if count:
            points.append((name, {kind: _point(tables[kind][k]) for kind in ("cred", *SCORES)}))
    yield rows
    yield Plot("Coverage by true class, with 95% intervals", points, 1 - found["alpha"])


def _by_size(sets: Findings) -> Iterator[Block]:
    cells: dict[tuple[int, int], dict[str, str]] = {}
    for kind, each in sets.items():
        for row in each["by_size"]:
            bin_ = cells.setdefault((row["size_from"], row["size_to"]), dict.fromkeys(sets, "-"))
            bin_[kind] = f"{_per_cent(row['coverage'])} ({row['count']:,})"
    rows = [[f"{a}" if a == b else f"{a}-{b}", *cells[a, b].values()] for a, b in sorted(cells)]
    yield [["Size", *sets], *rows]
    yield "The number of rows is in brackets. An empty set always misses, and a full one covers."


def _warning(found: Findings, each: Findings) -> str:
    p = "p<0.001" if each["p_value"] < 0.001 else f"p={each['p_value']:.2g}"
    figures = (
        f"The mean top probability is {_per_cent(each['confidence'])}, against "
        f"{_per_cent(found['confidence'])} in calibration. {each['flagged']:,} of {each['n']:,} "
        "rows are flagged for unusually high entropy (evenly spread probabilities), by a rule "
        f"under which at most {FALSE_FLAGS:.0%} of flags are false, on average."
    )
    if not each["warning"]:
        limit = "That does not rule one out: coverage can fall while the outputs stay the same."
        return f"No sign of shift in the model's outputs ({p}). {limit} {figures}"
    tests = {"p_entropy": "their entropy", "p_classes": "which class comes first"}
    changed = " and in ".join(what for key, what in tests.items() if 2 * each[key] <= FALSE_ALARMS)
    differ = f"The predictions differ from those in calibration in {changed} ({p})."
    return f"Warning: these data seem shifted. {differ} {figures}"


def _shifted(found: Findings, each: Findings) -> Iterator[Block]:
    rows = [["Set", "Coverage", "95% interval", "Empty", "Size"]]
    for kind, s in each["sets"].items():
        rows.append([kind, _per_cent(s["coverage"]), _interval(s), _empty(s), f"{s['size']:.2f}"])
    yield _warning(found, each)
    if each["accuracy"] is None:
        yield "There are no labels, so the coverage is unknown. But an empty set always misses."
        yield [[row[0], *row[3:]] for row in rows]
        return
    copies = (
        f" {each['copies']:,} row(s) match a calibration row, perhaps by chance. In case it is "
        "the same example, each was tested with a threshold set without that row."
    )
    yield f"Accuracy is {_per_cent(each['accuracy'])}." + copies * bool(each["copies"])
    yield rows
    points = [(kind, {kind: _point(figures)}) for kind, figures in each["sets"].items()]
    yield Plot("Coverage obtained, with 95% intervals", points, 1 - found["alpha"])


def sections(found: Findings) -> list[Section]:
    """Write the report. The first section is its title."""
    overview = (
        f"{found['n']:,} rows, {found['classes']:,} classes, accuracy "
        f"{_per_cent(found['accuracy'])}, alpha = {found['alpha']:g}. The audit assumes that the "
        "model was neither trained nor tuned on these rows."
    )
    return [
        (f"Audit of {found['source']}", [overview]),
        (f"Verdict: {_HEADINGS.get(found['verdict'], 'undecided')}", [_verdict(found)]),
        ("Recommendation", [*_advice(found["recommendation"])]),
        ("Sets, with no shift", [*_sets(found)]),
        ("Coverage under shift, compared with cred", [_direction(found, s) for s in SCORES]),
        ("Coverage by class", [*_by_class(found)]),
        ("Coverage by set size", [*_by_size(found["sets"])]),
        *((f"Shifted data: {s['source']}", [*_shifted(found, s)]) for s in found["shifted"]),
        *([("Notes", found["notes"])] if found["notes"] else []),
    ]
