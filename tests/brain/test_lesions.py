import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import cdist
from scipy.stats import entropy, mannwhitneyu

from helpers import brain, results
from helpers.brain.models import read_weights
from helpers.results.distgp import FOLDER

SCORES = {"variance", "variance, skip", "DistGP entropy", "U-Net entropy", "autoencoder", "FLAIR"}
SPOT = 12, 17


def phantom():
    """Return three slices with odd sides. The second is empty, and the third has a bright spot."""
    rows, columns = np.indices((29, 35))
    is_brain = np.hypot(rows - 12, columns - 19) < 14  # It touches the top edge.
    images = np.random.default_rng(0).normal([1.1, 1], 0.03, (3, 29, 35, 2))
    images[2, 11:14, 16:19] = 0.8, 2.5
    images[1] = 0
    return np.float32(images * is_brain[..., None])


IMAGES = phantom()
IS_BRAIN = IMAGES[..., 0] > 0


def local_mean(values, is_brain):
    """Average each 3 x 3 square's brain pixels, and return those averages at the brain's pixels."""
    square = np.ones((1, 3, 3))
    total = ndimage.convolve(np.where(is_brain, np.float64(values), 0), square, mode="constant")
    count = ndimage.convolve(np.float64(is_brain), square, mode="constant")
    return total[is_brain] / count[is_brain]


@pytest.fixture(scope="module")
def maps():
    return brain.lesion_maps(IMAGES, left_out=26)


@pytest.fixture(scope="module")
def patients(data_file):
    folder = data_file("ms-mri").parent
    return {number: brain.load_patient(number, data_dir=folder) for number in brain.PATIENTS}


def test_every_map_has_the_images_odd_size_and_is_nan_just_outside_the_brain(maps):
    assert set(maps.scores) == SCORES
    assert set(maps.probs) == {"paper", "skip", "unet"}
    for score in maps.scores.values():
        np.testing.assert_array_equal(np.isfinite(score), IS_BRAIN)
    for probs in maps.probs.values():
        assert probs.shape == (3, 29, 35, 3)
        assert np.isnan(probs[~IS_BRAIN]).all()
        np.testing.assert_allclose(probs[IS_BRAIN].sum(axis=1), 1, atol=1e-5)


def test_a_slice_after_an_empty_one_gets_the_maps_that_it_gets_alone(maps):
    alone = brain.lesion_maps(IMAGES[2:], left_out=26)
    for name in SCORES:
        np.testing.assert_allclose(alone.scores[name][0], maps.scores[name][2], atol=1e-6)


def test_scores_are_averaged_over_the_brains_pixels_in_a_square(maps):
    unsmoothed = {
        "FLAIR": IMAGES[..., 1],
        "DistGP entropy": entropy(maps.probs["paper"], axis=-1),
        "U-Net entropy": entropy(maps.probs["unet"], axis=-1),
    }
    for name, values in unsmoothed.items():
        expected = local_mean(values, IS_BRAIN)
        np.testing.assert_allclose(maps.scores[name][IS_BRAIN], expected, atol=1e-5)


def test_the_skip_networks_variance_peaks_on_a_bright_spot(maps):
    healthy, _, spotted = maps.scores["variance, skip"]
    assert np.unravel_index(np.nanargmax(spotted), spotted.shape) == SPOT
    assert spotted[SPOT] > 0.9
    assert healthy[SPOT] < 0.2


def test_each_networks_labels_line_up_with_the_image():
    images = IMAGES[:1].copy()
    images[0, 8:15, 13:24] = 0.3  # fluid, in white matter
    probs = brain.lesion_maps(images, left_out=26).probs
    for each in probs.values():
        is_fluid = each[0, 4:19, 10:28].argmax(axis=-1) == 0
        centre = np.argwhere(is_fluid).mean(axis=0) + np.array([4, 10])
        np.testing.assert_allclose(centre, [11, 18], atol=0.4)


