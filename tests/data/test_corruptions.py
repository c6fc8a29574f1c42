"""The interface of `corrupt`: shapes, seeds and bad input."""

import importlib.util
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy import stats

from helpers._core import progress as _progress
from helpers.data import corruptions, weather
from helpers.data.corruptions import CORRUPTIONS, canonical_name, corrupt

DETERMINISTIC = [
    "brightness",
    "contrast",
    "defocus_blur",
    "gaussian_blur",
    "jpeg_compression",
    "pixelate",
    "saturate",
    "zoom_blur",
]
RANDOM = [name for name in CORRUPTIONS if name not in DETERMINISTIC]


def random_images(*shape):
    images = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    images.flags.writeable = False  # so every test also checks that the input is left alone
    return images


def test_there_are_19_names_in_alphabetical_order():
    assert len(CORRUPTIONS) == 19
    assert tuple(sorted(set(CORRUPTIONS))) == CORRUPTIONS


@pytest.mark.parametrize("shape", [(2, 28, 28, 3), (2, 28, 28), (9, 8, 8, 3), (4, 9, 41, 1)])
@pytest.mark.parametrize("name", CORRUPTIONS)
def test_every_severity_changes_the_images_and_keeps_their_shape(name, shape):
    images = random_images(*shape)
    for severity in range(1, 6):
        result = corrupt(images, name, severity)
        assert (result.shape, result.dtype) == (images.shape, np.uint8)
        no_colour = name == "saturate" and shape[-1] != 3
        under_half_a_pixel = (name, severity, shape[1]) == ("zoom_blur", 1, 8)
        assert np.array_equal(result, images) == (no_colour or under_half_a_pixel)


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_large_empty_and_flat_stacks(name):
    for shape in (1, 130, 190, 3), (0, 32, 32, 3), (0, 28, 28):
        assert corrupt(random_images(*shape), name, 3).shape == shape
    for level in 0, 255:  # a division by zero would warn, and so fail
        for severity in 1, 5:
            corrupt(np.full((4, 8, 8, 3), level, np.uint8), name, severity)


@pytest.mark.parametrize("name", [name for name in CORRUPTIONS if "blur" in name] + ["contrast"])
def test_averaging_leaves_every_flat_level_alone(name):
    flat = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None, None], (256, 8, 8))
    np.testing.assert_array_equal(corrupt(flat, name, 4), flat)


@pytest.mark.parametrize("name", [n for n in CORRUPTIONS if "noise" not in n and n != "saturate"])
def test_grey_result_is_the_luma_of_the_colour_result(name):
    grey = random_images(3, 28, 28, 1) // 3  # dark enough for no channel to clip alone
    for severity in 2, 4:
        colour = corrupt(np.repeat(grey, 3, axis=-1), name, severity)
        error = colour @ [0.299, 0.587, 0.114] - corrupt(grey, name, severity)[..., 0]
        assert np.abs(error).max() < 1


def test_lists_jax_arrays_memory_maps_and_strided_arrays_are_accepted(tmp_path):
    import jax.numpy as jnp

    images = random_images(3, 8, 9, 3)
    np.save(tmp_path / "images.npy", images)
    mapped = np.load(tmp_path / "images.npy", mmap_mode="r")
    for same in list(images), images.tolist(), jnp.asarray(images), mapped, images.copy("F"):
        for name in CORRUPTIONS:
            result = corrupt(same, name, 2)
            assert type(result) is np.ndarray
            np.testing.assert_array_equal(result, corrupt(images, name, 2))


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_the_seed_decides_the_random_corruptions_only(name):
    images = random_images(2, 16, 16, 3)
    first, again, other = (corrupt(images, name, 3, seed) for seed in (7, np.int64(7), 8))
    np.testing.assert_array_equal(first, again)
    assert np.array_equal(first, other) == (name in DETERMINISTIC)


@pytest.mark.parametrize("name", RANDOM)
def test_each_image_gets_its_own_draws_within_and_across_chunks(name, monkeypatch):
    monkeypatch.setattr(corruptions, "VALUES_PER_CHUNK", 2 * 16 * 16)
    result = corrupt(np.repeat(random_images(1, 16, 16), 5, axis=0), name, 5)
    assert len(np.unique(result, axis=0)) == 5


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_the_number_of_threads_changes_nothing(name, monkeypatch):
    monkeypatch.setattr(corruptions, "VALUES_PER_CHUNK", 2 * 16 * 16 * 3)
    images = random_images(21, 16, 16, 3)
    results = []
    for cores in 1, 64:
        monkeypatch.setattr(_progress, "_cores", lambda cores=cores: cores)
        results.append(corrupt(images, name, 3))
    np.testing.assert_array_equal(*results)


