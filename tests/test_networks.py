from functools import partial

import haiku as hk
import jax
import numpy as np
import pytest

from benchmarks.plain import from_haikus_resnet, plain_alexnet
from helpers import networks
from helpers._core.backend import plain_layers
from helpers.networks.layers import Conv, convolve, live_window

KEY = jax.random.key(0)
# Each function runs once, so optimising its machine code would only take time.
jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


@pytest.mark.parametrize(
    ("network", "shape", "weights"),
    [
        (networks.alexnet(), (32, 32, 3), 1_488_202),
        (networks.alexnet(width=0.25), (32, 32, 3), 172_634),
        (networks.resnet18(), (28, 28, 1), 4_229_067),
        (networks.mlp(10, hidden=[50]), (28, 28, 1), 785 * 50 + 51 * 10),
    ],
)
def test_weight_counts(network, shape, weights):
    params, _ = jax.eval_shape(lambda: network.init(KEY, np.zeros((1, *shape), "f"), True))
    assert hk.data_structures.tree_size(params) == weights


def haikus_resnet(x, is_training):
    resnet = hk.nets.ResNet(
        blocks_per_group=hk.nets.ResNet.CONFIGS[18]["blocks_per_group"],
        use_projection=hk.nets.ResNet.CONFIGS[18]["use_projection"],
        bottleneck=False,
        num_classes=11,
        channels_per_group=(4, 8, 16, 32),
        initial_conv_config={"output_channels": 4},
        name="res_net18",
    )
    return resnet((x - 0.49) / 0.2, is_training)


def random_like(shapes):
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda a: np.float32(0.2 * rng.standard_normal(a.shape)), shapes)


def outputs_and_gradient(network, params, state, x):
    def trained(params):
        logits, updated = network.apply(params, state, None, x, True)
        return (logits**2).sum(), (logits, updated)

    gradient, (logits, updated) = jax.grad(trained, has_aux=True)(params)
    return gradient, logits, network.apply(params, updated, None, x, False)[0]


def assert_close(ours, theirs):
    def close(a, b):
        np.testing.assert_allclose(a, b, atol=2e-4 * np.abs(b).max())

    jax.tree.map(close, ours, theirs)


def test_the_weights_left_out_of_resnet18_are_those_of_the_papers_that_meet_only_padding():
    haikus = hk.transform_with_state(lambda x: hk.nets.ResNet18(11)(x, True))
    x = np.zeros((1, 28, 28, 1), "f")
    whole = hk.data_structures.tree_size(jax.eval_shape(haikus.init, KEY, x)[0])
    assert whole == 11_175_883
    # 8 of 9 taps in the last three convolutions, and 5 of 9 in the one before.
    assert whole - 3 * 8 * 512 * 512 - 5 * 256 * 512 == 4_229_067
    large = np.zeros((1, 64, 64, 1), "f")
    params, _ = jax.eval_shape(lambda: networks.resnet18().init(KEY, large, True))
    assert hk.data_structures.tree_size(params) == whole


@pytest.mark.parametrize("shape", [(16, 28, 28, 1), (16, 13, 38, 3)])
def test_resnet18_gives_haikus_outputs_and_gradients_from_mapped_weights(path, shape):
    x = np.random.default_rng(1).random(shape, np.float32)
    theirs, ours = hk.transform_with_state(haikus_resnet), networks.resnet18(width=1 / 16)
    their_params, their_state = jax.eval_shape(lambda: theirs.init(KEY, x, True))
    their_params = random_like(their_params)
    their_state = jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), their_state)
    expected = jit(partial(outputs_and_gradient, theirs))(their_params, their_state, x)

    like, _ = jax.eval_shape(lambda: ours.init(KEY, x, True))
    params, state = from_haikus_resnet(their_params, like), from_haikus_resnet(their_state)
    gradient, *logits = jit(partial(outputs_and_gradient, ours))(params, state, x)
    assert_close(logits, list(expected[1:]))
    live = from_haikus_resnet(expected[0], like)
    assert_close(gradient, live)
    # What was left out had no gradient, so its posterior was its prior.
    assert hk.data_structures.tree_size(live) < hk.data_structures.tree_size(their_params)
    nonzero = [sum(map(np.count_nonzero, jax.tree.leaves(g))) for g in (live, expected[0])]
    assert nonzero[0] == nonzero[1]


def test_live_weights_start_as_they_would_in_the_whole_kernel():
    def both(x):
        return Conv(256, 3, name="ours")(x), hk.Conv2D(256, 3, name="theirs")(x)

    params = jit(hk.transform(both).init)(KEY, np.zeros((1, 1, 1, 64), "f"))
    ours, theirs = (np.asarray(params[name]["w"]) for name in ("ours", "theirs"))
    assert ours.shape == (1, 1, 64, 256)
    assert ours.std() == pytest.approx(theirs.std(), rel=0.03)


@pytest.mark.parametrize(("shape", "width"), [((2, 32, 32, 3), 1 / 8), ((2, 15, 14, 3), 1 / 16)])
def test_alexnet_equals_a_layer_by_layer_transcription(path, shape, width):
    x = np.random.default_rng(1).random(shape, np.float32)
    x[0, :8] = 1  # a flat sky, where the pooled values tie
    ours, theirs = networks.alexnet(width=width), plain_alexnet(width)
    params = random_like(jax.eval_shape(lambda: theirs.init(KEY, x, True)[0]))
    assert_close(*(jit(partial(outputs_and_gradient, n))(params, {}, x) for n in (ours, theirs)))


@pytest.mark.parametrize("side", [1, 2, 3])
@pytest.mark.parametrize("shape", [(2, 5, 4, 6), (2, 1, 7, 6)])
def test_a_convolution_to_fewer_channels_equals_jaxs(side, shape):
    taps = [live_window(size, side, 1).taps for size in shape[1:3]]
    x, w = random_like([np.empty(shape), np.empty((*taps, 6, 2))])

    def outputs_and_gradients():
        y, backward = jax.vjp(lambda x, w: convolve(x, w, side), x, w)
        return y, backward(y)

    ours = jit(lambda: outputs_and_gradients())()
    with plain_layers():
        assert_close(ours, jit(lambda: outputs_and_gradients())())


def test_alexnet_has_forward_derivatives_too():
    x = np.random.default_rng(1).random((2, 8, 8, 3), np.float32)
    params = random_like(jax.eval_shape(networks.alexnet(width=1 / 16).init, KEY, x)[0])

    def tangent(network):
        return jax.jvp(lambda p: network.apply(p, {}, None, x, True)[0], [params], [params])

    both = networks.alexnet(width=1 / 16), plain_alexnet(1 / 16)
    assert_close(*(jit(partial(tangent, network))() for network in both))


@pytest.mark.parametrize(
    ("build", "shape", "message"),
    [
        (lambda: networks.alexnet(width=0), (1, 8, 8, 3), "width is 0"),
        (lambda: networks.alexnet(), (1, 3, 8, 3), "at least 4 x 4"),
        (lambda: networks.mlp(1), (1, 2), "classes is 1"),
        (lambda: networks.resnet18(), (4, 28, 28), r"images\[..., None\]"),
        (lambda: networks.alexnet(mean=(0, 0, 0)), (1, 8, 8, 1), "1 channel"),
    ],
)
def test_bad_input(build, shape, message):
    with pytest.raises(ValueError, match=message):
        build().init(KEY, np.zeros(shape, "f"), True)
