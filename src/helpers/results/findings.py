"""What a run found, in sentences that say no more than its intervals allow.

A sign can be clear for the trained models at hand, and yet not for their method, which needs
enough trainings. One training can give only the first kind of finding, so it is never the firmer.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from .estimates import Estimate, exactly
from .predictions import CLEAN
from .summary import Cell, Summary, strongest_cells

Sign = tuple[int, bool]  # 1, -1 or 0 for unclear; and whether it holds only of the models at hand

_DIAGNOSES = {-1: "overconfident", 1: "underconfident", 0: "too close to call"}


def _sign(x: Estimate) -> Sign:
    whole, at_hand = (int(y.low > 0) - int(y.high < 0) for y in (x, x.given_the_models()))
    return at_hand, bool(at_hand) and (x.one_seed or not whole)


def _in_words(sign: Sign, words: dict[int, str]) -> str:
    return words[sign[0]] + "*" * sign[1]


def _listed(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def _clean(cells: Summary, method: str, alpha: float) -> tuple[Estimate, Sign]:
    """Return the credible sets' clean coverage, and its sign against the target."""
    coverage = cells[Cell(method, "cred", alpha, CLEAN, 0)]["coverage"]
    return coverage, _sign(coverage - exactly(1 - alpha))


def _place(cell: Cell) -> str:
    return cell.dataset + f", severity {cell.severity}" * (cell.severity > 1)


def _of_one_method(cells: Summary, method: str, alpha: float) -> Iterator[str]:
    clean, sign = _clean(cells, method, alpha)
    yield (
        f"\n{method}, alpha = {alpha:g}: {_in_words(sign, _DIAGNOSES)}.\n"
        f"  On clean data its credible sets cover {clean.value:.1%} ({max(clean.low, 0):.1%} to "
        f"{min(clean.high, 1):.1%}), against a target of {100 * (1 - alpha):g}%."
    )
    shifted = [c for c in cells if c.severity and (c.method, c.alpha) == (method, alpha)]
    if not shifted:
        yield "  It has no shifted data, so nothing is known of its sets under shift."
    verbs = {1: "raises coverage", -1: "lowers coverage", 0: "does not clearly change coverage"}
    for cell in sorted(shifted, key=lambda c: c.dataset):
        coverage, size, empty = (cells[cell][k].value for k in ("coverage", "size", "empty_rate"))
        if cell.set == "cred":
            covers = f"they cover {coverage:.1%}, with {size:.2f} labels"
            yield f"  Under shift ({_place(cell)}) {covers}."
            continue
        gain = 100 * cells[cell]["difference"]
        yield (
            f"    {cell.set} {_in_words(_sign(gain), verbs)}: {coverage:.1%}, or {gain.value:+.1f} "
            f"points ({gain.low:+.1f} to {gain.high:+.1f}), with {size:.2f} labels"
            + (f"; {empty:.1%} of the sets are empty." if empty >= 0.0005 else ".")
        )


def _grouped(figures: dict[str, Estimate], sentences: dict[int, str]) -> Iterator[str]:
    """Yield a sentence for each sign, listing its methods with their figures in points."""
    methods = defaultdict(list)
    for method, x in figures.items():
        sign, is_at_hand = _sign(x)
        methods[sign].append(f"{method}{'*' * is_at_hand} ({100 * x.value:+.1f})")
    yield from (words.format(_listed(methods[s])) for s, words in sentences.items() if methods[s])


def _at_one_place(cells: Summary, at: Cell) -> Iterator[str]:
    """Say what conformalising did, whether the paper's rule foresaw it, and how the control did."""
    conformal, cred = (
        {c.method: cells[c] for c in cells if c[1:] == (kind, *at[2:])} for kind in (at.set, "cred")
    )
    gains = {method: figures["difference"] for method, figures in conformal.items()}
    verbs = {1: "raised", -1: "lowered", 0: "did not clearly change"}
    yield from _grouped(
        gains, {s: f"Conformalising {v} coverage for {{}}." for s, v in verbs.items()}
    )
    products = {m: _sign(gains[m])[0] * _clean(cells, m, at.alpha)[1][0] for m in gains}
    if clear := [method for method in gains if products[method]]:
        wrong = [method for method in clear if products[method] > 0]
        yield (
            "The paper's rule is that overconfident models gain, and underconfident ones lose. It "
            f"held for {len(clear) - len(wrong)} of the {len(clear)} whose diagnosis and effect "
            "are both clear" + (f", and failed for {_listed(wrong)}." if wrong else ".")
        )

    def span(name: str) -> str:
        values = [figures[name].value for figures in conformal.values()]
        return " to ".join(dict.fromkeys(f"{end(values):.0%}" for end in (min, max)))

    yield f"The {at.set} sets covered {span('coverage')}, and {span('empty_rate')} were empty."
    leads = {m: x["lead"] for m, x in cred.items() if "lead" in x and not x["lead"].is_missing}
    verbs = {1: "more than", -1: "less than", 0: "neither clearly more nor less than"}
    sentence = "The credible sets of {{}} covered {} those of SGD, tempered to the same size."
    yield from _grouped(leads, {sign: sentence.format(verb) for sign, verb in verbs.items()})


def _in_short(cells: Summary) -> Iterator[str]:
    """Sum up the first alpha, and the first kind of conformal set."""
    alpha, diagnoses = next(iter(cells)).alpha, defaultdict(list)
    for method in dict.fromkeys(cell.method for cell in cells):
        sign, is_at_hand = _clean(cells, method, alpha)[1]
        diagnoses[sign].append(method + "*" * is_at_hand)
    yield f"\nIn short, for a target of {100 * (1 - alpha):g}% coverage, with changes in points:"
    for sign, methods in sorted(diagnoses.items()):
        yield f"  {_DIAGNOSES[sign].capitalize()} on clean data: {_listed(methods)}."
    shifted = [c for c in cells if c.severity and c.alpha == alpha and c.set != "cred"]
    for at in {_place(c): c for c in shifted if c.set == shifted[0].set}.values():
        yield f"  Under shift ({_place(at)}), with {at.set} in place of cred:"
        yield from (f"    {sentence}" for sentence in _at_one_place(cells, at))


def findings(cells: Summary) -> Iterator[str]:
    """Yield each method's finding, and last the whole run's."""
    cells = {cell: cells[cell] for cell in strongest_cells(cells)}
    yield "\nFindings, with 95% intervals. Sizes are means. Each shift is at its highest severity."
    yield "A * marks what holds of the trained models here, which are too few to judge the method."
    for method, alpha in dict.fromkeys((cell.method, cell.alpha) for cell in cells):
        yield from _of_one_method(cells, method, alpha)
    yield from _in_short(cells)
