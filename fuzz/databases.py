"""Fuzz targets for the code that reads SQLite's pages itself. SQLite is the judge of each."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path

import apsw

from backup_tool.sqlite.changed_rows import OpenDatabase
from backup_tool.sqlite.changed_structure import Doubt, check_changes, checked_rows
from backup_tool.sqlite.errors import CheckResult, check_database
from backup_tool.sqlite.excerpts import Rows
from backup_tool.sqlite.image import Image, split_pages
from backup_tool.sqlite.raw import RawDatabase
from backup_tool.sqlite.rows import Table
from backup_tool.sqlite.salvage import CorruptDatabase, Hints
from backup_tool.sqlite.scrub import Scrubber
from backup_tool.sqlite.vfs import open_image
from fuzz.target import as_file, target

_PAGE_SIZE = 512
_WAL_START = b"\x37\x7f\x06"
_TABLES = """
    CREATE TABLE kv (key TEXT UNIQUE, value BLOB); CREATE TABLE n (id INTEGER PRIMARY KEY, x REAL);
    CREATE TABLE w (a TEXT PRIMARY KEY, b) WITHOUT ROWID;
    INSERT INTO kv SELECT key, printf('%.*c', value, 'v') FROM json_each('[9, 300, 301, 900]');
    INSERT INTO n VALUES (-1, 0.5), (7, NULL); INSERT INTO w VALUES ('a', x'00')"""
_A_DAY = """
    UPDATE kv SET value = printf('%.*c', 1400, 'u') WHERE key = '1'; DELETE FROM kv WHERE key = '3';
    INSERT INTO kv VALUES ('new', printf('%.*c', 200, 'n')); INSERT INTO w VALUES ('b', 2)"""


@contextmanager
def _new_database(*settings: str) -> Iterator[tuple[apsw.Connection, Path]]:
    with tempfile.TemporaryDirectory() as folder, closing(apsw.Connection(f"{folder}/db")) as database:
        for setting in (f"page_size = {_PAGE_SIZE}", "synchronous = OFF", "secure_delete = OFF", *settings):
            database.execute(f"PRAGMA {setting}")
        database.execute(_TABLES)
        yield database, Path(folder, "db")


def _with_logs() -> list[bytes]:
    with _new_database() as (database, path):
        plain = path.read_bytes()
        database.execute("PRAGMA journal_mode = WAL; INSERT INTO n VALUES (8, 8)").fetchall()
        log = path.with_name("db-wal").read_bytes()
    far_page = log[:32] + b"\x7f" + log[33:]  # salvage must not count up to that page's number
    return [plain, plain + log, plain[:_PAGE_SIZE] + bytes(_PAGE_SIZE) + plain[2 * _PAGE_SIZE :] + far_page]


@contextmanager
def _as_files(data: bytes) -> Iterator[Path]:
    """Write a database, and the WAL that may follow it."""
    file, start, log = data.partition(_WAL_START)
    with as_file("damaged", file) as path:
        path.with_name("damaged-wal").write_bytes(start + log)
        yield path


@target(_with_logs)
def database_salvage(data: bytes) -> None:
    """Whatever the damage, what is made from it is a sound database."""
    with _as_files(data) as path, closing(apsw.Connection(":memory:")) as copy:
        with CorruptDatabase.open(path, Hints()) as damaged:
            damaged.copy_into(copy)
        assert copy.pragma("integrity_check") == "ok"


@target(_with_logs)
def database_masking(data: bytes) -> None:
    """Whatever the damage, each file is stored at its length."""
    with _as_files(data) as path, RawDatabase.open(path, [Rows("w"), Rows("kv", "3")], None) as raw:
        assert sum(len(page) for _, pages in raw.runs() for page in pages) == path.stat().st_size
        for suffix, blocks in raw.sidecars():
            assert sum(map(len, blocks)) == Path(f"{path}{suffix}").stat().st_size


@cache
def _before_and_after() -> list[tuple[bytes, bytes]]:
    pairs = []
    for vacuum in ("NONE", "INCREMENTAL"):
        with _new_database(f"auto_vacuum = {vacuum}") as (database, path):
            before = path.read_bytes()
            database.execute(_A_DAY)
            pairs.append((before, path.read_bytes()))
    return pairs


def _after_a_day() -> list[bytes]:
    return [after for _, after in _before_and_after()]


@contextmanager
def _opened(data: bytes) -> Iterator[OpenDatabase]:
    """Open the pages that SQLite counts, as a snapshot does."""

    def read_at(offset: int, length: int) -> bytes:
        return data[offset : offset + length].ljust(length, b"\0")

    with open_image(read_at, len(data)) as connection:
        yield OpenDatabase(
            connection, read_at, connection.pragma("page_count") * connection.pragma("page_size")
        )


def _rows(database: OpenDatabase) -> list[object]:
    return [list(Table(database.connection, name).values()) for name in database.tables]


@target(_after_a_day)
def database_scrubbing(data: bytes) -> None:
    """A database that SQLite calls healthy is as healthy once scrubbed, and has the same rows."""
    with suppress(apsw.Error, UnicodeDecodeError), _opened(data) as source:
        if not source.pages.page_count or check_database(source.connection) != CheckResult():
            return
        rows, scrubber = _rows(source), Scrubber(source.pages)
        scrubbed = b"".join(page for _, pages in scrubber.runs() for page in pages)
        if scrubber.kept_every_row():
            _require_healthy_with(rows, scrubbed)


def _require_healthy_with(rows: list[object], data: bytes) -> None:
    try:
        with _opened(data) as database:
            assert check_database(database.connection) == CheckResult()
            assert _rows(database) == rows
    except apsw.Error as error:
        raise AssertionError from error


@target(_after_a_day)
def database_changes(data: bytes) -> None:
    """If the changed pages leave no doubt, SQLite's check of the whole finds nothing either."""
    for before, _ in _before_and_after():
        with (
            suppress(Doubt, apsw.Error, UnicodeDecodeError),
            _opened(before) as old,
            _opened(data) as new,
        ):
            list(checked_rows(new, check_changes(old, new, _differing(before, new.pages))))
            assert check_database(new.connection).fault is None


def _differing(before: bytes, image: Image) -> list[int]:
    earlier = split_pages(before, _PAGE_SIZE)
    return [number for number, page in image.numbered_pages() if [page] != earlier[number - 1 : number]]
