"""Prediction sets: ours, MAPIE's and TorchCP's."""

import sys
import warnings
from collections.abc import Callable, Sequence
from unittest.mock import MagicMock

import numpy as np

from helpers import conformal

from . import inputs
from .harness import Work

# Calibrates, and returns the function from probabilities to one array of sets for each alpha.
Library = Callable[[np.ndarray, np.ndarray, Sequence[float], str], Callable[[np.ndarray], list]]


def _ours() -> Library:
    def calibrate(p: np.ndarray, y: np.ndarray, alphas: Sequence[float], score: str) -> Callable:
        fitted = [conformal.calibrate(p, y, alpha, score) for alpha in alphas]
        return lambda probs: [each.predict(probs, seed=0) for each in fitted]

    return calibrate


def _mapie() -> Library:
    from mapie.classification import SplitConformalClassifier
    from sklearn.base import BaseEstimator, ClassifierMixin

    warnings.filterwarnings("ignore", module="mapie|sklearn")

    class Saved(ClassifierMixin, BaseEstimator):
        """A model whose inputs are its own probabilities."""

        def fit(self, p: np.ndarray, y: np.ndarray) -> "Saved":
            self.classes_ = np.arange(p.shape[1])
            return self

        def predict_proba(self, p: np.ndarray) -> np.ndarray:
            return p

        def predict(self, p: np.ndarray) -> np.ndarray:
            return p.argmax(axis=1)

    def calibrate(p: np.ndarray, y: np.ndarray, alphas: Sequence[float], score: str) -> Callable:
        levels, name = [1 - alpha for alpha in alphas], {"thr": "lac", "aps": "aps"}[score]
        fitted = SplitConformalClassifier(Saved().fit(p, y), levels, name, random_state=0)
        fitted.conformalize(p, y)
        options = {"include_last_label": "randomized"} if score == "aps" else None
        return lambda probs: list(np.moveaxis(fitted.predict_set(probs, options)[1], 2, 0))

    return calibrate


def _torchcp() -> Library:
    # TorchCP imports these for graphs, language models and training. The last needs a compiler.
    for unused in "torch_geometric", "transformers", "torchsort":
        for part in "", ".nn", ".loader", ".utils", ".utils.convert":
            sys.modules[unused + part] = MagicMock(StoppingCriteria=object)
    import torch
    from torchcp.classification.predictor import SplitPredictor
    from torchcp.classification.score import APS, LAC

    torch.manual_seed(0)

    def calibrate(p: np.ndarray, y: np.ndarray, alphas: Sequence[float], score: str) -> Callable:
        fitted = [SplitPredictor({"thr": LAC, "aps": APS}[score]("identity")) for _ in alphas]
        for each, alpha in zip(fitted, alphas, strict=True):
            each.calculate_threshold(torch.from_numpy(p), torch.from_numpy(y), alpha)
        return lambda probs: [
            f.predict_with_logits(torch.from_numpy(probs)).numpy() for f in fitted
        ]

    return calibrate


_LIBRARIES = {"ours": _ours, "mapie": _mapie, "torchcp": _torchcp}


def many_classes(library: str, score: str, n: int, scale: float = 1.0) -> Work:
    """Calibrate on a fifth of n rows, and make every row's set. The answer is their `summary`."""
    calibrate, (p, y) = _LIBRARIES[library](), inputs.many_classes(n)

    def run() -> np.ndarray:
        return calibrate(p[: n // 5], y[: n // 5], [0.05], score)(p)[0]

    return Work(run, np.array(inputs.summary(run(), y)), scale)


def our_grid() -> Work:
    """Make the whole table. The answer is the first split's summaries, for the first method."""
    from helpers.results import Predictions, coverage_table

    grids = [inputs.grid(method) for method in range(inputs.METHODS)]

    def table(methods: int, splits: int) -> object:
        predictions = [
            Predictions(
                method=str(m), probs=p, labels=y, dataset="shift" if s else "clean", severity=s
            )
            for m, (probs, y) in enumerate(grids[:methods])
            for s, p in enumerate(probs)
        ]
        return coverage_table(predictions, n_cal=inputs.N_CAL, alphas=inputs.ALPHAS, splits=splits)

    first = table(1, 1)
    first["size"] = np.log(first["size"])
    answer = [first[first["set"] == s][["coverage", "size"]] for s in ("thr", "aps")]
    return Work(lambda: table(inputs.METHODS, inputs.SPLITS), np.hstack(answer))


def peers_grid(library: str) -> Work:
    """Measure thr and aps sets for one split of one method: a 500th of the table, less cred."""
    calibrate, (probs, y) = _LIBRARIES[library](), inputs.grid(0)
    cal, test = conformal.calibration_split(len(y), inputs.N_CAL, seed=1)

    def run() -> np.ndarray:
        figures = []
        for score in "thr", "aps":
            predict = calibrate(probs[0][cal], y[cal], inputs.ALPHAS, score)
            figures.append([inputs.summary(s, y[test]) for p in probs for s in predict(p[test])])
        return np.hstack(figures)

    return Work(run, run(), inputs.METHODS * inputs.SPLITS)
