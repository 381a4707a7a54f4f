"""Ways in which people have reported losing Cursor chats."""

import hashlib
import os
import subprocess
from contextlib import closing

import apsw
import pytest

from tests.support.cursor import CursorHome
from tests.support.world import COMMAND, dump, linux_only, mostly_slow, sql, tree


@pytest.mark.parametrize("era", mostly_slow("DBC"))
def test_case_1_the_list_entry_is_gone(world, era):
    cursor = CursorHome(world.home, era)
    cursor.chat("other")
    cursor.chat("c")
    before = world.state()
    world.snapshot()
    cursor.unlist("c")
    assert world.changes() == {"c": "unlisted"}
    result = world.json("restore", "--yes")
    assert [chat["action"] for chat in result["chats"]] == ["relist"]
    assert [action["written"] for action in result["actions"]] == [
        {"composerHeaders" if era == "D" else "ItemTable": 1}
    ]
    assert world.state() == before


def test_case_1_in_era_a_the_entry_is_the_chat(world):
    cursor = CursorHome(world.home, "A")
    cursor.chat("c")
    world.snapshot()
    cursor.delete("c")
    assert world.changes() == {"c": "vanished"}


@pytest.mark.slow
def test_case_2_the_database_was_set_aside_as_corrupted(world, cursor):
    cursor.chat("old-1")
    cursor.chat("old-2")
    world.snapshot()
    set_aside = cursor.database.rename(cursor.database.with_name("state.vscdb.corrupted.1780000000000"))
    content = set_aside.read_bytes()
    cursor.chat("new")
    world.snapshot()
    assert world.changes("latest~1", "latest") == {"old-1": "vanished", "old-2": "vanished", "new": "new"}
    world.restore()
    assert set(cursor.sidebar()) == {"old-1", "old-2", "new"}
    assert set_aside.read_bytes() == content
    world.run("restore", "latest", "--to", world.folder / "out")
    assert dump(world.folder / "out" / set_aside.relative_to(world.home)) == dump(set_aside)


@pytest.mark.parametrize("era", mostly_slow("DABC"))
def test_case_3_chats_in_only_one_of_two_nested_workspaces(world, era):
    cursor = CursorHome(world.home, era)
    cursor.chat("one", project="/p/a")
    cursor.chat("two", project="/p/a")
    cursor.workspace("/p")
    assert {chat_id: chat["project"] for chat_id, chat in world.chats().items()} == {
        "one": "/p/a",
        "two": "/p/a",
    }
    assert (len(world.chats("--project", "/p")), len(world.chats("--project", "/p/ab"))) == (2, 0)


def test_case_4_the_list_is_in_an_unknown_table(world, cursor):
    cursor.chat("c")
    cursor.sql("ALTER TABLE composerHeaders RENAME TO chatIndexV9")
    (warning,) = world.snapshot()["warnings"]
    assert "chatIndexV9" in warning
    assert world.texts("c", "--snapshot", "latest") == ["question c", "answer c"]


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE cursorDiskKV SET key = replace(key, 'composerData', 'chatRootV9')",
        "UPDATE cursorDiskKV SET value = x'28b52ffd0102' WHERE key GLOB '[bc][uo][bm]*:*'",
        "ALTER TABLE cursorDiskKV RENAME TO storeV9",
    ],
)
def test_case_4_no_chat_can_be_read(world, cursor, change):
    cursor.chat("c", transcript=False)
    cursor.sql(change)
    (warning,) = world.snapshot()["warnings"]
    assert "format may have changed" in warning


def test_case_4_a_new_install_is_no_cause_for_alarm(world, cursor):
    cursor.install().put("composerData:draft", {"fullConversationHeadersOnly": []})
    assert world.snapshot()["warnings"] == []


CRASH_AFTER_WRITING = """
import apsw, os, sys
database = apsw.Connection(sys.argv[1])
database.execute("INSERT INTO cursorDiskKV VALUES ('composer.onlyInTheWal', '1')")
print(flush=True)
os._exit(0)
"""


def test_case_5_an_entry_without_rows_and_a_target_with_a_wal(world, cursor, spawn):
    cursor.chat("c")
    before = dump(cursor.database)
    world.snapshot()
    cursor.remove("*:*")
    spawn(CRASH_AFTER_WRITING, cursor.database).wait()
    assert cursor.database.with_name("state.vscdb-wal").stat().st_size
    assert world.restore() == {"c": "restore"}
    assert cursor.get("composer.onlyInTheWal") == 1
    cursor.remove("composer.onlyInTheWal")
    assert dump(cursor.database) == before


