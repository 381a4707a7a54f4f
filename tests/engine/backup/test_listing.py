"""The list of chats in a snapshot describes the bytes that were stored."""

import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from backup_tool.apps.registry import APPS
from backup_tool.engine.backup import app_snapshot
from backup_tool.engine.views import read_ahead
from tests.contract.test_every_app import HOMES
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


@pytest.fixture
def listed_here(monkeypatch, files_have_settled):
    """The apps that this process lists, although a second one reads ahead in any first snapshot."""
    monkeypatch.setattr(read_ahead, "WORTH_IT_FROM", 1)
    real, tools = app_snapshot.list_chats, []

    def list_chats(app, *args):
        tools.append(app.name)
        return real(app, *args)

    monkeypatch.setattr(app_snapshot, "list_chats", list_chats)
    return tools


@pytest.mark.slow
@pytest.mark.parametrize("home", HOMES)
def test_a_second_process_lists_what_the_stored_files_hold(world, listed_here, monkeypatch, home):
    app = home[1](world.home)
    chats = [app.chat(name, "one", "two") for name in ("first", "second")]

    def listed():
        world.snapshot()
        return {name: chat | {"snapshot": None} for name, chat in world.chats("--snapshot", "latest").items()}

    ahead = listed()
    assert (listed_here, world.lost("--deep")) == ([], {})
    shutil.rmtree(world.repo)
    monkeypatch.setattr(read_ahead, "WORTH_IT_FROM", 1 << 40)
    assert (ahead, set(ahead)) == (listed(), set(chats))


@pytest.mark.slow
def test_a_list_of_files_that_changed_after_their_copy_is_not_used(world, claude, listed_here, monkeypatch):
    claude.chat("c", "one", "two")
    real = read_ahead.ReadAhead.list_of

    def list_of(self, *args):
        claude.say("c", "typed just now")
        self._start()  # so it reads the longer file
        return real(self, *args)

    monkeypatch.setattr(read_ahead.ReadAhead, "list_of", list_of)
    world.snapshot()
    assert (world.chats("--snapshot", "latest")["c"]["messages"], listed_here) == (2, ["claude-code"])


@pytest.mark.slow
def test_the_second_process_stops_once_the_first_has_been_killed(world, claude, listed_here, monkeypatch):
    claude.chat("c", "one", "two")
    with subprocess.Popen([sys.executable, "-c", ""]) as ended:
        pass
    monkeypatch.setattr(read_ahead, "os", SimpleNamespace(getpid=lambda: ended.pid))
    world.snapshot()
    assert listed_here == ["claude-code"]


@pytest.mark.parametrize("python", ["absent", pytest.param("failing", marks=pytest.mark.slow)])
def test_a_second_process_that_fails_costs_only_time(world, claude, listed_here, monkeypatch, python):
    claude.chat("c", "one", "two")
    if python == "absent":
        monkeypatch.setattr(sys, "executable", str(world.folder / "absent"))
    monkeypatch.setattr(read_ahead, "list_apps", sys.exit)
    assert (world.snapshot()["tools"]["claude-code"]["chats"], listed_here) == (1, ["claude-code"])
