"""A reader's own NIfTI scan, made to look like the training slices: 1 mm, axial, on their scale."""

import gzip
import os
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._core.checks import Booleans, Floats, check_count
from .slices import Images, require

# The template's brain has these intensities at these quantiles.
QUANTILES, LANDMARKS = (0.1, 0.9), (0.502, 0.867)
_DARKEST, _BRIGHTEST = 0.01, 10.0
_COARSEST, _WIDEST = 6.0, 300.0  # mm
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # by NIfTI's codes for metres and for micrometres
# The largest axial section, in cm^2. The template's is 205, and it is larger than most brains.
_SMALLEST_SECTION, _LARGEST_SECTION = 30, 240
_STRIP = "Remove the skull first, or pass a NIfTI mask of the brain as mask=."


class Scan(NamedTuple):
    """A scan, ready for `Run.predict`.

    Attributes:
        images: Axial slices (n, H, W) from the neck up, laid out as in `Slices`.
        affine: From indices into `images.T` to the scan's own coordinates in mm (4, 4). So
            `nibabel.Nifti1Image(a_map.T, affine)` lies over the original in a viewer.
    """

    images: Images
    affine: Floats


def read_scan(
    path: str | os.PathLike[str],
    *,
    mask: str | os.PathLike[str] | None = None,
    volume: int | None = None,
) -> Scan:
    """Read a T1-weighted NIfTI scan of a brain, in any orientation and on any intensity scale.

    This is no medical tool. The models have seen one smooth, average brain, so they will flag
    healthy tissue in yours, and may pass over disease. Voxels that are NaN or infinite count as
    outside the brain. Other contrasts, such as T2, are not recognised, and give nonsense.

    The scan is resampled to axial slices of 1 mm, from voxels of up to 6 mm, and the brain's 10th
    and 90th percentiles of intensity are mapped to the template's. A scan counts as having a skull
    if it has no blank background, or an axial section over 240 cm², so a small head's is missed.

    Args:
        path: A .nii or .nii.gz file. Without a mask it must be skull-stripped.
        mask: A NIfTI file on the same grid, which is 1 in the brain and 0 elsewhere.
        volume: Which volume of a four-dimensional file to read, from 0.
    """
    voxels, affine = _read_volume(path, volume)
    is_brain = _foreground(path, voxels) if mask is None else _given_mask(mask, voxels, affine)
    scan = _resampled(path, _rescaled(path, voxels, is_brain), affine)
    section = (scan.images > 0).sum(axis=(1, 2)).max() / 100
    if section < _SMALLEST_SECTION or (section > _LARGEST_SECTION and mask is None):
        mend = "Check the voxel size in its header." if section < _SMALLEST_SECTION else _STRIP
        raise ValueError(
            f"{path} has a largest axial section of {section:.0f} cm², but a human brain's is "
            f"taken to be {_SMALLEST_SECTION} to {_LARGEST_SECTION}. {mend}"
        )
    return scan


def _read_volume(file: str | os.PathLike[str], volume: int | None = None) -> tuple[Floats, Floats]:
    """Return voxels (I, J, K), and the affine (4, 4) from indices to mm right, forward and up."""
    if volume is not None:
        check_count("volume", volume, least=0)
    nibabel, path = require("nibabel"), Path(file).expanduser()
    if not path.is_file():
        raise ValueError(f"{path} is not a file. Pass the path of a .nii or .nii.gz file.")
    faults = nibabel.filebasedimages.ImageFileError, nibabel.spatialimages.HeaderDataError
    try:
        if path.suffix.lower() == ".gz":
            with gzip.open(path) as stream:  # nibabel may stop short of the checksum at its end
                stream.seek(0, os.SEEK_END)
        image = nibabel.load(path, mmap=False)
        if not isinstance(image, nibabel.Nifti1Pair):  # of which every NIfTI image is a kind
            raise ValueError(f"it is a {type(image).__name__}")
        voxels = np.asarray(image.dataobj)
    except (*faults, OSError, EOFError, ValueError, OverflowError, zlib.error) as error:
        raise ValueError(
            f"{path} is damaged, or is not a NIfTI file ({' '.join(str(error).split())}). "
            "Copy it again, or convert it to .nii or .nii.gz."
        ) from None
    if voxels.dtype.kind not in "iuf":
        raise ValueError(f"{path} holds {voxels.dtype} voxels. Save real-valued magnitudes.")
    header, affine = image.header, image.affine.copy()
    is_placed = header["sform_code"] or header["qform_code"]
    if not (is_placed and np.isfinite(affine).all() and np.linalg.det(affine)):
        raise ValueError(
            f"{path} does not say how its voxels lie in space, so its axial slices can't be "
            "found. Convert it again from the original, or set its affine with nibabel."
        )
    affine[:3] *= _MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1.0)
    if voxels.ndim < 3 or not voxels.size:
        raise ValueError(f"{path} has shape {voxels.shape}, but must be a three-dimensional scan.")
    volumes = voxels.reshape(*voxels.shape[:3], -1)  # axes after the third count as one
    count = volumes.shape[3]
    if (volume is None and count > 1) or (volume or 0) >= count:
        raise ValueError(
            f"{path} holds {count} volume(s), and volume is {volume}. A T1 scan has one. A scan "
            f"with more needs volume= from 0 to {count - 1}, and a mask must have just one."
        )
    return volumes[..., volume or 0].astype(np.float64), affine


