import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from helpers import brain
from helpers.brain.scans import LANDMARKS, QUANTILES

SLOPES = np.array([1.0, 2.0, 3.0])  # unequal, so that any swap or flip of axes shows
GRID = nib.affines.from_matvec(np.diag([2.0, 2.0, 3.0]), [-50, -60, -21])
SHAPE = 51, 61, 15


def positions(affine, shape):
    return nib.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))


def phantom(affine=GRID, shape=SHAPE):
    """An ellipsoid whose intensity is linear in position, which interpolation keeps exactly."""
    at = positions(affine, shape)
    return np.where(((at / [40, 50, 15]) ** 2).sum(-1) < 1, 500 + at @ SLOPES, 0)


@pytest.fixture
def save(tmp_path):
    def write(voxels, affine=GRID, name="scan.nii", units="mm"):
        image = nib.Nifti1Image(voxels, affine)
        image.header.set_xyzt_units(units)
        nib.save(image, tmp_path / name)
        return tmp_path / name

    return write


TURNED = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.3, 0.2, -0.1)) @ (
    nib.affines.from_matvec(2 * np.eye(3), [-60, -60, -40])
)
SAGITTAL = nib.affines.from_matvec([[0, 0, -2], [-2, 0, 0], [0, 1.5, 0]], [50, 60, -21])


@pytest.mark.parametrize(
    ("affine", "shape"), [(GRID, SHAPE), (SAGITTAL, (61, 29, 51)), (TURNED, (61, 61, 41))]
)
def test_any_grid_becomes_upright_millimetres_in_the_same_place(save, affine, shape):
    images, placed = brain.read_scan(save(phantom(affine, shape), affine))
    np.testing.assert_allclose(placed[:3, :3], np.eye(3), atol=1e-6)
    at = positions(placed, images.T.shape)
    radius = np.sqrt(((at / [40, 50, 15]) ** 2).sum(-1))
    assert (images.T[radius < 0.8] > 0).all()
    assert (images.T[radius > 1.2] == 0).all()
    voxels = phantom(affine, shape)
    low, high = np.quantile(voxels[voxels > 0], QUANTILES)
    expected = LANDMARKS[0] + (500 + at @ SLOPES - low) / (high - low) * np.ptp(LANDMARKS)
    np.testing.assert_allclose(images.T[radius < 0.7], expected[radius < 0.7], atol=1e-4)
    assert images[images > 0].min() >= expected[radius < 1].min() - 0.01  # no dark rim


def test_scale_background_units_and_extra_axes_change_nothing(save):
    voxels = phantom()
    plain = brain.read_scan(save(voxels)).images
    noise = np.random.default_rng(0).uniform(1, 900, SHAPE)
    mask = save((voxels > 0).astype(np.uint8), name="mask.nii")
    cases = [
        (save(voxels / 1000 - 3, name="a.nii.gz"), {}),
        (save(voxels.astype(np.int16), name="b.nii"), {}),
        (save(np.where(voxels > 0, voxels, np.nan), name="c.nii"), {}),
        (save(voxels[..., None], name="d.nii"), {}),
        (save(np.stack([noise, voxels], axis=-1), name="e.nii"), {"volume": 1}),
        (save(np.where(voxels > 0, voxels, noise), name="f.nii"), {"mask": mask}),
        (save(voxels, np.diag([1e3, 1e3, 1e3, 1]) @ GRID, "g.nii", "micron"), {}),
    ]
    for path, options in cases:
        np.testing.assert_allclose(brain.read_scan(path, **options).images, plain, atol=1e-5)


def test_voxels_that_are_not_finite_are_left_out(save):
    voxels = phantom()
    whole = brain.read_scan(save(voxels)).images
    voxels[25, 30, 7], voxels[20, 30, 7] = np.nan, np.inf
    images = brain.read_scan(save(voxels)).images
    assert np.isfinite(images).all()
    assert 0 < (whole > 0).sum() - (images > 0).sum() <= 2 * 12  # each is 12 mm^3


@pytest.mark.parametrize("least", [None, 0], ids=["signed", "unsigned"])
def test_the_ripples_that_splines_leave_around_a_brain_are_background(save, least):
    voxels = np.pad(phantom(), 6)
    moved = ndimage.shift(voxels, (0.3, 0.4, 0.2)).round().clip(least, np.inf)
    assert (moved != 0).sum() > 1.3 * (voxels > 0).sum()
    found, right = ((brain.read_scan(save(each)).images > 0).sum() for each in (moved, voxels))
    assert found == pytest.approx(right, rel=0.15)


def test_dark_ventricles_and_standardised_tissue_are_not_taken_for_ripples(save):
    voxels = phantom()
    is_brain = brain.read_scan(save(voxels)).images > 0
    standardised = np.where(voxels > 0, voxels - 500.5, 0)
    voxels[23:28, 28:33, 6:9] = 5
    for each in voxels, standardised:
        np.testing.assert_array_equal(brain.read_scan(save(each)).images > 0, is_brain)


def scaled(factor):
    return np.diag([factor, factor, factor, 1]) @ GRID


@pytest.mark.parametrize(
    ("voxels", "affine", "message"),
    [
        (phantom() + np.random.default_rng(0).random(SHAPE), GRID, "not skull-stripped"),
        (phantom(), np.diag([2.1, 2.1, 1, 1]) @ GRID, "Remove the skull"),
        (phantom(), scaled(0.2), "Check the voxel size"),
        (phantom(), scaled(1000), "Check the units"),
        (phantom(), None, "how its voxels lie"),
        (np.stack([phantom()] * 2, axis=-1), GRID, "holds 2 volume"),
        (phantom()[..., 7], GRID, "three-dimensional"),
        (np.sign(phantom()), GRID, "single intensity"),
        (np.zeros(SHAPE), GRID, "no brain"),
        (np.full(SHAPE, np.nan), GRID, "no brain"),
        (phantom().astype(np.complex64), GRID, "real-valued"),
    ],
)
def test_what_cannot_be_a_stripped_brain_is_refused(save, voxels, affine, message):
    with pytest.raises(ValueError, match=message):
        brain.read_scan(save(voxels, affine))


def test_a_wrong_mask_or_volume_is_refused(save):
    path = save(phantom())
    with pytest.raises(ValueError, match="different grids"):
        brain.read_scan(path, mask=save(np.ones(SHAPE), scaled(2), "mask.nii"))
    for volume in 1, -1:
        with pytest.raises(ValueError, match=f"volume is {volume}"):
            brain.read_scan(path, volume=volume)


@pytest.mark.parametrize("name", ["scan.nii", "scan.nii.gz"])
@pytest.mark.parametrize("keep", [0, 100, -1000])
def test_a_file_that_is_cut_short_is_refused(save, name, keep):
    path = save(phantom(), name=name)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(ValueError, match="damaged"):
        brain.read_scan(path)


def test_other_files_are_refused(save, tmp_path):
    checksum = save(phantom(), name="checksum.nii.gz")
    content = bytearray(checksum.read_bytes())
    content[-6] ^= 1
    checksum.write_bytes(content)
    (tmp_path / "text.nii").write_text("not a scan " * 100)
    nib.save(nib.MGHImage(phantom().astype(np.float32), GRID), tmp_path / "scan.mgz")
    for name in "checksum.nii.gz", "text.nii", "scan.mgz":
        with pytest.raises(ValueError, match="not a NIfTI file"):
            brain.read_scan(tmp_path / name)
    for path in tmp_path, tmp_path / "absent.nii":
        with pytest.raises(ValueError, match="is not a file"):
            brain.read_scan(path)