def test_bright_only_zeroes_the_darker_pixels_before_the_averaging(maps):
    bright = brain.lesion_maps(IMAGES, left_out=26, bright_only=True)
    flair = IMAGES[..., 1]
    expected = local_mean(np.where(flair > 1, flair, 0), IS_BRAIN)
    np.testing.assert_allclose(bright.scores["FLAIR"][IS_BRAIN], expected, atol=1e-5)
    for name in SCORES:
        np.testing.assert_array_equal(np.isfinite(bright.scores[name]), IS_BRAIN)
        assert np.nansum(bright.scores[name]) < 0.99 * np.nansum(maps.scores[name])
        assert bright.scores[name][2][SPOT] == pytest.approx(maps.scores[name][2][SPOT], abs=1e-6)
    np.testing.assert_array_equal(bright.probs["skip"], maps.probs["skip"])


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (IMAGES[0], r"pass image\[None\]"),
        (IMAGES[..., 0], "T1 and FLAIR"),
        (IMAGES[..., :1], "T1 and FLAIR"),
        (IMAGES[1:2], "some brain"),
        (IMAGES[:0], "images"),
        (IMAGES * 1000, "read_patient"),
        (IMAGES - 1, "read_patient"),
        (np.where(IMAGES > 0, IMAGES, np.nan), "images"),
    ],
)
def test_bad_images_are_refused(images, message):
    with pytest.raises(ValueError, match=message):
        brain.lesion_maps(images, left_out=26)


def test_a_patient_with_no_networks_is_refused():
    with pytest.raises(ValueError, match=r"left_out.*7.*19.*26"):
        brain.lesion_maps(IMAGES, left_out=3)


def test_a_word_does_not_pass_for_true():
    with pytest.raises(ValueError, match="bright_only is 'no'"):
        brain.lesion_maps(IMAGES, left_out=26, bright_only="no")


@pytest.mark.parametrize("number", brain.PATIENTS)
def test_the_shipped_skip_has_the_reach_that_the_code_states(number):
    layer = read_weights(FOLDER / f"without-{number}.npz")["skip"]["skip_gp"]
    gaps = np.sort(cdist(layer["skip_z"], layer["skip_z"]))[:, 1]
    expected = brain.lesions.REACH * np.median(gaps)
    np.testing.assert_allclose(layer["skip_lengthscale"], expected, rtol=1e-3)


@pytest.mark.parametrize(("bright_only", "column"), [(False, "score"), (True, "score_bright_only")])
def test_the_shipped_weights_give_the_shipped_scores_of_real_lesions(patients, bright_only, column):
    slices = [65, 78]
    patient = patients[26]
    found = brain.lesion_maps(patient.images[slices], left_out=26, bright_only=bright_only)
    table = results.distgp_table("pixels").query("patient == 26 and lesion == 1")
    for z, scores in zip(slices, found.scores["variance, skip"], strict=True):
        shipped = table[column][table["slice"] == z]
        assert len(shipped) > 300
        np.testing.assert_allclose(np.sort(scores[patient.lesions[z]]), np.sort(shipped), atol=2e-3)


@pytest.mark.parametrize("bright_only", [False, True])
@pytest.mark.parametrize("number", brain.PATIENTS)
def test_the_shipped_flair_rows_follow_from_the_scans(patients, number, bright_only):
    images, lesions, _ = patients[number]
    is_brain = images[..., 0] > 0
    flair = images[..., 1]
    score = local_mean(np.where(flair > 1, flair, 0) if bright_only else flair, is_brain)
    is_lesion = lesions[is_brain]
    inside = np.sort(score[is_lesion])
    outside = np.sort(score[~is_lesion])

    # Take each lesion pixel's score as the threshold, and count the pixels that reach it.
    hits = len(inside) - np.searchsorted(inside, inside)
    false_alarms = len(outside) - np.searchsorted(outside, inside)
    expected = {
        "lesion_share": is_lesion.mean(),
        "auroc": mannwhitneyu(inside, outside).statistic / (len(inside) * len(outside)),
        "average_precision": np.mean(hits / (hits + false_alarms)),
    }
    rows = results.distgp_table("lesions").query("score == 'FLAIR'")
    rows = rows[(rows["patient"] == number) & (rows["bright_only"] == bright_only)]
    assert len(rows) == 3
    for name, value in expected.items():
        np.testing.assert_allclose(rows[name], value, rtol=2e-3)
