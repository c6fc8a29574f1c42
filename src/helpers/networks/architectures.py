"""The MLP, AlexNet and ResNet18."""

import math
from collections.abc import Sequence

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np

from .._core.checks import check_count, check_positive
from .layers import Conv, ConvPool, max_pool

Numbers = float | Sequence[float]  # one for all the channels, or one for each


class Separable(hk.TransformedWithState):
    """A network with no state or randomness, so a batch's gradient is a sum over its parts."""

    rows: int  # this many examples' activations fit in a CPU's cache, so such parts are quickest


def standardise(x: jax.Array, mean: Numbers, std: Numbers) -> jax.Array:
    """Return (x - mean) / std, channel by channel."""
    for name, value in ("mean", mean), ("std", std):
        if np.size(value) not in (1, x.shape[-1]):
            raise ValueError(
                f"{name} is {value}, but the inputs, of shape {x.shape}, have {x.shape[-1]} "
                f"channel(s). Build the network with one {name} per channel, or one for all."
            )
    return (x - jnp.asarray(mean, jnp.float32)) / jnp.asarray(std, jnp.float32)


def check_images(x: jax.Array) -> None:
    """Require a batch of images with an axis of channels."""
    # Haiku would take (n, H, W) for one image with W channels, and mix the examples together.
    if x.ndim != 4:
        raise ValueError(
            f"Images must have shape (n, H, W, C), but have shape {x.shape}. "
            "For grey images pass images[..., None]."
        )


def _scaled(channels: int, width: float) -> int:
    """Return the number of channels at this width."""
    return max(1, round(channels * width))


def _dense_layers(x: jax.Array, hidden: Sequence[int], classes: int) -> jax.Array:
    """Flatten the inputs, and apply dense layers with swish, and then one without."""
    x = x.reshape(len(x), -1)
    for units in hidden:
        x = jax.nn.swish(hk.Linear(units)(x))
    return hk.Linear(classes)(x)


def mlp(
    classes: int, *, hidden: Sequence[int] = (128, 128), mean: Numbers = 0.0, std: Numbers = 1.0
) -> hk.TransformedWithState:
    """Build dense layers of `hidden` units with swish, on flattened inputs of any shape.

    With `hidden=()` this is logistic regression.

    >>> import jax
    >>> from helpers import networks
    >>> network = networks.mlp(3, hidden=())
    >>> params, state = network.init(jax.random.key(0), jax.numpy.ones((1, 2)), True)
    >>> params["linear"]["w"].shape
    (2, 3)
    """
    check_count("classes", classes, least=2)
    for units in hidden:
        check_count("Each of hidden", units)

    def forward(x: jax.Array, is_training: bool = False) -> jax.Array:
        return _dense_layers(standardise(x, mean, std), hidden, classes)

    return hk.transform_with_state(forward)


def alexnet(
    classes: int = 10, *, width: float = 1.0, mean: Numbers | None = None, std: Numbers = 0.2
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

    >>> import jax
    >>> from helpers import networks
    >>> network = networks.alexnet(classes=3, width=0.25)
    >>> images = jax.numpy.ones((2, 32, 32, 3))
    >>> params, state = jax.eval_shape(lambda: network.init(jax.random.key(0), images, True))
    >>> logits, _ = jax.eval_shape(network.apply, params, state, None, images)
    >>> logits.shape
    (2, 3)
    """
    check_count("classes", classes, least=2)
    check_positive("width", width)

    def forward(x: jax.Array, is_training: bool = False) -> jax.Array:
        check_images(x)
        if min(x.shape[1:3]) < 4:
            raise ValueError(
                f"Images have shape {x.shape}, but AlexNet halves them twice, so they must be at "
                "least 4 x 4. Use mlp."
            )
        papers_mean = (0.49, 0.48, 0.44) if x.shape[-1] == 3 else 0.49
        x = standardise(x, papers_mean if mean is None else mean, std)
        for channels in 64, 128:
            x = ConvPool(_scaled(channels, width), 3)(x, is_training)
        for channels in 256, 128, 64:
            x = jax.nn.swish(Conv(_scaled(channels, width), 2)(x))
        return _dense_layers(x, [_scaled(256, math.sqrt(width))] * 2, classes)

    network = Separable(*hk.transform_with_state(forward))
    network.rows = max(10, round(5 / width))
    return network


def resnet18(
    classes: int = 11, *, width: float = 1.0, mean: Numbers = 0.49, std: Numbers = 0.2
) -> hk.TransformedWithState:
    """Build the paper's MedMNIST network, Haiku's ResNet18, with its channels times `width`.

    It is the same function as `hk.nets.ResNet18`, and has the same posterior predictive. But small
    images shrink to one pixel on their way through, and we leave out the weights that would only
    multiply padding: on the organ sets, 4,229,067 of 11,175,883 remain. Its state is batch norm's
    running statistics.

    >>> import jax
    >>> from helpers import networks
    >>> network = networks.resnet18(classes=3, width=0.125)
    >>> images = jax.numpy.ones((2, 32, 32, 3))
    >>> params, state = jax.eval_shape(lambda: network.init(jax.random.key(0), images, True))
    >>> logits, _ = jax.eval_shape(network.apply, params, state, None, images)
    >>> logits.shape
    (2, 3)
    """
    check_count("classes", classes, least=2)
    check_positive("width", width)

    def forward(x: jax.Array, is_training: bool = False) -> jax.Array:
        def layer(x: jax.Array, channels: int, side: int, stride: int, name: str) -> jax.Array:
            y = Conv(_scaled(channels, width), side, stride, bias=False, name=name % "conv")(x)
            norm = hk.BatchNorm(
                create_scale=True, create_offset=True, decay_rate=0.9, name=name % "batchnorm"
            )
            return norm(y, is_training)

        check_images(x)
        x = standardise(x, mean, std)
        x = jax.nn.relu(layer(x, 64, 7, 2, "initial_%s"))
        x = max_pool(x, 3, 2)
        for group, channels in enumerate((64, 128, 256, 512)):
            with hk.name_scope(f"block_group_{group}"):
                for block, stride in enumerate((2 if group else 1, 1)):
                    with hk.name_scope(f"block_{block}"):
                        skip = x if stride == 1 else layer(x, channels, 1, stride, "shortcut_%s")
                        x = jax.nn.relu(layer(x, channels, 3, stride, "%s_0"))
                        x = jax.nn.relu(layer(x, channels, 3, 1, "%s_1") + skip)
        return hk.Linear(classes, w_init=jnp.zeros, name="logits")(x.mean(axis=(1, 2)))

    return hk.transform_with_state(forward)
