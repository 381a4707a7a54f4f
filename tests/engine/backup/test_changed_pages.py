"""A large database is checked, and its chats are read, by the pages that changed since its last image."""

import re
from unittest import mock

import pytest

from backup_tool.apps.cursor import read
from backup_tool.engine.backup import health
from backup_tool.sqlite.layout import INDEX_KINDS
from backup_tool.sqlite.scrub import Scrubber
from tests.support.cursor import TOKEN
from tests.support.quick import make_large
from tests.support.world import dump, mostly_slow, overwrite, sql


def spy_on(monkeypatch, owner, name, note):
    real, calls = getattr(owner, name), []

    def spy(*args, **options):
        calls.append(note(*args))
        return real(*args, **options)

    monkeypatch.setattr(owner, name, spy)
    return calls


@pytest.fixture
def first(world, cursor, monkeypatch):
    """A snapshot of two chats that share no page, in a database that counts as large."""
    monkeypatch.setattr("backup_tool.engine.backup.capture.LARGE_DATABASE", 0)
    monkeypatch.setattr("backup_tool.engine.backup.quick.BY_ROWS_FROM", 1)
    monkeypatch.setattr(read, "READ_WHOLE_BELOW", 0)
    cursor.chat("still", "one", "two", transcript=False)
    make_large(cursor, 90_000)
    cursor.chat("busy", "three", "four", transcript=False)
    return world.snapshot()["id"]


@pytest.fixture
def whole_checks(cursor, monkeypatch, first):
    calls = spy_on(monkeypatch, health, "check_database", lambda connection: connection.filename)
    return lambda: calls.count(str(cursor.database))


def changes(result):
    return {change["id"]: change["change"] for change in result["changes"]}


@pytest.mark.slow
def test_the_whole_is_checked_only_once_a_week(world, cursor, clock, whole_checks):
    for days, expected in ((1, 0), (5, 0), (1, 1), (1, 1)):
        clock.wait(days)
        cursor.say("busy", "more", "ok")
        assert (changes(world.snapshot()), whole_checks()) == ({"busy": "grown"}, expected)


def test_the_weekly_check_comes_even_if_nothing_changes(
    world, cursor, clock, whole_checks, files_have_settled
):
    cursor.say("busy", "more", "ok")
    for days, expected in ((1, 0), (7, 1), (8, 1)):
        clock.wait(days)
        world.snapshot()
        assert whole_checks() == expected


def test_only_the_chats_on_changed_pages_are_opened(world, cursor, first, monkeypatch):
    opened = spy_on(monkeypatch, read, "Composer", lambda _content, chat_id: chat_id)
    cursor.sql("INSERT INTO cursorDiskKV VALUES ('bubbleId:busy:late', '{}')")
    world.snapshot()
    assert opened == ["busy"]


@pytest.mark.parametrize(
    ("harm", "change"),
    [
        ("DELETE FROM cursorDiskKV WHERE key GLOB 'bubbleId:still:*'", "damaged"),
        ("UPDATE cursorDiskKV SET value = '{}' WHERE key GLOB 'bubbleId:still:*'", "shrunk"),
        ("DELETE FROM composerHeaders WHERE composerId = 'still'", "unlisted"),
    ],
)
def test_a_loss_is_seen_in_the_changed_pages(world, cursor, whole_checks, harm, change):
    cursor.sql(harm)
    assert (changes(world.snapshot()), whole_checks()) == ({"still": change}, 0)


