"""The claims of the paper's sections 3, 6.1 and 6.2, in our words.

Where the paper's words are loose, the regions at the top are our reading of them.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, product
from typing import NamedTuple

from helpers.results.estimates import MISSING, Estimate
from studies.evidence import Case, Evidence
from studies.judging import NEGATIVE, POSITIVE, Region, Share, share

ALWAYS = Region(1, 1)
USUALLY = Region(0.5 + 1e-9, 1)
ON_TARGET = 0.01  # a coverage this near to 1 - alpha
SIMILAR = {"coverage": Region(-0.05, 0.05), "size": Region(-0.5, 0.5)}
WIDELY = Region(1, math.inf)  # the difference of two mean sizes, in labels

ALPHAS = 0.05, 0.01
CONFORMAL = "thr", "aps"
PLAIN = "sgd", "ens"
SAMPLED = "mfv", "sghmc"
# What the paper says of each method's credible sets, at each of ALPHAS. Its word for a model that
# under-covers is "overconfident", and for one that over-covers, "underconfident".
CIFAR10_DIAGNOSES = {
    "sgd": ("under-covers", "under-covers"),
    "ens": ("is on target", "under-covers"),
    "mfv": ("over-covers", "over-covers"),
    "sghmc": ("over-covers", "over-covers"),
    "laplace": ("over-covers", "over-covers"),
}
ORGAN_DIAGNOSES = {
    "sgd": ("under-covers", "under-covers"),
    "ens": ("over-covers", "under-covers"),
    "mfv": ("over-covers", "over-covers"),
    "sghmc": ("over-covers", "over-covers"),
}


class Claim(NamedTuple):
    """A statement, the figure that tests it, and where that figure must lie."""

    topic: str
    text: str
    unit: str  # of the figure
    figure: Estimate | Share
    region: Region
    printed: float = math.nan  # a figure that the paper gives in prose only


def about(x: float) -> Region:
    """Read "about x" as within a quarter of x."""
    return Region(x - abs(x) / 4, x + abs(x) / 4)


def argument(
    text: str, how_often: Region, gaps: Iterable[Estimate], region: Region = POSITIVE
) -> Claim:
    """Claim that these differences are ALWAYS or USUALLY in the region, where they are known."""
    known = [gap for gap in gaps if not math.isnan(gap.value)]
    return Claim("argument", text, "share", share(known, region), how_often)


def remark(
    text: str, how_often: Region, gaps: Iterable[Estimate], region: Region = POSITIVE
) -> Claim:
    """Claim that these differences are ALWAYS or USUALLY in the region. All must be known."""
    return Claim("remark", text, "share", share(gaps, region), how_often)


def leads_of_the_largest(evidence: Evidence, place: str) -> Iterator[Estimate]:
    """Yield each model's coverage by the kind that is largest at `place`, less the next best."""
    kinds = ["cred", *evidence.kinds]
    for method, alpha in evidence.models():
        sizes = {kind: evidence.size(method, alpha, kind, place).value for kind in kinds}
        if not evidence.kinds or any(map(math.isnan, sizes.values())):
            yield MISSING
            continue
        by_size = sorted(kinds, key=sizes.get)
        *others, largest = [evidence.coverage(method, alpha, kind) for kind in by_size]
        yield largest - max(others, key=lambda coverage: coverage.value)


def growth_carried_over(evidence: Evidence, case: Case) -> Estimate:
    """Return the growth under shift, counted as positive if it has its sign before the shift."""
    before = evidence.growth(*case).value
    after = evidence.growth(*case, "shifted")
    if math.isnan(before):
        return MISSING
    return after if before > 0 else Estimate(0) - after


def section_3(evidence: Evidence) -> Iterator[Claim]:
    """Yield the general argument, which any run can test, on whichever sets and shifts it has."""
    cases = evidence.cases()
    under = [case for case in cases if evidence.diagnosis(case) == "under-covers"]
    over = [case for case in cases if evidence.diagnosis(case) == "over-covers"]

    text = "Conformal sets meet their target on clean data, up to the noise of their splits"
    yield argument(text, ALWAYS, [evidence.spare_coverage(*case) for case in cases])
    text = "If cred under-covers, conformal sets are the larger on the calibration images"
    yield argument(text, ALWAYS, [evidence.growth(*case) for case in under])
    text = "If cred over-covers, conformal sets are the smaller on the calibration images"
    yield argument(text, ALWAYS, [evidence.growth(*case) for case in over], NEGATIVE)
    text = "The kind of set that is larger on the calibration images tends to stay so under shift"
    yield argument(text, USUALLY, [growth_carried_over(evidence, case) for case in cases])
    text = "If cred under-covers, conformalising tends to raise coverage under shift"
    yield argument(text, USUALLY, [evidence.gain(*case) for case in under])
    text = "If cred over-covers, conformalising tends to lower coverage under shift"
    yield argument(text, USUALLY, [evidence.gain(*case) for case in over], NEGATIVE)
    text = "The kind of set that is largest on the calibration images tends to cover most"
    yield argument(text, USUALLY, leads_of_the_largest(evidence, "calibration"))


