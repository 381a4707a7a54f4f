"""Recognises the folders that a sync program uploads."""

import os
import re
from pathlib import Path

_SERVICES = {
    "Dropbox": re.compile(r"dropbox(?: \(.+\)|-\w+)?|.+ dropbox", re.IGNORECASE),
    "iCloud": re.compile(r"mobile documents|icloud ?drive", re.IGNORECASE),
    "OneDrive": re.compile(r"onedrive(?: ?-.+)?", re.IGNORECASE),
}


def sync_service(path: Path) -> str | None:
    """Return the service that syncs this path, judging by the names that they give their folders."""
    names = (*path.parts, *Path(os.path.realpath(path)).parts)
    return next((service for service, name in _SERVICES.items() if any(map(name.fullmatch, names))), None)
