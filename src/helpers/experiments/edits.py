"""When a user's method or score is edited, what it made in a run folder is made again."""

from pathlib import Path

from .._core import files
from .._core.code import code_digest
from ..results import folder as layout
from .plan import Plan

# All that is worked out from the predictions.
_DERIVED = (
    layout.COVERAGE,
    layout.CALIBRATION,
    layout.AUROCS,
    layout.FLAGGED,
    *(f"{layout.FIGURES_FOLDER}/{name}" for name in layout.REPORT_FILES),
)


def own_functions(plan: Plan) -> dict[str, str]:
    """Return a checksum of each of the plan's methods and scores that is a user's function."""
    methods = {f"method {fit.name}-{fit.variant}": fit.method for fit in plan.fits}
    scores = {f"score {name}": score for name, score in plan._scores().items()}
    return {name: code_digest(f) for name, f in (methods | scores).items() if callable(f)}


def drop_outdated(folder: Path, plan: Plan, functions: dict[str, str]) -> None:
    """Delete what earlier versions of these functions made, and record the present ones."""
    manifest = layout.read_manifest(folder)
    known = manifest.get("functions", {})
    edited = [name for name, checksum in functions.items() if checksum not in known.get(name, [])]
    if not edited:
        return
    # Until the run has made something, files with these names can only be the user's own.
    has_results = (folder / layout.LABELS).exists() or (folder / layout.COVERAGE).exists()
    for pattern in _DERIVED if has_results else ():
        for path in folder.glob(pattern):
            path.unlink()
    for job in plan._jobs():
        if f"method {job.fit.name}-{job.fit.variant}" in edited:
            manifest["seconds"].pop(f"predict {job.name}", None)
            for place in folder, folder / layout.OUTLIERS:
                layout.predictions_path(place, job.name).unlink(missing_ok=True)
    manifest["functions"] = known | {name: [functions[name]] for name in edited}
    files.write_manifest(folder, manifest)


def note_side_effects(folder: Path, plan: Plan) -> None:
    """Record the functions as they are after running. One may change a variable that it reads."""
    manifest = layout.read_manifest(folder)
    for name, checksum in own_functions(plan).items():
        known = manifest["functions"][name]
        if checksum not in known:
            known.append(checksum)
            files.write_manifest(folder, manifest)
