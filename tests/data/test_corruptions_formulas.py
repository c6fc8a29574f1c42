"""Each corruption against an independent answer, at all five severities.

The answers are closed forms, other libraries, and slow loops over one image. The severities are
written out again here, so that a slip in either copy fails.
"""

import io
import itertools
import math

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, stats
from skimage import color, filters, transform

from helpers.data.corruptions import corrupt, spatter, weather

IMAGES = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8)
IMAGES[0, 0, :3] = [[0], [100], [255]]  # black and grey are HSV's special cases
IMAGES[1] //= 2
X = IMAGES / 255


def by_severity(*settings):
    return pytest.mark.parametrize(("severity", "setting"), list(enumerate(settings, start=1)))


def stream(name, severity):
    """Return the generator that `corrupt` uses, so that a loop can replay its draws."""
    return np.random.default_rng(np.random.SeedSequence(0, spawn_key=(severity, *name.encode())))


def assert_gives(name, severity, expected, images=IMAGES):
    """Check that `corrupt` returns `expected`, clipped and truncated to 8 bits."""
    lost = 255 * np.clip(expected, 0, 1) - corrupt(images, name, severity)
    assert lost.min() > -1e-6
    assert lost.max() < 1


def gaussian(x, sigma):
    return filters.gaussian(x, sigma, channel_axis=-1)


