"""Bring what an earlier release stored up to today's format, as it is read.

Nothing else in the package knows about earlier formats.
"""

import re
from typing import Any

# The settings that a run's manifest may lack, with the values that they then had in effect.
_RUN_DEFAULTS = {
    "width": 1.0,
    "precision": "float32",
    "scores": ["thr", "aps"],
    "allow_empty": True,
    "axial": False,
}


def migrate(content: dict[str, Any]) -> dict[str, Any]:
    """Update the JSON of a manifest, of a fit's folder or of a saved object, and return it.

    >>> from helpers._core.migrations import migrate
    >>> migrate({"format_version": 1, "method": "sghmc", "settings": {}})["settings"]
    {'keep_adapting': True}
    """
    settings = content.get("settings", {})
    if content["format_version"] == 1:
        _to_version_2(content, fits=settings.get("fits", [content]))
    if "fits" in settings:  # It is a run's manifest.
        content["settings"] = _RUN_DEFAULTS | settings
    if "shapes" in content:  # It is a fit's description.
        content.setdefault("precision", "float32")
        content.pop("ties_by_nll", None)
    return content


def _to_version_2(content: dict[str, Any], fits: list[dict[str, Any]]) -> None:
    """In version 1, SGHMC's preconditioner always kept adapting, and networks had no graphs."""
    for fit in fits:
        if fit.get("method") == "sghmc" and "settings" in fit:
            fit["settings"]["keep_adapting"] = True
    if "fingerprint" in content:
        content["network"] = {"fingerprint": content.pop("fingerprint")}
    if "fingerprints" in content:
        content["networks"] = [{"fingerprint": each} for each in content.pop("fingerprints")]
    content["format_version"] = 2


# A checkpoint names its arrays in its own way, which outlives changes to our states and to those of
# NumPyro and Optax. These substitutions, made in order, turn a place in a state into that name.
# Their states repeat the step's number and the key, and a checkpoint holds each only once.
_OPTIMISER = r"^state/(svi/optim_state|adam)(/\d+)+"
_STORED_NAMES = {
    r"^latest/": "state/",
    r"^state/momentum/": "state/m/",
    r"^state/mean_square/": "state/v/",
    r"^state/statistics/": "state/mutable/network/state/",
    r"^state/svi/mutable_state/network/": "state/q/",
    r"^state/svi/rng_key$": "state/batches/key",
    _OPTIMISER + r"(/count)?$": "state/batches/t",
    _OPTIMISER + r"/mu": "state/m",
    _OPTIMISER + r"/nu": "state/v",
    _OPTIMISER + r"/loc/": "state/q/mu/",
    _OPTIMISER + r"/rho/": "state/q/rho/",
}


def stored_name(place: str) -> str:
    """Return the name under which a checkpoint keeps the array at this place in a state.

    >>> from helpers._core.migrations import stored_name
    >>> stored_name("latest/svi/optim_state/1/0/loc/linear/w")
    'state/q/mu/linear/w'
    """
    for pattern, name in _STORED_NAMES.items():
        place = re.sub(pattern, name, place)
    return place
