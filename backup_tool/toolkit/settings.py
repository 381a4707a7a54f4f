"""An app's settings. They are read for a fact or two, and never stored, as they may hold keys."""

import os
import re
from contextlib import suppress
from pathlib import Path

from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json

_STRING = r'("(?:[^"\\]|\\.)*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\r\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])", re.DOTALL)
_LARGEST = 4 << 20


def read_text(path: Path) -> str:
    """Return a file's text, or an empty one if it is absent or unusable."""
    with suppress(OSError, ValueError):
        if path.is_file():  # opening a pipe would block
            with path.open("rb") as file:
                return jsontext.decode(file.read(_LARGEST))
    return ""


def read_toml(path: Path) -> Json:
    """Parse TOML. Return an empty table if the file is absent or unusable."""
    if text := read_text(path):
        import tomllib  # slow to import

        with suppress(ValueError, RecursionError):
            return tomllib.loads(text)
    return {}


def read_settings(path: Path) -> Json:
    """Parse JSON that may have comments. Return an empty object if the file is absent or unusable."""
    return jsontext.parse_object(_LAST_COMMA.sub(r"\1", _COMMENT.sub(r"\1", read_text(path)))) or {}


def folder_in(setting: str, home: Path) -> Path | None:
    """Return the folder that a setting names. A relative one is None, as it differs for each project."""
    folder = home / setting[2:] if setting == "~" or setting.startswith(("~/", "~\\")) else Path(setting)
    return Path(os.path.abspath(folder)) if folder.is_absolute() and "\0" not in setting else None
