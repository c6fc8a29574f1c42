import haiku as hk
import jax
import numpy as np
import pytest

from helpers import networks

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("network", "shape", "weights"),
    [
        (networks.alexnet(), (32, 32, 3), 1_488_202),
        (networks.alexnet(width=0.25), (32, 32, 3), 172_634),
        (networks.resnet18(), (28, 28, 1), 11_175_883),
        (networks.mlp(10, hidden=[50]), (28, 28, 1), 785 * 50 + 51 * 10),
    ],
)
def test_weight_counts(network, shape, weights):
    params, _ = jax.eval_shape(lambda: network.init(KEY, np.zeros((1, *shape), "f"), True))
    assert hk.data_structures.tree_size(params) == weights


def test_resnet18_is_haikus_operation_for_operation():
    def haikus(x, is_training):
        return hk.nets.ResNet18(11)((x - jax.numpy.asarray(0.49)) / 0.2, is_training)

    def layers(network):
        x = np.zeros((2, 28, 28, 1), "f")
        params, state = jax.eval_shape(lambda: network.init(KEY, x, True))
        jaxpr = jax.make_jaxpr(lambda p, s, x: network.apply(p, s, None, x, True))(params, state, x)
        return [(op.primitive, str(op.params), op.outvars[0].aval.shape) for op in jaxpr.eqns]

    def kept(ops):
        return [op for op in ops if op[0].name in ("conv_general_dilated", "reduce_window_max")]

    ours, theirs = layers(networks.resnet18()), layers(hk.transform_with_state(haikus))
    assert len(kept(theirs)) >= 20
    assert kept(ours) == kept(theirs)
    assert [op[::2] for op in ours if op[2]] == [op[::2] for op in theirs if op[2]]


@pytest.mark.parametrize("shape", [(2, 32, 32, 3), (2, 15, 14, 3)])
def test_alexnet_equals_a_layer_by_layer_transcription(shape):
    def plain(x):
        x = (x - np.float32([0.49, 0.48, 0.44])) / 0.2
        for channels, side, pool in (4, 3, 1), (8, 3, 1), (16, 2, 0), (8, 2, 0), (4, 2, 0):
            x = jax.nn.swish(hk.Conv2D(channels, side, padding="SAME")(x))
            x = hk.max_pool(x, (1, 2, 2, 1), (1, 2, 2, 1), "VALID") if pool else x
        x = jax.nn.swish(hk.Linear(64)(hk.Flatten()(x)))
        x = jax.nn.swish(hk.Linear(64)(x))
        return hk.Linear(10)(x)

    rng = np.random.default_rng(0)
    x = rng.random(shape, np.float32)
    network = networks.alexnet(width=1 / 16)
    shapes, state = jax.eval_shape(network.init, KEY, x)
    params = jax.tree.map(lambda a: 0.2 * rng.standard_normal(a.shape, np.float32), shapes)
    ours, _ = jax.jit(network.apply)(params, state, None, x)
    np.testing.assert_allclose(ours, jax.jit(hk.transform(plain).apply)(params, None, x), atol=1e-6)


@pytest.mark.parametrize(
    ("build", "shape", "message"),
    [
        (lambda: networks.alexnet(width=0), (1, 8, 8, 3), "width is 0"),
        (lambda: networks.mlp(1), (1, 2), "classes is 1"),
        (lambda: networks.resnet18(), (4, 28, 28), r"images\[..., None\]"),
        (lambda: networks.alexnet(mean=(0, 0, 0)), (1, 8, 8, 1), "1 channel"),
    ],
)
def test_bad_input(build, shape, message):
    with pytest.raises(ValueError, match=message):
        build().init(KEY, np.zeros(shape, "f"), True)
