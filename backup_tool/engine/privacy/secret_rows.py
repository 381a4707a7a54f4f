"""Masks erased secrets in a database's rows, and puts the originals back in place of their masks."""

import re
from collections.abc import Iterable, Iterator

import apsw

from backup_tool.engine.privacy.erased_secrets import ErasedSecrets
from backup_tool.engine.privacy.originals import Originals
from backup_tool.engine.privacy.shared_rows import rebuild_indexes
from backup_tool.engine.privacy.stored_rows import TableRow
from backup_tool.sqlite.rows import ROWID, Row, Table, from_schema

# The other tables of a full-text index are made again from its content.
_TABLES = """SELECT name FROM pragma_table_list WHERE schema = 'main' AND name NOT LIKE 'sqlite!_%' ESCAPE '!'
             AND (type = 'table' OR type = 'shadow' AND name LIKE '%!_content' ESCAPE '!')"""
_QUOTED = re.compile(r"(?<=')[^']+(?=')")


def rows_with_secrets(
    connection: apsw.Connection, secrets: ErasedSecrets, rows: Iterable[TableRow] | None = None
) -> Iterator[TableRow]:
    """Yield those of some rows, by default of all, that masking would change."""
    tables = {name: Table(connection, name) for (name,) in connection.execute(_TABLES)}
    if rows is None:
        rows = ((t, row) for t in tables.values() for row in t.numbered())
    for table, row in secrets.suspect_rows(pair for pair in rows if pair[0].name in tables):
        if secrets.row(row) != row:
            yield tables[table.name], row


def mask_rows(connection: apsw.Connection, secrets: ErasedSecrets, rows: Iterable[TableRow] | None) -> bool:
    """Mask some rows, which may come from another connection, or all. Say whether any held a secret."""
    found = [(table, table.identity_of(row)) for table, row in rows_with_secrets(connection, secrets, rows)]
    for table, identity in found:
        if current := table.get(identity):
            table.put(identity, secrets.row(current))
    if found:
        rebuild_indexes(connection)
    return bool(found)


def mask_schema(connection: apsw.Connection, secrets: ErasedSecrets) -> bool:
    """Mask the secrets between quotes in a schema, as in a column's default. Say whether it held any."""
    edits = []
    for statement in from_schema(connection, "SELECT sql FROM sqlite_schema WHERE sql NOTNULL"):
        if (masked := _QUOTED.sub(lambda found: secrets.text(found[0]), statement)) != statement:
            edits.append((masked, statement))
    if edits:
        connection.pragma("writable_schema", "ON")
        connection.executemany("UPDATE sqlite_schema SET sql = ? WHERE sql = ?", edits)
    return bool(edits)


def unmask_rows(current: apsw.Connection, target: apsw.Connection, secrets: ErasedSecrets) -> None:
    """Give each row of `target` that is the masked copy of a row of `current` its original cells."""
    is_changed = False
    for source, numbered in rows_with_secrets(current, secrets):
        table = Table(target, source.name)
        row = {column: cell for column, cell in numbered.items() if column != ROWID}
        match = table.key_of(row) or table.identity_of(numbered)
        if table.columns and (saved := table.get(match)):
            table.put(match, unmasked_row(saved, row, secrets))
            is_changed = True
    if is_changed:
        rebuild_indexes(target)


def unmasked_row(row: Row, original: Row, secrets: ErasedSecrets) -> Row:
    """Return a row with the secrets that `original` has in place of their masks."""
    cells = dict(row)
    for name, cell in row.items():
        if isinstance(cell, bytes) and isinstance(before := original.get(name), bytes):
            if secrets.record(bytes(before)) == cell:
                cells[name] = before
            elif originals := Originals(secrets, [bytes(before)]):
                cells[name] = type(cell)(originals.put_into_record(bytes(cell)))
    return cells
