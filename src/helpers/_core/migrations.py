"""Bring what an earlier release stored up to today's format, as it is read."""

from typing import Any


def migrate(content: dict[str, Any]) -> dict[str, Any]:
    """Update the JSON of a manifest, a fit's folder or a saved object, and return it.

    >>> migrate({"format_version": 1, "method": "sghmc", "settings": {}})["settings"]
    {'keep_adapting': True}
    """
    if content["format_version"] == 1:
        _to_version_2(content)
    return content


def _to_version_2(content: dict[str, Any]) -> None:
    """In version 1, SGHMC's preconditioner always kept adapting, and networks had no graphs."""
    settings = content.get("settings")
    fits = settings.get("fits", [content]) if isinstance(settings, dict) else []
    for fit in fits:
        if fit.get("method") == "sghmc":
            fit["settings"]["keep_adapting"] = True
    if "fingerprint" in content:
        content["network"] = {"fingerprint": content.pop("fingerprint")}
    if "fingerprints" in content:
        content["networks"] = [{"fingerprint": each} for each in content.pop("fingerprints")]
    content["format_version"] = 2
