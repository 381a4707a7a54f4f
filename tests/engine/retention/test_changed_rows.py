"""Page-level comparison against a plain one, over arbitrary edits of real databases."""

import random
from contextlib import closing, contextmanager

import apsw
import pytest

from backup_tool.sqlite.changed_rows import OpenDatabase, all_rows, changed_rows
from backup_tool.sqlite.rows import row_digest
from backup_tool.sqlite.vfs import open_image

PAGE = 512
SCHEMA = """CREATE TABLE IF NOT EXISTS keyed (key TEXT UNIQUE ON CONFLICT REPLACE, value);
            CREATE TABLE IF NOT EXISTS bare (key, value);
            CREATE TABLE IF NOT EXISTS clustered (key PRIMARY KEY ON CONFLICT REPLACE, value) WITHOUT ROWID"""
EDITS = [
    "DELETE FROM {} WHERE key = :key",
    "DELETE FROM {} WHERE key > :key",
    "DELETE FROM {}",
    "DROP TABLE {}; " + SCHEMA,
    "UPDATE {} SET value = :value WHERE key = :key",
    # The same size, so SQLite writes only the last overflow page.
    *["UPDATE {} SET value = substr(value, 1, length(value) - 1) || '!' WHERE key = :key"] * 4,
    "INSERT INTO {} VALUES (:key, :value)",
    "VACUUM",
]


@contextmanager
def image_of(data):
    def read_at(offset, length):
        return data[offset : offset + length]

    with open_image(read_at, len(data)) as connection:
        yield OpenDatabase(connection, read_at, len(data))


def digests(rows):
    return {(table.name, row_digest(row)) for table, row in rows}


def compare(before, after):
    """The rows that really differ, and those that are reported."""
    pages = (range(at, at + PAGE) for at in range(0, len(before), PAGE))
    differing = [page for page in pages if before[page.start : page.stop] != after[page.start : page.stop]]
    with image_of(before) as old, image_of(after) as new:
        return digests(all_rows(old)) - digests(all_rows(new)), digests(changed_rows(old, new, differing))


def filled(path, auto_vacuum, rng):
    database = apsw.Connection(str(path))
    database.execute(
        f"PRAGMA page_size={PAGE}; PRAGMA auto_vacuum={auto_vacuum}; PRAGMA synchronous=0; {SCHEMA}"
    )
    with database:
        for table in ("keyed", "bare", "clustered"):
            rows = [(f"k{n:03}", rng.randbytes(rng.choice([5, 90, 900])).hex()) for n in range(100)]
            database.executemany(f"INSERT INTO {table} VALUES (?, ?)", rows)
    return closing(database)


@pytest.mark.parametrize("auto_vacuum", [0, 1, 2])
def test_no_changed_row_is_missed(tmp_path, auto_vacuum):
    rng, found = random.Random(auto_vacuum), 0
    for number in range(6):
        with filled(path := tmp_path / f"{number}.db", auto_vacuum, rng) as database:
            for _ in range(5):
                before = path.read_bytes()
                values = {"key": f"k{rng.randrange(100):03}", "value": "x" * rng.choice([1, 3000])}
                database.execute(rng.choice(EDITS).format(rng.choice(["keyed", "bare", "clustered"])), values)
                changed, reported = compare(before, path.read_bytes())
                assert changed <= reported
                found += len(changed)
    assert found > 50


def test_an_edit_of_one_overflow_page_costs_one_leaf(tmp_path):
    with filled(path := tmp_path / "db", 2, random.Random(0)) as database:
        before = path.read_bytes()
        database.execute(
            """UPDATE keyed SET value = substr(value, 1, 1799) || '!'
               WHERE rowid = (SELECT min(rowid) FROM keyed WHERE length(value) = 1800)"""
        )
    changed, reported = compare(before, path.read_bytes())
    assert (len(changed), changed <= reported, len(reported) < 10) == (1, True, True)
