"""When a user's method or score has been edited, what it made in a run folder is made again.

The manifest's `functions` holds a list of checksums for each such function. There can be several,
because a function may change a variable that it reads.
"""

from pathlib import Path

from .._core.code import code_digest
from .._core.files import Manifest
from ..conformal.scores import named_scores
from ..results.folder import (
    AUROCS,
    CALIBRATION,
    COVERAGE,
    FIGURES_FOLDER,
    FLAGGED,
    LABELS,
    OUTLIERS,
    REPORT_FILES,
    predictions_path,
)
from .description import Settings

# All that is worked out from the predictions.
_DERIVED = [COVERAGE, CALIBRATION, AUROCS, FLAGGED]
_DERIVED += [f"{FIGURES_FOLDER}/{name}" for name in REPORT_FILES]


def find_edits(settings: Settings, manifest: Manifest) -> dict[str, str]:
    """Return the checksum of each of the user's functions that the manifest does not know."""
    methods = {f"method {fit._full_name}": fit.method for fit in settings.fits}
    scores = {f"score {name}": score for name, score in named_scores(settings.scores).items()}
    edits = {}
    for name, function in (methods | scores).items():
        if callable(function):
            checksum = code_digest(function)
            if checksum not in manifest.get("functions", {}).get(name, []):
                edits[name] = checksum
    return edits


def drop_outdated(folder: Path, settings: Settings, manifest: Manifest) -> None:
    """Delete what earlier versions of the functions made, and put today's in the manifest."""
    edits = find_edits(settings, manifest)
    # Until the run has made something, files with these names can only be the user's own.
    has_results = (folder / LABELS).exists() or (folder / COVERAGE).exists()
    if edits and has_results:
        for pattern in _DERIVED:
            for path in folder.glob(pattern):
                path.unlink()
    for job in settings._jobs():
        if f"method {job.fit._full_name}" in edits:
            for place in folder, folder / OUTLIERS:
                predictions_path(place, job.name).unlink(missing_ok=True)
    for name, checksum in edits.items():
        manifest.setdefault("functions", {})[name] = [checksum]


def note_side_effects(settings: Settings, manifest: Manifest) -> None:
    """Put in the manifest the functions' checksums after they have run."""
    for name, checksum in find_edits(settings, manifest).items():
        manifest["functions"][name].append(checksum)
