"""The database in which an editor of the VS Code family keeps its own state and its extensions'."""

import json
import re
import sys
from urllib.parse import quote

from tests.support.world import sql

SETTINGS = {"linux": ".config", "macos": "Library/Application Support", "windows": "AppData/Roaming"}
OWN_LAYOUT = {"darwin": "macos", "win32": "windows"}.get(sys.platform, "linux")
"""A workspace's id can be worked out only for a data folder of the system that runs."""


def editor_path(folder):
    """The editor writes a drive's letter in lower case."""
    return re.sub("^[A-Z]:", lambda drive: drive[0].lower(), str(folder))


def uri_of(folder):
    path = editor_path(folder)
    return "file://" + quote("/" + path.replace("\\", "/") if path[1:2] == ":" else path)


def put_state(database, key, value):
    database.parent.mkdir(parents=True, exist_ok=True)
    sql(database, "CREATE TABLE IF NOT EXISTS ItemTable (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB)")
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    sql(database, "INSERT INTO ItemTable VALUES (?, ?)", key, text)


def get_state(database, key):
    rows = sql(database, "SELECT value FROM ItemTable WHERE key = ?", key) if database.exists() else []
    return json.loads(rows[0][0]) if rows else {}
