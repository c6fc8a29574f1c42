"""The networks as Haiku's own layers write them: the baseline for speed, and for correctness."""

import math
from typing import Any

import haiku as hk
import jax
import numpy as np


def _pool(x: jax.Array, by_reshape: bool) -> jax.Array:
    """Return the largest value in each 2 x 2 block of images (n, H, W, C)."""
    if by_reshape:
        n, h, w, c = x.shape
        return x.reshape(n, h // 2, 2, w // 2, 2, c).max(axis=(2, 4))
    return hk.max_pool(x, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")


def plain_alexnet(width: float, by_reshape: bool = False) -> hk.TransformedWithState:
    """Build the paper's AlexNet from `hk.Conv2D`, and from `hk.max_pool` unless `by_reshape`."""

    def forward(x: jax.Array, is_training: bool) -> jax.Array:
        x = (x - np.float32([0.49, 0.48, 0.44])) / 0.2
        for channels, side in (64, 3), (128, 3), (256, 2), (128, 2), (64, 2):
            x = jax.nn.swish(hk.Conv2D(round(channels * width), side)(x))
            if side == 3:
                x = _pool(x, by_reshape)
        x = hk.Flatten()(x)
        for _ in range(2):
            x = jax.nn.swish(hk.Linear(round(256 * math.sqrt(width)))(x))
        return hk.Linear(10)(x)

    return hk.transform_with_state(forward)


def plain_resnet18() -> hk.TransformedWithState:
    """Build `hk.nets.ResNet18`, with the paper's standardisation and 11 classes."""

    def forward(x: jax.Array, is_training: bool) -> jax.Array:
        return hk.nets.ResNet18(11)((x - 0.49) / 0.2, is_training)

    return hk.transform_with_state(forward)


def from_haikus_resnet(tree: Any, like: Any = None) -> dict[str, dict[str, Any]]:
    """Rename Haiku's parameters or state to ours, and crop each kernel to its shape in `like`.

    Of three taps, a single live one is the middle; two live ones are the first, since a stride of
    2 on two pixels pads only after them.
    """
    live = {1: slice(1, 2), 2: slice(0, 2), 3: slice(None)}
    mapped = {}
    for module, arrays in tree.items():
        name = module.removeprefix("res_net18/~/")
        name = name.replace("/~/", "/", 2) if name.startswith("block") else name
        mapped[name] = dict(arrays)
        if like is not None and "w" in arrays and arrays["w"].shape[:2] == (3, 3):
            rows, columns = like[name]["w"].shape[:2]
            mapped[name]["w"] = arrays["w"][live[rows], live[columns]]
    return mapped
