"""What comes back from quick snapshots is what was there."""

import pytest

from tests.support.opencode import OpenCodeHome
from tests.support.quick import has_later_rows, make_large
from tests.support.world import overwrite, sql, write


@pytest.fixture(autouse=True)
def by_rows(monkeypatch):
    monkeypatch.setattr("backup_tool.engine.backup.quick.BY_ROWS_FROM", 1)


def quick(world):
    return world.snapshot("--quick")


def test_messages_that_the_app_took_back_do_not_return_among_later_ones(world):
    app = OpenCodeHome(world.home)
    chat, other = app.chat("first", "one", "two", "taken", "back"), app.chat("second", "a", "b")
    world.snapshot()
    app.say(other, "c", "d")
    quick(world)
    assert has_later_rows(world)
    last_two = "SELECT id FROM message WHERE session_id = ? ORDER BY id DESC LIMIT 2"
    sql(app.database, f"DELETE FROM part WHERE message_id IN ({last_two})", chat)
    sql(app.database, f"DELETE FROM message WHERE id IN ({last_two})", chat)
    app.say(chat, "three", "four")
    name = quick(world)["id"]
    assert world.texts(chat, "--snapshot", name) == ["one", "two", "three", "four"]


def test_a_chat_gets_the_rows_that_only_an_ignored_one_had_used(world, cursor):
    cursor.chat("old")
    cursor.chat("private", "continue", "sure", project="/p/client")
    make_large(cursor, 300)
    world.run("ignore", "/p/client")
    world.snapshot()
    cursor.chat("new", "continue", "sure")
    quick(world)
    world.wipe()
    assert (world.restore(), world.lost("--deep")) == ({"old": "restore", "new": "restore"}, {})


def test_one_chats_own_database_is_stored_whole(world, cursor):
    for name in ("first", "second"):
        cursor.chat(name)
    own = cursor.data / "User/globalStorage/anysphere.cursor-agent-host/sessions/first/session.sqlite"
    own.parent.mkdir(parents=True)
    sql(own, "CREATE TABLE steps (words); INSERT INTO steps VALUES ('kept'), ('dropped')")
    world.snapshot()
    sql(own, "DELETE FROM steps WHERE words = 'dropped'")
    name = quick(world)["id"]
    world.run("restore", name, "--to", world.folder / "out")
    (saved,) = (world.folder / "out").rglob("session.sqlite")
    assert sql(saved, "SELECT words FROM steps") == [("kept",)]


def test_files_that_chats_share_come_from_the_newest_snapshot(world, claude):
    notes = claude.root / "projects/-p-api/memory/MEMORY.md"
    for name in ("a", "z"):
        claude.chat(name)
    write(notes, "yesterday's notes")
    world.snapshot()
    claude.chat("m")
    write(notes, "today's notes")
    quick(world)
    world.wipe()
    assert set(world.restore("--chat", "a", "--chat", "m", "--chat", "z")) == {"a", "m", "z"}
    assert notes.read_text() == "today's notes"


def test_a_database_that_no_full_snapshot_has_is_rebuilt(world, claude, cursor):
    claude.chat("c")
    world.snapshot()
    for name in ("new", "unwanted"):
        cursor.chat(name, transcript=False)
    quick(world)
    cursor.chat("later", transcript=False)
    quick(world)
    cursor.delete("unwanted")
    world.run("dismiss", "unwanted")
    overwrite(cursor.database, 0, bytes(cursor.database.stat().st_size))
    assert world.restore() == {"new": "restore", "later": "restore"}
    assert (world.lost(), set(cursor.sidebar())) == ({}, {"new", "later"})


def test_a_later_one_answers_for_the_chats_of_one_that_is_damaged(world, claude):
    claude.chat("old")
    world.snapshot()
    claude.chat("first")
    name = quick(world)["id"]
    claude.chat("second")
    quick(world)
    overwrite(world.repo / f"snapshots/{name}.json", 0, b"garbage")
    claude.delete("first")
    assert (world.lost(), world.restore()) == ({"first": "vanished"}, {"first": "restore"})


def test_a_restore_of_latest_tells_of_newer_chats(world, claude):
    claude.chat("old")
    world.snapshot()
    commands = [("restore", "latest", "--yes"), ("restore", "latest", "--to", world.folder / "out")]
    assert ["uick" in world.run(*command).err for command in commands] == [False, False]
    claude.chat("new")
    quick(world)
    assert ["uick" in world.run(*command).err for command in commands] == [True, True]
