"""The tables that are stored. Any other may hold tokens, as `account` and `session_share` do."""

import re
from collections.abc import Iterator

from backup_tool.apps.cells import bytes_in
from backup_tool.apps.view import Tree
from backup_tool.system.rows import Row

MAIN = "opencode.db"
"""Any other is of another release channel, or a copy that someone made."""
SESSION, MESSAGE, PART, PROJECT = "session", "message", "part", "project"
BY_SESSION = (MESSAGE, PART, "todo", "session_message", "session_input", "session_context_epoch")
MIGRATIONS = ("migration", "data_migration", "__drizzle_migrations")
STORED = (PROJECT, "project_directory", "workspace", "permission", SESSION, *BY_SESSION, *MIGRATIONS)
_ABSOLUTE = re.compile(rb"/|[A-Za-z]:")


def databases_in(tree: Tree) -> list[str]:
    """The main one first."""
    return sorted((path for path in tree.files if "/" not in path), key=lambda path: (path != MAIN, path))


def pointed_to_by(session: Row) -> Iterator[tuple[str, Row]]:
    """(table, match) of the rows that a session shares with others."""
    for table in (PROJECT, "workspace"):
        if shared_id := session.get(f"{table}_id"):
            yield table, {"id": shared_id}


def is_sound(table: str, row: Row) -> bool:
    """In a corrupt file, a page of one table can turn up in another, tokens and all."""
    if table == SESSION:
        return bytes_in(row, "id").startswith(b"ses") and isinstance(row.get("time_created"), int)
    if table in (MESSAGE, PART):
        return bytes_in(row, "session_id").startswith(b"ses") and bytes_in(row, "data").startswith(b"{")
    return table not in BY_SESSION or bytes_in(row, "session_id").startswith(b"ses")


def belongs(table: str, row: Row) -> bool:
    """A stray page is given to a stored table only if its rows can be told from those with tokens."""
    if table == PROJECT:
        return bool(_ABSOLUTE.match(bytes_in(row, "worktree"))) and isinstance(row.get("time_created"), int)
    return is_sound(table, row) if table in (SESSION, MESSAGE, PART) else table not in STORED