def scipy_zoom(x, z):
    (h, w), (a, b) = x.shape[:2], (math.ceil(side / z) for side in x.shape[:2])
    crop = x[(h - a) // 2 :, (w - b) // 2 :][:a, :b]
    big = np.dstack([ndimage.zoom(c, z, order=1, mode="nearest") for c in np.moveaxis(crop, 2, 0)])
    return big[(big.shape[0] - h) // 2 :, (big.shape[1] - w) // 2 :][:h, :w]


def streak(x, radius, sigma, degrees):
    weights = stats.norm.pdf(range(2 * radius + 1), scale=sigma)
    total = 0
    for i, weight in enumerate(weights / weights.sum()):
        rows = np.arange(32) + math.ceil(i * math.sin(math.radians(degrees)) - 0.5)
        columns = np.arange(32) + math.ceil(i * math.cos(math.radians(degrees)) - 0.5)
        total += weight * x[rows.clip(0, 31)][:, columns.clip(0, 31)]
    return np.round(255 * total) / 255


# Noise


@by_severity(
    (0.04, 500, 0.06), (0.06, 250, 0.1), (0.08, 100, 0.12), (0.09, 75, 0.16), (0.1, 50, 0.2)
)
def test_distribution_of_noise(severity, setting):
    sigma, photons, speckle = setting
    levels = np.arange(255)
    below = (levels + 1) / 255  # truncation gives a level or less if the value is below this
    cdfs = {
        "gaussian_noise": stats.norm.cdf(below, 0.4, sigma),
        "shot_noise": stats.poisson.cdf(photons * below - 1e-6, photons * 0.4),
        "speckle_noise": stats.norm.cdf(below, 0.4, 0.4 * speckle),
    }
    for name, cdf in cdfs.items():
        noisy = corrupt(np.full((30, 32, 32, 3), 102, np.uint8), name, severity).ravel()
        found = np.bincount(noisy, minlength=256).cumsum()[levels] / noisy.size
        assert np.abs(found - cdf).max() < 1.95 / math.sqrt(noisy.size)  # Kolmogorov, p = 0.001


@by_severity(0.01, 0.02, 0.03, 0.05, 0.07)
def test_impulse_noise_hits_channels_separately(severity, setting):
    noisy = corrupt(np.full((100, 32, 32, 3), 102, np.uint8), "impulse_noise", severity)
    assert np.unique(noisy).tolist() == [0, 102, 255]
    assert [np.mean(noisy == 0), np.mean(noisy == 255)] == pytest.approx([setting / 2] * 2, rel=0.1)
    assert np.mean(np.any(noisy != 102, -1)) == pytest.approx(1 - (1 - setting) ** 3, rel=0.1)


# Blur


@by_severity(0.4, 0.6, 0.7, 0.8, 1)
def test_gaussian_blur(severity, setting):
    assert_gives("gaussian_blur", severity, [gaussian(x, setting) for x in X])


@by_severity((0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1))
def test_defocus_blur(severity, setting):
    radius, sigma = setting
    disc = np.sum(np.mgrid[-8:9, -8:9] ** 2, axis=0) <= radius**2
    bell = stats.norm.pdf([-1, 0, 1], scale=sigma)
    kernel = ndimage.correlate(disc / disc.sum(), np.outer(bell, bell) / bell.sum() ** 2)
    expected = ndimage.correlate(X, kernel[None, :, :, None], mode="mirror")
    assert_gives("defocus_blur", severity, expected)


@by_severity((0.05, 1), (0.25, 1), (0.4, 1), (0.25, 2), (0.4, 2))
def test_glass_blur_equals_copying_in_place(severity, setting):
    sigma, passes = setting
    rng = stream("glass_blur", severity)
    x = np.array([np.floor(255 * gaussian(x, sigma) + 1e-9) / 255 for x in X])
    for _ in range(passes):
        a, b = rng.integers(2, size=(2, 2, 32, 32), dtype=bool)
        for i, r, c in itertools.product(range(2), range(31, 1, -1), range(31, 1, -1)):
            x[i, r, c] = x[i, r - a[i, r, c], c - b[i, r, c]]
    assert_gives("glass_blur", severity, [gaussian(image, sigma) for image in x])


@by_severity((6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5))
def test_motion_blur(severity, setting):
    rng = stream("motion_blur", severity)
    assert_gives("motion_blur", severity, [streak(x, *setting, rng.uniform(-45, 45)) for x in X])


@pytest.mark.parametrize("width", [32, 19])
@by_severity(7, 12, 16, 21, 26)
def test_zoom_blur(severity, setting, width):
    x = X[0, :, :width]
    expected = np.mean([x, *(scipy_zoom(x, z) for z in np.arange(1, 2, 0.01)[:setting])], axis=0)
    assert_gives("zoom_blur", severity, [expected], IMAGES[:1, :, :width])


# Weather


@by_severity((0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75))
def test_fog(severity, setting):
    a, decay = setting
    rng = stream("fog", severity)
    cloud, w = np.zeros((32, 32)), 100
    for half in 16, 8, 4, 2, 1:
        cells = 16 // half
        noise = rng.uniform(-(w**2), w**2, (3, cells, cells))
        square = list(itertools.product([-half, half], repeat=2))
        diamond = [(-half, 0), (half, 0), (0, -half), (0, half)]
        stages = [(half, half, square), (0, half, diamond), (half, 0, diamond)]
        for k, (top, left, neighbours) in enumerate(stages):
            for i, j in np.ndindex(cells, cells):
                r, c = top + 2 * half * i, left + 2 * half * j
                around = sum(cloud[(r + dr) % 32, (c + dc) % 32] for dr, dc in neighbours)
                cloud[r, c] = around / 4 + noise[k, i, j]
        w /= decay
    cloud = (cloud - cloud.min())[..., None] / np.ptp(cloud)
    m = X[1].max()
    assert_gives("fog", severity, [(X[1] + a * cloud) * m / (m + a)], IMAGES[1:])


@by_severity((1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45))
def test_frost(severity, setting):
    a, b = setting
    rng = stream("frost", severity)
    patches = []
    for i in rng.integers(5, size=2):
        photograph = weather.frost_photographs(32, 32)[i]
        top, left = (rng.integers(side - 32) for side in photograph.shape[:2])
        patches.append(photograph[top : top + 32, left : left + 32])
    assert_gives("frost", severity, a * X + b * np.array(patches))


def test_frost_photographs_shrink_as_in_opencv():
    found = [(p.shape[:2], (255 * p[10, 20]).tolist()) for p in weather.frost_photographs(32, 32)]
    assert found == [
        ((120, 180), [94, 158, 171]),
        ((63, 112), [217, 226, 235]),
        ((63, 112), [217, 226, 235]),
        ((70, 105), [131, 147, 160]),
        ((99, 132), [166, 176, 186]),
    ]


@by_severity(
    (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
    (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
    (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
    (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
    (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
)
def test_snow(severity, setting):
    mean, sd, z, threshold, radius, sigma, mix = setting
    rng = stream("snow", severity)
    expected = []
    for x, field in zip(X, rng.normal(mean, sd, (2, 32, 32, 1)), strict=True):
        flakes = scipy_zoom(field, z)
        flakes[flakes < threshold] = 0
        flakes = streak(
            np.floor(255 * flakes.clip(0, 1)) / 255, radius, sigma, rng.uniform(-135, -45)
        )
        y = np.sum(x * [0.299, 0.587, 0.114], axis=-1, keepdims=True)
        scene = mix * x + (1 - mix) * np.maximum(x, 1.5 * y + 0.5)
        expected.append(scene + flakes + np.rot90(flakes, 2))
    assert_gives("snow", severity, expected)


# Spatter. The expected edges, distances and shading were computed with OpenCV 5.1.


@by_severity(
    (0.62, 0.1, 0.7, 0.7),
    (0.65, 0.1, 0.8, 0.7),
    (0.65, 0.3, 1, 0.69),
    (0.65, 0.1, 0.7, 0.69),
    (0.65, 0.1, 0.5, 0.68),
)
def test_spatter(severity, setting):
    mean, sd, sigma, threshold = setting
    rng = stream("spatter", severity)
    expected = []
    for x in X:
        liquid = gaussian(rng.normal(mean, sd, (32, 32, 1)), sigma)
        liquid[liquid < threshold] = 0
        if severity <= 3:
            drops = np.int64(255 * liquid[None, ..., 0]).astype(np.uint8)
            m = 0.5 * spatter.glints(drops)[0, ..., None]
            expected.append(x + m * [175, 238, 238] / 255)
        else:
            m = gaussian(1.0 * (liquid > 0), 0.6)
            m[m < 0.8] = 0
            expected.append((1 - m) * x + m * [63, 42, 20] / 255)
    assert_gives("spatter", severity, expected)


def test_canny_keeps_weak_edges_only_if_they_touch_strong_ones_in_the_same_image():
    weak = np.zeros((8, 8), np.uint8)
    weak[3:7, 4:7] = weak[6, 1] = 30
    both = weak.copy()
    both[1:4, 1:5] += 200
    edges = spatter.canny(np.stack([both, weak // 3 * 2]), low=50, high=150)
    assert ["".join(".#"[int(edge)] for edge in row) for row in edges[0]] == [
        "..##....",
        ".#..#...",
        "#....#..",
        ".##.#...",
        "...#....",
        "...#..#.",
        "....###.",
        "........",
    ]
    assert not edges[1].any()


def test_canny_on_a_texture():
    texture = ndimage.uniform_filter(
        np.uint8(np.arange(1024).reshape(1, 32, 32) ** 3 % 251), (1, 3, 3)
    )
    edges = np.flatnonzero(spatter.canny(texture, low=50, high=150))
    assert (len(edges), edges.sum()) == (361, 184366)


def test_chamfer_distance():
    edges = np.zeros((3, 30, 30), bool)
    edges[0, 0, 0] = True
    edges[1] = np.random.default_rng(0).random((30, 30)) < 0.01
    corner, scattered, empty = spatter.distance_to(edges, cap=20)
    np.testing.assert_allclose(corner[:3, :3], [[0, 1, 2], [1, 1.4, 2.1969], [2, 2.1969, 2.8]])
    assert corner[[7, 0, 29], [16, 19, 29]] == pytest.approx([17.3783, 19, 20])
    np.testing.assert_allclose(scattered, ndimage.distance_transform_edt(~edges[1]), rtol=0.02)
    assert np.all(empty == 20)


def test_equalise():
    images = np.uint8([[[3, 3, 5], [9, 9, 20]], [[7, 7, 7], [7, 7, 7]]])
    assert spatter.equalise(images).tolist() == [[[0, 0, 64], [191, 191, 255]], images[1].tolist()]


def test_glints_on_one_drop_and_on_a_dry_image():
    drops = np.zeros((2, 8, 8), np.uint8)
    drops[0, 2:6, 1:6] = np.arange(180, 240, 3).reshape(4, 5)
    drops[0, 2, 1] = 0
    light = np.zeros((2, 8, 8))
    light[0, 2:6, 1:6] = [
        [28, 57, 57, 57, 113],
        [57, 113, 113, 113, 142],
        [85, 113, 113, 142, 170],
        [85, 57, 85, 142, 198],
    ]
    np.testing.assert_allclose(spatter.glints(drops), drops * light / (237 * 198))


# Digital


@by_severity(0.05, 0.1, 0.15, 0.2, 0.3)
def test_brightness(severity, setting):
    hsv = np.clip(color.rgb2hsv(X) + np.array([0, 0, setting]), 0, 1)
    assert_gives("brightness", severity, color.hsv2rgb(hsv))


@by_severity((0.3, 0), (0.1, 0), (1.5, 0), (2, 0.1), (2.5, 0.2))
def test_saturate(severity, setting):
    hsv = color.rgb2hsv(X)
    hsv[..., 1] = np.clip(setting[0] * hsv[..., 1] + setting[1], 0, 1)
    assert_gives("saturate", severity, color.hsv2rgb(hsv))


@by_severity(0.75, 0.5, 0.4, 0.3, 0.15)
def test_contrast(severity, setting):
    expected = [setting * x + (1 - setting) * x.reshape(-1, 3).mean(axis=0) for x in X]
    assert_gives("contrast", severity, expected)


@by_severity(80, 65, 58, 50, 40)
def test_jpeg_compression(severity, setting):
    file = io.BytesIO()
    Image.fromarray(IMAGES[1]).save(file, "JPEG", quality=setting)
    np.testing.assert_array_equal(
        corrupt(IMAGES, "jpeg_compression", severity)[1], Image.open(file)
    )


@by_severity((30, 26), (28, 24), (27, 23), (24, 21), (20, 17))
def test_pixelate_leaves_this_many_distinct_rows_of_32_and_columns_of_28(severity, setting):
    image = corrupt(IMAGES[:, :, :28], "pixelate", severity)[0]
    assert (np.unique(image, axis=0).shape[0], np.unique(image, axis=1).shape[1]) == setting


@pytest.mark.parametrize(("height", "unit"), [(32, 1), (16, 0.5)])
@by_severity(
    (0, 0, 2.56), (1.6, 6.4, 2.24), (2.56, 1.92, 1.92), (3.2, 1.28, 1.6), (3.2, 0.96, 0.96)
)
def test_elastic_transform(severity, setting, height, unit):
    amplitude, sigma, jitter = setting
    rng = stream("elastic_transform", severity)
    old = unit * np.array([(26, 26), (6, 26), (6, 6)]) + (0, 16 - 16 * unit)
    moves = unit * rng.uniform(-jitter, jitter, (2, 3, 2))
    noise = rng.uniform(-1, 1, (2, 2, height, 32))
    expected = []
    for i, x in enumerate(X[:, :height]):
        affine = transform.estimate_transform("affine", old[:, ::-1], (old + moves[i])[:, ::-1])
        warped = transform.warp(x, affine.inverse, order=1, mode="reflect")  # SciPy's "mirror"
        ripple = [ndimage.gaussian_filter(u, sigma, truncate=3) for u in noise[:, i]]
        at = np.indices((height, 32)) + amplitude * np.array(ripple)
        planes = np.moveaxis(warped, 2, 0)
        expected.append(
            np.dstack([ndimage.map_coordinates(p, at, order=1, mode="reflect") for p in planes])
        )
    assert_gives("elastic_transform", severity, expected, IMAGES[:, :height])
