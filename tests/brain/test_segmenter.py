"""The geometry of DistGP-Seg, with the trained weights, so that every layer matters."""

import jax
import numpy as np
import pytest
from compiling import quick_jit

from helpers import brain, gp

IMAGE = np.random.default_rng(0).normal(0, 0.5, (1, 48, 48, 1)).astype(np.float32)


@pytest.fixture(scope="module")
def apply():
    network, params = quick_jit(gp.segmenter().apply), brain.load().weights["distgp"]
    return lambda x: jax.tree.map(np.asarray, network(params, x))


def test_sizes_run_32_28_20_16(apply):
    f = apply(IMAGE[:, :32, :32])
    assert [share.shape for share in f.distributional] == [(1, s, s) for s in (28, 20, 16)]
    assert f.mean.shape == f.variance.shape == (1, 16, 16, 3)


def test_a_pixel_reaches_17_by_17_outputs_and_no_others(apply):
    changed = IMAGE.copy()
    changed[0, 24, 22] += 3
    before, after = apply(IMAGE), apply(changed)
    moved = ((before.mean != after.mean) | (before.variance != after.variance))[0].any(axis=-1)
    rows, columns = np.nonzero(moved)
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (8, 24, 6, 22)


def test_tiles_give_what_the_whole_image_does(apply):
    whole = apply(IMAGE)
    tiles = [[apply(IMAGE[:, i : i + 32, j : j + 32]) for j in (0, 16)] for i in (0, 16)]
    for pick in (
        lambda f: f.mean[0].transpose(2, 0, 1),
        lambda f: f.variance[0].transpose(2, 0, 1),
        lambda f: f.distributional[-1],
    ):
        joined = np.block([[pick(f) for f in row] for row in tiles])
        np.testing.assert_allclose(joined, pick(whole), rtol=1e-3, atol=1e-3)


def test_too_few_classes_are_named():
    with pytest.raises(ValueError, match=r"^classes is 0"):
        gp.segmenter(0)
