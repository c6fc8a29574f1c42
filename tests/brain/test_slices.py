import sys
from itertools import combinations

import numpy as np
import pytest

from helpers import brain, metrics
from helpers.brain import scans
from helpers.brain.models import as_inputs
from helpers.brain.slices import SLABS, heights, template
from helpers.brain.training import Tiles


def test_the_template_is_as_published_and_its_own_mirror_image():
    t1, labels = template()
    counts = np.bincount(labels[labels >= 0])
    assert counts.sum() == 1_882_989
    np.testing.assert_allclose(counts / counts.sum(), [0.083, 0.579, 0.338], atol=5e-4)
    np.testing.assert_array_equal(t1, t1[..., ::-1])
    np.testing.assert_allclose(np.quantile(t1[t1 > 0], scans.QUANTILES), scans.LANDMARKS, atol=5e-4)


@pytest.mark.parametrize(("a", "b"), list(combinations(SLABS, 2)))
def test_four_slices_lie_between_any_two_parts(a, b):
    assert np.abs(np.subtract.outer(heights(a), heights(b))).min() >= 5


def test_the_gain_stays_within_a_tenth_and_the_noise_is_rician():
    t1 = template()[0][heights("test")]
    is_brain = t1 > 0
    biased, noisy = brain.simulate("test", noise=0).images, brain.simulate("test").images
    gain = biased[is_brain] / t1[is_brain]
    assert 0.9 - 1e-6 < gain.min() < 0.95 < 1.05 < gain.max() < 1.1 + 1e-6
    np.testing.assert_array_equal(noisy > 0, is_brain)
    excess = (noisy**2 - biased**2)[is_brain].astype(float)  # its mean is 2 noise^2
    assert abs(excess.mean() - 2 * 0.05**2) < 4 * excess.std() / len(excess) ** 0.5


@pytest.mark.parametrize("kind", ["bright", "dark", "striped", "speckled"])
def test_a_lesion_changes_its_own_pixels_and_no_others(kind):
    healthy, slices = brain.simulate("validation"), brain.simulate("validation", lesion=kind)
    inside = slices.lesions
    assert not healthy.lesions.any()
    assert inside.any(axis=(1, 2)).all()
    assert (healthy.labels[inside] >= 0).all()
    assert (slices.labels[inside] == -1).all()
    np.testing.assert_array_equal(slices.images[~inside], healthy.images[~inside])
    assert (slices.images[inside] != healthy.images[inside]).mean() > 0.9
    clean = brain.simulate("validation", lesion=kind, noise=0).images
    assert (np.median(clean[inside]) > clean[~inside].max()) == (kind == "bright")


def test_intensity_says_nothing_of_a_speckled_lesion():
    healthy = brain.simulate("validation").images[4]
    slices = brain.simulate("validation", lesion="speckled")
    inside = slices.images[4][slices.lesions[4]]
    # Four of Mann and Whitney's standard errors.
    assert abs(metrics.auroc(healthy[healthy > 0], inside) - 0.5) < 4 / (12 * len(inside)) ** 0.5


def test_repeats_and_seeds_give_new_scans_of_the_same_slices():
    once, twice = brain.simulate("validation"), brain.simulate("validation", repeats=2)
    np.testing.assert_array_equal(twice.images[:9], once.images)
    np.testing.assert_array_equal(twice.labels[9:], once.labels)
    assert not np.array_equal(twice.images[9:], once.images)
    assert not np.array_equal(brain.simulate("validation", seed=1).images, once.images)


def test_a_tiles_labels_belong_to_its_middle():
    labels = brain.simulate("validation").labels
    slices = brain.Slices((labels + 1).astype(np.float32), labels, labels < -1)
    x, y = Tiles(slices).draw(np.random.default_rng(0), 50)
    assert (y[:, 16, 16] >= 0).all()
    expected = as_inputs((y + 1).astype(np.float32))
    np.testing.assert_array_equal(x[:, 8:-8, 8:-8], expected[:, 8:-8, 8:-8])


@pytest.mark.parametrize(
    "options", [{"part": "left"}, {"lesion": "tumour"}, {"repeats": 0}, {"noise": -1}, {"seed": -1}]
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} is"):
        brain.simulate(**{"part": "test"} | options)


def test_a_missing_extra_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "nibabel", None)
    with pytest.raises(ValueError, match=r'pip install "\.\[mri\]"'):
        brain.read_scan("t1.nii")
