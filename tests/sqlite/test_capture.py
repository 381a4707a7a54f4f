"""Whatever happens while a database is copied, and whatever our page reader believes, every row is stored."""

from contextlib import closing

import apsw
import pytest

from backup_tool.engine.backup import image_capture
from backup_tool.sqlite.layout import Layout
from tests.support.cursor import TOKEN
from tests.support.world import dump, sql


def stored_copy(world, cursor):
    world.run("restore", "latest", "--to", world.folder / "out")
    return world.folder / "out" / cursor.database.relative_to(world.home)


def test_a_program_that_only_looks_into_a_database_meanwhile_costs_no_page(world, cursor, monkeypatch):
    cursor.chat("c")
    cursor.sql("PRAGMA journal_mode = WAL")
    cursor.sql("INSERT INTO cursorDiskKV VALUES ('agentKv:blob:1', ?)", b"long " * 10_000)
    monkeypatch.setattr(image_capture, "RUN_BYTES", 1024)  # how often it looks for a change
    real, visits = image_capture.filtered_runs, ["SELECT count(*) FROM ItemTable"]

    def filtered_runs(*args, **options):
        with closing(apsw.Connection(str(cursor.database))) as visitor:
            if visits:  # its WAL is gone again when it leaves, and the file is as it was
                visitor.execute(visits.pop()).fetchall()
            yield from real(*args, **options)

    monkeypatch.setattr(image_capture, "filtered_runs", filtered_runs)
    world.snapshot()
    assert dump(stored_copy(world, cursor)) == dump(cursor.database)


def ends_chains_early(monkeypatch):
    real = Layout.chain
    monkeypatch.setattr(
        Layout, "chain", lambda self, cell: ((n, page, end - 3) for n, page, end in real(self, cell))
    )


def widens_gaps(monkeypatch):
    real = Layout.unused
    monkeypatch.setattr(Layout, "unused", lambda *args: [(start, end + 40) for start, end in real(*args)])


def widens_gaps_and_agrees_with_itself(monkeypatch):
    widens_gaps(monkeypatch)
    monkeypatch.setattr(Layout, "adds_up", lambda *_: True)


@pytest.mark.parametrize(
    ("bug", "is_noticed"),
    [(ends_chains_early, True), (widens_gaps, False), (widens_gaps_and_agrees_with_itself, True)],
)
def test_a_bug_in_the_page_reader_costs_no_row(world, cursor, monkeypatch, bug, is_noticed):
    cursor.chat("c")
    world.snapshot()
    cursor.sql("INSERT INTO cursorDiskKV VALUES ('agentKv:blob:1', ?)", b"long " * 1630)  # ends mid-page
    with monkeypatch.context() as patch:
        bug(patch)
        warnings = world.snapshot()["warnings"]
    assert dump(copy := stored_copy(world, cursor)) == dump(cursor.database)
    assert any("unused" in warning for warning in warnings) == is_noticed
    assert TOKEN.encode() not in copy.read_bytes()


def test_chats_in_a_table_that_is_named_like_settings_are_stored_exactly(world, cursor):
    turn = '{"role":"user","parts":[{"input":{"env":{"PORT":"80"},"password":"ask me"}}]}'
    chats = {
        "Fix the auth bug": "plain words",
        "reset-password": '{"messages":[{"text":"how?"}]}',
        "V1StGXR8_Z5jdHi6B": turn,
    }
    login = '{"user":{"role":"user"},"token":"login-canary"}'
    cursor.chat("c")
    cursor.sql("CREATE TABLE kv (key, value); CREATE TABLE provider_events (role, content, resume_token)")
    cursor.sql("INSERT INTO provider_events VALUES ('user', 'my only copy', 'x')")
    for row in (*chats.items(), ("auth", login)):
        cursor.sql("INSERT INTO kv VALUES (?, ?)", *row)
    world.run("snapshot", code=None)
    copy = stored_copy(world, cursor)
    assert dict(sql(copy, "SELECT * FROM kv")) == chats
    assert sql(copy, "SELECT content FROM provider_events") == [("my only copy",)]
