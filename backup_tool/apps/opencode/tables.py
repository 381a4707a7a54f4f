"""The tables that are stored. Any other may hold tokens, as `account` and `session_share` do."""

from collections.abc import Iterator

from backup_tool.apps.cells import bytes_in
from backup_tool.apps.view import Tree
from backup_tool.system.rows import Row

SESSION, MESSAGE, PART, PROJECT = "session", "message", "part", "project"
BY_SESSION = (MESSAGE, PART, "todo", "session_message", "session_input", "session_context_epoch")
MIGRATIONS = ("migration", "data_migration", "__drizzle_migrations")
STORED = (PROJECT, "project_directory", "workspace", "permission", SESSION, *BY_SESSION, *MIGRATIONS)


def databases_in(tree: Tree) -> list[str]:
    return sorted(path for path in tree.files if "/" not in path)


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
