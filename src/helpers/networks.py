"""The book's Haiku networks.

Each builder returns a pair of pure functions, `init(key, x, is_training)` and
`apply(params, state, key, x, is_training)`, which map inputs (n, ...) to logits (n, K). Images are
floats in [0, 1] of shape (n, H, W, C); the network standardises them itself, as (x - mean) / std.
"""

import math
from collections.abc import Sequence

import haiku as hk
import jax
import jax.numpy as jnp

from ._checks import check_count, check_positive

__all__ = ["alexnet", "mlp", "resnet18"]

PerChannel = float | Sequence[float]


def _standardise(x: jax.Array, mean: PerChannel, std: PerChannel) -> jax.Array:
    for name, value in ("mean", mean), ("std", std):
        if jnp.asarray(value).size not in (1, x.shape[-1]):
            raise ValueError(
                f"{name} is {value}, but the inputs, of shape {x.shape}, have {x.shape[-1]} "
                f"channel(s). Build the network with one {name} per channel, or one for all."
            )
    return (x - jnp.asarray(mean, jnp.float32)) / jnp.asarray(std, jnp.float32)


def _check_images(x: jax.Array) -> None:
    # Haiku would take (n, H, W) for one image with W channels, and mix the examples together.
    if x.ndim != 4:
        raise ValueError(
            f"Images must have shape (n, H, W, C), but have shape {x.shape}. "
            "For grey images pass images[..., None]."
        )


def _scaled(channels: int, width: float) -> int:
    return max(1, round(channels * width))


def _max_pool(x: jax.Array) -> jax.Array:
    """Pool 2 x 2 blocks. On a CPU this trains much faster than a sliding window."""
    n, h, w, c = x.shape
    return x[:, : h // 2 * 2, : w // 2 * 2].reshape(n, h // 2, 2, w // 2, 2, c).max(axis=(2, 4))


def _dense_layers(x: jax.Array, hidden: Sequence[int], classes: int) -> jax.Array:
    x = x.reshape(len(x), -1)
    for units in hidden:
        x = jax.nn.swish(hk.Linear(units)(x))
    return hk.Linear(classes)(x)


def mlp(
    classes: int,
    *,
    hidden: Sequence[int] = (128, 128),
    mean: PerChannel = 0.0,
    std: PerChannel = 1.0,
) -> hk.TransformedWithState:
    """Build dense layers of `hidden` units with swish, on flattened inputs of any shape.

    With `hidden=()` this is logistic regression.

    >>> params, state = mlp(3, hidden=()).init(jax.random.key(0), jnp.ones((1, 2)), True)
    >>> params["linear"]["w"].shape
    (2, 3)
    """
    check_count("classes", classes, least=2)
    for units in hidden:
        check_count("Each of hidden", units)

    def forward(x: jax.Array, is_training: bool = False) -> jax.Array:
        return _dense_layers(_standardise(x, mean, std), hidden, classes)

    return hk.transform_with_state(forward)


def alexnet(
    classes: int = 10,
    *,
    width: float = 1.0,
    mean: PerChannel | None = None,
    std: PerChannel = 0.2,
) -> hk.TransformedWithState:
    """Build the paper's CIFAR-10 network: five convolutions, then three dense layers, with swish.

    The architecture is Izmailov et al.'s (2021), and has 1,488,202 weights on CIFAR-10.

    Args:
        classes: The number of classes, K.
        width: Multiplies the channels; the dense layers' 256 units shrink by its square root.
            At 0.25 there are 172,634 weights.
        mean: Subtracted from each channel. By default the paper's: (0.49, 0.48, 0.44) for colour
            images, and 0.49 for others.
        std: Divides each channel.
    """
    check_count("classes", classes, least=2)
    check_positive("width", width)

    def forward(x: jax.Array, is_training: bool = False) -> jax.Array:
        _check_images(x)
        papers_mean = (0.49, 0.48, 0.44) if x.shape[-1] == 3 else 0.49
        x = _standardise(x, papers_mean if mean is None else mean, std)
        for channels in 64, 128:
            x = _max_pool(jax.nn.swish(hk.Conv2D(_scaled(channels, width), 3)(x)))
        for channels in 256, 128, 64:
            x = jax.nn.swish(hk.Conv2D(_scaled(channels, width), 2)(x))
        return _dense_layers(x, [_scaled(256, math.sqrt(width))] * 2, classes)

    return hk.transform_with_state(forward)


def resnet18(
    classes: int = 11, *, width: float = 1.0, mean: PerChannel = 0.49, std: PerChannel = 0.2
) -> hk.TransformedWithState:
    """Build the paper's MedMNIST network, Haiku's ResNet18, with its channels times `width`.

    It has 11,175,883 weights on the organ sets. Its state is batch norm's running statistics.
    """
    check_count("classes", classes, least=2)
    check_positive("width", width)

    def forward(x: jax.Array, is_training: bool = False) -> jax.Array:
        _check_images(x)
        resnet = hk.nets.ResNet(
            blocks_per_group=(2, 2, 2, 2),
            num_classes=classes,
            bottleneck=False,
            channels_per_group=[_scaled(channels, width) for channels in (64, 128, 256, 512)],
            use_projection=(False, True, True, True),
            initial_conv_config={"output_channels": _scaled(64, width)},
            name="res_net18",
        )
        return resnet(_standardise(x, mean, std), is_training)

    return hk.transform_with_state(forward)
