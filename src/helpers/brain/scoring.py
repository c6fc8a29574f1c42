"""Score trained models on held-out slices: on the tissues, and on finding synthetic lesions."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import conformal, metrics
from .._core.checks import Booleans
from .maps import Maps, predict
from .slices import LESIONS, TISSUES, Images, Slices, simulate

Row = dict[str, Any]

RATES = 0.001, 0.005, 0.01, 0.05  # the target false-positive rates
WINDOWS = 1, 5  # the sides of the squares over which scores are averaged


def score_models(weights: dict[str, Any], repeats: int) -> dict[str, list[Row]]:
    """Return the rows of the tables "tissue" and "detection". Every call meets the same slices."""
    healthy = {}
    tissue: list[Row] = []
    for part in "validation", "calibration", "test":
        slices = simulate(part, repeats=repeats)
        healthy[part] = predict(weights, slices.images)
        if part != "calibration":
            tissue += tissue_rows(part, slices, healthy[part])

    alarms = {}
    for window in WINDOWS:
        test_scores = healthy["test"].smoothed(window).scores
        for name, score in healthy["calibration"].smoothed(window).scores.items():
            alarms[name, window] = list(false_alarms(score, test_scores[name]))

    detection = []
    for kind in LESIONS:
        slices = simulate("test", lesion=kind, repeats=repeats)
        lesioned = predict(weights, slices.images)
        for window in WINDOWS:
            for name, score in lesioned.smoothed(window).scores.items():
                for row in detection_rows(alarms[name, window], score, slices.lesions):
                    detection.append(
                        {"score": name, "window": window, "synthetic_lesion": kind, **row}
                    )
    return {"tissue": tissue, "detection": detection}


def tissue_rows(part: str, slices: Slices, maps: Maps) -> Iterator[Row]:
    """Yield each method's Dice for each tissue, over all the slices' labelled pixels together."""
    is_labelled = slices.labels >= 0
    for method, probs in maps.probs.items():
        predicted = probs[is_labelled].argmax(axis=1)
        for k, tissue in enumerate(TISSUES):
            dice = metrics.dice(predicted == k, slices.labels[is_labelled] == k)
            yield {"part": part, "method": method, "tissue": tissue, "dice": dice}


def false_alarms(calibration: Images, healthy: Images) -> Iterator[Row]:
    """Yield a score's threshold at each rate, and the rate that it gives on other healthy maps."""
    for rate in RATES:
        tau = conformal.threshold(calibration[~np.isnan(calibration)], rate)
        flagged = healthy[~np.isnan(healthy)] > tau
        yield {"target_rate": rate, "threshold": tau, "false_positive_rate": flagged.mean()}


def detection_rows(alarms: list[Row], lesioned: Images, lesions: Booleans) -> Iterator[Row]:
    """Add to each row of a score's `false_alarms` how well its maps (n, H, W) find the lesions."""
    auroc = metrics.auroc(lesioned[~np.isnan(lesioned) & ~lesions], lesioned[lesions])
    for row in alarms:
        flagged = lesioned > row["threshold"]  # never outside the brain, where the score is NaN
        dice = metrics.dice(flagged, lesions)
        yield row | {"dice": dice, "sensitivity": flagged[lesions].mean(), "auroc": auroc}
