"""Snapshots of a database that a second process never stops writing to."""

import shutil
from collections import Counter

import pytest

from tests.support.effort import rounds
from tests.support.world import sql

# Each transaction moves money between two rows that are far apart, and enters the move in a book.
WRITER = """
import apsw, random, sys, time
rng = random.Random(0)
def connect():
    database = apsw.Connection(sys.argv[1])
    database.set_busy_timeout(60_000)
    for name, value in (("synchronous", "OFF"), ("wal_autocheckpoint", 50), ("cache_size", 2)):
        database.pragma(name, value)
    return database
database = connect()
print(flush=True)
while True:
    database.execute("BEGIN IMMEDIATE")
    for change in (1, -1):
        account = rng.randint(1, 600)
        update = "UPDATE accounts SET balance = balance + ?, padding = zeroblob(?) WHERE rowid = ?"
        database.execute(update, (change, rng.randint(1, 6000), account))
        database.execute("INSERT INTO book VALUES (?, ?)", (account, change))
        time.sleep(0.001)
    database.execute("COMMIT")
    if rng.random() < 0.03:  # the app quits and starts again
        database.close()
        time.sleep(rng.random() / 10)
        database = connect()
    time.sleep(0.002)
"""
CHECKS = """
PRAGMA integrity_check;
SELECT sum(balance) FROM accounts;
SELECT count(*) FROM accounts LEFT JOIN (SELECT account, sum(change) AS total FROM book GROUP BY 1)
  ON account = accounts.rowid WHERE balance != ifnull(total, 0);
SELECT count(*) FROM book
"""


@pytest.mark.slow
@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
def test_every_live_snapshot_holds_whole_transactions(world, cursor, spawn, journal):
    cursor.chat("c")
    cursor.sql(f"PRAGMA journal_mode = {journal}")
    cursor.sql("CREATE TABLE accounts (balance, padding); CREATE TABLE book (account, change)")
    cursor.sql("INSERT INTO accounts SELECT 0, zeroblob(3000) FROM json_each(?)", str([0] * 600))
    writer, entries, out = spawn(WRITER, cursor.database), [], world.folder / "out"
    outcomes = Counter(
        world.run("snapshot", "--if-open", "live", code=None).code for _ in range(rounds(8, 100))
    )
    assert writer.poll() is None, "the app was locked out"
    writer.kill()
    assert list(outcomes) == [0]
    for snapshot in world.json("snapshots")["snapshots"]:
        assert snapshot["chats"] == 1
        world.run("restore", snapshot["id"], "--to", out)
        *verdicts, (count,) = sql(out / cursor.database.relative_to(world.home), CHECKS)
        assert verdicts == [("ok",), (0,), (0,)]
        entries.append(count)
        shutil.rmtree(out)
    print(f"{len(entries)} snapshots of {len(set(entries))} states, over {entries[-1] // 2} transactions")
    assert entries == sorted(entries)
    assert len(entries) == rounds(8, 100) < 4 * len(set(entries))
