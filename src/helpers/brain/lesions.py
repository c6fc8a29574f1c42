"""Look for lesions in a real person's T1 and FLAIR scans, with networks that never saw one."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from .. import gp, metrics
from .._core.checks import as_floats, check_choice, check_each
from ..results.distgp import FOLDER
from .maps import Maps, apply, map_slices, mean_softmax, prepare
from .models import NETWORKS, read_weights
from .patients import PATIENTS
from .slices import Images

WINDOW = 3  # the side of the square over which every score is averaged
REACH = 2.0  # of the skip connection; it was the best on synthetic lesions
LESION_NETWORKS = {
    "paper": NETWORKS["distgp"],
    "skip": gp.segmenter(skip=True, reach=REACH),
    "unet": NETWORKS["unet"],
    "autoencoder": NETWORKS["autoencoder"],
}


def lesion_maps(images: ArrayLike, *, left_out: int, bright_only: bool = False) -> Maps:
    """Apply the networks of Chapter 21, which learnt the healthy tissue of two people.

    Each score is averaged over 3 x 3 pixels. "variance" is the last layer's distributional share
    in the paper's network, and "variance, skip" is that in `gp.segmenter(skip=True)`. The
    baselines are "DistGP entropy", "U-Net entropy", "autoencoder" and "FLAIR". The tissue
    probabilities come from "paper", "skip" and "unet".

    Args:
        images: Slices (n, H, W, 2) of a `Patient`.
        left_out: Which of patients 7, 19 and 26 the networks must not have seen. For anyone else's
            scans, each of the three is as good as the others.
        bright_only: Whether a pixel that is darker on FLAIR than the brain's median scores 0,
            before the averaging. Lesions of multiple sclerosis are bright.

    >>> from helpers import brain
    >>> patient = brain.load_patient(26)  # doctest: +SKIP
    >>> maps = brain.lesion_maps(patient.images[60:62], left_out=26)  # doctest: +SKIP
    """
    check_choice("left_out", left_out, PATIENTS)
    check_choice("bright_only", bright_only, (False, True))
    x = as_floats(images, "images")
    if x.ndim != 4 or x.shape[-1] != 2 or not x[..., 0].any():
        raise ValueError(
            f"images has shape {x.shape}, but must be slices (n, H, W, 2) of T1 and FLAIR, with "
            "some brain in them. For one slice pass image[None]."
        )
    rule = "0 outside the brain and about 1 in it. brain.read_patient puts scans on that scale."
    check_each("images", x, (x >= 0) & (x <= 100), rule)
    slices = x.astype(np.float32)
    weights = read_weights(FOLDER / f"without-{int(left_out)}.npz")
    return finish(raw_maps(weights, slices), slices, bright_only)


def raw_maps(weights: dict[str, Any], images: Images) -> Maps:
    """Return each pixel's own probabilities and scores, a slice at a time."""
    return map_slices(partial(_score_slice, weights), images)


def finish(maps: Maps, images: Images, bright_only: bool) -> Maps:
    """Set the darker pixels' scores to 0 if asked, and average each score."""
    is_kept = images[..., 1] > 1 if bright_only else True
    scores = {name: score * is_kept for name, score in maps.scores.items()}
    return Maps(maps.probs, scores).smoothed(WINDOW)


def _score_slice(weights: dict[str, Any], image: Images) -> tuple[dict, dict]:
    """Return the probabilities (m, K) and the scores (m,) of a slice's m brain pixels, by name."""
    x, in_brain = prepare(image)
    paper, skip, logits, redrawn = (
        apply(network, weights[name], x) for name, network in LESION_NETWORKS.items()
    )
    probs = {
        "paper": mean_softmax(paper, in_brain),
        "skip": mean_softmax(skip, in_brain),
        "unet": softmax(in_brain(logits), axis=1),
    }
    scores = {
        "variance": in_brain(paper.distributional[-1]),
        "variance, skip": in_brain(skip.distributional[-1]),
        "DistGP entropy": metrics.entropy(probs["paper"]),
        "U-Net entropy": metrics.entropy(probs["unet"]),
        "autoencoder": np.abs(in_brain(redrawn) - in_brain(x)).mean(axis=1),
        "FLAIR": image[image[..., 0] > 0, 1],
    }
    return probs, scores
