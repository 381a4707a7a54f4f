"""The list of chats in a snapshot describes the bytes that were stored."""

import pytest

from backup_tool.apps.registry import APPS
from tests.support.cline import ClassicHome
from tests.support.world import HOLD, posix_only


@pytest.mark.parametrize("large", [0, 1 << 30])
def test_a_database_that_changes_after_its_copy_is_listed_as_it_was_stored(world, cursor, monkeypatch, large):
    monkeypatch.setattr("backup_tool.engine.backup.capture.LARGE_DATABASE", large)
    cursor.chat("c", "one", "two")
    reader = APPS["cursor"].reader
    real, wake_ups = reader.chats, [lambda: cursor.chat("begun just now")]

    def chats(view, reading):
        if wake_ups:
            wake_ups.pop()()
        return real(view, reading)

    monkeypatch.setattr(reader, "chats", chats)
    world.snapshot("--tool", "cursor")
    assert (wake_ups, world.chats("--snapshot", "latest").keys()) == ([], {"c"})


def test_a_reader_that_trips_over_a_database_which_woke_up_reads_the_stored_one(world, cursor, monkeypatch):
    monkeypatch.setattr("backup_tool.engine.backup.capture.LARGE_DATABASE", 0)
    cursor.chat("c", "one", "two")
    reader = APPS["cursor"].reader
    real, wake_ups = reader.chats, [lambda: cursor.say("c", "typed just now")]

    def chats(view, reading):
        if wake_ups:
            wake_ups.pop()()
            raise KeyError("a row that was half written")
        return real(view, reading)

    monkeypatch.setattr(reader, "chats", chats)
    assert world.snapshot("--tool", "cursor")["warnings"] == []
    assert world.chats("--snapshot", "latest")["c"]["messages"] == 2


@posix_only
def test_the_chats_of_a_large_database_are_listed_with_an_open_apps_wal(world, cursor, spawn, monkeypatch):
    monkeypatch.setattr("backup_tool.engine.backup.capture.LARGE_DATABASE", 0)
    cursor.chat("c")
    app = spawn(HOLD, cursor.database, "UPDATE composerHeaders SET isArchived = 1")
    world.snapshot("--if-open", "live")
    assert (world.chats("--snapshot", "latest")["c"]["archived"], app.poll()) == (True, None)


@posix_only
def test_a_file_out_of_reach_is_not_taken_for_a_missing_one(world):
    cline = ClassicHome(world.home)
    sent = cline.sent(cline.chat("c"))
    sent.symlink_to(sent.rename(world.folder / "elsewhere"))
    assert "was not followed" in world.snapshot()["warnings"][0]
    assert [chat["damage"] for chat in world.chats("--snapshot", "latest").values()] == [None]