@pytest.mark.slow
def test_a_blob_far_from_its_chat_is_noticed_when_it_goes_and_when_it_is_back(world, cursor, first):
    ((key, value),) = cursor.sql(
        "SELECT * FROM cursorDiskKV WHERE key GLOB 'agentKv:blob:*' AND instr(value, 'two') LIMIT 1"
    )
    cursor.sql("UPDATE cursorDiskKV SET rowid = 100000 WHERE key = ?", key)
    cursor.sql("INSERT INTO cursorDiskKV(rowid, key, value) VALUES (99999, 'inlineDiff:', zeroblob(4000))")
    world.snapshot()
    cursor.remove(key)
    assert changes(world.snapshot()) == {"still": "damaged"}
    cursor.sql("INSERT INTO cursorDiskKV VALUES (?, ?)", key, value)
    world.snapshot()
    assert world.chats("--snapshot", "latest")["still"]["damage"] is None


@pytest.mark.parametrize("key", mostly_slow([b"bubbleId:still:", b"agentKv:blob:"]))
def test_a_key_that_rots_in_the_index_alone_is_noticed(world, cursor, first, key):
    """SQLite's quick check passes this, but Cursor no longer finds the row."""
    query = "SELECT CAST(key AS BLOB) FROM cursorDiskKV WHERE key GLOB ? AND instr(value, 'two') LIMIT 1"
    ((whole,),) = cursor.sql(query, f"{key.decode()}*")
    data = cursor.database.read_bytes()
    for found in re.finditer(whole, data):
        if data[found.start() // 4096 * 4096] in INDEX_KINDS:
            overwrite(cursor.database, found.end() - 1, b"~")
    assert changes(world.snapshot()) == {"still": "damaged"}


@pytest.mark.slow
@pytest.mark.parametrize(("rule", "value"), [("NOT NULL", None), ("TEXT", 7)])
def test_a_value_that_its_column_forbids_is_not_stored_as_healthy(world, cursor, first, rule, value):
    lenient, strict = f"/*{rule}*/".encode(), f"  {rule}  ".encode()
    cursor.sql(f"CREATE TABLE notes (text {lenient.decode()})")
    at = cursor.database.read_bytes().index(lenient)
    overwrite(cursor.database, at, strict)
    world.snapshot()
    overwrite(cursor.database, at, lenient)
    cursor.sql("INSERT INTO notes VALUES (?)", value)
    overwrite(cursor.database, at, strict)
    assert "notes.text" in world.snapshot(code=3)["warnings"][0]


@pytest.mark.slow
def test_a_broken_full_text_index_is_not_stored_as_healthy(world, cursor, first):
    cursor.sql("CREATE VIRTUAL TABLE words USING fts5(text); INSERT INTO words VALUES ('some words')")
    world.snapshot()
    cursor.sql("UPDATE words_content SET c0 = 'sane words'")
    assert "corrupt" in world.snapshot(code=3)["warnings"][0]


def test_a_freelist_that_names_a_page_in_use_costs_no_row(world, cursor, first):
    cursor.put("composer.kept", "long " * 4000)
    cursor.put("composer.freed", "gone " * 4000)
    world.snapshot()
    cursor.remove("composer.freed")
    data = cursor.database.read_bytes()
    trunk, in_use = int.from_bytes(data[32:36]), data.index(b"long " * 810) // 4096 + 1
    overwrite(cursor.database, (trunk - 1) * 4096 + 8, in_use.to_bytes(4))
    assert "corrupt" in world.snapshot(code=3)["warnings"][0]
    world.run("restore", "latest", "--to", world.folder / "out", code=None)
    copy = world.folder / "out" / cursor.database.relative_to(world.home)
    assert sql(copy, "SELECT value FROM cursorDiskKV WHERE key = 'composer.kept'") == [("long " * 4000,)]


@pytest.mark.slow
def test_prune_keeps_the_last_image_that_was_checked_whole(world, cursor, clock, first):
    def kept_after(days):
        clock.wait(days)
        cursor.say("busy", "more", "ok")
        latest = world.snapshot()["id"]
        world.json("prune", "--keep-last", 1)
        return {each["id"] for each in world.json("snapshots")["snapshots"] if not each["partial"]} - {latest}

    assert (kept_after(1), kept_after(1), kept_after(7)) == ({first}, {first}, set())


@pytest.mark.parametrize("cache", ["kept", pytest.param("garbled", marks=pytest.mark.slow)])
def test_an_unchanged_page_is_not_scrubbed_again(world, cursor, first, monkeypatch, cache):
    monkeypatch.setattr("backup_tool.repo.images._WORTH_CACHING", 0)
    cursor.sql("PRAGMA secure_delete = OFF; DELETE FROM cursorDiskKV WHERE key GLOB 'inlineDiff:*5'")
    scrubbed = spy_on(monkeypatch, Scrubber, "_note_new", lambda _self, number, _page: number)
    world.snapshot()
    before, scrubbed[:] = len(scrubbed), []
    for path in (world.folder / "own-home").rglob("*.sources") if cache == "garbled" else ():
        path.write_bytes(b"garbled" * 1000)
    cursor.sql("INSERT INTO ItemTable VALUES ('theme', 'dark')")
    world.snapshot()
    assert (len(scrubbed) < before / 3) == (cache == "kept")
    world.run("restore", "latest", "--to", world.folder / "out")
    copy = world.folder / "out" / cursor.database.relative_to(world.home)
    assert dump(copy)["cursorDiskKV"] == dump(cursor.database)["cursorDiskKV"]


def leave_a_trace(cursor):
    cursor.sql(
        """PRAGMA secure_delete = OFF; CREATE TABLE notes (text);
        INSERT INTO notes VALUES ('left over by the client'), ('ours'); DELETE FROM notes WHERE rowid = 1"""
    )


def saved_database(world, cursor, name):
    world.run("restore", "latest", "--to", world.folder / name)
    return world.folder / name / cursor.database.relative_to(world.home)


@pytest.mark.slow
def test_a_new_rule_has_even_the_unchanged_pages_scrubbed(world, cursor, first):
    """An image that was corrupt, or is from 0.1.0, hands down its unused bytes."""
    cursor.chat("theirs", project="/p/client", transcript=False)
    leave_a_trace(cursor)
    with mock.patch.object(Scrubber, "_may_stay", return_value=True):
        world.snapshot()
    assert b"by the client" in saved_database(world, cursor, "before").read_bytes()
    world.run("ignore", "/p/client")
    world.snapshot()
    assert b"by the client" not in saved_database(world, cursor, "after").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("ignores", [False, True])
def test_a_scrub_that_sqlite_does_not_confirm_gives_way_to_a_copy_of_the_rows(world, cursor, first, ignores):
    leave_a_trace(cursor)
    if ignores:
        world.run("ignore", "/p/client")
    with mock.patch.object(Scrubber, "kept_every_row", return_value=False):
        assert "row by row" in world.snapshot()["warnings"][0]
    saved = saved_database(world, cursor, "out")
    assert dump(saved, logins=True) == dump(cursor.database)
    assert not any(text in saved.read_bytes() for text in (b"by the client", TOKEN.encode()))
    cursor.say("still", "more", "words")
    world.snapshot("--quick")
    assert world.lost("--deep") == {}


@pytest.mark.slow
def test_quick_snapshots_read_a_corrupt_database_once_an_hour(world, cursor, clock, whole_checks):
    ((root,),) = cursor.sql("SELECT rootpage FROM sqlite_schema WHERE name = 'sqlite_autoindex_ItemTable_1'")
    overwrite(cursor.database, (root - 1) * 4096, b"\7" * 20)
    world.snapshot(code=3)
    for days, expected in ((0.01, 1), (0.04, 2), (0.01, 2)):
        clock.wait(days)
        cursor.put(f"composer.{days}{expected}", "more")
        world.run("snapshot", "--quick", code=None)
        assert whole_checks() == expected
    world.restore()
    world.run("snapshot", "--quick")
    assert world.chats("--snapshot", "now")["still"]["damage"] is None
    assert whole_checks() == 3