def diagnosis_and_effects(
    evidence: Evidence, method: str, alpha: float, diagnosis: str
) -> Iterator[Claim]:
    """Yield the paper's diagnosis of a method, and the effect that it expects from that."""
    name = f"{method.upper()}, α = {alpha}"
    target = 1 - alpha
    regions = {
        "under-covers": Region(0, target - 1e-9),
        "over-covers": Region(target + 1e-9, 1),
        "is on target": Region(target - ON_TARGET, target + ON_TARGET),
    }
    coverage = evidence.coverage(method, alpha, "cred", "calibration")
    yield Claim("diagnosis", f"{name}: cred {diagnosis}", "coverage", coverage, regions[diagnosis])
    if diagnosis == "is on target":
        return
    verb = "raises" if diagnosis == "under-covers" else "lowers"
    region = POSITIVE if diagnosis == "under-covers" else NEGATIVE
    for kind in CONFORMAL:
        text = f"{name}: {kind} {verb} coverage under shift"
        gain = evidence.gain(method, alpha, kind)
        yield Claim("effect", text, "coverage difference", gain, region)


def leads_of_larger_sets(evidence: Evidence, methods: Sequence[str]) -> Iterator[Estimate]:
    """For each two sets of different methods, yield the larger's coverage less the smaller's."""
    for alpha in ALPHAS:
        cases = [Case(method, alpha, kind) for method in methods for kind in ("cred", *CONFORMAL)]
        cases.sort(key=lambda case: evidence.size(*case).value)
        for smaller, larger in combinations(cases, 2):
            if smaller.method != larger.method:
                yield evidence.coverage(*larger) - evidence.coverage(*smaller)


def of_both_experiments(
    evidence: Evidence, diagnoses: dict[str, tuple[str, str]]
) -> Iterator[Claim]:
    """Yield what the paper says of both its experiments."""
    methods = list(diagnoses)
    for method in methods:
        for alpha, diagnosis in zip(ALPHAS, diagnoses[method], strict=True):
            yield from diagnosis_and_effects(evidence, method, alpha, diagnosis)

    aware = [method for method in methods if method not in PLAIN]
    rivals = [*product(methods, CONFORMAL), *product(PLAIN, ["cred"])]
    gaps = [
        evidence.coverage(method, alpha, "cred") - evidence.coverage(rival, alpha, kind)
        for method, alpha, (rival, kind) in product(aware, ALPHAS, rivals)
    ]
    text = "The uncertainty-aware methods' credible sets generally cover more than any other choice"
    yield remark(text, USUALLY, gaps)
    text = "For one model, the kind of set that is largest under shift covers most"
    yield remark(text, ALWAYS, leads_of_the_largest(evidence, "shifted"))
    text = "For one model, the kind of set that is largest on the calibration images covers most"
    yield remark(text, ALWAYS, leads_of_the_largest(evidence, "calibration"))
    text = "Between models, larger sets usually cover more"
    yield remark(text, USUALLY, leads_of_larger_sets(evidence, methods))


def smaller_yet_better(evidence: Evidence, case: Case, rival: str) -> Iterator[Claim]:
    """Claim that a method's sets are smaller than a rival's under shift, and yet cover more."""
    rivals_case = case._replace(method=rival)
    subject = f"α = {case.alpha}: under shift {case.method.upper()}'s {case.kind} sets"
    text = f"{subject} are smaller than {rival.upper()}'s"
    gap = evidence.size(*case) - evidence.size(*rivals_case)
    yield Claim("remark", text, "size difference", gap, NEGATIVE)
    text = f"{subject} cover more than {rival.upper()}'s"
    gap = evidence.coverage(*case) - evidence.coverage(*rivals_case)
    yield Claim("remark", text, "coverage difference", gap, POSITIVE)


