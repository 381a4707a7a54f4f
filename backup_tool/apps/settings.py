"""An app's settings: JSON that may have comments. They are read for a fact or two, and never stored."""

import re
from pathlib import Path

from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json

_STRING = r'("(?:[^"\\]|\\.)*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])", re.DOTALL)


def read_settings(path: Path) -> Json:
    """Empty if the file is absent or unusable."""
    try:
        text = jsontext.decode(path.read_bytes())
    except OSError:
        return {}
    return jsontext.parse_object(_LAST_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text))) or {}
