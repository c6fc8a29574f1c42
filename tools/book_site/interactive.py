"""Three figures with sliders. Every frame is computed here, and interactive.js only draws it."""

import base64
import html
import io
import itertools
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import to_hex
from numpy.typing import ArrayLike
from scipy import stats
from scipy.special import softmax
from sphinx.application import Sphinx

from helpers import conformal, metrics, plots, posteriors, results, toy

Mark = dict[str, Any]
GREY = "#808080"  # legible on white and on black
TENTHS = {value: f"{value:g}" for value in (0, 0.2, 0.4, 0.6, 0.8, 1)}


class Slider(NamedTuple):
    """A slider's name, the values at its stops, and the value at which it starts."""

    label: str
    values: list[float]
    start: float


class Panel(NamedTuple):
    """A pair of axes. Each runs from its first tick to its last; ticks map values to text."""

    xlabel: str
    xticks: dict[float, str]
    ylabel: str
    yticks: dict[float, str]


class Figure(NamedTuple):
    """`frame` takes a value of each slider, and returns a sentence and each panel's marks."""

    prompt: str
    source: str
    sliders: list[Slider]
    panels: list[Panel]
    frame: Callable[..., tuple[str, list[list[Mark]]]]


def mark(kind: str, x: ArrayLike, y: ArrayLike, colour: str, label: str = "") -> Mark:
    """Describe a "line", a "dashed" one, "dots" or a filled "area"."""
    points = np.column_stack(np.broadcast_arrays(x, y)).astype(float).round(4).tolist()
    return {"kind": kind, "points": points, "colour": colour, "label": label}


