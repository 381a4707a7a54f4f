"""Databases of any shape keep every row, whether they are scrubbed or masked."""

import random
from contextlib import closing

import apsw
import pytest

from backup_tool.sqlite.masking import Masker
from tests.sqlite.test_filtering import Earlier, assembled, filtered, image_of
from tests.support.world import dump, sql, write

TABLES = (
    "CREATE TABLE {0} (a, b, c)",
    "CREATE TABLE {0} (a UNIQUE, b, c); CREATE INDEX {0}_b ON {0} (b, c)",
    "CREATE TABLE {0} (id INTEGER PRIMARY KEY AUTOINCREMENT, a, b, c, d AS (length(b)) STORED)",
    "CREATE TABLE {0} (b, a, c, PRIMARY KEY (a, c)) WITHOUT ROWID",
    "CREATE VIRTUAL TABLE {0} USING fts5 (a, b, c)",
    "CREATE VIRTUAL TABLE {0} USING fts4 (a, b, c)",
)


def create(path, chance):
    database = apsw.Connection(str(path))
    database.pragma("page_size", chance.choice([1024, 1024, 4096, 4096, 16384, 65536]))
    database.reserve_bytes("main", chance.choice([0, 0, 8, 33, 255]))
    database.pragma("encoding", chance.choice(["UTF-8", "UTF-8", "UTF-16le", "UTF-16be"]))
    database.pragma("auto_vacuum", chance.randrange(3))
    database.execute(
        "PRAGMA secure_delete = OFF; PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL"
    ).fetchall()
    for number, statement in enumerate(TABLES):
        database.execute(statement.format(f"t{number}"))
    return database


def any_value(chance, page_size):
    size = chance.choice(
        [chance.randrange(60), chance.randrange(page_size * 3), page_size - chance.randrange(60)]
    )
    like_a_page = bytes([chance.choice([0, 2, 5, 10, 13]), 0, 0, 0, chance.randrange(3), 0, 99, 0])
    return chance.choice(
        [
            chance.getrandbits(63),
            chance.random(),
            "word é " * (size // 8),
            chance.randbytes(size),
            like_a_page * (size // 8),
            bytes(size),
        ]
    )


def work(database, chance):
    page_size = database.pragma("page_size")
    with database:
        for _ in range(chance.choice([5, 80])):
            number, dice = chance.randrange(len(TABLES)), chance.random()
            values = [any_value(chance, page_size) for _ in range(3)]
            if "VIRTUAL" in TABLES[number]:
                values = [ascii(value)[:3000] for value in values]
            some = f"length(b) % 3 = {chance.randrange(3)}"
            if dice < 0.75:
                database.execute(f"REPLACE INTO t{number} (a, b, c) VALUES (?, ?, ?)", values)
            elif dice < 0.85:
                database.execute(f"UPDATE t{number} SET b = ? WHERE {some}", values[:1])
            elif dice < 0.97:
                database.execute(f"DELETE FROM t{number} WHERE {some}")
            else:
                database.execute(f"DROP TABLE t{number}; {TABLES[number].format(f't{number}')}")


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.soak) for n in range(2, 100))])
def test_every_row_is_kept(tmp_path, seed):
    chance, path, earlier = random.Random(seed), tmp_path / "live.db", Earlier()
    with closing(create(path, chance)) as database:
        for night in range(4):
            work(database, chance)
            pages = filtered(path, earlier, keep_free_pages=night == 0, shares_with_unfiltered=night == 2)
            copy = write(tmp_path / f"{night}.db", b"".join(pages))
            assert (dump(copy), sql(copy, "PRAGMA integrity_check")) == (dump(path), [("ok",)])
    copy = write(tmp_path / "masked.db", b"".join(assembled(Masker(image_of(path), ()).runs())))
    assert (dump(copy), sql(copy, "PRAGMA integrity_check")) == (dump(path), [("ok",)])
