"""One `state.vscdb`: its tables, the prefixes of its keys, and whether it is safe to write to.

Cursor treats a JSON value that is stored as a BLOB as missing, so every write keeps the storage class.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import apsw

from backup_tool.apps.cursor.formats.blobs import is_intact
from backup_tool.model.view import Tree, unknown_layout
from backup_tool.sqlite.rows import Row, Schema, Table, Text
from backup_tool.system import jsontext
from backup_tool.toolkit import vscode
from backup_tool.toolkit.key_values import KeyValues

ITEMS, CONTENT, HEADERS = "ItemTable", "cursorDiskKV", "composerHeaders"
LIST_TABLES = (HEADERS, "remoteAgentHeaders")
TABLES = (ITEMS, CONTENT, *LIST_TABLES)

ROOT = "composerData:"
CHUNK = "composerConvHeaders:"
BUBBLE = "bubbleId:"
DRAFT = "composerDraft:"
BLOB = "agentKv:blob:"
FILE_CONTENT = "composer.content."
MCP = "mcp"

_HEADER_COLUMNS = {
    *("composerId", "workspaceId", "createdAt", "lastUpdatedAt", "isArchived", "isSubagent"),
    *("recency", "checkpointAt", "subagentTypeName", "value"),
}
_JSON_FAMILIES = (ROOT, CHUNK, BUBBLE, "checkpointId:", "codeBlockDiff:", "messageRequestContext:")
_CONTENT_KEY = re.compile(r"[A-Za-z-]+:(?!//)|composer\.(?:content\.|composerHeaders\.migrated)|inlineDiff")

SCHEMA = Schema(
    (
        *(f"CREATE TABLE {t} (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB)" for t in (ITEMS, CONTENT)),
        f"""CREATE TABLE {HEADERS} (composerId TEXT PRIMARY KEY, workspaceId TEXT, createdAt INTEGER,
        lastUpdatedAt INTEGER, isArchived INTEGER, isSubagent INTEGER, recency INTEGER, checkpointAt INTEGER,
        subagentTypeName TEXT, value TEXT)""",
    ),
    user_version=1,
    auto_vacuum=2,
)
"""It has no indexes, as Cursor adds those whenever it opens a database."""


class StateDb:
    """An open database. `items` has settings and lists, `content` the chats, and `headers` their heads."""

    def __init__(self, connection: apsw.Connection, tree: Tree, path: str) -> None:
        self.connection, self.tree, self.path = connection, tree, path
        on_corrupt = partial(tree.corrupt.setdefault, path)
        self.items = KeyValues(connection, ITEMS, on_corrupt)
        self.content = KeyValues(connection, CONTENT, on_corrupt)
        self.headers = Table(connection, HEADERS)

    @classmethod
    @contextmanager
    def open(cls, tree: Tree, path: str) -> Iterator["StateDb"]:
        with tree.database(path) as connection:
            yield cls(connection, tree, path)

    def require_known_schema(self) -> None:
        """Raise `UnknownSchema` unless this database is safe to edit."""
        if unknown := self._unknown_feature():
            raise unknown_layout(self.tree, self.path, unknown)

    def _unknown_feature(self) -> str | None:
        stores = [self.items, self.content] if self.path == vscode.GLOBAL_DATABASE else [self.items]
        if (version := self.connection.pragma("user_version")) > 1:
            return f"schema version {version}"
        if self.connection.pragma("encoding") != "UTF-8":
            return "text that is not UTF-8"
        for store in stores:
            if not store.exists or store.table.required_columns - {"key", "value"}:
                return f"the table {store.table.name} is missing or has other columns"
        headers = set(self.headers.columns)
        if headers and ({"composerId", "value"} - headers or self.headers.required_columns - _HEADER_COLUMNS):
            return f"the table {HEADERS} has other columns"
        triggers = "SELECT name FROM sqlite_schema WHERE type = 'trigger' AND tbl_name IN (?, ?, ?)"
        names = self.connection.execute(triggers, (ITEMS, CONTENT, HEADERS)).fetchall()
        return f"trigger {names[0][0]}" if names else None


def blob_bytes(row: Row) -> bytes:
    """Return the content of a blob's row. Old rows hold it as hex, and one zero byte means empty."""
    value = row["value"]
    if isinstance(value, Text):
        try:
            return bytes.fromhex(str(value))
        except ValueError:
            return value
    return value if isinstance(value, bytes) and value != b"\0" else b""


def belongs(table: str, row: Row) -> bool:
    """Say whether a salvaged row can be of a table. Only their keys tell the two key-value tables apart."""
    if table not in (ITEMS, CONTENT):
        return True
    return bool(_CONTENT_KEY.match(str(row.get("key")))) == (table == CONTENT)


def is_sound(table: str, row: Row) -> bool:
    """Say whether a row is undamaged, as far as its content can tell."""
    key, value = str(row.get("key", "")), row.get("value", b"")
    if not isinstance(value, bytes):
        return value is not None and not key.startswith(_JSON_FAMILIES)
    if key.startswith(BLOB) and len(key) == len(BLOB) + 64:
        return is_intact(key.removeprefix(BLOB), blob_bytes(row))
    if table == HEADERS or key.startswith(_JSON_FAMILIES):
        try:
            return isinstance(jsontext.loads(bytes(value)), dict | list)
        except ValueError:
            return False
    return not (isinstance(value, Text) and value.endswith(b"\0"))  # the mark of a zeroed page
