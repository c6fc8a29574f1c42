"""The claims of the paper's sections 3, 6.1 and 6.2, in our words, and a run's verdict on each.

Where the paper's words are loose, the regions at the top are our reading of them.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, product
from typing import Any, NamedTuple

import pandas as pd

from . import evidence
from .estimates import MISSING, Estimate, exactly
from .evidence import NEGATIVE, NOT_RUN, POSITIVE, Evidence, Region, share
from .folder import Run, check_run

ALWAYS: Region = (1, 1)
USUALLY: Region = (0.5 + 1e-9, 1)
ON_TARGET = 0.01  # a coverage this near to 1 - alpha
SIMILAR: dict[str, Region] = {"coverage": (-0.05, 0.05), "size": (-0.5, 0.5)}
WIDELY: Region = (1, math.inf)  # two mean sizes, in labels

CONFORMAL, ALPHAS = ("thr", "aps"), (0.05, 0.01)
PLAIN, SAMPLED = ("sgd", "ens"), ("mfv", "sghmc")
# The paper's label for each method, at each of ALPHAS. It calls a model "overconfident" when its
# credible sets under-cover, and "underconfident" when they over-cover.
_BOTH = {"sgd": ("over", "over"), "mfv": ("under", "under"), "sghmc": ("under", "under")}
_CIFAR10 = {"sgd": _BOTH["sgd"], "ens": ("neither", "over"), **_BOTH, "laplace": ("under", "under")}
_ORGANS = {"sgd": _BOTH["sgd"], "ens": ("under", "over"), **_BOTH}


def about(x: float) -> Region:
    """Read "about x" as within a quarter of x."""
    return x - abs(x) / 4, x + abs(x) / 4


class Claim(NamedTuple):
    """A statement, the figure that tests it, and where that figure must lie."""

    topic: str
    text: str
    unit: str  # of the figure
    figure: Estimate
    region: Region
    printed: float = math.nan  # a figure that the paper gives in prose only


def _remark(text: str, how: Region, gaps: Iterable[Estimate], region: Region = POSITIVE) -> Claim:
    """Claim that these differences are ALWAYS or USUALLY in the region."""
    return Claim("remark", text, "share", share(gaps, region), how)


def _leads_of_the_largest(e: Evidence, place: str) -> Iterator[Estimate]:
    """Yield each model's coverage by the kind that is largest at `place`, less the next best."""
    for model in e.models():
        sizes = {kind: e.size(*model, kind, place).value for kind in ("cred", *e.kinds)}
        *others, largest = (
            e.coverage(*model, kind) for kind in sorted(sizes, key=sizes.__getitem__)
        )
        is_known = others and not math.isnan(sum(sizes.values()))
        yield largest - max(others, key=lambda x: x.value) if is_known else MISSING


def section_3(e: Evidence) -> Iterator[Claim]:
    """Yield the general argument, which any run can test, on whichever sets and shifts it has."""

    def claim(text: str, how: Region, gaps: Iterable[Estimate], region: Region = POSITIVE) -> Claim:
        known = (gap for gap in gaps if not gap.is_missing)
        return Claim("argument", text, "share", share(known, region), how)

    def carried_over(method: str, alpha: float, kind: str) -> Estimate:
        before = e.growth(method, alpha, kind)
        after = e.size(method, alpha, kind) - e.size(method, alpha, "cred")
        return MISSING if before.is_missing else after if before.value > 0 else -after

    over, under = e.cases("over"), e.cases("under")
    text = "Conformal sets meet their target on clean data, up to the noise of their splits"
    yield claim(text, ALWAYS, (e.spare(*case) for case in e.cases()))
    text = "If cred under-covers, conformal sets are the larger on the calibration images"
    yield claim(text, ALWAYS, (e.growth(*case) for case in over))
    text = "If cred over-covers, conformal sets are the smaller on the calibration images"
    yield claim(text, ALWAYS, (-e.growth(*case) for case in under))
    text = "The kind of set that is larger on the calibration images tends to stay so under shift"
    yield claim(text, USUALLY, (carried_over(*case) for case in e.cases()))
    text = "If cred under-covers, conformalising tends to raise coverage under shift"
    yield claim(text, USUALLY, (e.gain(*case) for case in over))
    text = "If cred over-covers, conformalising tends to lower coverage under shift"
    yield claim(text, USUALLY, (-e.gain(*case) for case in under))
    text = "The kind of set that is largest on the calibration images tends to cover most"
    yield claim(text, USUALLY, _leads_of_the_largest(e, "calibration"))