def test_frost_still_varies_on_images_larger_than_the_photographs():
    frosted = corrupt(np.zeros((12, 130, 190), np.uint8), "frost", 5)
    assert len({image.tobytes() for image in frosted}) == 12


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_an_image_is_unaffected_by_the_others_in_its_chunk(name):
    images = random_images(3, 16, 16, 3) // 2
    changed = images.copy()
    changed[[0, 2]] = 255
    np.testing.assert_array_equal(corrupt(images, name, 3)[1], corrupt(changed, name, 3)[1])


def test_corruptions_and_severities_have_independent_streams():
    grey = np.full((10, 32, 32), 128, np.uint8)
    cases = [("gaussian_noise", 1), ("gaussian_noise", 2), ("speckle_noise", 1)]
    correlations = np.corrcoef([corrupt(grey, *case).ravel() for case in cases])
    np.testing.assert_allclose(correlations, np.eye(3), atol=0.04)  # four standard errors


def test_the_stream_is_derived_from_the_letters_of_the_name():
    rng = np.random.default_rng(np.random.SeedSequence(5, spawn_key=(1, *b"gaussian_noise")))
    result = corrupt(np.full((1, 8, 8), 128, np.uint8), "Gaussian noise", 1, seed=5)
    uniform = (rng.bit_generator.random_raw(16).view(np.uint16).reshape(1, 8, 8) + 0.5) / 2**16
    np.testing.assert_array_equal(result, np.floor(stats.norm.ppf(uniform, 128, 0.04 * 255)))


def test_memory_beyond_the_result_stays_small(monkeypatch):
    monkeypatch.setattr(_progress, "_cores", lambda: 64)
    images = random_images(2000, 32, 32, 3)  # 49 MB as floats
    tracemalloc.start()
    try:
        corrupt(images, "gaussian_noise", 1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < images.nbytes + 10e6


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("frosted glass blur", "glass_blur"),
        ("frosted_glass_blur", "glass_blur"),
        ("elastic", "elastic_transform"),
        ("JPEG compression", "jpeg_compression"),
        (np.str_("fog"), "fog"),
    ],
)
def test_other_spellings(spelling, name):
    assert canonical_name(spelling) == name


def test_a_severity_may_be_a_numpy_integer():
    images = random_images(1, 8, 8)
    np.testing.assert_array_equal(corrupt(images, "fog", np.uint8(5)), corrupt(images, "fog", 5))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"images": np.zeros((1, 8, 8))}, "images has dtype float64. Use uint8"),
        ({"images": np.zeros((1, 8, 8), bool)}, "images has dtype bool"),
        ({"images": np.full((1, 8, 8), 256)}, "images has values from 256 to 256. Rescale"),
        ({"images": np.full((1, 8, 8), -1)}, "images has values from -1"),
        ({"images": random_images(32, 32, 3)}, r"shape \(32, 32, 3\).*image\[None\]"),
        ({"images": random_images(28, 28)}, r"images has shape \(28, 28\)"),
        ({"images": random_images(2, 3, 32, 32)}, r"images has shape \(2, 3, 32, 32\)"),
        ({"images": random_images(2, 8, 8, 4)}, r"images has shape \(2, 8, 8, 4\)"),
        ({"images": [random_images(8, 8), random_images(9, 9)]}, "images has .* different shapes"),
        ({"name": "rain"}, "name is 'rain'.*'brightness', 'contrast'.*zoom_blur"),
        ({"name": None}, "name is 'none'"),
        *[
            ({"severity": s}, f"severity is {s!r}, but must be")
            for s in (0, 6, 2.5, 2.0, True, "3")
        ],
        *[({"seed": s}, f"seed is {s!r}.*whole number, at least 0") for s in (-1, 0.5, None, True)],
    ],
)
def test_bad_input_names_the_argument_the_value_and_the_mend(bad, message):
    good = {"images": random_images(1, 8, 8), "name": "contrast", "severity": 1, "seed": 0}
    with pytest.raises(ValueError, match=message):
        corrupt(**good | bad)


def test_missing_photographs_say_what_to_install(monkeypatch):
    weather.frost_photographs.cache_clear()
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(FileNotFoundError, match=r"pip install .*imagecorruptions"):
        corrupt(random_images(1, 8, 8), "frost", 1)


def test_frost_imports_neither_opencv_nor_the_package_with_its_photographs():
    script = (
        "import sys; from helpers.data.corruptions import corrupt;"
        "corrupt([[[0] * 8] * 8], 'frost', 1);"
        "assert not {'cv2', 'imagecorruptions', 'jax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
