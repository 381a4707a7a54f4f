"""One `state.vscdb`: its tables, the names of its keys, and whether it is safe to write to."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import apsw

from backup_tool.apps.cursor.blob_graph import is_intact
from backup_tool.errors import UnknownSchema
from backup_tool.model.view import Tree
from backup_tool.sqlite.rows import Row, Schema, Table, Text
from backup_tool.system import jsontext
from backup_tool.toolkit.key_values import KeyValues

ITEMS, CONTENT, HEADERS = "ItemTable", "cursorDiskKV", "composerHeaders"

ROOT = "composerData:"
CHUNK = "composerConvHeaders:"
BUBBLE = "bubbleId:"
DRAFT = "composerDraft:"
BLOB = "agentKv:blob:"
FILE_CONTENT = "composer.content."

HEADER_COLUMNS = {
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
"""Cursor adds the indexes whenever it opens a database."""


class StateDb:
    def __init__(self, connection: apsw.Connection, on_corrupt: Callable[[str], object]) -> None:
        self.connection = connection
        self.items = KeyValues(connection, ITEMS, on_corrupt)
        self.content = KeyValues(connection, CONTENT, on_corrupt)
        self.headers = Table(connection, HEADERS)

    @classmethod
    @contextmanager
    def open(cls, tree: Tree, path: str) -> Iterator["StateDb"]:
        with tree.database(path) as connection:
            yield cls(connection, lambda reason: tree.corrupt.setdefault(path, reason))

    @classmethod
    @contextmanager
    def blank(cls, schema: Schema) -> Iterator["StateDb"]:
        """Stands in, while planning, for a database that is yet to be created."""
        with closing(apsw.Connection(":memory:")) as connection:
            schema.create(connection)
            yield cls(connection, lambda _: None)

    def require_known_schema(self, where: object, *, for_content: bool) -> None:
        if objection := self._objection(for_content):
            raise UnknownSchema(
                f"{where} has a layout that this chatbak does not know ({objection}), so it was not edited.",
                "Read the chat with `chatbak show CHAT`, or put the whole database back with "
                "`chatbak restore SNAPSHOT --exact`.",
            )

    def _objection(self, for_content: bool) -> str | None:
        if (version := self.connection.pragma("user_version")) > 1:
            return f"schema version {version}"
        if self.connection.pragma("encoding") != "UTF-8":
            return "text that is not UTF-8"
        for store in (self.items, self.content) if for_content else (self.items,):
            if not store.exists or store.table.required_columns - {"key", "value"}:
                return f"the table {store.table.name} is missing or has other columns"
        headers = set(self.headers.columns)
        if headers and ({"composerId", "value"} - headers or self.headers.required_columns - HEADER_COLUMNS):
            return f"the table {HEADERS} has other columns"
        triggers = "SELECT name FROM sqlite_schema WHERE type = 'trigger' AND tbl_name IN (?, ?, ?)"
        return next(
            (f"trigger {n}" for (n,) in self.connection.execute(triggers, (ITEMS, CONTENT, HEADERS))), None
        )


def blob_bytes(row: Row) -> bytes:
    """The content of an `agentKv:blob:` row. Old rows hold it as hex, and one zero byte means empty."""
    value = row["value"]
    if isinstance(value, Text):
        try:
            return bytes.fromhex(str(value))
        except ValueError:
            return value
    return value if isinstance(value, bytes) and value != b"\0" else b""


def belongs(table: str, row: Row) -> bool:
    """The two key-value tables can be told apart only by their keys."""
    if table not in (ITEMS, CONTENT):
        return True
    return bool(_CONTENT_KEY.match(str(row.get("key")))) == (table == CONTENT)


def is_sound(table: str, row: Row) -> bool:
    """Whether a row is whole, as far as its content can tell."""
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