def test_case_5_a_chat_is_written_whole_or_not_at_all(world, cursor):
    cursor.chat("c", transcript=False)
    world.snapshot()
    cursor.delete("c")
    cursor.sql("CREATE UNIQUE INDEX refuses_the_last_row ON composerHeaders (isArchived)")
    cursor.chat("other", transcript=False)
    before = world.state()
    assert world.json("restore", "--yes", code=1)["error"]["code"] == "write-failed"
    assert world.state() == before


@pytest.mark.slow
@linux_only
def test_case_6_a_database_over_4_gib(world, cursor):
    cursor.chat("first")
    filler = "INSERT INTO cursorDiskKV SELECT 'filler:' || key, zeroblob(1 << 20) FROM json_each(?)"
    cursor.sql(f"PRAGMA journal_mode = OFF; {filler}", str([0] * 4200))
    cursor.sql("PRAGMA journal_mode = WAL")
    cursor.chat("past-4-gib", "far out " * 2000)
    assert cursor.database.stat().st_size > 4 << 30

    def run_in_little_memory(*args):
        # The limit is on the heap and thread stacks. Holding the database would take 4 GiB.
        limited = ["sh", "-c", 'ulimit -d 600000 && exec "$@"', "sh", *COMMAND, *map(str, args)]
        subprocess.run(limited, check=True, env=os.environ | {"MALLOC_ARENA_MAX": "2"})

    def digest_of_chat_rows(path):
        digest = hashlib.sha256()
        with closing(apsw.Connection(str(path))) as database:
            for key, value in database.execute("SELECT key, CAST(value AS BLOB) FROM cursorDiskKV"):
                digest.update(key.encode())
                digest.update(value)
        return digest.digest()

    run_in_little_memory("snapshot")
    run_in_little_memory("restore", "latest", "--to", world.folder / "out")
    copy = world.folder / "out" / cursor.database.relative_to(world.home)
    assert digest_of_chat_rows(copy) == digest_of_chat_rows(cursor.database)
    cursor.delete("past-4-gib")
    run_in_little_memory("restore", "--yes")
    assert world.texts("past-4-gib", "--snapshot", "now") == ["far out " * 2000]


ODD_VALUES = {
    "null": "NULL",
    "empty-blob": "x''",
    "empty-text": "''",
    "blob-json": "CAST('{\"type\":2}' AS BLOB)",
    "cut-off": '\'{"type":2,"text":"cu\'',
    "invalid-utf8": "CAST(x'7b2274657874223a22ff80227d' AS TEXT)",
    "inner-nul": "CAST(x'610062' AS TEXT)",
    "integer": "7",
    "real": "0.1",
}


def test_case_7_each_value_keeps_its_type(world, cursor):
    cursor.chat("c")
    for name, literal in ODD_VALUES.items():
        for family in ("bubbleId", "checkpointId"):
            cursor.sql(f"INSERT INTO cursorDiskKV VALUES ('{family}:c:{name}', {literal})")
    cursor.sql(
        "INSERT INTO cursorDiskKV VALUES ('ofsContent:c:' || CAST(x'ff' AS TEXT), 'a key that is not UTF-8')"
    )
    before = world.state()
    world.snapshot()
    cursor.sql("UPDATE cursorDiskKV SET value = NULL WHERE key GLOB '*:c' OR key GLOB '*:c:*'")
    nulled = world.state()
    assert world.restore() == {"c": "restore"}
    assert world.state() == before
    world.undo()
    assert world.state() == nulled


@pytest.mark.parametrize("row", ["composerData:bad", "bubbleId:bad:*"])
@pytest.mark.parametrize("value", mostly_slow(["cut-off", "empty-blob", "integer", "inner-nul"]))
def test_case_7_one_bad_row_affects_one_chat(world, cursor, row, value):
    for chat_id in ("a", "bad", "z"):
        cursor.chat(chat_id)
    before = world.state()
    world.snapshot()
    sql(cursor.database, f"UPDATE cursorDiskKV SET value = {ODD_VALUES[value]} WHERE key GLOB ?", row)
    assert world.changes() == {"bad": "damaged"}
    assert world.snapshot()["tools"]["cursor"]["chats"] == 3
    world.restore()
    assert world.state() == before


def test_case_7_json_stored_as_a_blob_or_with_bad_bytes_still_reads(world, cursor):
    cursor.chat("c", "café")
    cursor.sql(
        "UPDATE cursorDiskKV SET value = CAST(replace(value, '\\u00e9', x'e9') AS BLOB) WHERE key GLOB '*:c*'"
    )
    before = tree(world.home)
    assert world.texts("c") == ["caf\ufffd"]
    assert tree(world.home) == before