def _bars(values: ArrayLike, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the outline of a histogram of shares."""
    shares = np.histogram(values, edges)[0] / np.size(values)
    return np.repeat(edges, 2), np.r_[0, np.repeat(shares, 2), 0]


def _powers(*exponents: int) -> dict[float, str]:
    return {exponent: f"{10.0**exponent:,g}" for exponent in exponents}


def temperature() -> Figure:
    """The shipped SGD network's reliability diagram, with its logits divided by T."""
    run, red = results.shipped("cifar10"), plots.COLOURS["sgd"]
    clean = next(p for p in run.predictions("sgd") if p.severity == 0)
    with np.errstate(divide="ignore"):
        logits, y = np.log(clean.probs), clean.labels

    def frame(T: float) -> tuple[str, list[list[Mark]]]:
        p = softmax(logits / T, axis=1)
        top, curve = p.max(axis=1), metrics.reliability_curve(p, y)
        bins = curve.confidence[curve.counts >= 20], curve.accuracy[curve.counts >= 20]
        diagonal = mark("dashed", [0, 1], [0, 1], GREY, "calibrated")
        reading = (
            f"At T = {T:g}, the mean confidence is {top.mean():.1%} and the accuracy "
            f"{metrics.accuracy(p, y):.1%}. The ECE is {metrics.ece(p, y):.3f}, and the NLL "
            f"{metrics.nll(p, y):.3f}."
        )
        return reading, [
            [diagonal, mark("line", *bins, red, "SGD"), mark("dots", *bins, red)],
            [mark("area", *_bars(top, np.linspace(0, 1, 16)), red)],
        ]

    return Figure(
        "Move the temperature until the curve lies on the diagonal. Which number never changes?",
        f"{run.caption.partition('.')[0]}. One SGD network, on {len(y):,} clean test images. "
        "Bins of fewer than 20 images are left off the curve.",
        [Slider("Temperature T", [0.5, 0.6, 0.8, *np.arange(4, 17) / 4, 5, 6, 8], 1)],
        [
            Panel("Confidence", TENTHS, "Accuracy in the bin", TENTHS),
            Panel("Confidence", TENTHS, "Share of images", TENTHS),
        ],
        frame,
    )


def beta_law(n: int, alpha: float) -> Any:
    """Return the law of one calibration's coverage, Beta(k, n + 1 - k), or None if k > n."""
    with warnings.catch_warnings(action="ignore"):  # that n is too small
        k = conformal.threshold(np.arange(1, n + 1), alpha)  # the k-th smallest of 1, ..., n
    return stats.beta(k, n + 1 - k) if np.isfinite(k) else None


def coverage() -> Figure:
    """The law of the coverage that one calibration set gives."""
    sizes, blue = [10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000], "#0072B2"
    percents = {value: f"{value:.0%}" for value in (0.5, 0.6, 0.7, 0.8, 0.9, 1)}

    def middle(n: int, alpha: float) -> tuple[float, float]:
        return law.interval(0.9) if (law := beta_law(n, alpha)) else (1, 1)

    def frame(n: int, alpha: float) -> tuple[str, list[list[Mark]]]:
        low, high = np.transpose([middle(size, alpha) for size in sizes])
        funnel = np.log10([*sizes, *sizes[::-1]]), [*low, *high[::-1]]
        if law := beta_law(n, alpha):
            x = np.linspace(max(law.ppf(1e-4), 0.5), law.ppf(1 - 1e-6), 60)
            density = mark(
                "area", [x[0], *x, x[-1]], [0, *law.pdf(x) / law.pdf(x).max(), 0], blue, "Beta law"
            )
            outcome = "nine calibration sets in ten give a coverage from {:.1%} to {:.1%}".format(
                *middle(n, alpha)
            )
            outcome += f". The mean is {law.mean():.2%}"
        else:
            density = mark("line", 1, [0, 1], blue, "always 100%")
            outcome = "there are too few examples: every set holds every label"
        return f"With n = {n:,} and α = {alpha:g}, {outcome}.", [
            [density, mark("dashed", 1 - alpha, [0, 1], GREY, "target")],
            [
                mark("area", *funnel, blue, "middle 90%"),
                mark("dashed", [1, 4], 1 - alpha, GREY),
                mark("line", np.log10(n), middle(n, alpha), blue, "this n"),
            ],
        ]

    return Figure(
        "How many calibration examples keep the coverage within one point of the target?",
        "The exact law, for any model, if examples are drawn independently from one distribution "
        "and their scores have no ties.",
        [
            Slider("Calibration examples n", sizes, 100),
            Slider("Error tolerance α", [0.01, 0.02, 0.05, 0.1, 0.2], 0.05),
        ],
        [
            Panel("Coverage", percents, "Density, relative to its peak", TENTHS),
            Panel("Calibration examples n", _powers(1, 2, 3, 4), "Coverage", percents),
        ],
        frame,
    )


def _map(probs: np.ndarray) -> Mark:
    """Colour the toy's grid by its likeliest class, as `toy.draw` does."""
    strength = 0.75 * ((3 * probs.max(axis=1, keepdims=True) - 1) / 2) ** 2
    colours = 1 - strength * (1 - toy._COLOURS[probs.argmax(axis=1)])
    file = io.BytesIO()
    plt.imsave(file, colours.clip(0, 1).reshape(len(toy.AXIS), -1, 3), origin="lower")
    return {"kind": "image", "png": base64.b64encode(file.getvalue()).decode(), "label": ""}


def prior() -> Figure:
    """Last-layer Laplace on the toy spirals, as its prior precision changes."""
    problem, pink = toy.load(), plots.COLOURS["laplace"]
    N, deltas = len(problem.y), [float(f"{10 ** (half / 2):.1g}") for half in range(-6, 7)]
    x, y = (each[N:] for each in toy.spirals(N + 3000))
    cal, test = conformal.calibration_split(len(y), n_cal=1000)

    def fit(method: Any, **options: Any) -> posteriors.Posterior:
        return posteriors.fit(method, problem.network, problem[:2], progress=False, **options)

    lam = problem.prior_precision
    sgd = fit(posteriors.SGD(epochs=200, step_size=0.02, prior_precision=lam, batch_size=N))
    maps, sets = {}, {"cred": {}, "thr": {}}
    for delta in deltas:
        laplace = fit(posteriors.Laplace(prior_precision=delta, link="probit"), start=sgd)
        maps[delta], p = _map(laplace.predict(problem.grid)), laplace.predict(x)
        sets["cred"][delta] = conformal.credible_sets(p[test], 0.05)
        sets["thr"][delta] = conformal.calibrate(p[cal], y[cal], 0.05, "thr").predict(p[test])
    size = {kind: {d: metrics.set_size(s) for d, s in sets[kind].items()} for kind in sets}
    arms = [
        mark("dots", *problem.x[problem.y == k].T, to_hex(colour))
        for k, colour in enumerate(toy._COLOURS)
    ]

    def frame(delta: float) -> tuple[str, list[list[Mark]]]:
        said, curves = [], []
        for kind, colour, line in ("cred", GREY, "line"), ("thr", pink, "dashed"):
            covered = metrics.coverage(sets[kind][delta], y[test])
            said.append(f"{kind} sets hold {size[kind][delta]:.2f} labels and cover {covered:.1%}")
            curves.append(mark(line, np.log10(deltas), list(size[kind].values()), colour, kind))
            curves.append(mark("dots", [np.log10(delta)], size[kind][delta], colour))
        return f"At δ = {delta:g}, {'; '.join(said)}.", [[maps[delta], *arms], curves]

    edge = float(toy.AXIS[-1])
    across = {value: f"{value:g}" for value in (-edge, 0, edge)}
    labels = {value: str(value) for value in range(4)}
    return Figure(
        "Lower the prior precision. Which kind of set grows, and which hardly changes?",
        "Toy spirals: last-layer Laplace with the probit, around one SGD network. The map's colour "
        "is the likeliest class, paler where its probability is lower. Sets are for α = 0.05, "
        f"calibrated on {len(cal):,} new points and measured on {len(test):,} more. "
        "A mean size below 1 means that some sets are empty.",
        [Slider("Prior precision δ", deltas, 1)],
        [
            Panel("x₁", across, "x₂", across),
            Panel("Prior precision δ", _powers(-3, -1, 1, 3), "Mean set size", labels),
        ],
        frame,
    )


FIGURES = {"temperature": temperature, "coverage": coverage, "prior": prior}


def save_still(figure: Figure, path: Path) -> None:
    """Draw the first frame, which stands in on paper and without JavaScript."""
    reading, marks = figure.frame(*(slider.start for slider in figure.sliders))
    drawing, axes = plt.subplots(1, 2, figsize=(8, 3.8), layout="constrained")
    for ax, panel, drawn in zip(axes, figure.panels, marks, strict=True):
        xlim, ylim = [(min(ticks), max(ticks)) for ticks in (panel.xticks, panel.yticks)]
        for each in drawn:
            if each["kind"] == "image":
                pixels = plt.imread(io.BytesIO(base64.b64decode(each["png"])))
                ax.imshow(pixels, extent=(*xlim, *ylim), interpolation="bilinear", aspect="auto")
                continue
            x, y = np.transpose(each["points"])
            style = {"color": each["colour"], "label": each["label"] or None}
            if each["kind"] == "area":
                ax.fill(x, y, alpha=0.4, **style)
            else:
                ax.plot(x, y, {"line": "-", "dashed": "--", "dots": "."}[each["kind"]], **style)
        ax.set_xticks(list(panel.xticks), list(panel.xticks.values()))
        ax.set_yticks(list(panel.yticks), list(panel.yticks.values()))
        ax.set(xlabel=panel.xlabel, ylabel=panel.ylabel, xlim=xlim, ylim=ylim)
        if any(each["label"] for each in drawn):
            ax.legend(frameon=False)
    drawing.suptitle(reading, fontsize=9)
    path.parent.mkdir(parents=True, exist_ok=True)
    drawing.savefig(path)
    plt.close(drawing)


def page(app: Sphinx, name: str) -> str:
    """Return a figure, as one block of HTML."""
    figure = FIGURES[name]()
    save_still(figure, Path(app.outdir, "_images", f"interactive-{name}.svg"))
    reading = figure.frame(*(slider.start for slider in figure.sliders))[0]
    stops = itertools.product(*(slider.values for slider in figure.sliders))
    numbers = {
        "sliders": figure.sliders,
        "panels": [
            [p.xlabel, [*p.xticks.items()], p.ylabel, [*p.yticks.items()]] for p in figure.panels
        ],
        "frames": [figure.frame(*values) for values in stops],
    }
    return f"""<div class="interactive" role="group" aria-label="Interactive figure">
<img class="still" src="../_images/interactive-{name}.svg" alt="{html.escape(reading)}">
<div class="live"><p class="prompt"><strong>Try it.</strong> {html.escape(figure.prompt)}</p></div>
<p class="source">{html.escape(figure.source)}</p>
<script type="application/json">{json.dumps(numbers, separators=(",", ":"))}</script>
<script src="../_static/interactive.js"></script>
</div>"""