def _by_method(e: Evidence, diagnoses: dict[str, tuple[str, str]]) -> Iterator[Claim]:
    """Yield the paper's diagnosis of each method, and the effect that it expects from that."""
    for method, pair in diagnoses.items():
        for alpha, confident in zip(ALPHAS, pair, strict=True):
            name, target = f"{method.upper()}, α = {alpha}", 1 - alpha
            words, region = {
                "over": ("cred under-covers", (0, target - 1e-9)),
                "under": ("cred over-covers", (target + 1e-9, 1)),
                "neither": ("cred is on target", (target - ON_TARGET, target + ON_TARGET)),
            }[confident]
            coverage = e.confidence(method, alpha)
            yield Claim("diagnosis", f"{name}: {words}", "coverage", coverage, region)
            verb, region = ("raises", POSITIVE) if confident == "over" else ("lowers", NEGATIVE)
            for kind in CONFORMAL if confident != "neither" else ():
                text, gain = (
                    f"{name}: {kind} {verb} coverage under shift",
                    e.gain(method, alpha, kind),
                )
                yield Claim("effect", text, "coverage difference", gain, region)


def _shared_remarks(e: Evidence, methods: Sequence[str]) -> Iterator[Claim]:
    """Yield what the paper says of both its experiments."""
    aware = [method for method in methods if method not in PLAIN]
    rivals = product(aware, ALPHAS, [*product(methods, CONFORMAL), *product(PLAIN, ["cred"])])
    leads = [
        e.coverage(m, a, "cred") - e.coverage(other, a, kind) for m, a, (other, kind) in rivals
    ]
    text = "The uncertainty-aware methods' credible sets generally cover more than any other choice"
    yield _remark(text, USUALLY, leads)
    for place, words in ("shifted", "under shift"), ("calibration", "on the calibration images"):
        text = f"For one model, the kind of set that is largest {words} covers most"
        yield _remark(text, ALWAYS, _leads_of_the_largest(e, place))
    leads = []
    for alpha in ALPHAS:
        cases = sorted(
            product(methods, [alpha], ("cred", *CONFORMAL)), key=lambda c: e.size(*c).value
        )
        leads += [
            e.coverage(*b) - e.coverage(*a) for a, b in combinations(cases, 2) if a[0] != b[0]
        ]
    yield _remark("Between models, larger sets usually cover more", USUALLY, leads)


def _smaller_yet_better(e: Evidence, alpha: float, kind: str, a: str, b: str) -> Iterator[Claim]:
    text = f"α = {alpha}: under shift {a.upper()}'s {kind} sets {{}} than {b.upper()}'s"
    size, coverage = (f(a, alpha, kind) - f(b, alpha, kind) for f in (e.size, e.coverage))
    yield Claim("remark", text.format("are smaller"), "size difference", size, NEGATIVE)
    yield Claim("remark", text.format("cover more"), "coverage difference", coverage, POSITIVE)


def _changes(e: Evidence, method: str, kind: str, labels: float, gain: float) -> Iterator[Claim]:
    case, start = (method, 0.05, kind), f"{method.upper()}, α = 0.05: {kind} changes"
    text = f"{start} the size on calibration images by about {labels:+g}"
    yield Claim("remark", text, "size difference", e.growth(*case), about(labels))
    text = f"{start} coverage under shift by about {100 * gain:+.0f} points"
    yield Claim("remark", text, "coverage difference", e.gain(*case), about(gain), gain)


def section_6_1(e: Evidence) -> Iterator[Claim]:
    """Yield the claims about CIFAR-10-C."""
    yield from _by_method(e, _CIFAR10)
    yield from _shared_remarks(e, list(_CIFAR10))
    sizes = [e.size(method, 0.05, "cred", "calibration") for method in (*SAMPLED, "laplace")]
    sizes.sort(key=lambda size: size.value)
    spread = MISSING if any(size.is_missing for size in sizes) else sizes[-1] - sizes[0]
    text = "α = 0.05: the credible sets of MFV, SGHMC and LAPLACE vary widely in size"
    yield Claim("remark", text, "size difference", spread, WIDELY)
    yield from _smaller_yet_better(e, 0.05, "cred", "mfv", "sghmc")
    yield from _changes(e, "sghmc", "thr", -1, -0.2)
    yield from _changes(e, "mfv", "thr", -1, -0.1)
    gaps = [e.accuracy(other) - e.accuracy(m) for m, other in product(SAMPLED, [*PLAIN, "laplace"])]
    yield _remark("MFV and SGHMC are the least accurate under shift", ALWAYS, gaps)
    pairs = product(SAMPLED, PLAIN, ALPHAS)
    gaps = [e.coverage(m, a, "cred") - e.coverage(other, a, "cred") for m, other, a in pairs]
    yield _remark("MFV's and SGHMC's credible sets cover more than SGD's and ENS's", ALWAYS, gaps)
    gaps = [exactly(10) - e.size(m, a, "cred") for m, a in product(SAMPLED, ALPHAS)]
    yield _remark("MFV's and SGHMC's credible sets hold fewer than all ten labels", ALWAYS, gaps)
    for name, f in ("coverage", e.coverage), ("size", e.size):
        text = f"thr and aps mostly have a similar {name} under shift"
        gaps = [f(*model, "thr") - f(*model, "aps") for model in e.models()]
        yield _remark(text, USUALLY, gaps, SIMILAR[name])
        text = f"α = 0.05: for MFV and SGHMC, thr's {name} is below aps's"
        yield _remark(text, ALWAYS, [f(m, 0.05, "aps") - f(m, 0.05, "thr") for m in SAMPLED])
    text = "SGHMC, α = 0.05: thr costs more coverage under the strongest shift than the mildest"
    cost = e.gain("sghmc", 0.05, "thr") - e.gain("sghmc", 0.05, "thr", "mild")
    yield Claim("remark", text, "coverage difference", cost, NEGATIVE)
    gaps = [exactly(1 - a) - e.coverage(m, a, kind) for m, a, kind in e.cases()]
    yield _remark("Under shift, conformal sets miss their target", ALWAYS, gaps)


