"""Masks erased secrets in a database's rows, and puts the originals back in place of their masks."""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice

import apsw

from backup_tool.engine.privacy.erased_values import ErasedValues
from backup_tool.engine.privacy.originals import Originals
from backup_tool.engine.privacy.shared_rows import rebuild_indexes
from backup_tool.sqlite.credentials import identity_of
from backup_tool.sqlite.rows import ROWID, Row, Table

_BATCH = 64
_TABLES = """SELECT name FROM pragma_table_list WHERE schema = 'main' AND name NOT LIKE 'sqlite!_%' ESCAPE '!'
             AND (type = 'table' OR type = 'shadow' AND name LIKE '%!_content' ESCAPE '!')"""

Rows = Iterable[tuple[Table, Row]]


def mask_rows(connection: apsw.Connection, secrets: ErasedValues, rows: Rows | None = None) -> int:
    """Mask these rows, by default all, and return how many held a secret."""
    found = list(_with_secrets(connection, secrets, rows))
    for name, row in found:
        table = Table(connection, name)
        if current := table.get(identity := identity_of(table, row)):
            table.put(identity, secrets.row(current))
    if found:
        rebuild_indexes(connection)
    return len(found)


def unmask_rows(current: apsw.Connection, target: apsw.Connection, secrets: ErasedValues) -> None:
    """Give each row of `target` that is the masked copy of a row of `current` its original cells."""
    count = 0
    for name, numbered in _with_secrets(current, secrets, None):
        table, row = Table(target, name), {column: c for column, c in numbered.items() if column != ROWID}
        match = table.key_of(row) or identity_of(table, numbered)
        if table.columns and (saved := table.get(match)):
            table.put(match, unmasked_row(saved, row, secrets))
            count += 1
    if count:
        rebuild_indexes(target)


def unmasked_row(row: Row, original: Row, secrets: ErasedValues) -> Row:
    """Return a row with the secrets that `original` has in place of their masks."""
    cells = dict(row)
    for name, cell in row.items():
        if isinstance(cell, bytes) and isinstance(before := original.get(name), bytes):
            if secrets.record(bytes(before)) == cell:
                cells[name] = before
            elif originals := Originals(secrets, [bytes(before)]):
                cells[name] = type(cell)(originals.put_into_record(bytes(cell)))
    return cells


def _with_secrets(
    connection: apsw.Connection, secrets: ErasedValues, rows: Rows | None
) -> Iterator[tuple[str, Row]]:
    names = [name for (name,) in connection.execute(_TABLES)]
    if rows is None:
        tables = [Table(connection, name) for name in names]
        rows = ((t, row) for t in tables for row in (t.numbered() if t.has_rowid else t.select()))
    for name, group in groupby(rows, lambda pair: pair[0].name):
        while name in names and (batch := [row for _, row in islice(group, _BATCH)]):
            if secrets.may_be_in_records(
                bytes(c) for row in batch for c in row.values() if isinstance(c, bytes)
            ):
                yield from ((name, row) for row in batch if secrets.row(row) != row)