def _foreground(path: object, voxels: Floats) -> Booleans:
    """Find the brain in a skull-stripped scan, where everything else has one value, or NaN."""
    corners = voxels[np.ix_(*[[0, -1]] * 3)]
    background = np.sort(corners, axis=None)[4]
    is_brain = np.isfinite(voxels) & (voxels != background)
    if is_brain.mean() > 0.85:  # an ellipse fills 79% of its box
        raise ValueError(f"{path} has no blank background, so it is not skull-stripped. {_STRIP}")
    return is_brain


def _given_mask(path: str | os.PathLike[str], voxels: Floats, affine: Floats) -> Booleans:
    mask, its_affine = _read_volume(path)
    if mask.shape != voxels.shape or not np.allclose(its_affine, affine, atol=1e-2):
        raise ValueError(
            f"{path} and the scan have different grids: shapes {mask.shape} and {voxels.shape}, "
            "or affines that differ. Resample the mask to the scan's grid."
        )
    return (mask > 0.5) & np.isfinite(voxels)


def _rescaled(path: object, voxels: Floats, is_brain: Booleans) -> Floats:
    """Map the brain's intensities linearly, so that two of its quantiles are the template's."""
    low, high = np.quantile(voxels[is_brain], QUANTILES) if is_brain.any() else (0, 0)
    if low == high:
        raise ValueError(
            f"{path} shows no brain, or one of a single intensity. Pass a T1 scan, and not a "
            "mask; and check that any mask= covers the brain."
        )
    scaled = LANDMARKS[0] + (voxels - low) * (LANDMARKS[1] - LANDMARKS[0]) / (high - low)
    return np.where(is_brain, scaled.clip(_DARKEST, _BRIGHTEST), 0)


def _resampled(path: object, voxels: Floats, affine: Floats) -> Scan:
    """Cut out the brain, and interpolate it to an upright grid of 1 mm."""
    nibabel, processing = require("nibabel"), require("nibabel.processing")
    box = tuple(slice(at.min(), at.max() + 1) for at in np.nonzero(voxels))
    sizes, cut = nibabel.affines.voxel_sizes(affine), np.pad(voxels[box], 1)
    if sizes.max() > _COARSEST or (sizes * cut.shape).max() > _WIDEST:
        raise ValueError(
            f"{path} has voxels of {sizes.round(2).tolist()} mm, and a foreground "
            f"{(sizes * cut.shape).max():.0f} mm across. The limits are {_COARSEST:g} and "
            f"{_WIDEST:g} mm. Check the units in its header. If they are right: {_STRIP}"
        )
    affine = affine @ nibabel.affines.from_matvec(np.eye(3), [s.start - 1 for s in box])

    def upright(values: Any) -> Any:
        image = nibabel.Nifti1Image(values.astype(np.float32), affine)
        return processing.resample_to_output(image, 1, order=1)

    # Dividing by the interpolated mask keeps the background from darkening the brain's edge.
    total, weight = upright(cut), np.asarray(upright(cut > 0).dataobj)
    images = np.where(weight > 0.5, np.asarray(total.dataobj) / np.maximum(weight, 0.5), 0)
    return Scan(images.T.astype(np.float32), total.affine)
