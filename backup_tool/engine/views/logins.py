"""Names the tables and rows that snapshots leave out of an app's databases, and never their values."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import apsw

from backup_tool.engine.views.live import LiveTree
from backup_tool.model.stores import Database
from backup_tool.sqlite.credentials import Credentials
from backup_tool.sqlite.rows import Row, Table
from backup_tool.toolkit.cells import text_in


@dataclass(frozen=True)
class Logins:
    """What is left out of one table of a database."""

    path: str
    table: str
    keys: tuple[str, ...]
    """The rows of which all or a part is left out. It is empty if the whole table is."""


def logins_in(tree: LiveTree) -> Iterator[Logins]:
    """Yield what is left out of each database that is stored whole. The app's spare copies repeat those."""
    for path, file in sorted(tree.files.items()):
        rule = file.rule
        if not isinstance(rule, Database) or rule.only or rule.spare_of:
            continue
        with suppress(apsw.Error, OSError), tree.unchecked_database(path) as connection:
            for credentials in Credentials.in_database(connection, rule.logins):
                rows = Table(connection, credentials.table).select(*credentials.condition)
                changed = (row for row in rows if credentials.removed_from(row) != row)
                if credentials.fill_the_table:
                    if sum(1 for _ in rows):
                        yield Logins(path, credentials.table, ())
                elif keys := sorted(set(map(_key_of, changed))):
                    yield Logins(path, credentials.table, tuple(keys))


def _key_of(row: Row) -> str:
    return next((text_in(row, name) for name in row if name.lower() in ("key", "name")), "")
