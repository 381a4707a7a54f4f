"""The names of the files in which Gemini CLI records its projects, and the limits in its settings."""

import math
import re

from backup_tool.model.stores import Root
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.fields import count_at, object_at, text_at
from backup_tool.toolkit.settings import read_settings

REGISTRY, MARKER, MARKED_FOLDERS = "projects.json", ".project_root", ("history", "tmp")
_DEFAULT_AGE = "30d"
_HOURS = {"h": 1, "d": 24, "w": 7 * 24, "m": 30 * 24}


def age_limit_days(root: Root) -> int | None:
    retention = _retention(root)
    # With a period that it cannot read, it deletes nothing.
    period = re.fullmatch(r"([0-9]{1,9})([hdwm])", text_at(retention, "maxAge") or _DEFAULT_AGE)
    if retention.get("enabled") is False or period is None:
        return None
    return math.ceil(int(period[1]) * _HOURS[period[2]] / 24) or None


def count_limit(root: Root) -> int:
    """Return how many chats of a project the clean-up keeps, or 0 if their number does not matter."""
    return count_at(_retention(root), "maxCount") if age_limit_days(root) else 0


def _retention(root: Root) -> Json:
    return object_at(read_settings(root.path / "settings.json"), "general", "sessionRetention")
