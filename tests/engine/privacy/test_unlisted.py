"""A chat can lose its project with its place in the app's list. It goes by the last one that it had."""

import shutil

import pytest

from tests.support.archives import decoded
from tests.support.client_project import CLIENT, PROJECT, places_with
from tests.support.cursor import CursorHome

pytestmark = pytest.mark.slow
WORD, LATER = "confidential", "a later matter"


@pytest.fixture
def unlisted(world, cursor):
    cursor.chat("ours", "one", "two")
    cursor.chat("theirs", WORD, "two", project=PROJECT, transcript=False)
    world.snapshot()
    cursor.unlist("theirs")
    world.snapshot()
    assert world.chats()["theirs"]["project"] is None


def assert_hidden(world):
    assert (set(world.chats()), set(world.chats("--snapshot", "latest"))) == ({"ours"}, {"ours"})
    assert "theirs" not in world.run("search", WORD, "--json", code=None).out
    world.run("archive", "latest", archive := world.folder / "all.zip")
    assert WORD.encode() not in decoded(archive.read_bytes())


@pytest.mark.parametrize("command", [("ignore",), ("config", "set", "ignore")])
def test_it_is_hidden_before_the_next_snapshot(world, unlisted, command):
    assert "theirs" in world.run("search", WORD, "--json").out
    world.run(*command, CLIENT)
    assert_hidden(world)


@pytest.mark.parametrize("options", [(), ("--quick",)])
def test_it_stays_out_when_the_memory_of_it_is_lost(world, cursor, unlisted, options):
    world.run("ignore", CLIENT)
    world.snapshot()
    (memory,) = world.folder.rglob("left out")
    shutil.rmtree(memory)
    cursor.put("bubbleId:theirs:later", {"type": 1, "text": LATER})
    cursor.say("ours", "three", "four")
    world.snapshot(*options)
    assert places_with(world, LATER) == []
    assert_hidden(world)


def test_its_project_can_be_erased(world, unlisted):
    world.run("erase", "--project", CLIENT, "--yes")
    world.snapshot()
    assert places_with(world, WORD) == []


@pytest.mark.parametrize("mishap", ["unlist", "delete"])
@pytest.mark.parametrize("command", [("ignore",), ("config", "set", "ignore")])
def test_a_chat_that_moved_out_while_the_project_was_not_ignored_is_protected(world, cursor, mishap, command):
    cursor.chat("ours", "one", "two")
    cursor.chat("moved", "one", "two", project=PROJECT, transcript=False)
    world.run("ignore", CLIENT)
    world.snapshot()
    world.run("ignore", CLIENT, "--undo")
    cursor.delete("moved")
    cursor.chat("moved", "one", "two", transcript=False)
    world.snapshot()
    getattr(cursor, mishap)("moved")
    world.run(*command, CLIENT)
    world.snapshot()
    assert set(world.lost()) == {"moved"}


def desktop_of(world):
    """Return another machine's Cursor, and the options for running there."""
    home = world.home / "desktop"
    return CursorHome(home), ("--home", home, "--repo", world.folder / "desktop repo")


def test_an_erased_project_leaves_the_earlier_snapshots_that_arrive(world, cursor):
    (other, desktop), drive = desktop_of(world), world.folder / "drive"
    other.chat("theirs", WORD, "two", project=PROJECT, transcript=False)
    other.unlist("theirs")
    world.snapshot(*desktop)
    other.list("theirs")
    world.snapshot(*desktop)
    world.run("push", drive, "--no-encrypt", *desktop)
    cursor.chat("known", project=PROJECT)
    world.snapshot()
    world.run("erase", "--project", CLIENT, "--yes")
    world.run("pull", drive)
    assert [place for place in places_with(world, WORD) if place.startswith(str(world.repo))] == []


def test_another_machine_keeps_a_chat_that_had_left_the_erased_project(world, cursor):
    (other, desktop), drive = desktop_of(world), world.folder / "drive"
    other.chat("moved", "one", "two", project=PROJECT, transcript=False)
    world.snapshot(*desktop)
    other.delete("moved")
    other.chat("moved", "one", "two", "three", "four", transcript=False)
    world.snapshot(*desktop)
    other.delete("moved")
    cursor.chat("known", project=PROJECT)
    world.snapshot()
    world.run("erase", "--project", CLIENT, "--yes")
    world.run("push", drive, "--no-encrypt")
    world.run("pull", drive, *desktop)
    world.run("erase", "--yes", *desktop)
    assert world.restore(*desktop) == {"moved": "restore"}


def test_sync_does_not_bring_it(world, cursor):
    (other, desktop), drive = desktop_of(world), world.folder / "drive"
    other.chat("wanted", "one", "two")
    other.chat("theirs", WORD, "two", project=PROJECT, transcript=False)
    world.snapshot(*desktop)
    other.unlist("theirs")
    world.snapshot(*desktop)
    world.run("push", drive, "--no-encrypt", *desktop)
    cursor.chat("ours")
    world.run("ignore", CLIENT)
    world.snapshot()
    world.run("push", drive, "--no-encrypt")
    world.run("sync", "--yes")
    assert set(world.chats()) == {"ours", "wanted"}