def amounts(evidence: Evidence, case: Case, growth: float, gain: float) -> Iterator[Claim]:
    """Claim that conformalising changes the size and the coverage by about these amounts."""
    subject = f"{case.method.upper()}, α = {case.alpha}: {case.kind}"
    text = f"{subject} changes the size on calibration images by about {growth:+g}"
    yield Claim("remark", text, "size difference", evidence.growth(*case), about(growth))
    text = f"{subject} changes coverage under shift by about {100 * gain:+.0f} points"
    yield Claim("remark", text, "coverage difference", evidence.gain(*case), about(gain), gain)


def section_6_1(evidence: Evidence) -> Iterator[Claim]:
    """Yield the claims about CIFAR-10-C."""
    yield from of_both_experiments(evidence, CIFAR10_DIAGNOSES)

    text = "α = 0.05: the credible sets of MFV, SGHMC and LAPLACE vary widely in size"
    sizes = [evidence.size(method, 0.05, "cred", "calibration") for method in (*SAMPLED, "laplace")]
    sizes.sort(key=lambda size: size.value)
    is_known = not any(math.isnan(size.value) for size in sizes)
    spread = sizes[-1] - sizes[0] if is_known else MISSING
    yield Claim("remark", text, "size difference", spread, WIDELY)

    yield from smaller_yet_better(evidence, Case("mfv", 0.05, "cred"), rival="sghmc")
    yield from amounts(evidence, Case("sghmc", 0.05, "thr"), growth=-1, gain=-0.2)
    yield from amounts(evidence, Case("mfv", 0.05, "thr"), growth=-1, gain=-0.1)

    gaps = [
        evidence.accuracy(rival) - evidence.accuracy(method)
        for method, rival in product(SAMPLED, [*PLAIN, "laplace"])
    ]
    yield remark("MFV and SGHMC are the least accurate under shift", ALWAYS, gaps)
    gaps = [
        evidence.coverage(method, alpha, "cred") - evidence.coverage(rival, alpha, "cred")
        for method, rival, alpha in product(SAMPLED, PLAIN, ALPHAS)
    ]
    yield remark("MFV's and SGHMC's credible sets cover more than SGD's and ENS's", ALWAYS, gaps)
    gaps = [
        Estimate(10) - evidence.size(method, alpha, "cred")
        for method, alpha in product(SAMPLED, ALPHAS)
    ]
    yield remark("MFV's and SGHMC's credible sets hold fewer than all ten labels", ALWAYS, gaps)

    for name, figure in ("coverage", evidence.coverage), ("size", evidence.size):
        text = f"thr and aps mostly have a similar {name} under shift"
        gaps = [figure(*model, "thr") - figure(*model, "aps") for model in evidence.models()]
        yield remark(text, USUALLY, gaps, SIMILAR[name])
        text = f"α = 0.05: for MFV and SGHMC, thr's {name} is below aps's"
        gaps = [figure(method, 0.05, "aps") - figure(method, 0.05, "thr") for method in SAMPLED]
        yield remark(text, ALWAYS, gaps)

    text = "SGHMC, α = 0.05: thr costs more coverage under the strongest shift than the mildest"
    gap = evidence.gain("sghmc", 0.05, "thr") - evidence.gain("sghmc", 0.05, "thr", "mild")
    yield Claim("remark", text, "coverage difference", gap, NEGATIVE)
    gaps = [Estimate(1 - case.alpha) - evidence.coverage(*case) for case in evidence.cases()]
    yield remark("Under shift, conformal sets miss their target", ALWAYS, gaps)


def section_6_2(evidence: Evidence) -> Iterator[Claim]:
    """Yield the claims about the organ images."""
    yield from of_both_experiments(evidence, ORGAN_DIAGNOSES)
    for figure, verb in (evidence.coverage, "cover more"), (evidence.size, "are larger"):
        text = f"α = 0.01: the aps sets of SGD and ENS {verb} than SGHMC's credible sets"
        gaps = [figure(method, 0.01, "aps") - figure("sghmc", 0.01, "cred") for method in PLAIN]
        yield remark(text, ALWAYS, gaps)
    yield from smaller_yet_better(evidence, Case("mfv", 0.01, "aps"), rival="ens")
    yield from amounts(evidence, Case("sghmc", 0.05, "thr"), growth=-1, gain=-0.21)
    yield from amounts(evidence, Case("sgd", 0.05, "aps"), growth=0.3, gain=0.1)