def section_6_2(e: Evidence) -> Iterator[Claim]:
    """Yield the claims about the organ images."""
    yield from _by_method(e, _ORGANS)
    yield from _shared_remarks(e, list(_ORGANS))
    for f, verb in (e.coverage, "cover more"), (e.size, "are larger"):
        text = f"α = 0.01: the aps sets of SGD and ENS {verb} than SGHMC's credible sets"
        yield _remark(text, ALWAYS, [f(m, 0.01, "aps") - f("sghmc", 0.01, "cred") for m in PLAIN])
    yield from _smaller_yet_better(e, 0.01, "aps", "mfv", "ens")
    yield from _changes(e, "sghmc", "thr", -1, -0.21)
    yield from _changes(e, "sgd", "aps", 0.3, 0.1)


def verdicts(run: Run) -> pd.DataFrame:
    """Test each claim of the paper's sections 3, 6.1 and 6.2 on a run's default variant.

    A claim says that a figure lies in some region. The `verdict` is "agrees" if our whole interval
    does, "disagrees" if none of it does, "undecided" in between, and "not run" if the run has
    other data or no such case. A `quick` run trains too briefly to test any claim, and a figure
    from a single training decides nothing. "Under shift" means the mean over `summary_table`'s
    shifts, each at its highest severity. Section 3 is tested on every kind of conformal set that
    the run has.

    Args:
        run: From `load` or `shipped`.

    Returns:
        A row for each claim: its `section`, `topic`, and `claim` in our words; the figure's `unit`;
        the `paper`'s figure, or NaN where it printed none; `ours`, from `low` to `high`; the
        `verdict`; and `one_seed`, true if that rests on a model that was trained only once. A claim
        about many comparisons has the unit "share", and `cases` counts them. Its interval runs from
        counting every undecided comparison against the claim, to counting them all for it.
    """
    check_run(run)
    experiment, found = evidence.papers_experiment(run), evidence.from_run(run)
    is_quick = run.manifest["settings"].get("scale") == "quick"
    sections = {"3": section_3, "6.1": section_6_1, "6.2": section_6_2}
    rows = []
    for section, claims in sections.items():
        data = {"6.1": "cifar10", "6.2": "medmnist"}.get(section, experiment)
        ours = found if data == experiment and not is_quick else Evidence({})
        papers = evidence.from_paper(data)
        for claim, theirs in zip(claims(ours), claims(papers), strict=True):
            x = MISSING if claim.figure.is_missing else claim.figure
            paper = claim.printed if theirs.figure.is_missing else theirs.figure.value
            verdict = NOT_RUN if x.is_missing else evidence.judge(x, claim.region)
            figures = paper, x.value, x.low, x.high, x.cases
            rows.append([section, *claim[:3], *figures, verdict, x.one_seed])
    columns = ["section", "topic", "claim", "unit", "paper", "ours", "low", "high", "cases"]
    return pd.DataFrame(rows, columns=[*columns, "verdict", "one_seed"])


def in_words(table: pd.DataFrame) -> pd.DataFrame:
    """Turn `verdicts`' numbers into four columns of text, for people to read."""
    styles = {
        "share": (1, ".0%", ""),
        "coverage": (1, ".1%", ""),
        "coverage difference": (100, "+.1f", " points"),
        "size difference": (1, "+.2f", " labels"),
    }

    def words(row: Any) -> dict[str, str]:
        scale, style, after = styles[row.unit]
        numbers = row.paper, row.ours, row.low, row.high
        paper, ours, low, high = (format(scale * x, style) for x in numbers)
        of = f" of {row.cases}" if row.cases else after
        return {
            "Claim": row.claim,
            "The paper's": "none printed" if math.isnan(row.paper) else paper + after,
            "Ours": "" if row.verdict == NOT_RUN else f"{ours}{of} ({low} to {high})",
            "Verdict": row.verdict + (" (one seed)" if row.one_seed else ""),
        }

    return pd.DataFrame(map(words, table.itertuples()), index=table.index)
