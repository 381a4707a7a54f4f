"""Taking the login rows out of a copy of a database."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import apsw

from backup_tool.apps.app import App
from backup_tool.apps.stores import Database
from backup_tool.errors import NoSpace
from backup_tool.system import durable
from backup_tool.system.excerpts import Rows, condition_for
from backup_tool.system.rows import quote, table_names
from backup_tool.system.stamps import SIDECARS


def logins_in(app: App, path: str) -> Sequence[Rows]:
    """The app's spare copies of a database, and its sidecars, hold the same logins as it does."""
    for suffix in SIDECARS:
        path = path.removesuffix(suffix)
    rule = app.allow_list.rule_for(path)
    if isinstance(rule, Database) and rule.spare_of:
        rule = app.allow_list.rule_for(path[: path.rfind("/") + 1] + rule.spare_of)
    return rule.logins if isinstance(rule, Database) else ()


def remove_logins(path: Path, logins: Sequence[Rows]) -> bool:
    """False if it cannot be done. The file is built afresh, as free pages keep old tokens too."""
    fresh = durable.staging_path(path)
    try:
        with closing(apsw.Connection(str(path), apsw.SQLITE_OPEN_READWRITE)) as database:
            database.config(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)
            database.execute("PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF").fetchall()
            for table in table_names(database):
                condition, values = condition_for(table, logins)
                database.execute(f"DELETE FROM {quote(table)} WHERE {condition}", values)
            durable.NewFile(fresh).close()
            database.execute("VACUUM INTO ?", [str(fresh)])
    except apsw.FullError as error:
        raise NoSpace(f"The disk is full: cannot write {fresh}.", "Free some space and retry.") from error
    except (apsw.Error, UnicodeDecodeError):
        durable.discard(fresh)
        return False
    durable.rename(fresh, path)
    return True
