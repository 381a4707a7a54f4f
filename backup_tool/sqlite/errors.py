"""Explains SQLite's errors, and runs its check for corruption."""

from typing import NamedTuple

import apsw

from backup_tool.sqlite.rows import from_schema
from backup_tool.system.sharing import describe_refusal

CORRUPTION = (apsw.CorruptError, apsw.NotADBError)

_TEXTS_OF_THE_SCHEMA = """SELECT type FROM sqlite_schema UNION ALL SELECT name FROM sqlite_schema
    UNION ALL SELECT tbl_name FROM sqlite_schema UNION ALL SELECT ifnull(sql, '') FROM sqlite_schema"""
_MEANINGS: dict[type[Exception], str] = {
    apsw.NotADBError: "it does not start like a database",
    apsw.CorruptError: "the database is malformed",
    apsw.BusyError: "the database is locked",
    apsw.CantOpenError: "the database cannot be opened",
    apsw.ReadOnlyError: "the database or its folder is read-only",
    apsw.IOError: "the disk reported an error",
}


def is_corruption(error: Exception) -> bool:
    """Say whether an error means that the file is damaged, rather than locked or denied."""
    cut_short = getattr(error, "extendedresult", None) == apsw.SQLITE_IOERR_SHORT_READ
    return cut_short or isinstance(error, CORRUPTION)


def is_disk_full(error: Exception) -> bool:
    """Say whether SQLite ran out of room. It calls that an I/O error if its `-shm` file could not grow."""
    return getattr(error, "extendedresult", None) in (apsw.SQLITE_FULL, apsw.SQLITE_IOERR_SHMSIZE)


def describe(error: Exception) -> str:
    """Return words for an error of SQLite or the OS. SQLite's own are sometimes "not an error"."""
    if isinstance(error, OSError):
        return describe_refusal(error)
    if isinstance(error, apsw.IOError) and is_corruption(error):
        return "the file is cut short"
    if is_disk_full(error):
        return "the disk is full"
    return _MEANINGS.get(type(error), str(error))


def find_corruption(connection: apsw.Connection) -> str | None:
    """Return what SQLite's quick check objects to, if anything. It reads the whole database."""
    return check_database(connection).fault


class CheckResult(NamedTuple):
    """What SQLite's quick check says of a database."""

    fault: str | None = None
    could_run: bool = True
    """False if the check could not be made, as when an index uses a collation that only the app has."""


def check_database(connection: apsw.Connection) -> CheckResult:
    """Run SQLite's quick check, which reads the whole database."""
    lenient = connection.pragma("writable_schema")
    try:
        connection.pragma("writable_schema", "RESET")  # or a ruined schema would pass
        from_schema(connection, _TEXTS_OF_THE_SCHEMA)
        verdict = str(connection.execute("PRAGMA quick_check(1)").get)
    except (apsw.SQLError, UnicodeDecodeError):
        return CheckResult(could_run=False)
    except apsw.Error as error:
        if not is_corruption(error):
            raise
        return CheckResult(describe(error))
    finally:
        connection.pragma("writable_schema", lenient)
    return CheckResult(None if verdict == "ok" else verdict.splitlines()[-1])
