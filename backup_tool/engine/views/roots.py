"""What can be told about the apps' root folders without scanning them."""

import hashlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from backup_tool.engine.context import Context
from backup_tool.model.app import App
from backup_tool.model.stores import SCOPE, Root
from backup_tool.repo.manifest import RootState


def scan_settings(context: Context, apps: Iterable[App]) -> str:
    """Return a digest of all that decides where these apps are looked for, and what is taken from there.

    Saved stamps tell that a scan would find the same files only for as long as this stays the same.
    """
    roots = sorted(
        (app.name, root.role, root.key, str(root.path)) for app in apps for root in context.roots(app)
    )
    return hashlib.sha256(ascii((context.config, SCOPE, roots)).encode()).hexdigest()


def state_of(root: Root, own_home: Path) -> RootState:
    """Tell a root that was deleted, which is `absent`, from one whose drive may just be unplugged."""
    try:
        return "present" if stat.S_ISDIR(root.path.stat().st_mode) else "absent"
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError:
        return "present"  # the scan will note that it is denied
    existing = _nearest_existing(str(root.path))
    if not os.path.exists(existing):
        return "unreachable"
    if not os.path.isabs(root.key) and os.path.isdir(own_home):
        return "absent"
    nearest = Path(existing)
    in_home = root.other_home is not None and nearest.is_relative_to(root.other_home)
    try:  # an unplugged drive leaves an empty mount point, or none
        return "absent" if (in_home or nearest == root.path.parent) and os.listdir(nearest) else "unreachable"
    except OSError:
        return "unreachable"


def _nearest_existing(path: str) -> str:
    """Return a path or the nearest one above it that is there, if only as a link, or else its drive."""
    while not os.path.lexists(path) and (parent := os.path.dirname(path)) != path:
        path = parent
    return path
