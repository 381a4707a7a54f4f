"""Names the tables of OpenCode 1, OpenCode 2 and Kilo 7, and finds the rows that sessions share."""

import hashlib
import re
from collections.abc import Iterator

import apsw

from backup_tool.model.places import is_windows_path
from backup_tool.sqlite.excerpts import Rows
from backup_tool.sqlite.rows import Row, Table, Text
from backup_tool.system import jsontext
from backup_tool.system.jsontext import Json
from backup_tool.toolkit.cells import bytes_in, text_in

V1_SESSION, V1_MESSAGE, V1_PART = "session", "message", "part"
"""The tables of version 1, which Kilo 7 has too. An upgrade to version 2 leaves them behind, frozen."""
V2_SESSION, V2_MESSAGE, V2_PART, INBOX = "session_v2", "session_message", "session_part", "session_inbox"
PROJECT, SETTINGS, EVENT, COUNTER = "project", "kv", "event", "event_sequence"
INSTRUCTIONS, INSTRUCTION_BLOB, BLOB_REF, BLOB = "instruction_state", "instruction_blob", "blob_ref", "blob"
MIGRATIONS = ("migration", "data_migration", "__drizzle_migrations")
FORWARD_SLASHES = "20260601010001_normalize_storage_paths"
"""The migration, of version 1.16, since which the app stores and looks up Windows folders that way."""
UPGRADE = "migration.v1-v2"
"""The key of the setting that says how far version 2 has come with converting the old sessions."""
NO_PROJECT = "global"
"""In version 1, the project of all folders outside git."""

V1_CONTENT, V2_CONTENT = (V1_MESSAGE, V1_PART), (V2_MESSAGE, V2_PART, BLOB_REF)
V1_COLUMNS = {
    V1_SESSION: ("id",),
    V1_MESSAGE: ("id", "session_id", "time_created", "time_updated", "data"),
    V1_PART: ("id", "session_id", "message_id", "time_updated", "data"),
}
V2_COLUMNS = {V2_MESSAGE: ("id", "session_id", "type", "seq", "time_created", "time_updated", "data")}
LOGINS = tuple(map(Rows, ("account", "account_state", "control_account", "credential", "session_share")))
CHAT_TABLES = (
    *(V1_SESSION, V1_MESSAGE, V1_PART, "todo", "session_input", "session_context_epoch"),
    *(V2_SESSION, V2_MESSAGE, V2_PART, INBOX),
    *("instruction_entry", INSTRUCTIONS, INSTRUCTION_BLOB, BLOB_REF, BLOB),
    *("kilo_board", "kilo_board_message", COUNTER, PROJECT, "project_directory", "workspace", "worktree"),
)
NEVER_RESTORED = (EVENT, "job", "schedule", "session_share")
"""The event log only repeats the messages. Jobs and schedules would start an agent with nobody present."""
KNOWN = (*CHAT_TABLES, *MIGRATIONS, *NEVER_RESTORED, *(rows.table for rows in LOGINS), SETTINGS, "permission")
ARCHIVED = (*map(Rows, (*CHAT_TABLES, *MIGRATIONS)), Rows(SETTINGS, UPGRADE))

_WITH_DATA = (V1_MESSAGE, V1_PART, V2_MESSAGE, V2_PART)
_WITH_SESSION = ("todo", "session_input", "session_context_epoch", INBOX, INSTRUCTIONS, BLOB_REF)
_ABSOLUTE = re.compile(rb"/|[A-Za-z]:")


def data_in(row: Row, column: str = "data") -> Json | None:
    """Return the JSON object in a row, or None if it holds none."""
    return jsontext.parse_object(bytes_in(row, column))


def as_cell(value: object) -> Text:
    """Return a JSON value as the text that a column holds it as."""
    return Text(jsontext.dumps(value))


def rows_of(table: Table, session_id: str, order: str = "") -> Iterator[Row]:
    """Return a session's rows in a table. There are none if the table is absent or of another kind."""
    if (column := session_column(table)) is None:
        return iter(())
    return table.select(f"{column} = CAST(? AS TEXT) {order}", [Text.of(session_id)])


def session_column(table: Table) -> str | None:
    """Return the column that ties a table's rows to a session. Tables of later versions have one too."""
    names = ("session_id", "root_session_id", "board_root_session_id")
    return next((name for name in names if name in table.columns), None)


def shared_by(connection: apsw.Connection, session: Row) -> Iterator[tuple[str, Row]]:
    """Yield the table and key of each row that a session needs and may share with others."""
    for table in (PROJECT, "workspace"):
        if shared_id := session.get(f"{table}_id"):
            yield table, {"id": shared_id}
    yield from blobs_of(connection, text_in(session, "id"))


def blobs_of(connection: apsw.Connection, session_id: str) -> Iterator[tuple[str, Row]]:
    """Yield the table and key of each attachment and instruction that a session keeps by its hash."""
    for row in rows_of(Table(connection, BLOB_REF), session_id):
        yield BLOB, {"hash": row.get("hash")}
    for row in rows_of(Table(connection, INSTRUCTIONS), session_id):
        for column in ("initial_values", "current_values"):
            for digest in (data_in(row, column) or {}).values():
                if isinstance(digest, str):
                    yield INSTRUCTION_BLOB, {"hash": Text.of(digest)}


def project_id_of(folder: str) -> Text:
    """Return the project under which version 2 lists the sessions of a folder outside git."""
    native = folder.replace("/", "\\") if is_windows_path(folder) or folder.startswith("//") else folder
    return Text.of(hashlib.sha1(Text.of(f"directory:{native}"), usedforsecurity=False).hexdigest())


def project_for(session: Row) -> Row:
    """Make up the row of a session's project. The app fills in the rest when the folder is opened."""
    is_global = text_in(session, "project_id") == NO_PROJECT
    time = session.get("time_created") or 0
    return {
        "id": session.get("project_id"),
        "worktree": Text.of("/" if is_global else text_in(session, "directory")),
        "sandboxes": as_cell([]),
        "time_created": time,
        "time_updated": time,
    }


def is_sound(table: str, row: Row) -> bool:
    """Say whether a row of a corrupt file fits its table. A page of another one can turn up there."""
    if table in (V1_SESSION, V2_SESSION):
        return bytes_in(row, "id").startswith(b"ses") and isinstance(row.get("time_created"), int)
    if table in _WITH_DATA:
        return bytes_in(row, "session_id").startswith(b"ses") and bytes_in(row, "data").startswith(b"{")
    return table not in _WITH_SESSION or bytes_in(row, "session_id").startswith(b"ses")


def belongs(table: str, row: Row) -> bool:
    """Say whether a row of a stray page may go to a table. Rows with tokens must never pass for chats."""
    if table == PROJECT:
        return bool(_ABSOLUTE.match(bytes_in(row, "worktree"))) and isinstance(row.get("time_created"), int)
    if table in (V1_SESSION, V2_SESSION, *_WITH_DATA):
        return is_sound(table, row)
    return table not in (*CHAT_TABLES, *MIGRATIONS, "permission")
